"""cuSOLVER's handle, and its solvers for stacks of Hermitian matrices.

Its batched Jacobi solver, which CuPy uses, is quicker up to 32 rows. But on steep and clustered
spectra it errs over ten times as much as LAPACK.
"""

import contextlib
from collections.abc import Iterator

import cupy
import numpy as np
from nvmath.bindings import cusolverDn

from tensoralg.arrays.protocols import Array
from tensoralg.engines.cuda import routes
from tensoralg.linalg.drivers import require_convergence

_WITH_VECTORS, _LOWER = 1, 0  # a cusolverEigMode_t and a cublasFillMode_t
# These bound the workspace of one call, which is several times as large as its matrices.
_MOST_ENTRIES, _MOST_MATRICES = 2**24, 2**12
# For these rows, on an H200, the batched driver solves two matrices sooner than the other solves
# one. For more rows it takes as long as the other does for five.
_ROWS_FOR_TWINS, _FEWEST_IN_LARGE_BATCH = range(33, 129), 6


@contextlib.contextmanager
def session() -> Iterator[tuple[int, int]]:
    """A handle on the current stream, and parameters. CuPy keeps a handle for each thread."""
    handle = cupy.cuda.Device().cusolver_handle
    cusolverDn.set_stream(handle, cupy.cuda.get_current_stream().ptr)
    parameters = cusolverDn.create_params()
    try:
        yield handle, parameters
    finally:
        cusolverDn.destroy_params(parameters)


def eigh(stack: Array) -> tuple[Array, Array]:
    transposed = stack.swapaxes(1, 2).copy()
    return eigh_in_place(transposed), transposed.swapaxes(1, 2)


def eigh_in_place(stack: Array) -> Array:
    """The eigenvalues. The stack is in C order, so cuSOLVER sees each matrix's conjugate.

    It reads the upper triangle, and leaves the conjugate of an eigenvector in each row.
    """
    count, n, _ = stack.shape
    if count == 1 and n in _ROWS_FOR_TWINS:
        twins = cupy.concatenate([stack, stack])
        values = eigh_in_place(twins)
        stack[...] = twins[:1]
        return values[:1]
    values, infos = cupy.empty((count, n), stack.dtype.char.lower()), cupy.empty(count, np.int32)
    piece = min(count, _MOST_MATRICES, max(1, _MOST_ENTRIES // n**2))
    if n > _ROWS_FOR_TWINS[-1] and piece < _FEWEST_IN_LARGE_BATCH:
        piece = 1
    with session() as handles:
        for first in range(0, count, piece):
            pieces = (stack, values, infos)
            _solve(handles, *(pieces if count <= piece else [x[first:][:piece] for x in pieces]))
    return values


def _solve(handles: tuple[int, int], vectors: Array, values: Array, infos: Array) -> None:
    count, n, _ = vectors.shape
    data_type = routes.data_type(vectors.dtype)
    matrices = (n, data_type, vectors.data.ptr, n, routes.data_type(values.dtype), values.data.ptr)
    problem = (*handles, _WITH_VECTORS, _LOWER, *matrices, data_type)
    if count == 1:
        sizes, solve, batch = cusolverDn.xsyevd_buffer_size, cusolverDn.xsyevd, []
    else:
        sizes, solve, batch = (
            cusolverDn.xsyev_batched_buffer_size,
            cusolverDn.xsyev_batched,
            [count],
        )
    device_bytes, host_bytes = sizes(*problem, *batch)
    on_device, on_host = cupy.empty(device_bytes, np.uint8), np.empty(host_bytes, np.uint8)
    workspace = (on_device.data.ptr, device_bytes, on_host.ctypes.data, host_bytes)
    solve(*problem, *workspace, infos.data.ptr, *batch)
    require_convergence(infos.get().any())  # also waits until the workspace is free
