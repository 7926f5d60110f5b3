"""Registers each library by the type of its arrays. Its module loads with the first of them."""

import sys
from collections.abc import Sequence
from typing import Any

from tensoralg.arrays.kinds import (
    Blocked,
    has_own_dispatch,
    is_dask_array,
    is_dlpack_array,
    is_symmray_array,
    is_tensor,
)
from tensoralg.runtime.dispatch import (
    Arguments,
    Handler,
    block_splitters,
    borrowers,
    register,
    register_tracer,
)


def _blocks() -> Handler:
    from tensoralg.blocks.calls import call

    return call


def _split_blocks(*arguments: Any) -> list[Any]:
    from tensoralg.blocks.decompositions import factorize

    return factorize(*arguments)


def _symmray() -> Handler:
    from tensoralg.interop.symmray_arrays import call

    return call


def _dask() -> Handler:
    from tensoralg.interop.dask_arrays import call

    return call


def _pytorch() -> Handler:
    from tensoralg.interop.pytorch.calls import call

    return call


def _dlpack() -> Handler:
    from tensoralg.interop.dlpack import call

    return call


def _decomposed_through_dlpack(arguments: Arguments, a: Any) -> list[Any]:
    from tensoralg.interop.dlpack import decompose

    if is_tensor(a) and (compiler := sys.modules["torch"].compiler).is_compiling():
        return compiler.disable(decompose)(arguments, a)
    return decompose(arguments, a)


def _traced_by_pytorch(arguments: Any, operands: Sequence[Any], out: Any, scalars: Any) -> Any:
    import torch

    if not torch.compiler.is_compiling():
        return None
    from tensoralg.interop.pytorch import compiled

    return (
        compiled.call(arguments, operands, out, scalars) if compiled.is_traced(operands) else None
    )


register(lambda value: isinstance(value, Blocked), _blocks)
register(is_symmray_array, _symmray)
register(is_dask_array, _dask)
register(is_tensor, _pytorch)
register(lambda value: is_dlpack_array(value) and not has_own_dispatch(value), _dlpack)
register_tracer(_traced_by_pytorch)
borrowers.append(_decomposed_through_dlpack)
block_splitters.append(_split_blocks)
