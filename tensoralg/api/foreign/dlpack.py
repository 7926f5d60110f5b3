"""JAX arrays and others that speak DLPack: borrowed as NumPy or CuPy arrays, and handed back."""

import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from tensoralg.api.dispatch import Recipe, dispatch
from tensoralg.api.operands import is_device_array, is_dlpack_array, is_tensor, require_gpu_packages
from tensoralg.arrays.protocols import Array, Runner
from tensoralg.caching import BoundedCache


def call(
    recipe: Recipe,
    operands: Sequence[Any],
    out: Any,
    scalars: tuple[Any, ...],
    runners: BoundedCache[Runner],
) -> Any:
    if _is_jax(out):
        raise TypeError("out cannot be a JAX array, since those never change")
    arrays = [borrowed(operand) for operand in operands]
    result = dispatch(recipe, arrays, borrowed(out), scalars, runners)
    if out is not None:
        _finish(result)
        return out
    return returned(result, next(filter(is_dlpack_array, operands)))


def _finish(result: Array) -> None:
    """A lender cannot know that our stream still uses its memory, and might reuse it."""
    if is_device_array(result):
        with result.device:
            sys.modules["cupy"].cuda.get_current_stream().synchronize()


def _is_jax(value: Any) -> bool:
    jax = sys.modules.get("jax")
    return jax is not None and isinstance(value, jax.Array)


def borrowed(value: Any) -> Any:
    """A NumPy or CuPy view of another library's array. Any other value is left as it is."""
    if not is_dlpack_array(value):
        return value
    if _is_jax(value) and isinstance(value, sys.modules["jax"].core.Tracer):
        raise TypeError(
            "tensoralg runs eagerly, and cannot take the tracers of jax.jit, jax.grad or "
            "jax.vmap; use jax.numpy.einsum there, or call tensoralg through jax.pure_callback"
        )
    if is_tensor(value):
        from tensoralg.api.foreign.pytorch.tensors import refuse_derivatives

        refuse_derivatives([value], None)
        value = value.detach().resolve_conj().resolve_neg()
    if is_device_array(value):
        require_gpu_packages()
        return sys.modules["cupy"].from_dlpack(value)
    # NumPy's DLPack has no bfloat16, and JAX's does not gather an array from several devices.
    return np.asarray(value) if _is_jax(value) else np.from_dlpack(value)


def returned(result: Array, model: Any) -> Any:
    """The result in the type of `model`, if its library says how to make one."""
    if not is_device_array(result):
        result = np.asarray(result)
        if _is_jax(model):
            (device, *others) = model.devices()
            is_placed = model.committed and not others
            return sys.modules["jax"].device_put(result, device if is_placed else None)
    elif not result.flags.c_contiguous:
        result = result.copy(order="C")  # not every library takes other strides
    _finish(result)
    if hasattr(model, "__array_namespace__"):
        library = model.__array_namespace__()
    else:
        library = sys.modules.get(type(model).__module__.partition(".")[0])
    return library.from_dlpack(result) if hasattr(library, "from_dlpack") else result
