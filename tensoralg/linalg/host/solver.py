"""Which of LAPACK's drivers a stack on the host gets, and on how many threads."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from tensoralg.linalg import drivers
from tensoralg.linalg.calls import Solver
from tensoralg.linalg.drivers import Driver, narrowed, one_by_one
from tensoralg.linalg.host import fortran, shares, staged, whole
from tensoralg.linalg.truncation import Truncation
from tensoralg.planning.requests import Layout

# The mean side from which LAPACK's stages, called one by one, beat its driver on two Zen 4 cores:
# for real matrices, and for complex ones.
_SMALLEST_STAGED = {"svd": (200, 160), "qr": (100, 80), "eigh": (240, 160), "truncated": (112, 72)}
SMALL_ENTRIES = 64**2  # up to here, BLAS uses one thread and no stage is called alone
# Below this, its threads cost more than they gain, up to twice the time of one, but for real eigh.
_ENTRIES_WORTH_BLAS_THREADS = 180**2
_FEW_MATRICES = 4  # whose norms are a quicker test of their scale than their largest entries
_QR_SPEED = 6  # beside the other two, on small matrices


def _lapack_drivers(kind: str, layout: Layout, truncation: Truncation) -> list[Driver]:
    """The fastest first."""
    fastest: Any = getattr(staged, kind)
    if kind == "qr":
        found: list[Driver] = [whole.qr]
    else:
        slowest = whole.svd_by_qr_iteration if kind == "svd" else whole.eigh_by_qr_iteration
        found = [getattr(whole, kind), one_by_one(slowest, np)]
        fastest = functools.partial(fastest, truncation=truncation)
    smallest = _SMALLEST_STAGED["truncated" if truncation else kind][layout.dtype.kind == "c"]
    if layout.shape[1] * layout.shape[2] < smallest**2 or not fortran.is_available():
        return found
    if layout.shape[0] > 1 and truncation:
        found = [narrowed(kind, driver, truncation) for driver in found]
    return [one_by_one(fastest, np), *found]


def solver(kind: str, layout: Layout, truncation: Truncation, threads: int | None) -> Solver:
    count, rows, columns = layout.shape
    in_turn = _lapack_drivers(kind, layout, truncation)
    low, high = (x**2 for x in drivers.SAFE_RANGE[layout.dtype.char.lower()])

    def solve(stack: np.ndarray) -> Sequence[Any]:
        if count <= _FEW_MATRICES and all(low < np.vdot(x, x).real < high for x in stack):
            return drivers.run_in_turn(in_turn, stack, np)
        return drivers.run_scaled(kind, in_turn, stack, abs(stack).max(axis=(1, 2)), np)

    entries = rows * columns
    is_serial = SMALL_ENTRIES < entries < _ENTRIES_WORTH_BLAS_THREADS and (
        kind != "eigh" or layout.dtype.kind == "c"
    )
    smallest = shares.smallest_share(entries, entries) * (_QR_SPEED if kind == "qr" else 1)
    return lambda stack: shares.solve_on_threads(solve, stack, smallest, threads, is_serial)
