"""Which blocks of two tensors meet, and which blocks their product has.

A mode has the same keys in both tensors, and neither repeats a mode.
"""

from typing import NamedTuple

import numpy as np

from tensoralg.blocks.caches import cached
from tensoralg.blocks.structures import (
    Pattern,
    Structure,
    codes,
    held_bytes,
    pattern_of,
    runs,
    weights,
)
from tensoralg.caching import PLANS
from tensoralg.engines.grouped import Modes, ranges, shapes_of, sizes_of
from tensoralg.kernels.grouped.words import PAIR_BITS


class Matching(NamedTuple):
    """`pairs` and `starts` are as in ``kernels/grouped/words.py``."""

    pattern: Pattern
    pairs: np.ndarray
    starts: np.ndarray
    nbytes: int  # without the pattern


def _meetings(
    left: Pattern, left_modes: Modes, right: Pattern, right_modes: Modes
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """An order of the right blocks, and where the run of them that meets each left block lies."""
    own = [axis for axis, mode in enumerate(left_modes) if mode in right_modes]
    other = [right_modes.index(left_modes[axis]) for axis in own]
    shared = np.concatenate([left.table.take(own, 1), right.table.take(other, 1)])
    numbers = codes(shared, [left.counts[axis] for axis in own])
    wanted, offered = numbers[: len(left.table)], numbers[len(left.table) :]
    order = offered.argsort(kind="stable")
    offered = offered.take(order)
    return order, offered.searchsorted(wanted), offered.searchsorted(wanted, "right")


def work(left: Structure, left_modes: Modes, right: Structure, right_modes: Modes) -> list[float]:
    """The products and their multiply-adds, counted without listing them."""
    order, lows, highs = _meetings(left.pattern, left_modes, right.pattern, right_modes)
    own = [axis for axis, mode in enumerate(right_modes) if mode not in left_modes]
    widths = np.zeros(len(order) + 1)
    shapes_of(right.records).take(own, 1).prod(1).take(order).cumsum(out=widths[1:])
    multiply_adds = ((widths.take(highs) - widths.take(lows)) * sizes_of(left.records)).sum()
    return [float((highs - lows).sum()), float(multiply_adds)]


def matching(
    left: Pattern, left_modes: Modes, right: Pattern, right_modes: Modes, output: Modes
) -> Matching:
    key = (left, left_modes, right, right_modes, output)

    def make() -> tuple[Matching, int]:
        found = _matching(*key)
        return found, found.nbytes + held_bytes((), [left, right, found.pattern])

    return cached(key, make, PLANS)


def _matching(
    left: Pattern, left_modes: Modes, right: Pattern, right_modes: Modes, output: Modes
) -> Matching:
    order, lows, highs = _meetings(left, left_modes, right, right_modes)
    counts = highs - lows
    firsts, seconds = np.arange(len(counts)).repeat(counts), order.take(ranges(lows, counts))
    modes, keys = left_modes + right_modes, left.keys + right.keys
    columns = [*map(modes.index, output)]
    kept = tuple([keys[column] for column in columns])
    sizes = [len(x.values) for x in kept]

    def rows(firsts: np.ndarray, seconds: np.ndarray) -> np.ndarray:
        both = np.concatenate([left.table.take(firsts, 0), right.table.take(seconds, 0)], 1)
        return both.take(columns, 1)

    digits = weights(sizes)
    if digits is None:
        numbers = codes(rows(firsts, seconds), sizes)
    else:  # each block's part of the code is worked out once, and not for each product
        spread = np.zeros(len(modes), np.int64)
        spread[columns] = digits
        numbers = left.table.dot(spread[: len(left_modes)]).take(firsts)
        numbers += right.table.dot(spread[len(left_modes) :]).take(seconds)
    order = numbers.argsort(kind="stable")
    starts = runs(numbers.take(order))
    leaders = order.take(starts[:-1])
    pattern = pattern_of(kept, rows(firsts.take(leaders), seconds.take(leaders)))
    seconds <<= PAIR_BITS
    seconds += firsts
    pairs = seconds.take(order)
    return Matching(pattern, pairs, starts, 500 + pairs.nbytes + starts.nbytes)
