"""Decides how a contraction under another semiring may be reordered.

Contracting along a path reduces before it combines. That keeps the answer only while combining
is monotone, which a negative factor or a sum that wraps is not.
"""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from tensoralg import settings
from tensoralg.arrays.kinds import (
    Placeholder,
    Wrapper,
    has_own_dispatch,
    is_plain,
    making_temporaries,
    numpy_dtype,
)
from tensoralg.arrays.protocols import Runner
from tensoralg.caching import CALLS
from tensoralg.engines.cpu.device import CPU
from tensoralg.planning import operators
from tensoralg.planning.expressions import Expression, bind_shapes
from tensoralg.planning.extremes import with_extremes
from tensoralg.planning.graphs import Graph, Node
from tensoralg.planning.requests import Layout, Request
from tensoralg.planning.trees import MOST_FUSED_INPUTS
from tensoralg.runtime.dispatch import Arguments, Fixed, dispatch, hashable, kept_call, request_of

# A loop nest over all labels with no more terms than this takes less time than a second step.
_FEW_TERMS = 2**13
# The most terms for one loop nest where no path will do, which is seconds on a CPU. No rewriting
# gives NumPy's answer for integers that wrap, so larger calls compare 64-bit values instead.
MOST_NEST_TERMS = 2**32
_FEW_EXPONENTIALS = 2**11  # take less time than the calls around an ordinary product
_OPERAND_BYTES = 2000  # of host memory, in what is kept of a contraction

Range = tuple[float, float]


@dataclass(frozen=True)
class Method:
    distributes: bool
    with_extremes: bool = False
    widened: bool = False


_ONE_STEP, _PATH = Method(distributes=False), Method(distributes=True)


def dispatch_semiring(
    arguments: Arguments, operands: Sequence[Any], out: Any, scalars: tuple[Any, ...]
) -> Any:
    """Like `dispatch`, for the arguments of a primitive."""
    contraction = _contraction_of(arguments, operands)
    if contraction.is_log_sum:
        if any(isinstance(x, Wrapper) for x in (*operands, out)):
            return NotImplemented
        if (runner := contraction.products_for(operands)) is not None:
            return runner(operands, out, scalars)
    if contraction.fixed is not None:
        return dispatch(contraction.fixed, operands, out, scalars)
    if any(has_own_dispatch(x) and not is_plain(type(x)) for x in (*operands, out)):
        return NotImplemented
    # Values on the host are cheap to look at. Looking at those on a GPU would mean waiting.
    method = contraction.method(
        [_range_of_values(x) if isinstance(x, np.ndarray) else None for x in operands]
    )
    graph = contraction.graph_for(method)

    def run(node: Fixed, sources: list[Any]) -> Any:
        if node is graph.nodes[-1].operation:
            return dispatch(node, sources, out, scalars)
        with making_temporaries(sources):
            return dispatch(node, sources)

    return graph.evaluate(operands, run)[0]


def kept_semiring_call(
    arguments: Arguments, operands: Sequence[Any], out: Any
) -> tuple[Runner, int] | None:
    """Like `kept_call`. There is none if the method depends on the values."""
    contraction = _contraction_of(arguments, operands)
    if contraction.is_log_sum and (runner := contraction.products_for(operands)) is not None:
        return runner, _OPERAND_BYTES * len(operands)
    return None if contraction.fixed is None else kept_call(contraction.fixed, operands, out)


def _contraction_of(arguments: Arguments, operands: Sequence[Any]) -> "_Contraction":
    described: Any = (settings.scoped.get(), *[(x.shape, x.dtype) for x in operands])
    try:
        return _contraction(arguments, *described)
    except TypeError:
        return _contraction(hashable(arguments), *described)


def request_for_any_values(request: Request, layouts: Sequence[Layout]) -> Request:
    """The one request that is nearest to what a call runs if it cannot look at the values."""
    contraction = _contraction(request, None, *[(x.shape, x.dtype) for x in layouts])
    if contraction.fixed is not None:
        return contraction.fixed.request(request.options)
    method = contraction.method([None] * len(layouts))
    return _request_with(request, _PATH if method.with_extremes else method)


@CALLS.memoize(2000)
def _fixed(request: Request, method: Method) -> Fixed:
    """One for all shapes, so that a new shape only has to be bound."""
    return Fixed(_request_with(request, method))


def _request_with(request: Request, method: Method) -> Request:
    options = request.options
    if method.widened:
        options = replace(options, compute_dtype=np.dtype(request.compute_dtype.kind + "8"))
    operation = replace(request.operation, distributes=method.distributes)
    return replace(request, options=options, operation=operation)


@dataclass(frozen=True)
class _Contraction:
    request: Request
    expression: Expression
    shapes: tuple[tuple[int, ...], ...]
    operand_dtypes: tuple[np.dtype, ...]
    graphs: dict[Method, Graph[Fixed]] = field(default_factory=dict)
    products: dict[type, Runner | None] = field(default_factory=dict)

    @cached_property
    def is_log_sum(self) -> bool:
        is_long = len(self.shapes) > 1 and self.terms > _FEW_EXPONENTIALS
        return is_long and self.request.operation.reduce == "logaddexp"

    def products_for(self, operands: Sequence[Any]) -> Runner | None:
        """Runs a log-sum-exp by ordinary products, for NumPy or CuPy arrays that gain by it."""
        kind = type(operands[0])
        if self.fixed is None or any(type(x) is not kind for x in operands):
            return None
        if kind not in self.products:
            from tensoralg.runtime.log_sums.paths import by_products

            described = self.request, self.expression, self.shapes, self.operand_dtypes
            is_own = is_plain(kind) and not issubclass(kind, Placeholder)
            on_gpu = kind is not np.ndarray
            self.products[kind] = by_products(*described, on_gpu, self.fixed) if is_own else None
        return self.products[kind]

    @cached_property
    def terms(self) -> int:
        return math.prod(self.expression.extents)

    @cached_property
    def fixed(self) -> Fixed | None:
        """None if the best method depends on the operands' values."""
        count = len(self.shapes)
        if count == 1 or not self.terms or self.request.compute_dtype.kind == "b":
            method = _PATH
        elif self._gains_nothing_from_a_path():
            method = _ONE_STEP
        elif (method := self.method([None] * count)) != _PATH:
            return None
        return _fixed(self.request, method)

    def graph_for(self, method: Method) -> Graph[Fixed]:
        if method not in self.graphs:
            self.graphs[method] = self._graph(method)
        return self.graphs[method]

    def _graph(self, method: Method) -> Graph[Fixed]:
        count = len(self.shapes)
        if not method.with_extremes:
            return Graph(count, (Node(_fixed(self.request, method), (*range(count),)),), (count,))
        request = replace(_request_with(self.request, method), expects=None)
        rates = CPU.router(request.options).rates(request.compute_dtype)
        graph = with_extremes(request, self.shapes, rates)
        if graph is None and self.terms > MOST_NEST_TERMS:
            raise MemoryError(
                "max-product of signed numbers keeps maxima and minima of each intermediate, "
                f"which do not fit in memory_limit={request.options.memory_limit}"
            )
        return self._graph(_ONE_STEP) if graph is None else graph.map(Fixed)

    def method(self, known: Sequence[Range | None]) -> Method:
        """`known` has each operand's least and greatest value, or None if it is not known."""
        operation, dtype = self.request.operation, self.request.compute_dtype
        if not self.expression.summed():
            return _PATH
        unary = operation.unary or (None,) * len(known)
        ranges = [
            _range_after(name, given or _range_of_dtype(stored), dtype)
            for name, given, stored in zip(unary, known, self.operand_dtypes)
        ]
        wraps = dtype.kind in "iu" and _may_wrap(str(operation.combine), ranges, dtype)
        if wraps and self.terms <= MOST_NEST_TERMS:
            return _ONE_STEP
        signed = operation.combine == "mul" and not all(low >= 0 for low, _ in ranges)
        return Method(not signed, with_extremes=signed, widened=wraps)

    def _gains_nothing_from_a_path(self) -> bool:
        if len(self.shapes) <= MOST_FUSED_INPUTS and self.terms <= _FEW_TERMS:
            return True
        expression = self.expression
        uses = Counter(mode for modes in expression.full_modes(self.shapes) for mode in modes)
        return len(self.shapes) == 2 and all(
            uses[mode] == 2 or expression.extents[mode] == 1 for mode in expression.summed()
        )


@CALLS.memoize(lambda *described: _OPERAND_BYTES * len(described))
def _contraction(arguments: Arguments, scoped: Any, *operands: tuple[Any, Any]) -> _Contraction:
    """`scoped` is only part of the key. Each operand is a shape and a dtype."""
    request, shapes = request_of(arguments), tuple([shape for shape, _ in operands])
    expression = bind_shapes(request.subscripts, shapes)
    reduction = request.operation.reduce
    for mode in expression.summed():
        if expression.extents[mode] == 0 and reduction in ("max", "min"):
            raise ValueError(
                f"label {expression.labels[mode]!r} has size 0, and an empty {reduction} "
                "has no identity"
            )
    stored = tuple([numpy_dtype(dtype) for _, dtype in operands])
    if request.expects is not None:
        request.check_expected(list(map(Layout.dense, shapes, stored)))
    return _Contraction(request, expression, shapes, stored)


def _range_of_dtype(dtype: np.dtype) -> Range:
    if dtype.kind in "iu":
        return np.iinfo(dtype).min, np.iinfo(dtype).max
    return (0, 1) if dtype.kind == "b" else (-math.inf, math.inf)


def _range_of_values(array: np.ndarray) -> Range | None:
    if array.dtype.kind not in "iuf":
        return None
    array = np.asarray(array)  # a mask must not hide values that the engines will read
    if 0 in array.strides:  # a broadcast view may be of any size
        array = array[tuple([slice(None if stride else 1) for stride in array.strides])]
    return array.min().item(), array.max().item()


def _range_after(name: str | None, given: Range, dtype: np.dtype) -> Range:
    """Bounds on a term, once it is converted to the compute type and has its operator."""
    whole = _range_of_dtype(dtype)
    if dtype.kind == "f":
        return (0, math.inf) if name in operators.NON_NEGATIVE else whole if name else given
    images = [operators.on_integer(name, x) for x in given]
    if name is not None and given[0] < 0 < given[1]:
        images.append(0)
    fits = all(whole[0] <= x <= whole[1] for x in (*given, *images))
    return (min(images), max(images)) if fits else whole


def _may_wrap(combine: str, ranges: Sequence[Range], dtype: np.dtype) -> bool:
    """Whether combining some of the terms can leave the dtype's range."""
    least, most = _range_of_dtype(dtype)
    if combine == "mul":
        return math.prod(max(-low, high, 1) for low, high in ranges) > most
    return (
        sum(min(low, 0) for low, _ in ranges) < least
        or sum(max(high, 0) for _, high in ranges) > most
    )
