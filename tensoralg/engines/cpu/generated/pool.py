"""The threads that help with generated kernels. They run machine code only, and need no GIL."""

import ctypes
import functools
import os
import sys
import threading
import time
from collections.abc import Callable

from tensoralg.engines.cpu import float_mode
from tensoralg.engines.cpu.generated.borrowing import Borrower
from tensoralg.engines.cpu.generated.permanent import (
    address_of,
    permanent_code,
    permanent_words,
    python_function,
)
from tensoralg.kernels.cpu import words
from tensoralg.kernels.cpu.words import MAILBOX_WORDS, Mailbox

MOST_THREADS = 1024


class Pool:
    """Workers look for a job for a moment after their last, and then sleep on a lock."""

    def __init__(self) -> None:
        self._run, self.work = permanent_code("Run"), permanent_code("Work", 2)
        size = ctypes.c_size_t
        self._words = permanent_words(MOST_THREADS * MAILBOX_WORDS)
        self.address = ctypes.addressof(self._words)
        self._library = library = ctypes.PyDLL("kernel32" if sys.platform == "win32" else None)
        give_way = library.SwitchToThread if sys.platform == "win32" else library.sched_yield
        can_place = sys.platform == "linux" and hasattr(library, "pthread_setaffinity_np")
        self._current_core = library.sched_getcpu if can_place else None
        self._words[words.Pool.YIELD] = address_of(give_way)
        self._words[words.Pool.ACQUIRE] = address_of(ctypes.pythonapi.PyThread_acquire_lock)
        self._words[words.Pool.RELEASE] = address_of(ctypes.pythonapi.PyThread_release_lock)
        self._words[words.Pool.GET_MODE] = address_of(float_mode.get_mode)
        self._words[words.Pool.SET_MODE] = address_of(float_mode.set_mode)
        arguments = (ctypes.py_object, ctypes.py_object, ctypes.c_char_p, size, size)
        # Takes a submission's words, a tuple of arrays, scalars, a thread count and scratch memory.
        self.run: Callable[..., None] = ctypes.CFUNCTYPE(None, *arguments)(self._run)
        # Takes a template, the values of one shape, and the array for a submission's words.
        self.expand: Callable[..., None] = ctypes.PYFUNCTYPE(
            None, ctypes.c_char_p, ctypes.c_char_p, ctypes.py_object
        )(permanent_code("Expand", 2))
        self._borrower = Borrower(self._words)
        self._forget_workers()
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._forget_workers)

    def _forget_workers(self) -> None:
        self._words[words.Pool.IS_TAKEN] = 0
        self._lock = threading.Lock()
        self._workers: list[int] = []
        self._callers_core: int | None = None

    def ready(self, threads: int) -> int:
        """Prepare this many threads, counting the caller, or as many as the system gives."""
        if time.monotonic() > self._borrower.next_look:
            self._borrower.look()
        if threads > len(self._workers) + 1:
            with self._lock:
                while len(self._workers) + 1 < min(threads, MOST_THREADS) and self._start_worker():
                    self._callers_core = None
            threads = min(threads, len(self._workers) + 1)
        if self._current_core is not None and (core := self._current_core()) != self._callers_core:
            self._keep_workers_off(core)
        return threads

    def _start_worker(self) -> bool:
        size, mailbox = ctypes.c_size_t, (len(self._workers) + 1) * MAILBOX_WORDS
        lock = python_function("PyThread_allocate_lock", size)()
        if not lock:
            return False
        python_function("PyThread_acquire_lock", ctypes.c_int, size, ctypes.c_int)(lock, 0)
        self._words[mailbox + Mailbox.STATE] = 0
        self._words[mailbox + Mailbox.LOCK] = lock
        self._words[mailbox + Mailbox.POOL] = self.address
        start = python_function("PyThread_start_new_thread", ctypes.c_long, size, size)
        worker = start(_serve(), self.address + 8 * mailbox)
        if worker == -1:
            python_function("PyThread_free_lock", None, size)(lock)
        else:
            self._workers.append(worker)
            if sys.platform == "linux":
                self._borrower.rivals.known_clocks.add(time.pthread_getcpuclockid(worker))
        return worker != -1

    def _keep_workers_off(self, core: int) -> None:
        """Let them use the caller's other cores.

        Linux often wakes a worker on the caller's core and leaves it there, above all while BLAS's
        threads spin on the others. That halved the speed of calls under a millisecond.
        """
        self._callers_core, allowed = core, os.sched_getaffinity(0)
        bits = sum([1 << other for other in allowed - {core} or allowed])
        parts = [bits >> start & (2**64 - 1) for start in range(0, bits.bit_length(), 64)]
        mask = (ctypes.c_uint64 * len(parts))(*parts)
        for worker in self._workers:
            self._library.pthread_setaffinity_np(
                ctypes.c_long(worker), ctypes.c_size_t(8 * len(parts)), mask
            )


@functools.cache
def _serve() -> int:
    return permanent_code("Serve")


@functools.cache
def pool() -> Pool:
    return Pool()
