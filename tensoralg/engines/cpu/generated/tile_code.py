"""Chooses the kernel calls for one tile.

Each operation lays its lanes along one run of modes. A tensor that is not contiguous along that
run, or is not yet of the compute type, is staged in a temporary that stays in the thread's cache.
"""

from collections.abc import Iterator, Sequence

import numpy as np

from tensoralg.engines.cpu.fitted import Kernels
from tensoralg.engines.cpu.generated import costs
from tensoralg.engines.cpu.generated.calls import (
    Call,
    InterleaveCall,
    NestCall,
    TransposeCall,
    bits_dtype,
    walk_of,
)
from tensoralg.engines.cpu.generated.views import (
    FAR_BYTES,
    Extents,
    Strips,
    View,
    common_start,
    modes_of,
    size,
)
from tensoralg.kernels import numbers
from tensoralg.kernels.cpu.interleave import MOST_PLANES
from tensoralg.kernels.cpu.nest import SCATTERED
from tensoralg.kernels.cpu.vectors import VectorUnit
from tensoralg.kernels.cpu.words import LINE_BYTES
from tensoralg.planning.rounding import ceil_div, round_up
from tensoralg.planning.sizes import is_fixed, typical
from tensoralg.planning.steps import Formula, Modes, Step

_LONG_RUN = 512  # elements; a longer run gains nothing more


class TileCode:
    """The calls for one tile so far, each with its predicted cycles."""

    def __init__(
        self, unit: VectorUnit, step: Step, tile: Extents, common_only: bool, is_typical: bool
    ) -> None:
        formula, tensors = step.formula, len(step.tensors)
        self.unit, self.tile, self.extents = unit, tile, step.extents
        self.formula = formula.unfinished()
        self.lanes = unit.working_lanes(formula.dtype)
        self.calls: list[Call] = []
        self.cycles: list[float] = []
        self.temporaries: list[int] = []  # in bytes
        self._tensors, self.common_only = tensors, common_only
        self.is_typical = is_typical

    def temporary(self, modes: Sequence[int], run: Modes) -> View:
        """Rows are an odd number of cache lines apart, so that they share no set of the cache."""
        dtype, strides, stride = self.formula.dtype, {}, 1
        for mode in run:
            strides[mode] = stride
            stride *= self.tile[mode]
        if stride * dtype.itemsize > LINE_BYTES / 2:
            lines = ceil_div(stride * dtype.itemsize, LINE_BYTES)
            stride = (lines | 1 if lines > 4 else lines) * LINE_BYTES // dtype.itemsize
        for mode in modes:
            if mode not in strides:
                strides[mode] = stride
                stride *= self.tile[mode]
        return self._reserved(strides, stride + self.lanes)

    def _reserved(self, strides: dict[int, int], elements: int) -> View:
        dtype = self.formula.dtype
        self.temporaries.append(round_up(elements * dtype.itemsize, LINE_BYTES))
        return View(self._tensors + len(self.temporaries) - 1, strides, dtype, is_temporary=True)

    def add(self, cycles: float, call: Call) -> None:
        self.calls.append(call)
        self.cycles.append(cycles + Kernels.CALL_CYCLES)

    def copy(self, source: View, target: View, formula: Formula) -> None:
        tile, views = self.tile, (source, target)
        dtype = bits_dtype(formula, source, target) or formula.dtype
        points, lanes = target.size(tile), self.unit.working_lanes(dtype)
        work = (
            sum(map(costs.unary_cycles, (source.unary, target.unary, formula.post)))
            * points
            / lanes
        )
        across, down = source.run(tile), target.run(tile)
        shared = common_start(down, across)
        choices: list[tuple[float, Call]] = []
        for run in dict.fromkeys((shared, self.fastest(target), self.fastest(source), down[:1])):
            if run or not choices:
                choices.append(
                    (
                        self.walk_cycles(views, run, points, lanes, 0),
                        NestCall(views, formula, run, False),
                    )
                )
        if across and down and not shared:
            runs = _parted(across, down, tile)
            lengths = typical(size(runs[0], tile)), typical(size(runs[1], tile))
            cycles, *sides = costs.transposed_microtile(self.unit, dtype, lengths)
            cycles *= points / lengths[0] / lengths[1]
            choices.append((cycles, TransposeCall(views, formula, runs, (sides[0], sides[1]))))
            choices += self._interleavings(views, formula, runs, dtype)
        cycles, call = min(choices, key=lambda choice: choice[0])
        if target.nbytes(tile) > Kernels.FIRST_CACHE_BYTES:
            passes = 2 if isinstance(call, TransposeCall) else 1  # its lines are far apart
            cycles += passes * target.nbytes(tile) / Kernels.SECOND_CACHE_BYTES_PER_CYCLE
        self.add(cycles + work, call)

    def _interleavings(
        self, views: tuple[View, View], formula: Formula, runs: tuple[Modes, Modes], dtype: np.dtype
    ) -> Iterator[tuple[float, Call]]:
        """For a tensor of short, dense records that no tile cuts."""
        lanes, parts = self.unit.working_lanes(dtype), numbers.parts(dtype)
        for side, view in enumerate(views):
            planes = size(runs[side], self.tile)
            is_dense = not view.is_temporary and view.follows(
                runs[side] + runs[1 - side], self.tile
            )
            is_whole = is_fixed(planes) and planes == size(runs[side], self.extents)
            if planes <= MOST_PLANES and is_dense and is_whole:
                vectors = view.size(self.tile) / planes / size(runs[1 - side], self.tile)
                vectors *= planes * ceil_div(size(runs[1 - side], self.tile), lanes)
                sides = (lanes, planes) if side else (planes, lanes)
                yield (
                    vectors * parts * (2 + planes / 2),
                    InterleaveCall(views, formula, runs, sides, bool(side)),
                )

    def fastest(self, view: View) -> Modes:
        """A view's contiguous run, or for want of one its fastest modes."""
        modes = view.run(self.tile) or modes_of([view], self.tile)
        return tuple([m for n, m in enumerate(modes) if size(modes[:n], self.tile) < _LONG_RUN])

    def staging_cycles(self, view: View, run: Modes) -> float:
        """A quick guess at the cycles of a copy between a view and a temporary along `run`."""
        tile, own = self.tile, view.run(self.tile)
        elements = view.size(tile) * size([m for m in run if m not in view.strides], tile)
        each = Kernels.SCATTERED_CYCLES + 0.2
        if own and run and own[0] == run[0]:
            length = size([m for m, other in zip(own, run) if m == other], tile)
            each = min(each, (Kernels.ROW_CYCLES + 1.5 * ceil_div(length, self.lanes)) / length)
        elif own and run:
            across, down = (min(typical(size(x, tile)), _LONG_RUN) for x in _parted(own, run, tile))
            each = min(
                each,
                costs.transposed_microtile(self.unit, self.formula.dtype, (across, down))[0]
                / across
                / down,
            )
        # A kernel that reads a tensor in place computes while it waits for memory. A copy cannot.
        is_far = not view.is_temporary and view.nbytes(tile) > FAR_BYTES
        return elements * (each + is_far * view.dtype.itemsize / 24)

    def staged(self, view: View, run: Modes, next_modes: Sequence[int] = ()) -> View:
        inner = [mode for mode in next_modes if mode in view.strides]
        staged = self.temporary([*inner, *view.strides], run)
        self.copy(view, staged, self.formula)
        return staged

    def in_strips(self, view: View, run: Modes, depth: Sequence[int], lanes: int) -> View | None:
        """A copy that a product reads in order, or None if that takes more than one pass."""
        tile, dtype = self.tile, self.formula.dtype
        across = view.run(tile, [mode for mode in view.strides if mode not in run])
        is_cut = any(tile[mode] != self.extents[mode] for mode in run[:-1])
        if is_cut or not (across or view.follows(run, tile)):
            return None
        strip = (ceil_div(size(depth, tile) * lanes * dtype.itemsize, LINE_BYTES) | 1) * LINE_BYTES
        others = [mode for mode in view.strides if mode not in (*run, *depth)]
        matrix = ceil_div(size(run, tile), lanes) * strip // dtype.itemsize
        strides = {
            mode: first * size(modes[:place], tile)
            for modes, first in ((run, 1), (depth, lanes), (others, matrix))
            for place, mode in enumerate(modes)
        }
        packed = self._reserved(strides, matrix * size(others, tile))
        packed.strips, views = Strips(lanes, strip // lanes), (view, packed)
        call: Call = NestCall(views, self.formula, run, False)
        if across:
            lengths = typical(size(across, tile)), lanes
            side = costs.transposed_microtile(self.unit, dtype, lengths)[1]
            call = TransposeCall(views, self.formula, (across, run), (side, lanes))
        self.add(self.staging_cycles(view, run), call)
        return packed

    def walk_cycles(
        self,
        views: Sequence[View],
        run: Modes,
        points: int,
        lanes: int,
        work: float,
        may_stage: bool = False,
    ) -> float:
        length = size(run, self.tile)
        vectors = points / length * ceil_div(length, lanes)
        loads = 0.75 * len(views) * numbers.parts(self.formula.dtype)
        cycles = points / length * Kernels.ROW_CYCLES + vectors * max(work, loads)
        for view in views:
            walk = walk_of(view, run, self.tile, may_step=view is not views[-1])
            if walk > 1:
                cycles += vectors * (1 + walk)
            elif walk == SCATTERED:
                share = view.size(self.tile) / points if view is views[-1] else 1
                alone = Kernels.SCATTERED_CYCLES * vectors * lanes * share
                cycles += min(alone, self.staging_cycles(view, run)) if may_stage else alone
        return cycles


def is_bare_result(output: View, formula: Formula) -> bool:
    return output.is_bare(formula.dtype) and formula.alpha is None and formula.post is None


def _parted(first: Modes, second: Modes, extents: Extents) -> tuple[Modes, Modes]:
    """Starts of two runs that share no mode. The shorter so far takes its next mode."""
    if set(first).isdisjoint(second):
        return first, second
    ours, theirs = first[:1], second[:1]
    while True:
        we_can = len(ours) < len(first) and first[len(ours)] not in theirs
        they_can = len(theirs) < len(second) and second[len(theirs)] not in ours
        if we_can and (not they_can or size(ours, extents) <= size(theirs, extents)):
            ours = first[: len(ours) + 1]
        elif they_can:
            theirs = second[: len(theirs) + 1]
        else:
            return ours, theirs
