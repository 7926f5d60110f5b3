"""SVD, QR and eigh of a block tensor: sector by sector, with one truncation across them all."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from tensoralg import settings
from tensoralg.api.decompositions import FactorizationArguments
from tensoralg.api.einsum import einsum
from tensoralg.arrays.protocols import Array
from tensoralg.blocks.buffers import HOST, Place, place_of, to_host
from tensoralg.blocks.caches import cached
from tensoralg.blocks.copying import Rearrangement
from tensoralg.blocks.sectors import Sectors
from tensoralg.blocks.solving import solve_stacks, suits_host
from tensoralg.blocks.structures import (
    Structure,
    axis_of,
    held_bytes,
    joined,
    keys_of,
    structure_from,
)
from tensoralg.blocks.tensor import BlockTensor, from_parts
from tensoralg.caching import CALLS
from tensoralg.engines.grouped import Modes, ranges
from tensoralg.linalg.calls import matrix_dtype
from tensoralg.linalg.factorization import Factorization
from tensoralg.linalg.splits import contraction_of, read_split
from tensoralg.linalg.truncation import discarded_weight, normalized, weighted
from tensoralg.planning.dtypes import real_dtype
from tensoralg.planning.expressions import bind_shapes
from tensoralg.planning.requests import Layout
from tensoralg.planning.subscripts import Label, parse


class _Split(NamedTuple):
    subscripts: str | None  # for the contraction, unless the one operand is split as it is
    rows: Modes
    columns: Modes
    labels: tuple[tuple[Label, ...], ...]  # of the rows and of the columns
    orders: tuple[Modes, Modes]  # from each side's axes and the bond to its factor's labels


@CALLS.memoize(3000)
def _split_of(text: str, ranks: tuple[int, ...]) -> _Split:
    split = read_split(text)
    if split.batch:
        raise ValueError(
            f"label {split.batch[0]!r} is in both outputs, but block tensors take no batch labels"
        )
    subscripts, order = contraction_of(text, False)
    rank = len(bind_shapes(parse(subscripts), [(1,) * rank for rank in ranks]).output)
    covered = rank - sum(label is not ... for label in (*split.rows, *split.columns))

    def spelled(*labels: Label) -> tuple[Label, ...]:
        return tuple([x for label in labels for x in (range(covered) if label is ... else [label])])

    rows, columns = spelled(*split.rows), spelled(*split.columns)
    left, right = (
        tuple(map((*side, split.bond).index, spelled(*factor)))
        for side, factor in ((rows, split.left), (columns, split.right))
    )
    axes = order or tuple(range(rank))
    sides = axes[: len(rows)], axes[len(rows) :]
    return _Split(None if order else subscripts, *sides, (rows, columns), (left, right))


def factorize(read: FactorizationArguments, text: str | None, operands: Sequence[Any]) -> list[Any]:
    """The factors and then, unless it is QR, the discarded weight."""
    request = read.request(settings.current())
    if text is None and operands[0].ndim != 2:
        raise np.linalg.LinAlgError(
            f"{read.kind} needs subscripts for a block tensor with {operands[0].ndim} axes"
        )
    split = _split_of(text or "ij->ik,kj", tuple(map(np.ndim, operands)))
    tensor = operands[0]
    if split.subscripts is not None:  # the engines of a contraction are not a factorisation's
        options = {name: value for name, value in read.options if name != "engine"}
        tensor = einsum(split.subscripts, *operands, **options)
        if not isinstance(tensor, BlockTensor):
            tensor = BlockTensor({(): tensor})
    structure, dtype, device = tensor._form
    with (home := place_of(device)).active():
        key = (_Splitter, structure, dtype, home, split, read.kind, request.options)
        splitter = cached(key, lambda: (made := _Splitter(*key[1:]), made.nbytes))
        results = splitter.factors(tensor.data, request)
        if splitter.place == home:
            return results
        moved = [x.to_device(tensor.device) for x in results if isinstance(x, BlockTensor)]
        return [*moved, *map(home.xp.asarray, results[len(moved) :])]


class _Splitter:
    """Factorizes tensors of one structure. A GPU's go to the host if all sectors are small."""

    def __init__(
        self,
        structure: Structure,
        dtype: np.dtype,
        home: Place,
        split: _Split,
        kind: str,
        options: settings.Options,
    ) -> None:
        self._dtype = matrix_dtype(Layout.dense((1, 1), dtype), kind, False)
        self._split, self._threads, held = split, options.threads, [structure]
        if kind == "eigh":
            structure = _made_square(structure, split)
            held.append(structure)
        self._sectors = sectors = Sectors(structure, split.rows, split.columns, kind == "eigh")
        self.place = HOST if options.engine == "auto" and suits_host(sectors.stacks) else home
        self._options = options if self.place == home else replace(options, device=None)
        packing = Rearrangement(sectors.packing(structure.records), sectors.size)
        self._pack, nbytes = packing.bound(self._dtype, self.place, options.threads)
        self.nbytes = nbytes + 3 * held_bytes(held)

    def factors(self, data: Array, request: Factorization) -> list[Any]:
        data = (to_host(data) if self.place is HOST else data).astype(self._dtype, copy=False)
        kind, sectors = request.kind, self._sectors
        solved = solve_stacks(kind, self._pack(data), sectors.stacks, self._options)
        if kind == "qr":
            return self._blocks(sectors.ranks, [[q for q, _ in solved], [r for _, r in solved]])
        values = to_host(
            self._flat([own[kind == "svd"] for own in solved], real_dtype(self._dtype))
        )
        is_kept, discarded = _truncated(values, request)
        starts = sectors.starts(sectors.ranks)
        before = np.concatenate([[0], is_kept.cumsum()])
        kept = before.take(starts + sectors.ranks) - before.take(starts)
        sides, start, xp = list[Sequence[Array]](), 0, self.place.xp
        for (count, *shape), own in zip(sectors.stacks, solved):
            part = slice(start, start := start + count * min(shape))
            if kind == "eigh":
                sides.append([_kept_first(own[1], is_kept[part], xp)])
            else:
                u, s, vh = own
                if request.normalize and request.absorb:
                    s = xp.asarray(values[part].reshape(count, -1))
                sides.append(weighted(u, s, vh, request.absorb, False)[::2])
        left, *right = self._blocks(
            kept, [[x[n] for x in sides] for n in range(1 + (kind == "svd"))]
        )
        bond = left._form[0].axes[self._split.orders[0].index(left.ndim - 1)]
        diagonal = structure_from(np.arange(len(bond.extents))[:, None], [bond])
        data = values[is_kept].take(ranges(before.take(starts), kept))
        weights = from_parts(diagonal, xp.asarray(data))
        return [*([left, weights, *right] if right else [weights, left]), xp.asarray(discarded)]

    def _flat(self, parts: Sequence[Array], dtype: np.dtype) -> Array:
        xp = self.place.xp
        return xp.concatenate([x.ravel() for x in parts]) if parts else xp.empty(0, dtype)

    def _blocks(self, kept: np.ndarray, sides: Sequence[Sequence[Array]]) -> list[BlockTensor]:
        """Factors from their stacks, with so many vectors of each sector."""

        def make() -> tuple[Any, int]:
            extents, found, nbytes = kept[kept > 0], [], self.nbytes
            bond = axis_of(keys_of(tuple(range(len(extents)))), extents)
            for is_right, order in zip((False, True)[: len(sides)], self._split.orders):
                structure, copies = self._sectors.factor(is_right, bond, kept, order)
                way = Rearrangement(copies, structure.size)
                unpack, own = way.bound(self._dtype, self.place, self._threads)
                found.append((structure, unpack))
                nbytes += own + held_bytes([structure])
            return found, nbytes

        return [
            from_parts(structure, unpack(self._flat(stacks, self._dtype)))
            for (structure, unpack), stacks in zip(cached((self, kept.tobytes()), make), sides)
        ]


def _kept_first(vectors: Array, is_kept: np.ndarray, xp: Any) -> Array:
    if is_kept.all():
        return vectors
    order = (~is_kept).reshape(len(vectors), 1, -1).argsort(kind="stable")
    return xp.take_along_axis(vectors, xp.asarray(order), 2)


def _made_square(structure: Structure, split: _Split) -> Structure:
    if len(split.rows) != len(split.columns):
        raise np.linalg.LinAlgError(
            f"eigh needs as many row axes as column axes, but has {len(split.rows)} "
            f"and {len(split.columns)}"
        )
    axes = list(structure.axes)
    for row, column, *labels in zip(split.rows, split.columns, *split.labels):
        owners = [("the rows", axes[row]), ("the columns", axes[column])]
        axes[row] = axes[column] = joined("labels {!r} and {!r}".format(*labels), owners)
    return structure.on(tuple(axes))


def _truncated(values: np.ndarray, request: Factorization) -> tuple[np.ndarray, np.ndarray]:
    """Which of all sectors' values are kept, and the weight of the others. Normalizes in place."""
    magnitudes = abs(values)
    # Of two equal magnitudes, that of a positive value comes first, and then the earlier.
    order = np.lexsort((-values, -magnitudes))
    magnitudes = magnitudes.take(order)[None]
    rank = request.truncation.rank(magnitudes)
    is_kept = np.zeros(len(values), bool)
    is_kept[order[:rank]] = True
    if request.normalize:
        values[order[:rank]] = normalized(magnitudes[:, :rank])[0]
    return is_kept, discarded_weight(magnitudes, rank).reshape(())
