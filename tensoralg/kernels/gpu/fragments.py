"""The part of a matrix product that one warp holds in registers."""

import itertools
from collections.abc import Callable, Sequence

from tensoralg.kernels import numbers
from tensoralg.kernels.formulas import Arithmetic
from tensoralg.kernels.gpu import intrinsics
from tensoralg.kernels.numbers import Number
from tensoralg.kernels.values import Value, constant

TILE_ROWS, TILE_COLUMNS, TILE_DEPTH = 16, 8, 8

# (position along the rows or the columns, position along the depth) -> factor
Reader = Callable[[Value, Value], Number]
Fragment = Sequence[Value]


class WarpTile:
    """Totals spread over a warp as `intrinsics.multiply_tiles` wants them. The methods are:

    scalar  any formula, in ordinary arithmetic.
    tensor  on tensor cores. float32 factors are cut to TF32.
    split   float32 at full accuracy: each factor is two TF32 numbers, unless it is `exact`.
            Tensor cores round towards zero, so only eight terms at a time are summed in them.
    """

    def __init__(
        self,
        arithmetic: Arithmetic,
        method: str,
        tiles: tuple[int, int],
        lane: tuple[Value, Value],
        exact: Sequence[bool],
    ) -> None:
        self._arithmetic, self._kernel = arithmetic, arithmetic.kernel
        self._method, self._tiles, self._exact = method, tiles, exact
        self._group, self._member = lane
        self.totals = [[arithmetic.new_total() for _ in self.columns()] for _ in self.rows()]

    def rows(self) -> list[Value]:
        return [self._group + 8 * number for number in range(2 * self._tiles[0])]

    def columns(self) -> list[Value]:
        starts = range(0, self._tiles[1] * TILE_COLUMNS, TILE_COLUMNS)
        return [2 * self._member + (start + second) for start in starts for second in (0, 1)]

    def multiply(
        self, depth: int, left: Reader, right: Reader, inside: Callable[[Value], Value]
    ) -> None:
        """Add `depth` terms to each total, leaving out the levels that are not `inside`."""
        kernel = self._kernel
        if self._method == "scalar":
            unroll = max(1, min(4, 128 // (len(self.totals) * len(self.totals[0]))))
            with (
                kernel.loop(depth, unroll=unroll, hint="level") as level,
                kernel.when(inside(level)),
            ):
                rights = [right(column, level) for column in self.columns()]
                for row, line in zip(self.rows(), self.totals):
                    factor = left(row, level)
                    for total, other in zip(line, rights):
                        self._arithmetic.accumulate(total, [factor, other])
            return
        with kernel.loop(depth, 0, TILE_DEPTH, unroll=8, hint="level") as first:
            levels = [kernel.let(first + self._member + half, "level") for half in (0, 4)]
            masks = [kernel.let(inside(level), "inside") for level in levels]
            zero = numbers.number(0, self._arithmetic.dtype)

            def fragment(
                read: Reader, positions: Sequence[Value], side: int
            ) -> list[list[Fragment]]:
                factors = [
                    numbers.choose(mask, read(position, level), zero)
                    for level, mask in zip(levels, masks)
                    for position in positions
                ]
                return [self._pieces(part, self._exact[side]) for part in zip(*factors)]

            rows = self.rows()
            lefts = [fragment(left, rows[start : start + 2], 0) for start in range(0, len(rows), 2)]
            for column in range(self._tiles[1]):
                factor = fragment(right, [self._group + TILE_COLUMNS * column], 1)
                for row, other in enumerate(lefts):
                    totals = [
                        self.totals[2 * row + i][2 * column + j] for i in (0, 1) for j in (0, 1)
                    ]
                    self._multiply_tile(list(zip(*totals)), other, factor)

    def _pieces(self, values: Fragment, exact: bool) -> list[Fragment]:
        """Fragments that add up to these values, the largest first."""
        let = self._kernel.let
        values = [let(value, "factor") for value in values]
        if exact or self._method == "tensor":
            return [values]
        high = [let(intrinsics.round_to_tf32(value), "high") for value in values]
        # An infinity has a finite high piece, so it meets no low piece that might be zero.
        return [high, [let(value - piece, "low") for value, piece in zip(values, high)]]

    def _multiply_tile(
        self, totals: Sequence[Fragment], left: list[list[Fragment]], right: list[list[Fragment]]
    ) -> None:
        """Each argument has an item for the real part, and one for any imaginary part."""
        kernel = self._kernel
        for part, total in enumerate(totals):
            products = []
            for (i, a_pieces), (j, b_pieces) in itertools.product(
                enumerate(left), enumerate(right)
            ):
                if (i + j) % 2 == part:
                    if i + j == 2:
                        b_pieces = [[-value for value in piece] for piece in b_pieces]
                    pairs = itertools.product(enumerate(a_pieces), enumerate(b_pieces))
                    products += [(m + n, a, b) for (m, a), (n, b) in pairs if m + n < 2]
            sums = total
            if self._method == "split":
                sums = [kernel.variable(constant(0, value.type), "sum") for value in total]
            for _, a, b in sorted(products, key=lambda product: -product[0]):
                intrinsics.multiply_tiles(kernel, sums, a, b)
            if self._method == "split":
                for value, added in zip(total, sums):
                    kernel.assign(value, value + added)
