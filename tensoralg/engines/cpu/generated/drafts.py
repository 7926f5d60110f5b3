"""Chooses the kernel calls for one block.

Each operation lays its lanes along one run of modes. A tensor that is not contiguous along that
run, or is not yet of the compute type, is staged in a temporary that stays in the thread's cache.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from tensoralg.engines.cpu.generated import costs
from tensoralg.engines.cpu.generated.calls import (
    Call,
    NestCall,
    ProductCall,
    RecordsCall,
    TransposeCall,
    bits_dtype,
    grouped,
    walk_of,
)
from tensoralg.engines.cpu.generated.views import Extents, View, modes_of, size
from tensoralg.kernels.cpu.nest import SCATTERED
from tensoralg.kernels.cpu.vectors import LINE_BYTES, VectorUnit
from tensoralg.kernels.indexing import ceil_div, round_up
from tensoralg.planning.steps import Formula, Modes

_LONG_RUN = 512  # elements; a longer run gains nothing more
# A factor is packed, although contiguous, if each of its elements is used this often.
_USES_WORTH_PACKING = 64
_CACHED_BYTES, _FAR_BYTES = 2**15, 2**21
_MOST_PIECES = 4  # vectors in a record


@dataclass(frozen=True, slots=True)
class Lanes:
    """A way to run a product. `swaps` says that the second factor is the kernel's left one."""

    cycles: float
    run: Modes
    swaps: bool


class Draft:
    """The calls for one block so far, each with its predicted cycles."""

    def __init__(
        self, unit: VectorUnit, formula: Formula, block: Extents, tensors: int, is_brief: bool
    ) -> None:
        self.unit, self.block = unit, block
        self.formula = formula.unfinished()
        self.lanes = min(unit.lanes(formula.dtype), 32)
        self.calls: list[Call] = []
        self.cycles: list[float] = []
        self.temporaries: list[int] = []  # in bytes
        self._tensors, self._is_brief = tensors, is_brief

    def temporary(self, modes: Sequence[int], run: Modes) -> View:
        """Rows are an odd number of cache lines apart, so that they share no set of the cache."""
        dtype, strides, stride = self.formula.dtype, {}, 1
        for mode in run:
            strides[mode] = stride
            stride *= self.block[mode]
        if stride * dtype.itemsize > LINE_BYTES / 2:
            lines = ceil_div(stride * dtype.itemsize, LINE_BYTES)
            stride = (lines | 1 if lines > 4 else lines) * LINE_BYTES // dtype.itemsize
        for mode in modes:
            if mode not in strides:
                strides[mode] = stride
                stride *= self.block[mode]
        self.temporaries.append(round_up((stride + self.lanes) * dtype.itemsize, LINE_BYTES))
        return View(self._tensors + len(self.temporaries) - 1, strides, dtype, is_temporary=True)

    def _add(self, cycles: float, call: Call) -> None:
        self.calls.append(call)
        self.cycles.append(cycles + costs.CALL_CYCLES)

    # Copies

    def copy(self, source: View, target: View, formula: Formula) -> None:
        block, views = self.block, (source, target)
        dtype = bits_dtype(formula, source, target) or formula.dtype
        points, lanes = target.size(block), min(self.unit.lanes(dtype), 32)
        work = (
            sum(map(costs.unary_cycles, (source.unary, target.unary, formula.post)))
            * points
            / lanes
        )
        across, down = source.run(block), target.run(block)
        shared = tuple([m for n, m in enumerate(down) if down[: n + 1] == across[: n + 1]])
        choices: list[tuple[float, Call]] = []
        for run in dict.fromkeys((shared, self._fastest(target), self._fastest(source), down[:1])):
            if run or not choices:
                choices.append(
                    (
                        self._walk_cycles(views, run, points, lanes, 0),
                        NestCall(views, formula, run, False),
                    )
                )
        if across and down and not shared:
            runs = _parted(across, down, block)
            lengths = size(runs[0], block), size(runs[1], block)
            cycles, *sides = costs.transposed_tile(self.unit, dtype, lengths)
            cycles *= points / lengths[0] / lengths[1]
            choices.append((cycles, TransposeCall(views, formula, runs, (sides[0], sides[1]))))
        cycles, call = min(choices, key=lambda choice: choice[0])
        self._add(cycles + work, call)

    def _fastest(self, view: View) -> Modes:
        """A view's contiguous run, or for want of one its fastest modes."""
        modes = view.run(self.block) or modes_of([view], self.block)
        return tuple([m for n, m in enumerate(modes) if size(modes[:n], self.block) < _LONG_RUN])

    def _staging_cycles(self, view: View, run: Modes) -> float:
        """A quick guess at the cycles of a copy between a view and a temporary along `run`."""
        block, own = self.block, view.run(self.block)
        elements = view.size(block) * size([m for m in run if m not in view.strides], block)
        each = costs.SCATTERED_CYCLES + 0.2
        if own and run and own[0] == run[0]:
            length = size([m for m, other in zip(own, run) if m == other], block)
            each = min(each, (costs.ROW_CYCLES + 1.5 * ceil_div(length, self.lanes)) / length)
        elif own and run:
            across, down = (min(size(x, block), _LONG_RUN) for x in _parted(own, run, block))
            each = min(
                each,
                costs.transposed_tile(self.unit, self.formula.dtype, (across, down))[0]
                / across
                / down,
            )
        # A kernel that reads a tensor in place waits for memory while it computes. A copy just waits.
        is_far = not view.is_temporary and view.nbytes(block) > _FAR_BYTES
        return elements * (each + is_far * view.dtype.itemsize / 24)

    def _staged(self, view: View, run: Modes, next_modes: Sequence[int] = ()) -> View:
        inner = [mode for mode in next_modes if mode in view.strides]
        staged = self.temporary([*inner, *view.strides], run)
        self.copy(view, staged, self.formula)
        return staged

    # Nests

    def nest_run(self, inputs: Sequence[View], output: View) -> tuple[float, Modes]:
        """The best run for one loop nest, and a guess at its cycles."""
        block, views = self.block, (*inputs, output)
        modes = modes_of(views, block)
        runs: dict[Modes, None] = {}
        for view in sorted(views, key=lambda view: -view.size(block))[:3]:
            fastest = self._fastest(view)
            for count, mode in enumerate(fastest, start=1):
                if (mode in output.strides) != (fastest[0] in output.strides):
                    break
                runs[fastest[:count]] = None
        if modes:
            runs[max(modes, key=block.__getitem__),] = None
        return min([(self._nest_cycles(views, run, True), run) for run in runs or [()]])

    def nest(
        self,
        inputs: Sequence[View],
        output: View,
        formula: Formula,
        run: Modes,
        accumulates: bool = False,
    ) -> None:
        """With `accumulates`, later blocks add to this one's totals."""
        block = self.block
        has_depth = accumulates or any(m not in output.strides for m in modes_of(inputs, block))
        if len(inputs) == 1 and not has_depth:
            self.copy(inputs[0], output, formula)
            return
        points = size(modes_of((*inputs, output), block), block)
        is_across = not output.moves_along(run)
        inputs = [
            self._staged(x, run) if self._is_worth_staging(x, run, points) else x for x in inputs
        ]
        target = output
        if self._is_worth_staging(output, run, output.size(block)) or (
            accumulates and not _is_bare_result(output, formula)
        ):
            target = self.temporary(list(output.strides), () if is_across else run)
        views = (*inputs, target)
        call = NestCall(views, formula if target is output else self.formula, run, has_depth)
        self._add(self._nest_cycles(views, run, False), call)
        if target is not output:
            self.copy(target, output, formula)

    def _is_worth_staging(self, view: View, run: Modes, uses: int) -> bool:
        if walk_of(view, run, self.block, may_step=True) != SCATTERED:
            return (
                costs.unary_cycles(view.unary) > 1
                and uses > 2 * view.size(self.block)
                and view.moves_along(run)
            )
        return self._staging_cycles(view, run) < costs.SCATTERED_CYCLES * uses

    def _nest_cycles(self, views: Sequence[View], run: Modes, may_stage: bool) -> float:
        *inputs, output = views
        points = size(modes_of(views, self.block), self.block)
        work = costs.term_cycles(self.formula) * (len(inputs) - 1 or 1)
        work += sum([costs.unary_cycles(view.unary) for view in inputs])
        cycles = self._walk_cycles(views, run, points, self.lanes, work, may_stage)
        if run and not output.moves_along(run):
            cycles += costs.ACROSS_CYCLES * output.size(self.block)
        return cycles

    def _walk_cycles(
        self,
        views: Sequence[View],
        run: Modes,
        points: int,
        lanes: int,
        work: float,
        may_stage: bool = False,
    ) -> float:
        length = size(run, self.block)
        vectors = points / length * ceil_div(length, lanes)
        loads = 0.75 * len(views) * (1 + (self.formula.dtype.kind == "c"))
        cycles = points / length * costs.ROW_CYCLES + vectors * max(work, loads)
        for view in views:
            walk = walk_of(view, run, self.block, may_step=view is not views[-1])
            if walk > 1:
                cycles += vectors * (1 + walk)
            elif walk == SCATTERED:
                share = view.size(self.block) / points if view is views[-1] else 1
                alone = costs.SCATTERED_CYCLES * vectors * lanes * share
                cycles += min(alone, self._staging_cycles(view, run)) if may_stage else alone
        return cycles

    def records(self, inputs: Sequence[View], output: View, formula: Formula) -> bool:
        """Add a call that sums short contiguous records, if the operation is of that kind."""
        block = self.block
        record = tuple([m for m in modes_of(inputs, block) if m not in output.strides])
        length, run = size(record, block), output.run(block)
        if (
            not 1 < length <= _MOST_PIECES * min(self.lanes, 16)
            or len(inputs) > _MOST_PIECES
            or size(run, block) < self.lanes
            or not all(view.follows(record, block) for view in inputs)
            or costs.term_cycles(formula) + sum([costs.unary_cycles(x.unary) for x in inputs])
            > costs.FUNCTION_CYCLES
        ):
            return False
        moving = sum([view.moves_along(run) for view in inputs])
        cycles, shape = costs.records_shape(self.unit, formula.dtype, length, moving)
        call = RecordsCall((*inputs, output), formula, record, run, shape)
        self._add(cycles * output.size(block), call)
        return True

    # Products

    def product_lanes(
        self, first: View, second: View, output: View, is_free: bool = False
    ) -> list[Lanes]:
        """The ways to run a product, best first. A free output takes whichever layout suits."""
        block, found = self.block, []
        batch, rows, columns, _ = grouped(first, second, output, block)
        for modes, holders in ((columns, [second]), (rows, [first]), (batch, [first, second])):
            if not modes:
                continue
            runs = [view.run(block, modes) for view in (holders if is_free else [*holders, output])]
            if len(runs) > 1:
                runs.append(
                    tuple(
                        [
                            m
                            for n, m in enumerate(runs[0])
                            if all(x[: n + 1] == runs[0][: n + 1] for x in runs)
                        ]
                    )
                )
            longest = max(runs, key=lambda run: size(run, block))
            if size(longest, block) < 4 * self.lanes:
                runs.append((*longest, *[mode for mode in modes if mode not in longest]))
            found += [
                self.lanes_along(first, second, output, run, is_free)
                for run in dict.fromkeys(runs)
                if run
            ]
        return sorted(found, key=lambda lanes: lanes.cycles)

    def lanes_along(
        self, first: View, second: View, output: View, run: Modes, is_free: bool
    ) -> Lanes:
        block = self.block
        swaps = not second.moves_along(run)
        if first.moves_along(run) and not swaps:
            swaps = first.size(block) > second.size(block)
        left, right = (second, first) if swaps else (first, second)
        cycles = self._tile(left, right, output, run)[0]
        for view in (left, right) if is_free else (left, right, output):
            if walk_of(view, run, block) == SCATTERED:
                cycles += self._staging_cycles(view, run)
        if not left.moves_along(run) and self._is_sparse(left, right, output):
            cycles += self._staging_cycles(
                left, tuple([m for m in left.strides if m not in output.strides])
            )
        return Lanes(cycles, run, swaps)

    def product(
        self, first: View, second: View, output: View, formula: Formula, lanes: Lanes
    ) -> None:
        block, run, dtype = self.block, lanes.run, self.formula.dtype
        left, right = (second, first) if lanes.swaps else (first, second)
        _, rows, columns, depth = grouped(left, right, output, block, run)
        cycles, height, width = self._tile(left, right, output, run)
        row_count, column_count = size(rows, block), size(columns, block)

        if left.moves_along(run):
            if self._needs_packing(left, run, column_count, dtype, True):
                left = self._staged(left, run, depth)
        elif (
            (is_sparse := self._is_sparse(left, right, output))
            or not left.is_bare(dtype)
            or self._thrashes(left, depth, column_count * size(run, block))
        ):
            # The copy must not gain a stride along the run, where the original's is zero.
            left = replace(left, strides={m: x for m, x in left.strides.items() if m not in run})
            left = self._staged(left, tuple(depth) if is_sparse else self._fastest(left), depth)
        # A factor that is read just once may be converted on the way.
        converts = row_count <= height and dtype.kind != "c"
        if self._needs_packing(
            right, run, row_count, right.dtype if converts else dtype, left.moves_along(run)
        ):
            right = self._staged(right, run, depth)
        target = output
        if not _is_bare_result(output, formula) or not output.follows(run, block):
            target = self.temporary(list(output.strides), run)
        self._add(
            cycles,
            ProductCall(
                (left, right, target),
                self.formula,
                run,
                self._product_width(left, run),
                (height, width),
            ),
        )
        if target is not output:
            self.copy(target, output, formula)

    def _needs_packing(
        self, view: View, run: Modes, uses: int, dtype: np.dtype, is_square: bool
    ) -> bool:
        if not view.is_bare(dtype) or not view.follows(run, self.block):
            return True
        return not view.is_temporary and uses >= (
            _USES_WORTH_PACKING if self.unit.nbytes > 16 and not is_square else 16
        )

    def _is_sparse(self, left: View, right: View, output: View) -> bool:
        """Whether the left factor's lines run along the batch, so that a tile uses little of each."""
        own = [m for m in left.strides if m not in right.strides or m not in output.strides]
        strides = [abs(left.strides[m]) for m in own if self.block[m] > 1 and left.strides[m]]
        is_far_apart = min(strides, default=0) * left.dtype.itemsize >= LINE_BYTES
        return is_far_apart and size(own, self.block) * LINE_BYTES > _CACHED_BYTES / 4

    def _thrashes(self, view: View, depth: Sequence[int], uses: int) -> bool:
        """Whether each step in depth takes a line from far away, and that happens often."""
        if view.is_temporary or not depth or uses < 2 * _USES_WORTH_PACKING:
            return False
        nearest = min([abs(view.strides.get(mode, 0)) for mode in depth]) * view.dtype.itemsize
        return nearest > LINE_BYTES and nearest * size(depth, self.block) > _CACHED_BYTES

    def _product_width(self, left: View, run: Modes) -> int:
        is_interleaved = self.formula.dtype.kind == "c" and not left.moves_along(run)
        return self.lanes // 2 if is_interleaved else self.lanes

    def _tile(self, left: View, right: View, output: View, run: Modes) -> tuple[float, int, int]:
        block = self.block
        batch, rows, columns, depth = (
            size(x, block) for x in grouped(left, right, output, block, run)
        )
        vectors = ceil_div(size(run, block), self._product_width(left, run))
        is_square = left.moves_along(run)
        batch, columns = (batch * vectors, columns) if is_square else (batch, columns * vectors)
        cycles, height, width = costs.best_tile(
            self.unit, self.formula, (rows, columns, depth), is_square, self._is_brief
        )
        return batch * cycles, height, width


def _is_bare_result(output: View, formula: Formula) -> bool:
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
