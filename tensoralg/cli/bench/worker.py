"""One process for each contender, so that a stall, a crash or a thread pool harms no other."""

import contextlib
import gc
import importlib
import multiprocessing
import os
import pkgutil
import signal
import sys
import time
import warnings
from typing import Any

from tensoralg import settings
from tensoralg.cli.bench import checking, timing
from tensoralg.cli.bench.devices import Device, Gpu
from tensoralg.cli.bench.model import OURS, REFERENCE, Case, SkipError, Suite
from tensoralg.cli.bench.results import Timing
from tensoralg.cli.terminal import one_line

_START_SECONDS, _EXIT_SECONDS = 180, 3
# Repeating a slow peer's calls would take most of a run and change little.
_PEER_SECONDS, _SLOW_CALL_SECONDS = 0.3, 1
Measurement = tuple[Timing, list[checking.Summary]]


def load_suite(name: str) -> Suite:
    """A shipped suite, or the one that ``module:attribute`` names."""
    return pkgutil.resolve_name(name if ":" in name else f"tensoralg.cli.bench.suites.{name}:SUITE")


class Worker:
    """The parent's end. The process is replaced after a timeout, a crash or a GPU fault."""

    def __init__(self, suite: str, contender: str, device: str, options: dict[str, Any]) -> None:
        self._arguments = (suite, contender, device, options)
        self._start()

    def _start(self) -> None:
        context = multiprocessing.get_context("spawn")
        self._pipe, theirs = context.Pipe()
        self._process = context.Process(target=_serve, args=(theirs, *self._arguments))
        self._process.start()
        theirs.close()
        self._greeted, self._idle, self._obstacle = False, False, ""

    def obstacle(self) -> str:
        """Wait until the process has loaded its library. Say why it could not, if so."""
        if not self._greeted:
            self._greeted = True
            try:
                self._obstacle = self._receive(_START_SECONDS)
            except (EOFError, OSError):
                self._obstacle = "its process crashed or stalled while starting"
        return self._obstacle

    def measure(self, case: Case, timeout: float) -> Measurement:
        if self.obstacle():
            return Timing("failed", note=self._obstacle), []
        try:
            self._pipe.send(case)
            measurement, healthy = self._receive(timeout)
        except TimeoutError:
            measurement, healthy = (Timing("timeout", note=f"over {timeout:g} s"), []), False
        except (EOFError, OSError):
            self._process.join(1)
            note = f"its process ended with code {self._process.exitcode}"
            measurement, healthy = (Timing("failed", note=note), []), False
        if not healthy:
            self.restart()
        return measurement

    def restart(self) -> None:
        self.close()
        self._start()
        self.obstacle()  # Loading a library must not overlap another contender's timing.

    def _receive(self, timeout: float) -> Any:
        self._idle = False
        if not self._pipe.poll(timeout):
            raise TimeoutError
        self._idle = True
        return self._pipe.recv()

    def dismiss(self) -> None:
        """An idle process now ends by itself, and tidies up the pools that its library started."""
        self._pipe.close()

    def close(self) -> None:
        self.dismiss()
        self._process.join(_EXIT_SECONDS if self._idle else 0)
        if self._process.is_alive():
            if hasattr(os, "killpg") and self._process.pid:
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(self._process.pid, signal.SIGKILL)
            self._process.kill()
        self._process.join()


def measure(suite: Suite, name: str, case: Case, device: Device) -> Measurement:
    """Time one contender on one case, in this process. The first call includes preparation."""
    if suite.time_pass and case is not suite.warm_up:
        done = suite.time_pass(name, case, device)
        timed = Timing("unchecked", done.seconds, done.seconds / done.calls, note=done.note)
        return timed, [checking.summarise(array, device) for array in done.outputs]
    contender = suite.contenders[name]
    warm_seconds = timing.seconds_after_blas if case.after_blas else timing.warm_seconds
    operands = suite.operands(case, device)
    contender.screen(case, operands)
    device.wait()
    device.start_peak()
    start = time.perf_counter()
    prepared = contender.prepare(case, operands, device)
    try:
        wait = prepared.wait or device.wait
        result = prepared.call()
        wait(result)
        first = warm = time.perf_counter() - start
        peak = (prepared.peak_bytes or device.peak_bytes)()
        if name == OURS:
            del result
            warm = warm_seconds(prepared.call, wait, device.batch_seconds)
            wait(result := prepared.call())  # A warm call may take another route than the first.
        elif name != REFERENCE and (contender.warms_up or first < _SLOW_CALL_SECONDS):
            warm = warm_seconds(prepared.call, wait, device.batch_seconds, _PEER_SECONDS)
        summaries = [checking.summarise(array, device) for array in prepared.outputs(result)]
    finally:
        prepared.close()
    return Timing("unchecked", first, warm, peak), summaries


def _serve(pipe: Any, suite_name: str, name: str, device_name: str, options: Any) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent ends its workers.
    if hasattr(os, "setpgrp"):
        os.setpgrp()  # So that processes which a library starts can be ended with this one.
    if name != OURS:
        warnings.simplefilter("ignore")
    suite = load_suite(suite_name)
    os.environ.update(suite.contenders[name].environment)
    try:
        for module in suite.contenders[name].modules:
            importlib.import_module(module)
        device = Gpu() if device_name == "cuda" else Device()
    except Exception as error:
        pipe.send(_describe(error))
        return
    scope = settings.options(**options) if options else contextlib.nullcontext()
    with scope, contextlib.suppress(EOFError, ConnectionError):
        if suite.warm_up:
            _attempt(suite, name, suite.warm_up, device)
        gc.freeze()  # Later collections need not walk through the libraries' objects.
        pipe.send("")
        while True:
            pipe.send(_attempt(suite, name, pipe.recv(), device))


def _attempt(suite: Suite, name: str, case: Case, device: Device) -> tuple[Measurement, bool]:
    """A measurement or the reason for none, and whether this process can go on."""
    try:
        measurement = measure(suite, name, case, device)
    except SkipError as reason:
        measurement = Timing("skipped", note=str(reason)), []
    except Exception as error:
        measurement = Timing("failed", note=_describe(error)), []
    try:
        gc.collect()
        device.wait()
        device.release()
        if device.name == "cuda" and "torch" in sys.modules:
            sys.modules["torch"].cuda.empty_cache()
    except RuntimeError:
        return measurement, False  # A CUDA fault lasts as long as its process.
    return measurement, True


def _describe(error: Exception) -> str:
    return f"{type(error).__name__}: {one_line(error)}"[:300]
