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
        if sys.platform == "win32":
            give_way = ctypes.windll.kernel32.SwitchToThread
        else:
            give_way = ctypes.CDLL(None).sched_yield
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
        self.threads = 1  # counting the caller

    def grown(self, threads: int) -> int:
        """Start workers until there are this many threads, or the system refuses. Says how many."""
        size = ctypes.c_size_t
        with self._lock:
            while self.threads < min(threads, MOST_THREADS):
                mailbox = self.threads * MAILBOX_WORDS
                lock = _python("PyThread_allocate_lock", size)()
                if not lock:
                    break
                _python("PyThread_acquire_lock", ctypes.c_int, size, ctypes.c_int)(lock, 0)
                self._words[mailbox + Mailbox.STATE] = 0
                self._words[mailbox + Mailbox.LOCK] = lock
                self._words[mailbox + Mailbox.POOL] = self.address
                start = _python("PyThread_start_new_thread", ctypes.c_long, size, size)
                if start(_serve(), self.address + 8 * mailbox) == -1:
                    _python("PyThread_free_lock", None, size)(lock)
                    break
                self.threads += 1
            return min(threads, self.threads)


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
