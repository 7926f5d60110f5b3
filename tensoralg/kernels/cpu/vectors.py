"""A processor's vector unit, and what the loop description gains on a CPU.

Every kernel works on one tile of a step, and its parameters are 8-byte words: the address of a
table of byte offsets, whether the tile starts its sums, and the address of each tensor.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tensoralg.kernels import numbers
from tensoralg.kernels.formulas import Arithmetic
from tensoralg.kernels.ir import Buffer, Builder, Kernel
from tensoralg.kernels.numbers import Elements
from tensoralg.kernels.scalars import SCALAR_BYTES
from tensoralg.kernels.values import BOOL, INT64, UINT8, Operand, Type, Value, as_value
from tensoralg.planning import dtypes
from tensoralg.planning.steps import Formula

TABLE_WORD, STARTS_WORD, TENSOR_WORDS = 0, 1, 2
MOST_TENSORS = 70
SCALARS_AT = 8 * (TENSOR_WORDS + MOST_TENSORS)
PARAMETER_BYTES = SCALARS_AT + SCALAR_BYTES * (MOST_TENSORS + 2)
MOST_ARGUMENTS = 5


@dataclass(frozen=True)
class VectorUnit:
    family: str  # "avx512", "avx2" or "neon"
    nbytes: int
    registers: int

    @property
    def has_masks(self) -> bool:
        """Whether part of a vector is loaded and stored as quickly as all of it."""
        return self.family == "avx512"

    def lanes(self, dtype: np.dtype) -> int:
        """A complex vector takes one register for each part."""
        return self.nbytes // dtypes.real_dtype(dtypes.compute_dtype(dtype)).itemsize

    def working_lanes(self, dtype: np.dtype) -> int:
        """As `lanes`, but no more than tiles and kernels are laid out for."""
        return min(self.lanes(dtype), 32)


UNITS = {
    unit.family: unit
    for unit in (
        VectorUnit("avx512", 64, 32),
        VectorUnit("avx2", 32, 16),
        VectorUnit("neon", 16, 32),
    )
}


def first_lanes(count: Value, lanes: int) -> Value:
    """A mask for the `valid` of a load or store. `count` may be more than `lanes`."""
    return Value("first_lanes", BOOL.times(lanes), (count,))


def argument(position: int) -> Value:
    """A word that was passed to the function itself. The first is the parameters' address."""
    return Value("name", INT64, (f"argument{position}",))


def word(number: Operand) -> Value:
    return as_value(number, INT64)


class HostBuilder(Builder):
    """Adds raw addresses, early exits, atomics and calls."""

    def at(self, address: Value, of_type: Type = INT64) -> Buffer:
        return self._point("memory", of_type, "global", None, address)

    def tensor(self, position: int) -> Buffer:
        return self.pointer(TENSOR_WORDS + position, UINT8, "tensor")

    def elements_at(self, address: Value, dtype: np.dtype) -> Elements:
        return Elements(self, self.at(address, numbers.stored_type(dtype)), dtype)

    def elements(self, base: Buffer, byte_offset: Operand, dtype: np.dtype) -> Elements:
        stored = numbers.stored_type(dtype)
        return Elements(
            self, self._point("elements", stored, "global", base, word(byte_offset)), dtype
        )

    def words(self, buffer: Buffer, count: int, start: int = 0) -> list[Value]:
        return [self.load(buffer, start + position, hint="word") for position in range(count)]

    def table(self, count: int) -> tuple[Buffer, list[Value]]:
        """The lists of offsets, and the tile's table. A word before that says where they are."""
        table = self.pointer(TABLE_WORD, INT64, "table")
        return self.advance(table, self.load(table, 0)), self.words(table, count, 1)

    def continues_sums(self) -> Value:
        return self.load(self.parameters(INT64), STARTS_WORD).equals(0)

    def arithmetic(self, formula: Formula) -> Arithmetic:
        return Arithmetic(self, formula, SCALARS_AT)

    def prefetch(self, base: Buffer, byte_offset: Operand, level: int = 1) -> None:
        """Ask for a line in the cache of this level. Any address is allowed."""
        self.intrinsic("prefetch", base, word(byte_offset), constants=[level])

    def settle(self, variables: Sequence[Value]) -> None:
        """Have these computed before any later load. LLVM otherwise loads early, and spills."""
        self.intrinsic("settle", variables=variables)

    def leave_if(self, condition: Value) -> None:
        """Leave the innermost loop."""
        self.intrinsic("leave_if", condition)

    def atomic(self, name: str, target: Buffer, *operands: Operand) -> Value:
        """ "read", "add", "swap" or "swap_if" (expected, new) on a word. Gives the old value."""
        return self._result(f"atomic_{name}", [target, *map(word, operands)])

    def call(self, function: Value, *arguments: Operand) -> Value:
        """Call the C function at an address, with words."""
        return self._result("call", [function, *map(word, arguments)])

    def finished(self, name: str) -> Kernel:
        return Kernel(name, self.body, PARAMETER_BYTES)

    def _result(self, name: str, arguments: Sequence[Value | Buffer]) -> Value:
        result = self.variable(word(0), "result")
        self.intrinsic(name, *arguments, variables=[result])
        return result
