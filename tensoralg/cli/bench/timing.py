"""The stopwatch."""

import gc
import math
import time
from collections.abc import Callable
from typing import Any

_BATCHES = 3
# A library with nothing to warm up gets no further batch once it has used this many seconds.
_PATIENCE = 0.5


def warm_seconds(
    call: Callable[[], Any], wait: Callable[[Any], Any], batch_seconds: float, first: float | None
) -> float:
    """The time of one call, from the best of three batches that each end with one wait.

    `first` is the time of the first call, or None for a library that may still get faster.
    Otherwise a first call of over a second stands for the warm time too.
    """
    if first is not None and first > 2 * _PATIENCE:
        return first
    count, spent = 1, 0.0
    times: list[float] = []
    while len(times) < _BATCHES and (first is None or spent < _PATIENCE):
        elapsed = _batch(call, wait, count)
        if elapsed >= batch_seconds / 2:
            times.append(elapsed / count)
            spent += elapsed
        else:
            count = math.ceil(count * batch_seconds / max(elapsed, 1e-6))
    return min(times)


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
