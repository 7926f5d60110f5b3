"""Householder reflectors with LAPACK's choice of signs: QR, and the tridiagonal form."""

from collections.abc import Callable

import numpy as np

from tensoralg.kernels import numbers
from tensoralg.kernels.numbers import Number
from tensoralg.kernels.stacks.arithmetic import (
    conjugate,
    largest_part,
    negative,
    plus_square,
    power_of_two_below,
    real,
    scaled,
    unsigned_zero,
)
from tensoralg.kernels.stacks.storage import Line, Matrix
from tensoralg.kernels.stacks.teams import Team
from tensoralg.kernels.values import Value, call, select


def triangularize(team: Team, a: Matrix, steps: Value, weights: Line) -> None:
    """Leave R in the upper triangle, and below it the vectors of ``1 - weight * v @ v.H``."""
    with team.each(steps) as k:
        with team.share(1):
            _make_reflector(team, a.column(k), k, a.rows, weights)
        team.meet()
        _reflect(team, a, k, a.columns, conjugate(weights[k]))
        team.meet()


def tridiagonalize(team: Team, a: Matrix, diagonal: Line, links: Line, weights: Line) -> None:
    """Replace a Hermitian matrix by a unitary `q`, for which ``q.H @ a @ q`` is real."""
    steps = team.kernel.let(a.rows - 1, "steps")
    below = a.corner(1, 0)  # It gets what `triangularize` would leave.
    with team.each(steps) as k:
        vector = below.column(k)
        with team.share(1):
            _make_reflector(team, vector, k, steps, weights)
        team.meet()
        _reflect(team, below, k, a.columns, conjugate(weights[k]))
        team.meet()
        with team.share(a.rows, k + 1) as i:
            row = a.corner(0, 1).row(i)
            _reflect_line(team, row, lambda j: conjugate(vector[j]), k, steps, weights[k])
        team.meet()
    zero = real(0, a.column(0)[0])
    with team.share(a.columns) as j:
        column = a.column(j)
        diagonal[j], links[j] = column[j], column[select(j < steps, j + 1, j)]
    team.meet()
    form_q(team, below, steps, weights)
    with team.share(a.rows) as i:  # Q has that as its lower right corner, and 1 as its upper left.
        row = a.row(i)
        with team.each(steps) as done:
            row[steps - done] = numbers.choose(i > 0, row[steps - done - 1], zero)
        row[0] = numbers.choose(i > 0, zero, real(1, zero))
    team.meet()


def form_q(team: Team, a: Matrix, steps: Value, weights: Line) -> None:
    """Replace the first columns of what `triangularize` left by those of Q."""
    kernel = team.kernel
    with team.each(steps) as step:
        k = kernel.let(steps - 1 - step, "k")
        weight, column = weights[k], a.column(k)
        _reflect(team, a, k, steps, weight)
        team.meet()
        with team.share(a.rows) as i:
            below = numbers.binary(kernel, "mul", negative(weight), column[i])
            diagonal = numbers.binary(kernel, "add", real(1, weight), negative(weight))
            column[i] = numbers.choose(
                i > k, below, numbers.choose(i < k, real(0, weight), diagonal)
            )
        team.meet()


def _make_reflector(team: Team, column: Line, k: Value, rows: Value, weights: Line) -> None:
    kernel, head = team.kernel, column[k]
    zero = real(0, head)
    largest = kernel.variable(largest_part(zero[0], head[1:]), "largest")
    with team.each(rows, k + 1) as i:
        kernel.assign(largest, largest_part(largest, column[i]))
    is_needed = kernel.let(largest >= float(np.finfo(largest.type.name).smallest_normal))
    # A column may be far smaller than the matrix, so its squares have a scale of their own.
    scale = kernel.let(power_of_two_below(kernel.let(largest_part(largest, head[:1]))), "scale")
    shrink = kernel.let(1 / scale, "shrink")
    top = numbers.hold(kernel, scaled(head, shrink), "top")
    square = kernel.variable(plus_square(0, top), "square")
    with team.each(rows, k + 1) as i:
        kernel.assign(square, plus_square(square, scaled(column[i], shrink)))
    length = kernel.let(-call("copysign", call("sqrt", square), unsigned_zero(top[0])), "length")
    pivot = numbers.hold(kernel, (top[0] - length, *top[1:]), "pivot")
    inverse = scaled(conjugate(pivot), kernel.let(1 / plus_square(0, pivot)))
    inverse = numbers.hold(kernel, numbers.choose(is_needed, inverse, zero), "inverse")
    with team.each(rows, k + 1) as i:
        column[i] = numbers.binary(kernel, "mul", scaled(column[i], shrink), inverse)
    weights[k] = numbers.choose(is_needed, tuple([-part / length for part in pivot]), zero)
    column[k] = real(select(is_needed, length * scale, head[0]), head)


def _reflect(team: Team, a: Matrix, k: Value, stop: Value, weight: Number) -> None:
    """Apply reflector `k` to the later columns."""
    vector = a.column(k)
    with team.share(stop, k + 1) as j:
        _reflect_line(team, a.column(j), vector.__getitem__, k, a.rows, weight)


def _reflect_line(
    team: Team, line: Line, vector: Callable[[Value], Number], k: Value, stop: Value, weight: Number
) -> None:
    """The vector starts at `k`, with an unstored 1."""
    kernel, head = team.kernel, line[k]
    overlap = tuple([kernel.variable(part, "overlap") for part in head])
    with team.each(stop, k + 1) as i:
        summed = numbers.multiply_add(kernel, overlap, conjugate(vector(i)), line[i])
        for total, value in zip(overlap, numbers.hold(kernel, summed)):
            kernel.assign(total, value)
    step = numbers.hold(kernel, numbers.binary(kernel, "mul", negative(weight), overlap))
    line[k] = numbers.binary(kernel, "add", head, step)
    with team.each(stop, k + 1) as i:
        line[i] = numbers.multiply_add(kernel, line[i], step, vector(i))
