"""Predicts the time of a tiled product. The constants fit ``benchmarks/gpu_routes.py``."""

from tensoralg.kernels.gpu.fragments import TILE_COLUMNS, TILE_DEPTH, TILE_ROWS
from tensoralg.kernels.gpu.hardware import Hardware
from tensoralg.kernels.gpu.intrinsics import WARP
from tensoralg.kernels.gpu.product_layout import ProductLayout
from tensoralg.kernels.gpu.traffic import Stream, overlapped, traffic_seconds
from tensoralg.kernels.indexing import ceil_div
from tensoralg.planning import dtypes

# Multiply-adds in a cycle of one multiprocessor.
FLOAT64_RATE = 186.0
TF32_RATE = 747.0
SPLIT_RATE = 374.0
WARPGROUP_RATE = 196.0
# Other costs, in its cycles.
SPLIT_CYCLES = 1.78  # for a warp to split a factor
READ_CYCLES = 0.248  # of a warp's read from shared memory, that the arithmetic does not hide
COPY_CYCLES = 2.24  # for a warp to start a copy
ROUND_CYCLES = 8.22
BLOCK_CYCLES = 33.8
RESULT_CYCLES = 4.42  # for a warp to write a word each
WARPGROUP_ROUND_CYCLES = 1880.0  # the least, for the work between two products
FEW_WARPS = 2.4  # the share of time lost between instructions, times the resident warps
# A block's own pace, which other resident blocks may hide.
START_SECONDS = 5.4e-07
FETCH_SECONDS = 2.5e-07
OWN_SHARE = 1.3
OVERLAP = 5.55


def product_seconds(
    spec: ProductLayout, streams: list[Stream], hardware: Hardware, parts: int
) -> float:
    step, machines = spec.step, hardware.multiprocessors
    rounds = ceil_div(spec.count(spec.depth), parts)
    blocks = spec.count(step.output.modes) * parts
    together = min(spec.resident_blocks, ceil_div(blocks, machines))
    words = max(step.formula.dtype.itemsize // 4, 1)
    finishing = BLOCK_CYCLES + spec.size(step.output.modes) * words / WARP * RESULT_CYCLES
    cycles = rounds * (_round_cycles(spec, hardware) + ROUND_CYCLES) + finishing
    own = cycles / hardware.cycles_per_second
    visits = [
        spec.count(tuple(m for m in step.output.modes if m not in x.modes)) for x in step.inputs
    ]
    moving = traffic_seconds(streams, spec.box, [*visits, parts], hardware)
    if spec.method == "warpgroup":
        return overlapped(OVERLAP, ceil_div(blocks, machines) * (own + 1.5 * START_SECONDS), moving)
    working = ceil_div(blocks, machines) * own * (1 + FEW_WARPS * WARP / (spec.threads * together))
    fetching = rounds * FETCH_SECONDS / max(spec.stages - 1, 1)
    waiting = ceil_div(blocks, together * machines) * (
        START_SECONDS + max(fetching, OWN_SHARE * own)
    )
    return overlapped(OVERLAP, working, moving, waiting)


def _round_cycles(spec: ProductLayout, hardware: Hardware) -> float:
    rows, columns, dtype = spec.rows, spec.columns, spec.step.formula.dtype
    depth, warps = spec.size(spec.depth), rows.warps * columns.warps
    results = rows.tiles * columns.tiles * TILE_ROWS * TILE_COLUMNS
    copying = COPY_CYCLES * spec.copies / WARP
    if spec.method == "scalar":
        reads = 2 * (rows.tiles * len(rows.inputs) + columns.tiles * len(columns.inputs))
        rate = hardware.scalar_rate(dtype) / (1 if spec.step.formula.is_sum_product else 3)
        return warps * depth * (results / rate + reads * READ_CYCLES) + copying
    rate = {"tensor": TF32_RATE, "split": SPLIT_RATE, "warpgroup": WARPGROUP_RATE}[spec.method]
    if dtypes.real_dtype(dtype) == dtypes.FLOAT64:
        rate = FLOAT64_RATE
    steps = warps * ceil_div(depth, TILE_DEPTH)
    arithmetic = steps * results * TILE_DEPTH * dtypes.real_products(dtype) / rate
    words = steps * max(dtype.itemsize // 4, 1)
    reads = words * (4 * rows.tiles * len(rows.inputs) + 2 * columns.tiles * len(columns.inputs))
    if spec.method == "warpgroup":
        return overlapped(
            OVERLAP, arithmetic, WARPGROUP_ROUND_CYCLES * len(rows.inputs) ** 0.5 + copying
        )
    if spec.method == "split":
        arithmetic += words * (4 * rows.tiles + 2 * columns.tiles) * SPLIT_CYCLES
    return max(arithmetic + READ_CYCLES * reads, reads) + copying
