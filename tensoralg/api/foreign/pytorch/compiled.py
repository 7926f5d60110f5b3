"""Calls inside ``torch.compile``, which traces `call` and must never trace the planner.

A plain einsum or tensordot becomes one operator of the graph. Any other call ends the graph, runs
as it would outside, and starts another.
"""

import string
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from tensoralg.api.dispatch import Recipe, dispatch, request_of
from tensoralg.api.einsum import einsum, einsum_request
from tensoralg.api.foreign.pytorch.calls import derivatives_of
from tensoralg.api.foreign.pytorch.tensors import autocast, has_plain_memory
from tensoralg.api.tensordot import tensordot_labels, tensordot_request
from tensoralg.arrays.protocols import Array
from tensoralg.arrays.pytorch import TORCH_HOST, numpy_dtype, torch_dtype
from tensoralg.planning import subscripts
from tensoralg.planning.expressions import bind_shapes

_untraced = torch.compiler.disable(dispatch)


def is_traced(operands: Sequence[Any]) -> bool:
    """False for real arrays, which reach here if another thread compiles, or a backend runs us."""
    return torch.compiler.is_dynamo_compiling() or any(
        isinstance(x, torch.Tensor) and not has_plain_memory(x) for x in operands
    )


def call(recipe: Recipe, operands: Sequence[Any], out: Any, *rest: Any) -> Any:
    if out is None and _fits_operator(operands):
        if recipe[0] is einsum_request and type(recipe[1]) is str:
            if recipe[2] is None and recipe[3:] == ("K", "safe"):
                return _einsum(recipe[1], list(autocast(operands)))
        elif recipe[0] is tensordot_request and len(recipe) == 3:
            left, right, output = [
                "".join([string.ascii_letters[label] for label in term])
                for term in tensordot_labels(recipe[1], recipe[2])
            ]
            return _einsum(f"{left},{right}->{output}", list(autocast(operands)))
    return _untraced(recipe, operands, out, *rest)


def _fits_operator(operands: Sequence[Any]) -> bool:
    """One operand may give a view, and three may need their intermediates kept for autograd."""
    if len(operands) < 2 or not all(isinstance(x, torch.Tensor) for x in operands):
        return False
    if any(x.device != operands[0].device for x in operands):
        return False
    if len(operands) == 2:
        return operands[0].ndim + operands[1].ndim <= len(string.ascii_letters)
    return not (torch.is_grad_enabled() and any(x.requires_grad for x in operands))


def _run_einsum(text: str, operands: list[Array]) -> Array:
    return einsum(text, *operands, dtype=_result_dtype(operands), order="C")


def _describe_einsum(text: str, operands: list[Array]) -> Array:
    shape = bind_shapes(subscripts.parse(text), [x.shape for x in operands]).shape
    return operands[0].new_empty(shape, dtype=torch_dtype(_result_dtype(operands)))


def _result_dtype(operands: Sequence[Array]) -> np.dtype:
    return np.result_type(*[numpy_dtype(x.dtype) for x in operands])


def _run_gradient(text: str, position: int, upstream: Array, operands: list[Array]) -> Array:
    layouts = tuple([TORCH_HOST.layout(x) for x in operands])
    derivatives = derivatives_of(request_of((einsum_request, text)), layouts)
    return derivatives.gradient(position, upstream, operands).resolve_conj().contiguous()


def _describe_gradient(text: str, position: int, upstream: Array, operands: list[Array]) -> Array:
    return operands[position].new_empty(operands[position].shape)


def _remember(ctx: Any, inputs: tuple[str, list[Array]], output: Array) -> None:
    ctx.text = inputs[0]
    ctx.save_for_backward(*inputs[1])


def _backward(ctx: Any, upstream: Array) -> tuple[None, list[Array | None]]:
    operands = list(ctx.saved_tensors)
    return None, [
        _gradient(ctx.text, position, upstream, operands) if operand.requires_grad else None
        for position, operand in enumerate(operands)
    ]


_einsum = torch.library.custom_op(
    "tensoralg::einsum",
    _run_einsum,
    mutates_args=(),
    schema="(str text, Tensor[] operands) -> Tensor",
)
_einsum.register_fake(_describe_einsum)
_einsum.register_autograd(_backward, setup_context=_remember)

_gradient = torch.library.custom_op(
    "tensoralg::einsum_gradient",
    _run_gradient,
    mutates_args=(),
    schema="(str text, int position, Tensor upstream, Tensor[] operands) -> Tensor",
)
_gradient.register_fake(_describe_gradient)
