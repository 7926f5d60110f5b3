"""The loop description: statements, and a builder that collects them into a kernel.

A kernel is the work of one thread of one block. All of its arguments (addresses, scalars and
run-time extents) are in one block of bytes, which `Builder.parameters` reads.
"""

import contextlib
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

from tensoralg.kernels.values import INT32, INT64, UINT32, Operand, Type, Value, as_value


@dataclass(frozen=True, slots=True)
class Buffer:
    """A pointer to elements in "global", "shared" or "parameter" memory."""

    name: str
    type: Type
    space: str


@dataclass(frozen=True, slots=True)
class Define:
    """Name a value. Only a mutable name may be assigned to."""

    target: Value
    value: Value
    mutable: bool


@dataclass(frozen=True, slots=True)
class Assign:
    target: Value
    value: Value


@dataclass(frozen=True, slots=True)
class Point:
    """Aim `target` at `offset` elements past `base`.

    With no base, `offset` counts bytes from the start of the target's space, so in global memory
    it is an address.
    """

    target: Buffer
    base: Buffer | None
    offset: Value


@dataclass(frozen=True, slots=True)
class Load:
    """Define `target` as consecutive elements, or as zeros where `valid` is false.

    On a GPU a vector must be aligned to its size.
    """

    target: Value
    buffer: Buffer
    index: Value
    valid: Value | None


@dataclass(frozen=True, slots=True)
class Store:
    buffer: Buffer
    index: Value
    value: Value
    valid: Value | None


@dataclass(frozen=True, slots=True)
class Loop:
    counter: Value
    start: Value
    stop: Value
    stride: Value
    unroll: int | None  # None leaves it to the compiler
    body: list["Statement"] = field(default_factory=list)


@dataclass(frozen=True, slots=True)
class When:
    condition: Value
    body: list["Statement"] = field(default_factory=list)


@dataclass(frozen=True, slots=True)
class Intrinsic:
    """An operation of one kind of processor. It reads `arguments` and updates `variables`.

    ``kernels/gpu/intrinsics.py`` lists those of the GPU, and `HostBuilder` those of the CPU.
    """

    name: str
    arguments: tuple[Value | Buffer, ...]
    variables: tuple[Value, ...] = ()
    constants: tuple[int, ...] = ()


Statement = Define | Assign | Point | Load | Store | Loop | When | Intrinsic


@dataclass(frozen=True)
class Kernel:
    name: str
    body: list[Statement]
    parameter_bytes: int
    threads: int = 1
    resident_blocks: int = 1  # blocks that should fit on one multiprocessor at once


class KernelSpec(Protocol):
    """A frozen, hashable recipe whose repr tells it from every other kernel."""

    def __hash__(self) -> int: ...

    def build(self) -> Kernel: ...


THREAD = Value("name", UINT32, ("thread",))
BLOCK = Value("name", UINT32, ("block",))


class Builder:
    """Collects statements in the order of the calls. Names come from the generator, never users."""

    def __init__(self) -> None:
        self.body: list[Statement] = []
        self._open = self.body
        self._uses: Counter[str] = Counter()
        self._parameters: dict[Type, Buffer] = {}

    def let(self, value: Value, hint: str = "value") -> Value:
        """Compute a value once, here. A constant or a name is returned as it is."""
        if value.operation in ("constant", "name"):
            return value
        target = self._name(hint, value.type)
        self._open.append(Define(target, value, mutable=False))
        return target

    def variable(self, initial: Value, hint: str = "total") -> Value:
        target = self._name(hint, initial.type)
        self._open.append(Define(target, initial, mutable=True))
        return target

    def assign(self, target: Value, value: Operand) -> None:
        self._open.append(Assign(target, as_value(value, target.type)))

    def parameters(self, of_type: Type) -> Buffer:
        """The kernel's arguments, as an array of this type."""
        if of_type not in self._parameters:
            buffer = Buffer(f"{of_type.name}_parameters", of_type, "parameter")
            self.body.insert(0, Point(buffer, None, as_value(0, INT32)))
            self._parameters[of_type] = buffer
        return self._parameters[of_type]

    def pointer(self, word: Operand, of_type: Type, hint: str) -> Buffer:
        """Global memory whose address is in an 8-byte word of the arguments."""
        address = self.load(self.parameters(INT64), word, hint="address")
        return self._point(hint, of_type, "global", None, address)

    def shared(self, byte_offset: Operand, of_type: Type, hint: str) -> Buffer:
        """Part of the scratch memory that the threads of a block share."""
        return self._point(hint, of_type, "shared", None, as_index(byte_offset))

    def advance(self, buffer: Buffer, offset: Operand) -> Buffer:
        offset = as_index(offset)
        if offset.known == 0:
            return buffer
        return self._point(buffer.name.rsplit("_", 1)[0], buffer.type, buffer.space, buffer, offset)

    def load(
        self,
        buffer: Buffer,
        index: Operand,
        lanes: int = 1,
        valid: Value | None = None,
        hint: str = "loaded",
    ) -> Value:
        target = self._name(hint, buffer.type.times(lanes))
        self._open.append(Load(target, buffer, as_index(index), _unless_true(valid)))
        return target

    def store(
        self, buffer: Buffer, index: Operand, value: Value, valid: Value | None = None
    ) -> None:
        value = as_value(value, buffer.type.times(value.type.lanes))
        self._open.append(Store(buffer, as_index(index), value, _unless_true(valid)))

    def intrinsic(
        self,
        name: str,
        *arguments: Value | Buffer,
        variables: Sequence[Value] = (),
        constants: Sequence[int] = (),
    ) -> None:
        self._open.append(Intrinsic(name, arguments, tuple(variables), tuple(constants)))

    @contextlib.contextmanager
    def loop(
        self,
        stop: Operand,
        start: Operand = 0,
        stride: Operand = 1,
        unroll: int | None = None,
        hint: str = "index",
    ) -> Iterator[Value]:
        """``for counter in range(start, stop, stride)``, counted in the bounds' type or uint32."""
        of_type = next((x.type for x in (stop, start, stride) if isinstance(x, Value)), UINT32)
        start, stop, stride = (
            self.let(as_value(x, of_type), "bound") for x in (start, stop, stride)
        )
        bounds = (start.known, stop.known, stride.known)
        if None not in bounds and len(range(*bounds)) == 1:
            yield start
            return
        counter = self._name(hint, of_type)
        with self._inside(Loop(counter, start, stop, stride, unroll)):
            yield counter

    def when(self, condition: Value) -> contextlib.AbstractContextManager[Any]:
        if condition.known:
            return contextlib.nullcontext()
        return self._inside(When(condition))

    @contextlib.contextmanager
    def _inside(self, statement: Loop | When) -> Iterator[None]:
        outer = self._open
        outer.append(statement)
        self._open = statement.body
        yield
        self._open = outer

    def _name(self, hint: str, of_type: Type) -> Value:
        self._uses[hint] += 1
        return Value("name", of_type, (f"{hint}_{self._uses[hint]}",))

    def _point(
        self, hint: str, of_type: Type, space: str, base: Buffer | None, offset: Value
    ) -> Buffer:
        target = Buffer(self._name(hint, of_type).arguments[0], of_type, space)
        self._open.append(Point(target, base, offset))
        return target


def as_index(index: Operand) -> Value:
    if isinstance(index, Value):
        return index
    return as_value(index, INT32 if abs(index) < 2**31 else INT64)


def _unless_true(valid: Value | None) -> Value | None:
    return None if valid is None or valid.known else valid
