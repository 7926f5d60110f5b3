"""SVD, QR and eigh of a block tensor: sector by sector, with one truncation across them all."""

import functools
import heapq
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from tensoralg import settings
from tensoralg.api.decompositions import FactorizationArguments, of_stack
from tensoralg.api.einsum import einsum
from tensoralg.arrays.protocols import Array
from tensoralg.blocks.buffers import HOST, Place, place_of, to_host
from tensoralg.blocks.copying import Rearrangement
from tensoralg.blocks.sectors import Sectors
from tensoralg.blocks.structures import Structure, axis_of, joined, keys_of, structure_from
from tensoralg.blocks.tensor import BlockTensor, from_parts
from tensoralg.caching import CALLS
from tensoralg.engines.cpu.blas_pool import limited_blas
from tensoralg.engines.cpu.threads import planned_cores, run_parallel, thread_count
from tensoralg.engines.grouped import Modes, ranges
from tensoralg.linalg.calls import matrix_dtype
from tensoralg.linalg.factorization import Factorization
from tensoralg.linalg.splits import contraction_of, read_split
from tensoralg.linalg.truncation import discarded_weight, normalized, weighted
from tensoralg.planning.dtypes import real_dtype
from tensoralg.planning.expressions import bind_shapes
from tensoralg.planning.requests import Layout
from tensoralg.planning.subscripts import Label, parse

# LAPACK's SVD on a Zen 4 core takes about this long for each entry, and for each `short * entries`.
_ENTRY_SECONDS, _WORK_SECONDS = 1.2e-7, 4e-10
_SECONDS_WORTH_THREADS = 1.5e-3
# Sectors of a GPU's tensor go to the host together if none takes longer than this there.
_MOST_SECONDS_ON_HOST = 4e-3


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
    dtype = matrix_dtype(Layout.dense((1, 1), tensor.dtype), read.kind, False)
    structure, _, device = tensor._form
    if read.kind == "eigh":
        structure = _made_square(structure, split)
    sectors = Sectors(structure, split.rows, split.columns, read.kind == "eigh")
    with (home := place_of(device)).active():
        data, place = tensor.data.astype(dtype, copy=False), home
        if device is not None and request.options.engine == "auto" and _suits_host(sectors):
            data, place = data.get(), HOST
        plain = FactorizationArguments(read.kind, read.options)
        if place is not home:
            plain = plain._replace(options=tuple({**dict(read.options), "device": None}.items()))
        packing = Rearrangement(sectors.packing(structure.records), sectors.size)
        packed = packing.apply(data, place, request.options.threads)
        factors = _solved(functools.partial(of_stack, plain), sectors, packed, place, request)
        results = _assembled(request, sectors, split, factors, dtype, place)
        if place is home:
            return results
        moved = [x.to_device(tensor.device) for x in results if isinstance(x, BlockTensor)]
        return [*moved, *map(home.xp.asarray, results[len(moved) :])]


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


def _seconds(count: int, rows: int, columns: int) -> float:
    return count * rows * columns * (_ENTRY_SECONDS + _WORK_SECONDS * min(rows, columns))


def _suits_host(sectors: Sectors) -> bool:
    return all(_seconds(*stack) <= _MOST_SECONDS_ON_HOST for stack in sectors.stacks)


def _solved(
    solve: Callable[[Array], Sequence[Array]],
    sectors: Sectors,
    packed: Array,
    place: Place,
    request: Factorization,
) -> list[Sequence[Array]]:
    """The factors of each stack. On the host, stacks run side by side if none outlasts the rest."""
    stacks, start = [], 0
    for shape in sectors.stacks:
        stacks.append(packed[start : (start := start + math.prod(shape))].reshape(shape))
    factors: list[Any] = [None] * len(stacks)

    def solve_share(numbers: Sequence[int]) -> None:
        for number in numbers:
            stack = stacks[number]
            factors[number] = solve(stack) if len(stack) > 1 else [x[None] for x in solve(stack[0])]

    seconds, threads = [_seconds(*shape) for shape in sectors.stacks], request.options.threads
    is_shared = sum(seconds) - max(seconds, default=0) > max(
        sum(seconds) / 4, _SECONDS_WORTH_THREADS / 2
    )
    if (
        place is not HOST
        or request.options.device == "cuda"
        or not is_shared
        or planned_cores(threads) == 1
    ):
        solve_share(range(len(stacks)))
        return factors
    workers = min(
        thread_count(threads), len(stacks), int(2 * sum(seconds) / _SECONDS_WORTH_THREADS)
    )
    shares: list[tuple[float, int, list[int]]] = [(0.0, n, []) for n in range(workers)]
    for number in sorted(range(len(stacks)), key=seconds.__getitem__, reverse=True):
        busy, worker, numbers = shares[0]
        numbers.append(number)
        heapq.heapreplace(shares, (busy + seconds[number], worker, numbers))
    with limited_blas(1):
        run_parallel([functools.partial(solve_share, x[2]) for x in sorted(shares, reverse=True)])
    return factors


def _assembled(
    request: Factorization,
    sectors: Sectors,
    split: _Split,
    factors: list[Sequence[Array]],
    dtype: np.dtype,
    place: Place,
) -> list[Any]:
    def flat(parts: Sequence[Array], dtype: np.dtype) -> Array:
        xp = place.xp
        return xp.concatenate([x.ravel() for x in parts]) if parts else xp.empty(0, dtype)

    def factor(is_right: bool, parts: Sequence[Array]) -> BlockTensor:
        structure, copies = sectors.factor(is_right, bond, kept, split.orders[is_right])
        way = Rearrangement(copies, structure.size)
        return from_parts(structure, way.apply(flat(parts, dtype), place, request.options.threads))

    kind, kept = request.kind, sectors.ranks
    if kind != "qr":
        values = to_host(flat([own[kind == "svd"] for own in factors], real_dtype(dtype)))
        is_kept, discarded = _truncated(values, request)
        kept = np.add.reduceat(is_kept, sectors.starts(kept).take(sectors.order), dtype=np.int64)
        kept = kept.take(sectors.order.argsort())
    extents = kept[kept > 0]
    bond = axis_of(keys_of(tuple(range(len(extents)))), extents)
    if kind == "qr":
        return [factor(side, [own[side] for own in factors]) for side in (False, True)]
    lefts, rights, start = [], [], 0
    for (count, *shape), own in zip(sectors.stacks, factors):
        part = slice(start, start := start + count * min(shape))
        if kind == "eigh":  # the kept vectors come first
            order = (~is_kept[part]).reshape(count, 1, -1).argsort(kind="stable")
            is_whole = bond.size == len(values)
            lefts.append(
                own[1] if is_whole else place.xp.take_along_axis(own[1], place.xp.asarray(order), 2)
            )
            continue
        u, s, vh = own
        if request.absorb:
            s = place.xp.asarray(values[part].reshape(count, -1)) if request.normalize else s
            u, _, vh = weighted(u, s, vh, request.absorb, False)
        lefts.append(u)
        rights.append(vh)
    data = place.xp.asarray(values[is_kept].take(ranges(sectors.starts(kept), kept)))
    weights = from_parts(structure_from(np.arange(len(extents))[:, None], [bond]), data)
    results = [weights, factor(False, lefts)]
    if kind == "svd":
        results = [results[1], weights, factor(True, rights)]
    return [*results, place.xp.asarray(discarded)]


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
