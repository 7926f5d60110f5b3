"""The host's processors and memory, as a `Device`."""

import contextlib
import functools
import math
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from tensoralg.arrays.protocols import Array, Library, Runner
from tensoralg.engines.cpu import free_memory, processor
from tensoralg.engines.cpu.threads import planned_cores
from tensoralg.planning.requests import Layout
from tensoralg.settings import Options

if TYPE_CHECKING:
    from tensoralg.engines.binders import Deferred
    from tensoralg.planning.functions.programs import FunctionProgram
    from tensoralg.planning.programs import Program
    from tensoralg.planning.routing import Router


class Cpu:
    """The planner is imported on first use, since calls of known families do without it."""

    on_gpu = False
    # Asking the system takes about 100 us, and filling this much memory a hundred times that.
    worth_guarding = 2**26
    worth_planning, has_wide_classes = 0.25, False  # tiles must suit the caches
    function_engine, side_by_side_bytes, serial_seconds = "generated", 0, 3e-10

    def identity(self, options: Options) -> str | None:
        return f"{processor.FAMILY} {planned_cores(options.threads)}"

    def router(
        self, options: Options, without: frozenset[str] = frozenset(), for_family: bool = False
    ) -> "Router":
        from tensoralg.engines.cpu.router import HostRouter

        return HostRouter(options, without, for_family)

    def load(
        self,
        program: "Program",
        library: Library,
        layouts: Sequence[Layout],
        out: Layout | None,
        is_lean: bool = False,
    ) -> "Deferred":
        from tensoralg.engines.cpu.executor import load

        return load(program, layouts, out)

    def load_function(self, program: "FunctionProgram") -> "Deferred":
        from tensoralg.engines.cpu.whole_functions import load

        return load(program)

    def runner(self, loaded: Runner, library: Library, call: Any) -> Runner:
        return loaded

    def allocator(
        self, library: Library, shape: tuple[int, ...], dtype: np.dtype, axes: tuple[int, ...]
    ) -> Callable[[], Array]:
        from tensoralg.engines.cpu import scratch

        is_lent = math.prod(shape) * dtype.itemsize >= scratch.LEAST_LENT_BYTES
        empty = functools.partial(
            cast(Any, scratch.large_result if is_lent else np.empty), shape, dtype
        )
        return empty if axes == tuple(range(len(axes))) else lambda: empty().transpose(axes)

    def free_bytes(self) -> float:
        return free_memory.free_bytes()

    def total_bytes(self) -> float:
        return free_memory.free_bytes(with_swap=True)

    def active(self) -> contextlib.AbstractContextManager[None]:
        return contextlib.nullcontext()

    def pacer(self, library: Library) -> Callable[[], None]:
        return lambda: None


CPU = Cpu()
