"""The memory that a call really takes."""

import tracemalloc

import numpy as np


def peak_of(xp, call):
    """The result of a warm call, and the most that it had allocated at once."""
    call()
    if xp is np:
        tracemalloc.start()
        try:
            return call(), tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()
    pool = xp.get_default_memory_pool()
    before = pool.used_bytes()
    if hasattr(xp, "is_standin"):
        pool.peak_bytes = before
        return call(), pool.peak_bytes - before
    peaks = [before]

    def allocate(size):
        memory = pool.malloc(size)
        peaks.append(pool.used_bytes())
        return memory

    with xp.cuda.using_allocator(allocate):
        return call(), max(peaks) - before
