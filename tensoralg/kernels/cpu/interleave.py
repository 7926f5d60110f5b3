"""Copies between a few planes and records that hold one element of each, such as pixels.

The records lie side by side, so both sides move as whole vectors. The table is that of
``transpose.py``, one of whose runs is then the record.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from tensoralg.kernels.cpu.transpose import HEADER
from tensoralg.kernels.cpu.vectors import HostBuilder, first_lanes, word
from tensoralg.kernels.ir import Builder, Kernel
from tensoralg.kernels.values import Value, select, shuffle
from tensoralg.planning.steps import Access, Formula

MOST_PLANES = 7
_BYTES_AHEAD = 1024


@dataclass(frozen=True)
class InterleaveKernel:
    formula: Formula
    source: Access  # without modes
    target: Access
    planes: int
    lanes: int
    writes_records: bool

    def build(self) -> Kernel:
        kernel, planes, lanes = HostBuilder(), self.planes, self.lanes
        arithmetic = kernel.arithmetic(self.formula)
        table, header = kernel.table(HEADER)
        length, planes_at = (header[0], header[3]) if self.writes_records else header[1:3]
        starts = kernel.words(kernel.advance(table, planes_at), planes)
        # For each element that is written, its place among those that were read.
        places = range(planes * lanes)
        if self.writes_records:
            order = [place % planes * lanes + place // planes for place in places]
        else:
            order = [place % lanes * planes + place // lanes for place in places]

        with kernel.loop(header[5], header[4], 2, hint="row") as row:
            offsets = kernel.words(kernel.advance(table, row), 2)
            source, target = (kernel.advance(kernel.tensor(i), x) for i, x in enumerate(offsets))
            with kernel.loop(length, 0, lanes, hint="record") as record:
                mask = kernel.let(first_lanes(length - record, lanes))
                in_planes = [(start, record, mask) for start in starts]
                in_records = []
                for first in range(0, planes * lanes, lanes):
                    left = kernel.let((length - record) * planes - first)
                    mask = kernel.let(first_lanes(select(left < 0, 0, left), lanes))
                    in_records.append((word(0), record * planes + first, mask))
                reads, writes = (in_planes, in_records)[:: 1 if self.writes_records else -1]
                terms = []
                for start, index, mask in reads:
                    kernel.prefetch(
                        source, start + index * self.source.dtype.itemsize + _BYTES_AHEAD
                    )
                    stored = kernel.elements(source, start, self.source.dtype).read(
                        index, lanes, mask
                    )
                    terms.append(arithmetic.term(self.source, stored))
                for number, (start, index, mask) in enumerate(writes):
                    wanted = order[number * lanes : (number + 1) * lanes]
                    vector = tuple(_picked(kernel, part, wanted) for part in zip(*terms))
                    elements = kernel.elements(target, start, self.target.dtype)
                    arithmetic.write_result(self.target, elements, index, vector, mask)
        return kernel.finished("interleave")


def _picked(kernel: Builder, vectors: Sequence[Value], places: Sequence[int]) -> Value:
    """The lanes at these places of the vectors laid end to end. Each shuffle adds one vector's."""
    lanes, result = len(places), vectors[0]
    held = [place % lanes for place in places]
    for number, vector in enumerate(vectors[1:], start=1):
        order = [lanes + x % lanes if x // lanes == number else own for x, own in zip(places, held)]
        result, held = kernel.let(shuffle(result, vector, order)), list(range(lanes))
    return result
