"""``einsum`` and ``tensordot``, which read their arguments as PyTorch does.

``torch.compile`` traces this file. A form that is not known here goes to PyTorch as it came.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.overrides import has_torch_function
from torch.utils._device import DeviceContext

from tensoralg.arrays.protocols import Array
from tensoralg.torch.calls import PLAIN_TYPES, contract, tensordot_by
from tensoralg.torch.equations import from_lists
from tensoralg.torch.stock import pytorch_einsum

_LISTS = (list, tuple)
_is_compiling = torch.compiler.is_dynamo_compiling


def einsum(*arguments: Any, **options: Any) -> Array:
    """Evaluate an Einstein sum, with the forms, dtypes, errors and settings of `torch.einsum`.

    A call that PyTorch would run as fast, or that tensoralg cannot run, is left to PyTorch.
    `optimize` and any of `tensoralg.options` may be given as keywords.

    Examples:
        >>> x = torch.ones(2, 3, requires_grad=True)
        >>> einsum("...i,ij,j->", x, torch.ones(3, 4), torch.ones(4)).backward()
        >>> x.grad[0]
        tensor([4., 4., 4.])
    """
    if len(arguments) > 1 and type(arguments[0]) is str:
        equation, operands = arguments[0], arguments[1:]
        if len(operands) == 1 and isinstance(operands[0], _LISTS):
            operands = tuple(operands[0])
    else:
        equation, operands = from_lists(arguments)
    if not operands:
        return torch.einsum(*arguments)
    if has_torch_function(operands):
        return _overridden(einsum, torch.einsum, operands, arguments, {}, options)
    keywords = _frozen(tuple(options.items())) if options else ()
    if _is_compiling():
        from tensoralg.torch.compiled import einsum_in_graph

        return einsum_in_graph(equation, keywords, *operands)
    result = contract(equation, operands, keywords)
    if result is not None:
        return result
    return pytorch_einsum(equation, operands) if len(operands) < 3 else torch.einsum(*arguments)


def tensordot(a: Array, b: Array, dims: Any = 2, out: Array | None = None, **options: Any) -> Array:
    """Sum products over the given axes, as `torch.tensordot` does. Options are as for `einsum`.

    Examples:
        >>> tensordot(torch.ones(2, 3), torch.ones(2), dims=([0], [0]))
        tensor([2., 2., 2.])
    """
    if has_torch_function((a, b)):
        given = {"dims": dims, "out": out}
        return _overridden(tensordot, torch.tensordot, (a, b), (a, b), given, options)
    if out is None and type(dims) in _LISTS:
        first, second = dims
    elif out is None and type(dims) is int and 0 <= dims <= min(a.dim(), b.dim()):
        first, second = tuple(range(-dims, 0)), tuple(range(dims))
    else:
        return torch.tensordot(a, b, dims, out)
    keywords = _frozen(tuple(options.items())) if options else ()
    if _is_compiling():
        from tensoralg.torch.compiled import tensordot_in_graph

        return tensordot_in_graph(a, b, first, second, keywords)
    return tensordot_by(contract, a, b, first, second, keywords)


def _frozen(value: Any) -> tuple[Any, ...]:
    """Lists, as in a path, become tuples, which can be in a key."""
    return tuple([_frozen(item) if isinstance(item, _LISTS) else item for item in value])


def _overridden(
    ours: Callable[..., Array],
    theirs: Callable[..., Array],
    operands: Sequence[Any],
    arguments: Sequence[Any],
    keywords: dict[str, Any],
    options: dict[str, Any],
) -> Array:
    """Subclasses and modes know PyTorch's function. A default device is a mode that we can skip."""
    if _is_compiling() or not PLAIN_TYPES.issuperset(map(type, operands)):
        return theirs(*arguments, **keywords)
    modes = map(torch._C._get_function_stack_at, range(torch._C._len_torch_function_stack()))
    if any(type(mode) is not DeviceContext for mode in modes):
        return theirs(*arguments, **keywords)
    with torch._C.DisableTorchFunction():
        return ours(*arguments, **keywords, **options)


def _scripted_tensordot(
    a: torch.Tensor,
    b: torch.Tensor,
    dims: int | tuple[list[int], list[int]] = 2,
    out: torch.Tensor | None = None,
) -> torch.Tensor:
    if isinstance(dims, int):  # TorchScript chooses an overload in each branch
        return torch.tensordot(a, b, dims, out)
    return torch.tensordot(a, b, dims, out)


# TorchScript cannot call Python, so a scripted function gets PyTorch's.
torch.jit._builtins._register_builtin(einsum, "aten::einsum")
tensordot.__prepare_scriptable__ = lambda: _scripted_tensordot  # type: ignore[attr-defined]
