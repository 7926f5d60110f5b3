"""Grouped products and copies on the current GPU, in one to three launches."""

import itertools
from collections.abc import Callable, Sequence

import cupy
import numpy as np

from tensoralg.arrays import captures
from tensoralg.arrays.protocols import Array
from tensoralg.caching import KERNELS
from tensoralg.engines.cuda import routes
from tensoralg.engines.cuda.device import hardware_of
from tensoralg.engines.cuda.launcher import Launcher
from tensoralg.engines.grouped import Copies, Launch, Products, ranges, sizes_of
from tensoralg.kernels.gpu.arguments import Arguments
from tensoralg.kernels.gpu.intrinsics import WARP
from tensoralg.kernels.grouped import gpu
from tensoralg.kernels.grouped.words import PAIR_BITS
from tensoralg.kernels.ir import KernelSpec
from tensoralg.planning.rounding import ceil_div, power_below

# Tiles suit a block with this many rows, columns, and terms in a product.
_LEAST_SIDE, _LEAST_TERMS = 6, 1024
_BLOCKS_PER_MULTIPROCESSOR = 4
# A tile of 64 takes this many times as long as one of 32.
_LARGE_TILE_COST = 2.6
# A second launch waits for the first, so small blocks join the tiles unless they outnumber them so.
_TILES_PER_LAUNCH = 5
# A way has at least this many terms of each sum: in a tile, and for one thread.
_TILE_WAY_TERMS, _THREAD_WAY_TERMS = 256, 16
_MOST_PARTIAL_ELEMENTS = 2**22


@KERNELS.memoize(2000)
def _launcher(spec: KernelSpec, addresses: int, words: int, device: int) -> Launcher:
    target = routes.Target(device, hardware_of(device), None)
    return Launcher(spec, _Words(addresses, 0), f"{words - addresses}q", np.dtype("q"), 0, target)


class _Words(Arguments):
    """Words follow the addresses without a gap."""

    @property
    def scalars_at(self) -> int:
        return 8 * self.addresses


def _uploaded(tables: Sequence[np.ndarray]) -> tuple[Array, list[int]]:
    """One array with them all, and the address of each."""
    memory = cupy.asarray(np.concatenate(tables, axis=None))
    sizes = [table.nbytes for table in tables[:-1]]
    return memory, [*itertools.accumulate(sizes, initial=memory.data.ptr)]


def _starter(launches: Sequence[routes.Launch], tables: Array, stream: int) -> Callable[..., None]:
    """Takes the tensors' addresses. A graph that captures it keeps the kernels and tables alive."""
    needed = launches, tables

    def start(*addresses: int) -> None:
        if stream and cupy.cuda.runtime.streamIsCapturing(stream):
            captures.keep(needed)
        for launch in launches:
            launch(addresses, 0, (), stream)

    return start


def copies_launch(copies: Copies, dtype: str, device: int, stream: int) -> Launch:
    memory, [table] = _uploaded([copies.table])
    launcher = _launcher(gpu.GroupedCopies(dtype), 2, gpu.COPY_WORD_COUNT, device)
    grid = ceil_div(copies.size, gpu.THREADS), gpu.THREADS, 0
    start = _starter([launcher(*grid, table, *copies.table.shape, copies.size)[0]], memory, stream)
    return Launch(lambda source, target: start(source.data.ptr, target.data.ptr), memory.nbytes)


def products_launch(products: Products, dtype: np.dtype, device: int, stream: int) -> Launch:
    """It may write anything to the blocks of the output that are not among these products."""
    hardware, size = hardware_of(device), products.size
    wanted = hardware.multiprocessors * _BLOCKS_PER_MULTIPROCESSOR
    batch, rows, columns = products.sides()
    counts, depths = products.counts(), products.depths
    is_tiled = np.minimum(rows, columns) >= _LEAST_SIDE
    is_tiled &= rows * columns * depths >= _LEAST_TERMS * counts
    small, large = (batch * (-rows // side) * (-columns // side) for side in (32, 64))
    if is_tiled.any() and small.sum() <= wanted + _TILES_PER_LAUNCH * small[is_tiled].sum():
        is_tiled[:] = True
    tiled, others = is_tiled.nonzero()[0], (~is_tiled).nonzero()[0]
    tables = [products.step.words, *products.records, products.pairs, products.starts]
    elements = tiles = 0
    if len(tiled):
        tiled = tiled[np.argsort(-depths[tiled], kind="stable")]  # the longest start first
        small, large, own = small[tiled], large[tiled], depths[tiled]
        is_large = large.sum() >= wanted // 2 and _LARGE_TILE_COST * (large @ own) < small @ own
        numbers = large if is_large else small
        tables.append(tiled.repeat(numbers) + (ranges(0, numbers) << PAIR_BITS))
        tiles = len(tables[-1])
    if len(others):
        sizes = sizes_of(products.records[2])[others]
        ends = sizes.cumsum()
        tables.append(np.stack([ends - sizes, others], 1))
        elements = int(ends[-1])

    longest = int(depths.argmax())
    terms, count = float(depths[longest]), int(counts[longest])
    team = _power_of_two(min(wanted * 4 * gpu.THREADS / max(elements, 1), terms / 4, WARP))
    blocks = tiles + ceil_div(elements * team, gpu.THREADS)
    least = _TILE_WAY_TERMS if tiles else _THREAD_WAY_TERMS * team
    busy = tiles + elements * team / gpu.THREADS  # less than `blocks` if the result is tiny
    parts = _power_of_two(min(wanted / busy, terms / least, _MOST_PARTIAL_ELEMENTS / size))

    memory, addresses = _uploaded(tables)
    launches = []

    def add(spec: KernelSpec, blocks: int, shared_bytes: int, *words: int, team: int = 1) -> None:
        ways = parts * team
        across = _power_of_two(min(count, parts if terms / count >= team else ways))
        launcher = _launcher(spec, 3, gpu.WORD_COUNT, device)
        shares = size, across, ways // across, team
        grid = blocks * parts, gpu.THREADS, shared_bytes
        launches.append(launcher(*grid, *addresses[:6], *words, *shares)[0])

    if tiles:
        has_tensor_cores = dtype.char in "dD" and hardware.capability in (90, 100)
        spec = gpu.GroupedTiles(dtype.name, 64 if is_large else 32, has_tensor_cores)
        add(spec, tiles, spec.shared_bytes, addresses[6], tiles, 0)
    if elements:
        words = addresses[-1], len(others), elements
        add(gpu.GroupedElements(dtype.name), blocks - tiles, 0, *words, team=team)

    start = _starter(launches, memory, stream)

    def run(a: Array, b: Array, out: Array) -> None:
        target = out if parts == 1 else cupy.ndarray((parts, size), dtype)
        start(a.data.ptr, b.data.ptr, target.data.ptr)
        if parts > 1:
            target.sum(axis=0, out=out)

    return Launch(run, memory.nbytes)


def _power_of_two(most: float) -> int:
    """The largest that is not above `most`, but at least 1."""
    return power_below(max(most, 1))
