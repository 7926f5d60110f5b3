"""The product of two blocks, a tile of registers at a time.

``output[batch, row, column] = REDUCE(left[batch, row, depth] COMBINE right[batch, depth, column])``

Every index is looked up in a table of byte offsets, so the tensors may have any strides, and one
kernel serves all shapes. The lanes of a vector lie side by side in the output and in `right`. In
`left` they either do too, or all hold one element. A tile that overhangs the block repeats its last
row or column, and so stores the same result twice.

The table starts with `HEADER` words, which say where these lists are:
    batches   offsets in left, right and output, and the number of valid lanes
    rows      for each tile, its offsets in left and then those in output
    columns   for each tile, its offsets in right, those in output, and the valid lanes
    depths    offsets in left and right, and those to prefetch from each
"""

from dataclasses import dataclass

import numpy as np

from tensoralg.kernels import numbers
from tensoralg.kernels.cpu.vectors import LINE_BYTES, HostBuilder, first_lanes, word
from tensoralg.kernels.formulas import Arithmetic
from tensoralg.kernels.ir import Buffer, Kernel
from tensoralg.kernels.numbers import Number
from tensoralg.kernels.values import Value, as_value
from tensoralg.planning.steps import Formula

HEADER = 12
_DEPTH_WORTH_A_PREFETCH = 24  # a shorter tile ends before its output could arrive


@dataclass(frozen=True)
class ProductKernel:
    formula: Formula
    right_dtype: np.dtype  # the others are of the compute type
    rows: int
    columns: int
    lanes: int
    lanes_in_left: bool
    masks_loads: bool

    def build(self) -> Kernel:
        kernel = HostBuilder()
        table, header = kernel.table(HEADER)
        batches, batches_end, depths, depths_end, rows_at, columns_at = header[:6]
        outer_count, inner_count, row_outer, row_inner, column_outer, column_inner = header[6:]
        with kernel.loop(batches_end, batches, 4, hint="batch") as batch:
            *offsets, batch_lanes = kernel.words(kernel.advance(table, batch), 4)
            tensors = [kernel.advance(kernel.tensor(i), x) for i, x in enumerate(offsets)]
            with kernel.loop(outer_count) as outer, kernel.loop(inner_count) as inner:
                rows = kernel.advance(table, rows_at + outer * row_outer + inner * row_inner)
                columns = kernel.advance(
                    table, columns_at + outer * column_outer + inner * column_inner
                )
                if self.lanes_in_left:
                    masks = [kernel.let(first_lanes(batch_lanes, self.lanes))] * self.columns
                else:
                    counts = kernel.words(columns, self.columns, 2 * self.columns)
                    masks = [kernel.let(first_lanes(count, self.lanes)) for count in counts]
                tile = _Tile(self, kernel, kernel.arithmetic(self.formula), rows, columns, masks)
                with kernel.when(depths_end - depths >= 4 * _DEPTH_WORTH_A_PREFETCH):
                    tile.prefetch(tensors[2])
                totals = tile.multiply(tensors[0], tensors[1], table, depths, depths_end)
                tile.write(tensors[2], totals)
        return kernel.finished("product")


@dataclass(frozen=True)
class _Tile:
    spec: ProductKernel
    kernel: HostBuilder
    arithmetic: Arithmetic
    rows: Buffer
    columns: Buffer
    masks: list[Value]

    def multiply(
        self, left: Buffer, right: Buffer, table: Buffer, start: Value, stop: Value
    ) -> list[Number]:
        spec, kernel, dtype = self.spec, self.kernel, self.spec.formula.dtype
        lefts = [kernel.advance(left, x) for x in kernel.words(self.rows, spec.rows)]
        rights = [kernel.advance(right, x) for x in kernel.words(self.columns, spec.columns)]
        masks = [mask if spec.masks_loads else None for mask in self.masks]
        totals = [self.arithmetic.new_total(spec.lanes) for _ in range(spec.rows * spec.columns)]
        with kernel.loop(stop, start, 4, hint="depth") as depth:
            entry = kernel.advance(table, depth)
            kernel.prefetch(lefts[0], kernel.load(entry, 2), level=2)
            ahead = kernel.load(entry, 3)
            for base in rights:
                for line in range(0, spec.lanes * spec.right_dtype.itemsize, LINE_BYTES):
                    kernel.prefetch(base, ahead + line)
            offset = kernel.load(entry, 1)
            vectors = []
            for base, mask in zip(rights, masks):
                stored = kernel.elements(base, offset, spec.right_dtype).read(0, spec.lanes, mask)
                vectors.append(numbers.hold(kernel, numbers.convert(stored, dtype)))
            offset = kernel.load(entry, 0)
            for row, base in enumerate(lefts):
                elements = kernel.elements(base, offset, dtype)
                if spec.lanes_in_left:
                    factor = elements.read(0, spec.lanes, masks[0])
                else:
                    scalar = _parts_apart(elements)
                    factor = tuple(as_value(part, vectors[0][0].type) for part in scalar)
                factor = numbers.hold(kernel, factor)
                for total, vector in zip(totals[row * spec.columns :], vectors):
                    self.arithmetic.accumulate(total, [factor, vector])
        return totals

    def prefetch(self, output: Buffer) -> None:
        spec, kernel = self.spec, self.kernel
        offsets = kernel.words(self.columns, spec.columns, spec.columns)
        nbytes = spec.lanes * spec.formula.dtype.itemsize
        with kernel.loop(word(spec.rows)) as row:
            base = kernel.advance(output, kernel.load(self.rows, row + spec.rows))
            for offset in offsets:
                for line in range(0, nbytes, LINE_BYTES):
                    kernel.prefetch(base, offset + line, level=2)
            kernel.prefetch(base, offsets[-1] + (nbytes - 1), level=2)

    def write(self, output: Buffer, totals: list[Number]) -> None:
        spec, kernel = self.spec, self.kernel
        offsets = kernel.words(self.columns, spec.columns, spec.columns)
        rows = [kernel.advance(output, x) for x in kernel.words(self.rows, spec.rows, spec.rows)]
        places = [(row, offset, mask) for row in rows for offset, mask in zip(offsets, self.masks)]
        # All loads come before any store, or a repeated row would be added twice.
        with kernel.when(kernel.continues_sums()):
            for total, (row, offset, mask) in zip(totals, places):
                old = kernel.elements(row, offset, spec.formula.dtype).read(0, spec.lanes, mask)
                self.arithmetic.update(total, self.arithmetic.reduce(old, total))
        for total, (row, offset, mask) in zip(totals, places):
            kernel.elements(row, offset, spec.formula.dtype).write(0, total, mask)


def _parts_apart(elements: numbers.Elements) -> Number:
    """One number, with a load for each part, which the processor then spreads at no cost."""
    if elements.dtype.kind != "c":
        return elements.read(0)
    return tuple(elements.kernel.load(elements.buffer, part) for part in (0, 1))
