"""Decides when a shape has run often enough to get kernels with its extents compiled in.

Those give the same bits as its family's general kernels, so only time depends on this. Shapes that
differ only in the length of a batch count together, and share such kernels.
"""

import contextlib
import os
import sys
import threading
from collections.abc import Hashable
from typing import Any, Literal

from tensoralg.caching import CALLS
from tensoralg.engines.binders import Binder
from tensoralg.engines.cuda import compiler
from tensoralg.engines.cuda.programs import LoadedProgram, Wiring
from tensoralg.engines.cuda.routes import Target, kernels_of
from tensoralg.engines.device import FamilyVariants
from tensoralg.engines.errors import RouteError
from tensoralg.engines.storage import kept, recalled
from tensoralg.kernels.gpu.hardware import Hardware
from tensoralg.planning.sizes import NoFamilyError

# Planning a member holds up the caller this long, so as much must have been lost without it.
_PLANNING_SECONDS = 0.03
# A loop on one shape waits for its kernels after this many calls, for each shape that came before.
# Among other calls, as in a training step, the first shapes start theirs in the background.
_STREAK = 3
_NICEST = 19
_ENTRY_BYTES, _SHARED_BYTES = 600, 8000

Constants = tuple[int, ...] | None  # those of a `LoadedProgram`, or None for one member alone


class _State:
    """Races between threads only move the moment of a compile."""

    last: FamilyVariants | None = None
    streak = 0
    compiling: threading.Thread | None = None


class Warmer:
    """Counts the calls that one set of kernels would serve, and gets it when that is due."""

    def __init__(
        self, call: FamilyVariants, wiring: Wiring, constants: Constants, hardware: Hardware
    ) -> None:
        self._wiring, self._constants, self._hardware, self._calls = wiring, constants, hardware, 0
        self._shapes = _shape_count(call.expression, constants is None)
        self._shapes[0] += 1
        self._thread: threading.Thread | None = None
        self._binder: Binder | Literal[False] | None = None  # False if there can be none

    def is_due(self, call: FamilyVariants) -> bool:
        """Count a call. If this holds, `loaded` is the next to ask."""
        _State.streak, _State.last = _State.streak + 1 if _State.last is call else 1, call
        self._calls += 1
        if self._binder is not None or self._may_wait():
            return True
        if self._thread is not None:
            return not self._thread.is_alive()
        lost, busy = (self._calls - 1) * self._wiring.gain, _State.compiling
        if self._calls >= _STREAK * self._shapes[0] ** 2:
            return self._constants is None or lost > _PLANNING_SECONDS / _STREAK
        return lost > _PLANNING_SECONDS and not (busy and busy.is_alive())

    def _may_wait(self) -> bool:
        """Only in a loop on one shape. Where shapes change, the next may need other kernels."""
        is_only_shape = self._shapes[0] == 1 and self._constants is None
        repeats = is_only_shape and self._calls >= 2 * _STREAK
        return repeats or _State.streak >= _STREAK * self._shapes[0]

    def loaded(self, call: FamilyVariants) -> Any:
        """The member's new `LoadedProgram`, None if it is on its way, or False if there is none."""
        try:
            if self._binder is None and self._thread is None:
                self.recall(call)
                if self._binder is None:
                    program, self._make = call.specialised(self._constants is not None)
                    if not self._may_wait() and self._start(program):
                        return None
            if self._binder is None:
                if self._thread is not None:
                    self._thread.join()
                self._binder = kept(*self._name(call), self._make())
            return (self._binder and self._binder.bind(call.numbers)) or False
        except (RouteError, NoFamilyError):
            self._binder = False
            return False

    def recall(self, call: FamilyVariants) -> None:
        """Take the kernels that an earlier process made, if it did."""
        with contextlib.suppress(RouteError):
            self._binder = recalled(*self._name(call))

    def _name(self, call: FamilyVariants) -> tuple[Any, str | None]:
        return call.name(self._constants, call.numbers if self._constants is None else None)

    def _start(self, program: Any) -> bool:
        specs = kernels_of([program], Target(0, self._hardware, None))
        self._thread = in_background(specs, self._hardware.architecture)
        return self._thread is not None


def warmer_of(call: FamilyVariants, loaded: LoadedProgram, hardware: Hardware) -> Warmer:
    """The first member with some constants gets kernels of its own, and later ones share theirs."""
    wiring, constants = loaded.wiring, loaded.constants
    key = (id(wiring), constants)  # the entry holds the wiring, which is one object for a family
    entry: Any = CALLS.get(key)
    if entry is None:
        entry = CALLS.store(key, [wiring, call.numbers, None], _ENTRY_BYTES)
    if entry[1] == call.numbers:
        return Warmer(call, wiring, None, hardware)
    if not entry[2]:
        entry[2] = shared = Warmer(call, wiring, constants, hardware)
        CALLS.store(key, entry, _SHARED_BYTES * len(loaded.launches))
        shared.recall(call)
    return entry[2]


def in_background(specs: list[Any], architecture: str) -> threading.Thread | None:
    """Compile on a core that nothing else wants. At exit, Python waits for one kernel at most."""

    def work() -> None:
        if sys.platform == "linux":  # where a thread has a priority of its own
            with contextlib.suppress(OSError):
                os.setpriority(os.PRIO_PROCESS, threading.get_native_id(), _NICEST)
        for spec in specs:
            if threading.main_thread().is_alive():
                compiler.attempt(spec, architecture)

    thread = threading.Thread(target=work, name="tensoralg compiler")
    try:
        thread.start()
    except RuntimeError:  # as while Python exits
        return None
    _State.compiling = thread
    return thread


@CALLS.memoize(300)
def _shape_count(expression: Hashable, of_single_shapes: bool) -> list[int]:
    return [0]
