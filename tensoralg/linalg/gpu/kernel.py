"""Runs the kernel for stacks of small matrices, in one launch."""

from collections.abc import Callable, Sequence

import cupy
import numpy as np

from tensoralg.arrays.protocols import Array
from tensoralg.engines.cuda.device import hardware_of
from tensoralg.engines.cuda.word_launches import word_launcher
from tensoralg.engines.errors import RouteError
from tensoralg.kernels.gpu.hardware import Hardware
from tensoralg.kernels.gpu.intrinsics import WARP
from tensoralg.kernels.stacks.factorizations import MOST_THREADS, StackKernel, scratch_entries
from tensoralg.kernels.stacks.teams import FLAG_BYTES, WORD_COUNT, leading_words
from tensoralg.planning.requests import Layout
from tensoralg.planning.rounding import ceil_div, power_below

# The most matrices and bytes of shared memory in a block, as timed on an H100 and an H200.
_BLOCK_LIMITS = {"svd": (WARP, 40 * 1024), "qr": (8, 40 * 1024), "eigh": (16, 80 * 1024)}
# This many short matrices keep a GPU busy with fewer threads each than they have columns.
_MANY, _SHORT, _MEMBERS_OF_MANY = 1000, 16, 8


def launcher(kind: str, layout: Layout, gpu: int) -> Callable[..., np.ndarray]:
    """Takes a stack and the arrays for its factors, and gives the statuses on the host."""
    (count, rows, columns), dtype = layout.shape, layout.dtype
    matrix_bytes = scratch_entries(kind, rows, columns) * dtype.itemsize
    members, together = _team_sizes(kind, count, columns, matrix_bytes, hardware_of(gpu))
    grid = (ceil_div(count, together), together * members, FLAG_BYTES + together * matrix_bytes)
    if grid[-1] > hardware_of(gpu).shared_bytes:
        raise RouteError("generated", f"a {rows}x{columns} matrix does not fit in shared memory")
    start = word_launcher(StackKernel(kind, dtype, together, on_gpu=True), WORD_COUNT, gpu)

    def launch(stack: Array, factors: Sequence[Array]) -> np.ndarray:
        statuses = cupy.empty(count, np.int32)
        words = leading_words(stack, [x.data.ptr for x in (stack, *factors, statuses)])
        start(*grid, [*words, 0, count, 0, members])
        return statuses.get()

    return launch


def _team_sizes(
    kind: str, count: int, columns: int, matrix_bytes: int, hardware: Hardware
) -> tuple[int, int]:
    """The threads for each matrix, and the matrices in a block."""
    members = columns // 2 if kind == "svd" else columns  # one for each rotation, or each column
    is_crowded = count >= _MANY and columns <= _SHORT
    members = min(max(1, members), _MEMBERS_OF_MANY if is_crowded else MOST_THREADS)
    most, nbytes = _BLOCK_LIMITS[kind]
    room = min(nbytes, hardware.shared_bytes - FLAG_BYTES)
    fitting = min(most, room // matrix_bytes, MOST_THREADS // members)
    return members, power_below(max(fitting, 1))
