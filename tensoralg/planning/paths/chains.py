"""Products of matrices, whose best order comes from dynamic programming over intervals."""

import functools
import itertools
from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from tensoralg.planning.paths.cost import HIDDEN_SHARE, HUGE, Rates
from tensoralg.planning.paths.network import Network, Path, tree_path

# The exact search takes time cubic in the length. Longer chains are cut into short blocks.
_LONGEST_EXACT = 320
_LONGEST_BLOCK = 24
# A relative difference that settles ties, and is far above rounding error.
_TIE = 1e-10


@dataclass(frozen=True)
class _Chain:
    """Matrix k is ``tensors[k]``, and has ``bonds[k]`` rows and ``bonds[k + 1]`` columns."""

    tensors: list[int]
    bonds: list[float]


def chain_path(network: Network, rates: Rates) -> Path | None:
    """The path for a product of matrices, or None for any other network.

    The matrices may come in any order, share batch modes, and end in vectors or a trace. The
    network has no private modes.
    """
    chain = _as_chain(network)
    if chain is None:
        return None
    count = len(network.inputs)
    per_element = rates.multiply_adds_per_element
    children: dict[int, tuple[int, int]] = {}
    while len(chain.tensors) > 1:
        chain = _shorten(chain, per_element, children, count)
    return tree_path(children, chain.tensors[0], range(count))


def _as_chain(network: Network) -> _Chain | None:
    count = len(network.inputs)
    holders: dict[int, list[int]] = {}
    for tensor, term in enumerate(network.inputs):
        for mode in term:
            holders.setdefault(mode, []).append(tensor)
    # The output is one more tensor, which closes the chain to a ring.
    for mode in network.output:
        holders[mode].append(count)
    links: list[dict[int, int]] = [{} for _ in range(count + 1)]
    for mode, tensors in holders.items():
        if len(tensors) == 2:
            for here, there in (tensors, tensors[::-1]):
                links[here][there] = links[here].get(there, 1) * network.extents[mode]
        elif len(tensors) - (tensors[-1] == count) < count:  # not a batch mode
            return None
    if not all(0 < len(link) <= 2 for link in links[:count]) or len(links[count]) > 2:
        return None
    return _walk(links)


def _walk(links: list[dict[int, int]]) -> _Chain | None:
    """Follow the links from one end, or from the thinnest bond of a trace."""
    count = len(links) - 1
    ends = [tensor for tensor in range(count) if count in links[tensor] or len(links[tensor]) == 1]
    if ends:
        previous, here = count, ends[0]
    else:
        _, previous, here = min(
            (bond, other, tensor)
            for tensor in range(count)
            for other, bond in links[tensor].items()
        )
    tensors, bonds = [here], [links[here].get(previous, 1)]
    while True:
        onward = [other for other in links[here] if other != previous]
        bonds.append(links[here][onward[0]] if onward else 1)
        if not onward or onward[0] in (count, tensors[0]):
            break
        previous, here = here, onward[0]
        tensors.append(here)
    if len(tensors) < count or max(bonds) ** 2 > HUGE:
        return None
    return _Chain(tensors, [float(bond) for bond in bonds])


def _step_costs(
    rows: np.ndarray, inner: np.ndarray, columns: np.ndarray, per_element: float
) -> np.ndarray:
    written = rows * columns
    work, moved = written * inner, ((rows + columns) * inner + written) * per_element
    return np.maximum(work, moved) * (1 - HIDDEN_SHARE) + (work + moved) * HIDDEN_SHARE


def _intervals(bonds: np.ndarray, longest: int, per_element: float) -> tuple[np.ndarray, ...]:
    """By first matrix and length: an interval's least cost, and the length of its left factor."""
    count = len(bonds) - 1
    by_start, by_end = np.zeros((2, count + 1, longest + 1))
    cuts = np.zeros((count + 1, longest + 1), int)
    for length in range(2, longest + 1):
        windows = sliding_window_view(bonds, length + 1)
        total = _step_costs(windows[:, :1], windows[:, 1:-1], windows[:, -1:], per_element)
        total += by_start[:-length, 1:length] + by_end[length:, length - 1 : 0 : -1]
        off_center = abs(np.arange(1, length) - length / 2)
        best = (total * (1 + _TIE * off_center)).argmin(axis=1)
        by_start[:-length, length] = by_end[length:, length] = total[np.arange(len(best)), best]
        cuts[:-length, length] = best + 1
    return by_start, by_end, cuts


def _outward_stops(bonds: np.ndarray, by_end: np.ndarray, per_element: float) -> list[int]:
    """Where to end the blocks, if a product that starts at bond 0 absorbs them one by one."""
    longest = by_end.shape[1] - 1
    lengths = np.arange(longest, 0, -1)
    starts = np.arange(len(bonds))[:, None] - lengths
    absorb = _step_costs(bonds[0], bonds[starts.clip(0)], bonds[:, None], per_element)
    costs = (by_end[:, :0:-1] + absorb * (starts > 0)) + _TIE * absorb
    totals = np.concatenate([np.full(longest, np.inf), np.zeros(len(bonds))])
    choices = [0]
    for end in range(1, len(bonds)):
        options = totals[end : end + longest] + costs[end]
        best = int((options <= options.min() * (1 + _TIE)).argmax())
        totals[end + longest] = options[best]
        choices.append(end - longest + best)
    stops = [len(bonds) - 1]
    while stops[-1]:
        stops.append(choices[stops[-1]])
    return stops[::-1]


def _shorten(
    chain: _Chain, per_element: float, children: dict[int, tuple[int, int]], operands: int
) -> _Chain:
    """Multiply blocks of neighbours, noting the steps in `children`, and return what is left.

    A short chain is one block. In a long one, a good order multiplies short blocks and then
    works outward from the thinnest bond.
    """

    def join(left: int, right: int) -> int:
        children[node := operands + len(children)] = left, right
        return node

    def multiply(start: int, end: int) -> int:
        made: list[int] = []
        waiting: list[tuple[int, int] | None] = [(start, end)]
        while waiting:
            interval = waiting.pop()
            if interval is None:
                made[-2:] = [join(*made[-2:])]
            elif interval[1] - interval[0] == 1:
                made.append(chain.tensors[interval[0]])
            else:
                first, last = interval
                cut = first + int(cuts[first, last - first])
                waiting += [None, (cut, last), (first, cut)]
        return made[0]

    count, bonds = len(chain.tensors), np.array(chain.bonds)
    longest = count if count <= _LONGEST_EXACT else _LONGEST_BLOCK
    by_start, by_end, cuts = _intervals(bonds, longest, per_element)
    if longest == count:
        return _Chain([multiply(0, count)], [chain.bonds[0], chain.bonds[-1]])
    thinnest = int(bonds.argmin())
    before = _outward_stops(bonds[thinnest::-1], by_start[thinnest::-1], per_element)
    after = _outward_stops(bonds[thinnest:], by_end[thinnest:], per_element)
    stops = [thinnest - stop for stop in before[:0:-1]] + [thinnest + stop for stop in after]
    blocks = [multiply(start, end) for start, end in itertools.pairwise(stops)]
    if len(blocks) <= count // 2:
        return _Chain(blocks, [chain.bonds[stop] for stop in stops])
    # Blocks hardly help, so searching among them again would repeat this work for little.
    middle = len(before) - 1
    sides = [side for side in (blocks[:middle][::-1], blocks[middle:]) if side]
    product = functools.reduce(join, [functools.reduce(join, side) for side in sides])
    return _Chain([product], [chain.bonds[0], chain.bonds[-1]])
