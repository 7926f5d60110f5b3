"""Families of shapes: calls that differ only in their long extents share one plan.

A family fixes each operand's dtype, the order of its strides, its short extents, and the size class
of each long one. All choices are made for the family's typical member, whichever came first.

A class reaches from one power of two to the next. But similar extents on both sides of one would
make a family of each combination, so together they get a class that lies around that power.

>>> list(typical_extents([3, 70, 120]).values())
[3, 96, 96]
>>> list(typical_extents([3, 50, 70]).values())
[3, 64, 64]

Each long extent that changes on its own nearly doubles the number of families. So a call with many
may take wide classes, which span a factor of four and end between two powers of two.

>>> list(wide_extents([3, 20, 32, 64, 100]).values())
[3, 11, 44, 44, 176]
"""

import itertools
import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from tensoralg.planning.requests import Layout
from tensoralg.planning.steps import VECTOR_ALIGNMENT

LONGEST_EXACT = 8
_SIMILAR = 1.75  # the ratio of two extents, at most
_MOST_GROUPS = 2  # of similar extents; more keep regrouping, which only adds families
# Extents from here to LONGEST_EXACT may be similar to others too, unless one of the others is as
# long as a batch. Those of a batch of small matrices are fixed, and kernels gain from knowing them.
_SHORTEST_SIMILAR, _BATCH = 5, 256
_AROUND_LONGEST_EXACT = 10  # the typical extent of that class
_FIRST_WIDE = 11  # likewise; those of the other wide classes are its multiples
_FEW_ARRAYS, _FEW_AXES, _SMALL_ELEMENTS = 3, 2, 2**16
Key = tuple[Any, ...]

# How a stride relates to the next smaller one. Any other case is given as a number of elements.
FOLLOWS, SAME, GAP = "follows", "same", "gap"


def typical_extents(extents: Iterable[int], joins: bool = True) -> dict[int, int]:
    """For each extent the typical one of its class. Without `joins`, each is classed alone."""
    ordered, found, groups = sorted(set(extents)), {}, list[list[int]]()
    shortest = _shortest_classed(ordered)
    for extent in ordered:
        found[extent] = extent if extent <= LONGEST_EXACT else 3 << (extent - 1).bit_length() - 2
        if groups and extent <= groups[-1][0] * _SIMILAR:
            groups[-1].append(extent)
        elif extent >= shortest:
            groups.append([extent])
    for group in groups if joins and len(groups) <= _MOST_GROUPS else ():
        if found[group[0]] != found[group[-1]]:
            around = max(1 << (group[0] - 1).bit_length(), _AROUND_LONGEST_EXACT)
            found.update(dict.fromkeys(group, around))
    return found


def wide_extents(extents: Sequence[int]) -> dict[int, int]:
    """For each extent the typical one of its wide class."""
    shortest = _shortest_classed(extents)
    return {
        n: n if n < shortest else _FIRST_WIDE << (((n - 1) // _FIRST_WIDE).bit_length() & -2)
        for n in extents
    }


def keeping_rows_odd(layouts: Sequence[Layout], extents: Sequence[int]) -> dict[int, int]:
    """As `typical_extents`, but odd for the length of rows that end off a vector's boundary.

    cuBLAS can take a hundred times as long on such rows of a half type, and the plan must know.
    """
    found = typical_extents(extents)
    for layout in layouts:
        for extent, stride in zip(layout.shape, layout.strides):
            is_row = stride == layout.dtype.itemsize and len(layout.shape) > 1
            if is_row and extent * stride % VECTOR_ALIGNMENT and found[extent] > _FIRST_WIDE:
                found[extent] |= 1
    return found


def classed_count(layouts: Sequence[Layout]) -> int:
    """How many different extents could share a class with others."""
    extents = list({n for layout in layouts for n in layout.shape})
    shortest = _shortest_classed(extents)
    return sum([n >= shortest for n in extents])


def _shortest_classed(extents: Sequence[int]) -> int:
    return _SHORTEST_SIMILAR if max(extents, default=0) <= _BATCH else LONGEST_EXACT + 1


def class_bounds(typical: int) -> tuple[int, int]:
    """The least and greatest extents in the class of a typical long one."""
    if typical == _AROUND_LONGEST_EXACT:
        return _SHORTEST_SIMILAR, int(LONGEST_EXACT * _SIMILAR)
    if typical % 2 and typical > _FIRST_WIDE:
        return class_bounds(typical - 1)
    if typical % _FIRST_WIDE == 0:
        return _SHORTEST_SIMILAR if typical == _FIRST_WIDE else typical // 2 + 1, 2 * typical
    if typical % 3:
        return int(typical / _SIMILAR), int(typical * _SIMILAR)
    return 2 * typical // 3 + 1, 4 * typical // 3


def family_of(
    layouts: Sequence[Layout], classes: Callable[[list[int]], dict[int, int]] = typical_extents
) -> tuple[Key, list[int]]:
    """The family's key, and this member's numbers: each array's extents, and then its gaps."""
    key, numbers = [], list[int]()
    typical = classes([n for layout in layouts for n in layout.shape]).get
    for layout in layouts:
        shape, length, order = layout.shape, layout.dtype.itemsize, None
        numbers += shape
        for extent, stride in zip(shape[::-1], layout.strides[::-1]):
            if stride != length and extent != 1:
                order = _stride_order(layout, numbers, _has_open_step(shape, len(layouts)))
                break
            length *= extent
        key.append((layout.dtype, order, *map(typical, shape)))
    return tuple(key), numbers


def _has_open_step(shape: Sequence[int], array_count: int) -> bool:
    """Whether one family serves any step between this array's neighbouring elements.

    The columns of a growing basis have a new step each time. Kernels read a known short step up to
    twice as fast, so it is only left open for a small tensor in a call that takes long to plan.
    """
    is_small_tensor = len(shape) > _FEW_AXES and math.prod(shape) <= _SMALL_ELEMENTS
    return array_count > _FEW_ARRAYS and is_small_tensor


def _stride_order(layout: Layout, numbers: list[int], has_open_step: bool) -> Key:
    """(axis, whether backwards, relation, size) from the smallest stride up, without zeros."""
    itemsize, order = layout.dtype.itemsize or 1, list[Key]()
    previous, length = 0, 1
    axes = zip(map(abs, layout.strides), layout.shape, itertools.count())
    for nbytes, extent, axis in sorted(axes):
        if not nbytes or extent <= 1:
            continue
        stride, size = nbytes // itemsize, 0
        if stride == length:
            relation = FOLLOWS
        elif stride == previous:
            relation = SAME
        elif has_open_step and not order:
            relation, size = GAP, 1
            numbers.append(stride)
        elif stride > max(length, LONGEST_EXACT):
            relation, size = GAP, (stride // length).bit_length() // 2
            numbers.append(stride)
        else:
            relation, size = "exact", stride
        order.append((axis, layout.strides[axis] < 0, relation, size))
        previous, length = stride, stride * extent
    return tuple(order)
