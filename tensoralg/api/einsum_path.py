"""``einsum_path``: the order of contraction, in NumPy's form."""

from dataclasses import replace
from typing import Any

import numpy as np

from tensoralg import settings
from tensoralg.api.einsum import EinsumArguments
from tensoralg.api.plans import Spec
from tensoralg.arrays.kinds import split_call
from tensoralg.engines.cpu.device import CPU
from tensoralg.engines.cpu.numpy_einsum import LETTERS
from tensoralg.planning import reports
from tensoralg.planning.expressions import Expression
from tensoralg.planning.paths.cost import path_cost
from tensoralg.planning.paths.network import positional, step_modes
from tensoralg.planning.paths.search import candidate_paths
from tensoralg.planning.problems import build_problem
from tensoralg.planning.steps import Access, Step
from tensoralg.planning.trees import network_of


def einsum_path(*arguments: Any, optimize: Any = True) -> tuple[list[Any], str]:
    """A path that `numpy.einsum` takes too, and a description.

    Only shapes are read, so a `Spec` can stand for an operand. The path is for float64 on the CPU,
    and ignores a cap in `optimize`. To see what a call will really do, print its `plan`.

    Examples:
        >>> path, text = einsum_path("ij,jk,k->i", Spec((90, 90)), Spec((90, 90)), Spec(90))
        >>> path
        ['einsum_path', (1, 2), (0, 1)]
    """
    given, operands = split_call(arguments)
    request = EinsumArguments(given, optimize=optimize).request(settings.DEFAULTS)
    shapes = [x.shape if hasattr(x, "shape") else np.shape(x) for x in operands]
    problem = build_problem(request, [Spec(shape).layout() for shape in shapes], None)
    expression, step = _with_letters(problem.expression), problem.step
    if not step.inputs:  # an extent is zero, so any path will do
        scalar = Access((), (), (), step.formula.dtype)
        step = Step((scalar,) * len(shapes), scalar, step.formula)
    network, rates = network_of(step), CPU.router(request.options).rates(step.formula.dtype)
    path = candidate_paths(network, request.strategy, rates)[0]
    cost = path_cost(network, path, rates)
    modes = [
        *expression.inputs,
        *[tuple(sorted(x)) for x in step_modes(network, path)[len(shapes) :]],
    ]
    modes[len(shapes) + len(path) - 1 if path else len(modes) :] = [expression.output]
    table = [
        (
            str(number),
            expression.spell([modes[member] for member in group], modes[len(shapes) + number]),
        )
        for number, group in enumerate(path or [(0,)])
    ]
    text = [
        f"Complete contraction: {expression.spell(expression.inputs, expression.output)}",
        f"Multiply-adds: {cost.multiply_adds:.3g}",
        f"Largest intermediate: {cost.largest:.3g} elements",
        *reports.aligned([("step", "subscripts"), *table]),
    ]
    steps = request.strategy.steps or positional(path, len(shapes))
    return ["einsum_path", *steps], "\n".join(text)


def _with_letters(expression: Expression) -> Expression:
    """NumPy shows the integers 0 to 51 as letters."""
    letters: dict[Any, str] = dict(enumerate(LETTERS))
    if not all(label in letters for label in expression.labels):
        return expression
    return replace(expression, labels=tuple(letters[label] for label in expression.labels))
