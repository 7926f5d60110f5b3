"""Paths that sum one mode at a time. They suit networks where many tensors share each mode."""

import heapq
import math
import random

from tensoralg.planning.paths.network import Builder, Network, Path
from tensoralg.planning.paths.simplify import join_smallest_first

# A mode with more neighbours is summed late whatever its exact score, which is slow to compute.
_MOST_NEIGHBOURS = 40


def elimination_path(network: Network, seed: int) -> Path:
    """Always sum next the mode that links the fewest modes not yet linked, give or take noise."""
    draw = random.Random(seed)
    noise = (0.01, 0.1, 0.3)[seed % 3]
    builder = Builder(network)
    weights = [math.log(extent) for extent in network.extents]
    heaviest = max(weights, default=0.0)
    holders: list[set[int]] = [set() for _ in weights]
    linked: list[set[int]] = [set() for _ in weights]
    for tensor, term in enumerate(network.inputs):
        for mode in term:
            holders[mode].add(tensor)
            linked[mode].update(term)
    queue: list[tuple[float, int]] = []
    scores = dict.fromkeys(set(range(len(weights))) - set(network.output), 0.0)

    def rescore(mode: int) -> None:
        around = linked[mode]
        if len(around) > _MOST_NEIGHBOURS:
            fill = len(around) ** 2 * heaviest
        else:
            fill = sum([len(around - linked[other]) * weights[other] for other in around])
        scores[mode] = (fill + 1e-3) * (1 + noise * draw.random())
        heapq.heappush(queue, (scores[mode], mode))

    for mode in sorted(scores):
        rescore(mode)
    waiting = set(range(len(network.inputs)))
    while scores:
        score, chosen = heapq.heappop(queue)
        if scores.get(chosen) != score:
            continue
        tensors = sorted(holders[chosen])
        made = join_smallest_first(builder, tensors)
        kept = builder.modes[made]
        summed = set().union(*[builder.modes[tensor] for tensor in tensors]) - kept
        waiting.difference_update(tensors)
        waiting.add(made)
        for mode in summed:
            del scores[mode]
        for mode in kept:
            holders[mode].difference_update(tensors)
            holders[mode].add(made)
            linked[mode] -= summed
            linked[mode] |= kept
        for mode in sorted(scores.keys() & kept):
            rescore(mode)
    join_smallest_first(builder, waiting)
    return tuple(builder.steps)
