"""The stopwatch."""

import gc
import math
import statistics
import time
from collections.abc import Callable
from typing import Any

import numpy as np

_BATCHES = 3
_BLAS_SIDE = 256  # a product of such matrices is long enough for a BLAS to wake its threads


def warm_seconds(
    call: Callable[[], Any],
    wait: Callable[[Any], Any],
    batch_seconds: float,
    patience: float = math.inf,
) -> float:
    """The time of one call, from the best of three batches that each end with one wait.

    Calls that each fill a batch stop after `patience` seconds. Shorter ones go on, as a slow batch
    of those may have waited for a compiler.
    """
    count, spent = 1, 0.0
    times: list[float] = []
    while len(times) < _BATCHES and (spent < patience or count > 1):
        elapsed = _batch(call, wait, count)
        if elapsed >= batch_seconds / 2:
            times.append(elapsed / count)
            spent += elapsed
        else:
            count = math.ceil(count * batch_seconds / max(elapsed, 1e-6))
    return min(times)


def seconds_after_blas(
    call: Callable[[], Any],
    wait: Callable[[Any], Any],
    batch_seconds: float,
    patience: float = math.inf,
) -> float:
    """As `warm_seconds`, but the median of single calls that each follow a matrix product."""
    matrix, product = np.ones((2, _BLAS_SIDE, _BLAS_SIDE))
    end = time.perf_counter() + _BATCHES * batch_seconds
    times: list[float] = []
    while (len(times) < _BATCHES or time.perf_counter() < end) and sum(times) < patience:
        np.matmul(matrix, matrix, out=product)
        times.append(_batch(call, wait, 1))
    return statistics.median_low(times)


def _batch(call: Callable[[], Any], wait: Callable[[Any], Any], count: int) -> float:
    gc.disable()
    try:
        start = time.perf_counter()
        for _ in range(count - 1):
            call()
        wait(call())
        return time.perf_counter() - start
    finally:
        gc.enable()
