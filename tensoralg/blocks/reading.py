"""Checks a user's blocks, and puts them in one buffer."""

import operator
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tensoralg.arrays.kinds import (
    gpu_library,
    has_own_dispatch,
    is_dask_array,
    is_device_array,
    is_dlpack_array,
    is_plain,
    refuse_opaque,
    type_name,
)
from tensoralg.arrays.protocols import Array
from tensoralg.blocks.buffers import device_name, device_of, place_of
from tensoralg.blocks.structures import Axis, Structure, axis_from, sorted_structure
from tensoralg.planning.dtypes import is_number

Extents = Mapping[Any, int]
Shape = tuple[int, ...]


def as_array(name: str, value: Any) -> Array:
    """A NumPy or CuPy array of numbers, in this machine's byte order."""
    if type(value) is not np.ndarray:
        is_foreign = has_own_dispatch(value) or is_dlpack_array(value) or is_dask_array(value)
        if is_foreign or (isinstance(value, np.ndarray) and not is_plain(type(value))):
            raise TypeError(
                f"{name} is a {type_name(value)}, but block tensors go with NumPy and CuPy arrays"
            )
        refuse_opaque(name, value)
        value = gpu_library().convert(value) if is_device_array(value) else np.asarray(value)
    if not is_number(value.dtype):
        raise TypeError(f"{name} must hold numbers, not {value.dtype}")
    return value if value.dtype.isnative else value.astype(value.dtype.newbyteorder("="))


def read_blocks(blocks: Mapping[tuple, Any]) -> tuple[tuple, tuple[Shape, ...], list[Array]]:
    """The keys, shape and array of each."""
    if not isinstance(blocks, Mapping):
        raise TypeError(f"blocks must map tuples of keys to arrays, not be a {type_name(blocks)}")
    names, arrays = tuple(blocks), list(blocks.values())
    is_numpy = set(map(type, arrays)) == {np.ndarray}
    if not (is_numpy and all(map(_is_usable, {x.dtype for x in arrays}))):
        arrays = [as_array(f"block {name!r}", x) for name, x in zip(names, arrays)]
    return names, tuple([x.shape for x in arrays]), arrays


def read_structure(
    names: Sequence[tuple], shapes: Sequence[Shape], axes: Sequence[Extents] | None
) -> tuple[Structure, list[int]]:
    """With the position among the names of each block in the buffer."""
    if axes is None and not shapes:
        raise ValueError("a tensor without blocks needs `axes`")
    rank = len(shapes[0] if axes is None else axes)
    for name, shape in zip(names, shapes):
        if not isinstance(name, tuple):
            raise TypeError(f"a block needs a tuple with a key for each axis, not {name!r}")
        if not len(name) == len(shape) == rank:
            raise ValueError(f"block {name!r} has shape {shape}, but the tensor has {rank} axes")
    columns = [*zip(zip(*names), zip(*shapes))] or [((), ())] * rank
    given = [{}] * rank if axes is None else axes
    found = [_axis(n, names, *own, given[n]) for n, own in enumerate(columns)]
    table = np.empty((len(names), rank), np.int64)
    for column, axis, (keys, _) in zip(table.T, found, columns):
        column[:] = axis.keys.find(keys)
    filled = np.flatnonzero([0 not in shape for shape in shapes])
    structure, order = sorted_structure(table[filled], found)
    return structure, filled[order].tolist()


def _is_usable(dtype: np.dtype) -> bool:
    return is_number(dtype) and dtype.isnative


def _axis(
    number: int, names: Sequence[tuple], keys: Sequence[Any], sizes: Sequence[int], given: Extents
) -> Axis:
    if not isinstance(given, Mapping):
        raise TypeError(f"axes[{number}] must map keys to extents, not be a {type_name(given)}")
    extents = {key: operator.index(extent) for key, extent in given.items()}
    if not 0 <= min(extents.values(), default=0) <= sum(extents.values()) < 2**62:
        raise ValueError(f"axes[{number}] has an extent that is negative or too large")
    for name, key, size in zip(names, keys, sizes):
        if extents.setdefault(key, size) != size:
            first = "axes" if key in given else f"block {names[keys.index(key)]!r}"
            raise ValueError(
                f"key {key!r} of axis {number} has size {extents[key]} in {first} "
                f"but size {size} in block {name!r}"
            )
    return axis_from(extents)


def buffer_of(
    names: Sequence[tuple], arrays: Sequence[Array], order: list[int], dtype: Any
) -> Array:
    devices = [*map(device_of, arrays)] or [None]
    for name, device in zip(names, devices):
        if device != devices[0]:
            raise TypeError(
                f"block {names[0]!r} is on {device_name(devices[0])} "
                f"but block {name!r} is on {device_name(device)}"
            )
    if dtype is None:
        dtype = np.result_type(*{x.dtype for x in arrays} or [float])
    if not _is_usable(dtype := np.dtype(dtype)):
        raise TypeError(f"a block tensor holds numbers in this machine's byte order, not {dtype}")
    with (place := place_of(devices[0])).active():
        if not order:
            return place.xp.empty(0, dtype)
        return place.xp.concatenate([arrays[n].ravel() for n in order]).astype(dtype, copy=False)
