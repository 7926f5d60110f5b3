"""Describes all members of a family at once, with a `Size` for each long extent and each gap."""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from tensoralg.planning.expressions import bind_shapes
from tensoralg.planning.families import (
    FOLLOWS,
    GAP,
    LONGEST_EXACT,
    SAME,
    Key,
    class_bounds,
    typical_extents,
)
from tensoralg.planning.problems import Problem
from tensoralg.planning.programs import Program, appender
from tensoralg.planning.requests import Layout, Request
from tensoralg.planning.routing import Route, Task
from tensoralg.planning.sizes import NoFamilyError, Sizes, for_member, typical
from tensoralg.planning.steps import Access, Step, dense_strides


def symbolic_layouts(
    request: Request, key: Key, has_out: bool, sizes: Sizes
) -> tuple[list[Layout], list[Any]]:
    """The layouts of all members at once, and what stands for each of a member's numbers."""
    shapes = [shape for _, _, *shape in key]
    operands, out = (shapes[:-1], shapes[-1]) if has_out else (shapes, None)
    expression = bind_shapes(request.subscripts, operands, out)
    extents = [n if n <= LONGEST_EXACT else _variable(n, sizes) for n in expression.extents]
    sized = [
        tuple([1 if n == 1 else extents[mode] for n, mode in zip(own, modes)])
        for own, modes in zip(shapes, (*expression.inputs, expression.output))
    ]
    return layouts_over(sized, key, sizes)


def _variable(typical_extent: int, sizes: Sizes) -> Any:
    return sizes.variable(typical_extent, *class_bounds(typical_extent))


def long_extent(extent: int, sizes: Sizes) -> Any:
    """A new variable for the class that this extent has on its own."""
    return _variable(typical_extents([extent])[extent], sizes)


def layouts_over(
    shapes: Sequence[tuple[int, ...]], key: Key, sizes: Sizes
) -> tuple[list[Layout], list[Any]]:
    """As `symbolic_layouts`, for shapes that already have their variables."""
    layouts, numbers = [], list[Any]()
    for (dtype, order, *_), shape in zip(key, shapes):
        numbers += shape
        strides = dense_strides(shape) if order is None else _strides(shape, order, sizes, numbers)
        layouts.append(Layout(shape, tuple([x * dtype.itemsize for x in strides]), dtype))
    return layouts, numbers


def _strides(shape: Sequence[int], order: Key, sizes: Sizes, numbers: list[Any]) -> list[int]:
    strides, previous, length = [0] * len(shape), 0, 1
    for axis, is_backwards, relation, size in order:
        if relation == GAP:  # odd, so that it is no multiple of another stride by chance
            stride = sizes.variable((5 * max(typical(length), LONGEST_EXACT) << 2 * size) // 4 | 1)
            numbers.append(stride)
        elif relation in (FOLLOWS, SAME):
            stride = length if relation == FOLLOWS else previous
        elif type(length) is int:
            stride = size
        else:
            raise NoFamilyError("axes overlap by an amount that is not the same for all members")
        strides[axis] = -stride if is_backwards else stride
        previous, length = stride, stride * shape[axis]
    return strides


def typical_problem(problem: Problem) -> Problem:
    """The member that is planned. Its axes may only join up where those of all members do."""
    for tensor in problem.step.tensors:
        if not tensor.is_dense:
            lengths = [extent * stride for extent, stride in zip(tensor.shape, tensor.strides)]
            for stride, other in itertools.product(tensor.strides, (1, *lengths, *tensor.strides)):
                if stride != other and typical(stride) == typical(other):
                    raise NoFamilyError("two strides agree only in the typical member")
    return for_member(problem)


def resized(program: Program, problem: Problem, task_of: Callable[[Route, Step], Task]) -> Program:
    """The typical member's program for the whole family, with `task_of` for each instruction."""
    whole, count = problem.step, program.operand_count
    instructions, append = appender(count)
    tensors, slots = list(whole.inputs), list(range(count))
    for instruction in program.instructions:
        step = instruction.step
        output = whole.output
        if instruction is not program.instructions[-1] or step.output.modes != output.modes:
            output = Access.dense(step.output.modes, step.extents | whole.extents, output.dtype)
        sized = with_sizes(step, [*[tensors[x] for x in instruction.sources], output])
        tensors.append(sized.output)
        task = task_of(instruction.route, sized)
        slots.append(append(task, [slots[x] for x in instruction.sources]))
    return replace(program, problem=problem, instructions=tuple(instructions))


def with_sizes(step: Step, tensors: Sequence[Access]) -> Step:
    """A typical step with the extents and strides of a family's tensors."""
    sized = [replace(x, shape=y.shape, strides=y.strides) for x, y in zip(step.tensors, tensors)]
    result = replace(step, inputs=tuple(sized[:-1]), output=sized[-1])
    if for_member(result) != step or any(x.modes != y.modes for x, y in zip(sized, tensors)):
        raise NoFamilyError("a step does not carry over to the family")
    return result
