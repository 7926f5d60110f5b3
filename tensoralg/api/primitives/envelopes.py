"""Max-product of signed numbers along a path.

A negative factor turns the least partial product into the greatest, so each intermediate is an
envelope: its maxima and its minima, stacked on a first axis that the next step reduces too.
"""

import contextlib
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from tensoralg import settings
from tensoralg.api.dispatch import Recipe, dispatch
from tensoralg.api.operands import library_of
from tensoralg.api.transfers import run_converted
from tensoralg.caching import memoize
from tensoralg.engines.cpu.router import HostRouter
from tensoralg.planning import dtypes
from tensoralg.planning.expressions import Expression, bind_shapes
from tensoralg.planning.paths import Network, Strategy, candidate_paths, step_modes
from tensoralg.planning.requests import Operation, Request
from tensoralg.planning.steps import Modes
from tensoralg.planning.subscripts import Subscripts


@dataclass(frozen=True)
class _Envelope:
    """Slots hold the operands, and after them each envelope in turn."""

    sources: tuple[int, ...]
    shape: tuple[int, ...]
    recipes: tuple[Recipe, ...]  # for the maxima and for the minima


@dataclass(frozen=True)
class _Schedule:
    envelopes: tuple[_Envelope, ...]
    last_sources: tuple[int, ...]
    last_recipe: Recipe
    dtype: np.dtype
    device: str | None


def run_with_envelopes(
    recipe: Recipe, operands: Sequence[Any], out: Any, scalars: tuple[Any, ...]
) -> Any:
    schedule = _schedule(recipe, settings.current(), tuple([x.shape for x in operands]))
    library: Any = library_of(operands, out, schedule.device)

    def empty(shape: tuple[int, ...]) -> Any:
        if library.on_gpu:
            return library.allocator(shape, schedule.dtype, tuple(range(len(shape))))()
        return np.empty(shape, schedule.dtype)

    def run(arrays: Sequence[Any], target: Any) -> Any:
        slots = dict(enumerate(arrays))
        device = arrays[0].device
        with device if hasattr(device, "__enter__") else contextlib.nullcontext():
            for slot, envelope in enumerate(schedule.envelopes, start=len(arrays)):
                sources = [slots.pop(source) for source in envelope.sources]
                slots[slot] = empty((2, *envelope.shape))
                for side, each in enumerate(envelope.recipes):
                    dispatch(each, sources, slots[slot][side, ...])
        sources = [slots[source] for source in schedule.last_sources]
        return dispatch(schedule.last_recipe, sources, target, scalars)

    return run_converted(run, library, operands, out)


def full_modes(expression: Expression, shapes: Sequence[Sequence[int]]) -> list[Modes]:
    """Each operand's modes, once each, without those along which it broadcasts."""
    return [
        tuple({mode: None for mode, size in zip(modes, shape) if size == expression.extents[mode]})
        for modes, shape in zip(expression.inputs, shapes)
    ]


@memoize(256)
def _schedule(
    recipe: Recipe, scoped: settings.Options, shapes: tuple[tuple[int, ...], ...]
) -> _Schedule:
    request: Request = recipe[0](scoped, *recipe[1:])
    expression = bind_shapes(request.subscripts, shapes)
    dtype = request.options.compute_dtype or dtypes.compute_dtype(np.dtype(request.dtype))
    labels = list(expression.inputs)
    unary = dict(enumerate(request.operation.unary))
    envelopes: list[_Envelope] = []

    def recipe_for(base: Request, sources: tuple[int, ...], kept: Modes) -> Recipe:
        step = replace(
            base,
            subscripts=Subscripts(tuple([labels[slot] for slot in sources]), kept),
            strategy=Strategy(),
            operation=replace(base.operation, unary=tuple(map(unary.get, sources))),
        )
        return (lambda scoped: step,)

    def add_envelope(sources: tuple[int, ...], kept: Modes) -> int:
        bases = [
            replace(request, dtype=dtype, operation=Operation(reduce=side, distributes=False))
            for side in ("max", "min")
        ]
        shape = tuple([expression.extents[mode] for mode in kept])
        recipes = tuple([recipe_for(base, sources, kept) for base in bases])
        envelopes.append(_Envelope(sources, shape, recipes))
        labels.append((-len(labels), *kept))  # modes are never negative
        return len(labels) - 1

    own = full_modes(expression, shapes)
    uses = Counter(mode for modes in (*own, expression.output) for mode in modes)
    shared = tuple([tuple([mode for mode in modes if uses[mode] > 1]) for modes in own])
    slots = [
        position if kept == own[position] else add_envelope((position,), kept)
        for position, kept in enumerate(shared)
    ]
    network = Network(shared, expression.output, expression.extents)
    rates = HostRouter(request.options).rates(dtype)
    path = candidate_paths(network, request.strategy, rates)[0]
    for (left, right), modes in zip(path[:-1], step_modes(network, path)[len(shapes) :]):
        slots.append(add_envelope((slots[left], slots[right]), tuple(sorted(modes))))
    last = tuple([slots[member] for member in path[-1]])
    last_recipe = recipe_for(request, last, expression.output)
    return _Schedule(tuple(envelopes), last, last_recipe, dtype, request.options.device)
