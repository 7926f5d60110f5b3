"""Cutting modes into chunks so that the intermediates fit in memory."""

from dataclasses import replace

from tensoralg.planning.paths.cost import Rates, path_cost
from tensoralg.planning.paths.network import Network, Path, step_modes


def choose_slices(
    network: Network, path: Path, rates: Rates, peak_elements: int
) -> tuple[Path, dict[int, int]]:
    """A path, and a chunk extent for each sliced mode, with which one slice fits."""
    extents = list(network.extents)
    inner = set().union(*step_modes(network, path)[len(network.inputs) : -1])

    def peak(mode: int | None) -> int:
        halved = tuple(-(-size // 2) if m == mode else size for m, size in enumerate(extents))
        return path_cost(replace(network, extents=halved), path, rates).peak

    while peak(None) > peak_elements and (modes := [m for m in sorted(inner) if extents[m] > 1]):
        mode = min(modes, key=peak)
        extents[mode] = -(-extents[mode] // 2)
    return path, {m: size for m, size in enumerate(extents) if size != network.extents[m]}
