"""The record of a run, and its JSON and CSV forms."""

import csv
import dataclasses
import io
import json
import statistics
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, get_origin

from tensoralg.cli.bench.model import OURS
from tensoralg.cli.terminal import UsageError
from tensoralg.disk_cache import replace_file

_FORMAT, _VERSION = "tensoralg-bench", 1
BEST = "best peer"


@dataclasses.dataclass(frozen=True)
class Timing:
    """One contender on one case."""

    status: str  # ok, unchecked, wrong, skipped, failed or timeout
    first_seconds: float | None = None
    warm_seconds: float | None = None
    peak_bytes: int | None = None
    error: float | None = None
    note: str = ""

    @property
    def counts(self) -> bool:
        return self.status in ("ok", "unchecked")


@dataclasses.dataclass(frozen=True)
class Result:
    """Every contender on one case."""

    name: str
    family: str
    subscripts: str
    shapes: Sequence[Sequence[int]]
    dtype: str
    source: str
    flops: float
    bytes: float
    timings: dict[str, Timing]

    def seconds(self, contender: str, first: bool = False) -> float | None:
        """The time of a contender, or of `BEST`, unless it has no right result."""
        if contender == BEST:
            best = self.best_peer(first)
            return self.seconds(best, first) if best else None
        timing = self.timings.get(contender)
        if timing is None or not timing.counts:
            return None
        return timing.first_seconds if first else timing.warm_seconds

    def best_peer(self, first: bool = False) -> str | None:
        times = {name: self.seconds(name, first) for name in self.timings if name != OURS}
        return min(((time, name) for name, time in times.items() if time), default=(0, None))[1]

    def speed_up(self, peer: str, first: bool = False) -> float | None:
        return ratio(self.seconds(peer, first), self.seconds(OURS, first))

    def rates(self, contender: str) -> tuple[float | None, float | None]:
        """GFLOP/s and GB/s."""
        seconds = self.seconds(contender)
        return ratio(self.flops / 1e9, seconds), ratio(self.bytes / 1e9, seconds)


@dataclasses.dataclass(frozen=True)
class Run:
    suite: str
    device: str
    hardware: str
    started: str
    versions: dict[str, str]
    options: dict[str, Any]
    absent: dict[str, str] = dataclasses.field(default_factory=dict)
    results: list[Result] = dataclasses.field(default_factory=list)
    after_blas: bool = False

    @property
    def peers(self) -> list[str]:
        names = dict.fromkeys(name for result in self.results for name in result.timings)
        return [name for name in names if name != OURS]

    def families(self) -> list[tuple[str, list[Result]]]:
        """The results of each family, and then all of them."""
        groups: dict[str, list[Result]] = {}
        for result in self.results:
            groups.setdefault(result.family, []).append(result)
        return [*groups.items(), *([("all", self.results)] if len(groups) > 1 else [])]


def ratio(numerator: float | None, denominator: float | None) -> float | None:
    return numerator / denominator if numerator and denominator else None


def geometric_mean(ratios: Iterable[float | None]) -> float | None:
    known = [value for value in ratios if value]
    return statistics.geometric_mean(known) if known else None


def write_json(run: Run, path: Path) -> None:
    content = {"format": _FORMAT, "version": _VERSION, **dataclasses.asdict(run)}
    replace_file(path, json.dumps(content).encode() + b"\n")


def read_json(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except ValueError as error:
        raise UsageError(f"{path} is not valid JSON: {error}") from None


def read_run(path: Path) -> Run:
    content = read_json(path)
    if not isinstance(content, dict) or content.get("format") != _FORMAT:
        raise UsageError(f"{path} was not written by 'tensoralg bench --json'")
    if content.get("version") != _VERSION:
        raise UsageError(f"{path} has format version {content.get('version')!r}, not {_VERSION}")
    try:
        results = [
            _record(Result, row, timings={n: _record(Timing, t) for n, t in row["timings"].items()})
            for row in content["results"]
        ]
        if any(OURS not in result.timings for result in results):
            raise KeyError("timings")
        return _record(Run, {"after_blas": False} | content, results=results)
    except (KeyError, TypeError, AttributeError) as error:
        raise UsageError(f"{path} is damaged: missing or wrong field {error}") from None


def _record(kind: Any, content: dict[str, Any], **converted: Any) -> Any:
    values = {field.name: content[field.name] for field in dataclasses.fields(kind)}
    for field in dataclasses.fields(kind):
        numeric = field.type in (float, float | None, int | None)
        allowed: Any = int | field.type if numeric else get_origin(field.type) or field.type
        if not isinstance(values[field.name], allowed):
            raise KeyError(field.name)
    return kind(**values | converted)


def write_csv(run: Run, path: Path) -> None:
    """One row for each case and contender."""
    text = io.StringIO()
    writer = csv.writer(text)
    columns = ["name", "family", "dtype", "device", "contender"]
    columns += [field.name for field in dataclasses.fields(Timing)]
    writer.writerow([*columns, "gflops", "gbytes_per_second", "tensoralg_speed_up"])
    for result in run.results:
        for name, timing in result.timings.items():
            row: list[Any] = [result.name, result.family, result.dtype, run.device, name]
            row += [*dataclasses.astuple(timing), *result.rates(name), result.speed_up(name)]
            writer.writerow(map(_never_a_formula, row))
    replace_file(path, text.getvalue().encode())


def _never_a_formula(cell: Any) -> Any:
    risky = isinstance(cell, str) and cell.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{cell}" if risky else cell
