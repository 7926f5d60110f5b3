"""A tensor as the kernels of one tile see it. Lists of modes here start with the fastest."""

from collections.abc import Container, Iterable, Mapping
from dataclasses import dataclass

import numpy as np

from tensoralg.planning.steps import Access, Modes

Extents = Mapping[int, int]

FAR_BYTES = 2**21  # a larger tensor is in no cache of one core
LONG_RUN_BYTES = 2048


@dataclass(frozen=True, slots=True)
class Strips:
    """How a packed factor lies: each vector of its run is followed by those of all other depths."""

    lanes: int
    step: int  # the bytes from one vector of the run to the next, for each lane


@dataclass(slots=True, eq=False)  # not frozen, which would make it slow to build
class View:
    """Buffers number a step's tensors, and after them a thread's temporaries."""

    buffer: int
    strides: dict[int, int]  # in elements, fastest mode first
    dtype: np.dtype
    unary: str | None = None
    scale: int | None = None
    is_temporary: bool = False
    strips: Strips | None = None

    @staticmethod
    def of(tensor: Access, buffer: int) -> "View":
        ranked = sorted(
            zip(tensor.modes, tensor.strides), key=lambda pair: (not pair[1], abs(pair[1]))
        )
        return View(buffer, dict(ranked), tensor.dtype, tensor.unary, tensor.scale)

    def is_bare(self, dtype: np.dtype) -> bool:
        """Whether it holds numbers of this type, to be used as they are."""
        return self.unary is None and self.scale is None and self.dtype == dtype

    def size(self, extents: Extents) -> int:
        return size(self.strides, extents)

    def nbytes(self, extents: Extents) -> int:
        return size(self.strides, extents) * self.dtype.itemsize

    def run(self, extents: Extents, allowed: Container[int] | None = None) -> Modes:
        """The fastest modes, for as long as they are contiguous and allowed."""
        modes, length = [], 1
        for mode, stride in self.strides.items():
            if extents[mode] > 1:
                if stride != length or (allowed is not None and mode not in allowed):
                    break
                modes.append(mode)
                length *= extents[mode]
        return tuple(modes)

    def follows(self, run: Modes, extents: Extents, step: int = 1) -> bool:
        """Whether the elements along a run lie side by side, or evenly `step` apart."""
        length = step
        for mode in run:
            if self.strides.get(mode) != length:
                return False
            length *= extents[mode]
        return True

    def streams(self, run: Modes, extents: Extents, run_bytes: int = LONG_RUN_BYTES) -> bool:
        """Whether it comes from beyond a core's caches, in runs that the processor prefetches."""
        is_long = size(run, extents) * self.dtype.itemsize >= run_bytes
        return is_long and self.nbytes(extents) > FAR_BYTES and self.follows(run, extents)

    def moves_along(self, run: Modes) -> bool:
        return any(map(self.strides.get, run))


def size(modes: Iterable[int], extents: Extents) -> int:
    points = 1
    for mode in modes:  # for a few modes this is twice as quick as math.prod
        points *= extents[mode]
    return points


def modes_of(views: Iterable[View], extents: Extents) -> list[int]:
    """The modes that are longer than 1, in the order of the first view that has each."""
    return [m for m in dict.fromkeys([m for x in views for m in x.strides]) if extents[m] > 1]


def common_start(first: Modes, *others: Modes) -> Modes:
    """The modes with which all these runs begin."""
    return tuple(
        [m for n, m in enumerate(first) if all(x[: n + 1] == first[: n + 1] for x in others)]
    )


def unbroken(run: Modes, extents: Extents, tile: Extents) -> Modes:
    """What remains contiguous of a run in a tile at the edge, whose extents may be smaller."""
    for count, mode in enumerate(run, start=1):
        if extents[mode] != tile[mode]:
            return run[:count]
    return run
