"""One log-sum-exp product: ``shift + log(exp(a - shift_a) @ exp(b - shift_b))``.

An entry is kept if the logarithm is above `floor`, so that no term which matters has underflowed,
and if ``MOST_CANCELLATION * abs(result) > 1 + abs(logarithm)``. The right side is the size of its
rounding errors, in units of epsilon. Infinities and NaN fail these tests.
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from tensoralg.caching import CALLS
from tensoralg.planning.requests import EINSUM, Operation, Request
from tensoralg.planning.steps import Modes
from tensoralg.planning.subscripts import Subscripts
from tensoralg.runtime.dispatch import Fixed

EXACT = Operation("add", "logaddexp")
MOST_CANCELLATION = 32


@CALLS.memoize(2000)
def call_of(base: Request, operation: Operation, inputs: tuple[Modes, ...], output: Modes) -> Fixed:
    """One for all shapes, so that a new shape only has to be bound."""
    return Fixed(replace(base, subscripts=Subscripts(inputs, output), operation=operation))


@dataclass(frozen=True)
class Pair:
    """No operand repeats a mode or broadcasts, and both have each summed mode."""

    base: Request  # for the options, the dtype and the order
    inputs: tuple[Modes, ...]
    output: Modes
    extents: tuple[int, ...]

    @cached_property
    def summed(self) -> Modes:
        return tuple([mode for mode in self.inputs[0] if mode not in self.output])

    @cached_property
    def kept(self) -> list[Modes]:
        """Of each operand, in the order of the output."""
        return [tuple([mode for mode in self.output if mode in modes]) for modes in self.inputs]

    @cached_property
    def product(self) -> Fixed:
        return call_of(self.base, EINSUM, self.inputs, self.output)

    @cached_property
    def exact(self) -> Fixed:
        return call_of(self.base, EXACT, self.inputs, self.output)

    @cached_property
    def floor(self) -> float:
        """For exponentials of at most 1. It holds also where subnormal numbers are flushed."""
        limits = np.finfo(self.base.compute_dtype)
        return math.log(256 * self.size(self.summed) * float(limits.tiny) / float(limits.eps))

    def size(self, modes: Modes) -> int:
        return math.prod([self.extents[mode] for mode in modes])

    @property
    def terms(self) -> int:
        return self.size(self.output + self.summed)

    @property
    def elements(self) -> int:
        """Those of the operands and the result."""
        return sum(map(self.size, (*self.inputs, self.output)))
