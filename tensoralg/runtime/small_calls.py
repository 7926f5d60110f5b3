"""Small calls on the host, which are a call or two of NumPy and need no plan.

Their runners do not depend on the extents, so a new shape only has to be checked.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from tensoralg.arrays.host import as_0d_array
from tensoralg.arrays.protocols import Array, Runner
from tensoralg.caching import CALLS
from tensoralg.engines.binders import Compiled, compiled
from tensoralg.engines.cpu import small_products
from tensoralg.engines.cpu.numpy_einsum import TINY_TERMS, nest_runner
from tensoralg.planning.expressions import bind_shapes
from tensoralg.planning.problems import Problem, build_problem
from tensoralg.planning.requests import Layout, Request

MOST_OPERANDS = 31  # NumPy's

# Takes the operands and any `out`, as arrays or layouts. Gives None unless the call is small.
Chooser = Callable[..., Runner | None]


@CALLS.memoize(lambda request, has_out, wakes_blas, *forms: 3000 + 500 * len(forms))
def chooser_for(request: Request, has_out: bool, wakes_blas: bool, *forms: Any) -> Chooser:
    """`forms` are the number of axes and the dtype of each array in turn.

    Unless it `wakes_blas`, no runner starts BLAS's threads.
    """
    layouts = [Layout.dense((2,) * rank, dtype) for rank, dtype in zip(forms[::2], forms[1::2])]
    options, operands = request.options, layouts[: len(layouts) - has_out]
    if options.device == "cuda" or options.client is not None or len(operands) > MOST_OPERANDS:
        return refuse
    try:
        problem = build_problem(request, operands, layouts[-1] if has_out else None)
    except (ValueError, TypeError):  # they should name the real extents
        return refuse
    dtypes = [layout.dtype for layout in operands]
    nest = _into_out(problem, dtypes) if has_out else _nest(problem, dtypes)
    products = (
        small_products.Products(problem) if not has_out and small_products.suits(problem) else None
    )
    if nest is None and products is None:
        return refuse

    def broadcasting(*arrays: Any) -> Runner | None:
        """Raises if the extents do not fit."""
        request.check_expected(arrays[: len(operands)])
        shapes = [array.shape for array in arrays]
        expression = bind_shapes(
            request.subscripts, shapes[: len(operands)], *shapes[len(operands) :]
        )
        return nest if 0 < len(operands) * math.prod(expression.extents) < TINY_TERMS else None

    choice = [] if products is None else products.choice(wakes_blas)
    return _compiled_chooser(problem, has_out, choice)(nest, products, broadcasting)


def refuse(*arrays: Any) -> None:
    return None


def _compiled_chooser(problem: Problem, has_out: bool, choice: list[str]) -> Compiled:
    """The text has only numbers, and names of its own."""
    expression = problem.expression
    terms = expression.inputs + (expression.output,) * has_out
    arrays = ", ".join([f"x{number}" for number in range(len(terms))])
    lines, seen, unequal = [], set(), list[str]()
    for number, modes in enumerate(terms):
        names = []
        for axis, mode in enumerate(modes):
            names.append(f"n{number}_{axis}" if mode in seen else f"n{mode}")
            unequal += [f"{names[-1]} != n{mode}"] * (mode in seen)
            seen.add(mode)
        lines.append(f"[{', '.join(names)}] = x{number}.shape")
    points = small_products.times(range(len(expression.extents)))
    most = -(-TINY_TERMS // len(expression.inputs))
    lines.append(f"if {' or '.join(unequal) or False}: return broadcasting({arrays})")
    lines += [f"points = {points}", *choice]
    body = "".join([f"  {line}\n" for line in [*lines, f"if 0 < points < {most}: return nest"]])
    return compiled(
        f"def make(nest, products, broadcasting):\n def choose({arrays}):\n{body} return choose"
    )


def _nest(problem: Problem, given: list[np.dtype]) -> Runner | None:
    request, dtype = problem.request, problem.step.output.dtype
    nest = nest_runner(request, problem.expression, [*given, dtype])
    if nest is None or request.gives_scalar or problem.expression.output:
        return nest
    return giving_array(nest, dtype)


def _into_out(problem: Problem, given: list[np.dtype]) -> Runner | None:
    """The result is copied to `out`, which is quicker than a test for overlaps."""
    request, dtype = problem.request, problem.step.output.dtype
    if dtype != problem.step.formula.dtype or dtype.kind == "O":
        return None
    named = [*given, dtype] + ([] if request.dtype is None else [request.dtype])
    if set(given) == {dtype}:
        request = replace(request, dtype=None, order="K", casting="safe")
    else:
        request = replace(request, dtype=dtype, casting="unsafe")
    compute = nest_runner(request, problem.expression, named)
    if compute is None:
        return None

    # With one operand NumPy may answer with a view of it, and its assignment mishandles some
    # overlaps between a source and a target.
    may_be_view = len(given) == 1

    def run(operands: Sequence[Array], out: Any, scalars: tuple[Any, ...]) -> Array:
        result = compute(operands, None, scalars)
        out[...] = result.copy() if may_be_view and result.base is not None else result
        return out

    return run


def giving_array(runner: Runner, dtype: np.dtype) -> Runner:
    return lambda *call: as_0d_array(runner(*call), dtype)
