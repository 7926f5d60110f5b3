"""The steps that need no search: they cost next to nothing and make no tensor grow."""

import heapq
import itertools
import math
from collections.abc import Iterable

from tensoralg.planning.paths.cost import Rates, size_of
from tensoralg.planning.paths.network import Builder

# A step is negligible if its work takes this share of the time to start it.
_NEGLIGIBLE = 0.1
# Through a mode that many tensors share, only so many partners are tried. Time stays linear.
_MOST_PARTNERS = 6


def join_smallest_first(builder: Builder, tensors: Iterable[int]) -> int:
    """Contract tensors whose order matters only through their sizes, as a shallow tree."""
    extents = builder.network.extents
    queue = sorted((size_of(builder.modes[tensor], extents), tensor) for tensor in tensors)
    while len(queue) > 1:
        made = builder.join(heapq.heappop(queue)[1], heapq.heappop(queue)[1])
        heapq.heappush(queue, (size_of(builder.modes[made], extents), made))
    return queue[0][1]


def simplify(builder: Builder, rates: Rates) -> list[list[int]]:
    """Take the obvious steps, and return the remaining tensors of each connected part.

    Tensors with the same modes, scalars among them, are multiplied. Then small tensors are
    absorbed by neighbours that do not grow by it, which makes no later step dearer.
    """
    alike: dict[frozenset[int], list[int]] = {}
    for tensor, modes in enumerate(builder.modes):
        alike.setdefault(modes, []).append(tensor)
    graph = _Graph(builder, rates)
    for tensors in alike.values():
        graph.add(join_smallest_first(builder, tensors))
    graph.absorb()
    return graph.connected_parts()


class _Graph:
    """The uncontracted tensors, and a queue of the negligible steps between them."""

    def __init__(self, builder: Builder, rates: Rates) -> None:
        self._builder = builder
        self._most_moved = _NEGLIGIBLE * rates.step_seconds * rates.elements_per_second
        self._most_work = _NEGLIGIBLE * rates.step_seconds * rates.multiply_adds_per_second
        self._sizes: dict[int, int] = {}
        self._holders: list[dict[int, None]] = [{} for _ in builder.network.extents]
        self._queue: list[tuple[int, int, int]] = []

    def add(self, tensor: int) -> None:
        modes = self._builder.modes[tensor]
        self._sizes[tensor] = size = size_of(modes, self._builder.network.extents)
        partners: dict[int, None] = {}
        for mode in modes:
            holders = self._holders[mode]
            partners.update(dict.fromkeys(itertools.islice(reversed(holders), _MOST_PARTNERS)))
            holders[tensor] = None
        if size <= self._most_moved:
            for partner in partners:
                self._offer(tensor, partner)

    def _offer(self, new: int, old: int) -> None:
        builder, extents = self._builder, self._builder.network.extents
        first, second = self._sizes[new], self._sizes[old]
        shared = builder.modes[new] & builder.modes[old]
        work = first * second // size_of(shared, extents)
        size = work // math.prod([extents[mode] for mode in shared if builder.uses[mode] == 2])
        if (
            size <= max(first, second)
            and work <= self._most_work
            and first + second + size <= self._most_moved
        ):
            # Among equals the oldest tensors go first, which keeps the tree shallow.
            heapq.heappush(self._queue, (work, new, old))

    def absorb(self) -> None:
        while self._queue:
            _, new, old = heapq.heappop(self._queue)
            if new in self._sizes and old in self._sizes:
                for tensor in (new, old):
                    del self._sizes[tensor]
                    for mode in self._builder.modes[tensor]:
                        del self._holders[mode][tensor]
                self.add(self._builder.join(old, new))

    def connected_parts(self) -> list[list[int]]:
        unseen, parts = set(self._sizes), []
        crossed: set[int] = set()
        for start in self._sizes:
            if start not in unseen:
                continue
            unseen.remove(start)
            part = [start]
            for tensor in part:
                for mode in self._builder.modes[tensor] - crossed:
                    crossed.add(mode)
                    found = unseen.intersection(self._holders[mode])
                    unseen -= found
                    part += found
            parts.append(sorted(part))
        return parts
