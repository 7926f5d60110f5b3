"""One picture of a run: the speed-up in each family, and a roofline."""

import dataclasses
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib import rc_context
from matplotlib.figure import Figure

from tensoralg.cli.bench.model import OURS
from tensoralg.cli.bench.report import groups
from tensoralg.cli.bench.results import BEST, Run, geometric_mean
from tensoralg.cli.terminal import number

# A network's flops are counted along one fixed path, so a better path would lift the roof.
_MOST_ROOF_OPERANDS = 2


def draw(run: Run, path: Path, detailed: bool = False) -> None:
    """The roofline is drawn if `detailed` is set, or if there is no peer to compare with."""
    families = dict.fromkeys(result.family for result in run.results)
    colours = {family: f"C{position}" for position, family in enumerate(families)}
    compared = [result for result in run.results if result.speed_up(BEST)]
    roofline = (detailed and any(result.flops for result in run.results)) or not compared
    with rc_context({"text.parse_math": False, "font.size": 10}):
        rows = bool(compared) + roofline
        figure = Figure(figsize=(8, 4.4 * rows), layout="constrained")
        figure.suptitle(f"tensoralg: {run.suite} on {run.hardware}", fontsize=12)
        panels = figure.subplots(rows, squeeze=False)[:, 0]
        if compared:
            _speed_ups(panels[0], dataclasses.replace(run, results=compared))
        if roofline:
            _roofline(panels[-1], run, colours)
        figure.savefig(path, dpi=130)


def _logarithmic(axes: Any, name: str, base: int = 10) -> None:
    axes.set(**{f"{name}scale": "log"})
    axis = getattr(axes, f"{name}axis")
    axis.get_major_locator().set_params(base=base)
    axis.set_major_formatter("{x:g}")
    axes.minorticks_off()


def _speed_ups(axes: Any, run: Run) -> None:
    """A row for each family: a bar from 1 to its mean, and a dot for each workload."""
    families, apart = groups(run)
    rows = families + apart
    ratios = [[result.speed_up(BEST) or 1 for result in results] for _, results in rows]
    means = np.array([geometric_mean(row) for row in ratios])
    total, places = len(families) - 1, np.arange(len(rows))
    colours = ["#9ecae1"] * total + ["#4292c6"] + ["#d9d9d9"] * len(apart)
    axes.barh(places, means - 1, left=1, height=0.7, color=colours)
    for place, row in enumerate(ratios):
        if place != total or total == 0:  # the total's workloads are in the rows above it
            axes.scatter(row, [place] * len(row), color="#08306b", s=12, alpha=0.6, linewidths=0)
    axes.axvline(1, color="black", linewidth=0.8)
    _logarithmic(axes, "x", base=2)
    axes.set_xlim(min(min(map(min, ratios)) / 1.2, 0.5), max(max(map(max, ratios)) * 1.2, 2))
    axes.set_yticks(places, [f"{name[:32]} ({len(results)})" for name, results in rows])
    axes.invert_yaxis()
    axes.secondary_yaxis("right").set_yticks(places, [f"{number(mean)}×" for mean in means])
    axes.set_xlabel("speed-up over the fastest other library (bars: means; dots: workloads)")
    axes.set_title(f"Warm speed-up: geometric mean {number(means[total])}", fontsize=10)
    axes.grid(axis="x", alpha=0.3)
    axes.set_axisbelow(True)


def _roofline(axes: Any, run: Run, colours: dict[str, str]) -> None:
    """The roofs are the highest rates that any library reached in this run."""
    results = [result for result in run.results if result.rates(OURS)[0]]
    axes.set_title("Roofline (roofs: the highest rates measured in this run)")
    axes.set(xlabel="flops for each byte of operands and result", ylabel="GFLOP/s")
    if not results:
        return
    for family, colour in colours.items():
        if members := [result for result in results if result.family == family]:
            intensities = [result.flops / result.bytes for result in members]
            rates = [result.rates(OURS)[0] for result in members]
            axes.scatter(intensities, rates, color=colour, s=22, label=family, zorder=3)
    intensities = [result.flops / result.bytes for result in results]
    if run.peers:
        rates = [result.rates(BEST)[0] or np.nan for result in results]
        axes.scatter(intensities, rates, color="grey", marker="_", label=BEST)
    bandwidth = max(r.rates(name)[1] or 0 for r in run.results for name in r.timings)
    span = np.geomspace(min(intensities) / 2, max(intensities) * 2, 200)
    peaks: dict[str, float] = {}
    for result in (result for result in results if len(result.shapes) <= _MOST_ROOF_OPERANDS):
        peak = max(result.rates(name)[0] or 0 for name in result.timings)
        real = np.finfo(result.dtype).dtype.name if "complex" in result.dtype else result.dtype
        peaks[real] = max(peaks.get(real, 0), peak)
    for (dtype, peak), style in zip(sorted(peaks.items()), ("-", "--", ":", "-.")):
        label = f"{dtype}: {number(peak)} GFLOP/s, {number(bandwidth)} GB/s"
        axes.plot(span, np.minimum(span * bandwidth, peak), f"k{style}", lw=0.8, label=label)
    _logarithmic(axes, "x")
    _logarithmic(axes, "y")
    axes.legend(loc="lower right", ncols=2, fontsize=8)
