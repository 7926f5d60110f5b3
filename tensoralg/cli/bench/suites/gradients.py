"""Forward plus backward on PyTorch tensors. The family "forward" is small calls alone."""

import dataclasses
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import opt_einsum

import tensoralg as ta
from tensoralg.cli.bench import checking, model, workloads
from tensoralg.cli.bench.devices import Device
from tensoralg.cli.bench.model import OURS, REFERENCE, Case, Contender, Prepared, SkipError, Suite
from tensoralg.cli.bench.suites.einsum import to_torch, torch_einsum, torch_prepared

_FORWARD = "forward"


def _cases(device: str) -> list[Case]:
    floating = [case for case in workloads.shipped(device) if np.dtype(case.dtype).kind in "fc"]
    small = [case for case in floating if case.family == "small"]
    return [case for case in floating if case.family in ("ml", "batched")] + [
        dataclasses.replace(case, family=_FORWARD) for case in small
    ]


def _operands(case: Case, device: Device) -> list[Any]:
    """The operands, and then the gradient of the result."""
    if np.dtype(case.dtype).kind not in "fc":
        raise SkipError("only floating types have gradients")
    shape = case.expression.shape(case.expression.output)
    return [
        *model.einsum_operands(case, device),
        device.random(shape, case.dtype, len(case.shapes)),
    ]


def _differentiate(bind: Any, case: Case, operands: list[Any], device: Device) -> Prepared:
    import torch

    *tensors, seed = to_torch(operands)
    if case.family == _FORWARD:
        return torch_prepared(bind(case, tensors), device)
    forward = bind(case, [tensor.requires_grad_() for tensor in tensors])

    def step() -> tuple[Any, ...]:
        result = forward()
        return result, *torch.autograd.grad(result, tensors, seed)

    return torch_prepared(step, device)


def _bind_tensoralg(case: Case, tensors: list[Any]) -> Callable[[], Any]:
    return partial(ta.einsum, case.subscripts, *tensors)


def _bind_reference(case: Case, tensors: list[Any]) -> Callable[[], Any]:
    return partial(opt_einsum.contract, case.subscripts, *tensors)


def _reference(case: Case, operands: list[Any], device: Device) -> Prepared:
    return _differentiate(_bind_reference, case, checking.widened(operands), device)


def _work(case: Case) -> tuple[float, float]:
    """Each product of the forward pass has two in the backward pass."""
    flops, size = model.einsum_work(case)
    return (flops, size) if case.family == _FORWARD else (3 * flops, 3 * size)


SUITE = Suite(
    _cases,
    {
        OURS: Contender(partial(_differentiate, _bind_tensoralg), ("torch",), warms_up=True),
        REFERENCE: Contender(_reference, ("torch",)),
        "torch": Contender(partial(_differentiate, torch_einsum), ("torch",), warms_up=True),
    },
    _operands,
    _work,
)
