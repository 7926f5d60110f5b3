"""The gradient of an einsum by one operand, which is an einsum of the others."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from tensoralg.arrays.protocols import Array
from tensoralg.arrays.pytorch import diagonal_view, torch_dtype
from tensoralg.planning import dtypes
from tensoralg.planning.problems import Problem
from tensoralg.planning.requests import Layout, Request
from tensoralg.planning.steps import Modes
from tensoralg.planning.subscripts import Subscripts


@dataclass(frozen=True)
class Gradient:
    """`request` takes the result's gradient and the conjugates of the other operands.

    Its result is in the operand's memory order, which saves autograd a copy. It lacks the modes
    that the operand broadcasts, which are summed, and those that no other tensor has.
    """

    request: Request
    modes: Modes
    shape: tuple[int, ...]
    dtype: Any
    axes: tuple[int, ...] | None  # the transpose into the operand's order of axes, if any
    index: tuple[slice | None, ...] | None  # adds the axes that are lacking, if any

    @staticmethod
    def of(problem: Problem, layouts: Sequence[Layout], position: int) -> "Gradient":
        expression, layout = problem.expression, layouts[position]
        modes = expression.inputs[position]
        terms = (expression.output, *without(expression.inputs, position))
        elsewhere = set().union(*terms)
        sizes, strides = dict(zip(modes, layout.shape)), dict(zip(modes, layout.strides))
        kept = [m for m in sizes if m in elsewhere and sizes[m] == expression.extents[m]]
        order = sorted(kept, key=lambda mode: -strides[mode])
        is_natural = order == kept or 0 in strides.values() or _is_c_ordered(layout)
        dtype = problem.step.output.dtype
        if dtypes.is_half(layout.dtype) and dtype == dtypes.FLOAT32:
            dtype = layout.dtype  # the same arithmetic, with no second pass to round it
        subscripts = Subscripts(terms, tuple(kept if is_natural else order))
        return Gradient(
            Request(subscripts, problem.request.options, dtype=dtype, order="C", casting="unsafe"),
            modes,
            layout.shape,
            torch_dtype(layout.dtype),
            None if is_natural else tuple(map(order.index, kept)),
            None
            if len(kept) == len(modes)
            else tuple([slice(None) if mode in kept else None for mode in sizes]),
        )

    def shaped(self, contracted: Array) -> Array:
        """The request's result with the operand's shape and dtype, by differentiable steps."""
        if contracted.dtype is not self.dtype:
            if contracted.is_complex() and not self.dtype.is_complex:
                contracted = contracted.real
            contracted = contracted.to(self.dtype)
        if self.axes is not None:
            contracted = contracted.permute(self.axes)
        if self.index is not None:
            contracted = contracted[self.index]
            if len(self.index) < len(self.modes):
                whole = contracted.new_zeros(self.shape)
                diagonal_view(whole, self.modes, tuple(dict.fromkeys(self.modes))).copy_(contracted)
                return whole
        return contracted if contracted.shape == self.shape else contracted.expand(self.shape)


def without(items: Sequence[Any], position: int) -> tuple[Any, ...]:
    return (*items[:position], *items[position + 1 :])


def _is_c_ordered(layout: Layout) -> bool:
    strides = layout.squeezed().strides
    return strides == tuple(sorted(strides, reverse=True))
