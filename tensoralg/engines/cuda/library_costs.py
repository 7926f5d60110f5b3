"""Predicts the times of cuBLAS and cuTENSOR. The constants fit ``benchmarks/gpu_routes.py``."""

import numpy as np

from tensoralg.kernels.gpu.hardware import Hardware
from tensoralg.kernels.indexing import ceil_div, round_up
from tensoralg.planning import dtypes
from tensoralg.planning.matrices import MatrixProduct
from tensoralg.planning.steps import Step

_CALL_SECONDS = 6e-6


def multiply_adds_per_second(stored: np.dtype, hardware: Hardware, fast: bool = False) -> float:
    """cuBLAS's rate on large matrices of this type."""
    if dtypes.is_half(stored):
        per_cycle = 3000.0 if hardware.capability >= 90 else 800
    elif dtypes.real_dtype(stored) == dtypes.FLOAT32 and fast and hardware.capability >= 80:
        per_cycle = (850 if hardware.capability >= 90 else 300) / dtypes.real_products(stored)
    elif dtypes.real_dtype(stored) == dtypes.FLOAT64 and hardware.float64_slowdown == 2:
        per_cycle = hardware.scalar_rate(stored) * (2.05 if hardware.capability >= 80 else 0.9)
    else:
        per_cycle = hardware.scalar_rate(stored) * 0.87
    return per_cycle / hardware.cycle


def cublas_seconds(product: MatrixProduct, calls: int, hardware: Hardware, fast: bool) -> float:
    step = product.step
    rows, columns, depth = product.sizes
    rate = multiply_adds_per_second(step.inputs[0].dtype, hardware, fast)
    working = _tiled_seconds(rows, columns, depth, product.count // calls, rate, hardware) * calls
    moving = step.nbytes / hardware.bytes_per_second * 1.2
    return calls * _CALL_SECONDS + (working**2 + moving**2) ** 0.5


def cutensor_seconds(step: Step, hardware: Hardware, fast: bool) -> float:
    moving = step.nbytes / hardware.bytes_per_second
    if len(step.inputs) == 1:
        return _CALL_SECONDS + moving * (1.5 if step.summed else 1.25)
    if not step.summed or len(step.inputs) > 2:
        return _CALL_SECONDS + moving * 3
    left, right = (set(tensor.modes) for tensor in step.inputs)
    kept = set(step.output.modes)
    rows, columns, count = map(step.size, (kept - right, kept - left, kept & left & right))
    rate = 0.8 * multiply_adds_per_second(step.inputs[0].dtype, hardware, fast)
    working = _tiled_seconds(rows, columns, step.size(step.summed), count, rate, hardware)
    return _CALL_SECONDS + (working**2 + (1.8 * moving) ** 2) ** 0.5


def _tiled_seconds(
    rows: int, columns: int, depth: int, count: int, rate: float, hardware: Hardware
) -> float:
    """The best of some usual tiles. Small ones waste less at the edges but run slower."""
    times = []
    for height, width, speed in (
        (128, 128, 1),
        (128, 64, 0.93),
        (64, 64, 0.85),
        (128, 32, 0.7),
        (32, 32, 0.5),
    ):
        tiles = count * ceil_div(max(rows, columns), height) * ceil_div(min(rows, columns), width)
        parts = (
            max(1, min(4 * hardware.multiprocessors // tiles, depth // 256)) if count == 1 else 1
        )
        work = round_up(tiles * parts, hardware.multiprocessors) * height * width
        times.append(work * (round_up(depth // parts, 16) + 16) / (rate * speed))
    return min(times)
