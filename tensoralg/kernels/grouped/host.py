"""The CPU's grouped kernels. Each call does one task, with the tables of ``words.py``."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tensoralg.kernels import numbers
from tensoralg.kernels.cpu.vectors import TENSOR_WORDS, UNITS, HostBuilder, first_lanes, word
from tensoralg.kernels.grouped.host_loops import LOOP_WORDS, Loops
from tensoralg.kernels.grouped.host_nests import PASS_CYCLES, best_inner_loop, multiply_by_nest
from tensoralg.kernels.grouped.host_tiles import Group, Tiles
from tensoralg.kernels.grouped.words import (
    COPY_MODE_WORDS,
    MODE_WORDS,
    OFFSET,
    PAIR_BITS,
    PAIR_MASK,
    Arrays,
    Copy,
    Step,
    Task,
)
from tensoralg.kernels.ir import Buffer, Kernel
from tensoralg.kernels.values import FLOAT64, INT64, TRUE, Value, select

_FEWEST_TILE_CYCLES = 150.0
_LONGEST_CHAIN = 2**13  # of terms that are added one after another. Microtiles sum in pieces.


def _addresses(kernel: HostBuilder, count: int) -> list[Value]:
    return kernel.words(kernel.parameters(INT64), count, TENSOR_WORDS)


@dataclass(frozen=True)
class GroupedProducts:
    """Takes the `Arrays` and scratch memory. Each product runs as a nest or in microtiles."""

    dtype: str
    family: str

    def build(self) -> Kernel:
        kernel = HostBuilder()
        *addresses, scratch = _addresses(kernel, len(Arrays) + 1)
        step, *tables, pairs, starts, task = map(kernel.at, addresses[Arrays.STEP :])
        header, fields = kernel.words(step, len(Step)), kernel.words(task, len(Task))
        with kernel.loop(fields[Task.STOP], fields[Task.FIRST], hint="block") as block:
            first, stop = kernel.words(kernel.advance(starts, block), 2)
            with kernel.loop(stop, first, hint="product") as product:
                pair = kernel.load(pairs, product)
                blocks = pair & PAIR_MASK, pair >> PAIR_BITS, block
                records = [
                    kernel.advance(x, n * size) for x, n, size in zip(tables, blocks, header)
                ]
                loops = Loops(kernel, kernel.at(scratch), 3)
                groups, offsets = _list_loops(kernel, loops, step, task, records)
                itemsize = np.dtype(self.dtype).itemsize
                places = [kernel.let(x + at * itemsize) for x, at in zip(addresses, offsets)]
                self._multiply(kernel, loops, groups, places, scratch, kernel.let(product > first))
        return kernel.finished("grouped_products")

    def _multiply(
        self,
        kernel: HostBuilder,
        loops: Loops,
        groups: Sequence[Group],
        addresses: Sequence[Value],
        scratch: Value,
        adds: Value,
    ) -> None:
        dtype, unit = np.dtype(self.dtype), UNITS[self.family]
        _, rows, columns, depth = groups
        inner, cycles = best_inner_loop(kernel, loops, unit.lanes(dtype))
        points = rows.size.to(FLOAT64) * columns.size.to(FLOAT64) * depth.size.to(FLOAT64)
        by_nest = kernel.let(points * cycles * numbers.parts(dtype))
        is_nest = kernel.variable(TRUE)
        with kernel.when(by_nest > _FEWEST_TILE_CYCLES):
            tiles = Tiles(kernel, loops, scratch, dtype, unit)
            straight = tiles.cycles(rows, columns, depth, 1)
            swapped = tiles.cycles(columns, rows, depth, 0)
            is_short = (cycles < PASS_CYCLES) | (loops.read(inner, 0) <= _LONGEST_CHAIN)
            is_accurate = ((inner >= depth.start) & is_short) | (depth.size <= _LONGEST_CHAIN)
            kernel.assign(is_nest, is_accurate & (by_nest <= straight) & (by_nest <= swapped))
            with kernel.when(is_nest.equals(False)):
                tiles.multiply(addresses, groups, kernel.let(swapped < straight), adds)
        with kernel.when(is_nest):
            tensors = [kernel.elements_at(address, dtype) for address in addresses]
            multiply_by_nest(kernel, loops, inner, depth.start, tensors, adds, unit.lanes(dtype))


def _list_loops(
    kernel: HostBuilder, loops: Loops, step: Buffer, task: Buffer, records: Sequence[Buffer]
) -> tuple[list[Group], list[Value]]:
    """The loops of each group of modes, and where the task's part of each block starts."""
    offsets = [kernel.variable(kernel.load(record, OFFSET)) for record in records]
    groups = []
    for group in (Step.BATCH, Step.ROWS, Step.COLUMNS, Step.DEPTH):
        start, size = loops.mark(), kernel.variable(word(1), "size")
        first, stop = kernel.words(step, 2, group)
        with kernel.loop(stop, first, MODE_WORDS, hint="mode") as mode:
            column, *columns = kernel.words(kernel.advance(step, mode), MODE_WORDS)
            extent = kernel.variable(kernel.load(records[0 if group == Step.DEPTH else 2], column))
            strides = [kernel.load(*x) for x in zip(records, columns)]
            if group != Step.DEPTH:
                with kernel.when(column.equals(kernel.load(task, Task.CUT))):
                    low, high = kernel.words(task, 2, Task.LOW)
                    kernel.assign(extent, high - low)
                    for offset, stride in zip(offsets, strides):
                        kernel.assign(offset, offset + low * stride)
            with kernel.when(extent > 1):
                loops.add(extent, strides)
                kernel.assign(size, size * extent)
        groups.append(Group(start, loops.mark(), size))
    return groups, offsets


@dataclass(frozen=True)
class GroupedCopies:
    """Takes a source, a target, the copies, a task and scratch memory.

    The task has the words at which its copies start and stop, and the words of one copy.
    """

    dtype: str
    family: str

    def build(self) -> Kernel:
        kernel, dtype = HostBuilder(), np.dtype(self.dtype)
        *addresses, table, task, scratch = _addresses(kernel, 5)
        first, stop, width = kernel.words(kernel.at(task), 3)
        lanes = UNITS[self.family].nbytes // dtype.itemsize
        with kernel.loop(stop, first, width, hint="copy") as start:
            copy, loops = kernel.at(table + 8 * start), Loops(kernel, kernel.at(scratch), 2)
            with kernel.loop(width, len(Copy), COPY_MODE_WORDS, hint="mode") as mode:
                extent, *strides = kernel.words(kernel.advance(copy, mode), COPY_MODE_WORDS)
                with kernel.when(extent > 1):
                    loops.add(extent, strides)
            blocks = [
                kernel.elements_at(address, dtype).advance(offset)
                for address, offset in zip(addresses, kernel.words(copy, 2))
            ]
            extent, *strides = loops.take(loops.end - LOOP_WORDS)
            whole = kernel.let(select(strides[0].equals(1) & strides[1].equals(1), extent, 0))
            with loops.each() as (offsets, _):
                source, target = (x.advance(offset) for x, offset in zip(blocks, offsets))
                with kernel.loop(whole, 0, lanes) as index:
                    valid = kernel.let(first_lanes(whole - index, lanes))
                    target.write(index, source.read(index, lanes, valid), valid)
                with kernel.loop(extent, whole) as index:
                    target.write(index * strides[1], source.read(index * strides[0]))
        return kernel.finished("grouped_copies")
