"""The fused kernel: a block fetches a tile of every input once, and finishes it on the chip.

Summed modes are whole inside the tile, so this serves batches of small expressions, gates,
broadcast and outer products, and transposes. Intermediates stay in shared memory.
``fused_schedules.py`` chooses the tile and the phases.
"""

import contextlib
import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from math import prod

from tensoralg.kernels.formulas import Arithmetic
from tensoralg.kernels.gpu import intrinsics
from tensoralg.kernels.gpu.arguments import KernelCall
from tensoralg.kernels.gpu.banks import Pattern, lane_indices, padded_panel, panel_bytes
from tensoralg.kernels.gpu.grids import Grid, Window, grid_arguments, grid_table
from tensoralg.kernels.gpu.tiles import Fetch
from tensoralg.kernels.gpu.traffic import CACHED_BYTES
from tensoralg.kernels.indexing import digits, offset, offset_type
from tensoralg.kernels.ir import BLOCK, THREAD, Builder, Kernel
from tensoralg.kernels.numbers import Elements, Number, hold, parts
from tensoralg.kernels.values import TRUE, Value
from tensoralg.planning.programs import Lifetime, place
from tensoralg.planning.rounding import ceil_div
from tensoralg.planning.steps import Access, Modes, Step

_UNROLLED_PRODUCTS = 200  # real multiply-adds in a loop body; more only slows the compiler


@dataclass(frozen=True)
class Phase:
    """One operation inside the block, on tensors numbered as in the step's path.

    Along each kept mode, fastest first, `spans` threads each hold `repeats` results in registers.
    """

    members: tuple[int, ...]
    kept: Modes
    spans: tuple[int, ...]
    repeats: tuple[int, ...]
    summed: Modes


@dataclass(frozen=True)
class FusedKernel:
    step: Step  # simplified
    sides: tuple[int, ...]  # of the tile, by mode
    phases: tuple[Phase, ...]
    threads: int

    @cached_property
    def tile(self) -> dict[int, int]:
        return dict(enumerate(self.sides))

    @property
    def blocks(self) -> int:
        return prod(
            ceil_div(extent, self.sides[mode]) for mode, extent in self.step.extents.items()
        )

    @cached_property
    def _readers(self) -> dict[int, int]:
        """The phase that reads each tensor."""
        return {x: number for number, phase in enumerate(self.phases) for x in phase.members}

    @cached_property
    def panels(self) -> list[Access]:
        """The layouts in shared memory of the inputs, and then of the intermediates."""
        inputs, tile = self.step.inputs, self.tile
        lanes = [lane_indices(list(zip(phase.kept, phase.spans))) for phase in self.phases]
        warps = [ceil_div(prod(phase.spans), intrinsics.WARP) for phase in self.phases]

        def reading(tensor: int, modes: Modes) -> Pattern:
            number = self._readers[tensor]
            phase = self.phases[number]
            held = prod(n for mode, n in zip(phase.kept, phase.repeats) if mode in modes)
            return Pattern(
                lanes[number], warps[number] * held * prod(tile[m] for m in phase.summed)
            )

        panels = [
            padded_panel(x.memory_order(), tile, x.dtype, [reading(number, x.modes)], x)
            for number, x in enumerate(inputs)
        ]
        for number, phase in enumerate(self.phases[:-1]):
            writing = Pattern(lanes[number], warps[number] * prod(phase.repeats))
            patterns = [writing, reading(len(panels), phase.kept)]
            panels.append(
                padded_panel(phase.kept[::-1], tile, self.step.formula.dtype, patterns, None)
            )
        return panels

    @cached_property
    def _places(self) -> tuple[list[int], int]:
        return place(
            [
                Lifetime(
                    panel_bytes(panel),
                    max(number - len(self.step.inputs), 0),
                    self._readers[number],
                )
                for number, panel in enumerate(self.panels)
            ]
        )

    def grid(self) -> tuple[int, list[int]]:
        """The blocks, and the table that places them."""
        return self.blocks, grid_table(self.step, self.tile)

    def call(self) -> KernelCall:
        arguments, (blocks, table) = grid_arguments(self.step), self.grid()
        return KernelCall(self, arguments, blocks, self.threads, self._places[1], table, "I")

    def describe(self) -> str:
        results = prod(self.sides[mode] for mode in self.step.output.modes)
        return f"fused kernel, {results} results a block"

    def _block_order(self) -> list[int]:
        """That of the output, except that blocks which read the same far data run together."""
        far = [x for x in self.step.inputs if x.nbytes > CACHED_BYTES]
        modes = self.step.output.memory_order()[::-1]
        return sorted(modes, key=lambda mode: all(mode in x.modes for x in far))

    def build(self) -> Kernel:
        kernel, step, arguments = Builder(), self.step, grid_arguments(self.step)
        window = Grid(kernel, step, self.tile).locate(BLOCK, self._block_order())
        shared = [
            Elements.shared(kernel, at, panel.dtype, "panel")
            for at, panel in zip(self._places[0], self.panels)
        ]
        for number, tensor in enumerate(step.inputs):
            source = Elements.at_word(kernel, number, tensor.dtype, "input")
            fetch = Fetch(kernel, source, tensor, self.panels[number], self.tile, self.threads)
            fetch.start(shared[number], window.start(tensor), window.limits)
        intrinsics.commit_copies(kernel)
        intrinsics.await_copies(kernel, 0)
        arithmetic = Arithmetic(kernel, step.formula, arguments.scalars_at)
        for number in range(len(self.phases)):
            intrinsics.barrier(kernel)
            _PhaseWriter(arithmetic, self, number, shared).run(window)
        return Kernel("fused", kernel.body, arguments.nbytes, self.threads, 512 // self.threads)


class _PhaseWriter:
    def __init__(
        self, arithmetic: Arithmetic, spec: FusedKernel, number: int, shared: Sequence[Elements]
    ) -> None:
        self.kernel, self.arithmetic, self.spec, self.shared = (
            arithmetic.kernel,
            arithmetic,
            spec,
            shared,
        )
        self.phase = phase = spec.phases[number]
        self.result = len(spec.step.inputs) + number
        # Where each of a thread's results lies, measured from its first.
        ranges = [range(0, span * count, span) for span, count in zip(phase.spans, phase.repeats)]
        self.shifts = [shift[::-1] for shift in itertools.product(*reversed(ranges))]

    def run(self, window: Window) -> None:
        kernel, phase, threads = self.kernel, self.phase, self.spec.threads
        items = prod(phase.spans)
        rounds = ceil_div(items, threads)
        products = len(self.shifts) * parts(self.arithmetic.dtype) ** 2
        body = products * prod(self.spec.tile[mode] for mode in phase.summed)
        unroll = max(1, min(rounds, 4, _UNROLLED_PRODUCTS // (4 * body)))
        with kernel.loop(rounds * threads, 0, threads, unroll, "first") as first:
            item = kernel.let(first + THREAD, "item")
            with kernel.when(TRUE if rounds * threads == items else item < items):
                indices = digits(kernel, item, phase.spans)
                self._write(window, indices, self._totals(indices, products))

    def _totals(self, indices: Sequence[Value], products: int) -> list[Number]:
        kernel, phase, arithmetic, tile = self.kernel, self.phase, self.arithmetic, self.spec.tile
        panels = [self.spec.panels[member] for member in phase.members]
        sources = [
            self.shared[member].advance(offset(indices, map(panel.stride, phase.kept)))
            for member, panel in zip(phase.members, panels)
        ]
        if not phase.summed:
            return [hold(kernel, arithmetic.combine(terms)) for terms in self._terms(sources)]
        totals = [arithmetic.new_total() for _ in self.shifts]
        with contextlib.ExitStack() as loops:
            counters = []
            for position, mode in enumerate(phase.summed):
                inside = products * prod(tile[inner] for inner in phase.summed[position + 1 :])
                unroll = max(
                    n
                    for n in range(1, tile[mode] + 1)
                    if n == 1 or (tile[mode] % n == 0 and n * inside <= _UNROLLED_PRODUCTS)
                )
                counters.append(
                    loops.enter_context(kernel.loop(tile[mode], unroll=unroll, hint="summed"))
                )
            moved = [
                source.advance(offset(counters, map(panel.stride, phase.summed)))
                for source, panel in zip(sources, panels)
            ]
            for total, terms in zip(totals, self._terms(moved)):
                arithmetic.accumulate(total, terms)
        return totals

    def _terms(self, sources: Sequence[Elements]) -> list[tuple[Number, ...]]:
        """The terms of each of a thread's results. An element that several need is read once."""
        inputs, columns = self.spec.step.inputs, []
        for member, source in zip(self.phase.members, sources):
            places = self._places(self.spec.panels[member])
            values = {at: source.read(at) for at in dict.fromkeys(places)}
            if member < len(inputs):
                values = {at: self.arithmetic.term(inputs[member], x) for at, x in values.items()}
            columns.append([values[at] for at in places])
        return list(zip(*columns))

    def _places(self, tensor: Access) -> list[int]:
        strides = [tensor.stride(mode) for mode in self.phase.kept]
        return [sum(map(int.__mul__, shift, strides)) for shift in self.shifts]

    def _write(self, window: Window, indices: Sequence[Value], totals: Sequence[Number]) -> None:
        kept, output = self.phase.kept, self.spec.step.output
        if self.result < len(self.shared):
            panel = self.spec.panels[self.result]
            target = self.shared[self.result].advance(offset(indices, map(panel.stride, kept)))
            for at, total in zip(self._places(panel), totals):
                target.write(at, total)
            return
        strides = [output.stride(mode) for mode in kept]
        start = offset(indices, strides, offset_type(self.phase.spans, strides))
        target = Elements.at_word(self.kernel, len(self.spec.step.inputs), output.dtype, "out")
        target = target.advance(window.start(output)).advance(start)
        for shift, at, total in zip(self.shifts, self._places(output), totals):
            valid = TRUE
            for mode, index, ahead in zip(kept, indices, shift):
                if mode in window.limits:
                    valid = valid & (index + ahead < window.limits[mode])
            self.arithmetic.write_result(output, target, at, total, valid)
