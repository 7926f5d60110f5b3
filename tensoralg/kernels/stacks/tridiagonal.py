"""Eigenvalues of a real tridiagonal matrix, by the QL iteration with implicit shifts.

One member of a team works out a step's rotations, and all then apply them to their rows of the
vectors. A matrix that has converged rotates by the identity while it waits for the others. The
largest entry of the matrix that was reduced is near 1.
"""

from typing import NamedTuple

from tensoralg.kernels import numbers
from tensoralg.kernels.stacks.arithmetic import precision, scaled, unsigned_zero
from tensoralg.kernels.stacks.storage import Line, Matrix
from tensoralg.kernels.stacks.teams import Team
from tensoralg.kernels.values import BOOL, TRUE, Value, as_value, call, constant, select

MOST_STEPS = 30  # for each eigenvalue, as in LAPACK. Those of random matrices take 2 to 4.


class Lines(NamedTuple):
    """Real numbers. Entry `i` of the last three joins rows `i` and `i + 1`."""

    diagonal: Line
    links: Line
    cosines: Line
    sines: Line


def diagonalize(team: Team, lines: Lines, vectors: Matrix) -> Value:
    """Leave the eigenvalues on the diagonal, and rotate `vectors`. True if it is unfinished."""
    kernel = team.kernel
    has_given_up = kernel.variable(constant(False, BOOL), "has_given_up")
    with team.each(vectors.columns - 1) as top:
        is_unfinished = kernel.variable(TRUE, "is_unfinished")
        with team.each(MOST_STEPS), kernel.when(is_unfinished):
            is_active = kernel.let(_couples(lines, top), "is_active")
            kernel.assign(is_unfinished, team.for_anyone(team.in_any_lane(is_active)))
            with kernel.when(is_unfinished):
                with team.share(1):
                    _chase(team, lines, top, vectors.columns, is_active)
                team.meet()
                _rotate(team, lines, top, vectors)
        kernel.assign(has_given_up, has_given_up | is_unfinished)
    team.meet()
    return has_given_up


def _couples(lines: Lines, i: Value) -> Value:
    """A link that is lost in the rounding of the diagonal would not move the shift."""
    link, corner = (call("fabs", line[i][0]) for line in (lines.links, lines.diagonal))
    return (link > precision(link) / 2) & (link > corner * precision(link))


def _shift(team: Team, lines: Lines, top: Value, is_active: Value) -> Value:
    """Wilkinson's: the eigenvalue of the leading 2x2 block that is nearer to its corner."""
    let, corner = team.kernel.let, lines.diagonal[top][0]
    link = let(select(is_active, lines.links[top][0], 1.0), "link")
    half_gap, square = let(unsigned_zero(lines.diagonal[top + 1][0] - corner) * 0.5), link * link
    radius = call("sqrt", call("fma", half_gap, half_gap, square))
    return let(corner - square / (half_gap + call("copysign", radius, half_gap)), "shift")


def _chase(team: Team, lines: Lines, top: Value, size: Value, is_active: Value) -> None:
    """One step, from the last row up to `top`. It starts anew above each negligible link."""
    kernel, (diagonal, links, cosines, sines) = team.kernel, lines
    let, shift = kernel.let, _shift(team, lines, top, is_active)
    zero = as_value(0, shift.type)
    # What the rotation below left: its angle, its link, and what its upper row has still to lose.
    cosine, sine, pending, loss = (kernel.variable(zero, "carried") for _ in range(4))
    has_turned = kernel.variable(is_active & (zero > 0), "has_turned")
    with team.each(size - 1 - top) as done:
        i = let(size - 2 - done, "i")
        link, upper, lower = links[i][0], diagonal[i][0], let(diagonal[i + 1][0] - loss, "lower")
        turns = let(is_active & _couples(lines, i), "turns")
        bulge = let(select(has_turned, sine * link, link), "bulge")
        link = let(select(has_turned, cosine * link, link), "link")
        pivot = let(select(has_turned, pending, lower - shift), "pivot")
        square = let(call("fma", bulge, bulge, pivot * pivot), "square")
        has_angle = let(turns & (square > precision(square) ** 4), "has_angle")
        length = let(call("sqrt", select(has_angle, square, 1.0)), "length")
        kernel.assign(cosine, select(has_angle, pivot / length, 1.0))
        kernel.assign(sine, select(has_angle, bulge / length, 0.0))
        mixed = let(call("fma", upper - lower, sine, 2 * cosine * link), "mixed")
        kernel.assign(loss, sine * mixed)
        kernel.assign(pending, call("fma", cosine, mixed, -link))
        links[i + 1] = (select(has_turned, select(has_angle, length, pivot), links[i + 1][0]),)
        diagonal[i + 1], cosines[i], sines[i] = (lower + loss,), (cosine,), (sine,)
        kernel.assign(has_turned, turns)
    diagonal[top] = (diagonal[top][0] - loss,)
    links[top] = (select(has_turned, pending, links[top][0]),)


def _rotate(team: Team, lines: Lines, top: Value, vectors: Matrix) -> None:
    """Each rotation shares a column with the next, so a row's entry there stays in registers."""
    kernel, last = team.kernel, vectors.columns - 1
    with team.share(vectors.rows) as number:
        row = vectors.row(number)
        carried = tuple([kernel.variable(part, "carried") for part in row[last]])
        with team.each(last - top) as done:
            i = kernel.let(last - 1 - done, "i")
            cosine, sine, entry = lines.cosines[i][0], lines.sines[i][0], row[i]
            row[i + 1] = numbers.binary(kernel, "add", scaled(entry, sine), scaled(carried, cosine))
            turned = numbers.binary(kernel, "add", scaled(entry, cosine), scaled(carried, -sine))
            for part, value in zip(carried, turned):
                kernel.assign(part, value)
        row[top] = carried
