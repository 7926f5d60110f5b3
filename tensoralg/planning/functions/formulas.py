"""Writes elementwise nodes as a formula on single numbers, which a kernel evaluates."""

import functools
from abc import ABC, abstractmethod
from typing import Any

from tensoralg.planning.functions.builder import constant_of
from tensoralg.planning.functions.values import Scalar, Sum, Use
from tensoralg.planning.graphs import GraphBuilder
from tensoralg.planning.requests import Operation

_LARGEST_MULTIPLIED_POWER = 16


class FormulaWriter(ABC):
    """A subclass says which nodes become part of the formula, and which are read as its terms."""

    def __init__(self) -> None:
        self._graph: GraphBuilder[Any] = GraphBuilder(0)
        self._scalars: dict[str, tuple[int, Any]] = {}  # by their text, since 0.0 equals -0.0

    @property
    def scalars(self) -> tuple[Any, ...]:
        return tuple([value for _, value in self._scalars.values()])

    @abstractmethod
    def _value(self, use: Use) -> int:
        """Its number in the graph."""

    def _computed(self, use: Use) -> int:
        operation, add = use.node.operation, self._graph.add
        uses = [inner.through(use.axes) for inner in use.node.uses]
        if type(operation) is Scalar:
            return self._scalar(operation.value)
        if operation == "pow" and (exponent := whole_exponent(uses[1])) is not None:
            return self._power(self._value(uses[0]), exponent)
        values = list(map(self._value, uses))
        if isinstance(operation, Sum):
            values, operation = list(map(self._scaled, operation.factors, values)), "add"
        elif type(operation) is Operation:
            operation = "mul"
        elif len(values) == 1 and operation != "copy":
            return add(operation, values)
        return functools.reduce(lambda *pair: add(operation, pair), values)

    def _scalar(self, value: Any) -> int:
        position, _ = self._scalars.setdefault(repr(value), (len(self._scalars), value))
        return self._graph.add(("scalar", position), ())

    def _scaled(self, factor: Any, value: int) -> int:
        if factor == 1:
            return value
        if factor == -1:
            return self._graph.add("neg", [value])
        return self._graph.add("mul", [self._scalar(factor), value])

    def _power(self, base: int, exponent: int) -> int:
        if exponent <= 0:
            one = self._scalar(1)
            return self._graph.add("div", [one, self._power(base, -exponent)]) if exponent else one
        if exponent == 1:
            return base
        half = self._power(base, exponent // 2)
        square = self._graph.add("mul", [half, half])
        return self._graph.add("mul", [square, base]) if exponent % 2 else square


def whole_exponent(use: Use) -> int | None:
    """One that is done by multiplying."""
    value = constant_of(use)
    if value is None or use.node.dtype.kind in "iu":
        return None if value is None else int(value)
    if abs(value) <= _LARGEST_MULTIPLIED_POWER:
        return int(value.real) if value == int(value.real) else None
    return None
