"""Which drivers a stack on the GPU gets."""

from collections.abc import Sequence
from typing import Any

import cupy
import numpy as np

from tensoralg.arrays.protocols import Array
from tensoralg.engines.errors import RouteError
from tensoralg.linalg import drivers
from tensoralg.linalg.calls import Solver
from tensoralg.linalg.drivers import Driver, narrowed, one_by_one, require_convergence
from tensoralg.linalg.gpu import cusolver, gram
from tensoralg.linalg.host import solver as host
from tensoralg.linalg.truncation import Truncation
from tensoralg.planning.requests import Layout

# Up to this ``long side * short side**2``, LAPACK has the factors back on an H100 sooner than the
# drivers here, which take a millisecond or so for any matrix.
_MOST_WORK_FOR_HOST = {"svd": 104**3, "qr": 88**3, "eigh": 72**3}


def solver(kind: str, layout: Layout, truncation: Truncation, threads: int | None) -> Solver:
    count, *sides = layout.shape
    # Only eigh has a driver that solves a stack in about the time of one matrix.
    work = max(sides) * min(sides) ** 2 * (count**3 if kind == "eigh" else 1)
    if layout.dtype.kind == "c" and kind != "svd":
        work *= 2
    if work <= _MOST_WORK_FOR_HOST[kind]:
        return _through_host(host.solver(kind, layout, truncation, threads))
    if kind == "qr":
        return _qr_with_late_check

    def with_lapack(stack: Array) -> Sequence[Array]:
        whole = host.solver(kind, Layout.dense(stack.shape, stack.dtype), Truncation(), threads)
        *factors, statuses = _through_host(whole)(stack)
        require_convergence(statuses.any())
        return factors

    in_turn: list[Driver]
    if kind == "svd":
        fastest = one_by_one(lambda a: _by_gram_matrices(a, truncation), cupy)
        slower = (one_by_one(_by_qr_iteration, cupy), with_lapack)
        in_turn = [fastest, *[narrowed(kind, driver, truncation) for driver in slower]]
    else:
        in_turn = [cusolver.eigh, with_lapack]
    return lambda stack: drivers.run_scaled(kind, in_turn, stack, _largest(stack).get(), cupy)


def _by_gram_matrices(a: Array, truncation: Truncation) -> Sequence[Array]:
    try:
        return gram.svd(a, truncation)
    except RouteError as error:  # as without NVRTC; the next driver needs no kernel
        raise np.linalg.LinAlgError(str(error)) from error


def _by_qr_iteration(a: Array) -> Sequence[Array]:
    """cuSOLVER's gesvd. CuPy does not say if it converged, so the product has to tell."""
    u, s, vh = cupy.linalg.svd(a, full_matrices=False)
    allowed = 10 * max(a.shape) * np.finfo(a.dtype).eps * s[0]
    require_convergence(not abs((u * s) @ vh - a).max() <= allowed)
    return u, s, vh


def _qr_with_late_check(stack: Array) -> Sequence[Any]:
    """QR does not iterate, so it can start on any entries. The host waits only for their scale."""
    on_gpu, arrival = _largest(stack), cupy.cuda.Event(disable_timing=True)
    largest = np.frombuffer(cupy.cuda.alloc_pinned_memory(on_gpu.nbytes), on_gpu.dtype, len(stack))
    on_gpu.get(out=largest, blocking=False)
    arrival.record()
    factors = _qr(stack)
    arrival.synchronize()
    drivers_of_qr = [lambda a: factors if a is stack else _qr(a)]
    return drivers.run_scaled("qr", drivers_of_qr, stack, largest, cupy)


def _qr(stack: Array) -> Sequence[Array]:
    return one_by_one(cupy.linalg.qr, cupy)(stack) if len(stack) == 1 else cupy.linalg.qr(stack)


def _largest(stack: Array) -> Array:
    """A reduction along axes gives each matrix only one block of threads."""
    magnitudes = abs(stack)
    if len(stack) == 1:
        return magnitudes.max().reshape(1)
    return magnitudes.max(axis=2).max(axis=1)


def _through_host(solve: Solver) -> Solver:
    def round_trip(stack: Array) -> Sequence[Any]:
        *factors, statuses = solve(stack.get())
        return [*map(cupy.asarray, factors), statuses]

    return round_trip
