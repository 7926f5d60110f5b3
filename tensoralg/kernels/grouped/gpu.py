"""The GPU's grouped kernels. No two threads write one element, so sums have a fixed order.

Where the result is too small to fill the GPU, its sums are shared out in *ways*: a way takes every
so-manyth product, and of those every so-manyth piece of the depth. Ways in different blocks of
threads write partial results, which the caller adds up.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum

import numpy as np

from tensoralg.kernels import numbers
from tensoralg.kernels.gpu.intrinsics import WARP, barrier, exchange, multiply_fragments
from tensoralg.kernels.grouped.words import (
    COPY_MODE_WORDS,
    MODE_WORDS,
    OFFSET,
    PAIR_BITS,
    PAIR_MASK,
    Arrays,
    Copy,
    Step,
)
from tensoralg.kernels.ir import BLOCK, THREAD, Buffer, Builder, Kernel
from tensoralg.kernels.numbers import Elements, Number, new_total, update
from tensoralg.kernels.values import INT32, INT64, UINT32, Operand, Value, constant, select
from tensoralg.planning.dtypes import real_dtype

THREADS = 128
# The parameters of a product are the addresses of the `Arrays`, and then these.
Word = IntEnum("Word", "TASKS UNITS SIZE PRODUCT_WAYS DEPTH_WAYS TEAM", start=len(Arrays))
WORD_COUNT = len(Arrays) + len(Word)
COPY_WORD_COUNT = 6
_LEFT, _RIGHT, _OUTPUT = range(3)
_OWN_GROUPS = Step.ROWS, Step.COLUMNS  # of the left operand, and of the right


class _Tables:
    """Reads the tables of ``words.py``. Positions within a block have 32 bits."""

    def __init__(self, kernel: Builder, dtype: np.dtype) -> None:
        self._kernel = kernel
        self.tensors = [Elements.at_word(kernel, n, dtype, "tensor") for n in range(3)]
        self._step, *self._records, self._pairs, self._starts, self.tasks = (
            kernel.pointer(n, INT64, "table") for n in range(Arrays.STEP, len(Arrays))
        )
        self._header = [self.small(self._step, field) for field in Step]

    def small(self, buffer: Buffer, index: Operand) -> Value:
        return self._kernel.let(self._kernel.load(buffer, index).to(UINT32))

    def word(self, field: int) -> Value:
        return self._kernel.load(self._kernel.parameters(INT64), field)

    def record(self, tensor: int, block: Value) -> Buffer:
        return self._kernel.advance(self._records[tensor], block * self._header[tensor].to(INT64))

    def block(self, tensor: int, record: Buffer) -> Elements:
        return self.tensors[tensor].advance(self._kernel.load(record, OFFSET))

    def products(self, block: Value, way: Value) -> tuple[Value, Value, Value]:
        """The bounds of a loop over this way's products."""
        first, stop = (self._kernel.load(self._starts, block + n) for n in (0, 1))
        return stop, first + way.to(INT64), self.word(Word.PRODUCT_WAYS)

    def factors(self, product: Value) -> list[Buffer]:
        pair = self._kernel.load(self._pairs, product)
        return [self.record(_LEFT, pair & PAIR_MASK), self.record(_RIGHT, pair >> PAIR_BITS)]

    def size(self, group: int, owner: Buffer) -> Value:
        kernel = self._kernel
        size = kernel.variable(constant(1, UINT32), "size")
        with kernel.loop(self._header[group + 1], self._header[group], MODE_WORDS, 1) as mode:
            kernel.assign(size, size * self.small(owner, self.small(self._step, mode)))
        return size

    def position(self, group: int, output: Buffer, element: Value) -> Value:
        """Where an element of an output block is in a group's modes."""
        kernel = self._kernel
        position = kernel.variable(constant(0, UINT32), "position")
        with kernel.loop(self._header[group + 1], self._header[group], MODE_WORDS, 1) as mode:
            extent = self.small(output, self.small(self._step, mode))
            index = element // self._stride(mode, _OUTPUT, output) % extent
            kernel.assign(position, position * extent + index)
        return position

    def locate(
        self, group: int, owner: Buffer, positions: Sequence[Value], records: dict[int, Buffer]
    ) -> list[list[Value]]:
        """For each position in a group's modes, its offset in each of some tensors."""
        kernel, start, end = self._kernel, self._header[group], self._header[group + 1]
        rests = [kernel.variable(position, "rest") for position in positions]
        offsets = [[kernel.variable(constant(0, UINT32), "at") for _ in records] for _ in rests]
        with kernel.loop(end - start, 0, MODE_WORDS, 1) as back:
            mode = kernel.let(end - back - MODE_WORDS)
            strides = [self._stride(mode, *item) for item in records.items()]
            indices = [kernel.variable(rest, "index") for rest in rests]
            with kernel.when(mode > start):  # the outermost mode needs no division
                extent = self.small(owner, self.small(self._step, mode))
                for rest, index in zip(rests, indices):
                    kernel.assign(rest, rest // extent)
                    kernel.assign(index, index - rest * extent)
            for own, index in zip(offsets, indices):
                for offset, stride in zip(own, strides):
                    kernel.assign(offset, offset + index * stride)
        return offsets

    def innermost_depth(self, factors: Sequence[Buffer]) -> list[Value]:
        """Its extent, and its stride in each factor."""
        kernel, end = self._kernel, self._header[Step.END]
        found = [kernel.variable(constant(n, UINT32)) for n in (1, 0, 0)]
        with kernel.when(end > self._header[Step.DEPTH]):
            mode = kernel.let(end - MODE_WORDS)
            kernel.assign(found[0], self.small(factors[0], self.small(self._step, mode)))
            for tensor, record in enumerate(factors):
                kernel.assign(found[1 + tensor], self._stride(mode, tensor, record))
        return found

    def _stride(self, mode: Value, tensor: int, record: Buffer) -> Value:
        return self.small(record, self.small(self._step, mode + (1 + tensor)))


def _search(kernel: Builder, table: Buffer, count: Value, width: Operand, wanted: Value) -> Value:
    """The last of `count` rows whose first word is at most `wanted`."""
    low, length = kernel.variable(constant(0, INT64), "low"), kernel.variable(count, "length")
    stop = kernel.variable(constant(1, UINT32), "stop")
    with kernel.loop(stop, unroll=1):
        half = kernel.let(length >> 1)
        is_past = kernel.load(table, (low + half) * width) <= wanted
        kernel.assign(low, select(is_past, low + half, low))
        kernel.assign(length, length - half)
        kernel.assign(stop, stop + (length > 1).to(UINT32))
    return low


@dataclass(frozen=True)
class GroupedElements:
    """A team of threads for each element: for tiny blocks, and those with little to reuse.

    A task is how many elements come before its block, and the block. `UNITS` counts elements.
    """

    dtype: str

    def build(self) -> Kernel:
        kernel, dtype = Builder(), np.dtype(self.dtype)
        tables = _Tables(kernel, dtype)
        count, team = tables.word(Word.UNITS), tables.word(Word.TEAM)
        depth_ways = kernel.let(tables.word(Word.DEPTH_WAYS).to(UINT32))
        groups = kernel.let(((count * team + (THREADS - 1)) // THREADS).to(UINT32))
        part, members = kernel.let(BLOCK // groups), kernel.let(team.to(UINT32))
        element = (BLOCK % groups).to(INT64) * (THREADS / members).to(INT64)
        element = element + (THREAD // members).to(INT64)
        element, way = kernel.let(element), kernel.let(part * members + THREAD % members)
        total, place = new_total(kernel, dtype), kernel.variable(constant(0, INT64), "place")
        with kernel.when(element < count):
            task = _search(kernel, tables.tasks, tables.word(Word.TASKS), 2, element)
            before, block = (kernel.load(tables.tasks, 2 * task + n) for n in (0, 1))
            output = tables.record(_OUTPUT, block)
            inside = kernel.let((element - before).to(UINT32))
            kernel.assign(place, kernel.load(output, OFFSET) + (element - before))
            kept = Step.BATCH, *_OWN_GROUPS
            positions = {group: tables.position(group, output, inside) for group in kept}
            with kernel.loop(*tables.products(block, way // depth_ways), 1) as product:
                records = tables.factors(product)
                factors = [tables.block(*item) for item in enumerate(records)]
                for tensor, own in ((_LEFT, Step.ROWS), (_RIGHT, Step.COLUMNS)):
                    for group in (Step.BATCH, own):
                        [[offset]] = tables.locate(
                            group, output, [positions[group]], {tensor: records[tensor]}
                        )
                        factors[tensor] = factors[tensor].advance(offset)
                self._sum(kernel, tables, records, factors, way % depth_ways, depth_ways, total)
        for distance in (16, 8, 4, 2, 1):
            with kernel.when(members > distance):
                other = tuple(exchange(kernel, x, distance) for x in total)
                update(kernel, total, numbers.binary(kernel, "add", total, other))
        with kernel.when((element < count) & (THREAD % members).equals(0)):
            tables.tensors[_OUTPUT].write(part.to(INT64) * tables.word(Word.SIZE) + place, total)
        return Kernel("grouped_elements", kernel.body, 8 * WORD_COUNT, THREADS)

    def _sum(
        self,
        kernel: Builder,
        tables: _Tables,
        records: Sequence[Buffer],
        factors: Sequence[Elements],
        first: Value,
        stride: Value,
        total: Number,
    ) -> None:
        """Offsets are looked up once for each run along the innermost summed mode."""
        extent, *steps = tables.innermost_depth(records)
        depth, run = tables.size(Step.DEPTH, records[0]), kernel.variable(stride, "run")
        with kernel.loop(depth, first, run, 1, "level") as level:
            [offsets] = tables.locate(Step.DEPTH, records[0], [level], dict(enumerate(records)))
            count = kernel.let((extent - level % extent + stride - 1) // stride)
            kernel.assign(run, count * stride)
            with kernel.loop(run, 0, stride, 4) as index:
                terms = [x.read(at + index * n) for x, at, n in zip(factors, offsets, steps)]
                update(kernel, total, numbers.multiply_add(kernel, total, *terms))


@dataclass(frozen=True)
class GroupedTiles:
    """Four warps for each square tile of a block. Each has a quarter, in fragments of 16x8.

    A task is a block, and above `PAIR_BITS` the number of a tile in it. `UNITS` is not used.
    """

    dtype: str
    side: int  # 32 or 64
    has_tensor_cores: bool  # for this dtype at its full precision

    @property
    def levels(self) -> int:
        """The depth of a panel."""
        return 1024 // self.side

    @property
    def pitch(self) -> int:
        """So that 4 levels of 4 doubles, or of 8 floats, lie in different banks."""
        return self.side + 32 // real_dtype(np.dtype(self.dtype)).itemsize

    @property
    def shared_bytes(self) -> int:
        return 2 * self.levels * self.pitch * np.dtype(self.dtype).itemsize

    def build(self) -> Kernel:
        kernel, dtype = Builder(), np.dtype(self.dtype)
        tables, tile = _Tables(kernel, dtype), _Tile(kernel, self)
        count = kernel.let(tables.word(Word.TASKS).to(UINT32))
        depth_ways = kernel.let(tables.word(Word.DEPTH_WAYS).to(UINT32))
        way, task = kernel.let(BLOCK // count), kernel.load(tables.tasks, BLOCK % count)
        block, rest = kernel.let(task & PAIR_MASK), kernel.let((task >> PAIR_BITS).to(UINT32))
        output = tables.record(_OUTPUT, block)
        sides, corners = [tables.size(group, output) for group in _OWN_GROUPS], []
        for side in sides:
            tiles = kernel.let((side + (self.side - 1)) // self.side)
            corners.append(kernel.let(rest % tiles * self.side))
            rest = kernel.let(rest // tiles)
        rooms = [kernel.let(side - corner) for side, corner in zip(sides, corners)]

        def offsets(tensor: int, record: Buffer, own: int, lines: Sequence[Value]) -> list[Value]:
            """Of some rows or columns of the tile. Those past the edge repeat the last."""
            positions = [corners[own] + select(x < rooms[own], x, rooms[own] - 1) for x in lines]
            found = tables.locate(_OWN_GROUPS[own], output, positions, {tensor: record})
            return [offset for [offset] in found]

        def matrix(tensor: int, record: Buffer) -> Elements:
            [[offset]] = tables.locate(Step.BATCH, output, [rest], {tensor: record})
            return tables.block(tensor, record).advance(offset)

        with kernel.loop(*tables.products(block, way // depth_ways), 1) as product:
            records = tables.factors(product)
            lines = []
            for tensor, record in enumerate(records):
                start = matrix(tensor, record)
                lines.append([*map(start.advance, offsets(tensor, record, tensor, tile.loaded))])
            depth = tables.size(Step.DEPTH, records[0])
            first, stride = way % depth_ways * self.levels, depth_ways * self.levels
            with kernel.loop(depth, first, stride, 1, "level") as level:
                own = level + THREAD % self.levels
                [depths] = tables.locate(Step.DEPTH, records[0], [own], dict(enumerate(records)))
                tile.fetch(lines, depths, kernel.let(depth - level))
                tile.publish()
                with kernel.when((tile.corner[0] < rooms[0]) & (tile.corner[1] < rooms[1])):
                    tile.multiply(kernel.let(depth - level))
        target = matrix(_OUTPUT, output).advance(way.to(INT64) * tables.word(Word.SIZE))
        rows, columns = (offsets(_OUTPUT, output, n, x) for n, x in enumerate(tile.held))
        for row, offset, totals in zip(tile.held[0], rows, tile.totals):
            for column, shift, total in zip(tile.held[1], columns, totals):
                target.write(offset + shift, total, (row < rooms[0]) & (column < rooms[1]))
        resident = 4 if dtype.itemsize * self.side <= 512 else 2
        return Kernel("grouped_tiles", kernel.body, 8 * WORD_COUNT, THREADS, resident)


class _Tile:
    """A thread's part of the panels and of the result, as `multiply_fragments` lays it out."""

    def __init__(self, kernel: Builder, spec: GroupedTiles) -> None:
        self._kernel, self._spec, dtype, half = kernel, spec, np.dtype(spec.dtype), spec.side // 2
        warp, self._lane = kernel.let(THREAD // WARP), kernel.let(THREAD % WARP)
        self._group, self._member = kernel.let(self._lane // 4), kernel.let(THREAD % 4)
        self.corner = [kernel.let(x * half) for x in (warp // 2, warp % 2)]
        # A warp loads 8 lines of 4 levels, so it uses whole sectors along either of them.
        self.loaded = [kernel.let(THREAD // 4) + start for start in range(0, spec.side, 32)]
        row, column = (
            kernel.let(x + y) for x, y in zip(self.corner, (self._group, 2 * self._member))
        )
        self.held = (
            [row + start for start in range(0, half, 8)],
            [column + (start + n) for start in range(0, half, 8) for n in (0, 1)],
        )
        self.totals = [[new_total(kernel, dtype) for _ in self.held[1]] for _ in self.held[0]]
        self._fetched = {
            start: [[new_total(kernel, dtype) for _ in self.loaded] for _ in (_LEFT, _RIGHT)]
            for start in range(0, spec.levels, 4)
        }
        plane, parts = spec.shared_bytes // 2 // numbers.parts(dtype), numbers.parts(dtype)
        self._panels = [
            [
                kernel.shared((tensor * parts + part) * plane, numbers.part_type(dtype), "panel")
                for part in range(parts)
            ]
            for tensor in (_LEFT, _RIGHT)
        ]

    def fetch(
        self, lines: Sequence[Sequence[Elements]], depths: Sequence[Value], room: Value
    ) -> None:
        """Each lane has the offsets of one level. Levels past the `room` are zeros."""
        kernel = self._kernel
        for start, fetched in self._fetched.items():
            level = self._member + start
            for own, depth, variables in zip(lines, depths, fetched):
                offset = exchange(kernel, depth, (self._lane ^ level).to(INT32))
                for source, variable in zip(own, variables):
                    update(kernel, variable, source.read(offset, 1, level < room))

    def publish(self) -> None:
        """Put what was fetched in the panels."""
        barrier(self._kernel)
        for start, fetched in self._fetched.items():
            for planes, variables in zip(self._panels, fetched):
                for line, variable in zip(self.loaded, variables):
                    for plane, part in zip(planes, variable):
                        index = (self._member + start) * self._spec.pitch + line
                        self._kernel.store(plane, index, part)
        barrier(self._kernel)

    def multiply(self, room: Value) -> None:
        for start in range(0, self._spec.levels, 8):
            with self._kernel.when(room > start):
                if self._spec.has_tensor_cores:
                    self._by_fragments(start)
                else:
                    for level in range(start, start + 8):
                        self._by_elements(level)

    def _read(self, tensor: int, level: Operand, line: Value) -> Number:
        index = line + level * self._spec.pitch
        return tuple(self._kernel.load(plane, index) for plane in self._panels[tensor])

    def _by_elements(self, level: int) -> None:
        kernel = self._kernel
        lefts, rights = ([self._read(n, level, x) for x in own] for n, own in enumerate(self.held))
        for left, totals in zip(lefts, self.totals):
            for right, total in zip(rights, totals):
                update(kernel, total, numbers.multiply_add(kernel, total, left, right))

    def _by_fragments(self, start: int) -> None:
        levels = [self._member + (start + n) for n in (0, 4)]
        rights = [
            [self._read(_RIGHT, level, self.corner[1] + self._group + first) for level in levels]
            for first in range(0, self._spec.side // 2, 8)
        ]
        # The part of the result, those of the factors, and whether their product is subtracted.
        terms = [(0, 0, 0, False), (0, 1, 1, True), (1, 0, 1, False), (1, 1, 0, False)]
        for top in range(0, len(self.totals), 2):
            left = [
                self._read(_LEFT, k, row) for k in levels for row in self.held[0][top : top + 2]
            ]
            for number, right in enumerate(rights):
                totals = [x for row in self.totals[top : top + 2] for x in row[2 * number :][:2]]
                for part, first, second, is_negative in terms[: len(left[0]) ** 2]:
                    multiply_fragments(
                        self._kernel,
                        [x[part] for x in totals],
                        [x[first] for x in left],
                        [-x[second] if is_negative else x[second] for x in right],
                    )


@dataclass(frozen=True)
class GroupedCopies:
    """A thread for each element.

    Its words are a source, a target, the copies, their count, their width and all their elements.
    """

    dtype: str

    def build(self) -> Kernel:
        kernel, dtype = Builder(), np.dtype(self.dtype)
        source, target = (Elements.at_word(kernel, n, dtype, "tensor") for n in (0, 1))
        table = kernel.pointer(2, INT64, "copies")
        count, width, size = (kernel.load(kernel.parameters(INT64), n) for n in (3, 4, 5))
        element = kernel.let(BLOCK.to(INT64) * THREADS + THREAD.to(INT64))
        with kernel.when(element < size):
            number = _search(kernel, kernel.advance(table, Copy.BEFORE), count, width, element)
            copy = kernel.advance(table, number * width)
            *offsets, before = (kernel.variable(kernel.load(copy, field)) for field in Copy)
            rest = kernel.variable(element - before, "rest")
            with kernel.loop(width - len(Copy), 0, COPY_MODE_WORDS, 1) as back:
                mode = kernel.let(width - back - COPY_MODE_WORDS)
                extent, *strides = (kernel.load(copy, mode + n) for n in range(COPY_MODE_WORDS))
                index = kernel.variable(rest, "index")
                kernel.assign(rest, rest // extent)
                for offset, stride in zip(offsets, strides):
                    kernel.assign(offset, offset + (index - rest * extent) * stride)
            target.write(offsets[1], source.read(offsets[0]))
        return Kernel("grouped_copies", kernel.body, 8 * COPY_WORD_COUNT, THREADS)
