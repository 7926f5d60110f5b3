"""Networks, paths, and the modes that each step of a path leaves."""

import bisect
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass

Path = tuple[tuple[int, int], ...]
"""Pairs of tensor numbers. The operands are 0 to n - 1, and step s makes tensor n + s."""


@dataclass(frozen=True)
class Network:
    """An expression as mode numbers. No operand repeats a mode, and no extent is 0."""

    inputs: tuple[tuple[int, ...], ...]
    output: tuple[int, ...]
    extents: tuple[int, ...]


class Builder:
    """A path under construction, with the modes of every tensor so far."""

    def __init__(self, network: Network) -> None:
        self.network = network
        self.modes = [frozenset(term) for term in network.inputs]
        self.steps: list[tuple[int, int]] = []
        # For each mode, how many uncontracted tensors have it. The output counts as one.
        self.uses = [0] * len(network.extents)
        for term in (*network.inputs, network.output):
            for mode in term:
                self.uses[mode] += 1

    def join(self, left: int, right: int) -> int:
        """Contract two tensors, and return the number of the result."""
        uses, first, second = self.uses, self.modes[left], self.modes[right]
        for mode in first & second:
            uses[mode] -= 1
        self.modes.append(frozenset([mode for mode in first | second if uses[mode] > 1]))
        self.steps.append((left, right))
        return len(self.modes) - 1

    def follow(self, tensors: Sequence[int], path: Iterable[tuple[int, int]]) -> int:
        """Contract `tensors` by a path that numbers them from 0."""
        numbers = list(tensors)
        for left, right in path:
            numbers.append(self.join(numbers[left], numbers[right]))
        return numbers[-1]

    def part(self, tensors: Sequence[int]) -> Network:
        """The network that contracts `tensors` into one."""
        inside: dict[int, int] = {}
        for tensor in tensors:
            for mode in self.modes[tensor]:
                inside[mode] = inside.get(mode, 0) + 1
        kept = [mode for mode, count in inside.items() if count < self.uses[mode]]
        return renumbered([self.modes[tensor] for tensor in tensors], kept, self.network.extents)


def renumbered(
    inputs: Sequence[Collection[int]], output: Iterable[int], extents: Sequence[int]
) -> Network:
    """A network whose modes are numbered without gaps, in order of appearance."""
    numbers: dict[int, int] = {}
    terms = tuple(
        tuple([numbers.setdefault(mode, len(numbers)) for mode in sorted(term)]) for term in inputs
    )
    kept = tuple(sorted(numbers[mode] for mode in output))
    return Network(terms, kept, tuple([extents[mode] for mode in numbers]))


def without_private_modes(network: Network) -> Network:
    """Drop the modes that one operand has and the output lacks. No path can do better on them."""
    uses = Builder(network).uses
    terms = [[mode for mode in term if uses[mode] > 1] for term in network.inputs]
    return renumbered(terms, network.output, network.extents)


def tree_path(children: Mapping[int, tuple[int, int]], root: int, leaves: Iterable[int]) -> Path:
    """The path that walks a tree depth first. `leaves` are the operands' nodes, in order."""
    numbers = {leaf: number for number, leaf in enumerate(leaves)}
    inner, waiting = [], [root]
    while waiting:
        node = waiting.pop()
        if node not in numbers:
            inner.append(node)
            waiting += children[node]
    steps = []
    for node in reversed(inner):
        first, second = children[node]
        left, right = numbers[first], numbers[second]
        steps.append((left, right) if left < right else (right, left))
        numbers[node] = len(numbers)
    return tuple(steps)


def frontier(
    children: Mapping[int, tuple[int, int]], tops: Iterable[int], stops: Callable[[int], bool]
) -> list[int]:
    """The highest nodes under `tops` at which to stop, and the operands under none of them."""
    found, waiting = [], list(tops)
    while waiting:
        node = waiting.pop()
        if node not in children or stops(node):
            found.append(node)
        else:
            waiting += children[node]
    return sorted(found)


def step_modes(network: Network, path: Path) -> list[frozenset[int]]:
    """The modes of every tensor: first the operands, then the result of each step.

    >>> chain = Network(((0, 1), (1, 2), (2, 3)), (0, 3), (2, 3, 4, 5))
    >>> [sorted(modes) for modes in step_modes(chain, ((1, 2), (0, 3)))[3:]]
    [[1, 3], [0, 3]]
    """
    builder = Builder(network)
    for left, right in path:
        builder.join(left, right)
    return builder.modes


def positional(path: Path, count: int) -> list[tuple[int, ...]]:
    """A path over `count` operands as ``numpy.einsum_path`` gives it, less the leading string.

    >>> positional(((1, 2), (0, 3)), 3)
    [(1, 2), (0, 1)]
    """
    if not path:
        return [(0,)]
    waiting = list(range(count))
    steps: list[tuple[int, ...]] = []
    for made, pair in enumerate(path, count):
        first, second = sorted(bisect.bisect_left(waiting, tensor) for tensor in pair)
        del waiting[second], waiting[first]
        waiting.append(made)
        steps.append((first, second))
    return steps


def numbered(steps: Iterable[Sequence[int]], count: int) -> list[tuple[int, ...]]:
    """Steps given by position, as tensor numbers. A bad step raises what NumPy raises."""
    waiting = list(range(count))
    groups: list[tuple[int, ...]] = []
    for step in steps:
        try:
            group = [waiting.pop(position) for position in sorted(step, reverse=True)]
        except IndexError:
            raise IndexError(
                f"step {len(groups)} of the path, {tuple(step)}, names an operand that is not "
                f"there; the expression has {count} operands and each step shortens the list"
            ) from None
        waiting.append(count + len(groups))
        groups.append(tuple(reversed(group)))
    if len(waiting) != 1:
        raise RuntimeError(f"the path leaves {len(waiting)} operands, and must leave one")
    return groups
