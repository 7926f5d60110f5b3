"""Predicts the times of cuBLAS and cuTENSOR."""

import numpy as np

from tensoralg.kernels.gpu.fitted import Libraries
from tensoralg.kernels.gpu.hardware import Hardware
from tensoralg.kernels.gpu.traffic import CACHED_BYTES, overlapped, touched_bytes
from tensoralg.planning import dtypes
from tensoralg.planning.families import LONGEST_EXACT
from tensoralg.planning.matrices import MatrixProduct, matrix_products
from tensoralg.planning.rounding import ceil_div, round_up
from tensoralg.planning.steps import Step


def multiply_adds_per_second(stored: np.dtype, hardware: Hardware, fast: bool = False) -> float:
    """cuBLAS's rate on large matrices of this type."""
    if dtypes.is_half(stored):
        share, computed = Libraries.HALF_SHARE, dtypes.FLOAT32
    elif dtypes.real_dtype(stored) == dtypes.FLOAT32:
        share, computed = Libraries.TF32_SHARE if fast else 0, stored
    else:
        share, computed = Libraries.FLOAT64_SHARE, stored
    per_cycle = share * hardware.tensor_rate(stored)
    return max(per_cycle, Libraries.SCALAR_SHARE * hardware.scalar_rate(computed)) / hardware.cycle


def cublas_seconds(
    product: MatrixProduct, calls: int, hardware: Hardware, fast: bool, for_family: bool = False
) -> float:
    """A family's typical member has round extents, so for a family this is its members' mean."""
    step = product.step
    rows, columns, depth = product.sizes
    stored = step.inputs[0].dtype
    rate = multiply_adds_per_second(stored, hardware, fast) * _alignment_share(product, hardware)
    if for_family and stored == dtypes.FLOAT64 and hardware.tensor_rate(stored):
        rate /= 1 + _chance_of_odd_stride(step) * (1 / Libraries.ODD_FLOAT64_SHARE - 1)
    working = _tiled_seconds(rows, columns, depth, product.count // calls, rate, hardware) * calls
    is_large = min(rows * columns, depth) >= 1024
    if product.count == min(rows, columns) == 1 and is_large and not dtypes.is_half(stored):
        working = 0  # a large matrix times a vector has a kernel of its own
    elif product.count == 1 and not dtypes.is_half(stored):
        working = max(working, _long_sum_seconds(product))
    elif dtypes.is_half(stored) and _alignment_share(product, hardware) < 1:
        fills_gpu = product.count * rows * columns >= hardware.multiprocessors * 128**2
        working = working if fills_gpu else max(working, depth * Libraries.ODD_HALF_TERM_SECONDS)
    # An input that is reused along a loop is read again, from the cache if it is small.
    moved: float = step.output.nbytes * (1 + (step.output.scale is not None))
    # A tile is written only after its sum is done, and little else happens meanwhile.
    working = overlapped(1.25, working, moved / hardware.bytes_per_second)
    for tensor, *axes in product.matrices()[:2]:
        again = product.count * step.size(axes[0] + axes[1]) / tensor.size
        moved += tensor.nbytes * (again if tensor.nbytes > CACHED_BYTES else max(1, again / 8))
    moving = moved / hardware.bytes_per_second * Libraries.MOVING_SLOWDOWN
    slowdown = (
        Libraries.THIN_HALF_SLOWDOWN if dtypes.is_half(stored) and min(rows, columns) < 16 else 1
    )
    start = calls * Libraries.CALL_SECONDS
    if for_family and product.count > 1:
        start += Libraries.NEW_BATCH_SECONDS
    return start + slowdown * overlapped(5, working, moving)


def _long_sum_seconds(product: MatrixProduct) -> float:
    *lines, depth = product.sizes
    if 1 < min(lines) <= max(lines) <= Libraries.FEW_LINES and depth <= Libraries.UNSPLIT_TERMS:
        return depth * Libraries.UNSPLIT_TERM_SECONDS
    slowdown = 1 if product.step.inputs[0].dtype == dtypes.FLOAT64 else 1.5
    return slowdown * Libraries.LONG_SUM_SECONDS * min(depth, 2**18) ** 0.5


def _alignment_share(product: MatrixProduct, hardware: Hardware) -> float:
    """Kernels for tensor cores need every column of a matrix to start on a 16-byte boundary."""
    runs = (*product.loops, product.rows, product.columns, product.depth)
    lengths = 16
    for tensor in product.step.tensors:
        lengths |= tensor.alignment
        for stride in {tensor.stride(run[-1]) for run in runs if run} - {1}:
            lengths |= stride * tensor.dtype.itemsize
    stored, alignment = product.step.inputs[0].dtype, lengths & -lengths
    if not hardware.tensor_rate(stored):
        return 1
    if dtypes.is_half(stored):
        return {16: 1, 2: 0.17}.get(alignment, 0.24)
    return Libraries.ODD_FLOAT64_SHARE if stored == dtypes.FLOAT64 and alignment < 16 else 1


def _chance_of_odd_stride(step: Step) -> float:
    """Among a family's members, whose long extents are odd half of the time."""
    fastest = {mode for tensor in step.tensors for mode in tensor.memory_order()[-1:]}
    return 1 - 0.5 ** sum([step.extents[mode] > LONGEST_EXACT for mode in fastest])


def cutensor_seconds(step: Step, hardware: Hardware, fast: bool, for_family: bool = False) -> float:
    moving = sum(map(touched_bytes, step.tensors)) / hardware.bytes_per_second
    if len(step.inputs) == 1:
        return (
            Libraries.SUM_SECONDS if step.summed else Libraries.CALL_SECONDS
        ) + moving * _unary_slowdown(step)
    if len(step.inputs) > 2 or not step.formula.is_sum_product:
        return Libraries.CALL_SECONDS + moving * 3
    stored = step.inputs[0].dtype
    product = next(matrix_products(step, stored, stored, takes_scalars=True), None)
    if product is not None and product.step == step and len(product.loops) <= 1:
        seconds = cublas_seconds(product, 1, hardware, fast, for_family)
        if min(product.sizes[:2]) == 1:
            return Libraries.VECTOR_SLOWDOWN * seconds
        # These run as fast as in cuBLAS, and complex128 a little faster, in three real products.
        return seconds * (0.93 if stored == dtypes.COMPLEX128 else 0.99)
    left, right = (set(tensor.modes) for tensor in step.inputs)
    kept = set(step.output.modes)
    rows, columns, count = map(step.size, (kept - right, kept - left, kept & left & right))
    rate = 0.77 * multiply_adds_per_second(stored, hardware, fast)
    working = _tiled_seconds(rows, columns, step.size(step.summed), count, rate, hardware)
    is_batch_last = any(set(x.memory_order()[-1:]) & kept & left & right for x in step.tensors)
    slowdown = Libraries.BATCH_LAST_SLOWDOWN if is_batch_last else 1
    return 2 * Libraries.CALL_SECONDS + slowdown * overlapped(1.5, working, 1.8 * moving)


def _unary_slowdown(step: Step) -> float:
    """It is at memory speed on long, plain runs of wide elements, and well below it elsewhere."""
    (source,) = step.inputs
    order = source.memory_order()
    if not order or source.stride(order[-1]) != 1 or source.dtype.itemsize < 4:
        return 3
    if not step.summed:
        shortest = min(step.extents[order[-1]], step.extents[step.output.memory_order()[-1]])
        return 1.14 * (1 if order[-1] == step.output.memory_order()[-1] else max(1, 5 / shortest))
    is_plain = len(order) <= 3 and len(step.summed) == 1 and step.extents[order[-1]] >= 512
    itemsize = source.dtype.itemsize
    is_plain &= itemsize < 16 and not any(x * itemsize % 16 for x in source.strides if x != 1)
    return 1.0 if is_plain and step.size(step.summed) >= 16 else 2


def _tiled_seconds(
    rows: int, columns: int, depth: int, count: int, rate: float, hardware: Hardware
) -> float:
    """The best of some usual tiles. Small ones waste less at the edges but run slower."""
    times = []
    for height, width, speed in Libraries.TILES:
        tiles = count * ceil_div(max(rows, columns), height) * ceil_div(min(rows, columns), width)
        parts = (
            max(1, min(4 * hardware.multiprocessors // tiles, depth // 256)) if count == 1 else 1
        )
        work = round_up(tiles * parts, hardware.multiprocessors) * height * width
        times.append(work * (round_up(depth // parts, 16) + 12) / (rate * speed))
    return min(times)
