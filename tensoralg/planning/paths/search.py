"""Choosing the search that suits a network and a strategy."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace

from tensoralg.planning.paths import libraries
from tensoralg.planning.paths.chains import chain_path
from tensoralg.planning.paths.cost import Rates, fastest, frugal_order, path_cost, size_of
from tensoralg.planning.paths.exact import Subsets
from tensoralg.planning.paths.network import (
    Builder,
    Network,
    Path,
    numbered,
    without_private_modes,
)
from tensoralg.planning.paths.refining import polished
from tensoralg.planning.paths.remembered import recall, remember
from tensoralg.planning.paths.simplify import join_smallest_first, simplify
from tensoralg.planning.paths.strategy import Strategy
from tensoralg.planning.paths.tournament import Search

# Up to so many operands, a path search is exact and can offer rival paths.
MOST_SMALL = 6
_MOST_THOROUGHLY_EXACT = 12
# With no more combinations of indices than this, all sensible paths take the same time.
_TINY_LOOP = 1024
# Rival paths are offered when the best one takes as long as starting this many steps.
_WORTH_RIVALS = 20
_MOST_CANDIDATES = 4
# Fusing steps saves traffic, never arithmetic. A rival whose arithmetic alone takes this many
# times the best path's time cannot win.
_HOPELESS = 4
# Looking on disk costs about as much as searching so many operands, or making so many trials.
_LEAST_OPERANDS_ON_DISK = 11
_LEAST_TRIALS_ON_DISK = 10_000


def candidate_paths(network: Network, strategy: Strategy, rates: Rates) -> list[Path]:
    """Good paths, the one with the least predicted time first.

    There is more than one only for three to six operands with enough work to repay pricing each.
    The strategy's size cap is not looked at: ``choose_slices`` meets it.

    >>> chain = Network(((0, 1), (1, 2), (2,)), (0,), (40, 40, 40))
    >>> candidate_paths(chain, Strategy(), Rates(6e10, 3e9, 3e-6))
    [((1, 2), (0, 3))]
    """
    count = len(network.inputs)
    if strategy.steps is not None:
        return [_following(network, strategy.steps, rates)]
    if count < 3:
        return [((0, 1),) if count == 2 else ()]
    if strategy.optimizer is not None:
        return [_following(network, libraries.optimizer_steps(network, strategy.optimizer), rates)]
    if count <= MOST_SMALL:
        return _small_candidates(network, strategy.thorough, rates)
    return [_large_path(without_private_modes(network), strategy.thorough, rates)]


def _following(network: Network, steps: Iterable[Sequence[int]], rates: Rates) -> Path:
    """The pairs that keep the groupings of `steps`. Larger groups are searched."""
    builder = Builder(network)
    tensors = list(range(len(network.inputs)))
    for group in numbered(steps, len(tensors)):
        members = [tensors[member] for member in group]
        if len(members) == 2:
            tensors.append(builder.join(*members))
        else:
            inner = candidate_paths(builder.part(members), Strategy(), rates)[0]
            tensors.append(builder.follow(members, inner))
    return tuple(builder.steps)


def _small_candidates(network: Network, thorough: bool, rates: Rates) -> list[Path]:
    if not thorough and math.prod(network.extents) <= _TINY_LOOP:
        return [libraries.opt_einsum_greedy(network)]
    subsets = Subsets(network)
    seconds, best = subsets.fastest(rates)
    if seconds < _WORTH_RIVALS * rates.step_seconds:
        return [best]
    least_work = replace(rates, elements_per_second=rates.multiply_adds_per_second * 1e6)
    least_traffic = replace(rates, multiply_adds_per_second=rates.elements_per_second * 1e12)
    paths = [best, subsets.fastest(least_work)[1], subsets.fastest(least_traffic)[1]]
    most_work = _HOPELESS * seconds * rates.multiply_adds_per_second
    for rival in subsets.rivals(rates, _MOST_CANDIDATES):
        if path_cost(network, rival, rates).multiply_adds <= most_work:
            paths.append(rival)
    return fastest(network, list(dict.fromkeys(paths))[:_MOST_CANDIDATES], rates)


def _large_path(network: Network, thorough: bool, rates: Rates) -> Path:
    count, question = len(network.inputs), (network, thorough, rates)
    if thorough and count <= _MOST_THOROUGHLY_EXACT:
        return frugal_order(network, Subsets(network).fastest(rates)[1])
    if (path := chain_path(network, rates)) is not None:
        return frugal_order(network, path)
    if count >= _LEAST_OPERANDS_ON_DISK and (path := recall(question)) is not None:
        return path
    search = Search(rates, thorough)
    path = frugal_order(network, polished(network, _by_parts(network, search, rates), rates))
    if count >= _LEAST_OPERANDS_ON_DISK and search.trials >= _LEAST_TRIALS_ON_DISK:
        remember(question, path)
    return path


def _by_parts(network: Network, search: Search, rates: Rates) -> Path:
    """Simplify, contract each connected part, and multiply the results."""
    builder = Builder(network)
    output = frozenset(network.output)

    def contract(part: list[int]) -> int:
        return builder.follow(part, search.best_path(builder.part(part)))

    def size(tensor: int) -> int:
        return size_of(builder.modes[tensor], network.extents)

    scalars, open_parts = [], []
    for part in simplify(builder, rates):
        if all(output.isdisjoint(builder.modes[tensor]) for tensor in part):
            scalars.append(contract(part))
        else:
            open_parts.append(part)
    if scalars and open_parts:
        # The scalar factor goes into the smallest tensor, unless the result is smaller still.
        part = min(open_parts, key=lambda part: min(map(size, part)))
        host = min(part, key=size)
        if size(host) < size_of(output, network.extents):
            part[part.index(host)] = builder.join(host, join_smallest_first(builder, scalars))
            scalars = []
    join_smallest_first(builder, scalars + [contract(part) for part in open_parts])
    return tuple(builder.steps)
