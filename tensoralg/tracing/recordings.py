"""One trace of a function: its graph, and how a call's results follow from the graph's."""

import operator
import sys
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tensoralg import settings
from tensoralg.arrays.kinds import is_plain, type_name
from tensoralg.planning.functions.programs import Function
from tensoralg.planning.requests import Layout
from tensoralg.tracing.errors import TraceError
from tensoralg.tracing.numbers import Number
from tensoralg.tracing.outside import Outside
from tensoralg.tracing.tracers import Cell, Tracer
from tensoralg.tracing.traces import Trace
from tensoralg.tracing.trees import flattened, rebuilt

RUN_TIME_TYPES = (float, complex, np.inexact)
_FIXED_RESULTS = (type(None), int, float, complex, str, bytes, np.generic, np.dtype)

# Takes the arrays, which are the inputs and then the graph's results, and the numbers.
_Leaf = Callable[[Sequence[Any], Sequence[Any]], Any]


class Recording:
    """It holds no array of the call that it was traced for."""

    def __init__(
        self,
        function: Callable[..., Any],
        structure: Any,
        leaves: Sequence[Any],
        layouts: Sequence[Layout],
        options: settings.Options,
    ) -> None:
        examples = [leaf for leaf in leaves if isinstance(leaf, RUN_TIME_TYPES)]
        with settings.options(**vars(options)):
            trace = Trace(layouts, len(examples), Outside(sys._getframe()))
            arrays = iter(trace.arguments)
            numbers = (Number(example, n, trace) for n, example in enumerate(examples))
            given = [next(numbers) if isinstance(x, RUN_TIME_TYPES) else x for x in leaves]
            given = [next(arrays) if is_plain(type(x)) else x for x in given]
            first = [argument.cell.value for argument in trace.arguments]
            try:
                self._structure, results = _call(function, structure, given, trace)
                asked = trace.builder.asked
            finally:
                trace.close()
        trace.outside.check()
        cells = [x.cell for x in results if type(x) is Tracer and x.cell.argument is None]
        places = {cell: len(trace.layouts) + n for n, cell in enumerate(dict.fromkeys(cells))}
        last = [argument.cell.value for argument in trace.arguments]
        updates = {n: new.use for n, (old, new) in enumerate(zip(first, last)) if old != new}
        self.function = Function(trace.layouts, [cell.value for cell in places], updates, asked)
        self.written = [n for n, x in enumerate(trace.arguments) if x.cell.is_written]
        self.constants, self.formulas = trace.constants, trace.formulas
        self._leaves = [_leaf(result, places) for result in results]
        self.results: _Leaf = self._leaves[0] if self._structure is None else self._rebuilt

    def _rebuilt(self, arrays: Sequence[Any], numbers: Sequence[Any]) -> Any:
        return rebuilt(self._structure, iter([leaf(arrays, numbers) for leaf in self._leaves]))


def _call(
    function: Callable[..., Any], structure: Any, given: list[Any], trace: Trace
) -> tuple[Any, list[Any]]:
    """The structure and the leaves of the result, with tracers in place of constant arrays."""
    positional, named = arguments = rebuilt(structure, iter(given))
    results, after = list[Any](), list[Any]()
    try:
        returned = flattened(function(*positional, **named), results)
    except ValueError as error:
        if type(error.__cause__) is TraceError:  # NumPy wraps ours where an element is assigned
            raise error.__cause__ from None
        raise
    if flattened(arguments, after) != structure or not all(map(operator.is_, given, after)):
        raise TraceError("a change to a list or dict among the arguments", "Return the new items")
    for position, result in enumerate(results):
        if type(result) is not Tracer and hasattr(result, "dtype"):
            trace.outside.note_function(function)
        if type(result) is Tracer:
            trace.value(result)  # raises if it is stale, or from another trace
        elif is_plain(type(result)):
            results[position] = trace.array(trace.value(result))
        elif not isinstance(result, (*_FIXED_RESULTS, Number)):
            advice = "Return arrays, or tuples, lists and dicts of them"
            raise TraceError(f"a result that is a {type_name(result)}", advice)
    return returned, results


def _leaf(result: Any, places: dict[Cell, int]) -> _Leaf:
    if type(result) is Number:
        position = result.position
        return lambda arrays, numbers: numbers[position]
    if type(result) is not Tracer:
        return lambda arrays, numbers: result
    place = places[result.cell] if result.cell.argument is None else result.cell.argument
    replays = [view.replay for view in result.path] + [operator.itemgetter(())] * result.is_scalar

    def viewed(arrays: Sequence[Any], numbers: Sequence[Any]) -> Any:
        array = arrays[place]
        for replay in replays:
            array = replay(array)
        return array

    return viewed
