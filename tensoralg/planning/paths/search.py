"""Choosing paths."""

from tensoralg.planning.paths.cost import Rates
from tensoralg.planning.paths.network import Builder, Network, Path, numbered
from tensoralg.planning.paths.strategy import Strategy


def candidate_paths(network: Network, strategy: Strategy, rates: Rates) -> list[Path]:
    """Good paths, the one with the least predicted time first."""
    count = len(network.inputs)
    if strategy.steps is not None:
        builder = Builder(network)
        tensors = list(range(count))
        for group in numbered(strategy.steps, count):
            members = [tensors[member] for member in group]
            inner = candidate_paths(builder.part(members), Strategy(), rates)[0]
            tensors.append(builder.follow(members, inner))
        return [tuple(builder.steps)]
    if count < 3:
        return [((0, 1),) if count == 2 else ()]
    from opt_einsum.paths import ssa_greedy_optimize

    search: object = ssa_greedy_optimize
    assert callable(search)
    return [tuple(search(network.inputs, network.output, network.extents))]
