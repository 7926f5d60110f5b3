"""symmray's arrays. Bosonic ones in blocks are contracted here, and symmray gets all others."""

import numbers
from collections.abc import Sequence
from typing import Any

import symmray
from opt_einsum import get_symbol

from tensoralg.api.tensordot import TensordotArguments
from tensoralg.arrays.kinds import is_plain, is_symmray_array, type_name
from tensoralg.blocks import calls
from tensoralg.blocks.caches import cached
from tensoralg.blocks.contractions import Form, form_of
from tensoralg.blocks.reading import buffer_of, read_blocks, read_structure
from tensoralg.blocks.structures import held_bytes
from tensoralg.blocks.tensor import BlockTensor, from_parts
from tensoralg.planning.dtypes import FLOAT64
from tensoralg.runtime.dispatch import request_of


def call(arguments: Any, operands: Sequence[Any], out: Any, scalars: Any) -> Any:
    arrays = [x for x in operands if is_symmray_array(x)]
    for position, operand in enumerate(operands):
        is_number = isinstance(operand, numbers.Number) or getattr(operand, "ndim", None) == 0
        if arrays and not (is_symmray_array(operand) or is_number):
            first = next(n for n, x in enumerate(operands) if is_symmray_array(x))
            raise TypeError(
                f"operand {first} is a {type_name(arrays[0])}, which has charges, "
                f"but operand {position} is a {type_name(operand)}, which has none"
            )
    if out is not None:
        raise TypeError("out cannot be used with symmray's arrays")
    request = request_of(arguments)
    ranks = tuple([getattr(x, "ndim", 0) for x in operands])
    form = form_of(request, ranks, (request.dtype or FLOAT64,) * len(operands))
    if not (all(map(_is_ours, arrays)) and _conserves_charge(form, operands, arrays)):
        if request.dtype is not None:
            raise TypeError(f"symmray contracts this {type_name(arrays[0])}, and takes no dtype")
        return _in_symmray(arguments, form, operands)
    tensors = [_as_block_tensor(x) if is_symmray_array(x) else x for x in operands]
    result = calls.call(arguments, tensors, None, ())
    if not isinstance(result, BlockTensor):
        return result[()]
    blocks, indices = dict(result.blocks), []
    used = [*map(set, zip(*blocks))] or [set()] * result.ndim
    for mode, charges in zip(form.expression.output, used):
        [(position, axis)] = form.uses[mode]
        index = operands[position].indices[axis]
        unused = index.chargemap.keys() - charges  # which symmray drops from a product
        indices.append(index.drop_charges(unused) if unused and len(arrays) > 1 else index)
    charge = arrays[0].symmetry.combine(*[x.charge for x in arrays])
    return arrays[0].new_with(indices=tuple(indices), charge=charge, blocks=blocks)


def _is_ours(array: Any) -> bool:
    """Flat and packed arrays, and blocks of other libraries, are not."""
    return (
        isinstance(array, symmray.AbelianArray)
        and array.label is None
        and bool(array.blocks)
        and all(map(is_plain, set(map(type, array.blocks.values()))))
    )


def _conserves_charge(form: Form, operands: Sequence[Any], arrays: Sequence[Any]) -> bool:
    """Whether each label is one open leg, or joins two legs of opposite directions."""
    for mode, uses in enumerate(form.uses):
        duals = sorted([operands[position].indices[axis].dual for position, axis in uses])
        if len(duals) != 1 if mode in form.expression.output else duals != [False, True]:
            return False
    return all(x.symmetry == arrays[0].symmetry for x in arrays)


def _as_block_tensor(array: Any) -> BlockTensor:
    names, shapes, blocks = read_blocks(array.blocks)
    axes = [index.chargemap for index in array.indices]

    def make() -> tuple[Any, int]:
        structure, order = read_structure(names, shapes, axes)
        return (structure, order), 5 * held_bytes([structure])

    structure, order = cached((call, names, shapes, *[tuple(x.items()) for x in axes]), make)
    return from_parts(structure, buffer_of(names, blocks, order, None))


def _in_symmray(arguments: Any, form: Form, operands: Sequence[Any]) -> Any:
    if isinstance(arguments, TensordotArguments):
        return symmray.tensordot(*operands, arguments.axes)
    terms = *form.expression.inputs, form.expression.output
    *inputs, output = ("".join(map(get_symbol, modes)) for modes in terms)
    return symmray.einsum(f"{','.join(inputs)}->{output}", *operands)
