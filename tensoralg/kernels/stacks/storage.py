"""A team's working matrices, and the stacks that they come from and go to."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from tensoralg.kernels import ir, numbers
from tensoralg.kernels.numbers import Number
from tensoralg.kernels.stacks.teams import Team, Word
from tensoralg.kernels.values import INT64, Operand, Value, pack


@dataclass(frozen=True)
class Line:
    """A row or column of a working matrix, or a vector of its own."""

    team: Team
    buffer: ir.Buffer
    parts: int
    step: Operand  # in the buffer's elements

    def __getitem__(self, index: Operand) -> Number:
        kernel, lanes = self.team.kernel, self.team.lanes
        return tuple([kernel.load(self.buffer, at, lanes) for at in self._places(index)])

    def __setitem__(self, index: Operand, value: Number) -> None:
        for at, part in zip(self._places(index), value):
            self.team.kernel.store(self.buffer, at, part)

    def _places(self, index: Operand) -> list[Value]:
        first = self.team.index(index) * self.step
        return [first + part * self.team.together for part in range(self.parts)]

    def moved(self, offset: Operand) -> "Line":
        return replace(self, buffer=self.team.kernel.advance(self.buffer, offset))


@dataclass(frozen=True)
class Matrix:
    first_column: Line
    rows: Value
    columns: Value
    pitch: Value  # from one column to the next, in the buffer's elements

    def column(self, index: Operand) -> Line:
        return self.first_column.moved(self.pitch * index)

    def row(self, index: Value) -> Line:
        return replace(self.first_column.moved(index * self.first_column.step), step=self.pitch)

    def corner(self, row: int, column: int) -> "Matrix":
        """All from this entry on."""
        first = self.column(column).moved(row * self.first_column.step)
        return Matrix(first, self.rows - row, self.columns - column, self.pitch)


class Scratch:
    """Hands out a team's working memory."""

    def __init__(self, team: Team, dtype: np.dtype) -> None:
        self._team, self._parts = team, numbers.parts(dtype)
        self._free = team.scratch(numbers.part_type(dtype))

    def line(self, length: Value) -> Line:
        line = Line(self._team, self._free, self._parts, self._parts * self._team.together)
        self._free = line.moved(length * line.step).buffer
        return line

    def matrix(self, rows: Value, columns: Value) -> Matrix:
        """An odd pitch spreads a row over the sets of a cache, or the banks of shared memory."""
        line = self.line((rows | 1) * columns)
        return Matrix(line, rows, columns, self._team.kernel.let((rows | 1) * line.step, "pitch"))


class Stack:
    """Each lane's own matrix in an array of the caller's."""

    def __init__(
        self, team: Team, word: int, dtype: np.dtype, matrices: Sequence[Value], stride: Value
    ) -> None:
        self._kernel, self._parts = team.kernel, numbers.parts(dtype)
        start = team.kernel.pointer(int(word), numbers.stored_type(dtype), "stack")
        stride = team.kernel.let(stride.to(INT64) * self._parts, "stride")
        self._starts = [team.kernel.advance(start, matrix * stride) for matrix in matrices]

    def __getitem__(self, offset: Value) -> Number:
        at = self._kernel.let(offset.to(INT64) * self._parts, "at")
        return tuple(
            self._kernel.let(pack([self._kernel.load(x, at + part) for x in self._starts]))
            for part in range(self._parts)
        )

    def __setitem__(self, offset: Value, value: Number) -> None:
        at, value = self._kernel.let(offset * self._parts, "at"), numbers.hold(self._kernel, value)
        for lane, start in enumerate(self._starts):
            for part in range(self._parts):
                self._kernel.store(start, at + part, value[part].lane(lane))


def read_matrix(team: Team, dtype: np.dtype, matrices: Sequence[Value], target: Matrix) -> None:
    source = Stack(team, Word.STACK, dtype, matrices, team.word(Word.MATRIX_STRIDE))
    row_stride, column_stride = team.word(Word.ROW_STRIDE), team.word(Word.COLUMN_STRIDE)
    with team.share(target.columns) as j:
        column = target.column(j)
        with team.each(target.rows) as i:
            column[i] = source[i.to(INT64) * row_stride + j.to(INT64) * column_stride]
