"""The kernels: read a matrix, scale it, factorise it and write the factors.

Extents and strides arrive at run time, so one kernel serves all stacks of a dtype.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from tensoralg.kernels import ir, numbers
from tensoralg.kernels.numbers import Number
from tensoralg.kernels.stacks import householder, jacobi, schur, tridiagonal
from tensoralg.kernels.stacks.arithmetic import (
    conjugate,
    largest_part,
    plus_square,
    power_of_two_below,
    real,
    scaled,
    unsigned_zero,
)
from tensoralg.kernels.stacks.storage import Matrix, Scratch, Stack, read_matrix
from tensoralg.kernels.stacks.teams import WORD_COUNT, Team, ThreadTeam, VectorTeam, Word
from tensoralg.kernels.values import INT32, Operand, Value, call, select
from tensoralg.planning.dtypes import real_dtype

MOST_THREADS = 256
# A status is 0 for a matrix that is solved. Those that were solved beside an unfinished one count
# as unfinished too.
NOT_FINITE, UNFINISHED = 1, 2
_GENERAL = ("eig", "eigvals")


@dataclass(frozen=True)
class StackKernel:
    """An SVD needs at least as many rows as columns, and eigh reads the lower triangle.

    The kinds for general eigenvalues run on a CPU, in complex128. Their "real_" forms are for
    matrices with no imaginary part.
    """

    kind: str  # "svd", "qr", "eigh", "eig", "eigvals", "real_eig" or "real_eigvals"
    dtype: np.dtype
    together: int  # the lanes of a CPU's vector, or the matrices of a GPU's block
    on_gpu: bool

    def build(self) -> ir.Kernel:
        team = ThreadTeam(self.together) if self.on_gpu else VectorTeam(self.together)
        with team.matrices() as matrices:
            writer = _Writer(team, self.dtype, matrices)
            if self.kind.endswith(_GENERAL):
                writer.eig(self.kind.endswith("eig"), self.kind.startswith("real"))
            else:
                getattr(writer, self.kind)()
        return ir.Kernel(f"stacked {self.kind}", team.kernel.body, 8 * WORD_COUNT, MOST_THREADS)


def scratch_entries(kind: str, rows: int, columns: int) -> int:
    """For one matrix: its copy, a few lines, and the rotations' product if there is one."""
    lines = 4 if kind == "eigh" else 2 + kind.endswith(_GENERAL)
    return ((rows | 1) + lines + (0 if kind in ("qr", "eigh") else columns | 1)) * columns


class _Writer:
    def __init__(self, team: Team, dtype: np.dtype, matrices: Sequence[Value]) -> None:
        self._team, self._dtype, self._matrices = team, dtype, matrices
        self._rows, self._columns = (
            team.kernel.let(team.word(word).to(team.index_type))
            for word in (Word.ROWS, Word.COLUMNS)
        )
        self._scratch = Scratch(team, dtype)
        self._a = self._scratch.matrix(self._rows, self._columns)
        self._values, self._weights = (self._scratch.line(self._columns) for _ in range(2))
        self._zero = numbers.number(0, dtype, team.lanes)
        read_matrix(team, dtype, matrices, self._a)
        self._is_flawed = self._find_flaws()

    def qr(self) -> None:
        team, a, scale = self._team, self._a, self._normalize()
        steps = team.kernel.let(select(a.rows < a.columns, a.rows, a.columns), "steps")
        householder.triangularize(team, a, steps, self._weights)

        def upper(i: Value, j: Value) -> Number:
            return numbers.choose(i <= j, scaled(a.column(j)[i], scale), self._zero)

        self._write(1, self._dtype, steps, a.columns, upper)
        team.meet()
        householder.form_q(team, a, steps, self._weights)
        self._write(0, self._dtype, a.rows, steps, lambda i, j: a.column(j)[i])
        self._report(None)

    def svd(self) -> None:
        team, a, values, scale = self._team, self._a, self._values, self._normalize()
        v = self._identity()
        is_unfinished = jacobi.orthogonalize(team, a, v, jacobi.Notes(values, self._weights))
        with team.share(a.columns) as j:
            column, square = a.column(j), team.kernel.variable(self._zero[0], "square")
            with team.each(a.rows) as i:
                team.kernel.assign(square, plus_square(square, column[i]))
            values[j] = (call("sqrt", square),)
        team.meet()
        jacobi.sort(team, values, [a, v], is_descending=True)
        # Dividing by the lengths would not give orthogonal vectors where those are tiny or zero.
        householder.triangularize(team, a, a.columns, self._weights)

        def right_vector(i: Value, j: Value) -> Number:
            sign = team.kernel.let(call("copysign", 1.0, unsigned_zero(a.column(i)[i][0])), "sign")
            return scaled(conjugate(v.column(i)[j]), sign)

        self._write(2, self._dtype, a.columns, a.columns, right_vector)
        team.meet()
        householder.form_q(team, a, a.columns, self._weights)
        self._write(0, self._dtype, a.rows, a.columns, lambda i, j: a.column(j)[i])
        self._write(1, real_dtype(self._dtype), 1, a.columns, lambda _, j: scaled(values[j], scale))
        self._report(is_unfinished)

    def eigh(self) -> None:
        team, a, values = self._team, self._a, self._values
        with team.share(a.columns) as j:
            column, row = a.column(j), a.row(j)
            column[j] = real(column[j][0], self._zero)
            with team.each(j) as i:
                column[i] = conjugate(row[i])
        team.meet()
        scale, (links, sines) = self._normalize(), (self._scratch.line(a.rows) for _ in range(2))
        householder.tridiagonalize(team, a, values, links, self._weights)
        lines = tridiagonal.Lines(values, links, self._weights, sines)
        is_unfinished = tridiagonal.diagonalize(team, lines, a)
        jacobi.sort(team, values, [a], is_descending=False)
        self._write(0, real_dtype(self._dtype), 1, a.columns, lambda _, j: scaled(values[j], scale))
        self._write(1, self._dtype, a.rows, a.columns, lambda i, j: a.column(j)[i])
        self._report(is_unfinished)

    def eig(self, wants_vectors: bool, is_real: bool) -> None:
        team, n, scale = self._team, self._columns, self._normalize()
        values, v = (
            self._scratch.matrix(team.index(1), n),
            self._identity() if wants_vectors else None,
        )
        solver = schur.Solver(team, self._a, v, (self._values, self._weights))
        is_doubtful = solver.solve(values, is_real)
        self._write(0, self._dtype, 1, n, lambda _, j: scaled(values.column(j)[0], scale))
        if v is not None:
            self._write(1, self._dtype, n, n, lambda i, j: v.column(j)[i])
        self._report(is_doubtful)

    def _fold(self, step: Callable[[Value, Number], Value]) -> Value:
        """Over all entries: each member takes its columns, then all take the results."""
        team, kernel = self._team, self._team.kernel
        with team.share(self._columns) as j:
            column, partial = self._a.column(j), kernel.variable(self._zero[0], "partial")
            with team.each(self._rows) as i:
                kernel.assign(partial, step(partial, column[i]))
            self._values[j] = real(partial, self._zero)
        team.meet()
        total = kernel.variable(self._zero[0])
        with team.each(self._columns) as j:
            kernel.assign(total, step(total, self._values[j]))
        team.meet()
        return total

    def _find_flaws(self) -> Value:
        """Zero times an infinity or NaN is NaN."""
        total = self._fold(lambda total, x: plus_square(total, scaled(x, 0.0)))
        return self._team.kernel.let(total.differs(0), "is_flawed")

    def _normalize(self) -> Value:
        """Bring the largest entry near 1, and give the factor that undoes it."""
        team = self._team
        scale = team.kernel.let(power_of_two_below(self._fold(largest_part)), "scale")
        shrink = team.kernel.let(1 / scale, "shrink")
        with team.share(self._columns) as j:
            column = self._a.column(j)
            with team.each(self._rows) as i:
                column[i] = numbers.choose(self._is_flawed, self._zero, scaled(column[i], shrink))
        team.meet()
        return scale

    def _identity(self) -> Matrix:
        team, v = self._team, self._scratch.matrix(self._columns, self._columns)
        with team.share(v.columns) as j:
            column = v.column(j)
            with team.each(v.rows) as i:
                column[i] = self._zero
            column[j] = real(1, self._zero)
        team.meet()
        return v

    def _write(
        self,
        factor: int,
        dtype: np.dtype,
        rows: Operand,
        columns: Value,
        entry: Callable[[Value, Value], Number],
    ) -> None:
        team = self._team
        target = Stack(team, Word.FACTORS + factor, dtype, self._matrices, columns * rows)
        with team.each(rows) as i, team.share(columns) as j:
            target[i * columns + j] = tuple(map(unsigned_zero, entry(i, j)))

    def _report(self, is_unfinished: Value | None) -> None:
        team, status = self._team, self._team.index(0).to(INT32)
        if is_unfinished is not None:
            status = select(is_unfinished, UNFINISHED, status)
        target = Stack(team, Word.STATUSES, np.dtype(np.int32), self._matrices, team.index(1))
        with team.share(1) as first:
            target[first] = (select(self._is_flawed, NOT_FINITE, status),)
