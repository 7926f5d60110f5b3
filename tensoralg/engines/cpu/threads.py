"""How many threads a call may use, and a pool that runs them."""

import functools
import os
import sys
from collections.abc import Callable, Sequence
from typing import Any

from tensoralg.caching import once
from tensoralg.engines.cpu.blas_pool import blas_libraries
from tensoralg.engines.cpu.float_mode import in_this_mode

# Read at import, as OpenMP does: a Dask cluster later sets it to 1, meaning only its workers.
_OMP_NUM_THREADS = os.environ.get("OMP_NUM_THREADS", "")


def thread_count(requested: int | None) -> int:
    """The `threads` option, or else what the affinity, ``OMP_NUM_THREADS`` and BLAS allow.

    Asking BLAS's pools makes threadpoolctl's limits apply.
    """
    if requested is not None:
        return requested
    count = _allowed_cores()
    for ask in _limits():
        if (limit := ask()) < count:
            count = limit
    return count if count > 1 else 1


def planned_cores(requested: int | None) -> int:
    """The cores that work is cut for. Passing limits change neither it nor a kernel's bits."""
    return requested or _first_allowed_cores()


def _allowed_cores() -> int:
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1


_first_allowed_cores = functools.cache(_allowed_cores)


def run_parallel(jobs: Sequence[Callable[[], None]]) -> None:
    """Run each job on a thread of its own, the first on this one, and wait for all.

    Python's pools take no work once the main thread has returned. This thread then does it.
    """
    futures = []
    try:
        try:
            for job in jobs[1:]:
                futures.append(_pool().submit(in_this_mode(job)))
        except RuntimeError as refusal:
            if "shutdown" not in str(refusal):  # after any other failure the job may be queued
                raise
        for job in (*jobs[:1], *jobs[1 + len(futures) :]):
            job()
    finally:
        errors = [future.exception() for future in futures]
    for error in errors:
        if error is not None:
            raise error


@once
def _limits() -> list[Callable[[], int]]:
    """A BLAS that was built without threads, as PySCF's is, sets none.

    ``OMP_NUM_THREADS`` may list a count for each level of nesting.
    """
    outermost = _OMP_NUM_THREADS.partition(",")[0].strip()
    return [
        pool.get_num_threads
        for pool in blas_libraries().lib_controllers
        if getattr(pool, "threading_layer", None) not in ("disabled", "sequential")
    ] + [lambda: int(outermost)] * bool(outermost.isdecimal() and int(outermost))


@once
def _pool() -> Any:
    from concurrent.futures import ThreadPoolExecutor

    return ThreadPoolExecutor(1024, thread_name_prefix="tensoralg")


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_pool.cache_clear)  # type: ignore[attr-defined]
