"""The NumPy functions that tensoralg runs for a Tensor, with NumPy's signatures and dtypes.

They get unwrapped arguments. One that returns NotImplemented leaves the call to the array's own
library, which keeps rare keywords working and makes each error the one that users know.
"""

import functools
import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from tensoralg.api import decompositions
from tensoralg.api.eig import EigResult, eig, eigvals
from tensoralg.api.einsum import einsum
from tensoralg.api.einsum_path import einsum_path
from tensoralg.api.tensor import translations
from tensoralg.api.tensordot import tensordot, transpose
from tensoralg.arrays.host import numpy_einsum, numpy_einsum_path, numpy_tensordot
from tensoralg.arrays.kinds import gpu_library, is_device_array, is_plain, making_temporaries
from tensoralg.caching import CALLS
from tensoralg.planning import dtypes
from tensoralg.planning.expressions import bind_shapes
from tensoralg.planning.requests import EINSUM, Operation, Request
from tensoralg.planning.subscripts import from_lists
from tensoralg.runtime.dispatch import dispatch
from tensoralg.settings import Options

_CONJUGATING = Operation(unary=("conj", None))
_REDUCERS = {"add": np.add, "mul": np.multiply, "max": np.maximum, "min": np.minimum}


@dataclass(frozen=True, eq=False)
class _Call:
    """A translated call, and the shape and dtype that NumPy gives its result."""

    unscoped: Request
    shape: tuple[int, ...]
    dtype: np.dtype

    def request(self, scoped: Options) -> Request:
        return replace(self.unscoped, options=scoped)

    def run(self, operands: Sequence[Any], out: Any) -> Any:
        if out is not None and not (
            is_plain(type(out)) and out.shape == self.shape and out.dtype == self.dtype
        ):
            return NotImplemented
        return dispatch(self, operands, out)


def _call(
    labels: translations.Labels, shapes: Sequence[Any], dtype: np.dtype, order: str, how: Operation
) -> _Call | None:
    subscripts = from_lists(*labels)
    try:
        shape = bind_shapes(subscripts, shapes).shape
    except ValueError:
        return None
    request = Request(subscripts, dtype=dtype, order=order, casting="unsafe", operation=how)
    return _Call(request, shape, dtype)


@CALLS.memoize(2000)
def _product_call(translate: Callable[..., Any], *described: Any) -> _Call | None:
    """`described` has the type, shape and dtype of each operand in turn."""
    kinds, shapes, given = described[::3], described[1::3], described[2::3]
    if not all(map(is_plain, kinds)) or not all(map(dtypes.is_number, given)):
        return None
    labels, dtype = translate(*shapes), _product_dtype(translate, given)
    if labels is None or dtype is None:
        return None
    conjugates = translate is translations.vdot and given[0].kind == "c"
    return _call(labels, shapes, dtype, "C", _CONJUGATING if conjugates else EINSUM)


def _product_dtype(translate: Callable[..., Any], given: Sequence[np.dtype]) -> np.dtype | None:
    """With bfloat16 each function has its own rule: ``matmul`` gives float32, unlike ``dot``."""
    if not any(map(dtypes.is_bfloat16, given)):
        return np.result_type(*given)
    function = np.dot if translate is translations.chain else getattr(np, translate.__name__)
    try:
        dtype = functools.reduce(function, [np.ones((1, 1), x) for x in given]).dtype
    except (TypeError, AttributeError):  # NumPy refuses, or computes with objects
        return None
    return dtype if dtypes.is_number(dtype) else None


def _product(translate: Callable[..., Any], a: Any, b: Any, out: Any = None) -> Any:
    try:
        call = _product_call(translate, type(a), a.shape, a.dtype, type(b), b.shape, b.dtype)
    except AttributeError:
        return NotImplemented
    return NotImplemented if call is None else call.run((a, b), out)


matmul = functools.partial(_product, translations.matmul)


def _both_plain(a: Any, b: Any) -> bool:
    return is_plain(type(a)) and is_plain(type(b))


def _flat(array: Any) -> Any:
    if not is_device_array(array) or array.ndim == 1 or array.flags.c_contiguous:
        return array.reshape(-1)
    with making_temporaries([array]):
        return array.reshape(-1)


def _outer(a: Any, b: Any, out: Any = None) -> Any:
    if not _both_plain(a, b):
        return NotImplemented
    return _product(translations.outer, _flat(a), _flat(b), out)


def _vdot(a: Any, b: Any) -> Any:
    if _both_plain(a, b) and a.shape != b.shape:
        a, b = _flat(a), _flat(b)
    return _product(translations.vdot, a, b)


def _kron(a: Any, b: Any) -> Any:
    result = _product(translations.kron, a, b)
    if result is NotImplemented or not result.ndim:
        return result
    sizes = itertools.zip_longest(a.shape[::-1], b.shape[::-1], fillvalue=1)
    return result.reshape([left * right for left, right in sizes][::-1])


def _multi_dot(arrays: Any, *, out: Any = None) -> Any:
    if len(arrays) == 2:
        return _product(translations.dot, arrays[0], arrays[1], out)
    if len(arrays) < 2 or not all(is_plain(type(x)) for x in arrays):
        return NotImplemented
    # NumPy promotes pair by pair, so mixed integers would wrap where its order makes them.
    if len({x.dtype for x in arrays}) > 1 and any(x.dtype.kind in "biu" for x in arrays):
        return _multi_dot_on_host(arrays, out)
    described = [item for x in arrays for item in (type(x), x.shape, x.dtype)]
    call = _product_call(translations.chain, *described)
    return _multi_dot_on_host(arrays, out) if call is None else call.run(tuple(arrays), out)


def _multi_dot_on_host(arrays: Any, out: Any) -> Any:
    """CuPy has no multi_dot to fall back on."""
    if out is not None or not all(map(is_device_array, arrays)):
        return NotImplemented
    with arrays[0].device:
        return gpu_library().convert(np.linalg.multi_dot([x.get() for x in arrays]))


@CALLS.memoize(2000)
def _reduction_call(
    op: str, shape: tuple[int, ...], given: np.dtype, axis: Any, dtype: Any
) -> tuple[_Call, tuple[int, ...]] | None:
    """The call, and the shape of its result under keepdims."""
    needs_order = op in ("max", "min")
    if not shape or not dtypes.is_number(given) or (needs_order and given.kind == "c"):
        return None
    result = _REDUCERS[op].reduce(np.zeros(1, given), keepdims=True).dtype
    result = result if dtype is None else np.dtype(dtype)
    if not (dtypes.is_number(result) and result.isnative) or not np.can_cast(
        given, result, "same_kind"
    ):
        return None
    labels = translations.reduction(shape, axis)
    if needs_order and any(shape[each] == 0 for each in set(labels[0][0]) - set(labels[1])):
        # Left to CuPy, this would pass whenever the result is empty too.
        raise ValueError(f"zero-size array to reduction operation {op}imum which has no identity")
    call = _call(labels, [shape], result, "K", Operation(reduce=op))
    kept = tuple([size if axis in labels[1] else 1 for axis, size in enumerate(shape)])
    return None if call is None else (call, kept)


def _reduce(
    op: str,
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    out: Any = None,
    keepdims: Any = False,
    *rest: Any,
    **others: Any,
) -> Any:
    if rest or others or type(keepdims) is not bool or not is_plain(type(a)):
        return NotImplemented
    if not (axis is None or type(axis) is int or type(axis) is tuple):
        return NotImplemented
    if not a.shape and axis in (0, -1):  # NumPy allows these on a scalar, and CuPy does not
        return _reduce(op, a.reshape(1), 0, dtype, out)
    found = _reduction_call(op, a.shape, a.dtype, axis, dtype)
    if found is None or (keepdims and out is not None):
        return NotImplemented
    result = found[0].run((a,), out)
    return result.reshape(found[1]) if keepdims else result


def _extreme(op: str, a: Any, axis: Any = None, *rest: Any, **others: Any) -> Any:
    return _reduce(op, a, axis, None, *rest, **others)


def reduce_with(ufunc: np.ufunc, a: Any, axis: Any = 0, out: Any = (None,), **others: Any) -> Any:
    """The `reduce` method of a ufunc, which CuPy has for only two of them."""
    op = next((name for name, known in _REDUCERS.items() if known is ufunc), None)
    return NotImplemented if op is None else _reduce(op, a, axis, out=out[0], **others)


def _trace(
    a: Any, offset: int = 0, axis1: int = 0, axis2: int = 1, dtype: Any = None, out: Any = None
) -> Any:
    if not is_plain(type(a)):
        return NotImplemented
    return _reduce("add", a.diagonal(offset, axis1, axis2), -1, dtype, out)


@functools.cache
def _numpy_gives_real_eigenvalues() -> bool:
    return np.linalg.eigvals(np.eye(1)).dtype.kind == "f"


def _should_be_real(a: Any, values: Any) -> bool:
    return a.dtype.kind != "c" and _numpy_gives_real_eigenvalues() and not values.imag.any()


def _eig(a: Any) -> Any:
    result = eig(a)
    return EigResult(*[x.real for x in result]) if _should_be_real(a, result[0]) else result


def _eigvals(a: Any) -> Any:
    values = eigvals(a)
    return values.real if _should_be_real(a, values) else values


def _svd(a: Any, full_matrices: Any = True, compute_uv: Any = True, hermitian: Any = False) -> Any:
    is_reduced = not full_matrices or a.shape[-2:-1] == a.shape[-1:]
    return decompositions.svd(a) if is_reduced and compute_uv and not hermitian else NotImplemented


def _qr(a: Any, mode: Any = "reduced") -> Any:
    return decompositions.qr(a) if mode == "reduced" else NotImplemented


def _eigh(a: Any, UPLO: Any = "L") -> Any:
    return decompositions.eigh(a) if UPLO == "L" else NotImplemented


HANDLERS: dict[Any, Callable[..., Any]] = {
    numpy_einsum: einsum,
    numpy_einsum_path: einsum_path,
    numpy_tensordot: tensordot,
    np.transpose: transpose,
    np.dot: functools.partial(_product, translations.dot),
    np.inner: functools.partial(_product, translations.inner),
    np.outer: _outer,
    np.vdot: _vdot,
    np.kron: _kron,
    np.trace: _trace,
    np.sum: functools.partial(_reduce, "add"),
    np.prod: functools.partial(_reduce, "mul"),
    **dict.fromkeys([np.max, np.amax], functools.partial(_extreme, "max")),
    **dict.fromkeys([np.min, np.amin], functools.partial(_extreme, "min")),
    np.linalg.matmul: matmul,
    np.linalg.multi_dot: _multi_dot,
    np.linalg.eig: _eig,
    np.linalg.eigvals: _eigvals,
    np.linalg.svd: _svd,
    np.linalg.qr: _qr,
    np.linalg.eigh: _eigh,
}


def _undispatched(function: Any) -> Any:
    return getattr(function, "_implementation", function)


def _reducing(ufunc: np.ufunc) -> Callable[..., Any]:
    """What `numpy.sum` and the like end in, after a microsecond of Python."""
    return lambda a, axis=None, **keywords: ufunc.reduce(a, axis, **keywords)


# Host calls that are left to NumPy under the default options: its function, the number of arrays,
# and the largest product of their sizes. In these dtypes, it is then as accurate as we are.
SMALL_DTYPES = dtypes.BLAS_DTYPES | set(map(np.dtype, ["bool", "int32", "int64"]))
SMALL_CALLS: dict[Any, tuple[Callable[..., Any], int, float]] = {
    **{x: (_undispatched(x), 2, 2**17) for x in (np.matmul, np.dot, np.inner)},
    np.vdot: (_undispatched(np.vdot), 2, 2**24),
    np.outer: (_undispatched(np.outer), 2, 2**12),
    np.transpose: (lambda a, axes=None: a.transpose(axes), 1, np.inf),
    np.trace: (_undispatched(np.trace), 1, 2**18),
    np.sum: (_reducing(np.add), 1, 2**9),
    np.prod: (_reducing(np.multiply), 1, 2**9),
    **dict.fromkeys([np.max, np.amax], (_reducing(np.maximum), 1, 2**9)),
    **dict.fromkeys([np.min, np.amin], (_reducing(np.minimum), 1, 2**9)),
}
