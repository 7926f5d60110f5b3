"""Offers generated kernels to the planner."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from tensoralg.engines.cpu import processor
from tensoralg.engines.cpu.fitted import Kernels, NumPy
from tensoralg.engines.cpu.generated import tiles
from tensoralg.engines.cpu.generated.search import best_tiling, resized
from tensoralg.engines.cpu.generated.tiling import Machine, Tiling
from tensoralg.engines.cpu.generated.unrolled import unrolled_tiling
from tensoralg.engines.errors import RouteError
from tensoralg.kernels.cpu.vectors import MOST_TENSORS, UNITS
from tensoralg.planning import dtypes
from tensoralg.planning.routing import Route, Task
from tensoralg.planning.steps import Step

# The workspace of all threads together stays within this, and within a share of any memory limit.
_WORKSPACE_BYTES, _LIMIT_SHARE = 2**24, 1 / 8
_LEAST_PANEL_BYTES = 2**12
_LEAST_THREAD_BYTES = 2**14  # with less room for each, a limit leaves some cores idle


def tasks(step: Step, cores: int, memory_limit: int | None, for_family: bool) -> Iterator[Task]:
    kinds = {step.formula.dtype, *[tensor.dtype for tensor in step.tensors]}
    if (
        processor.FAMILY is None
        or len(step.tensors) > MOST_TENSORS
        or not all(map(dtypes.is_machine_number, kinds))
    ):
        return
    room = max(_WORKSPACE_BYTES, 2 * cores * tiles.PANEL_BYTES)
    if memory_limit is not None:
        room = min(room, int(_LIMIT_SHARE * memory_limit))
        cores = max(min(cores, room // _LEAST_THREAD_BYTES), 1)
    for machine in _ever_smaller(
        Machine(UNITS[processor.FAMILY], cores, tiles.PANEL_BYTES, for_family)
    ):
        best = best_tiling(step.simplified, machine)
        if best is None:
            return
        if best.workspace_bytes <= room:
            break
    assert best is not None
    # One thread's smallest tiles take a few pages, which like Python's objects no limit covers.
    counted = 0 if memory_limit is None else min(best.workspace_bytes, room)
    yield Task.direct(step, Generated(best, counted))


def unrolled(step: Step, cores: int) -> Route:
    if processor.FAMILY is None:
        raise RouteError("generated", "this processor has no kernels", expected=True)
    machine = Machine(UNITS[processor.FAMILY], cores, tiles.PANEL_BYTES)
    return Generated(unrolled_tiling(step, machine), 0)


def _ever_smaller(machine: Machine) -> Iterator[Machine]:
    """Smaller tiles first, and then fewer threads, since each has a workspace of its own."""
    cores = machine.cores
    while cores:
        panel_bytes = machine.panel_bytes
        while panel_bytes >= _LEAST_PANEL_BYTES:
            yield replace(machine, cores=cores, panel_bytes=panel_bytes)
            panel_bytes //= 2
        cores //= 2


@dataclass(frozen=True)
class Generated(Route):
    engine, needs_compiler, works_in_place = "generated", True, True

    tiling: Tiling
    counted_bytes: int  # against a memory limit

    @property
    def workspace_bytes(self) -> int:
        return self.counted_bytes

    @property
    def seconds(self) -> float:
        return (
            4 * NumPy.CALL_SECONDS
            + (self.tiling.typical or self.tiling).cycles / Kernels.CYCLES_PER_SECOND
        )

    def resized(self, step: Step) -> Task:
        return Task.direct(
            step, replace(self, tiling=resized(step.simplified, self.tiling.machine))
        )

    def describe(self) -> str:
        return f"generated {self.tiling.describe()}"
