"""The tables that a run prints."""

import dataclasses
from collections.abc import Sequence

from tensoralg.cli.bench.model import OURS, TWO_PASS_SUITES
from tensoralg.cli.bench.results import BEST, Result, Run, geometric_mean, ratio
from tensoralg.cli.terminal import UsageError, console, duration, number, print_table

# Up to this many cases, every contender gets a row of its own.
_MOST_DETAILED_CASES = 3
_MOST_NAMES_IN_NOTE = 4
NO_BLAS = "float16, integer"

Group = tuple[str, list[Result]]


def has_blas(dtype: str) -> bool:
    """NumPy multiplies other dtypes in plain loops, so ratios on them would swamp a mean."""
    return dtype in ("float32", "float64", "complex64", "complex128")


def groups(run: Run) -> tuple[list[Group], list[Group]]:
    """The families and their total, and apart from those any results that have no BLAS."""
    usual = [result for result in run.results if has_blas(result.dtype)]
    others = [result for result in run.results if not has_blas(result.dtype)]
    if not usual or not others:
        return run.families(), []
    return dataclasses.replace(run, results=usual).families(), [(NO_BLAS, others)]


def print_run(run: Run, detailed: bool = False) -> None:
    options = "".join(f", {name}={value}" for name, value in run.options.items())
    options += ", after BLAS calls" * run.after_blas
    console().print(f"{run.suite} on {run.hardware}{options}", style="bold")
    if detailed or len(run.results) <= _MOST_DETAILED_CASES:
        for result in run.results:
            _print_contenders(result)
    elif run.suite not in TWO_PASS_SUITES:
        _print_cases(run)
    if run.suite in TWO_PASS_SUITES:
        _print_passes(run)
    if run.peers and len(run.results) > 1:
        _print_families(run, "Warm", first=False)
        kind = "First-pass" if run.suite in TWO_PASS_SUITES else "First-call"
        _print_families(run, kind, first=True)
    _print_notes(run)


def progress_line(result: Result) -> str:
    timings = result.timings.items()
    cells = [f"{n} {duration(t.warm_seconds) if t.counts else t.status}" for n, t in timings]
    return f"{result.name}: {', '.join(cells)}"


def print_comparison(before: Run, after: Run) -> None:
    """tensoralg's times in two runs, on the cases that have the same name and operands."""
    earlier = {result.name: result for result in before.results}

    def gain(result: Result, first: bool = False) -> float | None:
        return ratio(earlier[result.name].seconds(OURS, first), result.seconds(OURS, first))

    def is_shared(result: Result) -> bool:
        other = earlier.get(result.name)
        fields = ("subscripts", "shapes", "dtype")
        return bool(other) and all(getattr(other, f) == getattr(result, f) for f in fields)

    shared = list(filter(is_shared, after.results))
    if not shared or before.suite != after.suite:
        raise UsageError("the two runs share no workload with the same name, shapes and dtype")
    for label, run in (("before", before), ("after", after)):
        left_out = len(run.results) - len(shared)
        note = f", {left_out} workloads not in the other run" if left_out else ""
        note += ", after BLAS calls" * run.after_blas
        console().print(f"{label}: {run.started} on {run.hardware}{note}")
    rows = [[r.name, _warm(earlier[r.name], OURS), _warm(r, OURS), number(gain(r))] for r in shared]
    print_table("Warm time of tensoralg", ["workload", "before", "after", "speed-up"], rows)
    families = [(name, list(filter(is_shared, results))) for name, results in after.families()]
    rows = [
        [name, *(_mean([gain(result, first) for result in results]) for first in (False, True))]
        for name, results in families
        if results
    ]
    print_table("Speed-up (geometric mean)", ["family", "warm", "first call"], rows)


def _warm(result: Result, name: str) -> str:
    timing = result.timings.get(name)
    return "-" if not timing else duration(timing.warm_seconds) if timing.counts else timing.status


def _cells(result: Result, name: str) -> list[str]:
    first = duration(result.seconds(name, first=True))
    return [first, _warm(result, name), *map(number, result.rates(name))]


def _print_contenders(result: Result) -> None:
    rows = [
        [
            name,
            *_cells(result, name),
            "-" if timing.peak_bytes is None else f"{timing.peak_bytes / 2**20:.0f}",
            "-" if timing.error is None else f"{timing.error:.0e}",
            number(result.speed_up(name)),
        ]
        for name, timing in result.timings.items()
    ]
    header = ["library", "first", "warm", "GFLOP/s", "GB/s", "MiB", "error", "speed-up"]
    print_table(f"{result.name} ({result.dtype})", header, rows)


def _print_cases(run: Run) -> None:
    header = ["workload", "dtype", "first", "warm", "GFLOP/s", "GB/s"]
    header += [BEST, "speed-up"] if run.peers else []
    families, apart = groups(run)
    for title, results in (families[:-1] or families) + apart:  # the total has no table
        rows = [
            [result.name, result.dtype, *_cells(result, OURS)]
            + ([result.best_peer() or "-", number(result.speed_up(BEST))] if run.peers else [])
            for result in results
        ]
        print_table(title, header, rows, text_columns=2)


def _print_passes(run: Run) -> None:
    rows = []
    for result in run.results:
        ours, theirs = (result.seconds(name, first=True) for name in (OURS, BEST))
        wait = f"{ours - theirs:+.2f} s" if ours and theirs else "-"
        peer = [result.best_peer() or "-", duration(result.seconds(BEST))]
        gain = number(result.speed_up(BEST))
        rows.append([result.name, duration(ours), wait, _warm(result, OURS), *peer, gain])
    header = ["workload", "first", "wait", "warm", BEST, "its time", "speed-up"]
    print_table("First: from an empty cache folder. Warm: from the filled one.", header, rows)


def _mean(ratios: Sequence[float | None]) -> str:
    known = sum(value is not None for value in ratios)
    return number(geometric_mean(ratios)) + (f" ({known})" if 0 < known < len(ratios) else "")


def _print_families(run: Run, kind: str, first: bool) -> None:
    peers = [*run.peers, BEST]
    families, apart = groups(run)
    if apart:
        apart.append(("all dtypes", run.results))
    rows = [
        [f"{name} ({len(results)})"]
        + [_mean([result.speed_up(peer, first) for result in results]) for peer in peers]
        for name, results in families + apart
    ]
    title = f"{kind} speed-up of tensoralg (geometric mean; in brackets, workloads compared)"
    print_table(title, ["family", *peers], rows)


def _print_notes(run: Run) -> None:
    output = console()
    output.print()
    if run.peers and groups(run)[1]:
        output.print(f"{NO_BLAS}: left out of the families, since NumPy has no BLAS for them.")
    affected: dict[str, list[str]] = {}
    for result in run.results:
        for name, timing in result.timings.items():
            if timing.status != "ok" or timing.note:
                affected.setdefault(f"{name} {timing.status} ({timing.note})", []).append(
                    result.name
                )
    for name, reason in run.absent.items():
        output.print(f"{name} left out: {reason}")
    for problem, names in sorted(affected.items()):
        shown = names if problem.startswith(OURS) else names[:_MOST_NAMES_IN_NOTE]
        rest = f" and {len(names) - len(shown)} more" if len(shown) < len(names) else ""
        output.print(f"{problem}: {', '.join(shown)}{rest}")
    right = sum(result.timings[OURS].status == "ok" for result in run.results)
    output.print(f"tensoralg matches the reference on {right} of {len(run.results)} workloads.")
