"""The best path of a few operands, by dynamic programming over their subsets."""

import math

from tensoralg.planning.paths.cost import HIDDEN_SHARE, Rates
from tensoralg.planning.paths.masks import Sizes, mask_of
from tensoralg.planning.paths.network import Network, Path, tree_path

# Each operand pays this many multiply-adds for each step that it passes through, which settles
# ties in favour of shallow trees.
_DEPTH_TOLL = 0.01

_Split = tuple[int, int]


def splits(count: int) -> int:
    """How many ways to split a subset the search tries for `count` operands."""
    return 3 ** min(count, 40) // 2


class Subsets:
    """The tensor that each subset of the operands contracts to. A subset is a bit mask."""

    def __init__(self, network: Network) -> None:
        self._sizes = sizes = Sizes(network.extents)
        self._leaves = [1 << operand for operand in range(len(network.inputs))]
        unions = [0]
        for term in network.inputs:
            mask = mask_of(term)
            unions += [union | mask for union in unions]
        output = mask_of(network.output)
        self._legs = [own & (rest | output) for own, rest in zip(unions, reversed(unions))]
        self._elements = [sizes[legs] for legs in self._legs]
        for leaf in self._leaves:
            self._elements[leaf] = sizes[unions[leaf]]

    def fastest(self, rates: Rates) -> tuple[float, Path]:
        """The best path, after its predicted time to within the shares that settle ties."""
        children, endings = self._search(rates, keep_endings=False)
        seconds = endings[0][0] / rates.multiply_adds_per_second
        seconds += (len(self._leaves) - 1) * rates.step_seconds
        return seconds, tree_path(children, len(self._legs) - 1, self._leaves)

    def rivals(self, rates: Rates, most: int) -> list[Path]:
        """The best paths that differ in their last step."""
        children, endings = self._search(rates, keep_endings=True)
        whole = len(self._legs) - 1
        return [
            tree_path(children | {whole: last}, whole, self._leaves) for _, last in endings[:most]
        ]

    def _search(
        self, rates: Rates, keep_endings: bool
    ) -> tuple[dict[int, _Split], list[tuple[float, _Split]]]:
        """The best split of each subset, and splits of the whole set in order of cost."""
        legs, elements, sizes = self._legs, self._elements, self._sizes
        # Costs are counted in multiply-adds.
        per_element = rates.multiply_adds_per_element
        whole = len(legs) - 1
        costs = [0.0] * len(legs)
        children: dict[int, _Split] = {}
        endings = []
        for subset in range(3, whole + 1):
            others = left = subset & (subset - 1)
            if not others:
                continue
            least, written, kept = math.inf, elements[subset], legs[subset]
            keep_all = subset == whole and keep_endings
            while left:
                right = subset ^ left
                moved = (elements[left] + elements[right] + written) * per_element
                cost = costs[left] + costs[right] + moved
                if cost < least or keep_all:
                    work = written * sizes[legs[left] & legs[right] & ~kept]
                    if work > moved:
                        cost += work - moved + moved * HIDDEN_SHARE
                    else:
                        cost += work * HIDDEN_SHARE
                    if keep_all:
                        endings.append((cost, (right, left)))
                    if cost < least:
                        least, children[subset] = cost, (right, left)
                left = (left - 1) & others
            costs[subset] = least + _DEPTH_TOLL * subset.bit_count()
        return children, sorted(endings) or [(costs[whole], children[whole])]
