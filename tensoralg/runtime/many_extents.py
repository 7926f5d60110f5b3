"""Keeps planning affordable for calls that have several operands and many different long extents.

If those extents change, most calls start a new family. So each family is planned in haste. On a
GPU, where planning takes longest beside the work, the classes are wide too. Only the path is then
checked against the usual classes, since a poor one can multiply the work.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from tensoralg.caching import PLANS
from tensoralg.planning.families import Key, classed_count, family_of, wide_extents
from tensoralg.planning.requests import Layout, Request

if TYPE_CHECKING:
    from tensoralg.engines.device import Device
    from tensoralg.planning.paths.network import Network

_EXTENTS_FOR_HASTE, _EXTENTS_FOR_WIDTH = 5, 4
_MOST_OPERANDS_WIDENED = 6  # with more, the search for a path is what costs
_WORTH_ANOTHER_PATH = 1.2  # the ratio of two paths' predicted times


def economised(
    request: Request, arrays: Sequence[Layout], key: Key, device: "Device"
) -> tuple[Request, Key]:
    """The request and the family to plan, in place of these. `arrays` ends with any `out`."""
    operands, extents = len(request.subscripts.inputs), classed_count(arrays)
    if extents < _EXTENTS_FOR_WIDTH or request.strategy.thorough:
        return request, key
    if operands > 3 and extents >= _EXTENTS_FOR_HASTE:
        request = _in_haste(request)
    is_many = operands > 3 or extents > _EXTENTS_FOR_WIDTH
    if device.has_wide_classes and is_many and operands <= _MOST_OPERANDS_WIDENED:
        wide = family_of(arrays, wide_extents)[0]
        return _with_sound_path(request, key[:operands], wide[:operands], device), wide
    return request, key


@PLANS.memoize(1000)
def _in_haste(request: Request) -> Request:
    return replace(request, strategy=replace(request.strategy, is_hasty=True))


@PLANS.memoize(3000)
def _with_sound_path(request: Request, usual: Key, wide: Key, device: "Device") -> Request:
    """It names the path for the usual classes, if that for the wide ones is much slower there."""
    from tensoralg.engines.device import rates_for
    from tensoralg.planning.paths.cost import path_cost
    from tensoralg.planning.paths.exact import Subsets
    from tensoralg.planning.paths.network import positional

    strategy = request.strategy
    if strategy.steps is not None or strategy.optimizer is not None:
        return request
    network, wide_network = _network(request, usual), _network(request, wide)
    if network is None or wide_network is None:
        return request
    rates = rates_for(device, request.options, usual[0][0])
    least, best = Subsets(network).fastest(rates)
    shared = path_cost(network, Subsets(wide_network).fastest(rates)[1], rates).seconds
    if shared <= _WORTH_ANOTHER_PATH * least:
        return request
    return replace(request, strategy=replace(strategy, steps=(*positional(best, len(usual)),)))


def _network(request: Request, key: Key) -> "Network | None":
    """That of the typical member. None if it has no path, or its extents do not fit."""
    from tensoralg.planning.problems import build_problem
    from tensoralg.planning.trees import network_of

    layouts = [Layout.dense(tuple(shape), dtype) for dtype, _, *shape in key]
    try:
        step = build_problem(request, layouts, None).step
    except (ValueError, TypeError, MemoryError):  # the call itself names the real extents
        return None
    return network_of(step) if step.inputs and request.operation.distributes else None
