"""The general form of the tiled product. It serves all shapes and layouts, with the same bits.

A block first lists the offsets of its rows and columns in shared memory, and lists those of the
depth a few rounds ahead. The arithmetic between is that of a product of plain matrices.
``general_schedules.py`` writes the table that the offsets come from.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property

from tensoralg.kernels.gpu import intrinsics, warpgroups
from tensoralg.kernels.gpu.arguments import Arguments
from tensoralg.kernels.gpu.axes import OUTSIDE, Group, Table
from tensoralg.kernels.gpu.product import product_kernel
from tensoralg.kernels.gpu.product_layout import ProductLayout, Side
from tensoralg.kernels.gpu.product_writer import ProductWriter, in_bands, keeps_zeros
from tensoralg.kernels.gpu.tiles import copy_to_shared
from tensoralg.kernels.indexing import digits
from tensoralg.kernels.ir import BLOCK, THREAD, Buffer, Kernel
from tensoralg.kernels.numbers import Elements, Number
from tensoralg.kernels.values import INT32, INT64, TRUE, Value, constant, select
from tensoralg.planning.steps import Access

ROWS, COLUMNS, DEPTH, BATCH = range(4)  # the groups in the table, and the modes of the matrices


class Field(IntEnum):
    """The table's header. The levels of the depth count each box as `BOX_LEVELS` long."""

    ROW_TILES = 0
    COLUMN_TILES = 1
    BATCHES = 2  # of one part
    BOX_LEVELS = 3
    LEVELS = 4
    PART_LEVELS = 5
    ALONG_DEPTH = 6  # a bit for each input whose fastest mode is summed
    OUTPUT_SIDE = 7  # ROWS or COLUMNS, whichever has the output's fastest mode
    OUTPUT_RUN = 8  # the last positions of that side's box, which lie together in the output


@dataclass(frozen=True)
class GeneralProduct(ProductLayout):
    """`step` is the product of one tile's matrices."""

    table_bytes: int = 0

    @property
    def arguments(self) -> Arguments:
        return Arguments.of(self.step).with_table(self.table_bytes)

    @property
    def first_byte(self) -> int:
        """The lists of offsets come first: the rows' and columns', then two turns of levels."""
        sides = self.sides[ROWS] + self.sides[COLUMNS]
        return 8 * (sides * len(self.step.tensors) + 2 * self.threads * len(self.step.inputs))

    @cached_property
    def layouts(self) -> dict[int, list[tuple[Access, int]]]:
        """Each streamed input's panel if its fastest mode is kept, and if it is summed."""
        found = {}
        for number in self.rows.inputs + self.columns.inputs * (self.method != "warpgroup"):
            tensor = self.step.inputs[number]
            side = tensor.modes[0]
            found[number] = [
                self._panel(self.step.dense(modes, tensor.dtype), (side,), self.sides[side])
                for modes in ((DEPTH, side), (side, DEPTH))
            ]
        return found

    @cached_property
    def panels(self) -> dict[int, tuple[Access, int]]:
        return {number: max(both, key=lambda x: x[1]) for number, both in self.layouts.items()}

    @cached_property
    def result_panel(self) -> Access:
        """At this pitch, few threads share a bank whether they follow a row or a column."""
        height, width = self.sides[:2]
        return Access((ROWS, COLUMNS), (height, width), (width + 5, 1), self.step.formula.dtype)

    def build(self) -> Kernel:
        return product_kernel(_Writer(self), _Columns)


class _Writer(ProductWriter):
    spec: GeneralProduct

    def locate(self) -> None:
        kernel, spec = self.kernel, self.spec
        self.table = table = Table(kernel, spec.arguments, 4)
        down, across = table.header(Field.ROW_TILES), table.header(Field.COLUMN_TILES)
        row, column, batch = (kernel.variable(BLOCK * n, "tile") for n in (1, 0, 0))
        with kernel.when(down <= BLOCK):  # most launches have one column of tiles and no batch
            kernel.assign(batch, BLOCK // (down * across))
            kernel.assign(row, BLOCK - batch * (down * across))
        with kernel.when(across > 1):
            banded = digits(kernel, in_bands(kernel, row, across, down), [across, 1])
            kernel.assign(column, banded[0])
            kernel.assign(row, banded[1])
        self._lists = kernel.shared(0, INT64, "offsets")
        self._list_sides(row, column, batch)
        self._tiles = row, column

        share, levels = table.header(Field.PART_LEVELS), table.header(Field.LEVELS)
        self._first_level = kernel.variable(BLOCK * 0, "first")
        with kernel.when(share < levels):
            kernel.assign(self._first_level, batch // table.header(Field.BATCHES) * share)
        left = kernel.let(select(self._first_level < levels, levels - self._first_level, 0), "left")
        self._levels = kernel.let(select(left < share, left, share), "levels")
        deep = spec.sides[DEPTH]
        self.rounds = kernel.let((self._levels + (deep - 1)) // deep, "rounds")
        self._rounds_listed = spec.threads // deep
        self._list_levels(constant(0, THREAD.type))
        intrinsics.barrier(kernel)

    def _list_sides(self, row: Value, column: Value, batch: Value) -> None:
        """Beyond an edge, the inputs are read at their first element and nothing is written."""
        kernel, spec = self.kernel, self.spec
        height, width = spec.sides[:2]
        starts = self.table.group(BATCH).box(batch).offsets
        with kernel.loop(height + width, THREAD, spec.threads, unroll=1, hint="line") as line:
            is_row = kernel.let(line < height, "is_row")
            group = self.table.group(select(is_row, constant(ROWS, INT32), COLUMNS))
            size, own = group[Group.BOX_SIZE], kernel.let(select(is_row, line, line - height))
            boxes = kernel.let(select(is_row, constant(height, size.type), width) // size, "boxes")
            position, box = digits(kernel, own, [size, 1])
            offsets, exists = group.point(select(is_row, row, column) * boxes + box, position)
            exists = kernel.let(exists & (box < boxes), "exists")
            for number, (start, offset) in enumerate(zip(starts, offsets)):
                has_start = is_row.equals(number not in spec.columns.inputs)
                missing = OUTSIDE if number == len(spec.step.inputs) else 0
                listed = select(exists, offset + select(has_start, start, 0), missing)
                kernel.store(self.offsets(number, ROWS), line, listed)

    def _list_levels(self, index: Value) -> None:
        """Each thread lists one level, from the first of this round on."""
        kernel = self.kernel
        level = kernel.let(index * self.spec.sides[DEPTH] + THREAD, "level")
        streamed = self.spec.rows.inputs + self.spec.columns.inputs
        listed = [kernel.variable(constant(OUTSIDE, INT64), "listed") for _ in streamed]
        with kernel.when(level < self._levels):
            box_levels = self.table.header(Field.BOX_LEVELS)
            position, box = digits(kernel, kernel.let(self._first_level + level), [box_levels, 1])
            offsets, exists = self.table.group(DEPTH).point(box, position)
            for number, value in zip(streamed, listed):
                kernel.assign(value, select(exists, offsets[number], OUTSIDE))
        for number, value in zip(streamed, listed):
            kernel.store(self.levels(number, index), THREAD, value)

    def offsets(self, number: int, side: int) -> Buffer:
        """A tensor's offsets along the rows or the columns."""
        height, width = self.spec.sides[:2]
        return self.kernel.advance(self._lists, number * (height + width) + side * height)

    def levels(self, number: int, index: Value) -> Buffer:
        """An input's offsets along the depth, for a round."""
        spec = self.spec
        first = sum(spec.sides[:2]) * len(spec.step.tensors) + 2 * spec.threads * number
        turn = (index % (2 * self._rounds_listed)).to(INT32) * spec.sides[DEPTH]
        return self.kernel.advance(self._lists, turn + first)

    def is_along_depth(self, number: int) -> Value:
        return (self.table.header(Field.ALONG_DEPTH) & (1 << number)).differs(0)

    def source(self, number: int) -> Elements:
        return Elements.at_word(self.kernel, number, self.step.tensors[number].dtype, "tensor")

    def fetch(self, index: Value) -> None:
        """Levels are listed a turn ahead, in the place of those that all warps have done with."""
        kernel, spec = self.kernel, self.spec
        ahead = spec.stages if spec.method == "warpgroup" else spec.stages - 1
        with kernel.when(index < self.rounds):
            for number, panel in self.stage(index).items():
                flag = kernel.let(self.is_along_depth(number), "along_depth")
                for along_depth, (layout, _) in enumerate(spec.layouts[number]):
                    with kernel.when(flag.equals(bool(along_depth))):
                        self._copy_in(number, index, panel, layout)
            with kernel.when((index % self._rounds_listed).equals(ahead)):
                self._list_levels(kernel.let(index + (self._rounds_listed - ahead)))
        intrinsics.commit_copies(kernel)

    def _copy_in(self, number: int, index: Value, panel: Elements, layout: Access) -> None:
        """Neighbouring threads follow the layout's fastest mode."""
        kernel, spec = self.kernel, self.spec
        fast, slow = layout.modes
        lists = {
            mode: self.levels(number, index) if mode == DEPTH else self.offsets(number, mode)
            for mode in layout.modes
        }
        along, first = digits(kernel, THREAD, [spec.sides[fast], 1])
        own, others = kernel.load(lists[fast], along), kernel.advance(lists[slow], first)
        target = panel.advance((first * layout.stride(slow) + along).to(INT32))
        visits = []
        for ahead in range(0, spec.sides[slow], spec.threads // spec.sides[fast]):
            other = kernel.load(others, ahead)
            level = own if fast == DEPTH else other
            visits.append((ahead * layout.stride(slow), other, TRUE, level.differs(OUTSIDE)))
        copy_to_shared(kernel, target, self.source(number).advance(own), 1, visits)

    def levels_in(self, index: Value) -> Value:
        deep = self.spec.sides[DEPTH]
        left = self.kernel.let(self._levels - index * deep, "left")
        return select(self._is_needed, select(left < deep, left, deep), 0)

    def prepare_warp(self) -> None:
        """A warp whose rows or columns all lie beyond an edge leaves its time to others."""
        needed = TRUE
        for side, (tile, first) in enumerate(zip(self._tiles, (self.first_row, self.first_column))):
            group = self.table.group(side)
            size = group[Group.BOX_SIZE]
            boxes = constant(self.spec.sides[side], size.type) // size
            needed &= tile * boxes + first // size < group[Group.BOXES]
        self._is_needed = self.kernel.let(needed, "is_needed")

    def panel_offset(self, number: int, side: Side) -> Callable[[Value, Value], Value]:
        kept, summed = (layout for layout, _ in self.spec.layouts[number])
        flag = self.is_along_depth(number)
        line, deep = (
            self.kernel.let(
                select(flag, constant(summed.stride(m), INT32), kept.stride(m)), "pitch"
            )
            for m in (*side.modes, DEPTH)
        )

        def scaled(index: Value, stride: Value) -> Value:
            moving, fixed = index.plus_constant()
            return moving.to(INT32) * stride + stride * fixed

        return lambda position, level: scaled(position, line) + scaled(level, deep)

    def depth_test(self, index: Value) -> Callable[[Value], Value]:
        streamed = self.spec.rows.inputs + self.spec.columns.inputs
        zeros_vanish = all(keeps_zeros(self.step.inputs[number]) for number in streamed)
        if zeros_vanish and self.step.formula.is_sum_product:
            return lambda level: TRUE
        levels = self.levels(streamed[0], index)
        return lambda level: self.kernel.load(levels, level).differs(OUTSIDE)

    def copy_out(self, totals: Elements) -> None:
        """Threads follow the side that has the output's fastest mode, and loop along the other."""
        kernel, spec, step, arithmetic = self.kernel, self.spec, self.step, self.arithmetic
        height, width = spec.sides[:2]
        side = self.table.header(Field.OUTPUT_SIDE)
        by_rows = kernel.let(side.equals(ROWS), "by_rows")

        def chosen(if_by_rows: int, otherwise: int) -> Value:
            return kernel.let(select(by_rows, constant(if_by_rows, THREAD.type), otherwise))

        along = kernel.variable(select(by_rows, THREAD % height, THREAD % width), "along")
        first = kernel.let(select(by_rows, THREAD // height, THREAD // width), "first")
        size, run = self.table.group(side)[Group.BOX_SIZE], self.table.header(Field.OUTPUT_RUN)
        with kernel.when(run > 1):
            inner, outer, box = digits(kernel, along, [run, kernel.let(size // run), 1])
            with kernel.when((box + 1) * size <= chosen(height, width)):
                kernel.assign(along, inner * (size // run) + outer + box * size)

        numbers = [*spec.late_inputs, len(step.inputs)]
        tensors = [self.source(number) for number in numbers]
        own = [kernel.load(self.offsets(n, ROWS), along + chosen(0, height)) for n in numbers]
        pitch, stride = (
            spec.result_panel.stride(ROWS),
            chosen(*[spec.threads // x for x in spec.sides[:2]]),
        )
        totals = totals.advance((along * chosen(pitch, 1)).to(INT32))
        lists, jump = chosen(height, 0), chosen(1, pitch)
        with (
            kernel.when(own[-1].differs(OUTSIDE)),
            kernel.loop(height * width // spec.threads, unroll=4, hint="visit") as visit,
        ):
            line = kernel.let(first + visit * stride, "line")
            others = [kernel.load(self.offsets(number, ROWS), line + lists) for number in numbers]
            valid = kernel.let(others[-1].differs(OUTSIDE), "valid")
            places = [kernel.let(a + b, "at") for a, b in zip(own, others)]
            late = [
                arithmetic.term(step.inputs[number], tensor.read(at, valid=valid))
                for number, tensor, at in zip(spec.late_inputs, tensors, places)
            ]
            total = arithmetic.combine([totals.read(line * jump), *late])
            arithmetic.write_result(step.output, tensors[-1], places[-1], total, valid)


class _Columns(warpgroups.Columns):
    _writer: _Writer

    def shares(self) -> Sequence[warpgroups.Share]:
        flag = self._writer.is_along_depth(self._number)

        def either(first: Value, second: Value) -> Value:
            return first if first is second else self._kernel.let(select(flag, first, second))

        return [
            (either(a[0], b[0]), either(a[1], b[1]), either(a[2], b[2]))
            for a, b in zip(self.shared_out(True), self.shared_out(False), strict=True)
        ]

    def load(self, index: Value) -> list[Number]:
        kernel, writer, number = self._kernel, self._writer, self._number
        exists, levels = kernel.let(index < writer.rounds, "exists"), writer.levels(number, index)
        loaded = []
        for column, quad, own in self._items:
            valid = kernel.let(exists & own, "valid")
            start = kernel.load(writer.offsets(number, COLUMNS), column, valid=own)
            line = self._source.advance(start)
            for ahead in range(warpgroups.QUAD):
                level = kernel.load(levels, quad * warpgroups.QUAD + ahead, valid=valid)
                loaded.append(line.read(level, valid=valid & level.differs(OUTSIDE)))
        return loaded
