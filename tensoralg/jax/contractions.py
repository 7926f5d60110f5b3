"""A contraction as JAX's transformations see it, apart from its operands."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from jax import lax
from opt_einsum import get_symbol

from tensoralg.caching import CALLS
from tensoralg.planning.problems import Problem, build_problem
from tensoralg.planning.requests import Layout, Request
from tensoralg.planning.subscripts import Subscripts

Layouts = tuple[Layout, ...]


@dataclass(frozen=True, repr=False)
class Contraction:
    """The labels are numbers. Each operand can be cast to the request's dtype without loss."""

    request: Request
    precision: Any  # None, a pair of ``lax.Precision``, or an algorithm for ``dot_general``

    def __repr__(self) -> str:
        return self.text

    @property
    def text(self) -> str:
        """The subscripts as ``jax.numpy.einsum`` takes them."""
        subscripts = self.request.subscripts
        terms: Sequence[Any] = (*subscripts.inputs, subscripts.output)
        *inputs, output = ("".join(map(get_symbol, term)) for term in terms)
        return f"{','.join(inputs)}->{output}"

    @property
    def dtype(self) -> np.dtype:
        return np.dtype(self.request.dtype)

    @property
    def names_algorithm(self) -> bool:
        """Whether the caller chose how products are rounded, which only XLA can honour."""
        return isinstance(self.precision, lax.DotAlgorithm | lax.DotAlgorithmPreset)

    def derived(self, request: Request) -> "Contraction":
        """A pair, gradient or batch of this contraction. All work in the same dtype, as in JAX."""
        return replace(self, request=replace(request, dtype=self.dtype))

    def problem(self, layouts: Layouts) -> Problem:
        """Raises ValueError if the shapes do not fit the labels."""
        return problem_of(self.request, layouts)


# For functions of a contraction or request and its layouts. Outside jit, every call asks again.
remembered = CALLS.memoize(lambda contraction, layouts, *others: 1500 * len(layouts))


@remembered
def problem_of(request: Request, layouts: Layouts) -> Problem:
    return build_problem(request, layouts, None)


def layouts_of(arrays: Sequence[Any]) -> Layouts:
    """XLA hands every array to a foreign call in C order."""
    return tuple([Layout.dense(array.shape, array.dtype) for array in arrays])


def numbered(inputs: Sequence[Sequence[Any]], output: Sequence[Any]) -> Subscripts:
    """With the labels counted in sorted order, which is the one in which JAX sums over them."""
    numbers = {label: n for n, label in enumerate(sorted(set(output).union(*inputs)))}
    *terms, last = (tuple([numbers[label] for label in term]) for term in (*inputs, output))
    return Subscripts(tuple(terms), last)
