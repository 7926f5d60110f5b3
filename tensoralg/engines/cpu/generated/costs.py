"""Predicted cycles of the kernels."""

import numpy as np

from tensoralg.caching import PLANS
from tensoralg.engines.cpu.fitted import Kernels
from tensoralg.kernels import numbers
from tensoralg.kernels.cpu.vectors import VectorUnit
from tensoralg.planning import dtypes, operators
from tensoralg.planning.rounding import ceil_div, power_above
from tensoralg.planning.steps import Formula

# Rows and vectors of a microtile. Short steps use the first few, and so seldom need a compile.
_MICROTILES = (
    (6, 4),
    (12, 1),
    (2, 4),
    (4, 4),
    (6, 2),
    (4, 3),
    (12, 2),
    (8, 3),
    (5, 5),
    (4, 1),
    (1, 4),
)
_COMPLEX_MICROTILES = ((3, 4), (6, 1), (2, 4), (1, 4), (3, 2), (6, 2), (4, 3), (2, 5), (2, 2))
_SQUARE_MICROTILES = ((4, 4), (2, 2), (1, 4), (3, 3), (5, 5))  # for lanes in both factors
# AVX2's own, for real and complex numbers. Beyond eight rows their addresses would spill.
_AVX2_MICROTILES = (
    ((6, 2), (8, 1), (4, 3), (3, 3), (2, 4), (3, 1), (1, 4), (5, 2)),
    ((3, 2), (4, 1), (2, 2), (1, 4), (2, 1)),
)
_COMMON_MICROTILES = 4
MOST_TURNED_LANES = 16  # a side of the microtile of a transpose
_SKIPPED_COLUMN_CYCLES = 3  # to load its offsets and its mask
_RARITY = 0.01  # what each place in those lists counts for, so that near ties need no new kernel


def term_cycles(formula: Formula) -> float:
    """To combine two vectors and add them to a total."""
    if formula.reduce == "logaddexp":
        return 2 * Kernels.FUNCTION_CYCLES
    if not formula.commutes:
        return Kernels.FUNCTION_CYCLES / 2 if is_costly(formula) else 1.5
    if not formula.is_sum_product:
        return 1.5
    return 0.5 * dtypes.real_products(formula.dtype) if formula.dtype.kind in "fc" else 0.75


def is_costly(formula: Formula) -> bool:
    """Whether it has a long function, such as an exponential, in each term."""
    names = {"pow", *operators.UNARY - operators.EXACT}
    return formula.reduce == "logaddexp" or not names.isdisjoint(formula.operations)


def unary_cycles(name: str | None) -> float:
    return 0 if name is None else 1 if name in operators.EXACT else Kernels.FUNCTION_CYCLES


def _registers(formula: Formula, microtile: tuple[int, int], is_square: bool) -> tuple[int, int]:
    """Those that a microtile takes if it holds a vector for each column, or one for each row."""
    (height, width), parts = microtile, numbers.parts(formula.dtype)
    each = parts if is_square else 1  # complex numbers are interleaved unless it is square
    spare = (1 if term_cycles(formula) <= 0.5 * parts**2 else 3) * each**2
    totals = height * width * parts + spare
    return totals + width * each, totals + height * parts


def skips_columns(
    unit: VectorUnit, formula: Formula, microtile: tuple[int, int], is_square: bool
) -> bool:
    """Whether a microtile at the edge does no work for the columns that overhang."""
    return microtile[1] > 1 and _registers(formula, microtile, is_square)[1] <= unit.registers


@PLANS.memoize(400)
def best_microtile(
    unit: VectorUnit,
    formula: Formula,
    sizes: tuple[tuple[int, ...], tuple[int, ...], int],
    is_square: bool,
    common_only: bool,
) -> tuple[float, int, int]:
    """The cycles, rows and columns of the microtile that is quickest for (rows, vectors, depth).

    There are several counts of rows and of vectors if a family's members differ in them.
    """
    rows, vectors, depth = sizes
    parts, term = numbers.parts(formula.dtype), term_cycles(formula)
    is_interleaved = parts == 2 and not is_square
    vector_registers = 1 if is_interleaved else parts
    # Arithmetic with many steps needs registers of its own, and is slow to compile many times over.
    most = 4 if term > Kernels.FUNCTION_CYCLES else unit.registers
    oblong = _AVX2_MICROTILES if unit.family == "avx2" else (_MICROTILES, _COMPLEX_MICROTILES)
    microtiles = [
        (height, width)
        for height, width in (_SQUARE_MICROTILES if is_square else oblong[is_interleaved])
        if _registers(formula, (height, width), is_square)[0] <= unit.registers
        and height * width <= most
    ] or [(1, 2)]
    skipping = [x for x in microtiles if skips_columns(unit, formula, x, is_square)]

    def cycles(height: int, width: int) -> float:
        # Vectors mostly come from the second cache, or straddle two lines.
        vector_cycles = 0.75 if is_square and depth < 16 else 1.5
        loads = height * parts / 2 + width * vector_registers * vector_cycles
        each = max(
            height * width * term / (1 + is_interleaved) + loads / 8,
            loads + 1,
            4 * vector_registers,
        )
        return depth * each + 15 + height + 2 * height * width * parts

    choices = []
    for place, (height, width) in enumerate(
        microtiles[: _COMMON_MICROTILES if common_only else None]
    ):
        whole, strips = cycles(height, width), 0.0
        for count, rest in [divmod(length, width) for length in vectors]:
            skipped = cycles(height, rest) + _SKIPPED_COLUMN_CYCLES * (width - rest)
            last = skipped if (height, width) in skipping else whole
            strips += count * whole + bool(rest) * last
        total = sum([ceil_div(length, height) for length in rows]) * strips
        choices.append((total * (1 + place * _RARITY), total, height, width))
    _, total, height, width = min(choices)
    return total / len(rows) / len(vectors), height, width


@PLANS.memoize(400)
def transposed_microtile(
    unit: VectorUnit, dtype: np.dtype, lengths: tuple[int, int]
) -> tuple[float, int, int]:
    """The cycles to turn a matrix with runs of these lengths, and the sides of its microtiles."""
    full = min(MOST_TURNED_LANES, unit.lanes(dtype))
    across = min(4, full) if lengths[0] <= 4 else full
    down = min(4, full) if lengths[1] <= 4 and across == full else full
    parts, narrow = numbers.parts(dtype), min(across, down)
    shuffles = narrow * (narrow.bit_length() - 1) + (across + down) * (parts - 1)
    each = 10 + parts * (0.5 * shuffles + down + min(across, lengths[0]))
    return ceil_div(lengths[0], across) * ceil_div(lengths[1], down) * each, across, down


def records_shape(
    unit: VectorUnit, dtype: np.dtype, length: int, inputs: int
) -> tuple[float, tuple[int, int, int]]:
    """The cycles for each record of this length, and the kernel's lanes, width and pieces."""
    lanes = min(16, unit.lanes(dtype))
    width = min(lanes, power_above(length))
    pieces = ceil_div(length, width)
    cycles = (0.75 + 0.6 * pieces * inputs + width / lanes) * numbers.parts(dtype)
    return cycles, (lanes, width, pieces)


def memory_cycles(nbytes: float, chunk_bytes: int, total_bytes: int) -> float:
    """To move bytes in contiguous chunks, for a step that touches `total_bytes` in all."""
    per_cycle = next(rate for most, rate in Kernels.BYTES_PER_CYCLE if total_bytes < most)
    return nbytes * (1 + 192 / chunk_bytes) / per_cycle
