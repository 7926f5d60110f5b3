"""Decides when generated kernels run on OpenBLAS's or PyTorch's workers in place of our own.

After each call, OpenBLAS's workers spin for about a tenth of a second, and Linux gives them half
of each core. A job that runs on them has the whole cores. Its bits are the same on any threads.
But our jobs keep them spinning, so they are left alone while a third library's threads work.
PyTorch's are taken for as long as calls on tensors keep coming.
"""

import atexit
import contextlib
import ctypes
import math
import os
import sys
import threading
import time
from typing import Any

from tensoralg.engines.cpu.blas_pool import blas_libraries
from tensoralg.engines.cpu.generated.openmp import Caller, OpenMpLender, is_forked
from tensoralg.engines.cpu.generated.permanent import address_of, permanent_code, permanent_words
from tensoralg.engines.cpu.generated.rivals import Rivals
from tensoralg.kernels.cpu.words import Loan, Pool

_LOOK_SECONDS = 5e-3  # between two looks at the workers
_LOOKING_SHARE = 0.01  # of the time at most, since a look may read a file for every thread
# After a lease, workers rest for long enough to fall asleep, unless the program itself calls BLAS.
_LEASE_SECONDS, _REST_SECONDS = 2.0, 0.15
_STATIC_BYTES = 2**18  # OpenBLAS's variables lie this close to each other
_THREADS_FOLDER = "/proc/self/task"


class Lender:
    """The workers of one copy of OpenBLAS. NumPy and SciPy each bring their own."""

    def __init__(self, library: Any) -> None:
        self._has_started = ctypes.c_int.in_dll(library, "blas_server_avail")
        self._threads = ctypes.c_int.in_dll(library, "blas_num_threads")  # the caller is one
        self._first_worker: str | None = None
        self.clocks: set[int] = set()  # of the workers' CPU time
        self.loan, self.rests_until = permanent_words(len(Loan)), 0.0
        self.loan[Loan.RUN] = address_of(library.gotoblas_pthread)

    def is_spinning(self) -> bool:
        """Whether the first worker is, which every threaded call of BLAS uses."""
        threads = self.loan[Loan.THREADS] = self._threads.value
        if not self._has_started.value or threads < 2:
            return False
        if self._first_worker is not None:
            with contextlib.suppress(FileNotFoundError, ProcessLookupError):  # a fork ends it
                return self._sleeps_on(self._first_worker) is None
        sleepers = {}
        for thread in os.listdir(_THREADS_FOLDER):
            with contextlib.suppress(FileNotFoundError, ProcessLookupError):
                if (address := self._sleeps_on(thread)) is not None:
                    sleepers[address] = thread
        self._first_worker = sleepers[min(sleepers)] if len(sleepers) + 1 >= threads else None
        return self._first_worker is None

    def find_clocks(self, name_thread: int) -> None:
        """Ask the workers who they are. That wakes them, and a quick one may answer for two."""
        size, threads = ctypes.c_size_t, self.loan[Loan.THREADS]
        if len(self.clocks) + 1 < threads:
            names = (size * threads)(*[address_of(ctypes.CDLL(None).pthread_self)] * threads)
            run = ctypes.CFUNCTYPE(None, size, size, ctypes.c_void_p, size)(self.loan[Loan.RUN])
            run(threads, name_thread, names, ctypes.sizeof(size))
            self.clocks.update(map(time.pthread_getcpuclockid, names[1:]))

    def _sleeps_on(self, thread: str) -> int | None:
        """The variable of this library that a thread is waiting for, if there is one."""
        with open(f"{_THREADS_FOLDER}/{thread}/syscall", "rb", buffering=0) as file:
            _, *arguments = file.read(64).split()
        address = int(arguments[0], 16) if arguments else 0
        return address if abs(address - ctypes.addressof(self._threads)) < _STATIC_BYTES else None


class Borrower:
    """Keeps the pool's loan up to date."""

    def __init__(self, pool_words: Any) -> None:
        self.rivals, self._name_thread = Rivals(), permanent_code("NameThread")
        self._pool, self._no_loan = pool_words, permanent_words(len(Loan))
        self._lenders: dict[str, Lender | None] = {}
        self._teams: dict[tuple[str, int], OpenMpLender | None] = {}  # by library and process
        self._lock, self._lease_end, self._has_borrowed = threading.RLock(), 0.0, False
        self._take(None)
        says_what_threads_do = os.path.exists(f"{_THREADS_FOLDER}/{os.getpid()}/syscall")
        self.next_look = 0.0 if says_what_threads_do else math.inf
        if sys.platform == "linux":
            atexit.register(self._stop)
            release = self._lock.release
            os.register_at_fork(before=self._pause, after_in_parent=release, after_in_child=release)

    def look(self) -> None:
        """Choose the workers for the jobs that start before `next_look`."""
        with self._lock:
            if (now := time.monotonic()) <= self.next_look:
                return
            try:
                self._choose(now)
            except OSError:  # as for a process that has changed its user
                self._take(None)
            spent = min((time.monotonic() - now) / _LOOKING_SHARE, _REST_SECONDS)
            self.next_look = now + max(_LOOK_SECONDS, spent)

    def _choose(self, now: float) -> None:
        held = self._lender
        if (team := self._callers_team()) is not None or held is None:
            self._take(None, team)
        if team is not None:
            return
        others = [x for x in self._loaded() if x is not held and x.rests_until < now]
        spinning = next(filter(Lender.is_spinning, others), None)
        if (lender := spinning or held) is not None:
            lender.clocks &= self.rivals.known_clocks  # a fork ends workers
            lender.find_clocks(self._name_thread)
            self.rivals.known_clocks |= lender.clocks
        if self.rivals.are_working(now):
            self._take(None)
        elif spinning is not None or (held and (now > self._lease_end or not held.is_spinning())):
            if held is not None:
                held.rests_until = self.next_look + _REST_SECONDS
            self._take(spinning)
            self._lease_end, self._has_borrowed = now + _LEASE_SECONDS, True

    def _callers_team(self) -> OpenMpLender | None:
        """PyTorch's, if there has been a call on tensors since the last look."""
        library, Caller.library = Caller.library, None
        if library is None:
            return None
        if (key := (library, os.getpid())) not in self._teams:
            self._teams[key] = None
            with contextlib.suppress(AttributeError):
                self._teams[key] = None if is_forked() else OpenMpLender(library)
        team = self._teams[key]
        return team if team is not None and team.has_workers() else None

    def _take(self, lender: Lender | None, team: OpenMpLender | None = None) -> None:
        self._lender, chosen = lender, lender or team
        self._pool[Pool.LOAN] = ctypes.addressof(self._no_loan if chosen is None else chosen.loan)

    def _loaded(self) -> list[Lender]:
        for pool in blas_libraries().lib_controllers:
            if pool.filepath not in self._lenders:
                self._lenders[pool.filepath] = None
                if getattr(pool, "threading_layer", None) == "pthreads":
                    with contextlib.suppress(AttributeError, ValueError):  # it lacks a symbol
                        self._lenders[pool.filepath] = Lender(pool.dynlib)
        return [lender for lender in self._lenders.values() if lender is not None]

    def _pause(self) -> None:
        """Take the lock, and wait for a call under way.

        OpenBLAS ends its workers for a fork and at the exit, and hangs if one is in a job then.
        """
        self._lock.acquire()
        self._take(None)
        while self._has_borrowed and self._pool[Pool.IS_TAKEN]:
            pass  # holding the GIL keeps its thread from starting another call
        self._has_borrowed = False

    def _stop(self) -> None:
        self._pause()
        self.next_look = math.inf
        self._lock.release()
