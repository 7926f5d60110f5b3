"""The path of a call on tensors: as in ``dispatch``, with PyTorch's own state in the key."""

from collections.abc import Hashable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch.autograd import forward_ad

from tensoralg import settings
from tensoralg.api.dispatch import Recipe, fixed_recipe, request_of
from tensoralg.api.foreign.pairs import Pair
from tensoralg.api.foreign.pytorch.autograd import Contract, Derivatives, Einsum, TransformedEinsum
from tensoralg.api.foreign.pytorch.native import native_runner
from tensoralg.api.foreign.pytorch.runners import tensor_runner
from tensoralg.api.foreign.pytorch.tensors import (
    as_tensors,
    autocast,
    is_wrapper,
    refuse_derivatives,
)
from tensoralg.api.foreign.pytorch.training import plan_training
from tensoralg.arrays.protocols import Array, Runner
from tensoralg.arrays.pytorch import TORCH_HOST, diagonal_view, numpy_dtype
from tensoralg.caching import BoundedCache, memoize
from tensoralg.planning.expressions import bind_shapes
from tensoralg.planning.problems import build_problem, view_layout
from tensoralg.planning.programs import Program
from tensoralg.planning.requests import EINSUM, Layout, Request

_LAYOUTS_REMEMBERED = 16  # for each pair and each gradient of one bound call

_scoped = settings.scoped.get
_records_gradients = torch.is_grad_enabled
_autocasts = torch._C._is_any_autocast_enabled
_transforms = torch._C._are_functorch_transforms_active
_traces = torch._C._is_tracing
_dispatch_modes = torch._C._len_torch_dispatch_stack


def call(
    recipe: Recipe,
    operands: Sequence[Any],
    out: Any,
    scalars: tuple[Any, ...],
    runners: BoundedCache[Runner],
) -> Any:
    try:
        runner = runners[_key(recipe, operands, out)]
    except (KeyError, AttributeError, TypeError, RuntimeError):
        pass
    else:
        return runner(operands, out, scalars)
    if _traces() or torch._C._get_dispatch_mode(torch._C._TorchDispatchModeKey.PROXY) is not None:
        raise RuntimeError(
            "torch.jit.trace and make_fx cannot record tensoralg's calls; "
            "use torch.compile or torch.export"
        )
    request = request_of(
        tuple([numpy_dtype(item) if type(item) is torch.dtype else item for item in recipe])
    )
    tensors = as_tensors(operands, out, request.options.device)
    if _transforms() or any(map(is_wrapper, tensors)):
        return _transformed(request, tensors, out)
    key = _key(recipe, tensors, out)
    if _dispatch_modes():  # the next mode might be make_fx's, so the lookup above must miss
        key = (key,)
    runner = runners.get(key) or runners.store(key, _bind(request, tensors, out))
    return runner(tensors, out, scalars)


def contractor(request: Request) -> Contract:
    recipe, runners = fixed_recipe(request), BoundedCache[Runner](_LAYOUTS_REMEMBERED)
    return lambda tensors: call(recipe, tensors, None, (), runners)


def _key(recipe: Recipe, operands: Sequence[Any], out: Any) -> Hashable:
    key: tuple[Any, ...] = (
        recipe,
        _scoped(),
        out is None,
        _records_gradients(),
        _autocasts(),
        _transforms(),
        _traces() or _dispatch_modes() > 0,
        forward_ad._current_level,
    )
    for x in operands if out is None else (*operands, out):
        key += (
            type(x),
            x.shape,
            x.stride(),
            x.dtype,
            x.device,
            x.requires_grad,
            x.is_conj(),
            x.is_neg(),
            not x.data_ptr(),
        )
    return key


def _bind(request: Request, tensors: Sequence[Array], out: Array | None) -> Runner:
    layouts = [TORCH_HOST.layout(tensor) for tensor in tensors]
    request.check_expected(layouts)
    if out is None and view_layout(request, layouts) is not None:
        return view_runner(request, layouts[0])
    if out is not None or request.operation != EINSUM:
        return _runner_without_gradients(request, tensors, out)
    if _is_autocast(request, tensors):
        return _autocasting_runner(request)
    return _differentiable_runner(request, tensors, layouts)


def view_runner(request: Request, layout: Layout) -> Runner:
    expression = bind_shapes(request.subscripts, [layout.shape])
    modes, wanted = expression.inputs[0], expression.output
    if len(modes) > len(wanted):
        return lambda tensors, out, scalars: diagonal_view(tensors[0], modes, wanted)
    axes = tuple(map(modes.index, wanted))
    return lambda tensors, out, scalars: tensors[0].permute(axes)


def _runner_without_gradients(
    request: Request, tensors: Sequence[Array], out: Array | None
) -> Runner:
    refuse_derivatives(tensors, out)
    run = tensor_runner(request, tensors, out)
    may_have_tangents = forward_ad._current_level >= 0  # the key does not show them

    def run_checked(tensors: Sequence[Array], out: Array | None, scalars: tuple[Any, ...]) -> Array:
        if may_have_tangents:
            refuse_derivatives(tensors, out)
        result = run(tensors, out, scalars)
        if out is not None:
            torch.autograd.graph.increment_version(out)
        return result

    return run_checked


def _is_autocast(request: Request, tensors: Sequence[Array]) -> bool:
    return _autocasts() and request.dtype is None and len(tensors) > 1


def _autocasting_runner(request: Request) -> Runner:
    """The dtype is named in the inner call, so that this is not cast again."""
    contracts: dict[tuple[Any, ...], Contract] = {}

    def run(tensors: Sequence[Array], out: None, scalars: tuple[Any, ...]) -> Array:
        tensors = autocast(tensors)
        key = tuple([tensor.dtype for tensor in tensors])
        if key not in contracts:
            dtype = np.result_type(*map(numpy_dtype, key))
            contracts[key] = contractor(replace(request, dtype=dtype, expects=None))
        return contracts[key](tensors)

    return run


def _differentiable_runner(
    request: Request, tensors: Sequence[Array], layouts: Sequence[Layout]
) -> Runner:
    needed = [_records_gradients() and tensor.requires_grad for tensor in tensors]
    recorded = any(needed) or forward_ad._current_level >= 0
    if not recorded and len(tensors) > 2:
        return tensor_runner(request, tensors, None)
    problem = build_problem(request, layouts, None)
    if native := native_runner(problem, tensors, recorded):
        return native
    if not recorded or problem.step.output.dtype.kind in "biu":
        return tensor_runner(request, tensors, None)
    training = plan_training(problem, layouts, needed, tensors[0].is_cuda)
    if tensors[0].is_cuda and training.programs:
        _compile_together(training.programs, tensors[0].get_device())
    if training.pairs:
        return _pairwise_runner(training.pairs)
    run = tensor_runner(request, tensors, None)
    derivatives, apply = Derivatives(problem, layouts, contractor), Einsum.apply
    return lambda tensors, out, scalars: apply(derivatives, run, *tensors)


def _compile_together(programs: Sequence[Program], device: int) -> None:
    """Left to their first calls, the kernels of both passes would compile one after another."""
    from tensoralg.engines.cuda.devices import hardware_of
    from tensoralg.engines.cuda.loading import compile_ahead

    compile_ahead(programs, hardware_of(device).architecture)


def _pairwise_runner(pairs: Sequence[Pair]) -> Runner:
    """Each pair is a node of its own, so autograd keeps the intermediates."""
    steps = [(*pair.members, contractor(pair.request)) for pair in pairs]

    def run(tensors: Sequence[Array], out: None, scalars: tuple[Any, ...]) -> Array:
        slots = list(tensors)
        for first, second, contract in steps:
            slots.append(contract((slots[first], slots[second])))
            slots[first] = slots[second] = None
        return slots[-1]

    return run


def _transformed(request: Request, tensors: Sequence[Array], out: Array | None) -> Array:
    """Inside ``torch.func``, tensors are wrappers, which PyTorch opens for an autograd function."""
    if out is not None or request.operation != EINSUM:
        raise RuntimeError("inside torch.func, only einsum and tensordot work, and without out=")
    layouts = [TORCH_HOST.layout(tensor) for tensor in tensors]
    request.check_expected(layouts)
    if view_layout(request, layouts) is not None:
        return view_runner(request, layouts[0])(tensors, None, ())
    if _is_autocast(request, tensors):
        return _autocasting_runner(request)(tensors, None, ())
    return TransformedEinsum.apply(derivatives_of(request, tuple(layouts)), None, *tensors)


@memoize(256)
def derivatives_of(request: Request, layouts: tuple[Layout, ...]) -> Derivatives:
    return Derivatives(build_problem(request, layouts, None), layouts, contractor)
