"""Turns a product of shifted exponentials into log-sum-exp, in place, with a thread for each entry.

An entry that fails the tests of ``runtime/log_sums/pairs.py`` is summed again from the operands.
"""

import contextlib
import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from tensoralg.kernels import ir
from tensoralg.kernels.formulas import Arithmetic
from tensoralg.kernels.numbers import Elements
from tensoralg.kernels.values import FLOAT64, INT64, Value, call, constant, select
from tensoralg.planning.steps import Formula

THREADS = 128


@dataclass(frozen=True)
class LogSumKernel:
    """Its parameters are 64-bit words, and strides count elements.

    First come the addresses of both operands, their shifts and the dense result, the number of
    entries, and the floor. Each kept mode, from the result's fastest, then has its extent and four
    strides. Each summed mode has its extent and two strides.
    """

    dtype: np.dtype
    kept: int
    summed: int
    most_cancellation: int

    @property
    def word_count(self) -> int:
        return 7 + 5 * self.kept + 3 * self.summed

    def build(self) -> ir.Kernel:
        kernel, positions = ir.Builder(), itertools.count()
        words = (kernel.load(kernel.parameters(INT64), x, hint="word") for x in positions)
        *arrays, result = (
            Elements.at_word(kernel, next(positions), self.dtype, hint)
            for hint in ("left", "right", "left_shift", "right_shift", "result")
        )
        entry = kernel.let(ir.BLOCK.to(INT64) * THREADS + ir.THREAD.to(INT64), "entry")
        with kernel.when(entry < next(words)):
            floor = kernel.load(kernel.parameters(FLOAT64), next(positions), hint="floor")
            rest, offsets = entry, [constant(0, INT64)] * 4
            for _ in range(self.kept):
                extent = next(words)
                index, rest = kernel.let(rest % extent, "index"), kernel.let(rest // extent, "rest")
                offsets = [kernel.let(x + index * next(words), "offset") for x in offsets]
            left, right, *shifts = map(Elements.advance, arrays, offsets)
            logarithm = kernel.let(call("log", result.read(entry)[0]), "logarithm")
            value = kernel.let(shifts[0].read(0)[0] + shifts[1].read(0)[0] + logarithm)
            is_right = (logarithm > floor.to(value.type)) & (
                call("fabs", value) * self.most_cancellation > call("fabs", logarithm) + 1
            )
            result.write(entry, (value,))
            with kernel.when(select(is_right, constant(0, INT64), 1).differs(0)):
                loops = [[next(words) for _ in range(3)] for _ in range(self.summed)]
                result.write(entry, self._exact(kernel, left, right, loops))
        return ir.Kernel("log-sum-exp", kernel.body, 8 * self.word_count, THREADS)

    def _exact(
        self, kernel: ir.Builder, left: Elements, right: Elements, loops: Sequence[Sequence[Value]]
    ) -> tuple[Value, ...]:
        arithmetic = Arithmetic(kernel, Formula(self.dtype, "add", "logaddexp"), 0)
        total = arithmetic.new_running_total(1)
        with _nest(kernel, loops) as (first, second):
            term = kernel.let(left.read(first)[0] + right.read(second)[0], "term")
            with kernel.when(term.differs(-math.inf)):  # which most terms of a sparse model are
                arithmetic.accumulate(total, [(term,)])
        return arithmetic.settled(total)


@contextlib.contextmanager
def _nest(kernel: ir.Builder, loops: Sequence[Sequence[Value]]) -> Iterator[list[Value]]:
    """Gives the offset into each operand."""
    offsets = [constant(0, INT64)] * 2
    with contextlib.ExitStack() as stack:
        for extent, *strides in loops:
            index = stack.enter_context(kernel.loop(extent))
            offsets = [x + index * stride for x, stride in zip(offsets, strides)]
        yield offsets
