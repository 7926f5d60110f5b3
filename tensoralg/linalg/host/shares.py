"""Shares the matrices of a stack among the cores."""

import contextlib
import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from tensoralg.engines.cpu.blas_pool import limited_blas
from tensoralg.engines.cpu.threads import run_parallel, thread_count
from tensoralg.linalg.calls import Solver
from tensoralg.linalg.drivers import joined
from tensoralg.planning.rounding import ceil_div

# LAPACK takes about 0.25 us for each entry of a small matrix, so this is half a millisecond.
_ENTRIES_WORTH_A_THREAD = 2000
# NumPy keeps the GIL in a call whose results have at most this many entries.
_ENTRIES_UNDER_THE_GIL = 500
# BLAS libraries use one thread for smaller matrices anyway.
_SMALLEST_THREADED_BY_BLAS = 32


def smallest_share(entries: int, result_entries: int) -> int:
    """The fewest matrices, each of these sizes, that are worth a thread's call of NumPy."""
    return max(
        ceil_div(_ENTRIES_WORTH_A_THREAD, entries), _ENTRIES_UNDER_THE_GIL // result_entries + 1
    )


def solve_on_threads(
    solve: Solver, stack: np.ndarray, smallest: int, threads: int | None, is_serial: bool = False
) -> Sequence[Any]:
    """Each thread takes at least `smallest` matrices. `is_serial` holds BLAS to one thread."""
    workers = worker_count(len(stack), smallest, threads)
    if workers == 1 and threads is None and not is_serial:
        return solve(stack)
    outcomes: list[Any] = [None] * workers

    def solve_share(worker: int, start: int, stop: int) -> None:
        outcomes[worker] = solve(stack[start:stop])

    with _blas_limit(max(stack.shape[1:]), 1 if workers > 1 or is_serial else threads):
        bounds = split_evenly(0, len(stack), workers)
        run_parallel([functools.partial(solve_share, i, *x) for i, x in enumerate(bounds)])
    return joined(outcomes, np) if workers > 1 else outcomes[0]


def worker_count(count: int, smallest: int, threads: int | None) -> int:
    return min(count // smallest, thread_count(threads)) if count > smallest else 1


def split_evenly(start: int, stop: int, parts: int) -> list[tuple[int, int]]:
    length = stop - start
    return [(start + length * i // parts, start + length * (i + 1) // parts) for i in range(parts)]


def _blas_limit(n: int, threads: int | None) -> contextlib.AbstractContextManager[None]:
    if threads is None or n < _SMALLEST_THREADED_BY_BLAS:
        return contextlib.nullcontext()
    return limited_blas(min(threads, thread_count(None)))
