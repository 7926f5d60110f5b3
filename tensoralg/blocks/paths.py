"""The order in which block tensors are contracted.

The first try is the best path for dense tensors of about the same shapes, which is quick to find.
If its work in the blocks would repay it, a search follows that goes by that work.
"""

import heapq
import itertools
import math
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from tensoralg.blocks.matching import work
from tensoralg.blocks.pairs import Pair, Term, pair_of
from tensoralg.caching import PLANS
from tensoralg.engines.grouped import Modes
from tensoralg.planning.paths.cost import Rates
from tensoralg.planning.paths.exact import Subsets, splits
from tensoralg.planning.paths.network import Network, Path, tree_path
from tensoralg.planning.paths.strategy import Strategy

# Round figures for two Zen 4 cores. A GPU is faster at everything, in about these proportions.
_RATES, _PRODUCT_SECONDS = Rates(3e10, 2e9, 5e-6), 4e-8
_TRIAL_SECONDS = 5e-5  # for a search to price one pair
_MOST_EXACT = 6
_FEW_PRODUCTS = 2**18  # so many may be listed before they are counted


class Step(NamedTuple):
    sources: tuple[int, int]  # numbered as in a `Path`
    pair: Pair


def steps_of(terms: Sequence[Term], output: Modes, strategy: Strategy) -> list[Step]:
    """For two or more terms. Each mode is in two of them, or in the output."""
    if len(terms) == 2:
        return [Step((0, 1), pair_of(terms[0], terms[1], output))]
    sizes = {m: x.size for term in terms for m, x in zip(term.modes, term.structure.axes)}
    extents = [_rounded(sizes.get(mode, 1)) for mode in range(max(sizes, default=-1) + 1)]
    path = _dense_path(tuple([term.modes for term in terms]), output, tuple(extents), strategy)
    is_exact = len(terms) <= _MOST_EXACT
    allowed = _TRIAL_SECONDS * (splits(len(terms)) if is_exact else 8 * len(terms))
    if strategy.steps is not None or strategy.optimizer is not None:
        allowed = math.inf
    walk = _Walk(terms, output)
    if not strategy.thorough and walk.follows(path, allowed):
        return walk.steps
    if is_exact:
        walk = _Walk(terms, output)
        walk.follows(_cheapest_path(terms, output), math.inf)
        return walk.steps
    return _race(terms, output, path)


def _rounded(size: int) -> int:
    """To one of few values, so that a job needs few searches."""
    return size if 0 < size < 6 else 3 << max((size - 1).bit_length() - 2, 0)


@PLANS.memoize(lambda terms, *rest: 1000 + 300 * len(terms))
def _dense_path(terms: tuple[Modes, ...], output: Modes, extents: Modes, how: Strategy) -> Path:
    network = Network(terms, output, extents)
    if len(terms) <= _MOST_EXACT and how.steps is None and how.optimizer is None:
        return Subsets(network).fastest(_RATES)[1]
    from tensoralg.planning.paths.search import candidate_paths

    return candidate_paths(network, how, _RATES)[0]


def _seconds(left: Term, right: Term, products: float, multiply_adds: float) -> float:
    """An intermediate is paid for when it is read: once for that, and once for writing it."""
    elements = 2 * (left.structure.size + right.structure.size)
    return _RATES.seconds(multiply_adds, elements) + products * _PRODUCT_SECONDS


def _price(left: Term, right: Term) -> float:
    return _seconds(left, right, *work(*left, *right))


def _laid_out(left: Term, right: Term, kept: Collection[int]) -> Modes:
    """The smaller tensor's own modes take the place of the first that the larger one loses."""
    if left.structure.size < right.structure.size:
        left, right = right, left
    modes = [mode for mode in left.modes if mode in kept]
    place = next((n for n, mode in enumerate(left.modes) if mode not in kept), 0)
    modes[place:place] = [mode for mode in right.modes if mode not in left.modes]
    return tuple(modes)


class _Walk:
    """A path that is being followed."""

    def __init__(self, terms: Sequence[Term], output: Modes) -> None:
        self.terms, self.steps, self._output = list(terms), list[Step](), output
        self._uses = Counter(itertools.chain(output, *[term.modes for term in terms]))
        self._last = len(terms) - 2

    def join(self, first: int, second: int) -> Pair:
        left, right, uses = self.terms[first], self.terms[second], self._uses
        for mode in left.modes:
            uses[mode] -= mode in right.modes
        modes = self._output
        if len(self.steps) < self._last:
            modes = _laid_out(
                left, right, [mode for mode in left.modes + right.modes if uses[mode] > 1]
            )
        pair = pair_of(left, right, modes)
        self.terms.append(pair.result)
        self.steps.append(Step((first, second), pair))
        return pair

    def follows(self, path: Path, allowed: float) -> bool:
        """False, and sooner, if the path takes more than the allowed seconds."""
        for first, second in path:
            left, right = self.terms[first], self.terms[second]
            most = len(left.structure.records) * len(right.structure.records)
            if most > _FEW_PRODUCTS and _price(left, right) > allowed:
                return False
            if products := self.join(first, second).products:
                allowed -= _seconds(left, right, len(products.pairs), products.work)
        return allowed >= 0

    def along(self, path: Path) -> Iterator[float]:
        """Gives the price of each step before it is taken."""
        for first, second in path:
            yield _price(self.terms[first], self.terms[second])
            self.join(first, second)

    def greedily(self) -> Iterator[float]:
        """As `along`, always joining the cheapest pair that shares a mode."""
        owners: dict[int, set[int]] = {mode: set() for mode in self._uses}
        offers: list[tuple[float, int, int]] = []
        waiting: set[int] = set()

        def offer(new: int) -> None:
            term = self.terms[new]
            near = {other for mode in term.modes for other in _newest(owners[mode])}
            for other in near & waiting:
                heapq.heappush(offers, (_price(self.terms[other], term), other, new))
            for mode in term.modes:
                owners[mode].add(new)
            waiting.add(new)

        for number in range(len(self.terms)):
            offer(number)
        while len(waiting) > 1:
            if not offers:
                i, j = heapq.nsmallest(2, waiting, lambda n: (self.terms[n].structure.size, n))
                offers.append((_price(self.terms[i], self.terms[j]), i, j))
            price, *sources = heapq.heappop(offers)
            if waiting.issuperset(sources):
                yield price
                for source in sources:
                    waiting.remove(source)
                    for mode in self.terms[source].modes:
                        owners[mode].remove(source)
                self.join(*sources)
                offer(len(self.terms) - 1)


def _newest(terms: set[int]) -> list[int]:
    """A mode that many terms share would otherwise offer every pair of them."""
    return heapq.nlargest(4, terms)


def _race(terms: Sequence[Term], output: Modes, path: Path) -> list[Step]:
    """The cheaper of a path and a greedy one. The dearer is followed only as far as that price."""
    walks = _Walk(terms, output), _Walk(terms, output)
    prices, spent = (walks[0].along(path), walks[1].greedily()), [0.0, 0.0]
    while (price := next(prices[behind := int(spent[1] < spent[0])], None)) is not None:
        spent[behind] += price
    return walks[behind].steps


def _cheapest_path(terms: Sequence[Term], output: Modes) -> Path:
    """Subsets of the terms, as bit masks, are contracted in order of their least price."""
    leaves = [1 << number for number in range(len(terms))]
    made = {leaf: (0.0, term) for leaf, term in zip(leaves, terms)}
    children: dict[int, tuple[int, int]] = {}
    offers = [(_price(made[x][1], made[y][1]), x, y) for x, y in itertools.combinations(leaves, 2)]
    heapq.heapify(offers)
    while True:
        price, first, second = heapq.heappop(offers)
        if (subset := first | second) in made:
            continue
        children[subset] = first, second
        outside = [term.modes for leaf, term in zip(leaves, terms) if not leaf & subset]
        if not outside:
            return tree_path(children, subset, leaves)
        left, right = made[first][1], made[second][1]
        term = pair_of(left, right, _laid_out(left, right, set(output).union(*outside))).result
        for other, (spent, partner) in made.items():
            if not other & subset and other | subset not in made:
                heapq.heappush(offers, (price + spent + _price(partner, term), other, subset))
        made[subset] = price, term
