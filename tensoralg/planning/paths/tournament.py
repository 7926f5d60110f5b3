"""The search of a connected network: several starting paths, of which the best are annealed.

Effort is counted in trials. A trial is one attempted rotation, about 0.45 us on the two-core
machine where ``benchmarks/paths.py`` set the constants below.
"""

import collections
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
# What an annealing run needs to be of use, and what one starting path costs, in trials a tensor.
_SHORTEST_RUN = 300
_ELIMINATION = 80
_COTENGRA = 200
# Importing cotengra takes as long as 100,000 trials, so smaller searches do without it.
_LEAST_FOR_COTENGRA = 500_000
# Lattices and circuits gain from melting a path. Graphical models lose their order by it.
_HOT, _COOL = (0.7, 0.06), (0.15, 0.02)
_ALWAYS_EXACT = 6
_MOST_EXACT = 14


def trials_for(count: int, seconds: float, rates: Rates, thorough: bool = False) -> int:
    """The effort to spend on `count` tensors whose best known path works for `seconds`.

    It grows as the square root of the work: a contraction is usually repeated, and returns
    diminish. Past the usual ceiling, it is a tenth of the time of one contraction.
    """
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
        starts += _more_starts(network, trials)
        return self._compete(network, fastest(network, starts, rates), trials * 4 // 5)

    def _budget(self, network: Network, path: Path) -> int:
        seconds = busy_seconds(path_cost(network, path, self._rates), path, self._rates)
        trials = trials_for(len(network.inputs), seconds, self._rates, self._thorough)
        # Many costly parts together still get a bounded search.
        return min(trials, max(_MOST_TRIALS - self.trials, trials // 100))

    def _compete(self, network: Network, paths: list[Path], trials: int) -> Path:
        """Anneal the best paths, hot and cool, in rounds of fewer and longer runs."""
        sizes, seed = Sizes(network.extents), 0
        affordable = trials // (_SHORTEST_RUN * len(network.inputs))
        rounds = (6, 4, 2) if affordable >= 24 else (4, 2) if affordable >= 8 else (2,)
        results: list[tuple[float, Path]] = []
        for runs in rounds:
            for run in range(runs):
                tree = Tree(network, paths[run // 2 % len(paths)], self._rates, sizes)
                hot, cold = _COOL if run % 2 else _HOT
                seed += 1
                results.append(tree.anneal(trials // len(rounds) // runs, hot, cold, seed))
            results.sort()
            paths = list(dict.fromkeys(path for _, path in results))
            if len(results) == runs > 2 and results[runs * 2 // 3][0] < 1.005 * results[0][0]:
                break  # Most independent runs agree, so more of them would find nothing.
        tree = Tree(network, paths[0], self._rates, sizes)
        return tree.anneal(trials // 16, 0.05, 0.002, seed=0)[1]


def _more_starts(network: Network, trials: int) -> list[Path]:
    share = trials // 8 // len(network.inputs)
    starts = [elimination_path(network, seed) for seed in range(1, 2 + share // _ELIMINATION)]
    if trials >= _LEAST_FOR_COTENGRA and _has_few_pairs(network):
        starts.append(libraries.cotengra_greedy(network, 0, max(share // 2 // _COTENGRA, 1)))
    return starts


def _has_few_pairs(network: Network) -> bool:
    """Whether a greedy search, which weighs all pairs that share a summed mode, stays quick."""
    holders = collections.Counter(mode for term in network.inputs for mode in term)
    pairs = sum(holders[mode] ** 2 for mode in holders.keys() - set(network.output))
    return pairs <= 5000 + 40 * len(network.inputs)
