"""The flat arrays of block tensors, on the host or on a GPU."""

import contextlib
import functools
import sys
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from tensoralg.arrays.protocols import Array
from tensoralg.engines.cpu import scratch

_NOTHING = contextlib.nullcontext()
_PIECE = 8192  # OpenBLAS shares a dot product of more than 10,000 elements among its threads


class Place(NamedTuple):
    """Where work runs. A GPU's tables belong to the stream that uploaded them."""

    device: int | None = None
    stream: int = 0

    @property
    def xp(self) -> Any:
        return np if self.device is None else sys.modules["cupy"]

    def active(self) -> Any:
        """A block whose new arrays go here, and outlive any CUDA graph that is being captured."""
        if self.device is None:
            return _NOTHING
        return _on_gpu(self.xp, self.device)

    def allocator(self, size: int, dtype: np.dtype) -> Callable[[], Array]:
        if self.device is not None:
            return functools.partial(self.xp.ndarray, size, dtype)
        is_lent = size * dtype.itemsize >= scratch.LEAST_LENT_BYTES
        return functools.partial(scratch.large_result if is_lent else np.empty, (size,), dtype)

    def is_plain(self) -> bool:
        """Whether a GPU call can do without `active`, which takes some microseconds."""
        runtime = sys.modules["cupy"].cuda.runtime
        is_capturing = self.stream and runtime.streamIsCapturing(self.stream)
        return runtime.getDevice() == self.device and not is_capturing


HOST = Place()


@contextlib.contextmanager
def _on_gpu(cupy: Any, device: int) -> Any:
    from tensoralg.arrays import captures

    is_capturing = captures.is_capturing(device)
    with cupy.cuda.Device(device), captures.own_pool() if is_capturing else _NOTHING:
        yield


def device_of(array: Array) -> int | None:
    return None if type(array) is np.ndarray else array.device.id


def place_of(device: int | None) -> Place:
    if device is None:
        return HOST
    return Place(device, sys.modules["cupy"].cuda.get_current_stream(device).ptr)


def device_name(device: int | None) -> str:
    return "the host" if device is None else f"GPU {device}"


def to_host(array: Array) -> np.ndarray:
    return array if isinstance(array, np.ndarray) else array.get()


def inner_product(a: Array, b: Array) -> Any:
    """``vdot`` of flat arrays. BLAS gets short pieces on the host, so that it wakes no threads.

    They would go on spinning, and take the cores from the next contraction.
    """
    if type(a) is not np.ndarray:
        return sys.modules["cupy"].vdot(a, b)
    whole = len(a) - len(a) % _PIECE
    rest = np.vdot(a[whole:], b[whole:])
    if not whole:
        return rest
    pieces = np.vecdot(a[:whole].reshape(-1, _PIECE), b[:whole].reshape(-1, _PIECE))
    return np.append(pieces, rest).sum(dtype=rest.dtype)


def box(array: Array, offset: int, shape: list[int], strides: list[int]) -> Array:
    """A view of a flat array. The offset and strides count elements."""
    strides = [stride * array.itemsize for stride in strides]
    if type(array) is np.ndarray:
        return np.lib.stride_tricks.as_strided(array[offset:], shape, strides)
    return type(array)(shape, array.dtype, array.data + offset * array.itemsize, tuple(strides))
