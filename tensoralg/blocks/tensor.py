"""``BlockTensor``."""

import math
import numbers
import operator
import types
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from tensoralg import settings
from tensoralg.api.einsum import einsum
from tensoralg.api.tensordot import tensordot
from tensoralg.arrays.host import numpy_einsum, numpy_tensordot
from tensoralg.arrays.kinds import Blocked, gpu_library, is_plain
from tensoralg.arrays.protocols import Array
from tensoralg.blocks import copying
from tensoralg.blocks.buffers import device_name, device_of, inner_product, place_of, to_host
from tensoralg.blocks.caches import cached
from tensoralg.blocks.reading import Extents, as_array, buffer_of, read_blocks, read_structure
from tensoralg.blocks.structures import Structure, held_bytes, joined
from tensoralg.engines.grouped import shapes_of, sizes_of
from tensoralg.kernels.grouped.words import OFFSET

_MOST_SHOWN = 8  # blocks in a repr


class BlockTensor(Blocked):
    """A tensor made of dense blocks. It takes a key for each axis to each block.

    Blocks meet where the keys of a label agree, and a missing block is zero. The blocks, all on
    the host or all on one GPU, are copied into one buffer. `axes` may give each axis more keys than
    the blocks have, as a mapping to their extents.

    >>> a = BlockTensor({(0, 0): np.ones((1, 2)), (1, -1): np.full((2, 1), 3.0)})
    >>> einsum("ij,kj->ik", a, a)
    BlockTensor(shape=(3, 3), dtype=float64, 2 blocks: {(0, 0): 1x1, (1, 1): 2x2})
    >>> (2 * a).to_dense()
    array([[0., 2., 2.],
           [6., 0., 0.],
           [6., 0., 0.]])
    """

    __slots__ = ("_blocks", "_data", "_form")
    __hash__ = None  # type: ignore[assignment]
    __array_priority__ = 200  # above CuPy's, so that its numbers leave a product to us

    _blocks: Mapping[tuple, Array]  # once they have been asked for
    _data: Array
    _form: tuple[Structure, np.dtype, int | None]  # all that a bound call depends on

    def __init__(
        self,
        blocks: Mapping[tuple, Any],
        axes: Sequence[Extents] | None = None,
        dtype: DTypeLike | None = None,
    ) -> None:
        names, shapes, arrays = read_blocks(blocks)
        structure, order = read_structure(names, shapes, axes)
        self._data = buffer_of(names, arrays, order, dtype)
        self._form = structure, self._data.dtype, device_of(self._data)

    @property
    def blocks(self) -> Mapping[tuple, Array]:
        """Each block, as a view of the buffer."""
        if hasattr(self, "_blocks"):
            return self._blocks
        records, data = self._form[0].records, self._data
        places = (x.tolist() for x in (records[:, OFFSET], sizes_of(records), shapes_of(records)))
        views = [data[start : start + size].reshape(shape) for start, size, shape in zip(*places)]
        self._blocks = types.MappingProxyType(dict(zip(self._names(), views)))
        return self._blocks

    @property
    def axes(self) -> tuple[dict[Hashable, int], ...]:
        """Each axis's keys in order, with their extents."""
        return tuple([axis.as_dict() for axis in self._form[0].axes])

    @property
    def data(self) -> Array:
        """The flat buffer."""
        return self._data

    @property
    def shape(self) -> tuple[int, ...]:
        """That of `to_dense`."""
        return tuple([axis.size for axis in self._form[0].axes])

    @property
    def ndim(self) -> int:
        return len(self._form[0].axes)

    @property
    def dtype(self) -> np.dtype:
        return self._form[1]

    @property
    def nbytes(self) -> int:
        return self._data.nbytes

    @property
    def device(self) -> str:
        return "cpu" if self._form[2] is None else f"cuda:{self._form[2]}"

    def with_data(self, data: Any) -> "BlockTensor":
        """The same blocks over another flat buffer, as for a solver that works on vectors."""
        data = as_array("data", data)
        if data.shape != self._data.shape:
            raise ValueError(f"data must have shape {self._data.shape}, not {data.shape}")
        return from_parts(self._form[0], data if data.flags.c_contiguous else data.copy())

    def to_device(self, device: str) -> "BlockTensor":
        """On "cpu", on the current GPU for "cuda", or on one such as "cuda:1"."""
        kind, colon, number = str(device).partition(":")
        if device == "cpu":
            return from_parts(self._form[0], to_host(self._data))
        if kind != "cuda" or (colon and not number.isdecimal()):
            raise ValueError(f"device must be 'cpu', 'cuda' or such as 'cuda:1': {device!r}")
        library: Any = gpu_library()
        with (place := place_of(int(number) if colon else library.current_device())).active():
            return from_parts(self._form[0], place.xp.asarray(self._data))

    def to_dense(self) -> Array:
        """Each axis's keys are laid out in sorted order."""
        (structure, dtype, device), size = self._form, math.prod(self.shape)
        if size * dtype.itemsize >= 2**62:
            raise MemoryError(f"a dense array of shape {self.shape} is too large")
        with (place := place_of(device)).active():
            way = copying.to_dense(structure, size)
            return way.apply(self._data, place, settings.current().threads).reshape(self.shape)

    def transpose(self, *axes: Any) -> "BlockTensor":
        """With permuted axes, as for an array. It is a copy, unless the order stays."""
        given = axes[0] if len(axes) == 1 and not isinstance(axes[0], numbers.Integral) else axes
        own = range(self.ndim)
        order = own[::-1] if given is None or not axes else given
        order = np.lib.array_utils.normalize_axis_tuple(order, self.ndim)
        if len(order) != self.ndim:
            raise ValueError(f"axes must name each of the tensor's {self.ndim} axes once")
        return einsum(self, own, order) if order else self

    @property
    def T(self) -> "BlockTensor":
        return self.transpose()

    def conj(self) -> "BlockTensor":
        return self._map(lambda x: x.conj()) if self.dtype.kind == "c" else self

    conjugate = conj

    @property
    def real(self) -> "BlockTensor":
        return self._map(lambda x: x.real.copy())

    @property
    def imag(self) -> "BlockTensor":
        return self._map(lambda x: x.imag.copy())

    def astype(self, dtype: DTypeLike) -> "BlockTensor":
        return self._map(lambda x: as_array("the result", x.astype(dtype)))

    def copy(self) -> "BlockTensor":
        return self._map(lambda x: x.copy())

    __copy__ = copy

    def __neg__(self) -> "BlockTensor":
        return self._map(operator.neg)

    def __pos__(self) -> "BlockTensor":
        return self.copy()

    def __abs__(self) -> "BlockTensor":
        return self._map(abs)

    def __add__(self, other: Any) -> "BlockTensor":
        return _combined(operator.add, self, other)

    def __radd__(self, other: Any) -> "BlockTensor":
        """For ``sum``, which starts from 0."""
        return self.copy() if type(other) is int and other == 0 else NotImplemented

    def __sub__(self, other: Any) -> "BlockTensor":
        return _combined(operator.sub, self, other)

    def __mul__(self, other: Any) -> "BlockTensor":
        if isinstance(other, BlockTensor):
            _check_ranks(self, other)
            return einsum("...,...->...", self, other)
        return self._scaled(operator.mul, other)

    __rmul__ = __mul__

    def __truediv__(self, other: Any) -> "BlockTensor":
        return self._scaled(operator.truediv, other)

    def __array__(self, *arguments: Any, **keywords: Any) -> Any:
        raise TypeError("a BlockTensor is not made dense in silence; call to_dense()")

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **keywords: Any) -> Any:
        if method != "__call__" or keywords:
            return NotImplemented
        if ufunc in _KEEPING_ZERO:
            return self._map(ufunc)
        if ufunc is np.multiply:
            return self.__mul__(inputs[inputs[0] is self])
        name = _METHODS.get(ufunc)
        return getattr(self, name)(inputs[1]) if name and inputs[0] is self else NotImplemented

    def __array_function__(self, function: Any, kinds: Any, arguments: Any, keywords: Any) -> Any:
        own = _FUNCTIONS.get(function)
        return NotImplemented if own is None else own(*arguments, **keywords)

    def __reduce__(self) -> tuple[Any, ...]:
        return from_parts, (self._form[0], self._data)

    def __repr__(self) -> str:
        count, shapes = len(self._form[0].records), shapes_of(self._form[0].records)[:_MOST_SHOWN]
        names = self._names(_MOST_SHOWN)
        shown = [f"{x!r}: {'x'.join(map(str, y)) or 1}" for x, y in zip(names, shapes.tolist())]
        where = "" if self._form[2] is None else f", device={self.device!r}"
        return (
            f"BlockTensor(shape={self.shape}, dtype={self.dtype}{where}, {count} "
            f"block{'s' * (count != 1)}: {{{', '.join(shown + ['...'] * (count > _MOST_SHOWN))}}})"
        )

    def _names(self, most: int | None = None) -> Iterable[tuple]:
        pattern = self._form[0].pattern
        table = pattern.table[:most]
        columns = [map(x.values.__getitem__, y) for x, y in zip(pattern.keys, table.T.tolist())]
        return zip(*columns) if columns else [()] * len(table)

    def _map(self, function: Callable[[Array], Array]) -> "BlockTensor":
        if self._form[2] is None:
            return from_parts(self._form[0], function(self._data))
        with place_of(self._form[2]).active():
            return from_parts(self._form[0], function(self._data))

    def _scaled(self, apply: Callable[[Array, Any], Array], number: Any) -> "BlockTensor":
        is_array = is_plain(type(number)) and not number.ndim
        if not (is_array or isinstance(number, _NUMBERS)):
            return NotImplemented
        if is_array and (type(number) is np.ndarray or self._form[2] is None):
            number = as_array("the factor", to_host(number))[()]
        return self._map(lambda x: apply(x, number))


_NUMBERS = (float, int, complex, np.number, np.bool_)


def from_parts(structure: Structure, data: Array) -> BlockTensor:
    tensor = object.__new__(BlockTensor)
    tensor._data, tensor._form = data, (structure, data.dtype, device_of(data))
    return tensor


def _check_ranks(a: BlockTensor, b: BlockTensor) -> None:
    if a.ndim != b.ndim:
        raise ValueError(f"the first tensor has {a.ndim} axes but the second has {b.ndim}")


def _aligned(a: BlockTensor, b: BlockTensor) -> tuple[Structure, Array, Array]:
    """A structure with the blocks of both, and each one's buffer in it."""
    (first, _, device), (second, _, other) = a._form, b._form
    if device != other:
        raise TypeError(
            f"the first tensor is on {device_name(device)} but the second on {device_name(other)}"
        )
    if first is second:
        return first, a._data, b._data
    place, threads = place_of(device), settings.current().threads

    def make() -> tuple[Any, int]:
        _check_ranks(a, b)
        axes = tuple(
            joined(f"axis {n}", [("the first tensor", x), ("the second", y)])
            for n, (x, y) in enumerate(zip(first.axes, second.axes))
        )
        union, ways = copying.united(first.on(axes), second.on(axes))
        bound = [
            way.bound(x.dtype, place, threads) if way else (None, 0) for way, x in zip(ways, (a, b))
        ]
        functions, sizes = zip(*bound)
        return (union, functions), held_bytes([first, second, union]) + sum(sizes)

    union, functions = cached((_aligned, a._form, b._form, place, threads), make)
    x, y = (function(x._data) if function else x._data for function, x in zip(functions, (a, b)))
    return union, x, y


def _combined(apply: Callable[[Array, Array], Array], a: BlockTensor, b: Any) -> BlockTensor:
    if not isinstance(b, BlockTensor):
        return NotImplemented
    if a._form == b._form and a._form[2] is None:
        return from_parts(a._form[0], apply(a._data, b._data))
    with place_of(a._form[2]).active():
        structure, x, y = _aligned(a, b)
        return from_parts(structure, apply(x, y))


def _vdot(a: Any, b: Any) -> Any:
    if not (isinstance(a, BlockTensor) and isinstance(b, BlockTensor)):
        return NotImplemented
    with place_of(a._form[2]).active():
        return inner_product(*_aligned(a, b)[1:])


def _norm(x: BlockTensor, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Any:
    is_frobenius = ord is None or (ord, x.ndim) in (("fro", 2), (2, 1))
    if not is_frobenius or axis is not None or keepdims:
        raise ValueError("a BlockTensor has only the Frobenius norm, over all its axes")
    if x._form[2] is None and x.dtype.char in "fdFD":
        return np.sqrt(inner_product(x._data, x._data).real)
    with (place := place_of(x._form[2])).active():
        return place.xp.linalg.norm(x._data)


_KEEPING_ZERO = frozenset({np.negative, np.positive, np.conjugate, np.absolute, np.sqrt, np.square})
_METHODS: dict[Any, str] = {np.add: "__add__", np.subtract: "__sub__", np.divide: "__truediv__"}
_FUNCTIONS: dict[Any, Callable[..., Any]] = {
    numpy_einsum: einsum,
    numpy_tensordot: tensordot,
    np.transpose: lambda a, axes=None: a.transpose(axes),
    np.vdot: _vdot,
    np.linalg.norm: _norm,
    np.real: lambda val: val.real,
    np.imag: lambda val: val.imag,
    np.ndim: lambda a: a.ndim,
    np.shape: lambda a: a.shape,
    np.copy: BlockTensor.copy,
    np.zeros_like: lambda a, dtype=None: a._map(lambda x: np.zeros_like(x, dtype)),
}
