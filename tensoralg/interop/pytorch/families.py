"""Makes each decision about a call on tensors once, for its family of shapes."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from tensoralg.arrays.protocols import Array
from tensoralg.caching import PLANS
from tensoralg.engines.cpu.device import CPU
from tensoralg.engines.device import Device
from tensoralg.engines.storage import remembered
from tensoralg.interop.pytorch.runners import gpu_library
from tensoralg.planning.expressions import bind_shapes
from tensoralg.planning.families import family_of
from tensoralg.planning.graphs import Graph
from tensoralg.planning.problems import build_problem
from tensoralg.planning.requests import Layout, Request
from tensoralg.planning.sizes import NoFamilyError, Sizes, for_member
from tensoralg.planning.symbolic import symbolic_layouts
from tensoralg.planning.training import Training, kept_pairs
from tensoralg.planning.trees import MOST_FUSED_INPUTS
from tensoralg.runtime.devices import device_of

_T = TypeVar("_T")

_DECISION_BYTES = 5000  # for each operand


def device_of_tensor(tensor: Array) -> Device:
    return device_of(gpu_library(tensor.get_device())) if tensor.is_cuda else CPU


def for_family(
    decide: Callable[..., _T], request: Request, layouts: Sequence[Layout], *others: Any
) -> _T:
    """``decide(request, layouts, *others)``, for the layouts of the family's typical member.

    So the answer does not depend on which member came first. Long extents that should be equal
    are not compared: binding the member does that.
    """
    family = family_of(layouts)[0]
    key = (decide, request, family, others)
    found = PLANS.get(key)
    if found is None:
        bind_shapes(request.subscripts, [x.shape for x in layouts])  # errors name the real sizes
        typical = _typical(request, family)
        found = [] if typical is None else [decide(request, typical, *others)]
        PLANS.store(key, found, _DECISION_BYTES * len(layouts))
    return found[0] if found else decide(request, layouts, *others)


def _typical(request: Request, family: Any) -> Sequence[Layout] | None:
    """None for a call that is planned alone, as for a caller's own path search or size cap."""
    strategy = request.strategy
    if strategy.optimizer is not None or strategy.size_cap is not None or request.expects:
        return None
    try:
        return for_member(tuple(symbolic_layouts(request, family, False, Sizes())[0]))
    except NoFamilyError:
        return None


def chosen_pairs(
    request: Request,
    layouts: Sequence[Layout],
    needed: tuple[bool, ...],
    device: Device,
    may_round: bool,
) -> Graph[Request] | None:
    """`kept_pairs` plans every gradient in both ways, so its answer is kept on disk."""

    def choose() -> Graph[Request] | None:
        problem, router = build_problem(request, layouts, None), device.router(request.options)
        return kept_pairs(problem, layouts, needed, router, may_round)

    is_priced = 2 < len(layouts) <= MOST_FUSED_INPUTS
    is_plain = request.strategy.optimizer is None and request.options.client is None
    identity = device.identity(request.options) if is_priced and is_plain else None
    return remembered(("pairs", request, layouts, needed, may_round), identity, choose)


def planned_training(
    request: Request,
    layouts: Sequence[Layout],
    needed: tuple[bool, ...],
    device: Device | None,
    may_round: bool,
) -> Training:
    """With no device, the einsum stays whole."""
    pairs = None if device is None else chosen_pairs(request, layouts, needed, device, may_round)
    return Training.of(build_problem(request, layouts, None), layouts, needed, pairs)
