"""Which box a block works on.

The number of boxes along each mode arrives at run time. Arrays that differ only in their slowest
axis, such as a batch, therefore share a kernel's text, and need no further compile.
"""

import struct
from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import prod

from tensoralg.kernels.gpu.arguments import Arguments
from tensoralg.kernels.gpu.boxes import Box
from tensoralg.kernels.indexing import digits, offset
from tensoralg.kernels.ir import Builder
from tensoralg.kernels.values import INT64, UINT32, Value, constant, select
from tensoralg.planning.rounding import ceil_div
from tensoralg.planning.steps import Access, Modes, Step


@dataclass(frozen=True)
class Window:
    """Where one box lies: its number along some modes, and its true extent along ragged ones."""

    box: Box
    positions: dict[int, Value]
    limits: dict[int, Value]

    def start(self, tensor: Access) -> Value:
        strides = [tensor.stride(mode) * self.box[mode] for mode in self.positions]
        return offset(self.positions.values(), strides, INT64)


def grid_arguments(step: Step) -> Arguments:
    return replace(Arguments.of(step), table_bytes=4 * (1 + 2 * len(step.extents)))


def grid_table(step: Step, box: Box, rounds: int = 0) -> bytes:
    """A product's rounds, and for each mode of a simplified step the boxes and the last side."""
    entries = [rounds]
    for mode, extent in sorted(step.extents.items()):
        entries += [ceil_div(extent, box[mode]), extent % box[mode] or box[mode]]
    return struct.pack(f"{len(entries)}I", *entries)


class Grid:
    """A kernel's view of that table."""

    def __init__(self, kernel: Builder, step: Step, box: Box) -> None:
        self._kernel, self._extents, self._box = kernel, step.extents, box
        self._first = Arguments.of(step).table_at // 4

    def rounds(self) -> Value:
        return self._entry(0)

    def count(self, modes: Modes) -> Value:
        counts = [self._entry(1 + 2 * mode) for mode in self._divided(modes)]
        return self._kernel.let(prod(counts, start=constant(1, UINT32)), "boxes")

    def elements(self, modes: Modes) -> Value:
        total = constant(1, INT64)
        for mode in modes:
            whole = (self.count((mode,)) - 1).to(INT64) * self._box[mode]
            total *= whole + self._last_side(mode).to(INT64)
        return total

    def locate(self, index: Value, modes: Sequence[int], is_rare: bool = False) -> Window:
        """Box number `index`, where the first of `modes` varies fastest.

        A division by a run-time number is slow, so all counts but the last are compiled in, unless
        this `is_rare` beside the block's other work.
        """
        kernel, divided = self._kernel, self._divided(modes)
        counts = [
            self.count((mode,))
            if is_rare or mode == divided[-1]
            else constant(ceil_div(self._extents[mode], self._box[mode]), UINT32)
            for mode in divided
        ]
        positions, limits = dict(zip(divided, digits(kernel, index, counts))), {}
        for mode, count in zip(divided, counts):
            if self._extents[mode] % self._box[mode]:
                side = select(
                    positions[mode].equals(count - 1), self._last_side(mode), self._box[mode]
                )
                limits[mode] = kernel.let(side, "limit")
        return Window(self._box, positions, limits)

    def _divided(self, modes: Sequence[int]) -> list[int]:
        return [mode for mode in modes if self._extents[mode] > self._box[mode]]

    def _last_side(self, mode: int) -> Value:
        if self._divided([mode]):
            return self._entry(2 + 2 * mode)
        return constant(self._extents[mode], UINT32)

    def _entry(self, position: int) -> Value:
        table = self._kernel.parameters(UINT32)
        return self._kernel.load(table, self._first + position, hint="entry")
