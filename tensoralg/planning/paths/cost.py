"""What a path is predicted to cost."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from tensoralg.planning.paths.network import Builder, Network, Path

# A bad path through a large network makes tensors whose size no float holds. Counts are clipped
# here, low enough that a product of two is still finite.
HUGE = 10**150


@dataclass(frozen=True)
class Rates:
    """How fast a device computes, moves elements and starts a step."""

    multiply_adds_per_second: float
    elements_per_second: float
    step_seconds: float

    def seconds(self, multiply_adds: float, elements: float) -> float:
        """The predicted time of one step that reads and writes `elements` in all."""
        return self.step_seconds + max(
            min(multiply_adds, HUGE) / self.multiply_adds_per_second,
            min(elements, HUGE) / self.elements_per_second,
        )


@dataclass(frozen=True)
class PathCost:
    """`largest` and `peak` count elements of intermediates: neither operands nor the result."""

    seconds: float
    multiply_adds: int
    largest: int
    peak: int


def size_of(modes: Iterable[int], extents: Sequence[int]) -> int:
    return math.prod([extents[mode] for mode in modes])


def path_cost(network: Network, path: Path, rates: Rates) -> PathCost:
    """The cost of taking the steps in the given order.

    A mode that only one operand has is summed as the operand is read, so it adds traffic and no
    multiply-adds. With no step there is only that one pass over the operand.
    """
    extents, count = network.extents, len(network.inputs)
    sizes = [size_of(term, extents) for term in network.inputs]
    if not path:
        moved = sizes[0] + size_of(network.output, extents)
        return PathCost(rates.seconds(0, moved), 0, 0, 0)
    builder = Builder(network)
    modes = builder.modes
    seconds, multiply_adds, alive, peak = 0.0, 0, 0, 0
    for left, right in path:
        made = modes[builder.join(left, right)]
        size = size_of(made, extents)
        work = size * size_of((modes[left] & modes[right]) - made, extents)
        multiply_adds += work
        seconds += rates.seconds(work, sizes[left] + sizes[right] + size)
        sizes.append(size)
        if len(builder.steps) < len(path):
            alive += size
        peak = max(peak, alive)
        alive -= (sizes[left] if left >= count else 0) + (sizes[right] if right >= count else 0)
    return PathCost(seconds, multiply_adds, max(sizes[count:-1], default=0), peak)
