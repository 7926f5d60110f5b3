"""CuPy arrays. This module is imported when the first one arrives."""

import functools
import operator
from collections.abc import Callable
from typing import Any

import cupy
import numpy as np

from tensoralg.arrays.protocols import Array
from tensoralg.planning.requests import Layout

# CuPy's pool knows nothing of graphs, and nothing says when one is gone, so these stay.
_in_callers_graphs: list[object] = []


class CupyArrays:
    on_gpu = True
    # These run for every operand of every call, and are quicker than methods.
    address = staticmethod(operator.attrgetter("data.ptr"))
    device = staticmethod(operator.attrgetter("data.device_id"))

    def convert(self, value: Any) -> Array:
        if type(value) is cupy.ndarray:
            return value
        if isinstance(value, cupy.ndarray):
            return value.view(type=cupy.ndarray)
        return cupy.asarray(value)

    def layout(self, array: Array) -> Layout:
        return Layout(array.shape, array.strides, array.dtype)

    def viewer(self, given: Layout, wanted: Layout) -> Callable[[Array], Array]:
        axes = given.transpose_to(wanted)
        if axes is not None:
            return lambda array: array.transpose(axes)
        return lambda array: cupy.ndarray(wanted.shape, wanted.dtype, array.data, wanted.strides)

    def copy(self, array: Array) -> Array:
        with array.device:
            return array.copy(order="K")

    def overlap_test(self, first: Layout, second: Layout) -> Callable[[Array, Array], bool]:
        low, high = first.overlapping_distances(second)
        return lambda a, b: low < a.data.ptr - b.data.ptr < high

    def stream(self, device: int) -> int:
        return cupy.cuda.get_current_stream(device).ptr

    def allocator(
        self, shape: tuple[int, ...], dtype: np.dtype, axes: tuple[int, ...]
    ) -> Callable[[], Array]:
        if axes == tuple(range(len(axes))):
            return functools.partial(cupy.ndarray, shape, dtype)
        return lambda: cupy.ndarray(shape, dtype).transpose(axes)

    def scratch(self, nbytes: int) -> tuple[object, int]:
        memory = cupy.cuda.alloc(nbytes)
        stream = cupy.cuda.get_current_stream().ptr
        if stream and cupy.cuda.runtime.streamIsCapturing(stream):
            _in_callers_graphs.append(memory)
        return memory, memory.ptr


CUPY = CupyArrays()
