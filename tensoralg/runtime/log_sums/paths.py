"""Cuts a log-sum-exp contraction into pairs, each of which takes the faster of its two routes."""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from tensoralg.arrays.kinds import making_temporaries
from tensoralg.arrays.protocols import Array, Runner
from tensoralg.engines.cpu.device import CPU
from tensoralg.engines.errors import RouteError
from tensoralg.planning import dtypes
from tensoralg.planning.expressions import Expression
from tensoralg.planning.graphs import Graph, Node
from tensoralg.planning.paths.network import Network, step_modes
from tensoralg.planning.paths.search import candidate_paths
from tensoralg.planning.paths.strategy import Strategy
from tensoralg.planning.requests import Request
from tensoralg.planning.steps import Modes
from tensoralg.runtime.dispatch import Fixed, dispatch
from tensoralg.runtime.log_sums.pairs import EXACT, Pair, call_of

_Step = Callable[[list[Array]], Array]
_COPIES = 16  # of a pair's operands and result, at most: exponentials, tests and indices


def by_products(
    request: Request,
    expression: Expression,
    shapes: Sequence[tuple[int, ...]],
    given: Sequence[np.dtype],
    on_gpu: bool,
    exact: Fixed,
) -> Runner | None:
    """None if no pair gains, or the options rule it out. `exact` runs where memory is short."""
    options, dtype = request.options, request.compute_dtype
    is_free = (options.engine, options.device, options.client) == ("auto", None, None)
    if not is_free or options.progress or dtype not in (dtypes.FLOAT32, dtypes.FLOAT64):
        return None
    writer = _Writer(request, expression, on_gpu)
    graph = writer.graph(shapes, given)
    limit, nbytes = options.memory_limit, _COPIES * writer.elements * dtype.itemsize
    if not writer.has_products or (limit is not None and 2 * nbytes > limit):
        return None
    operation = replace(request.operation, unary=())
    finish = call_of(_free(request), operation, (expression.output,), expression.output)
    is_finished = operation == EXACT and request.dtype == dtype
    compute: Any = graph.nodes[0].operation
    if len(graph.nodes) > 1:
        compute = lambda operands: graph.evaluate(operands, lambda step, x: step(x))[0]  # noqa: E731

    def run(operands: Sequence[Array], out: Any, scalars: tuple[Any, ...]) -> Array:
        if not on_gpu and nbytes > CPU.worth_guarding and nbytes > CPU.free_bytes():
            return dispatch(exact, operands, out, scalars)
        try:
            if on_gpu:
                with making_temporaries(operands):
                    result = compute(operands)
            else:
                result = compute(operands)
        except (MemoryError, RouteError):
            result = None
        if result is None:
            return dispatch(exact, operands, out, scalars)
        return result if out is None and is_finished else dispatch(finish, (result,), out, scalars)

    return run


def _free(request: Request) -> Request:
    """Without what only holds for the whole contraction. Half of a limit is for its arrays."""
    limit = request.options.memory_limit
    options = replace(request.options, memory_limit=limit and limit // 2)
    return replace(request, options=options, strategy=Strategy(), expects=None)


class _Writer:
    def __init__(self, request: Request, expression: Expression, on_gpu: bool) -> None:
        if on_gpu:
            from tensoralg.runtime.log_sums import gpu as device
        else:
            from tensoralg.runtime.log_sums import host as device  # type: ignore[no-redef]

        self._request, self._expression, self._device = request, expression, device
        self._base = replace(_free(request), dtype=request.compute_dtype)
        self._nodes: list[Node[_Step]] = []
        self.elements, self.has_products = 0, False

    def graph(self, shapes: Sequence[tuple[int, ...]], given: Sequence[np.dtype]) -> Graph[_Step]:
        expression, request = self._expression, self._request
        own = expression.full_modes(shapes)
        uses = Counter(mode for modes in (*own, expression.output) for mode in modes)
        modes = [tuple([mode for mode in each if uses[mode] > 1]) for each in own]
        values = list(map(self._prepared, range(len(shapes)), modes, given))
        path: Sequence[Sequence[int]] = [(0, 1)]
        if len(shapes) > 2:
            network = Network(tuple(modes), expression.output, expression.extents)
            rates = CPU.router(request.options).rates(request.compute_dtype)
            path = candidate_paths(network, request.strategy, rates)[0]
            modes += [tuple(sorted(x)) for x in step_modes(network, path)[len(shapes) : -1]]
        for group, kept in zip(path, [*modes[len(shapes) :], expression.output]):
            step = self._contraction(tuple([modes[member] for member in group]), kept)
            values.append(self._added(step, [values[member] for member in group], kept))
        return Graph(len(shapes), tuple(self._nodes), (values[-1],))

    def _prepared(self, position: int, kept: Modes, dtype: np.dtype) -> int:
        """An operand in the compute type, after its operator and the sums that are its own."""
        modes = self._expression.inputs[position]
        unary = self._request.operation.unary[position : position + 1]
        if (modes, dtype) == (kept, self._base.dtype) and not any(unary):
            return position
        call = call_of(self._base, replace(EXACT, unary=unary), (modes,), kept)
        return self._added(partial(dispatch, call), [position], kept)

    def _contraction(self, inputs: tuple[Modes, ...], kept: Modes) -> _Step:
        pair = Pair(self._base, inputs, kept, self._expression.extents)
        if len(inputs) != 2 or not kept or not pair.summed or not self._device.is_faster(pair):
            return partial(dispatch, pair.exact)
        self.elements, self.has_products = self.elements + pair.elements, True
        return self._device.Product(pair)

    def _added(self, step: _Step, sources: Sequence[int], kept: Modes) -> int:
        self._nodes.append(Node(step, tuple(sources)))
        self.elements += math.prod([self._expression.extents[mode] for mode in kept])
        return len(self._expression.inputs) + len(self._nodes) - 1
