"""A pair as one ``dot_general``, arranged so that XLA on the CPU seldom copies the largest array.

XLA lays out the left operand as (batch, free, summed) and the right as (batch, summed, free). It
copies one whose groups are mixed or in another order, and then transposes the result.
"""

import math
from collections.abc import Sequence

import jax
from jax import lax

from tensoralg.jax.contractions import Contraction, layouts_of
from tensoralg.planning.steps import Modes

_SMALL_SHARE = 4  # an array so many times smaller than another is the one to transpose


def arranged_product(contraction: Contraction, operands: Sequence[jax.Array]) -> jax.Array | None:
    """None for a pair that has a diagonal, a lone sum or a broadcast."""
    if not all(type(size) is int for x in operands for size in x.shape):
        return None
    expression = contraction.problem(layouts_of(operands)).expression
    terms, output, arrays = list(expression.inputs), expression.output, list(operands)
    shared = set(terms[0]) & set(terms[1])
    free = [mode for mode in output if mode not in shared]
    if len(terms[0] + terms[1]) != len(free) + 2 * len(shared) or any(
        x.shape != tuple([expression.extents[mode] for mode in term]) or len(set(term)) < x.ndim
        for x, term in zip(arrays, terms)
    ):
        return None
    larger, result_size = int(arrays[1].size > arrays[0].size), math.prod(expression.shape)
    leads = arrays[larger].size > result_size
    batch = [m for m in (terms[larger] if leads else output) if m in shared and m in output]
    summed = [m for m in terms[larger] if m in shared and m not in output]
    own = [m for m in terms[larger] if m in free]
    is_matrix = list(terms[larger]) in (batch + own + summed, batch + summed + own)
    outweighs = arrays[larger].size >= _SMALL_SHARE * result_size
    rest = [m for m in terms[1 - larger] if m in free]
    is_in_order = list(output) in (batch + own + rest, batch + rest + own)
    if batch and summed and len(own) == len(free) > 0 and not is_matrix:
        # For a stack of vectors, with matrices to copy, either side may be quicker. This is JAX's.
        right = int(list(output[len(batch) :]) == own)
    elif (
        own
        and summed
        and (len(own) == len(free) or (outweighs and not (is_matrix and is_in_order)))
    ):
        # Its last axis stays last. So it needs no copy, or one that its gradient can share.
        last = [m for m in terms[larger] if m not in batch][-1]
        right = larger if last in own else 1 - larger
    elif all(set(term) - shared for term in terms):
        right = int(free[-1] in terms[1])
    else:
        right = 1
    for at, term in enumerate(terms):
        if _SMALL_SHARE * arrays[at].size <= result_size:
            terms[at] = _in_order(term, [mode for mode in free if mode in term])
            arrays[at] = arrays[at].transpose(_axes(term, terms[at]))
    sides = (terms[1 - right], terms[right])
    numbers = tuple([tuple([_axes(term, group) for term in sides]) for group in (summed, batch)])
    result = lax.dot_general(
        arrays[1 - right], arrays[right], numbers, contraction.precision, contraction.dtype
    )
    return result.transpose(_axes(batch + [m for x in sides for m in x if m in free], output))


def _axes(modes: Sequence[int], wanted: Sequence[int]) -> tuple[int, ...]:
    return tuple(map(modes.index, wanted))


def _in_order(modes: Modes, some: Sequence[int]) -> Modes:
    """With these of the modes in their given order, and the others where they were."""
    following = iter(some)
    return tuple([next(following) if mode in some else mode for mode in modes])
