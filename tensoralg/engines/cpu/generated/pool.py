"""The threads that help with generated kernels. They run machine code only, and need no GIL."""

import ctypes
import functools
import os
import sys
import threading
from collections.abc import Callable
from typing import Any

from tensoralg.engines.cpu import processor
from tensoralg.engines.cpu.generated.compiler import compiled
from tensoralg.kernels.cpu import runtime
from tensoralg.kernels.cpu.runtime import MAILBOX_WORDS, Mailbox
from tensoralg.kernels.cpu.vectors import UNITS
from tensoralg.kernels.ir import KernelSpec

MOST_THREADS = 1024
_UNIT = UNITS[processor.FAMILY or "avx2"]


def _python(name: str, result: Any, *arguments: Any) -> Any:
    """A function of Python's stable C interface, which has threads and locks on every system."""
    return ctypes.PYFUNCTYPE(result, *arguments)((name, ctypes.pythonapi))


def _address(function: Any) -> int:
    return ctypes.cast(function, ctypes.c_void_p).value or 0


class Pool:
    """Its code and memory are never freed, since a worker may still be awake when Python exits."""

    def __init__(self) -> None:
        self._run, self.work = (_for_ever(spec) for spec in (runtime.Run(), runtime.Work()))
        size = ctypes.c_size_t
        start = _python("PyMem_RawCalloc", size, size, size)((MOST_THREADS + 1) * MAILBOX_WORDS, 8)
        if not start:
            raise MemoryError
        self.address = start + -start % (8 * MAILBOX_WORDS)
        self._words = (ctypes.c_int64 * (MOST_THREADS * MAILBOX_WORDS)).from_address(self.address)
        self._library = library = ctypes.PyDLL("kernel32" if sys.platform == "win32" else None)
        give_way = library.SwitchToThread if sys.platform == "win32" else library.sched_yield
        can_place = sys.platform == "linux" and hasattr(library, "pthread_setaffinity_np")
        self._current_core = library.sched_getcpu if can_place else None
        self._words[runtime.Pool.YIELD] = _address(give_way)
        self._words[runtime.Pool.ACQUIRE] = _address(ctypes.pythonapi.PyThread_acquire_lock)
        self._words[runtime.Pool.RELEASE] = _address(ctypes.pythonapi.PyThread_release_lock)
        arguments = (size, ctypes.py_object, ctypes.c_char_p, size, size)
        # Takes a script's address, a tuple of arrays, scalars, a thread count and scratch memory.
        self.run: Callable[..., None] = ctypes.CFUNCTYPE(None, *arguments)(self._run)
        self._forget_workers()
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._forget_workers)

    def _forget_workers(self) -> None:
        self._words[runtime.Pool.IS_TAKEN] = 0
        self._lock = threading.Lock()
        self._workers: list[int] = []
        self._callers_core: int | None = None

    def ready(self, threads: int) -> int:
        """Prepare this many threads, counting the caller, or as many as the system gives."""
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
        lock = _python("PyThread_allocate_lock", size)()
        if not lock:
            return False
        _python("PyThread_acquire_lock", ctypes.c_int, size, ctypes.c_int)(lock, 0)
        self._words[mailbox + Mailbox.STATE] = 0
        self._words[mailbox + Mailbox.LOCK] = lock
        self._words[mailbox + Mailbox.POOL] = self.address
        start = _python("PyThread_start_new_thread", ctypes.c_long, size, size)
        worker = start(_serve(), self.address + 8 * mailbox)
        if worker == -1:
            _python("PyThread_free_lock", None, size)(lock)
        else:
            self._workers.append(worker)
        return worker != -1

    def _keep_workers_off(self, core: int) -> None:
        """Let them use the caller's other cores.

        Linux often wakes a worker on the caller's core and leaves it there, above all while BLAS's
        threads spin on the others. That halved the speed of calls under a millisecond.
        """
        self._callers_core, allowed = core, os.sched_getaffinity(0)
        bits = sum([1 << other for other in allowed - {core} or allowed])
        words = [bits >> start & (2**64 - 1) for start in range(0, bits.bit_length(), 64)]
        mask = (ctypes.c_uint64 * len(words))(*words)
        for worker in self._workers:
            self._library.pthread_setaffinity_np(
                ctypes.c_long(worker), ctypes.c_size_t(8 * len(words)), mask
            )


def _for_ever(spec: KernelSpec) -> int:
    function = compiled(spec, _UNIT)
    _python("Py_IncRef", None, ctypes.py_object)(function)
    return function.address


@functools.cache
def _serve() -> int:
    return _for_ever(runtime.Serve())


@functools.cache
def pool() -> Pool:
    return Pool()
