"""Many products or copies of blocks, as the tables that every device's grouped route takes.

``kernels/grouped/words.py`` describes them. Each tensor is one flat array.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from tensoralg.caching import CALLS
from tensoralg.kernels.grouped.words import (
    COPY_MODE_WORDS,
    EXTENTS,
    MODE_WORDS,
    OFFSET,
    PAIR_BITS,
    PAIR_MASK,
    ZERO,
    Copy,
    Step,
)

Modes = tuple[int, ...]
# Other numbers are converted to one of these, unless they are too wide.
KERNEL_DTYPES = frozenset(map(np.dtype, ("float32", "float64", "complex64", "complex128", "int64")))
_COPIED_AS = {1: "uint8", 2: "uint16", 4: "uint32", 8: "uint64", 16: "complex128"}


class Launch(NamedTuple):
    """`run` takes the flat inputs and then the flat output."""

    run: Callable[..., Any]
    nbytes: int


def copied_as(dtype: np.dtype) -> str | None:
    """The dtype of the kernel that copies these numbers, if there is one."""
    return _COPIED_AS.get(dtype.itemsize)


def records_of(shapes: np.ndarray) -> tuple[np.ndarray, int]:
    """For blocks that follow each other, each in C order. With the number of all their elements.

    >>> records_of(np.array([[2, 3], [4, 5]]))
    (array([[ 0,  0,  2,  3,  6,  3,  1],
           [ 6,  0,  4,  5, 20,  5,  1]]), 26)
    """
    count, rank = shapes.shape
    records, size = np.zeros((count + 1, 2 * rank + 3), np.int64), EXTENTS + rank
    own = records[:-1]
    own[:, EXTENTS:size] = shapes
    own[:, -1] = 1
    np.multiply.accumulate(shapes[:, ::-1], 1, None, own[:, -2 : size - 1 : -1])
    np.add.accumulate(own[:, size], 0, None, records[1:, OFFSET])
    return own, records.item(count, OFFSET)


def shapes_of(records: np.ndarray) -> np.ndarray:
    return records[:, EXTENTS : records.shape[1] // 2 + 1]


def sizes_of(records: np.ndarray) -> np.ndarray:
    return records[:, records.shape[1] // 2 + 1]


def strides_of(records: np.ndarray) -> np.ndarray:
    return records[:, records.shape[1] // 2 + 2 :]


def own_places(records: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """As the source or the target of `Copies`."""
    return records[:, OFFSET], strides_of(records)


@dataclass(frozen=True, eq=False)
class PairStep:
    """What all products of a step share. No tensor repeats a mode."""

    modes: tuple[Modes, Modes, Modes]  # of the left operand, the right one and the output
    words: np.ndarray
    extents: tuple[np.ndarray, ...]  # the columns of each group's extents


@CALLS.memoize(2000)
def pair_step(left: Modes, right: Modes, output: Modes, units: frozenset[int]) -> PairStep:
    """`units` have extent 1 in every block. A mode that only `right` has may not be summed."""
    tensors, kept = (left, right, output), [mode for mode in output if mode not in units]
    groups = [
        [mode for mode in kept if (mode in left, mode in right) == owners]
        for owners in ((True, True), (True, False), (False, True))
    ]
    groups.append([mode for mode in left if mode not in output and mode not in units])
    header, words, extents = [2 * len(modes) + 3 for modes in tensors], list[int](), []
    for group, owner in zip(groups, (output, output, output, left)):
        header.append(len(Step) + len(words))
        for mode in group:
            words.append(EXTENTS + owner.index(mode))
            words += [EXTENTS + len(x) + 1 + x.index(mode) if mode in x else ZERO for x in tensors]
        extents.append(np.array(words[header[-1] - len(Step) :: MODE_WORDS], np.intp))
    return PairStep(tensors, np.array([*header, len(Step) + len(words), *words]), tuple(extents))


class Products:
    """Each output block is the sum of a run of `pairs`, which is not empty."""

    __slots__ = ("depths", "pairs", "records", "size", "starts", "step", "work")

    def __init__(
        self,
        step: PairStep,
        records: Sequence[np.ndarray],
        pairs: np.ndarray,
        starts: np.ndarray,
        size: int,
    ) -> None:
        """`size` is that of the flat output."""
        self.step, self.records, self.size = step, records, size
        self.pairs, self.starts = pairs, starts
        levels = np.multiply.reduce(records[0].take(step.extents[-1], 1), 1, float)
        # The terms in each element of each block, and the multiply-adds in all.
        self.depths = np.add.reduceat(levels.take(pairs & PAIR_MASK), starts[:-1])
        self.work = float(np.add.reduce(self.depths * sizes_of(records[2])))

    def counts(self) -> np.ndarray:
        return self.starts[1:] - self.starts[:-1]

    def factors(self) -> tuple[np.ndarray, np.ndarray]:
        """The left and the right block of each product."""
        return self.pairs & PAIR_MASK, self.pairs >> PAIR_BITS

    def sides(self) -> list[np.ndarray]:
        """The batch, rows and columns of each output block."""
        return [self.records[2].take(columns, 1).prod(1) for columns in self.step.extents[:3]]

    def only(self, chosen: np.ndarray) -> "Products":
        """The products of the output blocks where `chosen` is true."""
        counts, (left, right, output) = self.counts(), self.records
        starts = np.concatenate([[0], counts[chosen].cumsum()])
        pairs = self.pairs[chosen.repeat(counts)]
        return Products(self.step, (left, right, output[chosen]), pairs, starts, self.size)

    def in_parts(self, parts: int) -> "Products":
        """With so many outputs, one after another. They share out the products of each block."""
        counts, (left, right, output) = self.counts(), self.records
        firsts = self.starts[:-1, None] + counts[:, None] * np.arange(parts) // parts
        # Parts with no product start where the next one does, and are left out.
        bounds = np.append(firsts, len(self.pairs))
        chosen = (bounds[1:] > bounds[:-1]).nonzero()[0]
        output = output.take(chosen // parts, 0)
        output[:, OFFSET] += chosen % parts * self.size
        starts = np.append(bounds.take(chosen), len(self.pairs))
        return Products(self.step, (left, right, output), self.pairs, starts, parts * self.size)


class Copies:
    """Boxes of elements, each with an offset and strides in the source and in the target."""

    __slots__ = ("size", "table")

    def __init__(self, shapes: np.ndarray, source: Sequence[Any], target: Sequence[Any]) -> None:
        count, rank = shapes.shape
        table = np.zeros((count + 1, len(Copy) + COPY_MODE_WORDS * rank), np.int64)
        self.table = own = table[:-1]
        own[:, 0], own[:, 1] = source[0], target[0]
        for field, values in enumerate((shapes, source[1], target[1]), len(Copy)):
            own[:, field::COPY_MODE_WORDS] = values
        np.add.accumulate(np.multiply.reduce(shapes, 1), 0, None, table[1:, int(Copy.BEFORE)])
        self.size: int = table.item(count, Copy.BEFORE)

    def columns(self, field: int) -> np.ndarray:
        """The extents (0), or the strides in the source (1) or the target (2)."""
        return self.table[:, len(Copy) + field :: COPY_MODE_WORDS]

    def reversed(self) -> "Copies":
        source, target = ((self.table[:, side], self.columns(1 + side)) for side in (0, 1))
        return Copies(self.columns(0), target, source)


def ranges(firsts: Any, counts: np.ndarray) -> np.ndarray:
    """
    >>> ranges(np.array([10, 20]), np.array([3, 2]))
    array([10, 11, 12, 20, 21])
    """
    numbers = (firsts + counts - counts.cumsum()).repeat(counts)
    numbers += np.arange(len(numbers))
    return numbers
