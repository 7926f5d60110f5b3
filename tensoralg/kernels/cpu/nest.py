"""Any formula on one tile, as loops over rows, over the lanes' run, and over a depth.

The table starts with `HEADER` words: the run's length, and where these lists start and end.
    rows      a byte offset for each input, and one for the output, padded to whole bands
    depths    a byte offset for each input
Then comes a word for each tensor. For a scattered one it says where its offsets along the run
are, padded by repeating the last. For an output in strips it gives the bytes from one vector to the
next, for each lane. For the others it says how many bytes ahead to prefetch.
"""

import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from tensoralg.kernels import numbers
from tensoralg.kernels.cpu.vectors import HostBuilder, first_lanes, word
from tensoralg.kernels.cpu.words import LINE_BYTES
from tensoralg.kernels.ir import Buffer, Kernel
from tensoralg.kernels.numbers import Number
from tensoralg.kernels.values import Value, as_value, pack, select, shuffle
from tensoralg.planning.rounding import power_above
from tensoralg.planning.steps import Access, Formula

HEADER = 5
PIECE_VECTORS = 128  # a longer chain of additions loses accuracy
PIECE_DEPTHS = 12  # the same along the depth, of which a tile has about eight times as many
# How a tensor lies along the run. An input may also have any stride up to `LONGEST_STEP`.
SCATTERED, CONSTANT, CONTIGUOUS, LONGEST_STEP = -1, 0, 1, 4


@dataclass(frozen=True)
class NestKernel:
    """The output is last in `tensors` and `walks`. The run is summed if the output is constant."""

    formula: Formula
    tensors: tuple[Access, ...]  # without modes
    walks: tuple[int, ...]
    has_depth: bool
    lanes: int
    unroll: int
    folds: bool = False  # whether a summed run is long enough to be summed in pieces
    folds_depth: bool = False  # the same for the depth
    band: int = 1  # rows whose runs are summed side by side
    shared: tuple[int, ...] = ()  # the inputs that are the same in all rows of a band
    writes_strips: bool = False  # whether the output's vectors lie apart, as its word says

    def build(self) -> Kernel:
        return _Nest(self).build()


class _Nest:
    def __init__(self, spec: NestKernel) -> None:
        self._spec = spec
        self._kernel = kernel = HostBuilder()
        self._arithmetic = kernel.arithmetic(spec.formula)
        self._table, header = kernel.table(HEADER + len(spec.tensors))
        self._length, *self._rows = header[:3]
        self._depths, self._hints = header[3:HEADER], header[HEADER:]
        self._continues = kernel.continues_sums()

    def build(self) -> Kernel:
        kernel, count = self._kernel, len(self._spec.tensors)
        tensors = [kernel.tensor(position) for position in range(count)]
        start, stop = self._rows
        # A band takes one row from each part of the list. Neighbours would share a page, and the
        # processor's prefetcher could not follow them.
        part = kernel.let((stop - start) // self._spec.band)
        with kernel.loop(start + part, start, count, hint="row") as row:
            if self._spec.walks[-1] == CONSTANT:
                self._sum_runs(tensors, [row + n * part for n in range(self._spec.band)])
            else:
                *inputs, output = self._moved(tensors, row)
                for places, mask in self._strips(word(0), self._length):
                    for place, total in zip(places, self._vectors(inputs, places, mask)):
                        self._write(output, place, total, mask)
        return kernel.finished("nest")

    def _strips(self, start: Value, stop: Value) -> Iterator[tuple[list[Value], Value | None]]:
        """Runs the caller's body in a loop over whole vectors, and again in one over the rest."""
        kernel, lanes = self._kernel, self._spec.lanes
        width = lanes * self._spec.unroll
        whole = kernel.let(stop & -width) if width else start
        if width:
            with kernel.loop(whole, start, width, hint="place") as place:
                yield [place + ahead for ahead in range(0, width, lanes)], None
        with kernel.loop(stop, whole, lanes, hint="place") as place:
            yield [place], kernel.let(first_lanes(stop - place, lanes))

    def _at_each_depth(self, totals: list[Number]) -> Iterator[tuple[Value, list[Number]]]:
        """Runs the caller's body on each entry of the depths, with the totals that it adds to."""
        kernel, count = self._kernel, len(self._spec.tensors) - 1
        piece = PIECE_DEPTHS * count if self._spec.folds_depth else None
        for start, stop, sums in self._in_pieces(totals, self._depths[0], self._depths[1], piece):
            with kernel.loop(stop, start, count) as depth:
                yield depth, sums

    def _in_pieces(
        self, totals: list[Number], start: Value, stop: Value, length: int | None
    ) -> Iterator[tuple[Value, Value, list[Number]]]:
        """Has the caller sum each piece of a range from zero, and adds that to the totals."""
        if length is None:
            yield start, stop, totals
            return
        kernel, arithmetic = self._kernel, self._arithmetic
        with kernel.loop(stop, start, length) as first:
            last = kernel.let(first + length)
            pieces = [arithmetic.new_running_total(self._spec.lanes) for _ in totals]
            yield first, select(last < stop, last, stop), pieces
            for total, piece in zip(totals, pieces):
                arithmetic.update(total, arithmetic.reduce(total, piece))

    def _vectors(
        self, inputs: list[Buffer], places: list[Value], mask: Value | None
    ) -> list[Number]:
        arithmetic, lanes = self._arithmetic, self._spec.lanes
        if not inputs:
            return [arithmetic.identity(lanes) for _ in places]
        if not self._spec.has_depth:
            return [arithmetic.combine(self._terms(inputs, place, mask)) for place in places]
        totals = [arithmetic.new_running_total(lanes) for _ in places]
        for depth, sums in self._at_each_depth(totals):
            moved = self._moved(inputs, depth)
            for total, place in zip(sums, places):
                arithmetic.accumulate(total, self._terms(moved, place, mask))
        return list(map(arithmetic.settled, totals))

    def _sum_runs(self, tensors: list[Buffer], entries: list[Value]) -> None:
        """For a band of rows. They share the loops, and the loads of an input that they share."""
        kernel, arithmetic, spec = self._kernel, self._arithmetic, self._spec
        rows = [self._moved(tensors, entry) for entry in entries]
        each = max(spec.unroll, 1)
        totals = [arithmetic.new_running_total(spec.lanes) for _ in range(spec.band * each)]
        piece = PIECE_VECTORS * spec.lanes if spec.folds else None
        for depth, sums in self._at_each_depth(totals):
            moved = [self._moved(row[:-1], depth) for row in rows]
            for start, stop, pieces in self._in_pieces(sums, word(0), self._length, piece):
                self._add_runs(pieces, moved, start, stop)
        results = [
            self._across(functools.reduce(arithmetic.reduce, totals[n :: spec.band]))
            for n in range(spec.band)
        ]
        self._write(rows[0][-1], word(0), results[0], None)
        for entry, row, result in zip(entries[1:], rows[1:], results[1:]):
            before, own = (kernel.load(self._table, entry + n - 1) for n in (0, len(tensors)))
            with kernel.when(own.differs(before)):  # the padding must not be added again
                self._write(row[-1], word(0), result, None)

    def _across(self, total: Number) -> Number:
        """The reduction of all lanes."""
        lanes = self._spec.lanes
        while lanes > 1:
            total, lanes = numbers.hold(self._kernel, total), lanes // 2
            low, high = (
                tuple(shuffle(x, x, range(i, i + lanes)) for x in total) for i in (0, lanes)
            )
            total = self._arithmetic.reduce(low, high)
        return numbers.hold(self._kernel, self._arithmetic.settled(total))

    def _add_runs(
        self, totals: list[Number], rows: list[list[Buffer]], start: Value, stop: Value
    ) -> None:
        arithmetic = self._arithmetic
        for places, mask in self._strips(start, self._kernel.let(stop)):
            for number, place in enumerate(places):
                shared = {n: self._term(n, rows[0][n], place, mask) for n in self._spec.shared}
                for inputs, total in zip(rows, totals[number * len(rows) :]):
                    terms = [
                        shared.get(n) or self._term(n, base, place, mask)
                        for n, base in enumerate(inputs)
                    ]
                    new = arithmetic.with_terms(total, terms)
                    kept = new if mask is None else numbers.choose(mask, new, total)
                    arithmetic.update(total, kept)

    def _terms(self, inputs: list[Buffer], place: Value, mask: Value | None) -> list[Number]:
        return [self._term(position, base, place, mask) for position, base in enumerate(inputs)]

    def _term(self, position: int, base: Buffer, place: Value, mask: Value | None) -> Number:
        stored = self._read(position, base, place, mask)
        term = self._arithmetic.term(self._spec.tensors[position], stored)
        return tuple(as_value(x, x.type.times(self._spec.lanes)) for x in term)

    def _read(self, position: int, base: Buffer, place: Value, mask: Value | None) -> Number:
        walk, dtype = self._spec.walks[position], self._spec.tensors[position].dtype
        if walk == SCATTERED:
            each = [x.read(0) for x in self._scattered(position, base, place)]
            return tuple(map(pack, zip(*each)))
        elements = self._kernel.elements(base, 0, dtype)
        self._prefetch(position, base, place)
        if walk > CONTIGUOUS:
            # LLVM splits a masked load of any other length into single elements.
            lanes = power_above(walk) * self._spec.lanes
            mask = self._kernel.let(first_lanes((self._length - place - 1) * walk + 1, lanes))
            spread = numbers.hold(self._kernel, elements.read(place * walk, lanes, mask))
            wanted = range(0, walk * self._spec.lanes, walk)
            return tuple(shuffle(part, part, wanted) for part in spread)
        return (
            elements.read(0) if walk == CONSTANT else elements.read(place, self._spec.lanes, mask)
        )

    def _write(self, base: Buffer, place: Value, total: Number, mask: Value | None) -> None:
        kernel, arithmetic, spec = self._kernel, self._arithmetic, self._spec
        output, walk = spec.tensors[-1], spec.walks[-1]
        if spec.has_depth and output.is_plain and output.dtype == spec.formula.dtype:
            total = tuple(map(kernel.variable, total))
            with kernel.when(self._continues):
                arithmetic.update(
                    total, arithmetic.reduce(self._read(-1, base, place, mask), total)
                )
        old = None if output.scale is None else self._read(-1, base, place, mask)
        result = numbers.hold(kernel, arithmetic.finish(output, total, old))
        if spec.writes_strips:
            kernel.elements(base, place * self._hints[-1], output.dtype).write(0, result, mask)
            return
        if walk != SCATTERED:
            self._prefetch(-1, base, place)
            kernel.elements(base, 0, output.dtype).write(
                place if walk == CONTIGUOUS else 0, result, mask
            )
            return
        # Backwards, so that the last valid lane overwrites the padding that shares its place.
        for lane, elements in reversed(list(enumerate(self._scattered(-1, base, place)))):
            elements.write(0, tuple(part.lane(lane) for part in result))

    def _prefetch(self, position: int, base: Buffer, place: Value) -> None:
        if self._spec.walks[position] >= CONTIGUOUS:
            itemsize = self._spec.tensors[position].dtype.itemsize * self._spec.walks[position]
            ahead = self._kernel.advance(base, self._hints[position])
            for line in range(0, self._spec.lanes * itemsize, LINE_BYTES):
                self._kernel.prefetch(ahead, place * itemsize + line)

    def _scattered(self, position: int, base: Buffer, place: Value) -> list[numbers.Elements]:
        kernel, dtype = self._kernel, self._spec.tensors[position].dtype
        offsets = kernel.advance(self._table, self._hints[position] + place)
        return [kernel.elements(base, x, dtype) for x in kernel.words(offsets, self._spec.lanes)]

    def _moved(self, tensors: Sequence[Buffer], entry: Value) -> list[Buffer]:
        offsets = self._kernel.words(self._kernel.advance(self._table, entry), len(tensors))
        return list(map(self._kernel.advance, tensors, offsets))
