"""The tiled product: a matrix product over boxes of tensors, read and written where they lie.

Each side of the product may be several inputs, multiplied as they are read, and inputs with no
summed mode are multiplied into the result. Boxes of the summed modes stream through shared
memory. ``product_schedules.py`` chooses the sizes, and ``fragments.py`` has the arithmetic.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from math import prod

import numpy as np

from tensoralg.kernels.formulas import Arithmetic
from tensoralg.kernels.gpu import intrinsics
from tensoralg.kernels.gpu.arguments import Arguments, KernelCall
from tensoralg.kernels.gpu.banks import Pattern, lane_indices, padded_tile, tile_bytes
from tensoralg.kernels.gpu.boxes import Fetch, Sweep, Window, locate
from tensoralg.kernels.gpu.fragments import TILE_COLUMNS, TILE_DEPTH, TILE_ROWS, WarpTile
from tensoralg.kernels.gpu.intrinsics import WARP
from tensoralg.kernels.indexing import ceil_div, digits, offset, round_up
from tensoralg.kernels.ir import BLOCK, THREAD, Builder, Kernel
from tensoralg.kernels.numbers import Elements, Number, hold
from tensoralg.kernels.values import INT32, INT64, TRUE, Value, select
from tensoralg.planning import dtypes
from tensoralg.planning.steps import Access, Modes, Step, contiguous_runs


@dataclass(frozen=True)
class Side:
    """The rows or the columns: `warps` warps along them each hold `tiles` tensor-core tiles."""

    inputs: tuple[int, ...]
    modes: Modes  # fastest first
    warps: int
    tiles: int


@dataclass(frozen=True)
class ProductKernel:
    """With several `parts` the output is dense, and their results lie one after another."""

    step: Step  # simplified
    sides: tuple[int, ...]  # of the box, by mode
    rows: Side
    columns: Side
    depth: Modes  # fastest first
    method: str  # see WarpTile
    stages: int
    parts: int
    resident_blocks: int

    @cached_property
    def box(self) -> dict[int, int]:
        return dict(enumerate(self.sides))

    @property
    def threads(self) -> int:
        return WARP * self.rows.warps * self.columns.warps

    @property
    def late_inputs(self) -> list[int]:
        early = self.rows.inputs + self.columns.inputs
        return [number for number in range(len(self.step.inputs)) if number not in early]

    def size(self, modes: Modes) -> int:
        return prod(self.sides[mode] for mode in modes)

    def count(self, modes: Modes) -> int:
        return prod(ceil_div(self.step.extents[mode], self.sides[mode]) for mode in modes)

    @cached_property
    def tiles(self) -> dict[int, tuple[Access, int]]:
        """Each streamed input's layout within a stage of shared memory, and its size in bytes."""
        return {
            number: self._tile(self.step.inputs[number], side.modes, side.warps * side.tiles * unit)
            for side, unit in ((self.rows, TILE_ROWS), (self.columns, TILE_COLUMNS))
            for number in side.inputs
        }

    def _tile(self, tensor: Access, modes: Modes, padded: int) -> tuple[Access, int]:
        """A matrix that keeps the tensor's fastest mode fastest, at a pitch free of conflicts."""
        own, depth = (tuple(m for m in group if m in tensor.modes) for group in (modes, self.depth))
        length = padded if own == modes else self.size(own)
        deep = round_up(self.size(depth), TILE_DEPTH if depth == self.depth else 1)
        itemsize = tensor.dtype.itemsize
        if tensor.modes and tensor.memory_order()[-1] in depth:
            fast, slow, run, lines, unit = depth, own, deep, length, max(4, 16 // itemsize)
        else:
            fast, slow, run, lines = own, depth, length, deep
            unit = max(32 // max(itemsize, 4), 16 // itemsize)
        pitch = (ceil_div(run, unit) | 1) * unit if run > 1 and lines > 1 else run
        strides = [self.size(fast[:n]) for n in range(len(fast))]
        strides += [pitch * self.size(slow[:n]) for n in range(len(slow))]
        shape = tuple(self.sides[mode] for mode in fast + slow)
        tile = Access(fast + slow, shape, tuple(strides), tensor.dtype)
        return tile, round_up(pitch * lines * itemsize, 128)

    @cached_property
    def result_tile(self) -> Access:
        """The totals, laid out as the output is, on their way from registers to memory."""
        group, member = np.divmod(np.arange(WARP), 4)
        indices = {}
        for side, lanes in ((self.rows, group), (self.columns, 2 * member)):
            indices |= lane_indices([(mode, self.sides[mode]) for mode in side.modes], lanes)
        output = self.step.output
        writing = Pattern(indices, self.size(output.modes) / WARP)
        return padded_tile(
            output.memory_order(), self.box, self.step.formula.dtype, [writing], output
        )

    @property
    def stage_bytes(self) -> int:
        return sum(nbytes for _, nbytes in self.tiles.values())

    def call(self) -> KernelCall:
        blocks = self.count(self.step.output.modes) * self.parts
        shared_bytes = max(self.stages * self.stage_bytes, tile_bytes(self.result_tile))
        return KernelCall(self, Arguments.of(self.step), blocks, self.threads, shared_bytes)

    def describe(self) -> str:
        sizes = "x".join(
            str(self.size(x)) for x in (self.rows.modes, self.columns.modes, self.depth)
        )
        parts = f" in {self.parts} parts" if self.parts > 1 else ""
        return f"tiled {self.method} product, boxes of {sizes}{parts}"

    def build(self) -> Kernel:
        writer = _Writer(self)
        writer.multiply()
        writer.write_results()
        nbytes = Arguments.of(self.step).nbytes
        return Kernel("product", writer.kernel.body, nbytes, self.threads, self.resident_blocks)


class _Writer:
    def __init__(self, spec: ProductKernel) -> None:
        self.spec, self.kernel, self.step = spec, Builder(), spec.step
        kernel, step = self.kernel, self.step
        self.arithmetic = Arithmetic(kernel, step.formula, Arguments.of(step).scalars_at)
        boxes = spec.count(step.output.modes)
        own, self.part = (
            digits(kernel, BLOCK, [boxes, spec.parts]) if spec.parts > 1 else (BLOCK, BLOCK * 0)
        )
        # Blocks that read the same box of the larger side run at the same time.
        larger = step.inputs[spec.rows.inputs[0]].memory_order()[::-1]
        order = sorted(step.output.modes, key=lambda m: larger.index(m) if m in larger else -1)
        self.window = locate(kernel, own, order, step.extents, spec.box)
        member, group, row_warp, column_warp = digits(kernel, THREAD, [4, 8, spec.rows.warps, 1])
        if spec.columns.warps == 1:
            column_warp = column_warp * 0
        self.first_row = kernel.let(row_warp * (spec.rows.tiles * TILE_ROWS), "row")
        self.first_column = kernel.let(column_warp * (spec.columns.tiles * TILE_COLUMNS), "column")
        exact = tuple(self._fits_tf32(side) for side in (spec.rows, spec.columns))
        self.warp = WarpTile(
            self.arithmetic,
            spec.method,
            (spec.rows.tiles, spec.columns.tiles),
            (group, member),
            exact,
        )
        self.places: dict[int, int] = {}
        for number in spec.tiles:
            self.places[number] = sum(spec.tiles[other][1] for other in self.places)

    def _fits_tf32(self, side: Side) -> bool:
        (first, *others) = (self.step.inputs[number] for number in side.inputs)
        return (
            not others
            and first.is_plain
            and (dtypes.is_half(first.dtype) or first.dtype.itemsize == 1)
        )

    def multiply(self) -> None:
        kernel, spec = self.kernel, self.spec
        fetches = {}
        for number, (tile, _) in spec.tiles.items():
            tensor = self.step.inputs[number]
            source = Elements.at_word(kernel, number, tensor.dtype, "input")
            source = source.advance(self.window.start(tensor))
            fetches[number] = Fetch(kernel, source, tensor, tile, spec.box, spec.threads)
        total = spec.count(spec.depth)
        share = ceil_div(total, spec.parts)
        first = kernel.let(self.part * share, "first")
        left = total - first
        count = kernel.let(
            first * 0 + share if total % share == 0 else select(left < share, left, share), "count"
        )

        def fetch(index: Value) -> None:
            with kernel.when(index < count):
                window = self._depth_window(first + index)
                for number, tiles in self._stage(index).items():
                    origin = window.start(self.step.inputs[number])
                    fetches[number].start(tiles, origin, self.window.limits | window.limits)
            intrinsics.commit_copies(kernel)

        ahead = max(spec.stages - 1, 1)
        with kernel.loop(ahead, unroll=1, hint="stage") as index:
            fetch(index)
        with kernel.loop(count, unroll=1, hint="round") as index:
            intrinsics.await_copies(kernel, ahead - 1)
            intrinsics.barrier(kernel)
            if spec.stages > 1:
                fetch(kernel.let(index + ahead, "next"))
            self._multiply_stage(self._stage(index), first + index)
        intrinsics.barrier(kernel)

    def _depth_window(self, index: Value) -> Window:
        spec = self.spec
        return locate(self.kernel, self.kernel.let(index), spec.depth, self.step.extents, spec.box)

    def _stage(self, index: Value) -> dict[int, Elements]:
        start = self.kernel.let(
            (index % self.spec.stages).to(INT32) * self.spec.stage_bytes, "stage"
        )
        return {
            number: Elements.shared(self.kernel, start + at, self.step.inputs[number].dtype, "tile")
            for number, at in self.places.items()
        }

    def _multiply_stage(self, stage: dict[int, Elements], index: Value) -> None:
        spec, step = self.spec, self.step
        depth = spec.size(spec.depth)
        # The zeros that fill a ragged box add nothing to a plain product of two inputs.
        zeros_vanish = (
            step.formula.is_sum_product
            and len(stage) == 2
            and all(
                x.unary in (None, "conj") and x.scale is None and set(step.summed) <= set(x.modes)
                for x in (step.inputs[number] for number in stage)
            )
        )
        limits = {} if zeros_vanish else self._depth_window(index).limits

        def inside(level: Value) -> Value:
            valid = TRUE if spec.method == "scalar" or depth % TILE_DEPTH == 0 else level < depth
            if limits:
                found = digits(self.kernel, level, [spec.sides[mode] for mode in spec.depth])
                for mode, digit in zip(spec.depth, found):
                    valid = valid & (digit < limits[mode]) if mode in limits else valid
            return valid

        def read(side: Side, position: Value, level: Value) -> Number:
            terms = []
            for number in side.inputs:
                tile = spec.tiles[number][0]
                at = self._offset(tile, side.modes, position) + self._offset(
                    tile, spec.depth, level
                )
                terms.append(self.arithmetic.term(step.inputs[number], stage[number].read(at)))
            return hold(self.kernel, self.arithmetic.combine(terms), "factor")

        self.warp.multiply(
            depth,
            lambda row, level: read(spec.rows, self.first_row + row, level),
            lambda column, level: read(spec.columns, self.first_column + column, level),
            inside,
        )

    def _offset(self, tile: Access, modes: Modes, position: Value) -> Value:
        """Where a position along some modes lies. Beyond the box it is padding, or wraps round."""
        if not set(modes) <= set(tile.modes):
            position = position % self.spec.size(modes)
        runs = contiguous_runs(reversed(modes), [tile], self.spec.box)[::-1]
        found = digits(self.kernel, position, [self.spec.size(run) for run in runs])
        return offset(found, [tile.stride(run[-1]) for run in runs])

    def write_results(self) -> None:
        kernel, spec, step = self.kernel, self.spec, self.step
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

        output, late = step.output, [step.inputs[number] for number in spec.late_inputs]
        if spec.parts > 1 and output.size % 4:  # later parts then start off a vector's boundary
            output = replace(output, alignment=output.dtype.itemsize)
        plain = not late and output.scale is None
        sweep = Sweep(kernel, [output, tile, *late], spec.box, spec.threads, vectors=plain)
        target = Elements.at_word(kernel, len(step.inputs), output.dtype, "out")
        target = target.advance(self.window.start(output) + self.part.to(INT64) * output.size)
        target, totals = target.advance(sweep.starts[0]), totals.advance(sweep.starts[1])
        factors = [
            Elements.at_word(kernel, number, x.dtype, "factor")
            .advance(self.window.start(x))
            .advance(at)
            for number, x, at in zip(spec.late_inputs, late, sweep.starts[2:])
        ]
        arithmetic = self.arithmetic
        for (to, at, *places), in_box, in_tensor in sweep.visits(self.window.limits):
            valid = kernel.let(in_box & in_tensor, "valid")
            found = totals.read_each(at, sweep.width, valid)
            if plain:
                target.write_each(to, [arithmetic.finish(output, x, None) for x in found], valid)
            else:
                stored = [factor.read(place, valid=valid) for factor, place in zip(factors, places)]
                total = arithmetic.combine([found[0], *map(arithmetic.term, late, stored)])
                arithmetic.write_result(output, target, to, total, valid)

    def _result_places(
        self, side: Side, unit: int, first: Value, positions: Sequence[Value]
    ) -> list[tuple[Value, Value]]:
        size = self.spec.size(side.modes)
        tile, full = self.spec.result_tile, size == side.warps * side.tiles * unit
        modes = tuple(mode for mode in side.modes if mode in tile.modes)
        return [
            (
                self.kernel.let(self._offset(tile, modes, first + position), "place"),
                TRUE if full else self.kernel.let(first + position < size, "inside"),
            )
            for position in positions
        ]
