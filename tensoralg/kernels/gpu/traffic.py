"""The time that blocks spend moving their boxes, and the sizes of box worth trying."""

from collections.abc import Sequence
from math import prod

from tensoralg.caching import memoize
from tensoralg.kernels.gpu.boxes import Box
from tensoralg.kernels.gpu.hardware import Hardware
from tensoralg.kernels.indexing import ceil_div, round_up
from tensoralg.planning.steps import Access

_SECTOR = 32  # bytes; the least that memory delivers
_RUN_OVERHEAD = 20  # bytes' worth of time lost on each separate run of addresses
CACHE_SPEEDUP = 1.7  # of the L2 cache over device memory


@memoize(1024)
def side_ladder(extent: int) -> tuple[int, ...]:
    """Sides near each power of two that waste little at the ragged edge.

    >>> side_ladder(72)
    (1, 2, 4, 8, 16, 24, 36, 72)
    """
    sides = set()
    for bit in range(min(extent.bit_length(), 15) + 1):
        count = ceil_div(extent, 1 << bit)
        sides.add(1 << bit if count > 8 else even_side(extent, 1 << bit))
    return tuple(sorted(sides))


def even_side(extent: int, most: int) -> int:
    """The side of at most `most` that cuts `extent` into the fewest and most even boxes."""
    side = ceil_div(extent, ceil_div(extent, most))
    return side if side in (extent, most) or most < 16 else min(round_up(side, 4), most)


class Stream:
    """One tensor, as the boxes of a kernel read or write it."""

    def __init__(self, tensor: Access) -> None:
        self.modes, self.itemsize, self.nbytes = tensor.modes, tensor.dtype.itemsize, tensor.nbytes
        self.fastest_first = tensor.memory_order()[::-1]
        self._strides = [abs(tensor.stride(mode)) for mode in self.fastest_first]
        # Gaps shorter than a sector are fetched along with the elements.
        gap = self._strides[0] if self._strides else 1
        self._pitch = gap if 0 < gap * self.itemsize <= _SECTOR else 1

    def box_bytes(self, box: Box) -> int:
        return prod([box[mode] for mode in self.modes]) * self.itemsize

    def run_bytes(self, box: Box) -> int:
        """The length of a run of consecutive addresses in one box."""
        run = self._pitch
        for mode, stride in zip(self.fastest_first, self._strides):
            if stride != run:
                break
            run *= box[mode]
        return run * self.itemsize

    def waste(self, box: Box) -> float:
        run = self.run_bytes(box)
        return self._pitch * (max(run, _SECTOR) + _RUN_OVERHEAD) / run


def traffic_seconds(
    streams: Sequence[Stream],
    box: Box,
    extents: Box,
    hardware: Hardware,
    visits: Sequence[int] = (),
) -> float:
    """A tensor is fetched again for each box along the modes that it lacks, unless `visits` says."""
    counts = {mode: ceil_div(extent, box[mode]) for mode, extent in extents.items()}
    from_memory = from_cache = 0.0
    for position, stream in enumerate(streams):
        again = (
            visits[position]
            if visits
            else prod([n for m, n in counts.items() if m not in stream.modes])
        )
        nbytes = stream.nbytes * stream.waste(box)
        from_memory += nbytes
        from_cache += nbytes * again
    return max(from_memory, from_cache / CACHE_SPEEDUP) / hardware.bytes_per_second
