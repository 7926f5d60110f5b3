"""Typed expressions, the leaves of the loop description.

Python's operators build them, and integer arithmetic on constants folds at once, so one piece of
index arithmetic serves extents that are fixed and extents that arrive at run time.
"""

import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Union


@dataclass(frozen=True, slots=True)
class Type:
    """A NumPy name for the element type, and the number of vector lanes.

    float16 is only loaded, stored, and cast to or from float32. bool is never in memory.
    """

    name: str
    lanes: int = 1

    @property
    def is_float(self) -> bool:
        return self.name.startswith("float")

    @property
    def is_signed(self) -> bool:
        return self.name.startswith("int")

    @property
    def bits(self) -> int:
        return 1 if self.name == "bool" else int(self.name.lstrip("uintfloa"))

    def times(self, lanes: int) -> "Type":
        return Type(self.name, lanes)


BOOL, INT32, INT64 = Type("bool"), Type("int32"), Type("int64")
UINT8, UINT16, UINT32, UINT64 = Type("uint8"), Type("uint16"), Type("uint32"), Type("uint64")
FLOAT16, FLOAT32, FLOAT64 = Type("float16"), Type("float32"), Type("float64")

Operand = Union["Value", int, float]


@dataclass(frozen=True, slots=True, eq=False)
class Value:
    """An expression. `operation` is one of:

    constant (number), name (text), add, sub, mul, div, rem, and, or, xor, shl, shr, lt, le, eq, ne,
    neg, select, cast, bitcast, call (function name, arguments...), pack (lanes...), splat,
    lane (vector, position), shuffle (vector, vector, positions).
    A CPU also has first_lanes (count) and library_if_any (condition, name, argument, usual).

    div and rem on integers are only used on numbers that are not negative.
    """

    operation: str
    type: Type
    arguments: tuple[Any, ...]

    @property
    def known(self) -> Any:
        """The number, if this is a constant, or else None."""
        return self.arguments[0] if self.operation == "constant" else None

    def plus_constant(self) -> tuple["Value", int]:
        """An integer as a value and a number that add up to it."""
        if self.known is not None:
            return constant(0, self.type), self.known
        if self.operation == "add" and self.arguments[1].known is not None:
            return self.arguments[0], self.arguments[1].known
        return self, 0

    def __bool__(self) -> bool:
        raise TypeError("a kernel's value is not known while the kernel is being built")

    def __add__(self, other: Operand) -> "Value":
        return _binary("add", self, other)

    def __radd__(self, other: Operand) -> "Value":
        return _binary("add", other, self)

    def __sub__(self, other: Operand) -> "Value":
        return _binary("sub", self, other)

    def __rsub__(self, other: Operand) -> "Value":
        return _binary("sub", other, self)

    def __mul__(self, other: Operand) -> "Value":
        return _binary("mul", self, other)

    def __rmul__(self, other: Operand) -> "Value":
        return _binary("mul", other, self)

    def __truediv__(self, other: Operand) -> "Value":
        return _binary("div", self, other)

    def __rtruediv__(self, other: Operand) -> "Value":
        return _binary("div", other, self)

    __floordiv__ = __truediv__

    def __mod__(self, other: Operand) -> "Value":
        return _binary("rem", self, other)

    def __and__(self, other: Operand) -> "Value":
        return _binary("and", self, other)

    def __or__(self, other: Operand) -> "Value":
        return _binary("or", self, other)

    def __xor__(self, other: Operand) -> "Value":
        return _binary("xor", self, other)

    def __lshift__(self, other: Operand) -> "Value":
        return _binary("shl", self, other)

    def __rshift__(self, other: Operand) -> "Value":
        return _binary("shr", self, other)

    def __lt__(self, other: Operand) -> "Value":
        return _binary("lt", self, other)

    def __le__(self, other: Operand) -> "Value":
        return _binary("le", self, other)

    def __gt__(self, other: Operand) -> "Value":
        return _binary("lt", other, self)

    def __ge__(self, other: Operand) -> "Value":
        return _binary("le", other, self)

    def __neg__(self) -> "Value":
        return Value("neg", self.type, (self,))

    def equals(self, other: Operand) -> "Value":
        return _binary("eq", self, other)

    def differs(self, other: Operand) -> "Value":
        """True where either side is NaN."""
        return _binary("ne", self, other)

    def to(self, target: Type) -> "Value":
        """Convert each lane as C does."""
        if target.name == self.type.name:
            return self
        if isinstance(self.known, int) and 0 <= self.known < 2 ** (target.bits - 1):
            return constant(self.known, target.times(self.type.lanes))
        return Value("cast", target.times(self.type.lanes), (self,))

    def bits_as(self, target: Type) -> "Value":
        return Value("bitcast", target.times(self.type.lanes), (self,))

    def lane(self, position: int) -> "Value":
        if self.type.lanes == 1:
            return self
        return Value("lane", self.type.times(1), (self, position))


def constant(number: Any, of_type: Type) -> Value:
    convert = bool if of_type.name == "bool" else float if of_type.is_float else int
    return Value("constant", of_type, (convert(number),))


TRUE = constant(True, BOOL)


def as_value(operand: Operand, of_type: Type) -> Value:
    """A number becomes a constant, and a single lane is repeated to fill a vector."""
    if not isinstance(operand, Value):
        return constant(operand, of_type)
    if operand.type == of_type:
        return operand
    if operand.type != of_type.times(1):
        raise TypeError(f"expected {of_type}, got {operand.type}")
    if operand.known is not None:
        return constant(operand.known, of_type)
    return Value("splat", of_type, (operand,))


def select(condition: Value, chosen: Operand, otherwise: Operand) -> Value:
    of_type = _common_type(chosen, otherwise)
    of_type = of_type.times(max(of_type.lanes, condition.type.lanes))
    chosen, otherwise = as_value(chosen, of_type), as_value(otherwise, of_type)
    if condition.known is not None:
        return chosen if condition.known else otherwise
    return Value("select", of_type, (condition, chosen, otherwise))


def call(function: str, *operands: Operand) -> Value:
    """A function of C's math library, such as ``fma`` or ``tanh``, on floating lanes."""
    of_type = _common_type(*operands)
    return Value("call", of_type, (function, *[as_value(x, of_type) for x in operands]))


def pack(lanes: Sequence[Value]) -> Value:
    if len(lanes) == 1:
        return lanes[0]
    return Value("pack", lanes[0].type.times(len(lanes)), tuple(lanes))


def shuffle(first: Value, second: Value, positions: Sequence[int]) -> Value:
    """The lanes at `positions` of two vectors laid end to end."""
    lanes = first.type.lanes
    if lanes == 1 or len(positions) == 1:
        return pack([(first, second)[p // lanes].lane(p % lanes) for p in positions])
    return Value("shuffle", first.type.times(len(positions)), (first, second, tuple(positions)))


_FOLDS: dict[str, Callable[[Any, Any], Any]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "div": operator.floordiv,
    "rem": operator.mod,
    "and": operator.and_,
    "or": operator.or_,
    "lt": operator.lt,
    "le": operator.le,
    "eq": operator.eq,
    "ne": operator.ne,
}
COMPARISONS = ("lt", "le", "eq", "ne")


def _common_type(*operands: Operand) -> Type:
    return max((x.type for x in operands if isinstance(x, Value)), key=lambda t: t.lanes)


def _binary(operation: str, first: Operand, second: Operand) -> Value:
    of_type = _common_type(first, second)
    left, right = as_value(first, of_type), as_value(second, of_type)
    result_type = BOOL.times(of_type.lanes) if operation in COMPARISONS else of_type
    if not of_type.is_float:
        if left.known is not None and right.known is not None and operation in _FOLDS:
            return constant(_FOLDS[operation](left.known, right.known), result_type)
        if operation == "add" and (left.plus_constant()[1] or right.plus_constant()[1]):
            (a, first_shift), (b, second_shift) = left.plus_constant(), right.plus_constant()
            if right.known is None or (first_shift and right.known):
                return (a + b) + (first_shift + second_shift)  # so that it can be an immediate
        simpler = _without_identity(operation, left, right)
        if simpler is not None:
            return simpler
    return Value(operation, result_type, (left, right))


def _without_identity(operation: str, left: Value, right: Value) -> Value | None:
    if operation in ("add", "mul", "and", "or") and left.known is not None:
        left, right = right, left
    is_product = operation == "mul" or (operation == "and" and left.type.name == "bool")
    if right.known == 0 and operation in ("add", "sub", "or", "shl", "shr"):
        return left
    if right.known == 1 and (is_product or operation == "div"):
        return left
    if (right.known == 0 and is_product) or (right.known == 1 and operation == "rem"):
        return constant(0, left.type)
    if left.known == 0 and operation in ("div", "rem"):
        return left
    return None
