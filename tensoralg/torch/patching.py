"""``patch_torch``, and the functions that it puts beneath ``torch.einsum`` and ``torch.tensordot``.

Those two end in ``torch._VF``, after they have read their arguments and asked any subclass. So a
patch there reaches them under any name, and unlike a mode it costs other operators nothing.
"""

import contextlib
import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import opt_einsum
import torch
import torch.backends.opt_einsum as path_search

from tensoralg.arrays.protocols import Array
from tensoralg.interop.pytorch.tensors import is_checkpointed
from tensoralg.locks import fork_safe_lock
from tensoralg.torch.calls import contract, tensordot_by
from tensoralg.torch.functions import einsum, tensordot
from tensoralg.torch.routes import Keywords
from tensoralg.torch.stock import pytorch_einsum, pytorch_tensordot

_lock = fork_safe_lock()
# The compiler may read this file as a user's code, or run it on stand-in tensors.
_is_compiling = torch.compiler.is_dynamo_compiling
_tracing_context = torch._guards.TracingContext.try_get


class _State:
    """Blocks of different threads may end in any order. The last one to end undoes the patch."""

    blocks = 0
    undo = contextlib.ExitStack()
    strategy: Any = None  # of the path search that PyTorch would have made, if any


@contextlib.contextmanager
def patch_torch() -> Iterator[None]:
    """Run `torch.einsum` and `torch.tensordot` on tensoralg, in all threads, inside the block.

    It reaches functions that were imported by name before it, and costs other operators nothing.
    `torch.backends.opt_einsum.enabled` reads False inside the block.

    Examples:
        >>> with patch_torch():
        ...     torch.einsum("ij,jk,k->i", torch.ones(2, 3), torch.ones(3, 4), torch.ones(4))
        tensor([12., 12.])
    """
    with _lock:
        if not _State.blocks:
            _patch(_State.undo)
        _State.blocks += 1
    try:
        yield
    finally:
        with _lock:
            _State.blocks -= 1
            if not _State.blocks:
                _State.undo.close()


def _patch(undo: contextlib.ExitStack) -> None:
    # PyTorch would search for a path on every call, and only then reach us.
    _State.strategy = path_search.strategy if path_search.enabled else None
    undo.enter_context(path_search.flags(enabled=False))
    # The compiler's cache must not hand our operators to a process that has no patch.
    config = torch.compiler.config
    undo.callback(setattr, config, "cache_key_tag", config.cache_key_tag)
    config.cache_key_tag += "tensoralg"
    for name, function in ("einsum", _einsum), ("tensordot", _tensordot):
        setattr(torch._VF, name, function)
        undo.callback(delattr, torch._VF, name)


def _einsum(equation: str, operands: Sequence[Any], path: list[int] | None = None) -> Array:
    if _is_compiling():
        return einsum(equation, operands)
    result = _contract(equation, operands, ()) if type(equation) is str else None
    if result is not None:
        return result
    if len(operands) > 2 and path is None and _State.strategy is not None:
        steps, _ = opt_einsum.contract_path(equation, *operands, optimize=_State.strategy)
        path = [*itertools.chain.from_iterable(steps)]
    return pytorch_einsum(equation, operands, path=path)


def _tensordot(a: Array, b: Array, first: Any, second: Any, out: Array | None = None) -> Array:
    if out is not None:
        return pytorch_tensordot(a, b, first, second, out=out)
    if _is_compiling():
        return tensordot(a, b, (first, second))
    return tensordot_by(_contract, a, b, first, second, ())


def _contract(equation: str, operands: Sequence[Any], keywords: Keywords) -> Array | None:
    if _tracing_context() is None:
        return None if is_checkpointed() else contract(equation, operands, keywords)
    from tensoralg.torch import compiled

    return compiled.contract(equation, operands, keywords)


torch.jit._builtins._register_builtin(_tensordot, "aten::tensordot")  # for TorchScript
