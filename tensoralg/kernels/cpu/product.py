"""The product of two tiles, a microtile of registers at a time.

``output[batch, row, column] = REDUCE(left[batch, row, depth] COMBINE right[batch, depth, column])``

Every index is looked up in a table of byte offsets, so the tensors may have any strides, and one
kernel serves all shapes. The lanes of a vector lie side by side in the output and in `right`. In
`left` they either do too, or all hold one element. A microtile that overhangs the tile repeats its
last row or column, and so stores the same result twice. Where the registers can hold a factor for
each row, it leaves out the repeated columns instead.

The table starts with `HEADER` words, which say where these lists are:
    batches   offsets in left, right and output, and the number of valid lanes
    rows      for each microtile, its offsets in left and then those in output
    columns   for each microtile, its offsets in right, those in output, and the valid lanes
    depths    offsets in left and right; if it prefetches, one more in right and two in left
Its next six words give the counts of the outer and inner loop over microtiles, and then how far
each of the two moves in the rows and in the columns. The last is the length of a piece of the
depths, which a microtile sums from zero and then adds to the output.
"""

import contextlib
import functools
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from operator import and_

import numpy as np

from tensoralg.kernels import numbers
from tensoralg.kernels.cpu.vectors import HostBuilder, first_lanes, word
from tensoralg.kernels.cpu.words import LINE_BYTES
from tensoralg.kernels.ir import Buffer, Kernel
from tensoralg.kernels.numbers import Number
from tensoralg.kernels.values import BOOL, Value, as_value, call, constant, pack, select, shuffle
from tensoralg.planning.dtypes import real_dtype
from tensoralg.planning.steps import Formula

HEADER = 13
_Masks = Sequence[Value | None]  # for each column
_ON_BYTES = {"mul": "min", "min": "min", "add": "max", "max": "max"}
_DEPTH_WORTH_A_PREFETCH = 24  # a shorter microtile ends before its output could arrive


def left_lines(rows: int, dtype: np.dtype) -> int:
    """How many lines of the next microtile's `left` are prefetched at each depth."""
    return 1 + (rows * dtype.itemsize > LINE_BYTES - 8)


def depth_words(prefetches: bool) -> int:
    return 5 if prefetches else 2


@dataclass(frozen=True)
class ProductKernel:
    formula: Formula
    right_dtype: np.dtype  # the others are of the compute type
    rows: int
    columns: int
    lanes: int
    lanes_in_left: bool
    masks_loads: bool
    skips_columns: bool
    prefetches: bool = True  # the factors; the processor does that alone if `right` is in strips
    has_masks: bool = True  # whether the processor's masked stores are as quick as others

    @property
    def is_interleaved(self) -> bool:
        """Whether complex numbers stay as they lie in memory, which takes no shuffles in the loop.

        Each row then sums `right` once for each part of `left`, and joins the two sums at the end.
        """
        return self.formula.dtype.kind == "c" and not self.lanes_in_left

    def prefetched_bytes(self, column: int) -> Sequence[int]:
        """Places in a vector of `right`. Short ones share lines, so the last asks for them all."""
        nbytes = self.lanes * self.right_dtype.itemsize
        if not self.prefetches:
            return ()
        if self.has_masks or nbytes >= LINE_BYTES:
            return range(0, nbytes, LINE_BYTES)
        return [nbytes - 1] * ((self.columns - 1 - column) * nbytes % LINE_BYTES == 0)

    def build(self) -> Kernel:
        kernel = HostBuilder()
        table, header = kernel.table(HEADER)
        batches, batches_end, depths, depths_end, rows_at, columns_at = header[:6]
        outer_count, inner_count, row_outer, row_inner, column_outer, column_inner = header[6:12]
        piece, shortest = header[12], depth_words(self.prefetches) * _DEPTH_WORTH_A_PREFETCH
        with kernel.loop(batches_end, batches, 4, hint="batch") as batch:
            *offsets, batch_lanes = kernel.words(kernel.advance(table, batch), 4)
            tensors = [kernel.advance(kernel.tensor(i), x) for i, x in enumerate(offsets)]
            with kernel.loop(outer_count) as outer, kernel.loop(inner_count) as inner:
                rows = rows_at + outer * row_outer + inner * row_inner
                columns = columns_at + outer * column_outer + inner * column_inner
                row_list, column_list = (kernel.advance(table, x) for x in (rows, columns))
                microtile = _Microtile(self, kernel, row_list, column_list, batch_lanes)
                with kernel.when(depths_end - depths >= shortest):
                    microtile.prefetch(tensors[2])
                for masks in microtile.masks() if self.masks_loads else [[None] * self.columns]:
                    with kernel.loop(depths_end, depths, piece, hint="piece") as start:
                        stop = select(start + piece < depths_end, start + piece, depths_end)
                        totals = microtile.multiply(tensors, table, (start, stop), masks)
                        adds = kernel.continues_sums() | (start > depths)
                        for stored in [masks] if self.masks_loads else microtile.masks():
                            microtile.write(tensors[2], totals, adds, stored)
        return kernel.finished("product")


class _Microtile:
    def __init__(
        self,
        spec: ProductKernel,
        kernel: HostBuilder,
        rows: Buffer,
        columns: Buffer,
        batch_lanes: Value,
    ) -> None:
        self._spec, self._kernel, self._rows, self._columns = spec, kernel, rows, columns
        self._parts = 1 + spec.is_interleaved
        self._dtype, self._right_dtype = spec.formula.dtype, spec.right_dtype
        if spec.is_interleaved:
            self._dtype = self._right_dtype = real_dtype(self._dtype)
        formula = replace(spec.formula, dtype=self._dtype)
        if self._dtype.kind == "b":  # a register holds more bytes than there are mask registers
            self._dtype = self._right_dtype = np.dtype(np.uint8)
            formula = Formula(
                self._dtype, _ON_BYTES[str(formula.combine)], _ON_BYTES[formula.reduce]
            )
        self._lanes = spec.lanes * self._parts
        self._arithmetic = kernel.arithmetic(formula)
        self._counts = [batch_lanes]
        if not spec.lanes_in_left:
            self._counts = kernel.words(columns, spec.columns, 2 * spec.columns)
        self._offsets = kernel.words(columns, spec.columns, spec.columns)  # in the output

    def masks(self) -> Iterator[_Masks]:
        """Runs the caller's body. Where masks are slow, whole vectors get a copy without them."""
        spec, kernel = self._spec, self._kernel
        with contextlib.ExitStack() as branch:
            if not spec.has_masks:
                is_whole = kernel.let(
                    functools.reduce(and_, [x >= spec.lanes for x in self._counts])
                )
                with kernel.when(is_whole):
                    yield [None] * spec.columns
                branch.enter_context(kernel.when(is_whole.equals(False)))
            masks = [kernel.let(first_lanes(x * self._parts, self._lanes)) for x in self._counts]
            yield masks * (spec.columns // len(masks))

    def _own_columns(self, count: int) -> Iterator[int]:
        """Runs the caller's body for each column, until one only repeats the one before."""
        with contextlib.ExitStack() as branches:
            yield 0
            for column, (before, offset) in enumerate(
                itertools.pairwise(self._offsets[:count]), start=1
            ):
                branches.enter_context(self._kernel.when(offset.differs(before)))
                yield column

    def multiply(
        self, tensors: Sequence[Buffer], table: Buffer, piece: tuple[Value, Value], masks: _Masks
    ) -> list[Number]:
        spec, kernel, dtype, lanes = self._spec, self._kernel, self._dtype, self._lanes
        lefts = [kernel.advance(tensors[0], x) for x in kernel.words(self._rows, spec.rows)]
        rights = [kernel.advance(tensors[1], x) for x in kernel.words(self._columns, spec.columns)]
        totals = [[self._arithmetic.new_total(lanes) for _ in rights] for _ in lefts * self._parts]
        sources = list(itertools.product(lefts, range(self._parts)))

        def vector(column: int, offset: Value, ahead: Value) -> Number:
            for byte in spec.prefetched_bytes(column):
                kernel.prefetch(rights[column], ahead + byte)
            elements = kernel.elements(rights[column], offset, self._right_dtype)
            stored = elements.read(0, lanes, masks[column])
            return numbers.hold(kernel, numbers.convert(stored, dtype))

        def factor(row: int, offset: Value) -> Number:
            base, part = sources[row]
            elements = kernel.elements(base, offset, dtype)
            read = elements.read(0, lanes, masks[0]) if spec.lanes_in_left else elements.read(part)
            return numbers.hold(kernel, tuple(as_value(x, x.type.times(lanes)) for x in read))

        with kernel.loop(piece[1], piece[0], depth_words(spec.prefetches), hint="depth") as depth:
            entry = kernel.advance(table, depth)
            for line in range(left_lines(spec.rows, spec.formula.dtype) * spec.prefetches):
                kernel.prefetch(lefts[0], kernel.load(entry, 3 + line), level=2)
            in_left, in_right = kernel.words(entry, 2)
            ahead = kernel.load(entry, 2) if spec.prefetches else in_right
            if spec.skips_columns:
                factors = [factor(row, in_left) for row in range(len(totals))]
                for column in self._own_columns(spec.columns):
                    shared = vector(column, in_right, ahead)
                    for sums, each in zip(totals, factors):
                        self._arithmetic.accumulate(sums[column], [each, shared])
            else:
                vectors = [vector(column, in_right, ahead) for column in range(spec.columns)]
                for row, sums in enumerate(totals):
                    shared = factor(row, in_left)
                    for total, each in zip(sums, vectors):
                        self._arithmetic.accumulate(total, [shared, each])
                    kernel.settle([part for total in sums for part in total])
        if spec.is_interleaved:
            totals = [list(map(self._joined, *pair)) for pair in zip(totals[::2], totals[1::2])]
        return [total for row in totals for total in row]

    def _joined(self, by_real: Number, by_imaginary: Number) -> Number:
        """``by_real + 1j * by_imaginary``, for parts that take turns in the lanes."""
        (first,), (second,), lanes = by_real, by_imaginary, range(self._lanes)
        swapped = shuffle(second, second, [lane ^ 1 for lane in lanes])
        signs = pack([constant(1 if lane % 2 else -1, first.type.times(1)) for lane in lanes])
        return (self._kernel.variable(call("fma", swapped, signs, first)),)

    def prefetch(self, output: Buffer) -> None:
        spec, kernel, offsets = self._spec, self._kernel, self._offsets
        nbytes = spec.lanes * spec.formula.dtype.itemsize
        with kernel.loop(word(spec.rows)) as row:
            base = kernel.advance(output, kernel.load(self._rows, row + spec.rows))
            for offset in offsets:
                for line in range(0, nbytes, LINE_BYTES):
                    kernel.prefetch(base, offset + line, level=2)
            kernel.prefetch(base, offsets[-1] + (nbytes - 1), level=2)

    def write(self, output: Buffer, totals: list[Number], adds: Value, masks: _Masks) -> None:
        spec, kernel, arithmetic = self._spec, self._kernel, self._arithmetic
        rows = [kernel.advance(output, x) for x in kernel.words(self._rows, spec.rows, spec.rows)]
        places = [(base, *column) for base in rows for column in zip(self._offsets, masks)]
        # All loads come before any store, or a repeated row would be added twice.
        with kernel.when(adds):
            for total, (base, offset, mask) in zip(totals, places):
                old = kernel.elements(base, offset, self._dtype).read(0, self._lanes, mask)
                arithmetic.update(total, arithmetic.reduce(old, total))

        def store(row: int, column: int) -> None:
            total, offset = totals[row * spec.columns + column], self._offsets[column]
            if spec.formula.dtype.kind == "b":
                total = (select(total[0] > 1, 1, total[0]),)
            kernel.elements(rows[row], offset, self._dtype).write(0, total, masks[column])

        # Stores that go beyond the cache are quicker with no branch among them.
        is_whole = constant(True, BOOL)
        if spec.skips_columns:
            is_whole = kernel.let(self._offsets[-1].differs(self._offsets[-2]))
            with kernel.when(self._offsets[-1].equals(self._offsets[-2])):
                for column in self._own_columns(spec.columns - 1):
                    for row in range(spec.rows):
                        store(row, column)
        with kernel.when(is_whole):
            for row, column in itertools.product(range(spec.rows), range(spec.columns)):
                store(row, column)
