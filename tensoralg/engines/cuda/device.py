"""A GPU as a `Device`. Where there is none an H100 stands in, so that plans print anywhere."""

import math
from collections import deque
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from tensoralg.arrays.protocols import Array, DeviceLibrary, Library, Runner
from tensoralg.caching import once
from tensoralg.kernels.gpu.hardware import Hardware
from tensoralg.planning.requests import Layout
from tensoralg.settings import Options

if TYPE_CHECKING:
    from tensoralg.engines.binders import Deferred
    from tensoralg.engines.device import Variants
    from tensoralg.planning.functions.programs import FunctionProgram
    from tensoralg.planning.programs import Program
    from tensoralg.planning.routing import Router


class Gpu:
    on_gpu = True
    worth_guarding = 2**20  # the guard is only one more Python call
    worth_planning, has_wide_classes = 2.0, True
    function_engine, side_by_side_bytes, serial_seconds = "auto", 2**22, 4e-9

    def __init__(self, index: int | None) -> None:
        self.index = index
        self.hardware = Hardware() if index is None else hardware_of(index)

    def identity(self, options: Options) -> str | None:
        return repr(self.hardware)

    def router(
        self, options: Options, without: frozenset[str] = frozenset(), for_family: bool = False
    ) -> "Router":
        from tensoralg.engines.cuda.router import DeviceRouter

        return DeviceRouter(options, self.hardware, without, for_family)

    def load(
        self,
        program: "Program",
        library: Library,
        layouts: Sequence[Layout],
        out: Layout | None,
        is_lean: bool = False,
    ) -> "Deferred":
        from tensoralg.engines.cuda import loading, tuning

        assert self.index is not None
        if program.problem.request.options.tune:
            program = tuning.tuned(program, self.index, self.hardware, cast(DeviceLibrary, library))
        return loading.load(program, self.index, self.hardware, is_lean)

    def load_function(self, program: "FunctionProgram") -> "Deferred":
        from tensoralg.engines.cuda.whole_functions import load

        assert self.index is not None
        return load(program, self.index, self.hardware)

    def runner(self, loaded: Any, library: Library, call: "Variants") -> Runner:
        return self._executor(loaded, library, call, self.hardware).run

    @cached_property
    def _executor(self) -> Any:
        from tensoralg.engines.cuda.executor import Executor

        return Executor

    def allocator(
        self, library: Library, shape: tuple[int, ...], dtype: np.dtype, axes: tuple[int, ...]
    ) -> Callable[[], Array]:
        return cast(DeviceLibrary, library).allocator(shape, dtype, axes)

    def free_bytes(self) -> float:
        return self._memory()[0]

    def total_bytes(self) -> float:
        return self._total_bytes

    @cached_property
    def _total_bytes(self) -> float:
        """Kept, since each new shape of a large call asks, and the answer comes from the driver."""
        return self._memory()[1]

    def _memory(self) -> tuple[float, float]:
        if self.index is None:
            return math.inf, math.inf
        import cupy

        with self.active():
            return cupy.cuda.runtime.memGetInfo()

    def active(self) -> Any:
        import cupy

        return cupy.cuda.Device(self.index)

    def pacer(self, library: Library) -> Callable[[], None]:
        import cupy

        stream = cast(DeviceLibrary, library).stream(cupy.cuda.runtime.getDevice())
        if stream and cupy.cuda.runtime.streamIsCapturing(stream):  # nothing runs yet
            return lambda: None
        events = deque(cupy.cuda.Event(disable_timing=True) for _ in range(2))

        def wait() -> None:
            cupy.cuda.runtime.eventRecord(events[0].ptr, stream)
            events.rotate()
            events[0].synchronize()

        return wait


def current_index() -> int | None:
    try:
        import cupy

        return cupy.cuda.runtime.getDevice()
    except (ImportError, RuntimeError):
        return None


def current_hardware() -> Hardware:
    return Gpu(current_index()).hardware


@once
def hardware_of(device: int) -> Hardware:
    import cupy

    attributes = cupy.cuda.Device(device).attributes
    properties = cupy.cuda.runtime.getDeviceProperties(device)
    # Memory moves data twice in each cycle, and clock rates are in kHz.
    nominal = 2e3 * attributes.get("MemoryClockRate", 0) * attributes["GlobalMemoryBusWidth"] / 8
    return Hardware(
        name=properties["name"].decode(),
        capability=10 * properties["major"] + properties["minor"],
        multiprocessors=attributes["MultiProcessorCount"],
        shared_bytes=attributes["MaxSharedMemoryPerBlockOptin"],
        bytes_per_second=0.9 * nominal or Hardware.bytes_per_second,
        cycles_per_second=885 * attributes.get("ClockRate", 0) or Hardware.cycles_per_second,
        float64_slowdown=attributes.get("SingleToDoublePrecisionPerfRatio", 2),
    )
