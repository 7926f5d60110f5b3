"""Adds an operation on two tensors to a tile's code as a product of microtiles."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from tensoralg.engines.cpu.fitted import Kernels
from tensoralg.engines.cpu.generated import costs
from tensoralg.engines.cpu.generated.calls import (
    ProductCall,
    grouped,
    walk_of,
)
from tensoralg.engines.cpu.generated.tile_code import TileCode, is_bare_result
from tensoralg.engines.cpu.generated.views import View, common_start, size
from tensoralg.kernels.cpu.nest import SCATTERED
from tensoralg.kernels.cpu.words import LINE_BYTES
from tensoralg.planning.families import LONGEST_EXACT
from tensoralg.planning.rounding import ceil_div
from tensoralg.planning.sizes import bounds, is_fixed, typical
from tensoralg.planning.steps import Formula, Modes

_LONGEST_SAMPLED = 1024  # beyond this, a microtile that overhangs the edge wastes little
_ROW_BYTES = 512  # a product would read a longer row of a matrix in several passes
_LARGE_RESULT_BYTES = 2**23


@dataclass(frozen=True, slots=True)
class Lanes:
    """A way to run a product. `swaps` says that the second factor is the kernel's left one."""

    cycles: float
    run: Modes
    swaps: bool


def product_lanes(
    code: TileCode, first: View, second: View, output: View, is_free: bool = False
) -> list[Lanes]:
    """The ways to run a product, best first. A free output takes whichever layout suits."""
    tile, found = code.tile, []
    batch, rows, columns, _ = grouped(first, second, output, tile)
    for modes, holders in ((columns, [second]), (rows, [first]), (batch, [first, second])):
        if not modes:
            continue
        runs = [view.run(tile, modes) for view in (holders if is_free else [*holders, output])]
        if len(runs) > 1:
            runs.append(common_start(*runs))
        longest = max(runs, key=lambda run: size(run, tile))
        if size(longest, tile) < 4 * code.lanes:
            runs.append((*longest, *[mode for mode in modes if mode not in longest]))
        found += [
            lanes_along(code, first, second, output, run, is_free)
            for run in dict.fromkeys(runs)
            if run
        ]
    return sorted(found, key=lambda lanes: lanes.cycles)


def lanes_along(
    code: TileCode, first: View, second: View, output: View, run: Modes, is_free: bool
) -> Lanes:
    tile = code.tile
    swaps = not second.moves_along(run)
    if first.moves_along(run) and not swaps:
        swaps = first.size(tile) > second.size(tile)
    left, right = (second, first) if swaps else (first, second)
    cycles = _microtile(code, left, right, output, run)[0]
    is_packed = _is_often_read(
        code, right, size(grouped(left, right, output, tile, run)[1], tile), left.moves_along(run)
    )
    for view in (left, right) if is_free else (left, right, output):
        if walk_of(view, run, tile) == SCATTERED or (view is right and is_packed):
            cycles += code.staging_cycles(view, run)
    if not left.moves_along(run) and _is_sparse(code, left, right, output):
        cycles += code.staging_cycles(
            left, tuple([m for m in left.strides if m not in output.strides])
        )
    return Lanes(cycles, run, swaps)


def product(
    code: TileCode, first: View, second: View, output: View, formula: Formula, lanes: Lanes
) -> None:
    tile, run, dtype = code.tile, lanes.run, code.formula.dtype
    left, right = (second, first) if lanes.swaps else (first, second)
    _, rows, columns, depth = grouped(left, right, output, tile, run)
    cycles, height, width = _microtile(code, left, right, output, run)
    row_count, column_count = size(rows, tile), size(columns, tile)

    if left.moves_along(run):
        if _needs_packing(code, left, run, column_count, dtype, True):
            left = code.staged(left, run, depth)
    elif (
        (is_sparse := _is_sparse(code, left, right, output))
        or not left.is_bare(dtype)
        or _thrashes(code, left, depth, column_count * size(run, tile))
    ):
        # The copy must not gain a stride along the run, where the original's is zero.
        left = replace(left, strides={m: x for m, x in left.strides.items() if m not in run})
        left = code.staged(left, tuple(depth) if is_sparse else code.fastest(left), depth)
    # A factor that is read just once may be converted on the way.
    converts = row_count <= height and dtype.kind not in "cb"
    if _needs_packing(
        code, right, run, row_count, right.dtype if converts else dtype, left.moves_along(run)
    ):
        if _suits_strips(code, left, run, column_count):
            right = _in_strips(code, right, run, depth, _product_width(code, left, run), row_count)
        else:
            right = code.staged(right, run, depth)
    target = output
    if not is_bare_result(output, formula) or not output.follows(run, tile):
        target = code.temporary(list(output.strides), run)
    code.add(
        cycles,
        ProductCall(
            (left, right, target),
            code.formula,
            run,
            _product_width(code, left, run),
            (height, width),
        ),
    )
    if target is not output:
        code.copy(target, output, formula)


def _needs_packing(
    code: TileCode, view: View, run: Modes, uses: int, dtype: np.dtype, is_square: bool
) -> bool:
    is_ready = view.is_bare(dtype) and view.follows(run, code.tile)
    return not is_ready or _is_often_read(code, view, uses, is_square)


def _suits_strips(code: TileCode, left: View, run: Modes, columns: int) -> bool:
    """Strips spare a microtile the prefetches that other layouts need. Arm has not been timed."""
    is_wide = columns * size(run, code.tile) >= Kernels.VECTORS_WORTH_STRIPS * code.lanes
    has_turns = code.lanes <= costs.MOST_TURNED_LANES
    return code.unit.family != "neon" and is_wide and has_turns and not left.moves_along(run)


def _in_strips(
    code: TileCode, view: View, run: Modes, depth: Sequence[int], lanes: int, uses: int
) -> View:
    """A factor whose run is broken takes a pass to join it, and many uses to repay the second."""
    if strips := code.in_strips(view, run, depth, lanes):
        return strips
    joined = code.staged(view, run, depth)
    is_worth = uses >= Kernels.USES_WORTH_PACKING
    return (code.in_strips(joined, run, depth, lanes) if is_worth else None) or joined


def _is_often_read(code: TileCode, view: View, uses: int, is_square: bool) -> bool:
    often = Kernels.USES_WORTH_PACKING if code.unit.nbytes > 16 and not is_square else 16
    return not view.is_temporary and uses >= often


def _is_sparse(code: TileCode, left: View, right: View, output: View) -> bool:
    """Whether the left factor's lines run along the batch, so a microtile uses little of each."""
    own = [m for m in left.strides if m not in right.strides or m not in output.strides]
    strides = [abs(left.strides[m]) for m in own if code.tile[m] > 1 and left.strides[m]]
    is_far_apart = min(strides, default=0) * left.dtype.itemsize >= LINE_BYTES
    return is_far_apart and size(own, code.tile) * LINE_BYTES > Kernels.FIRST_CACHE_BYTES / 4


def _thrashes(code: TileCode, view: View, depth: Sequence[int], uses: int) -> bool:
    """Whether each step in depth takes a line from far away, and that happens often."""
    if view.is_temporary or not depth or uses < 2 * Kernels.USES_WORTH_PACKING:
        return False
    nearest = min([abs(view.strides.get(mode, 0)) for mode in depth]) * view.dtype.itemsize
    return nearest > LINE_BYTES and nearest * size(depth, code.tile) > Kernels.FIRST_CACHE_BYTES


def _product_width(code: TileCode, left: View, run: Modes) -> int:
    is_interleaved = code.formula.dtype.kind == "c" and not left.moves_along(run)
    if code.formula.dtype.kind == "b":
        return code.unit.nbytes
    return code.lanes // 2 if is_interleaved else code.lanes


def _microtile(
    code: TileCode, left: View, right: View, output: View, run: Modes
) -> tuple[float, int, int]:
    tile = code.tile
    groups = grouped(left, right, output, tile, run)
    batch, rows, columns, depth = (size(modes, tile) for modes in groups)
    lanes, is_square = _product_width(code, left, run), left.moves_along(run)
    length = size(run, tile)
    heights, lengths = _samples(rows), _samples(columns if is_square else length)
    # Costs are compared at the typical member's size, whichever members stand for the waste.
    scale = rows * (columns if is_square else length) / (sum(heights) * sum(lengths))
    scale *= len(heights) * len(lengths)
    if is_square:
        batch, vectors = batch * ceil_div(length, lanes), lengths
    else:
        if code.is_typical and is_fixed(length) and length > LONGEST_EXACT:
            lengths = (length, length + 1)  # if it fills whole vectors, few other members do
        vectors = tuple([typical(columns) * ceil_div(n, lanes) for n in lengths])
    cycles, height, width = costs.best_microtile(
        code.unit, code.formula, (heights, vectors, typical(depth)), is_square, code.common_only
    )
    return typical(batch) * scale * cycles, height, width


def _samples(length: int) -> tuple[int, ...]:
    """Some members' values. The largest is a power of two, which users choose most often."""
    low, high = bounds(length)
    if low == high or high > _LONGEST_SAMPLED:
        return (typical(length),)
    return (*[low + (high - low) * n // 6 for n in range(1, 6)], high, high, high)


def may_be_product(code: TileCode, first: View, second: View, output: View) -> bool:
    formula = code.formula
    if not formula.commutes or (formula.dtype.kind == "c" and not formula.is_sum_product):
        return False
    batch, rows, columns, depth = grouped(first, second, output, code.tile)
    shared = all(mode in first.strides and mode in second.strides for mode in depth)
    if depth:
        matrix = first if rows else second
        streams = matrix.streams(matrix.run(code.tile, rows or columns), code.tile, _ROW_BYTES)
        # A nest is quicker to add up the long rows of a matrix, each times a number.
        return shared and bool(rows and columns if streams else rows or columns)
    # A nest writes an outer product in order. That is quicker, unless it is small with short runs.
    if not output.is_temporary and output.nbytes(code.extents) > _LARGE_RESULT_BYTES:
        return False
    runs = [output.run(code.tile, modes) for modes in (rows, columns, batch)]
    return bool(rows and columns) and max([size(run, code.tile) for run in runs]) < 2 * code.lanes
