"""Turns a request and the layouts of its arrays into a function that runs it.

A view or a small call needs no plan. Most others take the plan of their family, and the rest are
planned alone.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tensoralg.arrays.protocols import Library, Runner
from tensoralg.engines.cpu import numpy_einsum
from tensoralg.planning.dtypes import is_number
from tensoralg.planning.expressions import bind_shapes
from tensoralg.planning.problems import NUMPY_CASTS_VIEWS, view_layout
from tensoralg.planning.requests import Layout, Request
from tensoralg.runtime.byte_order import native_call
from tensoralg.runtime.devices import device_of
from tensoralg.runtime.members import Member
from tensoralg.runtime.memory import guarding
from tensoralg.runtime.overlaps import guarding_operands
from tensoralg.runtime.small_calls import chooser_for, giving_array

# What a bound call holds of host memory for each operand, from ``benchmarks/soak.py``.
SMALL_BYTES, _MEMBER_BYTES, _ALONE_BYTES = 300, 3000, 20_000


class Bound(NamedTuple):
    run: Runner
    nbytes: int


class BoundMember(Bound):
    """One of a family, which is quick to bind again."""

    __slots__ = ()


def bind(
    request: Request,
    library: Library,
    layouts: Sequence[Layout],
    out: Layout | None,
    wakes_blas: bool = True,
) -> Bound:
    """A library with threads of its own forbids `wakes_blas`, as BLAS's would spin beside them."""
    request.check_expected(layouts)
    runner = _view(request, library, layouts, out) if len(layouts) == 1 else None
    if runner is None and not library.on_gpu:
        arrays = layouts if out is None else [*layouts, out]
        forms = [item for x in arrays for item in (len(x.shape), x.dtype)]
        if out is None or 0 not in out.strides:
            runner = chooser_for(request, out is not None, wakes_blas, *forms)(*arrays)
        if runner is None and (native := native_call(request, layouts, out)) is not None:
            inner, nbytes = bind(native.request, library, native.layouts, out)
            return Bound(lambda x, out, scalars: inner(native.convert(x), out, scalars), nbytes)
    if runner is not None:
        return Bound(runner, SMALL_BYTES * (len(layouts) + 1))
    bound, in_place, scalar_dtype = _planned(request, library, layouts, out)
    if out is not None:
        runner = guarding_operands(
            bound.run,
            lambda x: _planned(request, library, x, out)[0].run,
            in_place,
            library,
            layouts,
            out,
        )
    elif scalar_dtype is not None and not (request.gives_scalar or library.on_gpu):
        runner = giving_array(bound.run, scalar_dtype)
    return bound if runner is None else type(bound)(runner, bound.nbytes)


def _planned(
    request: Request, library: Library, layouts: Sequence[Layout], out: Layout | None
) -> tuple[Bound, Sequence[int], np.dtype | None]:
    """The call, and then what a `Family` says of it."""
    member = Member(request, library, layouts, out, device_of(library))
    if (found := member.bound()) is None:
        from tensoralg.runtime.lone_calls import planned_alone

        runner, in_place, scalar_dtype = planned_alone(request, library, layouts, out)
        return Bound(runner, _ALONE_BYTES * len(layouts)), in_place, scalar_dtype
    runner, family, table_bytes, peak_bytes, result_bytes = found
    runner = guarding(runner, peak_bytes, result_bytes, member)
    return (
        BoundMember(runner, table_bytes + _MEMBER_BYTES * len(layouts)),
        family.in_place,
        family.scalar_dtype,
    )


def _view(
    request: Request, library: Library, layouts: Sequence[Layout], out: Layout | None
) -> Runner | None:
    """For a transpose or diagonal. A NumPy that casts those also copies ones of text or dates."""
    if not request.may_view:
        return None
    view = None if out is not None else view_layout(request, layouts)
    named = (layouts[0].dtype, request.dtype, None if out is None else out.dtype)
    has_no_route = not all(x is None or x.kind == "O" or is_number(x) for x in named)
    if not library.on_gpu and (view is not None or (NUMPY_CASTS_VIEWS and has_no_route)):
        expression = bind_shapes(request.subscripts, [layouts[0].shape])
        if (runner := numpy_einsum.one_operand_runner(request, expression)) is not None:
            return runner
    if view is None:
        return None
    viewer = library.viewer(layouts[0], view)
    return lambda operands, out, scalars: viewer(operands[0])
