"""Cuts a step's modes into tiles that fit a core's caches and are enough for all threads."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from tensoralg.engines.cpu import processor
from tensoralg.engines.cpu.fitted import Avx2
from tensoralg.engines.cpu.generated.calls import BAND_ROWS, grouped
from tensoralg.engines.cpu.generated.products import Lanes
from tensoralg.engines.cpu.generated.views import Extents, View, modes_of, size
from tensoralg.kernels.cpu.words import LINE_BYTES
from tensoralg.planning.rounding import ceil_div, round_up
from tensoralg.planning.sizes import is_fixed
from tensoralg.planning.steps import Modes

# What a tile keeps in the second cache. This, the depths and the share for a product's
# columns come from scans over the shipped workloads, on two Zen 5 cores with 1 MiB each.
PANEL_BYTES = 2**19
_PANEL_PER_DEPTH = 1170  # a product's tile is at most about 450 terms deep
_NEST_DEPTH = 96  # for accuracy too, as far as tiles stay large
_STREAMS = 8  # rows that are summed side by side; the processor's prefetcher follows no more
_PREFETCHED_STREAMS = 16  # the same where the kernel prefetches them
_MICROTILE_ROWS = 12  # most microtiles divide it
_DEPTH_OF_A_WRITE = 96  # terms that take as long as a store to a line that another tile shares
_MANY_TILES = 8  # for each core; a short last one then does not matter


@dataclass(frozen=True)
class Demands:
    """What a tile depends on beside the tensors. All sizes shrink with the panel's."""

    lanes: int
    dtype: np.dtype  # the compute type
    cores: int
    tasks: int  # as many as are worth having
    stream_bytes: int  # the room for what a tile reads once, which need not stay in the cache
    is_avx2: bool

    @property
    def panel_bytes(self) -> int:
        """The room for what it reads again and again."""
        return self.stream_bytes // (Avx2.PANEL_DIVISOR if self.is_avx2 else 1)

    @property
    def most_depth(self) -> int:
        return self.panel_bytes // (Avx2.PANEL_PER_DEPTH if self.is_avx2 else _PANEL_PER_DEPTH)

    @property
    def itemsize(self) -> int:
        return self.dtype.itemsize

    @property
    def first_cache_bytes(self) -> int:
        return self.panel_bytes // 16

    @property
    def chunk_bytes(self) -> int:
        """The least that is read in one place, where the layout allows."""
        return max(self.stream_bytes // 2048, 32)

    @property
    def depth(self) -> int:
        """That of a large product's tile: about 200 for doubles, and 440 for singles."""
        return max(self.panel_bytes // (2600 if self.itemsize >= 8 else 1200), 8)

    @property
    def most_rows(self) -> int:
        """This bounds the tables."""
        return max(self.panel_bytes // 256, 24)


class Tile(dict[int, int]):
    """The extent of each mode in a tile. It starts as one point, and grows."""

    def __init__(self, extents: Extents) -> None:
        super().__init__(dict.fromkeys(extents, 1))
        self.extents = extents
        self.granules: dict[int, int] = {}  # the multiples that suit a mode's microtiles or vectors

    def count(self, modes: Iterable[int]) -> int:
        """The number of tiles along some modes."""
        count = 1
        for mode in modes:
            count *= -(-self.extents[mode] // self[mode])
        return count

    def resized(self, extents: Extents, summed: Modes, cores: int) -> "Tile":
        """For a family. A whole mode stays whole, and a few tiles stay even for the threads."""
        tile = Tile(extents)
        for mode, side in self.items():
            extent, count = extents[mode], self.count([mode])
            if count == 1:
                tile[mode] = extent
            elif side == 1 or is_fixed(extent) or count > _MANY_TILES * cores:
                tile[mode] = side
            else:
                parts = ceil_div(extent, side + side // (4 * count)) if mode in summed else count
                granule = math.gcd(side, self.granules.get(mode, 1))
                tile[mode] = round_up(ceil_div(extent, parts), granule)
        return tile

    def grow(self, modes: Sequence[int], room: int, granule: int = 1) -> None:
        """Take modes in turn, until they have about `room` points."""
        points = size(modes, self)
        for mode in modes:
            others = points // self[mode]
            self[mode] = max(self[mode], _even_part(self.extents[mode], room // others, granule))
            self.granules[mode] = granule
            if self[mode] < self.extents[mode]:
                return
            points = others * self[mode]
            granule = max(1, granule // self[mode])

    def shrink(self, modes: Sequence[int], granule: int) -> bool:
        """Cut the slowest of these modes that is long enough into more parts, if there is one."""
        for position in reversed(range(len(modes))):
            mode, extent = modes[position], self.extents[modes[position]]
            unit = ceil_div(granule, size(modes[:position], self))
            if self[mode] > unit:
                parts = ceil_div(extent, self[mode])
                part = round_up(ceil_div(extent, parts + 1 + parts // 8), unit)
                self[mode] = min(part, round_up(self[mode], unit) - unit)
                self.granules[mode] = unit
                return True
        return False

    def grow_chunk(self, view: View, nbytes: int, lanes: int) -> None:
        """Take a view's fastest modes, until it is touched this many bytes at a time."""
        wanted = nbytes // view.dtype.itemsize
        for mode in view.strides:
            self[mode] = max(self[mode], _even_part(self.extents[mode], wanted, lanes))
            self.granules[mode] = lanes
            wanted, lanes = wanted // self[mode], max(1, lanes // self[mode])
            if wanted < 2 or self[mode] < self.extents[mode]:
                return


def _even_part(extent: int, room: int, granule: int) -> int:
    if extent <= room + room // 4:
        return extent
    part = ceil_div(extent, ceil_div(extent, max(room, 1)))
    return min(extent, round_up(part, granule)) if room >= granule else part


def _large(views: Iterable[View], extents: Extents) -> list[View]:
    ranked = sorted(views, key=lambda view: -view.nbytes(extents))
    return [x for x in ranked if x is ranked[0] or x.nbytes(extents) > 2**15]


def nest_tile(views: Sequence[View], extents: Extents, run: Modes, demands: Demands) -> Tile:
    tile, large, output = Tile(extents), _large(views, extents), views[-1]
    modes = modes_of([*large, *views], extents)
    room = min(
        demands.stream_bytes // 4 // demands.itemsize,
        ceil_div(size(modes, extents), demands.tasks),
    )
    summed = [mode for mode in modes if mode not in output.strides]
    is_even = all(x.follows(run, extents) or not x.moves_along(run) for x in large)
    if summed and is_even and output.moves_along(run) and large[0].streams(run, extents):
        streams = _PREFETCHED_STREAMS if processor.is_zen5() else _STREAMS
        tile.grow(summed, streams)
        tile.grow(run, room // streams, demands.lanes)
        tile.grow([mode for mode in modes if mode not in summed], room // streams, demands.lanes)
        return tile
    tile.grow(run, 4 * demands.lanes, demands.lanes)
    if not output.moves_along(run):
        tile.grow([mode for mode in modes if mode in output.strides], BAND_ROWS, BAND_ROWS)
    nbytes = 64
    while nbytes <= 2**13:
        for view in large:
            if size(modes, tile) * 2 <= room:
                tile.grow_chunk(view, nbytes, demands.lanes)
        nbytes *= 2
    tile.grow(summed, 16)
    tile.grow(modes, room, demands.lanes)
    if demands.dtype.kind in "fc" and set(run).isdisjoint(summed):  # each lane adds term by term
        while size(summed, tile) > _NEST_DEPTH and size(modes, tile) > room // 4:
            tile.shrink(summed, 1)
    return tile


def product_tile(views: Sequence[View], extents: Extents, lanes: Lanes, demands: Demands) -> Tile:
    first, second, output = views
    left, right = (second, first) if lanes.swaps else (first, second)
    batch, rows, columns, depth = grouped(left, right, output, extents, lanes.run)
    tile, width, panel = Tile(extents), demands.lanes, demands.panel_bytes
    is_square = left.moves_along(lanes.run)
    (batch if is_square else columns)[:0] = lanes.run
    large = _large(views, extents)
    for view in large:
        is_minor = view.size(extents) * 8 < large[0].size(extents)
        tile.grow_chunk(view, LINE_BYTES if is_minor or is_square else demands.chunk_bytes, width)
    if is_square:
        tile.grow(batch, width, width)

    cell = demands.itemsize * size(batch, tile)
    tall, wide = size(rows, extents), size(columns, extents)
    # Each tile of the depth reads and writes the output, which costs more in short pieces.
    least = demands.depth * (2 if size(output.run(extents, lanes.run), extents) < 4 * width else 1)
    deep = min(max(least, panel // 4 // cell // max(tall, wide)), demands.most_depth)
    tile.grow(depth, min(deep, demands.depth // 2) if is_square and wide > 32 else deep)
    while size(depth, tile) > 3 * demands.most_depth // 2 and tile.shrink(depth, 1):
        pass
    strip = cell * size(depth, tile)
    wide = min(
        wide,
        max(panel * 3 // 4 // strip, 4 if is_square else 4 * width),
        2 * demands.most_rows,
    )
    tall = min(tall, max(4 * panel // strip, 12), demands.most_rows)
    is_packed_once = tile.count(depth) == 1 and wide == size(columns, extents)
    if is_packed_once and not set(depth).intersection(left.run(extents)[:1]):
        # Packed rows should stay in the cache.
        tall = min(tall, max(panel // 2 // strip, _MICROTILE_ROWS))
    if not output.follows(lanes.run, extents) or not output.is_bare(demands.dtype):
        while tall * wide > max(panel // 2 // cell, 256):
            tall, wide = (ceil_div(tall, 2), wide) if tall > wide else (tall, ceil_div(wide, 2))
    sides = ((rows, _MICROTILE_ROWS), (columns, 1 if is_square else 4 * width))
    for (modes, granule), room in zip(sides, (tall, wide)):
        tile.grow(modes, room, granule)
    kept = [*batch, *rows, *columns]
    _spread(tile, sides, kept, depth, output, demands)

    is_staged = any(x.moves_along(lanes.run) and not x.follows(lanes.run, extents) for x in views)
    room = demands.first_cache_bytes if is_staged else panel // 2
    room = min(room // sum([x.nbytes(tile) for x in views]), tile.count(kept) // demands.tasks)
    tile.grow(batch, room * size(batch, tile), width if is_square else 1)
    return tile


def _spread(
    tile: Tile,
    sides: Sequence[tuple[list[int], int]],
    kept: list[int],
    depth: list[int],
    output: View,
    demands: Demands,
) -> None:
    """Cut the rows or the columns until the threads have even shares, or can share the depth."""
    cores, sweeps = demands.cores, tile.count(depth)
    # Where sums are short, it matters more that each tile's output lies in few pieces.
    bias = 1 + _DEPTH_OF_A_WRITE // size(depth, tile)
    while (tasks := tile.count(kept)) < demands.tasks:
        evenness = size(kept, tile.extents) / size(kept, tile) / round_up(tasks, cores)
        is_enough = evenness > 0.93 or tasks > 4 * cores or (sweeps >= 2 * cores and tasks < cores)
        # Each cut of the rows packs the other factor again, unless it stays packed for them all.
        least = demands.most_rows // (8 if sweeps > 1 else 32) if is_enough else 0
        tall, wide = [size(modes, tile) for modes, _ in sides]
        uncut = [m for m in output.strides if tile[m] > 1 and m in (*sides[0][0], *sides[1][0])]
        lean = bias if uncut and uncut[-1] in sides[0][0] else 1 / bias
        ranked = sides if lean * tall > 2 * wide else sides[::-1]
        for modes, granule in ranked[: 1 if is_enough and bias > 2 else 2]:
            if size(modes, tile) >= 2 * least and tile.shrink(modes, granule):
                break
        else:
            return


def chain_tile(
    views: Sequence[View], extents: Extents, modes: Sequence[int], nbytes: int, demands: Demands
) -> Tile | None:
    """Cut `modes` in turn until all that differs between tiles takes `nbytes`, if that can be."""
    least, tile = Tile(extents), Tile(extents)
    for view in _large([x for x in views if not x.is_temporary], extents):
        least.grow_chunk(view, demands.chunk_bytes, demands.lanes)
    tile.update(extents)
    nbytes = min(nbytes, sum([view.nbytes(extents) for view in views]) // demands.tasks)
    for mode in modes:
        varying = sum([view.nbytes(tile) for view in views if mode in view.strides])
        room = extents[mode] * nbytes // varying
        floor = (
            demands.lanes
            if extents[mode] >= 64 * demands.lanes
            and varying < extents[mode] * demands.panel_bytes // demands.lanes
            else 1
        )
        tile[mode] = max(least[mode], _even_part(extents[mode], max(room, floor), demands.lanes))
        tile.granules[mode] = demands.lanes
        if (
            room >= tile[mode] * 0.75
            or sum([view.nbytes(tile) for view in views]) <= demands.panel_bytes
        ):
            break
    return tile if sum([view.nbytes(tile) for view in views]) <= 3 * demands.panel_bytes else None
