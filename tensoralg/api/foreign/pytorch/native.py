"""Small sums and elementwise products, which are one operator of PyTorch's own.

That operator starts sooner than a call through NumPy or CuPy, and its gradient needs no Python.
"""

from collections.abc import Sequence

import torch

from tensoralg import settings
from tensoralg.arrays.protocols import Array, Runner
from tensoralg.planning.problems import Problem

# The most points, by (on a GPU, with autograd). Larger work is quicker in a generated kernel.
_MOST_POINTS = {
    (False, False): 2**15,
    (False, True): 2**18,
    (True, False): 2**18,
    (True, True): 2**24,
}


def native_runner(problem: Problem, tensors: Sequence[Array], recorded: bool) -> Runner | None:
    """`recorded` says whether autograd follows the call."""
    request, step, expression = problem.request, problem.step, problem.expression
    if (
        not step.inputs
        or step.points > _MOST_POINTS[tensors[0].is_cuda, recorded]
        or request.options != settings.DEFAULTS
        or request.order not in "KC"
        or step.output.dtype.char not in "fdFD"
        or any(x.dtype != step.output.dtype for x in step.inputs)
        or not all(tensor.is_contiguous() for tensor in tensors)
    ):
        return None
    terms, output = expression.inputs, expression.output
    if len(terms) == 2 and all(term == output[len(output) - len(term) :] for term in terms):
        multiply = torch.mul
        return lambda tensors, out, scalars: multiply(*tensors)
    axes = [axis for axis, mode in enumerate(terms[0]) if mode not in output]
    kept = tuple([mode for mode in terms[0] if mode in output])
    if len(terms) == 1 and axes and kept == output and len(set(terms[0])) == len(terms[0]):
        add = torch.sum
        return lambda tensors, out, scalars: add(tensors[0], axes)
    return None
