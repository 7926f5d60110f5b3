"""Improving a path by simulated annealing over rotations of its tree."""

import itertools
import math
from collections.abc import Iterable

import numpy as np

from tensoralg.planning.paths.cost import HIDDEN_SHARE, Rates
from tensoralg.planning.paths.masks import Sizes, mask_of
from tensoralg.planning.paths.network import Network, Path, step_modes, tree_path

_LOOK_AHEAD = 4


class Tree:
    """A path as a binary tree that is changed in place. The network has no private modes.

    Node k keeps its children in slots 2k and 2k + 1. A rotation swaps the child in one slot with
    its uncle, so ((a, b), c) becomes ((a, c), b): one tensor and two steps change. Costs are
    counted in multiply-adds, and leave out the time to start a step, which no rotation alters.
    """

    def __init__(self, network: Network, path: Path, rates: Rates, sizes: Sizes) -> None:
        self._count = count = len(network.inputs)
        self._sizes = sizes
        self._per_element = rates.multiply_adds_per_element
        self._legs = legs = [mask_of(modes) for modes in step_modes(network, path)]
        self._elements = elements = [sizes[mask] for mask in legs]
        self._children = [0] * (2 * count) + [child for pair in path for child in pair]
        self._slots = [0] * len(legs)
        self._costs = [0.0] * count
        for node, (left, right) in enumerate(path, count):
            self._slots[left], self._slots[right] = 2 * node, 2 * node + 1
            work = sizes[legs[left] | legs[right]]
            moved = (elements[left] + elements[right] + elements[node]) * self._per_element
            self._costs.append(max(work, moved) + HIDDEN_SHARE * min(work, moved))
        # Every slot whose child has an uncle.
        self._movable = range(2 * count, 2 * len(legs) - 2)

    def cost(self) -> float:
        return sum(self._costs)

    def path(self) -> Path:
        return self._path(self._children)

    def _path(self, slots: list[int]) -> Path:
        children = dict(enumerate(zip(slots[::2], slots[1::2])))
        return tree_path(children, len(self._legs) - 1, range(self._count))

    def anneal(self, trials: int, hot: float, cold: float, seed: int) -> tuple[float, Path]:
        """Try about `trials` rotations while cooling, and return the best cost and path seen.

        A temperature is the relative rise in the cost of the two steps that is usually let pass.
        So cheap steps keep their order as well as dear ones do.
        """
        slots = self._movable
        sweeps = max(trials // max(len(slots), 1), 1)
        random = np.random.RandomState(seed)
        least, best = self.cost(), self._children[:]
        for temperature in np.geomspace(hot, cold, sweeps).tolist():
            allowed = random.random_sample(len(slots)) ** -temperature
            self._rotate(zip(slots, allowed.tolist()))
            if (cost := self.cost()) < least:
                least, best = cost, self._children[:]
        return least, self._path(best)

    def settle(self, sweeps: int) -> None:
        """Take only rotations that lower the cost."""
        for _ in range(sweeps):
            before = self._children[:]
            self._rotate(zip(self._movable, itertools.repeat(1 - 1e-9)))
            if self._children == before:
                break

    def flatten(self, slack: float, sweeps: int) -> None:
        """Take rotations that make a branch shallower and cost at most `slack` more."""
        children = self._children
        for _ in range(sweeps):
            before, heights = children[:], [0] * len(self._legs)
            tops = [len(heights) - 1]
            for top in tops:
                tops += [child for child in children[2 * top : 2 * top + 2] if child >= self._count]
            for top in reversed(tops):
                self._level(top, heights, slack)
                heights[top] = 1 + max(heights[children[2 * top]], heights[children[2 * top + 1]])
            if children == before:
                break

    def _level(self, top: int, heights: list[int], slack: float) -> None:
        """Raise the tallest grandchild of `top` again and again, as far as that pays.

        It looks a few rotations ahead, since in a sweep only every second or third stop is cheap.
        """
        children, costs = self._children, self._costs
        unpaid: list[tuple[int, int]] = []
        debt = 0.0
        while len(unpaid) < _LOOK_AHEAD:
            uncle, node = sorted(children[2 * top : 2 * top + 2], key=heights.__getitem__)
            if heights[node] < heights[uncle] + 2:
                break
            slot = max(2 * node, 2 * node + 1, key=lambda slot: heights[children[slot]])
            rising, staying = children[slot], children[slot ^ 1]
            before = costs[node] + costs[top]
            if heights[rising] > heights[staying]:
                self._rotate([(slot, 3 + slack / before)])
            if children[slot] == rising:
                break
            unpaid.append((slot, heights[node]))
            heights[node] = 1 + max(heights[staying], heights[uncle])
            debt += costs[node] + costs[top] - before - slack
            if debt <= 0:
                unpaid, debt = [], 0.0
        for slot, height in reversed(unpaid):
            self._rotate([(slot, math.inf)])  # a rotation undoes itself
            heights[slot >> 1] = height

    def _rotate(self, moves: Iterable[tuple[int, float]]) -> None:
        """For each slot and factor, rotate if the two steps' cost grows by less than the factor.

        The search spends its time in this loop, which therefore calls nothing. It looks up only
        the sizes of bonds, since the same few bonds recur.
        """
        children, slots, legs, costs = self._children, self._slots, self._legs, self._costs
        elements, sizes, per_element = self._elements, self._sizes, self._per_element
        hidden = HIDDEN_SHARE
        for slot, factor in moves:
            node = slot >> 1
            uncle_slot = slots[node] ^ 1
            top = uncle_slot >> 1
            rising, staying, uncle = children[slot], children[slot ^ 1], children[uncle_slot]
            allowed = (costs[node] + costs[top]) * factor

            shared = legs[staying] & legs[uncle]
            work = elements[staying] * elements[uncle] / sizes[shared]
            if work > allowed:
                continue
            summed = shared ^ (shared & (legs[rising] | legs[top]))
            size = work / sizes[summed]
            moved = (elements[staying] + elements[uncle] + size) * per_element
            lower = work + hidden * moved if work > moved else moved + hidden * work
            moved = (size + elements[rising] + elements[top]) * per_element
            if lower + moved > allowed:
                continue
            made = (legs[staying] | legs[uncle]) ^ summed
            work = size * elements[rising] / sizes[made & legs[rising]]
            upper = work + hidden * moved if work > moved else moved + hidden * work
            if lower + upper <= allowed:
                children[slot], children[uncle_slot] = uncle, rising
                slots[uncle], slots[rising] = slot, uncle_slot
                legs[node], elements[node], costs[node], costs[top] = made, size, lower, upper
