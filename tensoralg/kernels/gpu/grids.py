"""Which tile a block works on.

Along a mode that is the slowest of every tensor that has it, such as a batch, the number of tiles
arrives at run time. Shapes that differ only there print the same text, and share one compile.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from tensoralg.kernels.gpu.arguments import Arguments
from tensoralg.kernels.gpu.tiles import Tile
from tensoralg.kernels.indexing import digits, offset
from tensoralg.kernels.ir import Builder
from tensoralg.kernels.values import INT64, UINT32, Value, constant, select
from tensoralg.planning.rounding import ceil_div
from tensoralg.planning.steps import Access, Modes, Step


@dataclass(frozen=True)
class Window:
    """Where one tile lies: its number along some modes, and its true extent along ragged ones."""

    tile: Tile
    positions: dict[int, Value]
    limits: dict[int, Value]

    def start(self, tensor: Access) -> Value:
        strides = [tensor.stride(mode) * self.tile[mode] for mode in self.positions]
        return offset(self.positions.values(), strides, INT64)


def grid_arguments(step: Step) -> Arguments:
    return replace(Arguments.of(step), table_bytes=4 * (1 + 2 * len(step.extents)))


def grid_table(step: Step, tile: Tile, rounds: int = 0) -> list[int]:
    """A product's rounds, and for each mode of a simplified step the tiles and the last side."""
    entries = [rounds]
    for mode, extent in sorted(step.extents.items()):
        entries += _cut(extent, tile[mode])
    return entries


def _cut(extent: int, side: int) -> tuple[int, int]:
    """The number of tiles along a mode, and the side of the last."""
    count = ceil_div(extent, side)
    return count, extent - (count - 1) * side


def outermost_modes(step: Step) -> set[int]:
    """Those that are the slowest of every tensor that has them."""
    return set(step.extents).difference(*[tensor.memory_order()[1:] for tensor in step.tensors])


class Grid:
    """A kernel's view of that table."""

    def __init__(self, kernel: Builder, step: Step, tile: Tile) -> None:
        self._kernel, self._extents, self._tile = kernel, step.extents, tile
        self._first = Arguments.of(step).table_at // 4
        self._late = outermost_modes(step).intersection(self._divided(list(step.extents)))

    def rounds(self) -> Value:
        return self._entry(0)

    def count(self, modes: Modes) -> Value:
        total = constant(1, UINT32)
        for mode in modes:
            fixed, _ = _cut(self._extents[mode], self._tile[mode])
            total *= self._entry(1 + 2 * mode) if mode in self._late else fixed
        return self._kernel.let(total, "tiles")

    def elements(self, modes: Modes) -> Value:
        total = constant(1, INT64)
        for mode in modes:
            whole = (self.count((mode,)) - 1).to(INT64) * self._tile[mode]
            total *= whole + self._last_side(mode).to(INT64)
        return total

    def locate(self, index: Value, modes: Sequence[int]) -> Window:
        """Tile number `index`, where the first of `modes` varies fastest."""
        kernel, divided = self._kernel, self._divided(modes)
        counts = [self.count((mode,)) for mode in divided]
        positions, limits = dict(zip(divided, digits(kernel, index, counts))), {}
        for mode, count in zip(divided, counts):
            if self._extents[mode] % self._tile[mode]:
                side = select(
                    positions[mode].equals(count - 1), self._last_side(mode), self._tile[mode]
                )
                limits[mode] = kernel.let(side, "limit")
        return Window(self._tile, positions, limits)

    def _divided(self, modes: Sequence[int]) -> list[int]:
        return [mode for mode in modes if self._extents[mode] > self._tile[mode]]

    def _last_side(self, mode: int) -> Value:
        if mode in self._late:
            return self._entry(2 + 2 * mode)
        _, fixed = _cut(self._extents[mode], self._tile[mode])
        return constant(fixed, UINT32)

    def _entry(self, position: int) -> Value:
        table = self._kernel.parameters(UINT32)
        return self._kernel.load(table, self._first + position, hint="entry")
