"""Eigenvalues and vectors of general complex matrices, one in each lane of a CPU's vectors.

All lanes take the steps of the shifted QR iteration together, and one that has converged rotates
by the identity. Only easy matrices are solved: the tests here leave the others to LAPACK. The
largest entry of each matrix is near 1.
"""

from typing import NamedTuple

from tensoralg.kernels import numbers
from tensoralg.kernels.numbers import Number, choose, hold
from tensoralg.kernels.stacks import jacobi
from tensoralg.kernels.stacks.arithmetic import (
    conjugate,
    negative,
    plus_square,
    precision,
    real,
    scaled,
)
from tensoralg.kernels.stacks.storage import Line, Matrix
from tensoralg.kernels.stacks.teams import Team
from tensoralg.kernels.values import Operand, Value, call, select

_MOST_STEPS = 16  # for each eigenvalue. Those of random matrices take 3 to 6.
_MOST_IMBALANCE = 16  # between the lengths of a row and its column
_LEAST_GAP = 1e-5  # between eigenvalues. It also keeps the vectors from overflowing.
_MOST_ASYMMETRY = 1e-12  # between an eigenvalue of a real matrix and the conjugate of its partner
_MOST_ROUNDINGS = 12  # times the size and the norm: the sum of those distances, in epsilons
_NEGLIGIBLE = 1e-140  # its square is still a normal number


class _Rotation(NamedTuple):
    """The unitary matrix ``[[p, -conj(q)], [q, conj(p)]]``."""

    p: Number
    q: Number


class Solver:
    def __init__(
        self, team: Team, a: Matrix, vectors: Matrix | None, lines: tuple[Line, Line]
    ) -> None:
        """`vectors` starts as the identity. The `lines` are for notes."""
        self._team, self._kernel, self._n = team, team.kernel, a.columns
        self._a, self._vectors, self._lines = a, vectors, lines
        self._zero = real(0, a.column(0)[0])
        self._doubts = team.kernel.variable(self._zero[0], "doubts")
        self._square_norm = team.kernel.variable(self._zero[0], "square_norm")

    def solve(self, values: Matrix, is_real: bool) -> Value:
        """Fills the one row of `values`. True for a matrix whose results must not be used."""
        self._check_balance()
        self._to_hessenberg()
        with self._team.each(self._n - 1) as done:
            self._deflate(self._kernel.let(self._n - 1 - done, "last"))
        found = values.row(self._team.index(0))
        with self._team.each(self._n) as i:
            found[i] = self._a.column(i)[i]
            with self._team.each(i) as j:
                self._doubt(plus_square(0, _minus(found[i], found[j])) < _LEAST_GAP**2)
        if self._vectors is not None:
            self._substitute(self._vectors, found)
        if is_real:
            self._pair_up(values)
        return self._kernel.let(self._doubts > 0, "is_doubtful")

    def _doubt(self, condition: Value) -> None:
        self._kernel.assign(self._doubts, select(condition, 1.0, self._doubts))

    def _check_balance(self) -> None:
        """LAPACK would permute or scale such a matrix first, and so be more accurate."""
        with self._team.each(self._n) as i:
            lines, squares = (self._a.row(i), self._a.column(i)), []
            for line in lines:
                squares.append(total := self._kernel.variable(self._zero[0], "square"))
                for start, stop in ((0, i), (i + 1, self._n)):
                    with self._team.each(stop, start) as j:
                        self._kernel.assign(total, plus_square(total, line[j]))
                self._doubt(total < _LEAST_GAP**2)
            row, column = (self._kernel.let(plus_square(x, lines[0][i])) for x in squares)
            self._kernel.assign(self._square_norm, self._square_norm + row)
            self._doubt((row > _MOST_IMBALANCE**2 * column) | (column > _MOST_IMBALANCE**2 * row))

    def _to_hessenberg(self) -> None:
        with self._team.each(self._n - 2) as j, self._team.each(self._n - 2 - j) as done:
            k, column = self._kernel.let(self._n - 2 - done, "k"), self._a.column(j)
            rotation = self._rotation(column[k], column[k + 1], None)
            self._rotate_rows(k, j, rotation)
            self._rotate_columns(k, self._n, rotation)

    def _deflate(self, last: Value) -> None:
        """Iterate on the leading block, until its last row is zero left of the diagonal."""
        with self._team.each(_MOST_STEPS):
            is_active = self._is_coupled(last)
            with self._kernel.when(self._team.in_any_lane(is_active)):
                shift = hold(self._kernel, choose(is_active, self._shift(last), self._zero))
                self._add_to_diagonal(last, negative(shift))
                with self._team.each(last) as k:
                    column = self._a.column(k)
                    rotation = self._rotation(column[k], column[k + 1], is_active)
                    self._lines[0][k], self._lines[1][k] = rotation
                    self._rotate_rows(k, k, rotation)
                with self._team.each(last) as k:
                    self._rotate_columns(k, k + 2, _Rotation(*[x[k] for x in self._lines]))
                self._add_to_diagonal(last, shift)
        self._doubt(self._is_coupled(last))

    def _is_coupled(self, last: Value) -> Value:
        before = self._a.column(last - 1)
        size = plus_square(plus_square(0, before[last - 1]), self._a.column(last)[last])
        return self._kernel.let(plus_square(0, before[last]) > size * (precision(size) / 2) ** 2)

    def _shift(self, last: Value) -> Number:
        """Wilkinson's: the eigenvalue of the trailing 2x2 block that is nearer to its corner."""
        kernel, left, right = self._kernel, self._a.column(last - 1), self._a.column(last)
        half = hold(kernel, scaled(_minus(left[last - 1], right[last]), 0.5), "half")
        square = self._sum_of_products((half, half), (left[last], right[last - 1]))
        size = call("sqrt", plus_square(0, square))
        large = kernel.let(call("sqrt", 0.5 * (size + call("fabs", square[0]))), "large")
        small = kernel.let(select(large > 0, square[1] / (2 * large), 0.0), "small")
        root = hold(kernel, choose(square[0] < 0, (small, large), (large, small)), "root")
        root = choose(half[0] * root[0] + half[1] * root[1] < 0, negative(root), root)
        return _minus(right[last], _minus(root, half))

    def _add_to_diagonal(self, last: Value, shift: Number) -> None:
        with self._team.each(last + 1) as i:
            column = self._a.column(i)
            column[i] = numbers.binary(self._kernel, "add", column[i], shift)

    def _rotation(self, top: Number, bottom: Number, is_active: Value | None) -> _Rotation:
        """Its inverse turns `bottom` into zero."""
        kernel, below = self._kernel, self._kernel.let(plus_square(0, bottom))
        turns = below > _NEGLIGIBLE**2
        turns = kernel.let(turns if is_active is None else turns & is_active, "turns")
        shrink = kernel.let(1 / call("sqrt", plus_square(below, top)), "shrink")
        p = choose(turns, scaled(top, shrink), real(1, top))
        q = choose(turns, scaled(bottom, shrink), self._zero)
        return _Rotation(hold(kernel, p), hold(kernel, q))

    def _rotate_rows(self, k: Value, start: Value, rotation: _Rotation) -> None:
        inverse = _Rotation(*map(conjugate, rotation))
        self._rotate(self._a.row(k), self._a.row(k + 1), start, self._n, inverse)

    def _rotate_columns(self, k: Value, stop: Value, rotation: _Rotation) -> None:
        for matrix, rows in ((self._a, stop), (self._vectors, self._n)):
            if matrix is not None:
                self._rotate(matrix.column(k), matrix.column(k + 1), 0, rows, rotation)

    def _rotate(
        self, first: Line, second: Line, start: Operand, stop: Value, rotation: _Rotation
    ) -> None:
        p, q = rotation
        with self._team.each(stop, start) as i:
            x, y = first[i], second[i]
            first[i] = self._sum_of_products((x, p), (y, q))
            second[i] = self._sum_of_products((y, conjugate(p)), (x, negative(conjugate(q))))

    def _sum_of_products(
        self, first: tuple[Number, Number], second: tuple[Number, Number]
    ) -> Number:
        product = numbers.binary(self._kernel, "mul", *first)
        return hold(self._kernel, numbers.multiply_add(self._kernel, product, *second))

    def _dot(self, row: Line, x: Line, start: Operand, stop: Value) -> Number:
        total = tuple([self._kernel.variable(part) for part in self._zero])
        with self._team.each(stop, start) as j:
            summed = numbers.multiply_add(self._kernel, total, row[j], x[j])
            numbers.update(self._kernel, total, summed)
        return total

    def _substitute(self, vectors: Matrix, values: Line) -> None:
        """From the last column, as each vector needs only the Schur vectors up to its own."""
        team, kernel, x = self._team, self._kernel, self._lines[0]
        with team.each(self._n) as done:
            k = kernel.let(self._n - 1 - done, "k")
            x[k] = real(1, self._zero)
            with team.each(k) as solved:
                i = kernel.let(k - 1 - solved, "i")
                gap = hold(kernel, _minus(values[k], values[i]), "gap")
                inverse = scaled(conjugate(gap), kernel.let(1 / plus_square(0, gap)))
                total = self._dot(self._a.row(i), x, i + 1, k + 1)
                x[i] = numbers.binary(kernel, "mul", total, inverse)
            column = vectors.column(k)
            with team.each(self._n) as i:
                column[i] = self._dot(vectors.row(i), x, 0, k + 1)
            self._normalize(column)

    def _normalize(self, vector: Line) -> None:
        """To length 1, with the largest entry real."""
        team, kernel = self._team, self._kernel
        square = kernel.variable(self._zero[0], "square")
        largest = tuple([kernel.variable(part, "largest") for part in self._zero])
        with team.each(self._n) as i:
            entry = vector[i]
            kernel.assign(square, plus_square(square, entry))
            is_larger = plus_square(0, entry) > plus_square(0, largest)
            numbers.update(self._kernel, largest, choose(is_larger, entry, largest))
        length = kernel.let(call("sqrt", square) * call("sqrt", plus_square(0, largest)))
        factor = hold(kernel, scaled(conjugate(largest), 1 / length), "factor")
        with team.each(self._n) as i:
            entry = vector[i]
            turned = numbers.binary(kernel, "mul", entry, factor)
            is_largest = entry[0].equals(largest[0]) & entry[1].equals(largest[1])
            vector[i] = (turned[0], select(is_largest, 0.0, turned[1]))

    def _pair_up(self, values: Matrix) -> None:
        """Make each eigenpair of a real matrix real, or the exact conjugate of its neighbour."""
        team, kernel, keys = self._team, self._kernel, self._lines[0]
        found, place = values.row(team.index(0)), kernel.variable(self._zero[0], "place")
        asymmetry = kernel.variable(self._zero[0], "asymmetry")
        with team.each(self._n) as i:
            # Both of a pair take the place of the upper one, and the lower comes just after it.
            own, partner = found[i], kernel.variable(self._zero[0] - 1, "partner")
            other = kernel.variable(self._zero[0], "other")
            nearest = kernel.variable(self._zero[0] + _MOST_ASYMMETRY**2, "nearest")
            with team.each(self._n) as j:
                distance = kernel.let(plus_square(0, _minus(found[j], conjugate(own))))
                kernel.assign(partner, select(distance < nearest, other, partner))
                kernel.assign(nearest, select(distance < nearest, distance, nearest))
                kernel.assign(other, other + 1)
            self._doubt(partner < 0)
            kernel.assign(asymmetry, asymmetry + call("sqrt", nearest))
            keys[i] = (select(own[1] < -_MOST_ASYMMETRY, partner + 0.5, place), self._zero[1])
            kernel.assign(place, place + 1)
        # Moving ill-conditioned eigenvalues further would leave the spectrum of no nearby matrix.
        rounding = call("sqrt", self._square_norm) * precision(place)
        self._doubt(asymmetry > rounding * place * _MOST_ROUNDINGS)
        matrices = [values] if self._vectors is None else [values, self._vectors]
        jacobi.sort(team, keys, matrices, is_descending=False)
        with team.each(self._n) as k:
            height = found[k][1]
            is_lower, is_upper = height < -_MOST_ASYMMETRY, height > _MOST_ASYMMETRY
            for matrix in matrices:
                column, before = matrix.column(k), matrix.column(select(k > 0, k - 1, k))
                with team.each(matrix.rows) as i:
                    x, y = column[i]
                    kept = (x, select(is_upper, y, 0.0))
                    column[i] = choose(is_lower, conjugate(before[i]), kept)


def _minus(x: Number, y: Number) -> Number:
    return tuple([a - b for a, b in zip(x, y)])
