"""Copies a tile whose source and target are contiguous along different runs.

A microtile is read as vectors along the source's run, turned in registers, and written as vectors
along the target's. The table starts with `HEADER` words: each run's length, and where these are:
    offsets in the target of the source's run, and the reverse, padded to whole microtiles
    rows, with an offset in the source and one in the target
The last three words say where the rows end, and how many bytes ahead to prefetch in each tensor.
For a target in strips, the last gives the bytes from one vector to the next, for each lane.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from tensoralg.kernels import numbers
from tensoralg.kernels.cpu.vectors import HostBuilder, first_lanes
from tensoralg.kernels.ir import Builder, Kernel
from tensoralg.kernels.values import Value, shuffle
from tensoralg.planning.steps import Access, Formula

HEADER = 8


@dataclass(frozen=True)
class TransposeKernel:
    formula: Formula
    source: Access  # without modes
    target: Access
    source_lanes: int
    target_lanes: int
    writes_strips: bool = False

    def build(self) -> Kernel:
        kernel = HostBuilder()
        arithmetic = kernel.arithmetic(self.formula)
        table, header = kernel.table(HEADER)
        source_length, target_length, in_target, in_source, rows, rows_end = header[:6]
        source_ahead, target_ahead = header[6:]
        step = target_ahead if self.writes_strips else self.target.dtype.itemsize
        with kernel.loop(rows_end, rows, 2, hint="row") as row:
            offsets = kernel.words(kernel.advance(table, row), 2)
            source, target = (kernel.advance(kernel.tensor(i), x) for i, x in enumerate(offsets))
            with (
                kernel.loop(source_length, 0, self.source_lanes) as across,
                kernel.loop(target_length, 0, self.target_lanes) as down,
            ):
                remaining = kernel.let(source_length - across)
                mask = kernel.let(first_lanes(remaining, self.source_lanes))
                base = kernel.advance(source, across * self.source.dtype.itemsize)
                terms = []
                for offset in kernel.words(
                    kernel.advance(table, in_source + down), self.target_lanes
                ):
                    kernel.prefetch(base, offset + source_ahead, level=2)
                    stored = kernel.elements(base, offset, self.source.dtype).read(
                        0, self.source_lanes, mask
                    )
                    terms.append(arithmetic.term(self.source, stored))
                turned = zip(*[_transposed(kernel, part) for part in zip(*terms)])
                mask = kernel.let(first_lanes(target_length - down, self.target_lanes))
                base = kernel.advance(target, down * step)
                places = kernel.advance(table, in_target + across)
                for lane, vector in enumerate([numbers.hold(kernel, x) for x in turned]):
                    with kernel.when(remaining > lane):
                        offset = kernel.load(places, lane)
                        if not self.writes_strips:
                            kernel.prefetch(base, offset + target_ahead, level=2)
                        elements = kernel.elements(base, offset, self.target.dtype)
                        arithmetic.write_result(self.target, elements, 0, vector, mask)
        return kernel.finished("transpose")


def joined(kernel: Builder, rows: Sequence[Value], count: int) -> list[Value]:
    """The rows laid end to end, as this many vectors."""
    vectors = list(rows)
    while len(vectors) > count:
        both = range(2 * vectors[0].type.lanes)
        vectors = [kernel.let(shuffle(*x, both)) for x in zip(vectors[::2], vectors[1::2])]
    return vectors


def halves(kernel: Builder, vectors: Sequence[Value]) -> tuple[list[Value], list[Value]]:
    """The even lanes of the vectors laid end to end, and the odd ones."""
    pairs, stop = list(zip(vectors[::2], vectors[1::2])), 2 * vectors[0].type.lanes
    even, odd = (
        [kernel.let(shuffle(*x, range(first, stop, 2))) for x in pairs] for first in (0, 1)
    )
    return even, odd


def _transposed(kernel: Builder, rows: Sequence[Value]) -> list[Value]:
    """The columns of a matrix whose sides are powers of two."""
    height, width = len(rows), rows[0].type.lanes
    vectors = joined(kernel, rows, width)
    if width <= height:
        for _ in range(width.bit_length() - 1):
            even, odd = halves(kernel, vectors)
            vectors = even + odd
        return vectors
    zipped = [lane + side * width for lane in range(width) for side in (0, 1)]
    for _ in range(height.bit_length() - 1):
        vectors = [
            kernel.let(shuffle(*pair, half))
            for pair in zip(vectors, vectors[height // 2 :])
            for half in (zipped[:width], zipped[width:])
        ]
    return [shuffle(x, x, range(i, i + height)) for x in vectors for i in range(0, width, height)]
