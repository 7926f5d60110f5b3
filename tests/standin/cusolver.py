"""``nvmath.bindings.cusolverDn``: the eigenvalues of Hermitian matrices."""

import functools
from dataclasses import dataclass

import numpy as np

from standin import memory, runtime
from standin.libraries import DTYPES
from standin.objects import Fault, calls, find, register, release, require_device

EXPORTS = """set_stream create_params destroy_params xsyevd xsyevd_buffer_size xsyev_batched
    xsyev_batched_buffer_size"""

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
    handle, _, _, uplo, n, type_a, a, lda, type_w, w, _ = problem
    if device_bytes < xsyev_batched_buffer_size(*problem, count)[0] or host_bytes < _HOST_BYTES:
        raise Fault("the workspace is too small")
    if memory.pool.owner(on_host):
        raise Fault("the host's workspace is on the device")
    calls["cusolver.eigh"] += 1

    def run():
        memory.view(on_device, (device_bytes,), (1,), np.dtype(np.uint8), "the workspace")
        matrices = memory.view(a, (count, n, n), (n * lda, 1, lda), DTYPES[type_a], "A")
        values = memory.view(w, (count, n), (n, 1), DTYPES[type_w], "W")
        values[...], matrices[...] = np.linalg.eigh(matrices, "LU"[uplo])
        memory.view(info, (count,), (1,), np.dtype(np.int32), "info")[...] = 0

    runtime.submit(find("cusolver handle", handle).stream, run)


def xsyevd_buffer_size(*problem):
    return xsyev_batched_buffer_size(*problem, 1)


def xsyevd(*arguments):
    xsyev_batched(*arguments, 1)
