"""``tensordot`` and ``transpose``, which tensor-network libraries call beside ``einsum``."""

import itertools
import operator
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from tensoralg import settings
from tensoralg.arrays.host import numpy_tensordot
from tensoralg.arrays.kinds import is_plain, is_tensor
from tensoralg.planning.requests import Request
from tensoralg.planning.subscripts import MAX_AXES, from_lists
from tensoralg.runtime.dispatch import dispatch

Axes = int | tuple[tuple[int, ...], tuple[int, ...]]

_TOO_MANY_AXES = f"axes names more than {MAX_AXES} axes of one array"
_quickly = tuple.__new__


class TensordotArguments(NamedTuple):
    axes: Axes
    ranks: tuple[int, int]
    options: tuple[tuple[str, Any], ...]

    def request(self, scoped: settings.Options) -> Request:
        left, right, output = self.labels()
        return Request(
            from_lists([left, right], output),
            scoped.updated(dict(self.options)),
            order="C",
            gives_scalar=False,
            equal_axes=tuple([(label, axis) for axis, label in enumerate(right) if label in left]),
        )

    def labels(self) -> list[list[int]]:
        """Those of both operands and of the result. torch.compile traces this."""
        axes, (rank_a, rank_b) = self.axes, self.ranks
        pairs = (range(-axes, 0), range(axes)) if isinstance(axes, int) else axes
        if len(pairs[0]) != len(pairs[1]):
            raise ValueError(f"axes has {len(pairs[0])} axes of a but {len(pairs[1])} of b")
        first, second = _checked(pairs[0], rank_a, "a"), _checked(pairs[1], rank_b, "b")
        left, right = list(range(rank_a)), list(range(rank_a, rank_a + rank_b))
        for i, j in zip(first, second):
            right[j] = i
        return [left, right, [label for label in left + right if label not in first]]


def tensordot(a: Any, b: Any, axes: Any = 2, **options: Any) -> Any:
    """Sum products over the given axes, as `numpy.tensordot` does. The result is C-contiguous.

    With no options, `timedelta64` and objects that cannot be added to 0 are handed to NumPy.

    Examples:
        >>> tensordot([[1, 2], [3, 4]], [5, 6], axes=([0], [0]))
        array([23, 34])
    """
    try:
        ranks = a.ndim, b.ndim
    except AttributeError:
        ranks = np.ndim(a), np.ndim(b)
    if type(axes) is not int:
        try:
            first, second = axes
            if len(first) > MAX_AXES or len(second) > MAX_AXES:
                raise ValueError(_TOO_MANY_AXES)
            axes = tuple(first), tuple(second)
        except TypeError:
            axes = _read_axes(axes)
    if options:
        result = dispatch(TensordotArguments(axes, ranks, tuple(options.items())), (a, b))
    else:
        try:
            result = dispatch(_quickly(TensordotArguments, (axes, ranks, ())), (a, b))
        except TypeError:
            if not _is_beyond_einsum(a, b):
                raise
            result = NotImplemented
    if result is NotImplemented:
        return numpy_tensordot(a, b, axes)
    return result


def transpose(a: Any, axes: Iterable[int] | None = None) -> Any:
    """A view with permuted axes, as from `numpy.transpose`. `permute` makes a copy.

    Examples:
        >>> transpose([[1, 2, 3]]).shape
        (3, 1)
    """
    if type(a) is np.ndarray:
        return a.transpose(axes)  # type: ignore[arg-type]
    if is_tensor(a):  # PyTorch's transpose swaps only two axes
        return a.permute(tuple(reversed(range(a.ndim)) if axes is None else axes))
    is_cupy = is_plain(type(a))  # NumPy's arrays have returned above
    count = len(axes) if type(axes) is tuple else np.size(axes)  # type: ignore[arg-type]
    if axes is not None and count != (a.ndim if is_cupy else np.ndim(a)):
        raise ValueError(f"axes must name each of the array's {np.ndim(a)} axes once")
    return a.transpose(axes) if is_cupy else np.transpose(a, axes)  # type: ignore[arg-type]


def _checked(axes: Sequence[int], rank: int, owner: str) -> list[int]:
    for axis in axes:
        if not -rank <= axis < rank:
            raise np.exceptions.AxisError(axis, rank, owner)
    positive = [operator.index(axis) % rank for axis in axes]
    if len(set(positive)) < len(positive):
        raise ValueError(f"axes names an axis of {owner} twice")
    return positive


def _read_axes(axes: Any) -> Axes:
    if not np.iterable(axes):
        return operator.index(axes)
    first, second = (
        tuple(itertools.islice(side, MAX_AXES + 1)) if np.iterable(side) else (side,)
        for side in axes
    )
    if max(len(first), len(second)) > MAX_AXES:
        raise ValueError(_TOO_MANY_AXES)
    return first, second


def _is_beyond_einsum(*operands: Any) -> bool:
    """NumPy's tensordot also takes time spans, and objects that cannot be added to 0."""
    on_host = all(isinstance(x, np.ndarray | np.generic | list | tuple | int) for x in operands)
    return on_host and any(np.asarray(x).dtype.kind in "mO" for x in operands)
