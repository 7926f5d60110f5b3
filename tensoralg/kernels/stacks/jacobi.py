"""Jacobi's method for the SVD. It has no shifts or deflation, so all matrices take the same steps.

The matrices are scaled, so that their largest entry is about 1.
"""

import contextlib
import functools
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from tensoralg.kernels import numbers
from tensoralg.kernels.numbers import Number
from tensoralg.kernels.stacks.arithmetic import (
    conjugate,
    larger,
    negative,
    plus_square,
    precision,
    real,
    scaled,
    unsigned_zero,
)
from tensoralg.kernels.stacks.storage import Line, Matrix
from tensoralg.kernels.stacks.teams import Team
from tensoralg.kernels.values import BOOL, TRUE, Value, call, constant, select

MOST_SWEEPS = 40  # random matrices of size 16 take 7, and graded ones of size 64 about 25


# Opens a loop over this member's pairs of columns in one round.
Pairs = Callable[[], contextlib.AbstractContextManager[tuple[Value, Value]]]


class Rotation(NamedTuple):
    cosine: Value
    sine: Number


class Notes(NamedTuple):
    """Holds a round's rotations. Working out all of them first lets their long chains overlap."""

    cosines: Line
    sines: Line

    def write(self, p: Value, rotation: Rotation) -> None:
        self.cosines[p], self.sines[p] = (rotation.cosine,), rotation.sine

    def read(self, p: Value) -> Rotation:
        return Rotation(self.cosines[p][0], self.sines[p])


def orthogonalize(team: Team, a: Matrix, v: Matrix, notes: Notes) -> Value:
    """Rotate the columns of `a` until they are orthogonal, and those of `v` with them."""
    kernel = team.kernel

    def play(pairs: Pairs, has_rotated: Value) -> None:
        with pairs() as (p, q):
            first, second, link = _overlaps(team, a.column(p), a.column(q), a.rows)
            # An overlap is negligible if removing it moves the shorter column by a rounding of `a`.
            longer, eps = kernel.let(larger(first, second)), precision(first)
            negligible = 4 * eps**2 * larger(longer, eps**2) * larger(longer, 1.0)
            is_large = kernel.let(plus_square(0, link) > negligible, "is_large")
            notes.write(p, _rotation(team, first, second, link, is_large))
        with pairs() as (p, q), kernel.when(team.in_any_lane(_turns(rotation := notes.read(p)))):
            for matrix in (a, v):
                _rotate(team, matrix.column(p), matrix.column(q), matrix.rows, rotation)
            kernel.assign(has_rotated, TRUE)

    return _sweep(team, a.columns, play)


def sort(team: Team, keys: Line, matrices: Sequence[Matrix], is_descending: bool) -> None:
    """Sort real keys and the columns that go with them, by exchanges of neighbours."""
    kernel, count = team.kernel, matrices[0].columns
    with team.each(count) as turn:
        with team.share((count - (turn & 1)) >> 1) as pair:
            p = kernel.let(2 * pair + (turn & 1))
            first, second = keys[p], keys[p + 1]
            is_wrong = kernel.let(first[0] < second[0] if is_descending else first[0] > second[0])
            with kernel.when(team.in_any_lane(is_wrong)):
                keys[p] = numbers.choose(is_wrong, second, first)
                keys[p + 1] = numbers.choose(is_wrong, first, second)
                for matrix in matrices:
                    left, right = matrix.column(p), matrix.column(p + 1)
                    with team.each(matrix.rows) as i:
                        x, y = left[i], right[i]
                        left[i] = numbers.choose(is_wrong, y, x)
                        right[i] = numbers.choose(is_wrong, x, y)
        team.meet()


def _sweep(team: Team, count: Value, play: Callable[[Pairs, Value], None]) -> Value:
    """Play rounds of disjoint pairs, as in a round robin, until none needs a rotation."""
    kernel = team.kernel
    ring = kernel.let((count - 1) | 1, "ring")  # of an even count, the last stays in its seat

    @contextlib.contextmanager
    def pairs(turn: Value) -> Iterator[tuple[Value, Value]]:
        with team.share(count >> 1) as pair:
            distance = kernel.let(pair + (count & 1), "distance")
            up, down = turn + distance, turn - distance
            up = kernel.let(select(distance.equals(0), ring, select(up < ring, up, up - ring)))
            down = kernel.let(select(down < 0, down + ring, down))
            yield kernel.let(select(up < down, up, down), "p"), kernel.let(larger(up, down), "q")

    is_unfinished = kernel.variable(TRUE, "is_unfinished")
    with team.each(MOST_SWEEPS), kernel.when(is_unfinished):
        has_rotated = kernel.variable(constant(False, BOOL), "has_rotated")
        with team.each(ring) as turn:
            play(functools.partial(pairs, turn), has_rotated)
            team.meet()
        kernel.assign(is_unfinished, team.for_anyone(has_rotated))
    return is_unfinished


def _overlaps(team: Team, left: Line, right: Line, length: Value) -> tuple[Value, Value, Number]:
    """The squared length of each column, and their inner product."""
    kernel, zero = team.kernel, real(0, left[0])
    first, second, *link = (kernel.variable(x) for x in (zero[0], zero[0], *zero))
    with team.each(length) as i:
        x, y = left[i], right[i]
        product = numbers.multiply_add(kernel, tuple(link), conjugate(x), y)
        sums = numbers.hold(kernel, (plus_square(first, x), plus_square(second, y), *product))
        for total, value in zip((first, second, *link), sums):
            kernel.assign(total, value)
    return first, second, tuple(link)


def _turns(rotation: Rotation) -> Value:
    return functools.reduce(operator.or_, [part.differs(0) for part in rotation.sine])


def _rotation(team: Team, first: Value, second: Value, link: Number, is_large: Value) -> Rotation:
    """The smaller that makes a Hermitian 2x2 matrix diagonal. The identity unless `is_large`."""
    let = team.kernel.let
    half_gap, square = let(unsigned_zero(second - first) * 0.5), let(plus_square(0, link))
    radius = call("sqrt", call("fma", half_gap, half_gap, square))
    inverse = let(select(is_large, 1 / (half_gap + call("copysign", radius, half_gap)), 0.0))
    shift = let(square * inverse, "shift")
    cosine = let(1 / call("sqrt", call("fma", shift, inverse, 1.0)), "cosine")
    sine = numbers.hold(team.kernel, scaled(link, inverse * cosine), "sine")
    # A root near 1 rounds down, so without this step every small rotation would stretch a little.
    correction = let(plus_square(call("fma", cosine, cosine, -1.0), sine) * -0.5, "correction")
    cosine, *rest = (let(call("fma", x, correction, x)) for x in (cosine, *sine))
    return Rotation(cosine, tuple(rest))


def _rotate(team: Team, left: Line, right: Line, length: Value, rotation: Rotation) -> None:
    kernel, (cosine, sine) = team.kernel, rotation
    back = numbers.hold(kernel, negative(conjugate(sine)))
    with team.each(length) as i:
        x, y = left[i], right[i]
        left[i] = numbers.multiply_add(kernel, scaled(x, cosine), back, y)
        right[i] = numbers.multiply_add(kernel, scaled(y, cosine), sine, x)
