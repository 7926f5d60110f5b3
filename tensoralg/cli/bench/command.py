"""``tensoralg bench``, ``report`` and ``compare``, from their parsed arguments."""

import contextlib
import dataclasses
import datetime
import math
import os
import sys
from argparse import Namespace
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn

from tensoralg.cli import machine
from tensoralg.cli.arguments import check_outputs, read_options
from tensoralg.cli.bench import report, results, workloads
from tensoralg.cli.bench.model import OURS, TWO_PASS_SUITES, Case
from tensoralg.cli.bench.results import Run
from tensoralg.cli.bench.runner import run_cases
from tensoralg.cli.bench.worker import load_suite
from tensoralg.cli.terminal import UsageError, print_table


def bench(arguments: Namespace) -> int:
    options = read_options(arguments.option)
    device, hardware = _choose_device(arguments.device)
    selected = workloads.select(_cases(arguments, device), arguments.family, arguments.name)
    cases = _sample(selected) if _wants_sample(arguments) else selected
    peers = _choose_peers(arguments.peers, load_suite(arguments.suite).peers(device))
    if arguments.list:
        rows = [[case.name, case.family, case.dtype, case.source] for case in cases]
        print_table("Workloads", ["name", "family", "dtype", "source"], rows, text_columns=4)
        return 0
    inputs = [arguments.workloads, *(Path(file) for case in cases for file in case.files)]
    check_outputs([arguments.json, arguments.csv], arguments.plot, inputs)
    _check_memory(cases, device)
    started = datetime.datetime.now().astimezone().isoformat(timespec="seconds")
    run = Run(arguments.suite, device, hardware, started, machine.versions(), options)
    if arguments.after_blas:
        if device != "cpu" or arguments.suite in TWO_PASS_SUITES:
            raise UsageError("--after-blas needs --device cpu, and a suite that times warm calls")
        run = dataclasses.replace(run, after_blas=True)
        cases = [dataclasses.replace(case, after_blas=True) for case in cases]
    try:
        _measure(run, cases, peers, arguments)
    finally:
        if run.results:  # An interrupted run still shows what it has.
            _present(run, arguments)
    if len(cases) < len(selected):
        print(f"These are {len(cases)} of {len(selected)} workloads. --full runs them all.")
    return 0 if all(result.timings[OURS].counts for result in run.results) else 1


def show(arguments: Namespace) -> int:
    run = results.read_run(arguments.run)
    check_outputs([arguments.csv], arguments.plot, [arguments.run])
    _present(run, arguments)
    return 0


def compare(arguments: Namespace) -> int:
    report.print_comparison(results.read_run(arguments.before), results.read_run(arguments.after))
    return 0


def _wants_sample(arguments: Namespace) -> bool:
    chosen = arguments.full or arguments.list or arguments.family or arguments.name
    return _is_shipped_einsum(arguments) and not chosen


def _sample(cases: list[Case]) -> list[Case]:
    """The first and last of each family. Without BLAS, one call of a peer can take seconds."""
    families: dict[str, list[Case]] = {}
    for case in cases:
        if report.has_blas(case.dtype):
            families.setdefault(case.family, []).append(case)
    return [case for first, *rest in families.values() for case in (first, *rest[-1:])]


def _measure(run: Run, cases: list[Case], peers: list[str], arguments: Namespace) -> None:
    columns = (BarColumn(), MofNCompleteColumn(), TimeElapsedColumn())
    label = TextColumn("{task.description}", markup=False)
    # The bar is redrawn only between measurements, so that it takes no core from them.
    bar = Progress(
        *columns, label, console=Console(stderr=True), auto_refresh=False, transient=True
    )
    task = bar.add_task("loading libraries", total=len(cases))

    def announce(text: str) -> None:
        bar.update(task, description=text, completed=len(run.results), refresh=True)

    with contextlib.ExitStack() as stack:
        if sys.stderr.isatty():
            stack.enter_context(bar)
        arriving = run_cases(run, cases, peers, _timeout(run, arguments), announce)
        for result in stack.enter_context(contextlib.closing(arriving)):
            if arguments.json:
                results.write_json(run, arguments.json.resolve())
            if not sys.stderr.isatty():
                line = f"[{len(run.results)}/{len(cases)}] {report.progress_line(result)}"
                print(line, file=sys.stderr, flush=True)


def _timeout(run: Run, arguments: Namespace) -> float:
    """The shipped CPU workloads take milliseconds, so a peer that needs seconds has lost."""
    return arguments.timeout or (5 if _is_shipped_einsum(arguments) and run.device == "cpu" else 60)


def _check_memory(cases: list[Case], device: str) -> None:
    """A GPU refuses what it cannot hold, but a host would swap or end some process."""
    if device == "cpu" and hasattr(os, "sysconf"):
        memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
        for case in cases:
            result = case.expression.elements(case.expression.output) if case.shapes else 0
            needed = (sum(map(math.prod, case.shapes)) + result) * np.dtype(case.dtype).itemsize
            if needed > memory:
                raise UsageError(
                    f"{case.name} needs {needed / 2**30:,.0f} GiB for its operands and result, "
                    f"and this machine has {memory / 2**30:.0f} GiB"
                )


def _present(run: Run, arguments: Namespace) -> None:
    if arguments.csv:
        results.write_csv(run, arguments.csv.resolve())
    report.print_run(run, arguments.verbose)
    if arguments.plot:
        from tensoralg.cli.bench import plot

        plot.draw(run, arguments.plot, arguments.verbose)


def _choose_device(wanted: str | None) -> tuple[str, str]:
    if wanted != "cpu":
        try:
            return "cuda", machine.gpus()[0]
        except machine.NoGpuError as error:
            if wanted:
                raise UsageError(str(error)) from None
    return "cpu", machine.processor()


def _has_own_cases(arguments: Namespace) -> bool:
    return arguments.expression is not None or arguments.workloads is not None


def _is_shipped_einsum(arguments: Namespace) -> bool:
    return arguments.suite == "einsum" and not _has_own_cases(arguments)


def _cases(arguments: Namespace, device: str) -> list[Case]:
    if _has_own_cases(arguments) and arguments.suite not in ("einsum", "gradients"):
        raise UsageError(f"--{arguments.suite} takes no expression or workload file")
    if arguments.expression is not None:  # An empty one stands for a scalar.
        if arguments.workloads:
            raise UsageError("give an expression or --workloads, not both")
        return [workloads.typed_case(arguments.expression, arguments.shapes, arguments.dtype)]
    if arguments.dtype:
        raise UsageError("--dtype goes with an expression; a workload names its own dtype")
    if arguments.workloads:
        return workloads.read_workloads(arguments.workloads, device)
    return load_suite(arguments.suite).cases(device)


def _choose_peers(wanted: Sequence[str], known: list[str]) -> list[str]:
    if list(wanted) == ["none"]:
        return []
    if unknown := [name for name in wanted if name not in known]:
        raise UsageError(f"no peer {unknown[0]!r} here; choose from {', '.join(known)} or none")
    return list(dict.fromkeys(wanted)) or known
