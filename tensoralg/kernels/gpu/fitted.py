"""The measured constants of the GPU's cost models. Only speed and rounding depend on them.

All come from the times that ``benchmarks/gpu_routes.py`` takes on an H100 and an H200. The models
scale them to other GPUs by the figures in `Hardware`.
"""

from typing import Final


class Traffic:
    """Memory, as the tiled and fused kernels use it. Fitted by ``benchmarks/gpu_fit.py``."""

    READ_RUN_BYTES = 9.22  # the time lost on each separate run of addresses, as bytes
    WRITE_RUN_BYTES = 22.1
    MISALIGNED_BYTES = 15.2  # more for a run that does not start on a sector
    SPLIT_SECTOR_BYTES = 91.2  # lost on each store of a warp that does not start on a sector
    SPLIT_LINE_BYTES = 20.2  # or starts on a sector, but not on a line
    CACHE_SPEEDUP = 4.29  # of the L2 cache over device memory
    READ_SPEEDUP = 1.01  # of reading over copying


class Product:
    """The tiled product. Fitted by ``benchmarks/gpu_fit.py``."""

    # Multiply-adds in a cycle of one multiprocessor.
    FLOAT64_RATE = 163.0
    TF32_RATE = 592.0
    SPLIT_RATE = 276.0
    WARPGROUP_RATE = 206.0
    # Other costs, in its cycles.
    SPLIT_CYCLES = 1.61  # for a warp to split a factor
    READ_CYCLES = 0.3  # of a warp's read from shared memory, that the arithmetic does not hide
    COPY_CYCLES = 2.62  # for a warp to start a copy
    ROUND_CYCLES = 4.33
    BLOCK_CYCLES = 21.2
    RESULT_CYCLES = 3.92  # for a warp to write a word each
    SCATTER_CYCLES = 0.517  # to read an element of a factor that is not laid out as the output is
    WARPGROUP_ROUND_CYCLES = 1250.0  # the least, for the work between two products
    FEW_WARPS = 1.21  # the share of time lost between instructions, times the resident warps
    # A block's own pace, which other resident blocks may hide.
    START_SECONDS = 4.66e-07
    WARPGROUP_START_SECONDS = 3.06e-06
    FETCH_SECONDS = 2.81e-07
    OWN_SHARE = 1.11
    OVERLAP = 4.74
    STORE_WASTE_SHARE = 0.322  # its stores are wider than a fused kernel's


class Fused:
    """The fused kernel. Fitted by ``benchmarks/gpu_fit.py``."""

    BLOCK_CYCLES = 39.4  # of a multiprocessor, to start a block and wait at its barriers
    FILL_CYCLES = 0.00582  # for each byte of shared memory
    PHASE_SHARE = 0.632  # of the cycles that `_Tiler` counts
    BLOCK_SECONDS = 1.17e-06  # from a block's first load to its last store, apart from its own work
    OWN_SHARE = 0.401  # how much slower a block does that work than a full multiprocessor would
    OVERLAP = 3.11


class Nests:
    """Loop nests and their chains. Round figures, read off the times."""

    CACHE_SPEEDUP = 1.7  # over device memory, for this kernel's single loads
    LOAD_SECONDS = 0.45e-6
    AXIS_SECONDS = 0.08e-6  # to find the position along one axis, which takes a division


class GeneralKernels:
    """A family's products and fused phases. Mean ratios of the times."""

    # How many times longer the general product takes than one with constants.
    PRODUCT_SLOWDOWNS: Final = {"warpgroup": 1.3, "tensor": 1.35, "split": 1.7, "scalar": 1.5}
    SHORT_SUM, SHORT_SPLIT_SLOWDOWN = 64, 2.0  # where writing the result takes most of the time
    MOVING_SLOWDOWN = 1.25  # against a copy of as many bytes
    LOAD_CYCLES = 0.055  # of a multiprocessor, for each element that is read


class Libraries:
    """cuBLAS and cuTENSOR. Mean ratios of the times."""

    CALL_SECONDS = 5e-6
    SUM_SECONDS = 20e-6  # the least for a reduction; small ones took 11 to 43 us
    # How many times longer some calls take, from 390 contractions on an H200.
    MOVING_SLOWDOWN = 1.18  # cuBLAS, against a copy of as many bytes
    THIN_HALF_SLOWDOWN = 2.0  # half types with under 16 rows or columns
    ODD_HALF_TERM_SECONDS = 0.2e-6  # at worst, for small results from rows off 16-byte boundaries
    VECTOR_SLOWDOWN = 2.0  # cuTENSOR has no kernel for a matrix times a vector
    BATCH_LAST_SLOWDOWN = 1.8  # nor for a batch mode that is a tensor's fastest
    # What cuBLAS reaches of an H100's peaks. In float64 the clock stays above `Hardware`'s figure.
    HALF_SHARE, TF32_SHARE, FLOAT64_SHARE, SCALAR_SHARE = 1680 / 2048, 850 / 1024, 1.13, 0.92
    ODD_FLOAT64_SHARE = 0.68  # of that, if a stride is odd
    # Rows, columns and relative speed.
    TILES = ((128, 128, 1), (128, 64, 0.95), (64, 64, 0.85), (128, 32, 0.8), (32, 32, 0.55))
    PLANNING_SECONDS = 50e-6  # each new shape takes cuTENSOR 80 to 240 us
    # cuBLAS has many kernels for batches, and a new shape may have to load one. This is its share.
    NEW_BATCH_SECONDS = 12e-6
    LOADING_MARGIN = 1.25  # starting cuTENSOR takes half a second, which a job must win back
    # cuBLAS splits one long sum into few parts. In float64 it takes at least this times the root of
    # the length, and half as much again in other types.
    LONG_SUM_SECONDS = 0.19e-6
    # With so few rows and columns it may not split a sum of up to so many terms, which then take:
    FEW_LINES, UNSPLIT_TERMS, UNSPLIT_TERM_SECONDS = 16, 2**14, 0.015e-6
