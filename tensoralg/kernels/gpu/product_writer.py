"""The pieces of a tiled product: fetching boxes, reading factors, and writing the results."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from tensoralg.kernels.formulas import Arithmetic
from tensoralg.kernels.gpu import intrinsics
from tensoralg.kernels.gpu.arguments import Arguments
from tensoralg.kernels.gpu.boxes import Fetch, Sweep, vector_width
from tensoralg.kernels.gpu.fragments import TILE_COLUMNS, TILE_DEPTH, TILE_ROWS, Reader, WarpTile
from tensoralg.kernels.gpu.grids import Grid, Window
from tensoralg.kernels.gpu.product_layout import ProductLayout, Side
from tensoralg.kernels.indexing import digits, offset, offset_type
from tensoralg.kernels.ir import BLOCK, THREAD, Builder
from tensoralg.kernels.numbers import Elements, Number, hold
from tensoralg.kernels.values import INT32, INT64, TRUE, Value, select
from tensoralg.planning.steps import Access, Modes, contiguous_runs

_RESULTS_AT_ONCE = 32  # that a thread finishes together
_BAND = 10  # boxes along the rows


class ProductWriter:
    def __init__(self, spec: ProductLayout) -> None:
        self.spec, self.kernel, self.step = spec, Builder(), spec.step
        kernel, step = self.kernel, self.step
        self.arithmetic = Arithmetic(kernel, step.formula, Arguments.of(step).scalars_at)
        self._grid = grid = Grid(kernel, step, spec.box)
        own, self.part = BLOCK, BLOCK * 0
        if spec.parts > 1:
            own, self.part = digits(kernel, BLOCK, [grid.count(step.output.modes), spec.parts])
        # Blocks that read the same box of the larger side run at the same time.
        larger = step.inputs[spec.rows.inputs[0]].memory_order()[::-1]
        order = sorted(step.output.modes, key=lambda m: larger.index(m) if m in larger else -1)
        self.window = grid.locate(self._in_bands(own), order)
        member, group, row_warp, column_warp = digits(kernel, THREAD, [4, 8, spec.rows.warps, 1])
        if spec.columns.warps == 1:
            column_warp = column_warp * 0
        self.first_row = kernel.let(row_warp * (spec.rows.tiles * TILE_ROWS), "row")
        self.first_column = kernel.let(column_warp * (spec.columns.tiles * TILE_COLUMNS), "column")
        self.warp = WarpTile(
            self.arithmetic,
            spec.method,
            (spec.rows.tiles, spec.columns.tiles),
            (group, member),
            spec.exact,
        )
        self.places: dict[int, int] = {}
        for number in spec.tiles:
            self.places[number] = sum(spec.tiles[other][1] for other in self.places)
        self.rounds = grid.count(spec.depth)
        self._first_round = self.part
        if spec.parts > 1:
            share = grid.rounds()
            self._first_round = kernel.let(self.part * share, "first")
            left = self.rounds - self._first_round
            self.rounds = kernel.let(select(left < share, left, share), "rounds")
        self._fetches = {
            number: Fetch(
                kernel, self.source(number), step.inputs[number], tile, spec.box, spec.threads
            )
            for number, (tile, _) in spec.tiles.items()
        }

    def _in_bands(self, index: Value) -> Value:
        """Reorder the boxes so that those running together form a square and share the cache."""
        kernel, spec = self.kernel, self.spec
        others = tuple(mode for mode in self.step.output.modes if mode not in spec.columns.modes)
        if spec.count(spec.columns.modes) <= 2 * _BAND or spec.count(others) == 1:
            return index
        across, down = self._grid.count(spec.columns.modes), self._grid.count(others)
        place, band = digits(kernel, index, [_BAND * across, 1])
        below = kernel.let(down - band * _BAND, "below")
        height = kernel.let(select(below < _BAND, below, _BAND), "height")
        return kernel.let((band * _BAND + place % height) * across + place // height, "box")

    def source(self, number: int) -> Elements:
        """An input, from the start of this block's box."""
        tensor = self.step.inputs[number]
        return Elements.at_word(self.kernel, number, tensor.dtype, "input").advance(
            self.window.start(tensor)
        )

    def fetch(self, index: Value) -> None:
        """Start the copies for a round, as one group, which is empty after the last round."""
        with self.kernel.when(index < self.rounds):
            window = self.depth_window(index)
            for number, tile in self._stage(index).items():
                origin = window.start(self.step.inputs[number])
                self._fetches[number].start(tile, origin, self.window.limits | window.limits)
        intrinsics.commit_copies(self.kernel)

    def depth_window(self, index: Value) -> Window:
        number = self.kernel.let(self._first_round + index)
        return self._grid.locate(number, self.spec.depth)

    def _stage(self, index: Value) -> dict[int, Elements]:
        start = self.kernel.let(
            (index % self.spec.stages).to(INT32) * self.spec.stage_bytes, "stage"
        )
        return {
            number: Elements.shared(self.kernel, start + at, self.step.inputs[number].dtype, "tile")
            for number, at in self.places.items()
        }

    def reader(self, side: Side, index: Value) -> Reader:
        """Reads one side's factors for a round, at positions within this warp's tile."""
        spec, stage = self.spec, self._stage(index)
        first = self.first_row if side is spec.rows else self.first_column

        def read(position: Value, level: Value) -> Number:
            terms = []
            for number in side.inputs:
                tile = spec.tiles[number][0]
                at = self.offset(tile, side.modes, first + position) + self.offset(
                    tile, spec.depth, level
                )
                terms.append(self.arithmetic.term(self.step.inputs[number], stage[number].read(at)))
            return hold(self.kernel, self.arithmetic.combine(terms), "factor")

        return read

    def depth_test(self, index: Value) -> Callable[[Value], Value]:
        """Tells the levels of a round that must count. The others need not be zero."""
        spec, step = self.spec, self.step
        streamed = [step.inputs[number] for number in spec.rows.inputs + spec.columns.inputs]
        # The zeros that fill a ragged box add nothing to a plain product of two inputs.
        zeros_vanish = step.formula.is_sum_product and len(streamed) == 2
        zeros_vanish &= all(keeps_zeros(x) and set(step.summed) <= set(x.modes) for x in streamed)
        limits = {} if zeros_vanish else self.depth_window(index).limits
        unit = 1 if spec.method == "scalar" else TILE_DEPTH
        return lambda level: self.inside(
            spec.depth, level, limits, spec.size(spec.depth) % unit != 0
        )

    def inside(
        self, modes: Modes, position: Value, limits: dict[int, Value], is_padded: bool
    ) -> Value:
        """Whether a position along some modes is within the box, and within the tensors."""
        valid = position < self.spec.size(modes) if is_padded else TRUE
        if not limits.keys().isdisjoint(modes):
            long = [mode for mode in modes if self.spec.sides[mode] > 1]
            for mode, digit in zip(
                long, digits(self.kernel, position, [self.spec.sides[m] for m in long])
            ):
                valid = valid & (digit < limits[mode]) if mode in limits else valid
        return valid

    def offset(self, tile: Access, modes: Modes, position: Value) -> Value:
        """Where a position along some modes lies. Beyond the box it is padding, or wraps round."""
        modes = tuple(mode for mode in modes if self.spec.sides[mode] > 1)
        if not set(modes) <= set(tile.modes):
            position = position % self.spec.size(modes)
        runs = contiguous_runs(reversed(modes), [tile], self.spec.box)[::-1]
        found = digits(self.kernel, position, [self.spec.size(run) for run in runs])
        strides = [tile.stride(run[-1]) for run in runs]
        return offset(found, strides, offset_type(map(self.spec.size, runs), strides))

    def write_results(self) -> None:
        kernel, spec = self.kernel, self.spec
        tile = spec.result_tile
        totals = Elements.shared(kernel, 0, tile.dtype, "totals")
        rows = self._result_places(spec.rows, TILE_ROWS, self.first_row, self.warp.rows())
        columns = self._result_places(
            spec.columns, TILE_COLUMNS, self.first_column, self.warp.columns()
        )
        for (row, row_inside), line in zip(rows, self.warp.totals):
            for (column, column_inside), total in zip(columns, line):
                totals.write(row + column, total, row_inside & column_inside)
        intrinsics.barrier(kernel)

        self._copy_out(totals)

    def _copy_out(self, totals: Elements) -> None:
        kernel, spec, step, arithmetic = self.kernel, self.spec, self.step, self.arithmetic
        output, late = step.output, [step.inputs[number] for number in spec.late_inputs]
        if spec.parts > 1 and output.size % 4:  # later parts then start off a vector's boundary
            output = replace(output, alignment=output.dtype.itemsize)
        pair = [output, spec.result_tile]
        sweep = Sweep(kernel, [*pair, *late], spec.box, spec.threads)
        target = Elements.at_word(kernel, len(step.inputs), output.dtype, "out")
        earlier = self.part.to(INT64) * self._grid.elements(output.modes) if spec.parts > 1 else 0
        target = target.advance(self.window.start(output) + earlier)
        target, totals = target.advance(sweep.starts[0]), totals.advance(sweep.starts[1])
        factors = [self.source(n).advance(at) for n, at in zip(spec.late_inputs, sweep.starts[2:])]

        def read_late(position: int, at: int, valid: Value) -> list[Number]:
            if vector_width([*pair, late[position]], spec.box, 3) >= sweep.width:
                return factors[position].read_each(at, sweep.width, valid)
            stride = sweep.lane_strides[2 + position]
            return [
                factors[position].read(at + n * stride, valid=valid) for n in range(sweep.width)
            ]

        # Loads come first, because the compiler may not move one above a store.
        visits = list(sweep.visits(self.window.limits))
        together = max(1, _RESULTS_AT_ONCE // sweep.width)
        for first in range(0, len(visits), together):
            loaded = []
            for (to, at, *places), in_box, in_tensor in visits[first : first + together]:
                valid = kernel.let(in_box & in_tensor, "valid")
                stored = [
                    read_late(position, place, valid) for position, place in enumerate(places)
                ]
                old = (
                    [None] * sweep.width
                    if output.scale is None
                    else target.read_each(to, sweep.width, valid)
                )
                loaded.append(
                    (to, valid, zip(totals.read_each(at, sweep.width, valid), old, *stored))
                )
            for to, valid, lanes in loaded:
                results = [
                    arithmetic.finish(
                        output,
                        arithmetic.combine([total, *map(arithmetic.term, late, others)]),
                        before,
                    )
                    for total, before, *others in lanes
                ]
                target.write_each(to, results, valid)

    def _result_places(
        self, side: Side, unit: int, first: Value, positions: Sequence[Value]
    ) -> list[tuple[Value, Value]]:
        size = self.spec.size(side.modes)
        tile, full = self.spec.result_tile, size == side.warps * side.tiles * unit
        return [
            (
                self.offset(tile, side.modes, first + position),
                TRUE if full else self.kernel.let(first + position < size, "inside"),
            )
            for position in positions
        ]


def keeps_zeros(tensor: Access) -> bool:
    return tensor.unary in (None, "conj") and tensor.scale is None
