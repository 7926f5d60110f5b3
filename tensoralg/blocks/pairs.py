"""The product of two block tensors, worked out from their structures alone."""

from typing import NamedTuple

from tensoralg.blocks.matching import matching
from tensoralg.blocks.structures import Structure, structure_of
from tensoralg.engines.grouped import Modes, Products, pair_step


class Term(NamedTuple):
    """An operand or an intermediate. A mode has the same axis in all terms of a call."""

    structure: Structure
    modes: Modes


class Pair(NamedTuple):
    left: Term
    right: Term
    result: Term
    products: Products | None  # None if no blocks meet
    nbytes: int  # without the structures


def pair_of(left: Term, right: Term, output: Modes) -> Pair:
    (first, left_modes), (second, right_modes) = left, right
    match = matching(first.pattern, left_modes, second.pattern, right_modes, output)
    axes = dict(zip(left_modes + right_modes, first.axes + second.axes))
    result = structure_of(match.pattern, tuple([axes[mode] for mode in output]))
    products = None
    if result.size:
        units = frozenset([mode for mode, axis in axes.items() if axis.is_unit])
        step = pair_step(left_modes, right_modes, output, units)
        records = first.records, second.records, result.records
        products = Products(step, records, match.pairs, match.starts, result.size)
    return Pair(left, right, Term(result, output), products, match.nbytes)
