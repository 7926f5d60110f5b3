"""Elements of any dtype inside a kernel: how they are read, converted, combined and written."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tensoralg.kernels.ir import Buffer, Builder
from tensoralg.kernels.values import (
    BOOL,
    FLOAT16,
    FLOAT32,
    INT64,
    UINT8,
    UINT16,
    UINT32,
    UINT64,
    Operand,
    Type,
    Value,
    call,
    constant,
    pack,
    select,
    shuffle,
)
from tensoralg.planning import dtypes

# One value for a real number. A complex number has a second one for its imaginary part.
Number = tuple[Value, ...]


def parts(dtype: np.dtype) -> int:
    return 2 if dtype.kind == "c" else 1


def part_type(dtype: np.dtype) -> Type:
    """The type of each part of a number in registers."""
    return FLOAT32 if dtypes.is_half(dtype) else Type(dtypes.real_dtype(dtype).name)


def stored_type(dtype: np.dtype) -> Type:
    """The type of each part of a number in memory."""
    if dtypes.is_half(dtype):
        return UINT16 if dtypes.is_bfloat16(dtype) else FLOAT16
    return UINT8 if dtype.kind == "b" else part_type(dtype)


def number(value: float, dtype: np.dtype, lanes: int = 1) -> Number:
    of_type = part_type(dtype).times(lanes)
    return (constant(value, of_type), constant(0, of_type))[: parts(dtype)]


@dataclass(frozen=True, slots=True)
class Elements:
    """Numbers of one dtype in memory. Offsets count whole numbers, not parts."""

    kernel: Builder
    buffer: Buffer
    dtype: np.dtype

    @staticmethod
    def at_word(kernel: Builder, word: Operand, dtype: np.dtype, hint: str) -> "Elements":
        return Elements(kernel, kernel.pointer(word, stored_type(dtype), hint), dtype)

    @staticmethod
    def shared(kernel: Builder, byte_offset: Operand, dtype: np.dtype, hint: str) -> "Elements":
        return Elements(kernel, kernel.shared(byte_offset, stored_type(dtype), hint), dtype)

    def advance(self, offset: Operand) -> "Elements":
        moved = self.kernel.advance(self.buffer, offset * parts(self.dtype))
        return Elements(self.kernel, moved, self.dtype)

    def read(self, offset: Operand, lanes: int = 1, valid: Value | None = None) -> Number:
        """Consecutive numbers as the lanes of one vector."""
        count = parts(self.dtype)
        stored = self.kernel.load(self.buffer, _scaled(offset, count), lanes * count, valid)
        if count == 1:
            return (self._widen(stored),)
        return tuple(shuffle(stored, stored, range(part, 2 * lanes, 2)) for part in (0, 1))

    def write(self, offset: Operand, value: Number, valid: Value | None = None) -> None:
        """Store the lanes of a number, which must already have this dtype's parts."""
        if len(value) == 1:
            stored = self._narrow(value[0])
        else:
            lanes = value[0].type.lanes
            stored = shuffle(*value, [i + part * lanes for i in range(lanes) for part in (0, 1)])  # type: ignore[call-arg, arg-type]
        self.kernel.store(self.buffer, offset * len(value), stored, valid)

    def read_each(self, offset: Operand, count: int, valid: Value | None = None) -> list[Number]:
        """Consecutive numbers, fetched together but held one by one."""
        width = parts(self.dtype)
        stored = self.kernel.load(self.buffer, offset * width, count * width, valid)
        lanes = [self._widen(stored.lane(lane)) for lane in range(count * width)]
        return [tuple(lanes[start : start + width]) for start in range(0, len(lanes), width)]

    def write_each(
        self, offset: Operand, values: Sequence[Number], valid: Value | None = None
    ) -> None:
        stored = pack([self._narrow(part) for value in values for part in value])
        self.kernel.store(self.buffer, offset * parts(self.dtype), stored, valid)

    def _widen(self, stored: Value) -> Value:
        if dtypes.is_bfloat16(self.dtype):
            return (stored.to(UINT32) << 16).bits_as(FLOAT32)
        return stored.differs(0) if self.dtype.kind == "b" else stored.to(part_type(self.dtype))

    def _narrow(self, part: Value) -> Value:
        if not dtypes.is_bfloat16(self.dtype):
            return part.to(self.buffer.type)
        part = self.kernel.let(part)
        bits = self.kernel.let(part.bits_as(UINT32), "bits")
        nearest_even = (bits + 0x7FFF + ((bits >> 16) & 1)) >> 16
        return select(part.differs(part), 0x7FC0, nearest_even).to(UINT16)


def _scaled(offset: Operand, parts: int) -> Operand:
    """Keeps a constant last, where compilers make it part of the instruction."""
    if not isinstance(offset, Value):
        return offset * parts
    moving, fixed = offset.plus_constant()
    return moving * parts + fixed * parts


def convert(value: Number, dtype: np.dtype) -> Number:
    """Cast as NumPy does, except that the half types stay float32 until they are written."""
    target = part_type(dtype)
    if target == BOOL:
        nonzero = [x if x.type.name == "bool" else x.differs(0) for x in value]
        return (nonzero[0] | nonzero[1] if len(nonzero) == 2 else nonzero[0],)
    if value[0].type.is_float and not target.is_float and target != UINT64:
        value = (value[0].to(INT64),)  # so that a narrow or unsigned target wraps
    padded = (*value, constant(0, target.times(value[0].type.lanes)))
    return tuple(part.to(target) for part in padded[: parts(dtype)])


def hold(kernel: Builder, value: Number, hint: str = "value") -> Number:
    return tuple(kernel.let(part, hint) for part in value)


def new_total(kernel: Builder, dtype: np.dtype, lanes: int = 1) -> Number:
    return tuple(map(kernel.variable, number(0, dtype, lanes)))


def update(kernel: Builder, variables: Number, value: Number) -> None:
    """Each part of the value may depend on all the old ones."""
    for variable, part in zip(variables, hold(kernel, value)):
        kernel.assign(variable, part)


def choose(condition: Value, chosen: Number, otherwise: Number) -> Number:
    return tuple(select(condition, a, b) for a, b in zip(chosen, otherwise))


def binary(kernel: Builder, operation: str, left: Number, right: Number) -> Number:
    """add, mul, div, max, min or logaddexp. Integers wrap, and NaN propagates."""
    if len(left) == 2 and operation == "add":
        return (left[0] + right[0], left[1] + right[1])
    left, right = hold(kernel, left), hold(kernel, right)
    a, b = left[0], right[0]
    if operation == "div":
        return (a / b,) if len(left) == 1 else _complex_quotient(kernel, left, right)
    if len(left) == 2:
        return (call("fma", a, b, -(left[1] * right[1])), call("fma", a, right[1], left[1] * b))
    if a.type.name == "bool":
        return (a & b if operation in ("mul", "min") else a | b,)
    if operation in ("max", "min"):
        first_wins = a > b if operation == "max" else a < b
        return (select(first_wins | a.differs(a) if a.type.is_float else first_wins, a, b),)
    if operation == "logaddexp":
        (larger,) = binary(kernel, "max", left, right)
        gap = select(a.equals(b), 0.0, -call("fabs", a - b))  # equal infinities have no gap
        return (larger + call("log1p", call("exp", gap)),)
    of_type = a.type
    if not of_type.is_float:  # C leaves signed overflow undefined
        a, b = (x.to(UINT64 if of_type.bits == 64 else UINT32) for x in (a, b))
    return ((a + b if operation == "add" else a * b).to(of_type),)


def _complex_quotient(kernel: Builder, top: Number, bottom: Number) -> Number:
    """Smith's method, as in NumPy: nothing is squared, so nothing overflows early."""
    is_wide = kernel.let(call("fabs", bottom[0]) >= call("fabs", bottom[1]), "is_wide")
    large, small = hold(kernel, choose(is_wide, bottom, bottom[::-1]))
    first, second = hold(kernel, choose(is_wide, top, top[::-1]))
    ratio = kernel.let(select(large.equals(0), 0.0, small / large), "ratio")
    scale = kernel.let(1 / (large + small * ratio), "scale")
    imaginary = kernel.let((second - first * ratio) * scale)
    return (first + second * ratio) * scale, select(is_wide, imaginary, -imaginary)


def multiply_add(kernel: Builder, total: Number, left: Number, right: Number) -> Number:
    if not total[0].type.is_float:
        return binary(kernel, "add", total, binary(kernel, "mul", left, right))
    if len(total) == 1:
        return (call("fma", left[0], right[0], total[0]),)
    (a, b), (c, d) = hold(kernel, left), hold(kernel, right)
    return (
        call("fma", -b, d, call("fma", a, c, total[0])),
        call("fma", b, c, call("fma", a, d, total[1])),
    )
