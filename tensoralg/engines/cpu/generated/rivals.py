"""Notices that threads of some other library, such as PySCF's OpenMP, are at work. For Linux."""

import math
import threading
import time
from collections.abc import Iterable

_WINDOW_SECONDS = 0.02  # over which CPU time is compared, at least
_WORKING_SHARE = 0.05  # of one core
_MEMORY_SECONDS = 0.3  # for which rivals are expected to come back


def clock_of(thread_id: int) -> int:
    """Linux's CPU clock of a thread. Unlike ``pthread_getcpuclockid``, safe if it has ended."""
    return ~thread_id << 3 | 6


class Rivals:
    """The threads that are neither Python's nor known workers. They may come and go."""

    def __init__(self) -> None:
        self.known_clocks: set[int] = set()
        self._start, self._seconds, self._expected_until = 0.0, math.inf, 0.0

    def are_working(self, now: float) -> bool:
        if now > self._start + _WINDOW_SECONDS:
            seconds = self._cpu_seconds()
            if seconds - self._seconds > _WORKING_SHARE * (now - self._start):
                self._expected_until = now + _MEMORY_SECONDS
            self._start, self._seconds = now, seconds
        return now < self._expected_until

    def _cpu_seconds(self) -> float:
        ids = [thread.native_id for thread in threading.enumerate()]
        pythons = {clock_of(x) for x in (threading.get_native_id(), *ids) if x is not None}
        # Reading a thread's clock brings the process's up to date, so that one is read last.
        known = sum(self._read(pythons | self.known_clocks))
        return time.process_time() - known

    def _read(self, clocks: set[int]) -> Iterable[float]:
        for clock in clocks:
            try:
                yield time.clock_gettime(clock)
            except OSError:  # its thread has ended
                self.known_clocks.discard(clock)
