"""The measured constants of the CPU's cost models. Only speed and rounding depend on them.

All but `Avx2` come from ``benchmarks/cpu_routes.py`` on Zen 5 cores at 4.1 GHz.
They are good to a factor of about two, and only rank the routes.
"""

import math
from typing import Final


class Kernels:
    """Generated kernels: counts of instructions, scaled to the times."""

    CYCLES_PER_SECOND = 4.1e9
    TILE_CYCLES, CALL_CYCLES = 120, 40  # for the runtime to find a tile, and to start a kernel
    FIRST_CACHE_BYTES, SECOND_CACHE_BYTES_PER_CYCLE = 2**15, 24
    # For a step that touches less than so many bytes. Other cores take a share of the third cache.
    BYTES_PER_CYCLE = ((2**20, 48), (2**23, 26), (2**25, 13), (math.inf, 10))
    ROW_CYCLES = 3.0  # to start a row of a nest
    SCATTERED_CYCLES = 1.1  # for each element that is moved alone
    ACROSS_CYCLES = 8.0  # to reduce the lanes of a vector
    FUNCTION_CYCLES = 20.0  # for exp and the like on a vector
    BURST_SLOWDOWN = 1.5  # the wait for a factor that is read in bursts, over its time in order
    HANDOVER_CYCLES = 5000  # for another thread to join a job
    # From scans over 130 or more workloads, on Zen 3 and Zen 5 cores.
    USES_WORTH_PACKING = 32  # of each element of a factor that is contiguous already
    VECTORS_WORTH_STRIPS = 8  # a narrower factor stays in the first cache however it lies


class Avx2:
    """What differs with 16 short registers: from scans over 194 workloads on two Zen 3 cores."""

    PANEL_DIVISOR = 2  # such processors mostly have half the second cache
    PANEL_PER_DEPTH = 2000  # beyond about 130 terms, a microtile's lines overflow the first cache


class NumPy:
    """NumPy's own functions on one core: round figures, read off the times."""

    BYTES_PER_SECOND = 7e10  # read and written by NumPy, in order and within the caches
    CALL_SECONDS = 5e-7  # for a call of NumPy on tiny arrays
    # Vector multiply-adds a second on one core, in products of size 1,312 (OpenBLAS 0.3.31, Zen 5).
    VECTORS_PER_SECOND = 6.6e9
    PRODUCT_SECONDS = 2e-8  # for each matrix of a stack
    TERM_SECONDS = 1.2e-9  # for each operand at each point of the nest
    # How many times longer a term takes NumPy in these reductions than in a sum.
    REDUCTION_SLOWDOWNS: Final = {"max": 4, "min": 4, "logaddexp": 32}


class Memory:
    """For the search for a path: what each core moves, and all of them at most."""

    CORE_BYTES_PER_SECOND, MOST_BYTES_PER_SECOND = 3e10, 2e11
