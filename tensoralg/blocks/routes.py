"""Which route each grouped product or copy takes.

Blocks go to the device's grouped kernel. The exceptions are large products, which BLAS does one
by one, and a few elements on the host, which are not worth loading a compiler. Many small products
may first be fused into one for each sector.
"""

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np

from tensoralg.api.einsum import einsum
from tensoralg.arrays.protocols import Array
from tensoralg.blocks.buffers import Place, box
from tensoralg.blocks.fusing import fused
from tensoralg.blocks.pairs import Pair
from tensoralg.engines.cpu import indexed, processor
from tensoralg.engines.errors import RouteError
from tensoralg.engines.grouped import (
    KERNEL_DTYPES,
    Copies,
    Launch,
    Products,
    copied_as,
    shapes_of,
    sizes_of,
)
from tensoralg.kernels.grouped.words import OFFSET
from tensoralg.planning.dtypes import BLAS_DTYPES
from tensoralg.settings import Options

# Up to so many terms or elements, index arrays are as quick as a kernel.
_MOST_INDEXED = 256
# The multiply-adds from which BLAS is as quick as a kernel: on Zen 4 cores, and on an H200.
_LEAST_FOR_BLAS = 2**27
_LEAST_FOR_CUBLAS = 2**29
# The host's BLAS keeps the cores busy after a call, so it has to take nearly all of a step's work.
_LEAST_SHARE_FOR_BLAS = 0.97
_MOST_FOR_GPU_KERNEL = 2**30  # elements in a block, since it counts their parts in 32 bits


def products_launch(pair: Pair, dtype: np.dtype, place: Place, options: Options) -> Launch:
    products, engine = pair.products, options.engine
    if products is None:
        return Launch(_nothing, 0)
    if engine == "cutensor" and place.device is not None:
        from tensoralg.engines.cuda import cutensor_blocks

        structures = [term.structure for term in pair[:3]]
        sections = [(x.pattern.table, [axis.extents for axis in x.axes]) for x in structures]
        return cutensor_blocks.launch(products, sections, dtype, place.device, place.stream)
    if engine == "auto" and place.device is None and products.work <= _MOST_INDEXED:
        return indexed.products_launch(products)
    whole = fused(pair, products) if options.memory_limit is None else None
    if whole is None:
        return _by_size(products, dtype, place, options)
    multiply = _by_size(whole.products, dtype, place, options)
    copies = whole.left, whole.right, whole.output
    left, right, output = (copies_launch(x, dtype, place, options.threads) for x in copies)
    allocators = [place.allocator(x.size, dtype) for x in copies]

    def run(a: Array, b: Array, out: Array) -> None:
        matrices = [empty() for empty in allocators]
        left.run(a, matrices[0])
        right.run(b, matrices[1])
        multiply.run(*matrices)
        output.run(matrices[2], out)

    nbytes = 250 * len(whole.products.pairs)
    return Launch(run, nbytes + sum([x.nbytes for x in (left, right, multiply, output)]))


def _by_size(products: Products, dtype: np.dtype, place: Place, options: Options) -> Launch:
    if options.engine == "blas" or dtype not in KERNEL_DTYPES:
        return _one_by_one(products, options)
    is_large = _large_blocks(products, dtype, place, options.engine)
    if is_large is None:
        return _grouped(products, dtype, place, options)
    large = _one_by_one(products.only(is_large), options, "blas" if dtype in BLAS_DTYPES else None)
    if is_large.all():
        return large
    small = _grouped(products.only(~is_large), dtype, place, options)

    def run(*arrays: Array) -> None:
        small.run(*arrays)
        large.run(*arrays)

    return Launch(
        run, small.nbytes + large.nbytes + products.records[2].nbytes + products.pairs.nbytes
    )


def _large_blocks(
    products: Products, dtype: np.dtype, place: Place, engine: str
) -> np.ndarray | None:
    """Which output blocks are made one product at a time, if any are."""
    least = _LEAST_FOR_BLAS if place.device is None else _LEAST_FOR_CUBLAS
    if products.work < least:
        return None
    if place.device is not None:
        largest = max([sizes_of(records).max() for records in products.records])
        if largest > _MOST_FOR_GPU_KERNEL:
            return np.ones(len(products.depths), bool)
    if engine != "auto" or dtype not in BLAS_DTYPES:
        return None
    _, rows, columns = products.sides()
    is_large = products.depths * rows * columns >= least * products.counts()
    share = (products.depths * sizes_of(products.records[2]))[is_large].sum() / products.work
    return is_large if share > _LEAST_SHARE_FOR_BLAS * (place.device is None) else None


def _grouped(products: Products, dtype: np.dtype, place: Place, options: Options) -> Launch:
    try:
        if place.device is None:
            from tensoralg.engines.cpu.generated import grouped

            return grouped.products_launch(products, dtype, options.threads)
        from tensoralg.engines.cuda import grouped as on_gpu

        return on_gpu.products_launch(products, dtype, place.device, place.stream)
    except RouteError as error:
        if options.engine == "generated":
            raise
        _report(error, place)
        return _one_by_one(products, options)


def _report(error: RouteError, place: Place) -> None:
    if place.device is not None or processor.FAMILY is not None:
        warnings.warn(f"{error}. Blocks are taken one by one.", RuntimeWarning, stacklevel=2)


def _one_by_one(products: Products, options: Options, engine: str | None = None) -> Launch:
    """Each product is a dense call."""
    from tensoralg.api.primitives import contract

    modes, (firsts, seconds) = products.step.modes, products.factors()
    blocks = firsts, seconds, np.arange(len(products.depths)).repeat(products.counts())
    adds = np.ones(len(firsts), bool)
    adds[products.starts[:-1]] = False
    keywords: dict[str, Any] = {"engine": engine or options.engine, "threads": options.threads}
    keywords |= {"precision": options.precision, "compute_dtype": None, "device": None}

    def run(*arrays: Array) -> None:
        views = map(_viewer, arrays, products.records)
        for (a, b, out), is_added in zip(zip(*map(map, views, blocks)), adds):
            if is_added:
                contract(a, modes[0], b, modes[1], modes[2], out=out, beta=1, **keywords)
            else:
                einsum(a, modes[0], b, modes[1], modes[2], out=out, **keywords)

    return Launch(run, 25 * len(firsts))


def _viewer(array: Array, records: np.ndarray) -> Callable[[int], Array]:
    offsets, sizes, shapes = records[:, OFFSET], sizes_of(records), shapes_of(records)

    def view(block: int) -> Array:
        start = offsets.item(block)
        return array[start : start + sizes.item(block)].reshape(shapes[block].tolist())

    return view


def copies_launch(copies: Copies, dtype: np.dtype, place: Place, threads: int | None) -> Launch:
    if not copies.size:
        return Launch(_nothing, 0)
    if place.device is None and copies.size <= _MOST_INDEXED:
        return indexed.copies_launch(copies)
    try:
        if (stored := copied_as(dtype)) is not None:
            if place.device is None:
                from tensoralg.engines.cpu.generated import grouped

                return grouped.copies_launch(copies, stored, threads)
            from tensoralg.engines.cuda import grouped as on_gpu

            return on_gpu.copies_launch(copies, stored, place.device, place.stream)
    except RouteError as error:
        _report(error, place)

    def run(source: Array, target: Array) -> None:
        columns = [x.tolist() for x in (copies.table[:, :2], *map(copies.columns, range(3)))]
        for (start, place), shape, steps, strides in zip(*columns):
            box(target, place, shape, strides)[...] = box(source, start, shape, steps)

    return Launch(run, copies.table.nbytes)


def _nothing(*arrays: Array) -> None:
    pass
