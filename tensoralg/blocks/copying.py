"""Rearrangements of a buffer: transposes and diagonals, more blocks, and dense arrays."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from tensoralg.arrays.protocols import Array
from tensoralg.blocks.buffers import Place
from tensoralg.blocks.pairs import Term
from tensoralg.blocks.routes import copies_launch
from tensoralg.blocks.structures import Axis, Structure, distinct, structure_from
from tensoralg.engines.grouped import Copies, Modes, own_places, shapes_of
from tensoralg.planning.steps import dense_strides


class Rearrangement(NamedTuple):
    """Copies from a flat array to a new one of `size` elements. Any that they miss are zero."""

    copies: Copies
    size: int

    def bound(
        self, dtype: np.dtype, place: Place, threads: int | None
    ) -> tuple[Callable[[Array], Array], int]:
        """A function of the source, and the bytes that it holds."""
        (run, nbytes), size = copies_launch(self.copies, dtype, place, threads), self.size
        empty, xp, is_whole = place.allocator(size, dtype), place.xp, self.copies.size == size

        def rearrange(source: Array) -> Array:
            target = empty() if is_whole else xp.zeros(size, dtype)
            run(source, target)
            return target

        return rearrange, nbytes + 1000

    def apply(self, source: Array, place: Place, threads: int | None) -> Array:
        return self.bound(source.dtype, place, threads)[0](source)


def permuted(term: Term, output: Modes) -> tuple[Term, Rearrangement]:
    """`output` has each of the term's modes once, so a repeated one gives a diagonal."""
    structure, modes = term
    table, records, axes = structure.pattern.table, structure.records, [*map(modes.index, output)]
    chosen = (table == table.take([*map(modes.index, modes)], 1)).all(1).nonzero()[0]
    chosen = chosen.take(structure.pattern.codes(axes).take(chosen).argsort())
    result = structure_from(table[chosen].take(axes, 1), [structure.axes[axis] for axis in axes])
    offsets, strides = own_places(records.take(chosen, 0))
    summed = strides.dot(np.equal.outer(modes, output).astype(np.int64))
    copies = Copies(shapes_of(result.records), (offsets, summed), own_places(result.records))
    return Term(result, output), Rearrangement(copies, result.size)


def united(first: Structure, second: Structure) -> tuple[Structure, list[Rearrangement | None]]:
    """The blocks of both, which have the same axes, and the way there for each that needs one."""
    tables = first.pattern.table, second.pattern.table
    table, positions = distinct(np.concatenate(tables), first.pattern.counts)
    union = structure_from(table, first.axes)

    def way(own: Structure, blocks: np.ndarray) -> Rearrangement | None:
        if own is union:
            return None
        target = own_places(union.records.take(blocks, 0))
        copies = Copies(shapes_of(own.records), own_places(own.records), target)
        return Rearrangement(copies, union.size)

    count = len(tables[0])
    return union, [way(first, positions[:count]), way(second, positions[count:])]


def full_structure(axes: Sequence[Axis]) -> Structure:
    """With every block that is not empty."""
    used = [axis.extents.nonzero()[0] for axis in axes]
    table = np.zeros((1, 0), np.int64)
    for own in used:
        table = np.column_stack([table.repeat(len(own), 0), np.tile(own, len(table))])
    return structure_from(table, axes)


def _dense_places(structure: Structure) -> tuple[np.ndarray, np.ndarray]:
    strides = np.array(dense_strides(tuple([axis.size for axis in structure.axes])), np.int64)
    offsets = np.zeros(len(structure.records), np.int64)
    for axis, stride, column in zip(structure.axes, strides, structure.pattern.table.T):
        offsets += (axis.extents.cumsum() - axis.extents).take(column) * stride
    return offsets, strides


def to_dense(structure: Structure, size: int) -> Rearrangement:
    records = structure.records
    copies = Copies(shapes_of(records), own_places(records), _dense_places(structure))
    return Rearrangement(copies, size)


def from_dense(structure: Structure) -> Rearrangement:
    records = structure.records
    copies = Copies(shapes_of(records), _dense_places(structure), own_places(records))
    return Rearrangement(copies, structure.size)
