"""Splits an einsum into pairs, for libraries that must see each intermediate."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from tensoralg.api.primitives.envelopes import full_modes
from tensoralg.planning.paths import Network, Rates, Strategy, candidate_paths, step_modes
from tensoralg.planning.problems import Problem
from tensoralg.planning.requests import Request
from tensoralg.planning.subscripts import Subscripts


@dataclass(frozen=True)
class Pair:
    """`members` counts the operands first, and then the result of each pair in turn."""

    members: tuple[int, int]
    request: Request


def split_into_pairs(problem: Problem, shapes: Sequence[Sequence[int]], rates: Rates) -> list[Pair]:
    """Labels are mode numbers. All but the last result are of the compute type, in C order."""
    expression, request = problem.expression, problem.request
    extents = tuple([max(extent, 1) for extent in expression.extents])
    network = Network(tuple(full_modes(expression, shapes)), expression.output, extents)
    path = candidate_paths(network, request.strategy, rates)[0]
    inner = Request(
        request.subscripts, request.options, Strategy(), problem.step.formula.dtype, "C", "unsafe"
    )
    terms = list(expression.inputs)
    pairs: list[Pair] = []
    for (first, second), kept in zip(path, step_modes(network, path)[len(terms) :]):
        left, right = terms[first], terms[second]
        if len(pairs) == len(path) - 1:
            output = expression.output
            inner = replace(inner, dtype=problem.step.output.dtype, order=request.order)
        else:  # the order of a stack of matrix products
            shared = [mode for mode in left if mode in right]
            output = tuple({mode: None for mode in (*shared, *left, *right) if mode in kept})
        terms.append(output)
        subscripts = Subscripts((left, right), output)
        pairs.append(Pair((first, second), replace(inner, subscripts=subscripts)))
    return pairs
