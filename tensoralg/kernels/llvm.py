"""Prints a loop description as LLVM IR that is fit for code generation with no other pass."""

from collections.abc import Iterator, Sequence

from tensoralg.kernels import ir
from tensoralg.kernels.cpu.vectors import MOST_ARGUMENTS, VectorUnit, argument
from tensoralg.kernels.llvm_values import Instructions, type_suffix, type_text
from tensoralg.kernels.values import INT64, Type, Value

# A way into a block: the block that it comes from, and what the variables hold there.
_Edge = tuple[str, list[str]]
_ORDER = "seq_cst, align 8"
_MOST_STORES_IN_HALVES = 9  # each takes a millisecond to compile


def source(kernel: ir.Kernel, unit: VectorUnit, triple: str) -> str:
    """A module with one function, whose first argument is the address of the parameters."""
    masked = [x for x in _all(kernel.body) if isinstance(x, ir.Store) and x.valid is not None]
    in_halves = unit.family == "avx2" and len(masked) <= _MOST_STORES_IN_HALVES
    printer = _Printer(unit, triple.startswith(("aarch64", "arm64")), in_halves)
    printer.statements(kernel.body)
    arguments = ", ".join(f"i64 %argument{position}" for position in range(MOST_ARGUMENTS))
    bits = 8 * unit.nbytes
    width = f'"prefer-vector-width"="{bits}" "min-legal-vector-width"="{bits}"'
    return "\n".join(
        [
            f"define i64 @{kernel.name}({arguments}) nounwind {width} {{",
            *printer.lines,
            f"ret {printer.result}\n}}",
            *printer.declarations.values(),
        ]
    )


class _Printer(Instructions):
    def __init__(self, unit: VectorUnit, is_arm: bool, stores_in_halves: bool) -> None:
        super().__init__()
        self._unit, self._is_arm, self._stores_in_halves = unit, is_arm, stores_in_halves
        self.names = {f"argument{n}": f"%argument{n}" for n in range(MOST_ARGUMENTS)}
        self.result = "i64 0"
        self._loops: list[tuple[str, list[Value], list[_Edge]]] = []
        self._masks: dict[tuple[str, int], str] = {}

    def statements(self, body: Sequence[ir.Statement]) -> None:
        for statement in body:
            self.forget_expressions()
            match statement:
                case ir.Define(target, value) | ir.Assign(target, value):
                    self._define(target, value)
                case ir.Point(target, None, offset) if target.space == "global":
                    self.names[target.name] = self.emit(f"inttoptr {self.typed(offset)} to ptr")
                case ir.Point(target, None, offset) if target.space == "parameter":
                    address = argument(0) + offset.to(INT64)
                    self.names[target.name] = self.emit(f"inttoptr {self.typed(address)} to ptr")
                case ir.Point(target, ir.Buffer() as base, offset):
                    self.names[target.name] = self._address(base, offset)
                case ir.Load(target, buffer, index, valid):
                    loaded = self._access(self._address(buffer, index), target.type, None, valid)
                    self.names[target.arguments[0]] = loaded
                case ir.Store(buffer, index, value, valid):
                    self._access(self._address(buffer, index), value.type, self.text(value), valid)
                case ir.Loop():
                    self._loop(statement)
                case ir.When():
                    self._when(statement)
                case ir.Intrinsic():
                    self._intrinsic(statement)
                case _:
                    raise TypeError(f"cannot print {statement!r}")

    def _define(self, target: Value, value: Value) -> None:
        self.names[target.arguments[0]] = self.text(value)
        if value.operation == "first_lanes":  # the mask of complex numbers, outside any later loop
            lanes = 2 * value.type.lanes
            self._masks[target.arguments[0], lanes] = self.mask(value.arguments[0], lanes, 2)

    def _address(self, buffer: ir.Buffer, index: Value) -> str:
        if index.known == 0:
            return self.names[buffer.name]
        offset = self.typed(index.to(INT64))
        return self.emit(
            f"getelementptr {type_text(buffer.type)}, ptr {self.names[buffer.name]}, {offset}"
        )

    def _access(self, address: str, of_type: Type, stored: str | None, valid: Value | None) -> str:
        """Load, or store if given a value. Nothing is assumed to be aligned."""
        text = type_text(of_type)

        def whole() -> str:
            if stored is None:
                return self.emit(f"load {text}, ptr {address}, align 1")
            self.lines.append(f"store {text} {stored}, ptr {address}, align 1")
            return ""

        if valid is None:
            return whole()
        lanes = of_type.lanes
        if valid.type.lanes == lanes:
            mask = self.text(valid)
        else:
            mask = self._masks.get((valid.arguments[0], lanes)) or self.splat(
                self.text(valid), valid.type.times(lanes)
            )

        def partial() -> str:
            if lanes == 1:
                return "zeroinitializer"
            if stored is not None and self._stores_in_halves:
                return self._store_in_halves(address, of_type, stored, mask)
            where = [("ptr", address), ("i32", "1"), (f"<{lanes} x i1>", mask)]
            suffix = f"{type_suffix(of_type)}.p0"
            if stored is None:
                return self.external(
                    text, f"llvm.masked.load.{suffix}", [*where, (text, "zeroinitializer")]
                )
            return self.external("void", f"llvm.masked.store.{suffix}", [(text, stored), *where])

        has_masked_load = self._unit.family == "avx2" and of_type.bits >= 32
        if lanes > 1 and (self._unit.has_masks or (stored is None and has_masked_load)):
            return partial()
        is_whole = (
            mask
            if lanes == 1
            else self.emit(f"extractelement <{lanes} x i1> {mask}, i32 {lanes - 1}")
        )
        blocks, after = (self.fresh("whole"), self.fresh("partial")), self.fresh("after")
        self.lines.append(f"br i1 {is_whole}, label %{blocks[0]}, label %{blocks[1]}")
        results = []
        for block, access in zip(blocks, (whole, partial)):
            self.begin(block)
            results.append(f"[{access()}, %{self.block}]")
            self.lines.append(f"br label %{after}")
        self.begin(after)
        return self.emit(f"phi {text} {', '.join(results)}") if stored is None else ""

    def _store_in_halves(self, address: str, of_type: Type, vector: str, mask: str) -> str:
        """The first few lanes, a power of two at a time. A masked store is slow on Zen 3."""
        lanes, element = of_type.lanes, type_text(of_type.times(1))
        word = f"i{lanes}"
        flags = self.emit(f"bitcast <{lanes} x i1> {mask} to {word}")
        count = self.external(word, f"llvm.ctpop.{word}", [(word, flags)])
        while lanes > 1:
            half, whole = lanes // 2, of_type.times(lanes)
            low, high = (
                self._shuffle(vector, "poison", whole, range(x, x + half)) for x in (0, half)
            )
            is_due = self.emit(f"icmp ne {word} {self.emit(f'and {word} {count}, {half}')}, 0")
            before, due, after = self.block, self.fresh("half"), self.fresh("after")
            self.lines.append(f"br i1 {is_due}, label %{due}, label %{after}")
            self.begin(due)
            self.lines.append(f"store <{half} x {element}> {low}, ptr {address}, align 1")
            further = self.emit(f"getelementptr {element}, ptr {address}, i64 {half}")
            self.lines.append(f"br label %{after}")
            self.begin(after)
            vector = self.emit(f"phi <{half} x {element}> [{high}, %{due}], [{low}, %{before}]")
            address, lanes = self.emit(f"phi ptr [{further}, %{due}], [{address}, %{before}]"), half
        return ""

    def _loop(self, loop: ir.Loop) -> None:
        """Tested before the first pass and then at the bottom, so that a pass has one branch."""
        counter, body, after = loop.counter, self.fresh("loop"), self.fresh("after")
        variables = self._changed(loop.body)
        carried = [counter, *variables]
        self.names[counter.arguments[0]] = self.text(loop.start)
        enters = self.text(loop.start < loop.stop)
        entry, exits = self._edge(carried), [self._edge(variables)]
        self.lines.append(f"br i1 {enters}, label %{body}, label %{after}")
        self.begin(body)
        top, names = len(self.lines), [self.fresh("%v") for _ in carried]
        self.lines.append("")
        self.names.update({x.arguments[0]: name for x, name in zip(carried, names)})
        self._loops.append((after, variables, exits))
        self.statements([*loop.body, ir.Assign(counter, counter + loop.stride)])
        self._loops.pop()
        again = self.text(counter < loop.stop)
        self.lines[top] = "\n".join(_phis(carried, names, [entry, self._edge(carried)]))
        self.lines.append(f"br i1 {again}, label %{body}, label %{after}")
        self._join(after, variables, [*exits, self._edge(variables)])

    def _when(self, when: ir.When) -> None:
        body, after, variables = self.fresh("when"), self.fresh("after"), self._changed(when.body)
        self.lines.append(f"br {self.typed(when.condition)}, label %{body}, label %{after}")
        skipped = self._edge(variables)
        self.begin(body)
        self.statements(when.body)
        self.lines.append(f"br label %{after}")
        self._join(after, variables, [skipped, self._edge(variables)])

    def _changed(self, body: Sequence[ir.Statement]) -> list[Value]:
        """The variables from outside a body that it assigns to."""
        assigned = {target.arguments[0]: target for target in _targets(body)}
        return [target for name, target in assigned.items() if name in self.names]

    def _edge(self, variables: Sequence[Value]) -> _Edge:
        return self.block, [self.text(variable) for variable in variables]

    def _join(self, block: str, variables: Sequence[Value], edges: Sequence[_Edge]) -> None:
        self.begin(block)
        names = [self.fresh("%v") for _ in variables]
        self.lines += _phis(variables, names, edges)
        self.names.update({x.arguments[0]: name for x, name in zip(variables, names)})

    def _settle(self, variables: Sequence[Value]) -> None:
        """Empty assembly that claims to change each register and any memory."""
        constraint = "=w,0,~{memory}" if self._is_arm else "=v,0,~{memory}"
        for variable in variables:
            if variable.type.bits * variable.type.lanes == 8 * self._unit.nbytes:
                call = f'call {type_text(variable.type)} asm sideeffect "", "{constraint}"'
                self.names[variable.arguments[0]] = self.emit(f"{call}({self.typed(variable)})")

    def _intrinsic(self, intrinsic: ir.Intrinsic) -> None:
        given = [
            f"ptr {self.names[x.name]}" if isinstance(x, ir.Buffer) else self.typed(x)
            for x in intrinsic.arguments
        ]
        result = ""
        match intrinsic.name:
            case "prefetch":
                address = self.emit(f"getelementptr i8, {given[0]}, {given[1]}")
                hints = [("i32", str(hint)) for hint in (0, 4 - intrinsic.constants[0], 1)]
                self.external("void", "llvm.prefetch.p0", [("ptr", address), *hints])
            case "give":  # only as a kernel's last statement
                self.result = given[0]
            case "settle":
                return self._settle(intrinsic.variables)
            case "leave_if":
                (after, variables, exits), rest = self._loops[-1], self.fresh("stay")
                exits.append(self._edge(variables))
                self.lines.append(f"br {given[0]}, label %{after}, label %{rest}")
                self.begin(rest)
            case "pause" if self._is_arm:
                self.external("void", "llvm.aarch64.isb", [("i32", "15")])
            case "pause":
                self.external("void", "llvm.x86.sse2.pause", [])
            case "atomic_read":
                result = self.emit(f"load atomic i64, {given[0]} {_ORDER}")
            case "atomic_add" | "atomic_swap":
                operation = "add" if intrinsic.name == "atomic_add" else "xchg"
                result = self.emit(f"atomicrmw {operation} {', '.join(given)} {_ORDER}")
            case "atomic_swap_if":
                pair = self.emit(f"cmpxchg {', '.join(given)} seq_cst {_ORDER}")
                result = self.emit(f"extractvalue {{i64, i1}} {pair}, 0")
            case "call":
                function = self.emit(f"inttoptr {given[0]} to ptr")
                result = self.emit(f"call i64 {function}({', '.join(given[1:])})")
            case _:
                raise TypeError(f"a CPU has no intrinsic {intrinsic.name!r}")
        for variable in intrinsic.variables:
            self.names[variable.arguments[0]] = result


def _all(body: Sequence[ir.Statement]) -> Iterator[ir.Statement]:
    for statement in body:
        yield statement
        if isinstance(statement, ir.Loop | ir.When):
            yield from _all(statement.body)


def _targets(body: Sequence[ir.Statement]) -> Iterator[Value]:
    for statement in _all(body):
        if isinstance(statement, ir.Assign):
            yield statement.target
        elif isinstance(statement, ir.Intrinsic):
            yield from statement.variables


def _phis(variables: Sequence[Value], names: Sequence[str], edges: Sequence[_Edge]) -> list[str]:
    return [
        f"{name} = phi {type_text(variable.type)} "
        + ", ".join(f"[{values[position]}, %{block}]" for block, values in edges)
        for position, (variable, name) in enumerate(zip(variables, names))
    ]
