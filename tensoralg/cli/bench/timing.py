"""The stopwatch."""

import gc
import math
import time
from collections.abc import Callable
from typing import Any

_BATCHES = 3


def warm_seconds(
    call: Callable[[], Any],
    wait: Callable[[Any], Any],
    batch_seconds: float,
    patience: float = math.inf,
) -> float:
    """The time of one call, from the best of three batches that each end with one wait.

    No further batch starts once those that count have taken `patience` seconds.
    """
    count, spent = 1, 0.0
    times: list[float] = []
    while len(times) < _BATCHES and spent < patience:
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
