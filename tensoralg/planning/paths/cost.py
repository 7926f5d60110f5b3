"""What a path is predicted to cost."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from tensoralg.planning.paths.network import Builder, Network, Path, step_modes, tree_path

# A bad path through a large network makes tensors whose size no float holds. Counts are clipped
# here, low enough that a product of two is still finite.
HUGE = 10**150

# The searches add this share of the time that a step hides (its traffic behind its arithmetic,
# or the reverse), so that of two steps with one predicted time they take the lighter.
HIDDEN_SHARE = 1 / 64


@dataclass(frozen=True)
class Rates:
    """How fast a device computes, moves elements and starts a step."""

    multiply_adds_per_second: float
    elements_per_second: float
    step_seconds: float

    @property
    def multiply_adds_per_element(self) -> float:
        """The arithmetic that takes as long as moving one element."""
        return self.multiply_adds_per_second / self.elements_per_second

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


def busy_seconds(cost: PathCost, path: Path, rates: Rates) -> float:
    """The part of the predicted time that another path could lower."""
    return max(cost.seconds - len(path) * rates.step_seconds, 0.0)


def fastest(network: Network, paths: Iterable[Path], rates: Rates) -> list[Path]:
    """The different paths among `paths`, by predicted time. Ties keep their order."""
    different = list(dict.fromkeys(paths))
    if len(different) > 1:
        different.sort(key=lambda path: path_cost(network, path, rates).seconds)
    return different


def frugal_order(network: Network, path: Path) -> Path:
    """The same groupings, finishing one branch at a time, the one that needs more room first."""
    count = len(network.inputs)
    held, room = [0] * count, [0] * count
    children: dict[int, tuple[int, int]] = {}
    for modes, (first, second) in zip(step_modes(network, path)[count:], path):
        if room[second] - held[second] > room[first] - held[first]:
            first, second = second, first
        size = size_of(modes, network.extents)
        children[len(held)] = first, second
        room.append(max(room[first], held[first] + max(room[second], held[second] + size)))
        held.append(size)
    return tree_path(children, len(held) - 1, range(count))
