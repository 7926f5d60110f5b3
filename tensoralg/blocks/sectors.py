"""A block tensor as a block-diagonal matrix: its independent sectors, and the way there and back.

A *line* is a row or a column of blocks: a combination of keys of that side's axes. Lines that
blocks link, directly or through others, form one sector.
"""

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tensoralg.blocks.structures import (
    Axis,
    Pattern,
    Structure,
    distinct,
    held_bytes,
    pattern_of,
    runs,
    sorted_structure,
    structure_of,
)
from tensoralg.caching import PLANS
from tensoralg.engines.grouped import (
    Copies,
    Modes,
    own_places,
    records_of,
    shapes_of,
    sizes_of,
    strides_of,
)
from tensoralg.kernels.grouped.words import OFFSET


class _Lines(NamedTuple):
    """The rows or the columns, sector by sector."""

    pattern: Pattern
    sectors: np.ndarray  # of each line
    starts: np.ndarray  # each sector's first line, and then the end
    of_blocks: np.ndarray


def components(count: int, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """The part of a graph that each node is in. Parts are numbered in order of their first node.

    >>> components(5, np.array([4, 1, 2]), np.array([2, 3, 0]))
    array([0, 1, 0, 1, 0])
    """
    nodes = roots = np.arange(count)
    while np.count_nonzero(first != second):
        roots = roots.copy()
        np.minimum.at(roots, np.maximum(first, second), np.minimum(first, second))
        while np.count_nonzero((higher := roots.take(roots)) != roots):
            roots = higher
        first, second = roots.take(first), roots.take(second)
    return (roots == nodes).cumsum().take(roots) - 1


@PLANS.memoize(lambda pattern, *rest: 2 * held_bytes((), [pattern]) + 48 * len(pattern.table))
def _lines(pattern: Pattern, rows: Modes, columns: Modes, is_square: bool) -> list[_Lines]:
    """If it `is_square`, a row and a column with the same keys are in the same sector."""
    tables = [pattern.table.take(axes, 1) for axes in (rows, columns)]
    counts = [[pattern.counts[axis] for axis in axes] for axes in (rows, columns)]
    if is_square:
        lines, numbers = distinct(np.concatenate(tables), counts[0])
        sides = [(lines, own) for own in numbers.reshape(2, -1)]
        sectors = [components(len(lines), sides[0][1], sides[1][1])] * 2
    else:
        sides = [*map(distinct, tables, counts)]
        height, width = (len(lines) for lines, _ in sides)
        parts = components(height + width, sides[0][1], sides[1][1] + height)
        sectors = [parts[:height], parts[height:]]
    found = []
    for axes, (lines, numbers), own in zip((rows, columns), sides, sectors):
        order = own.argsort(kind="stable")
        side = pattern_of(tuple([pattern.keys[axis] for axis in axes]), lines.take(order, 0))
        own = own.take(order)
        found.append(_Lines(side, own, runs(own), order.argsort()[numbers]))
    return found


class _Side:
    """Lines with extents. Within a sector they follow each other, each in C order."""

    def __init__(self, lines: _Lines, axes: tuple[Axis, ...]) -> None:
        self.lines, self.structure = lines, structure_of(lines.pattern, axes)
        offsets = self.structure.records[:, OFFSET]
        bounds = np.concatenate([offsets, [self.structure.size]]).take(lines.starts)
        self.lengths = bounds[1:] - bounds[:-1]  # of each sector
        self.offsets = offsets - bounds.take(lines.sectors)  # of each line in its sector
        self.strides = strides_of(self.structure.records)


class Sectors:
    """Sectors of one shape form a stack, and the stacks follow each other in one flat array."""

    def __init__(self, structure: Structure, rows: Modes, columns: Modes, is_square: bool) -> None:
        self._axes = rows, columns
        self._sides = first, second = [
            _Side(lines, tuple([structure.axes[axis] for axis in axes]))
            for lines, axes in zip(_lines(structure.pattern, rows, columns, is_square), self._axes)
        ]
        self.order = np.lexsort((second.lengths, first.lengths))  # of the sectors in the stacks
        self.ranks = np.minimum(first.lengths, second.lengths)
        shapes = [*zip(*[side.lengths.take(self.order).tolist() for side in self._sides])]
        self.stacks = [(len([*own]), *shape) for shape, own in itertools.groupby(shapes)]
        self.size = sum(map(math.prod, self.stacks))

    def starts(self, sizes: np.ndarray) -> np.ndarray:
        """Where each sector's part starts, if parts of these sizes lie in the stacks' order."""
        found = np.empty_like(sizes)
        found[self.order] = sizes.take(self.order).cumsum()
        return found - sizes

    def of_blocks(self) -> np.ndarray:
        lines = self._sides[0].lines
        return lines.sectors.take(lines.of_blocks)

    def records(self) -> np.ndarray:
        """Of each sector's matrix in the stacks."""
        records, _ = records_of(np.stack([side.lengths for side in self._sides], 1))
        records[:, OFFSET] = self.starts(sizes_of(records))
        return records

    def packing(self, records: np.ndarray) -> Copies:
        """To the stacks, from a buffer in which the blocks have these records."""
        rows, columns = self._sides
        row, column = rows.lines.of_blocks, columns.lines.of_blocks
        sizes, sector = rows.lengths * columns.lengths, self.of_blocks()
        widths = columns.lengths.take(sector)
        offsets = self.starts(sizes).take(sector) + rows.offsets.take(row) * widths
        offsets += columns.offsets.take(column)
        strides = np.empty_like(shapes_of(records))
        strides[:, self._axes[0]] = rows.strides.take(row, 0) * widths[:, None]
        strides[:, self._axes[1]] = columns.strides.take(column, 0)
        return Copies(shapes_of(records), own_places(records), (offsets, strides))

    def factor(
        self, is_right: bool, bond: Axis, kept: np.ndarray, order: Sequence[int]
    ) -> tuple[Structure, Copies]:
        """From the stacks of a whole factor to its blocks, for the sectors that keep any vector.

        `order` permutes the side's axes, followed by the bond.
        """
        side, is_kept = self._sides[is_right], kept > 0
        chosen = is_kept.take(side.lines.sectors).nonzero()[0]
        sector, pattern = side.lines.sectors.take(chosen), side.lines.pattern
        keys = is_kept.cumsum().take(sector)[:, None] - 1
        table = np.concatenate([pattern.table.take(chosen, 0), keys], 1).take(order, 1)
        axes = (*side.structure.axes, bond)
        structure, placed = sorted_structure(table, [axes[axis] for axis in order])
        chosen, sector = chosen.take(placed), sector.take(placed)
        pitch = (side.lengths if is_right else self.ranks).take(sector)[:, None]
        along, across = (1, pitch) if is_right else (pitch, np.ones_like(pitch))
        strides = np.concatenate([side.strides.take(chosen, 0) * along, across], 1).take(order, 1)
        offsets = (side.offsets.take(chosen)[:, None] * along)[:, 0]
        offsets += self.starts(side.lengths * self.ranks).take(sector)
        copies = Copies(
            shapes_of(structure.records), (offsets, strides), own_places(structure.records)
        )
        return structure, copies
