"""``tensordot`` and ``transpose``, which tensor-network libraries call beside ``einsum``."""

import operator
from collections.abc import Iterable
from typing import Any

import numpy as np

from tensoralg import settings
from tensoralg.api.dispatch import dispatch
from tensoralg.planning.requests import Request
from tensoralg.planning.subscripts import from_lists

_numpy_tensordot = np.tensordot  # users may put ours in its place


def tensordot(a: Any, b: Any, axes: Any = 2, **options: Any) -> Any:
    """Sum products over the given axes, as ``numpy.tensordot`` does.

    >>> tensordot([[1, 2], [3, 4]], [5, 6], axes=([0], [0]))
    array([23, 34])
    """
    try:
        shapes = a.shape, b.shape
    except AttributeError:
        shapes = np.shape(a), np.shape(b)
    try:
        first, second = axes
        pairs = tuple(first), tuple(second)
    except TypeError:
        pairs = _read_axes(axes)
    result = dispatch((_tensordot_request, pairs, shapes, *options.items()), (a, b))
    if result is NotImplemented:
        return _numpy_tensordot(a, b, axes)
    if len(shapes[0]) == len(shapes[1]) == len(pairs[0]) and not hasattr(result, "__dlpack__"):
        return np.asarray(result)  # unlike einsum, NumPy's tensordot gives no scalars
    return result


def transpose(a: Any, axes: Iterable[int] | None = None) -> Any:
    """A view with permuted axes, as from ``numpy.transpose``. `permute` makes a copy.

    >>> transpose([[1, 2, 3]]).shape
    (3, 1)
    """
    if hasattr(a, "permute") and hasattr(a, "ndim"):  # PyTorch's transpose swaps only two axes
        return a.permute(tuple(reversed(range(a.ndim)) if axes is None else axes))
    return np.transpose(a, axes)  # type: ignore[arg-type]


def _read_axes(axes: Any) -> tuple[tuple[Any, ...], tuple[Any, ...]]:
    if not np.iterable(axes):
        count = operator.index(axes)
        return tuple(range(-count, 0)), tuple(range(count))
    first, second = (tuple(side) if np.iterable(side) else (side,) for side in axes)
    return first, second


def _tensordot_request(
    scoped: settings.Options,
    pairs: tuple[tuple[int, ...], ...],
    shapes: tuple[tuple[int, ...], ...],
    *options: tuple[str, Any],
) -> Request:
    if len(pairs[0]) != len(pairs[1]):
        raise ValueError(f"axes has {len(pairs[0])} axes of a but {len(pairs[1])} of b")
    first, second = (
        np.lib.array_utils.normalize_axis_tuple(side, len(shape), name)
        for side, shape, name in zip(pairs, shapes, "ab")
    )
    left = list(range(len(shapes[0])))
    right = list(range(len(left), len(left) + len(shapes[1])))
    for i, j in zip(first, second):
        if shapes[0][i] != shapes[1][j]:
            raise ValueError(
                f"axis {i} of a has size {shapes[0][i]} but axis {j} of b has size {shapes[1][j]}"
            )
        right[j] = i
    output = [label for label in left + right if label not in first]
    return Request(from_lists([left, right], output), scoped.updated(dict(options)), order="C")
