"""Cutting modes into chunks, so that the intermediates of one slice fit in memory."""

import math
from collections.abc import Iterator
from dataclasses import replace

from tensoralg.planning.paths.chunks import MOST_SLICES, Choice, Slicer
from tensoralg.planning.paths.cost import (
    Rates,
    busy_seconds,
    frugal_order,
    path_cost,
)
from tensoralg.planning.paths.network import (
    Network,
    Path,
    without_private_modes,
)
from tensoralg.planning.paths.refining import annealed
from tensoralg.planning.paths.search import MOST_SMALL, candidate_paths
from tensoralg.planning.paths.strategy import Strategy
from tensoralg.planning.paths.tournament import trials_for

# Slicing that slows the contraction by less than this is not worth another search.
_GOOD_ENOUGH = 1.05
# Searching as if memory were this many times slower gives paths with smaller intermediates.
_SLOWER_MEMORY = 30
_MOST_ROUNDS = 4
_MOST_TRIALS = 1_000_000


def choose_slices(
    network: Network, path: Path, rates: Rates, peak_elements: int, *, keep_path: bool = False
) -> tuple[Path, dict[int, int]]:
    """A path, and a chunk extent for each sliced mode, with which one slice's peak fits.

    A mode's last chunk may be shorter. With `keep_path` the steps stay as they are. Raises
    MemoryError if it finds no fit, or only one with billions of slices.

    >>> chain = Network(((0, 1), (1, 2), (2, 3)), (0, 3), (9000, 100, 100, 9000))
    >>> choose_slices(chain, ((0, 1), (2, 3)), Rates(6e10, 3e9, 3e-6), 300_000, keep_path=True)
    (((0, 1), (2, 3)), {0: 3000})
    """
    cost = path_cost(network, path, rates)
    if cost.peak <= peak_elements or len(path) < 2:
        return path, {}
    best = Slicer(network, path, rates, peak_elements).choose()
    if not keep_path:
        for choice in _other_choices(network, best, rates, peak_elements):
            best = min(best, choice, key=lambda choice: choice.seconds)
            if best.seconds < _GOOD_ENOUGH * cost.seconds:
                break
    if best.seconds == math.inf:
        raise MemoryError(
            f"the memory limit leaves room for {max(peak_elements, 0)} intermediate elements, "
            f"and no way was found to fit into that with at most {MOST_SLICES:,} slices"
        )
    return best.path, best.chunks


def _other_choices(network: Network, first: Choice, rates: Rates, limit: int) -> Iterator[Choice]:
    """Take turns to slice a path and to fit the path to one slice, from several starts."""

    def sliced(path: Path) -> Choice:
        return Slicer(network, frugal_order(network, path), rates, limit).choose()

    yield (first := sliced(first.path))
    frugal = replace(rates, elements_per_second=rates.elements_per_second / _SLOWER_MEMORY)
    starts = [first]
    for path in _improved(network, first.path, frugal):
        yield (choice := sliced(path))
        starts.append(choice)
    for choice in starts:
        for round_ in range(_MOST_ROUNDS if choice.chunks else 0):
            one_slice = _with_chunks(network, choice.chunks)
            others = _improved(one_slice, choice.path, frugal if round_ % 2 else rates)
            choice = min([choice, *map(sliced, others)], key=lambda choice: choice.seconds)
            yield choice


def _improved(network: Network, path: Path, rates: Rates) -> list[Path]:
    count = len(network.inputs)
    if count <= MOST_SMALL:
        return candidate_paths(network, Strategy(thorough=True), rates)
    seconds = busy_seconds(path_cost(network, path, rates), path, rates)
    trials = min(trials_for(count, seconds, rates), _MOST_TRIALS) // 8
    return [annealed(without_private_modes(network), path, rates, trials, hot=0.3)]


def _with_chunks(network: Network, chunks: dict[int, int]) -> Network:
    extents = tuple(chunks.get(mode, extent) for mode, extent in enumerate(network.extents))
    return replace(network, extents=extents)
