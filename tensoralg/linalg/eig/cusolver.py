"""Large matrices on the GPU, one at a time through cuSOLVER's xgeev."""

from typing import Any, cast

import cupy
import cupyx
import numpy as np
from nvmath.bindings import cusolver, cusolverDn

from tensoralg.arrays.host import HOST
from tensoralg.engines.cuda import routes
from tensoralg.linalg.eig import cpu
from tensoralg.linalg.eig.launch import require_memory
from tensoralg.linalg.eig.outcome import Outcome, blank_outcome
from tensoralg.linalg.gpu.cusolver import session
from tensoralg.linalg.statuses import Status
from tensoralg.settings import Options


def solve(stack: Any, wants_vectors: bool, options: Options) -> Outcome:
    count, n, _ = stack.shape
    outcome = blank_outcome(cupy, stack, wants_vectors)
    outcome.statuses[~cupy.isfinite(stack).all(axis=(1, 2)).get()] = Status.NOT_FINITE
    if outcome.statuses.any():
        return outcome

    # xgeev reads columns and overwrites them, so each matrix is copied into this one.
    matrix = cupy.empty((n, n), stack.dtype, order="F")
    packed = cupy.empty_like(matrix) if wants_vectors else matrix
    infos = cupy.zeros(count, np.int32)
    data_type = routes.data_type(stack.dtype)
    job = cusolver.EigMode.VECTOR if wants_vectors else cusolver.EigMode.NOVECTOR
    with session() as handles:

        def operands(index: int) -> tuple[Any, ...]:
            values = (routes.data_type(outcome.values.dtype), outcome.values[index].data.ptr)
            source, vectors = ((data_type, array.data.ptr, n) for array in (matrix, packed))
            jobs = (cusolver.EigMode.NOVECTOR, job)
            return (*handles, *jobs, n, *source, *values, *vectors, *vectors, data_type)

        device_bytes, host_bytes = cusolverDn.xgeev_buffer_size(*operands(0))
        require_memory(device_bytes + (1 + wants_vectors) * matrix.nbytes, options.memory_limit, n)
        on_device = cupy.empty(device_bytes, np.uint8)
        on_host = cupyx.empty_pinned(host_bytes, np.uint8)
        workspace = (on_device.data.ptr, device_bytes, on_host.ctypes.data, host_bytes)
        for index in range(count):
            matrix[...] = stack[index]
            cusolverDn.xgeev(*operands(index), *workspace, infos[index].data.ptr)
            if outcome.vectors is not None:
                _unpack(packed, outcome.values[index], outcome.vectors[index])
                # xgeev can report success and give NaN vectors, as for defective pairs.
                lengths = cupy.linalg.norm(outcome.vectors[index], axis=0)
                infos[index] |= ~(abs(lengths - 1) < 0.01).all()
        # This also waits until the workspace is no longer in use.
        failed = np.flatnonzero(infos.get()).tolist()
    for index in failed:
        _redo_with_lapack(stack, outcome, slice(index, index + 1), options)
    return outcome


def _redo_with_lapack(stack: Any, outcome: Outcome, piece: slice, options: Options) -> None:
    matrix = stack[piece].get()
    solve = cpu.solver(HOST.layout(matrix), outcome.vectors is not None, options)
    *redone, outcome.statuses[piece] = solve(matrix)
    for target, result in zip(outcome, redone):
        cast(Any, target)[piece].set(np.ascontiguousarray(result))


def _unpack(packed: Any, values: Any, vectors: Any) -> None:
    """A real matrix's conjugate pair of vectors comes as a real and an imaginary column."""
    if packed.dtype.kind == "c":
        vectors[...] = packed
        return
    starts_pair, ends_pair = values.imag > 0, values.imag < 0
    columns = cupy.arange(len(values))
    vectors.real = packed[:, columns - ends_pair]
    vectors.imag = packed[:, columns + starts_pair]
    vectors.imag *= cupy.sign(values.imag)
