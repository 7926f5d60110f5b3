"""Predicts the time of a tiled product. The constants fit ``benchmarks/gpu_routes.py``."""

from tensoralg.kernels.gpu.fragments import TILE_COLUMNS, TILE_DEPTH, TILE_ROWS
from tensoralg.kernels.gpu.hardware import Hardware
from tensoralg.kernels.gpu.product_layout import ProductLayout
from tensoralg.kernels.gpu.traffic import Stream, traffic_seconds
from tensoralg.kernels.indexing import ceil_div
from tensoralg.planning import dtypes

# Multiply-adds in a cycle of one multiprocessor, and other costs in its cycles.
_RATES = {"float64": 135, "tensor": 600, "split": 170, "warpgroup": 250}
_ROUND_CYCLES = 30
_BLOCK_CYCLES = 200
_FETCH_SECONDS = 1e-6  # from asking for a box to having it


def product_seconds(
    spec: ProductLayout, streams: list[Stream], hardware: Hardware, parts: int
) -> float:
    step = spec.step
    rounds = ceil_div(spec.count(spec.depth), parts)
    blocks = spec.count(step.output.modes) * parts
    warps = spec.rows.warps * spec.columns.warps
    words = max(step.formula.dtype.itemsize // 4, 1)
    together = min(spec.resident_blocks, ceil_div(blocks, hardware.multiprocessors))
    finishing = _BLOCK_CYCLES + spec.size(step.output.modes) * words * 3 / 32
    cycles = rounds * (_round_cycles(spec, hardware) + _ROUND_CYCLES) + finishing
    if spec.method == "warpgroup":
        cycles += 4000
    else:
        cycles *= 1 + 1.2 / (warps * together) + 0.15 / together
    working = ceil_div(blocks, hardware.multiprocessors) * cycles / hardware.cycles_per_second
    visits = [
        spec.count(tuple(m for m in step.output.modes if m not in x.modes)) for x in step.inputs
    ]
    moving = traffic_seconds(streams, spec.box, step.extents, hardware, [*visits, parts])
    waves = ceil_div(blocks, together * hardware.multiprocessors)
    waiting = waves * _FETCH_SECONDS * (1 + rounds / max(spec.stages - 1, 1))
    return (working**3 + moving**3 + waiting**3) ** (1 / 3)


def _round_cycles(spec: ProductLayout, hardware: Hardware) -> float:
    """The larger of the times for the arithmetic and for feeding it from shared memory."""
    rows, columns, dtype = spec.rows, spec.columns, spec.step.formula.dtype
    depth, warps = spec.size(spec.depth), rows.warps * columns.warps
    results = rows.tiles * columns.tiles * TILE_ROWS * TILE_COLUMNS
    words = max(dtype.itemsize // 4, 1)
    if spec.method == "scalar":
        reads = 2 * (rows.tiles * len(rows.inputs) + columns.tiles * len(columns.inputs))
        rate = hardware.scalar_rate(dtype) / (1 if spec.step.formula.is_sum_product else 3)
        return warps * depth * (results / rate + reads / 2) + spec.stage_bytes / 128
    rate = _RATES["float64" if dtypes.real_dtype(dtype) == dtypes.FLOAT64 else spec.method]
    arithmetic = results * TILE_DEPTH * dtypes.real_products(dtype) / rate
    if spec.method == "warpgroup":
        return max(arithmetic * warps * ceil_div(depth, TILE_DEPTH), 900)
    reads = 4 * rows.tiles * len(rows.inputs) + 2 * columns.tiles * len(columns.inputs)
    if spec.method == "split":
        arithmetic += reads * words * 0.75
    feeding = reads * words * warps * ceil_div(depth, TILE_DEPTH) + spec.stage_bytes / 128
    return max(arithmetic * warps * ceil_div(depth, TILE_DEPTH), feeding)
