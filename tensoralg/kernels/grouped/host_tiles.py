"""A product of two blocks, a microtile of registers at a time.

The operand whose modes run along the lanes is packed into a panel. The other is read where it
lies, one element at a time. Lists of offsets stand for the modes, so any strides will do.
"""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tensoralg.kernels import numbers
from tensoralg.kernels.cpu.vectors import HostBuilder, VectorUnit, first_lanes, word
from tensoralg.kernels.cpu.words import LINE_BYTES
from tensoralg.kernels.grouped.host_loops import FOREVER, LIST_BYTES, LOOP_WORDS, Loops, least
from tensoralg.kernels.grouped.host_nests import broadcast, write_sum
from tensoralg.kernels.grouped.words import SCRATCH_BYTES
from tensoralg.kernels.ir import Buffer
from tensoralg.kernels.numbers import Elements, Number, new_total, update
from tensoralg.kernels.values import FLOAT64, INT64, Operand, Value, constant, pack, select
from tensoralg.planning.dtypes import real_products
from tensoralg.planning.rounding import round_up

_LEFT, _RIGHT, _OUTPUT = 1, 2, 3  # the fields of a loop's strides
_DEPTH, _ROWS, _STRIPS = 256, 256, 8  # listed or packed at a time. A strip is a microtile wide.
# Cycles on Zen 4: to start, for an entry of a list, and to pack or write a vector or an element.
_START_CYCLES, _LIST_CYCLES, _PACK_CYCLES, _WRITE_CYCLES = 120.0, 1.5, 1.5, 3.0
_MOST_SPREAD_BYTES = 2**17  # beyond which the levels of a row leave the first cache and the TLB


class Group(NamedTuple):
    """Some of the loops, and how many points they have."""

    start: Value
    end: Value
    size: Value


class Tiles:
    def __init__(
        self, kernel: HostBuilder, loops: Loops, scratch: Value, dtype: np.dtype, unit: VectorUnit
    ) -> None:
        self._kernel, self._loops, self._dtype = kernel, loops, dtype
        self._lanes, self._parts = unit.lanes(dtype), numbers.parts(dtype)
        self._height, self._vectors = unit.registers // 4 // self._parts, 4 - self._parts
        self._width = self._vectors * self._lanes
        self._scratch = scratch

    def cycles(self, rows: Group, columns: Group, depth: Group, packed: int) -> Value:
        """For one point of the batch. `packed` is the position of the operand with the columns."""
        lanes, half = self._lanes, self._height // 2
        extent, *strides = self._loops.fields(columns.end - LOOP_WORDS)
        is_long = (extent >= lanes) | extent.equals(columns.size)

        def moves(stride: Value) -> Value:
            return select(is_long & stride.equals(1), constant(1, FLOAT64), lanes * 2 / 3)

        height, levels = rows.size.to(FLOAT64), depth.size.to(FLOAT64)
        padded = ((rows.size + (half - 1)) & -half).to(FLOAT64) * real_products(self._dtype)
        each = levels * (padded + _PACK_CYCLES * moves(strides[packed]))
        each = each + height * _WRITE_CYCLES * moves(strides[2])
        vectors = ((columns.size + (lanes - 1)) // lanes).to(FLOAT64)
        listed = (rows.size + columns.size + depth.size).to(FLOAT64)
        return self._kernel.let(vectors * each + _LIST_CYCLES * listed + _START_CYCLES)

    def multiply(
        self, addresses: Sequence[Value], groups: Sequence[Group], swaps: Value, adds: Value
    ) -> None:
        """If it `swaps`, the left operand is the one that is packed."""
        kernel, (batch, first, second, depth) = self._kernel, groups
        rows, columns = (
            Group(*[kernel.let(select(swaps, y, x)) for x, y in zip(*pair)])
            for pair in ((first, second), (second, first))
        )
        plain = kernel.let(select(swaps, word(_RIGHT), _LEFT))
        packed = kernel.let(_LEFT + _RIGHT - plain)
        self._lay_out_scratch()
        with kernel.loop(batch.size, hint="batch") as point:
            offsets = self._loops.locate(batch.start, batch.end, point)
            a, b, c = (x + at * self._dtype.itemsize for x, at in zip(addresses, offsets))
            left = kernel.let(select(swaps, b, a))
            right, output = map(self._elements, (select(swaps, a, b), c))
            with kernel.loop(columns.size, 0, _STRIPS * self._width, hint="column") as column:
                width = self._list(columns, column, _STRIPS * self._width, packed, _OUTPUT, 0)
                with kernel.loop(depth.size, 0, _DEPTH, hint="level") as level:
                    levels = self._list(depth, level, _DEPTH, plain, packed, 1)
                    self._pack(right, width, levels)
                    continues = kernel.let(adds | (level > 0))
                    with kernel.loop(rows.size, 0, _ROWS, hint="row") as row:
                        height = self._list(rows, row, _ROWS, plain, _OUTPUT, 2)
                        self._microtiles(left, output, (height, width, levels), continues)

    def _lay_out_scratch(self) -> None:
        """Lists with two offsets in each entry, a microtile, a sliver of rows, and the panel."""
        itemsize, start = self._dtype.itemsize, round_up(LIST_BYTES, LINE_BYTES)
        sizes = [16 * count for count in (_STRIPS * self._width, _DEPTH, _ROWS, _DEPTH)]
        counts = self._height * self._width, self._height * _DEPTH, _STRIPS * self._width * _DEPTH
        *starts, end = itertools.accumulate(sizes + [n * itemsize for n in counts], initial=start)
        assert end <= SCRATCH_BYTES
        addresses = [self._kernel.let(self._scratch + at) for at in starts]
        self._lists = [self._kernel.at(address, INT64) for address in addresses[:4]]
        self._microtile, self._sliver, self._panel = map(self._elements, addresses[4:])
        self._depths_at, self._sliver_depths_at, self._sliver_at = (addresses[n] for n in (1, 3, 5))

    def _elements(self, address: Value) -> Elements:
        return self._kernel.elements_at(address, self._dtype)

    def _list(
        self, group: Group, start: Value, most: int, first: Operand, second: Operand, number: int
    ) -> Value:
        """List the offsets in two tensors of up to `most` points. Gives how many there are."""
        kernel, loops, entries = self._kernel, self._loops, self._lists[number]
        count, done = kernel.let(least(group.size - start, most)), kernel.variable(word(0))
        inner = kernel.let(group.end - LOOP_WORDS)
        extent, strides = loops.read(inner, 0), [loops.read(inner, x) for x in (first, second)]
        with kernel.loop(word(FOREVER)):
            position, room = kernel.let(start + done), kernel.variable(extent)
            with kernel.when(position > 0):
                kernel.assign(room, extent - position % extent)
            a, b, c = loops.locate(group.start, group.end, position)
            offsets = [
                kernel.variable(select(x.equals(_LEFT), a, select(x.equals(_RIGHT), b, c)))
                for x in map(word, (first, second))
            ]
            stop = kernel.let(least(done + room, count))
            with kernel.loop(2 * stop, 2 * done, 2) as entry:
                for side, (offset, stride) in enumerate(zip(offsets, strides)):
                    kernel.store(entries, entry + side, offset)
                    kernel.assign(offset, offset + stride)
            kernel.assign(done, stop)
            kernel.leave_if(done >= count)
        return count

    def _pack(self, right: Elements, width: Value, levels: Value) -> None:
        kernel, lanes, (columns, depths, *_) = self._kernel, self._lanes, self._lists
        with kernel.loop(width, 0, lanes, hint="vector") as column:
            count = kernel.let(least(width - column, lanes))
            entries, inside = kernel.advance(columns, 2 * column), kernel.let(column % self._width)
            panel = self._panel.advance((column - inside) * levels + inside)
            first, gaps = kernel.load(entries, 0), kernel.variable(word(0))
            with kernel.loop(count, 1) as lane:
                kernel.assign(gaps, gaps | (kernel.load(entries, 2 * lane) - first - lane))
            with kernel.when(gaps.equals(0)):
                source, valid = right.advance(first), kernel.let(first_lanes(count, lanes))
                with kernel.loop(levels) as level:
                    value = source.read(kernel.load(depths, 2 * level + 1), lanes, valid)
                    self._keep(panel, level * self._width, value)
            with kernel.when(gaps.differs(0)):
                sources = [
                    right.advance(kernel.load(entries, 2 * least(count - 1, lane)))
                    for lane in range(lanes)
                ]
                with kernel.loop(levels) as level:
                    offset = kernel.load(depths, 2 * level + 1)
                    gathered = zip(*[broadcast(source, offset, 1) for source in sources])
                    self._keep(panel, level * self._width, tuple(map(pack, gathered)))

    def _keep(self, memory: Elements, offset: Operand, value: Number) -> None:
        """Scratch memory has a vector of real parts and then one of imaginary parts."""
        for number, part in enumerate(value):
            self._kernel.store(memory.buffer, offset * self._parts + number * self._lanes, part)

    def _kept(self, memory: Elements, offset: Value, lanes: int, lane: Operand = 0) -> Number:
        start = self._kernel.let(offset * self._parts + lane)
        return tuple(
            self._kernel.load(memory.buffer, start + part * self._lanes, lanes)
            for part in range(self._parts)
        )

    def _microtiles(
        self, left: Value, output: Elements, sizes: Sequence[Value], continues: Value
    ) -> None:
        """Rows whose levels lie far apart are copied to a sliver, if several strips read it."""
        kernel, (height, width, levels), half = self._kernel, sizes, self._height // 2
        first, last = (kernel.load(self._lists[1], n) for n in (0, 2 * levels - 2))
        is_spread = (last - first) * self._dtype.itemsize > _MOST_SPREAD_BYTES
        copies = kernel.let(is_spread & (width > 2 * self._width))
        source = self._elements(select(copies, self._sliver_at, left))
        depths = kernel.at(select(copies, self._sliver_depths_at, self._depths_at))
        with kernel.loop(height, 0, self._height, hint="top") as top:
            entries = kernel.advance(self._lists[2], 2 * top)
            rows = kernel.let(least(height - top, self._height))
            offsets = [kernel.load(entries, 2 * least(rows - 1, n)) for n in range(self._height)]
            with kernel.when(copies):
                self._fill_sliver([*map(self._elements(left).advance, offsets)], levels)
            lefts = [source.advance(select(copies, n, at)) for n, at in enumerate(offsets)]
            with kernel.loop(width, 0, self._width, hint="strip") as strip:
                panel = self._panel.advance(strip * levels)
                columns = kernel.let(least(width - strip, self._width))
                vectors = kernel.let((columns + (self._lanes - 1)) // self._lanes)
                for tall, fits in ((self._height, rows > half), (half, rows <= half)):
                    for count in range(1, self._vectors + 1):
                        with kernel.when(fits & vectors.equals(count)):
                            self._sum(lefts[:tall], depths, panel, count, levels)
                listed = kernel.advance(self._lists[0], 2 * strip)
                self._write(output, entries, rows, listed, columns, continues)

    def _fill_sliver(self, rows: Sequence[Elements], levels: Value) -> None:
        kernel = self._kernel
        with kernel.loop(levels) as level:
            offset, start = kernel.load(self._lists[1], 2 * level), kernel.let(level * self._height)
            kernel.prefetch(rows[-1].buffer, offset * self._dtype.itemsize + LINE_BYTES, level=2)
            kernel.store(self._lists[3], 2 * level, start)
            for number, row in enumerate(rows):
                self._sliver.write(start + number, row.read(offset))

    def _sum(
        self,
        lefts: Sequence[Elements],
        depths: Buffer,
        panel: Elements,
        vectors: int,
        levels: Value,
    ) -> None:
        kernel, lanes = self._kernel, self._lanes
        totals = [[new_total(kernel, self._dtype, lanes) for _ in range(vectors)] for _ in lefts]
        with kernel.loop(levels) as level:
            offset, line = (
                kernel.load(depths, 2 * level),
                panel.advance(level * self._width),
            )
            rights = [self._kept(line, word(n * lanes), lanes) for n in range(vectors)]
            for left, row in zip(lefts, totals):
                factor = broadcast(left, offset, lanes)
                for total, right in zip(row, rights):
                    update(kernel, total, numbers.multiply_add(kernel, total, factor, right))
                kernel.settle([part for total in row for part in total])
        for number, row in enumerate(totals):
            for vector, total in enumerate(row):
                self._keep(self._microtile, number * self._width + vector * lanes, total)

    def _write(
        self,
        output: Elements,
        rows: Buffer,
        height: Value,
        columns: Buffer,
        width: Value,
        continues: Value,
    ) -> None:
        """Offsets in the output ascend, so two of them tell whether a vector has gaps."""
        kernel, lanes = self._kernel, self._lanes
        with kernel.loop(width, 0, lanes, hint="vector") as column:
            count = kernel.let(least(width - column, lanes))
            entries = kernel.advance(columns, 2 * column + 1)
            first = kernel.load(entries, 0)
            gaps = kernel.let(kernel.load(entries, 2 * count - 2) - first - count + 1)
            with kernel.when(gaps.equals(0)):
                target, valid = output.advance(first), kernel.let(first_lanes(count, lanes))
                with kernel.loop(height) as row:
                    value = self._kept(self._microtile, row * self._width + column, lanes)
                    offset = kernel.load(rows, 2 * row + 1)
                    write_sum(kernel, target, offset, value, continues, valid)
            with kernel.when(gaps.differs(0)), kernel.loop(height) as row:
                target = output.advance(kernel.load(rows, 2 * row + 1))
                with kernel.loop(count) as lane:
                    value = self._kept(self._microtile, row * self._width + column, 1, lane)
                    write_sum(kernel, target, kernel.load(entries, 2 * lane), value, continues)
