"""`mean` and `norm`, written in operations that can be traced.

Each first runs NumPy's function on one element, which gives its dtype and raises its errors.
"""

import math
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from tensoralg.planning import dtypes
from tensoralg.planning.sizes import is_fixed
from tensoralg.tracing.errors import TraceError


def mean(
    trace: Any,
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    out: Any = None,
    keepdims: bool = False,
    **others: Any,
) -> Any:
    if others or (out is not None and type(out) is not type(a)):
        raise TraceError("numpy.mean with where=, or into an array that is not traced")
    result = np.mean(_one_like(a), axis, dtype).dtype
    if result.kind in "biu":
        raise TraceError(f"numpy.mean with dtype={result}")
    axes, working = _axes(a, axis), dtypes.compute_dtype(result)
    total = np.sum(a, axes, working, keepdims=bool(keepdims)) if a.ndim else a[()]
    # An extent that varies is counted at run time, since reading it would tie the trace to it.
    extents = [a.extents[x] for x in axes]
    counts = [n if is_fixed(n) else trace.filled((n,), 1.0).sum().astype(working) for n in extents]
    average = (total / math.prod(counts)).astype(result)
    if out is None:
        return average
    if out.extents != average.extents:
        raise ValueError(f"out has shape {out.extents}, but the mean has {average.extents}")
    out[...] = average
    return out


def norm(trace: Any, x: Any, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Any:
    result = np.linalg.norm(_one_like(x), ord, axis).dtype
    axes = _axes(x, axis)
    if ord == 0 or (len(axes) == 2 and ord in (2, -2, "nuc")):
        raise TraceError(f"numpy.linalg.norm with ord={ord!r} over {len(axes)} axes")
    # The size of a complex infinity is infinite, where its product with its conjugate may be NaN.
    x = (abs(x) if x.dtype.kind == "c" else x).astype(dtypes.compute_dtype(result), copy=False)
    largest: Any = np.sum if 0 in x.extents else np.max  # of no sizes, it is 0
    if not axes:
        found = abs(x)
    elif ord in (None, 2, "fro", "f"):
        found = np.sqrt(np.sum(x * x, axes, keepdims=bool(keepdims)))
    elif len(axes) == 2:
        sums = np.sum(abs(x), axes[abs(ord) != 1], keepdims=True)
        found = (largest if ord > 0 else np.min)(sums, axes, keepdims=bool(keepdims))
    elif abs(ord) == math.inf:
        found = (largest if ord > 0 else np.min)(abs(x), axes, keepdims=bool(keepdims))
    elif ord == 1:
        found = np.sum(abs(x), axes, keepdims=bool(keepdims))
    else:
        found = np.sum(abs(x) ** ord, axes, keepdims=bool(keepdims)) ** (1 / ord)
    return found.astype(result)


def _one_like(array: Any) -> np.ndarray:
    return np.ones((1,) * array.ndim, array.dtype)


def _axes(array: Any, axis: Any) -> tuple[int, ...]:
    return normalize_axis_tuple(range(array.ndim) if axis is None else axis, array.ndim)
