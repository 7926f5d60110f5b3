"""Stacks on the host: a kernel for many small matrices, and LAPACK for any others."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from tensoralg.engines.errors import RouteError
from tensoralg.linalg import drivers
from tensoralg.linalg.calls import Solver
from tensoralg.linalg.drivers import Driver
from tensoralg.linalg.host import shares, whole
from tensoralg.linalg.statuses import Status
from tensoralg.planning.dtypes import COMPLEX128, FLOAT64
from tensoralg.planning.requests import Layout
from tensoralg.settings import Options

_FEWEST_FOR_KERNEL, _LARGEST_FOR_KERNEL = 64, 16


def solver(layout: Layout, wants_vectors: bool, options: Options) -> Solver:
    count, n, _ = layout.shape
    solve = _lapack_solver(n, wants_vectors, options.threads)
    if options.engine == "auto" and count >= _FEWEST_FOR_KERNEL and 1 < n <= _LARGEST_FOR_KERNEL:
        solve = _kernel_solver(layout, wants_vectors, options.threads, solve)
    if layout.dtype.char in "dD":
        return solve

    def solve_in_double(stack: np.ndarray) -> Sequence[Any]:
        *results, statuses = solve(stack.astype(np.promote_types(stack.dtype, FLOAT64)))
        return [*[x.astype(np.complex64) for x in results], statuses]

    return solve_in_double


def _lapack_solver(n: int, wants_vectors: bool, threads: int | None) -> Solver:
    driver = whole.eig if wants_vectors else whole.eigvals
    in_turn = [driver, functools.partial(_rescaled, driver)]
    smallest = shares.smallest_share(n**2, n**3 if wants_vectors else n)

    def solve_share(stack: np.ndarray) -> Sequence[Any]:
        return drivers.run_in_turn(in_turn, stack, np)

    def solve(stack: np.ndarray) -> Sequence[Any]:
        finite = np.isfinite(stack)
        if np.count_nonzero(finite) < finite.size:
            return [np.where(finite.all(axis=(1, 2)), Status.SOLVED, Status.NOT_FINITE)]
        return shares.solve_on_threads(solve_share, stack, smallest, threads)

    return solve


def _rescaled(driver: Driver, stack: np.ndarray) -> Sequence[np.ndarray]:
    """Some builds of LAPACK give up on matrices of extreme scale."""
    largest = np.maximum(abs(stack.real), abs(stack.imag)).max(axis=(1, 2))
    scales = drivers.power_of_two_near(largest)[:, None]
    values, *vectors = driver(stack / scales[:, None])
    return [values * scales, *vectors]


def _kernel_solver(
    layout: Layout, wants_vectors: bool, threads: int | None, lapack: Solver
) -> Solver:
    """LAPACK takes each matrix that the kernel leaves, or all if there is no kernel."""
    from tensoralg.linalg.host.kernel import launcher

    kind = "real_" * (layout.dtype.kind != "c") + ("eig" if wants_vectors else "eigvals")
    shapes = [layout.shape[:2], layout.shape][: 1 + wants_vectors]
    try:
        launch = launcher(kind, Layout.dense(layout.shape, COMPLEX128), threads)
    except RouteError:
        return lapack

    def solve(stack: np.ndarray) -> Sequence[Any]:
        results = [np.empty(shape, COMPLEX128) for shape in shapes]
        statuses = launch(stack.astype(COMPLEX128, copy=False), results)
        if len(left := np.flatnonzero(statuses)):
            *others, statuses[left] = lapack(stack[left])
            for result, other in zip(results, others):
                result[left] = other
        return [*results, statuses]

    return solve
