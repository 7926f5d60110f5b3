"""Keeps planning affordable for calls that have several operands and many different long extents.

If those extents change, most calls start a new family. So each family is planned in haste. On a
GPU, where planning takes longest beside the work, the classes are wide too. Only the path is then
checked against the usual classes, since a poor one can multiply the work.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from tensoralg.caching import PLANS
from tensoralg.engines.storage import remembered
from tensoralg.planning.families import Key, classed_count, family_of, wide_extents
from tensoralg.planning.problems import build_problem
from tensoralg.planning.requests import Layout, Request
from tensoralg.planning.steps import Step

if TYPE_CHECKING:
    from tensoralg.engines.device import Device

# Different long extents. With four operands or more, fewer count, as each plan takes longer.
_MANY, _SEVERAL = 5, 3
_MOST_OPERANDS_WIDENED = 6  # with more, the search for a path is what costs
_WORTH_ANOTHER_PATH = 1.2  # the ratio of two paths' predicted times


def economised(
    request: Request, arrays: Sequence[Layout], key: Key, device: "Device"
) -> tuple[Request, Key]:
    """The request and the family to plan, in place of these. `arrays` ends with any `out`."""
    operands, extents = len(request.subscripts.inputs), classed_count(arrays)
    if extents < (_SEVERAL if operands > 3 else _MANY) or request.strategy.thorough:
        return request, key
    if operands > 3 and extents >= _MANY:
        request = _in_haste(request)
    if device.has_wide_classes and operands <= _MOST_OPERANDS_WIDENED:
        wide = family_of(arrays, wide_extents)[0]
        return _with_sound_path(request, key[:operands], wide[:operands], device), wide
    return request, key


@PLANS.memoize(1000)
def _in_haste(request: Request) -> Request:
    return replace(request, strategy=replace(request.strategy, is_hasty=True))


@PLANS.memoize(3000)
def _with_sound_path(request: Request, usual: Key, wide: Key, device: "Device") -> Request:
    if request.strategy.steps is not None or request.strategy.optimizer is not None:
        return request
    name, identity = (request, usual, wide), device.identity(request.options)
    # A later process would have to import the planner for this alone.
    steps = remembered(
        name, identity, lambda: _better_path(request, usual, wide, device), always=True
    )
    return replace(request, strategy=replace(request.strategy, steps=steps)) if steps else request


def _better_path(
    request: Request, usual: Key, wide: Key, device: "Device"
) -> tuple[tuple[int, ...], ...] | None:
    """The path for the usual classes, if that for the wide ones is much slower there."""
    from tensoralg.engines.device import rates_for
    from tensoralg.planning.paths.cost import path_cost
    from tensoralg.planning.paths.exact import Subsets
    from tensoralg.planning.paths.network import positional
    from tensoralg.planning.trees import network_of

    try:
        step, wide_step = _typical_step(request, usual), _typical_step(request, wide)
    except (ValueError, TypeError, MemoryError):  # the call itself names the real extents
        return None
    if not step.inputs or not request.operation.distributes:
        return None
    network, wide_network = network_of(step), network_of(wide_step)
    rates = rates_for(device, request.options, step.formula.dtype)
    least, best = Subsets(network).fastest(rates)
    shared = path_cost(network, Subsets(wide_network).fastest(rates)[1], rates).seconds
    return (*positional(best, len(usual)),) if shared > _WORTH_ANOTHER_PATH * least else None


def _typical_step(request: Request, key: Key) -> Step:
    layouts = [Layout.dense(tuple(shape), dtype) for dtype, _, *shape in key]
    return build_problem(request, layouts, None).step
