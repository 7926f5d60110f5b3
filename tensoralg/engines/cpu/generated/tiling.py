"""One way to run a step: its tiles, the kernel calls for each, and the predicted time."""

from dataclasses import dataclass
from functools import cached_property

from tensoralg.engines.cpu.fitted import Kernels
from tensoralg.engines.cpu.generated import costs
from tensoralg.engines.cpu.generated.calls import ProductCall
from tensoralg.engines.cpu.generated.tile_code import TileCode
from tensoralg.engines.cpu.generated.tiles import Tile
from tensoralg.engines.cpu.generated.views import View, size
from tensoralg.kernels.cpu.vectors import VectorUnit
from tensoralg.kernels.cpu.words import AREA_HEADER_BYTES, FRAME_BYTES, LINE_BYTES
from tensoralg.planning.rounding import ceil_div
from tensoralg.planning.sizes import typical
from tensoralg.planning.steps import Modes, Step

TASK_CYCLES = 16_000  # less is not worth another thread: about three times the handover


@dataclass(frozen=True)
class Machine:
    unit: VectorUnit
    cores: int
    panel_bytes: int
    for_family: bool = False  # whether a step stands for others of about its extents


@dataclass(frozen=True, eq=False)
class Tiling:
    """With `splits`, the output is that many partial results, which `finish` reduces."""

    step: Step
    tile: Tile
    code: TileCode
    loops: Modes  # the modes that have several tiles, innermost first, summed ones before others
    splits: int
    machine: Machine
    method: tuple[str, Modes]  # "product", "nest", "records" or "chain", and the lanes' modes
    finish: "Tiling | None" = None
    typical: "Tiling | None" = None  # of a family's tiling, whose costs are those of this one

    @cached_property
    def dependencies(self) -> list[frozenset[int]]:
        """For each call, the modes along which its result changes."""
        known = {n: frozenset(tensor.modes) for n, tensor in enumerate(self.step.inputs)}
        found = []
        for call in self.code.calls:
            *inputs, output = call.views
            modes = frozenset().union(*[known[view.buffer] for view in inputs])
            known[output.buffer] = modes
            found.append(modes if output.is_temporary else frozenset(self.step.extents))
        return found

    @cached_property
    def accumulator(self) -> int:
        """The call that sums across tiles. A copy after it only runs when the sums are done."""
        calls = self.code.calls
        source, *others = calls[-1].views
        is_copy = (
            len(others) == 1 and source.is_temporary and not getattr(calls[-1], "has_depth", False)
        )
        return len(calls) - 1 - is_copy

    @property
    def sweeps(self) -> int:
        return self.tile.count(self.step.summed)

    @property
    def tasks(self) -> int:
        return self.tile.count(self.step.output.modes) * self.splits

    @cached_property
    def serial_cycles(self) -> float:
        step, tile, extents = self.step, self.tile, self.step.extents
        computing = float(Kernels.TILE_CYCLES * tile.count(self.loops))
        for number, cycles in enumerate(self.code.cycles):
            if number > self.accumulator:
                computing += cycles * self.tasks
            else:
                computing += cycles * self._passes(self.dependencies[number])
        moving, total = 0.0, step.nbytes
        products = [call for call in self.code.calls if isinstance(call, ProductCall)]
        in_products = {x.buffer for call in products for x in call.views}
        in_bursts = {call.views[1].buffer for call in products if call.reads_in_bursts(tile)}
        for number, tensor in enumerate(step.tensors):
            view, is_output = View.of(tensor, number), number == len(step.inputs)
            chunk = size(view.run(tile), tile) * tensor.dtype.itemsize
            if chunk == tensor.dtype.itemsize:  # every element brings its gap along
                gap = abs(next(iter(view.strides.values()), 1))
                chunk = max(chunk, 2 * LINE_BYTES // max(1, gap // 2))
            cycles = costs.memory_cycles(tensor.nbytes * (1.3 if is_output else 1), chunk, total)
            again = self._passes(frozenset(tensor.modes)) * view.nbytes(tile) - tensor.nbytes
            cycles += costs.memory_cycles(
                max(again, 0), chunk, view.nbytes(tile if is_output else extents)
            )
            if in_products and number not in in_products:
                computing += cycles / 2  # the arithmetic waits while this tensor is copied
                cycles /= 2
            elif number in in_bursts:
                computing += Kernels.BURST_SLOWDOWN * cycles
            moving += cycles
        return max(computing, moving) + 0.3 * min(computing, moving)

    def _passes(self, modes: frozenset[int]) -> float:
        """How often something that depends on these modes changes, in whole tiles."""
        passes, is_needed = 1.0, False
        for mode in self.loops:
            is_needed |= mode in modes
            if is_needed:
                passes *= self.step.extents[mode] / self.tile[mode]
        return passes

    @property
    def team(self) -> int:
        """The most threads that are of use, and that the workspace has room for."""
        if self.typical is not None:
            return self.typical.team
        return max(1, min(self.machine.cores, self.tasks, int(self.serial_cycles / TASK_CYCLES)))

    @cached_property
    def cycles(self) -> float:
        team = self.team
        kept = self.step.output.modes
        whole_tasks = self.splits * self.step.size(kept) / size(kept, self.tile)
        share = max(ceil_div(self.tasks, team) / self.tasks, 1 / whole_tasks)
        after = 0 if self.finish is None else self.finish.cycles
        return self.serial_cycles * share + Kernels.HANDOVER_CYCLES * (team > 1) + after

    @property
    def workspace_bytes(self) -> int:
        """For the temporaries of all threads, and the partial results."""
        chain = [self]
        while chain[-1].finish is not None:
            chain.append(chain[-1].finish)
        # They run as one submission, in which every thread has the room that any of them needs.
        partials = sum([x.splits * x.step.output.nbytes for x in chain[:-1]])
        area = AREA_HEADER_BYTES + max([sum(x.code.temporaries) for x in chain])
        return partials + FRAME_BYTES + max([x.team for x in chain]) * area

    def describe(self) -> str:
        words = []
        for call in self.code.calls:
            name = type(call).__name__.removesuffix("Call").lower()
            words.append(
                name + (" {}x{}".format(*call.microtile) if isinstance(call, ProductCall) else "")
            )
        count = typical(self.tile.count(self.loops))
        return f"{', '.join(words)} in {count} tile{'s' * (count > 1)}"
