"""The order in which a network's operands are contracted, chosen by predicted time."""

from tensoralg.planning.paths.cost import PathCost, Rates, path_cost
from tensoralg.planning.paths.network import Network, Path, positional, step_modes
from tensoralg.planning.paths.search import candidate_paths
from tensoralg.planning.paths.slicing import choose_slices
from tensoralg.planning.paths.strategy import Strategy, read_strategy

__all__ = [
    "Network",
    "Path",
    "PathCost",
    "Rates",
    "Strategy",
    "candidate_paths",
    "choose_slices",
    "path_cost",
    "positional",
    "read_strategy",
    "step_modes",
]
