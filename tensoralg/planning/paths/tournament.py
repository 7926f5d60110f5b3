"""The search of a connected network: several starting paths, of which the best are annealed.

Effort is counted in trials. A trial is one attempted rotation, about 0.45 us on the two-core
machine where ``benchmarks/paths.py`` set the constants below.
"""

import collections
import contextlib
import itertools
import math

from tensoralg.planning.paths import libraries
from tensoralg.planning.paths.annealing import Tree
from tensoralg.planning.paths.chains import chain_path
from tensoralg.planning.paths.cost import Rates, busy_seconds, fastest, path_cost
from tensoralg.planning.paths.elimination import elimination_path
from tensoralg.planning.paths.exact import Subsets, splits
from tensoralg.planning.paths.masks import Sizes
from tensoralg.planning.paths.network import Network, Path
from tensoralg.planning.paths.refining import LARGEST_TREE, annealed

_TRIALS_PER_SECOND = 2e6
_MOST_TRIALS = 16_000_000
_USUAL_MOST_PER_TENSOR = 12_000
# No search brings a contraction of so many seconds within reach, so its refusal should be prompt.
_BEYOND_HELP = 1e30
# In trials for each tensor: what a run needs to be of use, what one more path in a knock-out
# costs, and what one starting path costs.
_SHORTEST_RUN = 300
_ENTRANT = 500
_ELIMINATION = 30
_COTENGRA = 200
# Importing cotengra takes as long as 100,000 trials, so smaller searches do without it.
_LEAST_FOR_COTENGRA = 500_000
# The first and last temperature of a run.
_HOT, _WARM, _COOL, _FINAL = (0.8, 0.1), (0.35, 0.06), (0.19, 0.08), (0.06, 0.002)
# From this many tensors for each mode, on average, a network counts as a graphical model.
_CROWDED = 3
_ALWAYS_EXACT = 6
_MOST_EXACT = 14


def trials_for(count: int, seconds: float, rates: Rates, thorough: bool = False) -> int:
    """The effort to spend on `count` tensors whose best known path works for `seconds`.

    It grows as the square root of the work: a contraction is usually repeated, and returns
    diminish. Past the usual ceiling, it is a tenth of the time of one contraction.
    """
    if seconds > _BEYOND_HELP:
        return 0
    usual = 1.3 * math.sqrt(count * seconds * rates.multiply_adds_per_second)
    trials = max(min(usual, _USUAL_MOST_PER_TENSOR * count), 0.1 * seconds * _TRIALS_PER_SECOND)
    if thorough:
        trials = 4 * trials + 2000 * min(count, LARGEST_TREE)
    return int(min(trials, _MOST_TRIALS))


class Search:
    """Searches the parts of one network, and counts the effort."""

    def __init__(self, rates: Rates, thorough: bool) -> None:
        self._rates = rates
        self._thorough = thorough
        self.trials = 0

    def best_path(self, network: Network) -> Path:
        """A path for a connected network that has no private modes."""
        count, rates = len(network.inputs), self._rates
        if count < 3:
            return ((0, 1),) if count == 2 else ()
        if count <= _ALWAYS_EXACT:
            return Subsets(network).fastest(rates)[1]
        if (path := chain_path(network, rates)) is not None:
            return path
        starts = [elimination_path(network, 0)]
        if _has_few_pairs(network):
            starts.append(libraries.opt_einsum_greedy(network))
        path = fastest(network, starts, rates)[0]
        trials = self._budget(network, path)
        if count <= _MOST_EXACT and splits(count) <= 2 * trials:
            self.trials += splits(count) // 2
            return Subsets(network).fastest(rates)[1]
        if count > LARGEST_TREE or trials < 2 * _SHORTEST_RUN * count:
            self.trials += trials
            return annealed(network, path, rates, trials, hot=0.3)
        # A start can be far off, so a short run first shows how much the search is worth.
        starts.append(annealed(network, path, rates, _SHORTEST_RUN * count // 2, hot=0.2))
        trials = self._budget(network, starts[-1])
        self.trials += trials
        if trials >= _LEAST_FOR_COTENGRA and _has_few_pairs(network):
            tries = max(trials // 16 // (_COTENGRA * count), 1)
            with contextlib.suppress(OverflowError):  # its tensors outgrew the range of floats
                starts.append(libraries.cotengra_greedy(network, 0, tries))
        contest = _Contest(network, rates)
        is_crowded = sum(map(len, network.inputs)) >= _CROWDED * len(network.extents)
        winner = (contest.knock_out if is_crowded else contest.melt)(starts, trials * 7 // 8)
        return contest.run(winner, trials // 16, _FINAL)[1]

    def _budget(self, network: Network, path: Path) -> int:
        seconds = busy_seconds(path_cost(network, path, self._rates), path, self._rates)
        trials = trials_for(len(network.inputs), seconds, self._rates, self._thorough)
        # Many costly parts together still get a bounded search.
        return min(trials, max(_MOST_TRIALS - self.trials, trials // 100))


class _Contest:
    """Annealing runs on one network, each with a seed of its own."""

    def __init__(self, network: Network, rates: Rates) -> None:
        self._network, self._rates = network, rates
        self._count = len(network.inputs)
        self._sizes = Sizes(network.extents)
        self._seeds = itertools.count(1)

    def run(self, path: Path, trials: int, heat: tuple[float, float]) -> tuple[float, Path]:
        tree = Tree(self._network, path, self._rates, self._sizes)
        return tree.anneal(trials, *heat, next(self._seeds))

    def _entrants(self, starts: list[Path], more: int) -> list[Path]:
        extra = [elimination_path(self._network, next(self._seeds)) for _ in range(more)]
        return fastest(self._network, starts + extra, self._rates)

    def melt(self, starts: list[Path], trials: int) -> Path:
        """Anneal the best paths, hot and warm by turns, in rounds of fewer and longer runs."""
        paths = self._entrants(starts, min(trials // 8 // (_ELIMINATION * self._count), 32))
        affordable = trials // (_SHORTEST_RUN * self._count)
        rounds = (6, 4, 2) if affordable >= 24 else (4, 2) if affordable >= 8 else (2,)
        results: list[tuple[float, Path]] = []
        for runs in rounds:
            length = trials * 7 // 8 // len(rounds) // runs
            for run in range(runs):
                heat = _WARM if run % 2 else _HOT
                results.append(self.run(paths[run // 2 % len(paths)], length, heat))
            results.sort()
            paths = list(dict.fromkeys(path for _, path in results))
            if len(results) == runs > 2 and results[runs * 2 // 3][0] < 1.005 * results[0][0]:
                break  # Most independent runs agree, so more of them would find nothing.
        return paths[0]

    def knock_out(self, starts: list[Path], trials: int) -> Path:
        """Anneal many paths briefly, and again and again the better half for twice as long.

        Where many tensors share each mode, melting destroys more order than cooling regains. The
        start then decides the result, and a short run judges it far better than its own cost does.
        """
        field = min(max(trials // (_ENTRANT * self._count), 2), 64)
        paths = self._entrants(starts, 2 * field)[:field]
        rounds = (len(paths) - 1).bit_length() + 1
        share = (trials - 2 * field * _ELIMINATION * self._count) // rounds
        for _ in range(rounds):
            results = sorted(self.run(path, share // len(paths), _COOL) for path in paths)
            paths = [path for _, path in results[: (len(paths) + 1) // 2]]
        return paths[0]


def _has_few_pairs(network: Network) -> bool:
    """Whether a greedy search, which weighs all pairs that share a summed mode, stays quick."""
    holders = collections.Counter(mode for term in network.inputs for mode in term)
    pairs = sum(holders[mode] ** 2 for mode in holders.keys() - set(network.output))
    return pairs <= 5000 + 40 * len(network.inputs)
