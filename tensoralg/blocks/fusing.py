"""Many small products as one for each sector, between copies to and from the sectors' matrices.

That is only done where no block of any sector is missing, so it multiplies no added zero.
"""

from typing import NamedTuple

import numpy as np

from tensoralg.blocks.pairs import Pair
from tensoralg.blocks.sectors import Sectors
from tensoralg.blocks.structures import structure_from
from tensoralg.engines.grouped import Copies, Products, pair_step
from tensoralg.kernels.grouped.words import PAIR_BITS

# Cycles on Zen 4: to start a product or a copy, and for an element that either moves.
_PRODUCT_CYCLES, _COPY_CYCLES, _ELEMENT_CYCLES = 150, 120, 3
_LEAST_SAVED_CYCLES = 300_000  # so that a few calls repay the tables


class Fused(NamedTuple):
    """The copies of both operands to their matrices, the products, and the copies back."""

    left: Copies
    right: Copies
    products: Products
    output: Copies


def _pays(pair: Pair, products: Products) -> bool:
    count = len(products.pairs)
    # Each product packs a factor and adds to its output block.
    saved = count * (_PRODUCT_CYCLES + 2 * (products.work / count) ** (2 / 3))
    for structure, _ in pair[:3]:
        saved -= len(structure.records) * _COPY_CYCLES + structure.size * _ELEMENT_CYCLES * 2
    return saved > _LEAST_SAVED_CYCLES


def fused(pair: Pair, products: Products) -> Fused | None:
    """None if that would not pay, or is not possible."""
    if not _pays(pair, products):
        return None
    left, right, output = products.step.modes
    rows, columns = ([mode for mode in output if mode in own] for own in (left, right))
    depth = [mode for mode in left if mode not in output]
    if len(rows) + len(columns) > len(output) or len(depth) + len(columns) > len(right):
        return None  # a batch mode, or a sum of one operand
    leaders = products.starts[:-1]
    found, copies, sectors = list[Sectors](), [], []
    blocks = (*products.factors(), np.arange(len(leaders)))
    sides = (rows, depth), (depth, columns), (rows, columns)
    for (structure, modes), used, groups in zip(pair[:3], blocks, sides):
        is_used = np.bincount(used, minlength=len(structure.records)) > 0
        part = structure_from(structure.pattern.table[is_used], structure.axes)
        first, second = (tuple(map(modes.index, group)) for group in groups)
        own = Sectors(part, first, second, False)
        if own.size > part.size or (found and len(own.order) != len(found[0].order)):
            return None
        found.append(own)
        copies.append(own.packing(structure.records[is_used]))
        used = used if len(found) == 3 else used.take(leaders)
        sectors.append(own.of_blocks().take(is_used.cumsum().take(used) - 1))
    pairs = np.empty(len(found[0].order), np.int64)
    pairs[sectors[2]] = sectors[0] + (sectors[1] << PAIR_BITS)
    step = pair_step((0, 1), (1, 2), (0, 2), frozenset())
    records = [own.records() for own in found]
    whole = Products(step, records, pairs, np.arange(len(pairs) + 1), products.size)
    return Fused(copies[0], copies[1], whole, copies[2].reversed())
