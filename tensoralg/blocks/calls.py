"""The handler of calls with block tensors: build a key, look up the bound call, run it."""

import math
from collections.abc import Callable, Sequence
from typing import Any

from tensoralg import settings
from tensoralg.blocks import copying
from tensoralg.blocks.buffers import Place, device_name, device_of, place_of
from tensoralg.blocks.caches import cached
from tensoralg.blocks.contractions import Program, axes_of_modes, form_of
from tensoralg.blocks.reading import as_array
from tensoralg.blocks.structures import Axis, axis_from, held_bytes
from tensoralg.blocks.tensor import BlockTensor, from_parts
from tensoralg.caching import CALLS
from tensoralg.planning.requests import Request
from tensoralg.runtime.dispatch import request_of

_scoped, _recent = settings.scoped.get, CALLS.recent.get
_Runner = Callable[[Sequence[Any]], Any]


def call(arguments: Any, operands: Sequence[Any], out: Any, scalars: Any) -> Any:
    if out is not None:
        raise TypeError("out cannot be used with block tensors, whose blocks follow from the call")
    try:
        if len(operands) == 2:
            key: Any = (arguments, _scoped(), operands[0]._form, operands[1]._form)
        else:
            key = (arguments, _scoped(), *[x._form for x in operands])
    except AttributeError:  # a dense operand
        return call(arguments, _with_blocks(request_of(arguments), operands), None, ())
    device = key[2][2]
    if device is not None:
        key += (place_of(device),)
    entry = _recent(key)
    if entry is not None:
        CALLS.hits += 1
        return entry[0](operands)
    return cached(key, lambda: _bind(request_of(arguments), operands))(operands)


def _bind(request: Request, operands: Sequence[BlockTensor]) -> tuple[_Runner, int]:
    structures, dtypes, devices = zip(*[x._form for x in operands])
    if request.options.device == "cuda" and None in devices:
        return _through_gpu(request, set(devices) == {None}), held_bytes(structures)
    place = _common_place(devices)
    if place.device is None and request.options.engine == "cutensor":
        raise ValueError("engine 'cutensor' needs blocks on a GPU, or device='cuda'")
    with place.active():
        program = Program(request, structures, dtypes, place)
    run, form, new = program.run, (program.structure, program.dtype, place.device), object.__new__

    def contract(operands: Sequence[BlockTensor]) -> BlockTensor:
        result = new(BlockTensor)
        result._form, result._data = form, run(*[x._data for x in operands])
        return result

    def to_number(operands: Sequence[BlockTensor]) -> Any:
        data = contract(operands)._data
        number = data.reshape(()) if len(data) else place.xp.zeros((), data.dtype)
        return number[()] if request.gives_scalar else number

    chosen = contract if program.structure.axes else to_number

    def on_gpu(operands: Sequence[BlockTensor]) -> Any:
        if place.is_plain():
            return chosen(operands)
        with place.active():
            return chosen(operands)

    return chosen if place.device is None else on_gpu, program.nbytes


def _common_place(devices: Sequence[int | None]) -> Place:
    for position, device in enumerate(devices):
        if device != devices[0]:
            raise TypeError(
                f"operand 0 is on {device_name(devices[0])} but operand {position} is on "
                f"{device_name(device)}; move one of them"
            )
    return place_of(devices[0])


def _through_gpu(request: Request, comes_back: bool) -> _Runner:
    def run(operands: Sequence[BlockTensor]) -> Any:
        moved = [x.to_device("cuda") if x._form[2] is None else x for x in operands]
        result = call(request, moved, None, ())
        if not comes_back:
            return result
        if isinstance(result, BlockTensor):
            return result.to_device("cpu")
        return result.get()[()] if request.gives_scalar else result.get()

    return run


def _with_blocks(request: Request, operands: Sequence[Any]) -> list[BlockTensor]:
    """Dense operands are cut at the keys of their labels. A label with none gets the one key 0."""
    given = [
        x if isinstance(x, BlockTensor) else as_array(f"operand {position}", x)
        for position, x in enumerate(operands)
    ]
    form = form_of(request, tuple([x.ndim for x in given]), tuple([x.dtype for x in given]))
    structures = [x._form[0] if isinstance(x, BlockTensor) else None for x in given]
    axes, labels = axes_of_modes(form, structures), form.expression.labels
    owners = [min(uses, key=lambda use: structures[use[0]] is None)[0] for uses in form.uses]
    device = next(x._form[2] for x in given if isinstance(x, BlockTensor))
    for position, (x, modes) in enumerate(zip(given, form.expression.inputs)):
        if isinstance(x, BlockTensor):
            continue
        own = []
        for mode, size in zip(modes, x.shape):
            axis = axes[mode] = axes[mode] or axis_from({0: size})
            if size != axis.size:
                raise ValueError(
                    f"label {labels[mode]!r} has size {axis.size} in operand {owners[mode]} but "
                    f"size {size} in operand {position}; a dense operand must span all keys of a "
                    "label, in sorted order, and does not broadcast"
                )
            own.append(axis)
        if device is not None and not x.ndim:  # scalars go with any device
            with (place := place_of(device)).active():
                x = place.xp.asarray(x)
        given[position] = _cut(x, tuple(own), request.options.threads)
    return given


def _cut(array: Any, axes: tuple[Axis, ...], threads: int | None) -> BlockTensor:
    place = place_of(device_of(array))

    def make() -> tuple[Any, int]:
        structure = copying.full_structure(axes)
        if math.prod([len(axis.extents) for axis in axes[1:]]) == 1:  # the blocks lie in order
            return (structure, None), held_bytes([structure])
        cut, nbytes = copying.from_dense(structure).bound(array.dtype, place, threads)
        return (structure, cut), nbytes + held_bytes([structure])

    with place.active():
        structure, cut = cached((_cut, axes, array.dtype, place, threads), make)
        flat = place.xp.ascontiguousarray(array).ravel()
        return from_parts(structure, cut(flat) if cut else flat)
