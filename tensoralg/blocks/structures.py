"""Which blocks a tensor has, and where they lie in its buffer.

A `Pattern` knows keys and no extents, so work on patterns lasts while the sizes of blocks change.
All four classes are immutable. Equal values that are alive at once are usually one object, so they
are hashed by identity; two equal objects only cost a miss in a cache.
"""

import itertools
import math
import operator
import weakref
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from tensoralg.caching import CALLS
from tensoralg.engines.grouped import records_of

_alive: weakref.WeakValueDictionary[Hashable, Any] = weakref.WeakValueDictionary()
_MOST_CODES = 2**62
_KEY_BYTES = 150
_ONE = np.ones(1, np.int64)


def _shared(kind: type, identity: Hashable, *arguments: Any) -> Any:
    found = _alive.get(identity)
    if found is None:
        found = _alive[identity] = kind(*arguments)
    return found


class Keys:
    """The keys of an axis, in order."""

    __slots__ = ("__weakref__", "positions", "values")

    def __init__(self, values: tuple[Hashable, ...]) -> None:
        self.values, self.positions = values, dict(zip(values, itertools.count()))

    def __reduce__(self) -> tuple[Any, ...]:
        return keys_of, (self.values,)

    def find(self, keys: Iterable[Hashable]) -> np.ndarray:
        return np.fromiter(map(self.positions.__getitem__, keys), np.int64)


def keys_of(ordered: tuple[Hashable, ...]) -> Keys:
    """The text tells apart keys that are equal but of other types, such as 1 and True."""
    return _shared(Keys, (ordered, repr(ordered)), ordered)


def in_order(keys: Iterable[Any]) -> tuple[Hashable, ...]:
    """Sorted. Keys that cannot all be compared go by their text.

    >>> in_order([10, 2]), in_order([10, None, 2])
    ((2, 10), (10, 2, None))
    """
    keys = list(keys)
    try:
        ordered = sorted(keys)
        if all(map(operator.lt, ordered, ordered[1:])):
            return tuple(ordered)
    except TypeError:
        pass
    return tuple(sorted(keys, key=repr))


class Axis:
    """Keys with their extents."""

    __slots__ = ("__weakref__", "extents", "is_unit", "keys", "size")

    def __init__(self, keys: Keys, extents: np.ndarray) -> None:
        self.keys, self.extents = keys, extents
        listed = extents.tolist()
        self.size: int = sum(listed)
        self.is_unit: bool = max(listed, default=1) <= 1

    def __reduce__(self) -> tuple[Any, ...]:
        return axis_of, (self.keys, self.extents)

    def as_dict(self) -> dict[Hashable, int]:
        return dict(zip(self.keys.values, self.extents.tolist()))


def axis_of(keys: Keys, extents: Any) -> Axis:
    extents = np.asarray(extents, np.int64)
    return _shared(Axis, (keys, extents.tobytes()), keys, extents)


def axis_from(extents: Mapping[Hashable, int]) -> Axis:
    keys = in_order(extents)
    return axis_of(keys_of(keys), [extents[key] for key in keys])


@CALLS.memoize(lambda *axes: 500 + 2 * _KEY_BYTES * sum([len(x.extents) for x in axes]))
def _union(first: Axis, second: Axis) -> Axis | tuple[Hashable, int, int]:
    own, other = first.as_dict(), second.as_dict()
    for key, extent in other.items():
        if own.setdefault(key, extent) != extent:
            return key, own[key], extent
    return axis_from(own)


def joined(name: str, owners: Sequence[tuple[str, Axis]]) -> Axis:
    """The axis with the keys of all. `name` and the owners' names are for an error."""
    whole = owners[0][1]
    for owner, axis in owners:
        union = whole if axis is whole else _union(whole, axis)
        if not isinstance(union, Axis):
            key, size, other = union
            first = next(name for name, axis in owners if key in axis.keys.positions)
            raise ValueError(
                f"key {key!r} of {name} has size {size} in {first} but size {other} in {owner}"
            )
        whole = union
    return whole


class Pattern:
    """`table` has a row for each block, in the buffer's order: the position of each of its keys."""

    __slots__ = ("__weakref__", "counts", "keys", "places", "table")

    def __init__(self, keys: tuple[Keys, ...], table: np.ndarray) -> None:
        self.keys, self.table, self.counts = keys, table, [len(x.values) for x in keys]
        # Positions among the extents of all axes, which follow one extent that stands for no axis.
        self.places = table + np.array([*itertools.accumulate(self.counts, initial=1)][:-1], int)

    def __reduce__(self) -> tuple[Any, ...]:
        return pattern_of, (self.keys, self.table)

    def codes(self, axes: Sequence[int]) -> np.ndarray:
        return codes(self.table.take(axes, 1), [self.counts[axis] for axis in axes])


def pattern_of(keys: tuple[Keys, ...], table: np.ndarray) -> Pattern:
    return _shared(Pattern, (keys, len(table), table.tobytes()), keys, table)


def weights(counts: Sequence[int]) -> list[int] | None:
    """Of digits that count up to these, the last the fastest. None if they could overflow."""
    *found, total = itertools.accumulate(reversed(counts), lambda x, n: x * (n or 1), initial=1)
    return found[::-1] if total < _MOST_CODES else None


def codes(table: np.ndarray, counts: Sequence[int]) -> np.ndarray:
    """A number for each row, which sorts as the rows do. `counts` bound the columns.

    >>> codes(np.array([[1, 0], [0, 2]]), [2, 3]), codes(np.array([[1, 0], [0, 2]]), [2**40] * 2)
    (array([3, 2]), array([1, 0]))
    """
    digits = weights(counts)
    if digits is None:
        return np.unique(table, axis=0, return_inverse=True)[1].reshape(-1)
    return table.dot(np.array(digits, np.int64))


def runs(ordered: np.ndarray) -> np.ndarray:
    """Where each run of equal numbers starts, and then the end."""
    is_first = np.empty(len(ordered) + 1, bool)
    np.not_equal(ordered[1:], ordered[:-1], is_first[1:-1])
    is_first[0] = is_first[-1] = True
    return is_first.nonzero()[0]


def distinct(table: np.ndarray, counts: Sequence[int]) -> tuple[np.ndarray, np.ndarray]:
    """The different rows in order, and the position of each row among them."""
    numbers = codes(table, counts)
    order = numbers.argsort(kind="stable")
    firsts = order.take(runs(numbers.take(order))[:-1])
    return table.take(firsts, 0), numbers.take(firsts).searchsorted(numbers)


class Structure:
    """A pattern with extents. Its blocks follow each other in C order, and none is empty."""

    __slots__ = ("__weakref__", "axes", "pattern", "records", "size")

    def __init__(self, pattern: Pattern, axes: tuple[Axis, ...]) -> None:
        self.pattern, self.axes = pattern, axes
        shapes = np.concatenate([_ONE, *[axis.extents for axis in axes]]).take(pattern.places)
        if math.prod([axis.size for axis in axes]) >= _MOST_CODES:
            with np.errstate(over="ignore"):
                if (size := shapes.prod(1, float).sum()) >= _MOST_CODES / 16:
                    raise MemoryError(f"the blocks would have {size:.3g} elements")
        self.records, self.size = records_of(shapes)

    def __reduce__(self) -> tuple[Any, ...]:
        return structure_of, (self.pattern, self.axes)

    def on(self, axes: tuple[Axis, ...]) -> "Structure":
        """The same blocks in the same buffer, on axes that may have more keys."""
        if axes == self.axes:
            return self
        return structure_of(_moved(self.pattern, tuple([axis.keys for axis in axes])), axes)


def structure_of(pattern: Pattern, axes: tuple[Axis, ...]) -> Structure:
    return _shared(Structure, (pattern, axes), pattern, axes)


def structure_from(table: np.ndarray, axes: Sequence[Axis]) -> Structure:
    return structure_of(pattern_of(tuple([axis.keys for axis in axes]), table), tuple(axes))


def sorted_structure(table: np.ndarray, axes: Sequence[Axis]) -> tuple[Structure, np.ndarray]:
    """With the row of `table` that each block comes from."""
    order = codes(table, [len(axis.extents) for axis in axes]).argsort()
    return structure_from(table.take(order, 0), axes), order


def held_bytes(structures: Iterable[Structure], patterns: Iterable[Pattern] = ()) -> int:
    """Of all that these keep alive. What several share counts once."""
    own = {*structures}
    tables = {*patterns, *[x.pattern for x in own]}
    keys = {x for pattern in tables for x in pattern.keys}
    return (
        sum([500 + x.records.nbytes for x in own])
        + sum([700 + 3 * x.table.nbytes for x in tables])
        + sum([500 + _KEY_BYTES * len(x.values) for x in keys])
    )


@CALLS.memoize(lambda pattern, keys: 2 * held_bytes((), [pattern]))
def _moved(pattern: Pattern, keys: tuple[Keys, ...]) -> Pattern:
    table = pattern.table.copy()
    for column, old, new in zip(table.T, pattern.keys, keys):
        if old is not new:
            column[:] = new.find(old.values).take(column)
    return pattern_of(keys, table)
