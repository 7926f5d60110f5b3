"""A contraction as XLA's own products, and the path that they follow."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, cast

import jax
import jax.numpy as jnp
import opt_einsum

from tensoralg.engines.device import Device
from tensoralg.jax.contractions import Contraction, Layouts, layouts_of, remembered
from tensoralg.jax.devices import planning_device
from tensoralg.jax.products import arranged_product
from tensoralg.planning.graphs import Graph
from tensoralg.planning.pairs import split_into_pairs
from tensoralg.planning.paths.cost import path_cost
from tensoralg.planning.paths.network import Network, Path, positional
from tensoralg.planning.paths.search import MOST_SMALL
from tensoralg.planning.paths.strategy import Strategy
from tensoralg.planning.requests import Request

_JAX_SEARCH = Strategy(optimizer=opt_einsum.paths.auto)
# Paths closer than this differ mostly in XLA's transposes, so a change would be a gamble.
_LEAST_GAIN = 1.1


def with_dots(
    contraction: Contraction, operands: Sequence[jax.Array], device: Device | None = None
) -> jax.Array:
    """`device` is the one whose rates choose the path."""
    if device is not None and not device.on_gpu and len(operands) == 2:
        product = arranged_product(contraction, operands)
        if product is not None:
            return product
    path: Any = contraction.request.strategy.steps or "auto"
    if len(operands) > 2 and all(type(size) is int for x in operands for size in x.shape):
        pairs = pairs_of(contraction, layouts_of(operands), device or planning_device())
        path = positional(_path(pairs), len(operands))
    return jnp.einsum(
        contraction.text,
        *operands,
        optimize=path,
        precision=contraction.precision,
        preferred_element_type=contraction.dtype,
    )


@remembered
def pairs_of(contraction: Contraction, layouts: Layouts, device: Device) -> Graph[Request]:
    """Along our path, or for a few operands along JAX's if that is about as good."""
    problem, request = contraction.problem(layouts), contraction.request
    shapes, expression = [layout.shape for layout in layouts], problem.expression
    rates = device.router(request.options).rates(problem.step.formula.dtype)
    ours = split_into_pairs(problem, shapes, rates)
    if request.strategy.steps or problem.is_empty or not 2 < len(layouts) <= MOST_SMALL:
        return ours
    searched = replace(problem, request=replace(request, strategy=_JAX_SEARCH))
    theirs = split_into_pairs(searched, shapes, rates)
    network = Network(tuple(expression.full_modes(shapes)), expression.output, expression.extents)
    own, other = (path_cost(network, _path(x), rates).seconds for x in (ours, theirs))
    return ours if _LEAST_GAIN * own < other else theirs


def _path(pairs: Graph[Request]) -> Path:
    return cast(Path, tuple([node.sources for node in pairs.nodes]))
