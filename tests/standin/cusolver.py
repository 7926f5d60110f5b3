"""``nvmath.bindings.cusolverDn``: the eigenvalues of Hermitian matrices."""

import functools
from dataclasses import dataclass

import numpy as np

from standin import memory, runtime
from standin.libraries import DTYPES
from standin.objects import Fault, calls, find, register, release, require_device

EXPORTS = """set_stream create_params destroy_params xsyevd xsyevd_buffer_size xsyev_batched
    xsyev_batched_buffer_size create_syevj_info destroy_syevj_info ssyevj_batched dsyevj_batched
    cheevj_batched zheevj_batched ssyevj_batched_buffer_size dsyevj_batched_buffer_size
    cheevj_batched_buffer_size zheevj_batched_buffer_size"""

_HOST_BYTES = 16


@dataclass
class _Handle:
    device: int
    stream: int = 0


@functools.cache
def handle_of(device):
    """The one that CuPy keeps."""
    return register("cusolver handle", _Handle(device))


def set_stream(handle, stream):
    find("cusolver handle", handle).stream = stream


def create_params():
    return register("cusolver parameters", None)


def destroy_params(params):
    release("cusolver parameters", params)


def xsyev_batched_buffer_size(
    handle, params, jobz, uplo, n, type_a, a, lda, type_w, w, compute_type, batch_size
):
    require_device(find("cusolver handle", handle).device, "the handle")
    find("cusolver parameters", params)
    if compute_type != type_a or DTYPES[type_w].char != DTYPES[type_a].char.lower():
        raise Fault("the values must be the real type of the matrix, which is the compute type")
    if jobz != 1 or uplo not in (0, 1) or lda < max(n, 1) or not 0 < n * lda * batch_size < 2**31:
        raise Fault("an invalid job, triangle or size")
    return 2 * n * n * batch_size * DTYPES[type_a].itemsize, _HOST_BYTES


def xsyev_batched(*arguments):
    *problem, on_device, device_bytes, on_host, host_bytes, info, count = arguments
    handle, _, _, uplo, n, type_a, a, lda, _, w, _ = problem
    if device_bytes < xsyev_batched_buffer_size(*problem, count)[0] or host_bytes < _HOST_BYTES:
        raise Fault("the workspace is too small")
    if memory.pool.owner(on_host):
        raise Fault("the host's workspace is on the device")
    _submit(handle, uplo, (count, n, lda), DTYPES[type_a], (a, w, info), (on_device, device_bytes))


def _submit(handle, uplo, sizes, dtype, addresses, workspace):
    (count, n, lda), (a, w, info) = sizes, addresses
    calls["cusolver.eigh"] += 1

    def run():
        memory.view(workspace[0], workspace[1:], (1,), np.dtype(np.uint8), "the workspace")
        matrices = memory.view(a, (count, n, n), (n * lda, 1, lda), dtype, "A")
        values = memory.view(w, (count, n), (n, 1), np.dtype(dtype.char.lower()), "W")
        values[...], matrices[...] = np.linalg.eigh(matrices, "LU"[uplo])
        memory.view(info, (count,), (1,), np.dtype(np.int32), "info")[...] = 0

    runtime.submit(find("cusolver handle", handle).stream, run)


def xsyevd_buffer_size(*problem):
    return xsyev_batched_buffer_size(*problem, 1)


def xsyevd(*arguments):
    xsyev_batched(*arguments, 1)


def create_syevj_info():
    return register("jacobi settings", None)


def destroy_syevj_info(info):
    release("jacobi settings", info)


def _jacobi_length(handle, jobz, uplo, n, a, lda, w, settings, count):
    require_device(find("cusolver handle", handle).device, "the handle")
    find("jacobi settings", settings)
    if jobz != 1 or uplo not in (0, 1) or not 0 < n <= min(lda, 32) or count < 1:
        raise Fault("an invalid job, triangle or size")
    return n * count


def _jacobi(char, handle, jobz, uplo, n, a, lda, w, work, length, info, settings, count):
    if length < _jacobi_length(handle, jobz, uplo, n, a, lda, w, settings, count):
        raise Fault("the workspace is too small")
    dtype = np.dtype(char)
    _submit(handle, uplo, (count, n, lda), dtype, (a, w, info), (work, length * dtype.itemsize))


ssyevj_batched, dsyevj_batched, cheevj_batched, zheevj_batched = (
    functools.partial(_jacobi, char) for char in "fdFD"
)
ssyevj_batched_buffer_size = dsyevj_batched_buffer_size = _jacobi_length
cheevj_batched_buffer_size = zheevj_batched_buffer_size = _jacobi_length
