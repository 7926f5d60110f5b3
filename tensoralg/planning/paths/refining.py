"""Improving a given path, in time linear in its length."""

from collections.abc import Callable

from tensoralg.planning.paths.annealing import Tree
from tensoralg.planning.paths.cost import Rates
from tensoralg.planning.paths.masks import Sizes
from tensoralg.planning.paths.network import Builder, Network, Path

# A tree's masks grow with its number of modes, so a longer path is improved piece by piece.
LARGEST_TREE = 1000
_PIECE = 256
# The share of a step's starting time that may be spent to make a branch one step shallower.
_DEPTH_SLACK = 0.02


def polished(network: Network, path: Path, rates: Rates) -> Path:
    """Take the rotations that save time, then those that make the tree shallower for free."""

    def polish(tree: Tree, _: int) -> Path:
        tree.settle(sweeps=4)
        tree.flatten(_DEPTH_SLACK * rates.step_seconds * rates.multiply_adds_per_second, sweeps=4)
        return tree.path()

    return _in_pieces(network, path, rates, polish)


def annealed(network: Network, path: Path, rates: Rates, trials: int, hot: float) -> Path:
    """Anneal once, with about `trials` rotations."""

    def anneal(tree: Tree, steps: int) -> Path:
        return tree.anneal(trials * steps // len(path), hot, hot / 10, seed=0)[1]

    return _in_pieces(network, path, rates, anneal)


def _in_pieces(
    network: Network, path: Path, rates: Rates, improve: Callable[[Tree, int], Path]
) -> Path:
    """Cut the tree into connected pieces, and give each to `improve` with its number of steps."""
    count = len(network.inputs)
    if count <= LARGEST_TREE:
        return improve(Tree(network, path, rates, Sizes(network.extents)), len(path))
    builder = Builder(network)
    # Tensors of the old path that the new one has made, and the open pieces that end in the rest.
    made = {tensor: tensor for tensor in range(count)}
    pieces: dict[int, list[int]] = {}
    for top, (left, right) in enumerate(path, count):
        inner = [*pieces.pop(left, ()), *pieces.pop(right, ()), top]
        if len(inner) < _PIECE and top < 2 * count - 2:
            pieces[top] = inner
            continue
        leaves = [child for node in inner for child in path[node - count] if child in made]
        numbers = {node: number for number, node in enumerate(leaves + inner)}
        steps = tuple((numbers[path[n - count][0]], numbers[path[n - count][1]]) for n in inner)
        tensors = [made[leaf] for leaf in leaves]
        part = builder.part(tensors)
        better = improve(Tree(part, steps, rates, Sizes(part.extents)), len(steps))
        made[top] = builder.follow(tensors, better)
    return tuple(builder.steps)
