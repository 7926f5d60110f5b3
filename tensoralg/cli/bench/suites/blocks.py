"""Pairs of U(1)-symmetric tensors, with 10 to 10,000 blocks of sides 1 to 1,000.

Keys are charges. In each operand those of the summed labels add up to those of the others.
"""

import itertools
import math
from collections import defaultdict
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import numpy as np

import tensoralg as ta
from tensoralg.cli.bench.devices import Device
from tensoralg.cli.bench.model import OURS, REFERENCE, Case, Contender, Prepared, Suite

Extents = dict[int, int]
Blocks = dict[tuple[int, ...], Any]

_SPIN, _OPERATOR_BOND = {-1: 1, 1: 1}, {-2: 1, 0: 3, 2: 1}


def _even(count: int, side: int) -> Extents:
    return dict.fromkeys(range(count), side)


def _ragged(count: int, longest: int) -> Extents:
    """Sides from 1 to `longest`, evenly spread on a logarithmic scale and shuffled."""
    sides = np.random.default_rng(count).permutation(np.geomspace(1, longest, count))
    return dict(enumerate(np.rint(sides).astype(int).tolist()))


def _bond(size: int, parity: int = 0) -> Extents:
    """As in a spin chain's ground state, where the sides fall off like a Gaussian."""
    charges = np.arange(-12 + parity, 13, 2)
    weights = np.exp(-(charges**2) / (3 * math.log(size)))
    sides = np.rint(size * weights / weights.sum()).astype(int)
    return {charge: side for charge, side in zip(charges.tolist(), sides.tolist()) if side}


def _specifications() -> dict[str, tuple[str, str, dict[str, Extents]]]:
    """Each case's family, subscripts and axes. The output's order is that of tensordot."""
    found = {}
    sizes = [(10, 4), (10, 30), (10, 200), (10, 1000), (100, 8), (100, 64), (1000, 16)]
    for count, side in [*sizes, (10_000, 1), (10_000, 4)]:
        axes = dict.fromkeys("ijk", _even(count, side))
        found[f"diagonal_{count}_of_{side}"] = "block diagonal", "ij,jk->ik", axes
    for count, longest in [(30, 1000), (300, 100)]:
        axes = dict.fromkeys("ijk", _ragged(count, longest))
        found[f"diagonal_{count}_up_to_{longest}"] = "block diagonal", "ij,jk->ik", axes
    for size in (96, 512, 2048):
        axes = dict.fromkeys("abcd", _bond(size)) | dict.fromkeys("stu", _SPIN)
        axes |= dict.fromkeys("wx", _OPERATOR_BOND) | {"m": _bond(size, 1)}
        for name, subscripts in [
            ("two_sites", "asm,mtc->astc"),
            ("left_environment", "awc,astb->wcstb"),
            ("operator", "wcstb,wxus->ctbxu"),
            ("right_environment", "cbuxt,bxd->cutd"),
        ]:
            found[f"{name}_{size}"] = "matrix product states", subscripts, axes
    for name, own in [("8_of_10", _even(8, 10)), ("12_up_to_6", _ragged(12, 6))]:
        axes = dict.fromkeys("ijklab", own)
        found[f"ladder_{name}"] = "four axes", "ijab,abkl->ijkl", axes
        found[f"ring_{name}"] = "four axes", "iajb,kbla->ijkl", axes
    found["ladder_24_of_2"] = "four axes", "ijab,abkl->ijkl", dict.fromkeys("ijklab", _even(24, 2))
    return found


_SPECIFICATIONS = _specifications()


def _cases(device: str) -> list[Case]:
    """A case's shapes are those of its largest blocks."""
    cases = []
    for name, (family, subscripts, axes) in _SPECIFICATIONS.items():
        terms = subscripts.partition("->")[0].split(",")
        shapes = tuple([tuple([max(axes[x].values()) for x in term]) for term in terms])
        cases.append(Case(name, family, subscripts, shapes, "float64"))
        if name in ("diagonal_100_of_64", "left_environment_512", "ring_8_of_10"):
            cases.append(Case(f"{name}_complex", family, subscripts, shapes, "complex128"))
    return cases


class _Pair:
    """The labels of a case, and which blocks meet."""

    def __init__(self, case: Case) -> None:
        self.extents = _SPECIFICATIONS[case.name.removesuffix("_complex")][2]
        self.terms = left, right = case.subscripts.partition("->")[0].split(",")
        self.summed = [[term.index(x) for x in left if x in right] for term in self.terms]
        self.free = [
            [n for n in range(len(x)) if n not in y] for x, y in zip(self.terms, self.summed)
        ]
        self.signs = [
            [sign if n in own else -sign for n in range(len(term))]
            for term, own, sign in zip(self.terms, self.summed, (-1, 1))
        ]
        self.axes = [[self.extents[label] for label in term] for term in self.terms]

    def keys(self, side: int) -> list[tuple[int, ...]]:
        (*others, last), (*signs, sign) = self.axes[side], self.signs[side]
        found = ((*x, -sign * int(np.dot(signs, x))) for x in itertools.product(*others))
        return [keys for keys in found if keys[-1] in last]

    def shape(self, side: int, keys: tuple[int, ...]) -> tuple[int, ...]:
        return tuple([axis[key] for axis, key in zip(self.axes[side], keys)])

    def products(self) -> dict[tuple[int, ...], list[tuple[Any, Any]]]:
        """The keys of the factors of each block of the result, in order."""
        partners, found = defaultdict(list), defaultdict(list)
        for b in self.keys(1):
            partners[_taken(b, self.summed[1])].append(b)
        for a in self.keys(0):
            for b in partners[_taken(a, self.summed[0])]:
                found[_taken(a, self.free[0]) + _taken(b, self.free[1])].append((a, b))
        return dict(sorted(found.items()))


def _taken(values: tuple[int, ...], axes: Iterable[int]) -> tuple[int, ...]:
    return tuple([values[axis] for axis in axes])


def _operands(case: Case, device: Device) -> list[Blocks]:
    pair, operands = _Pair(case), []
    for side in (0, 1):
        shapes = {keys: pair.shape(side, keys) for keys in pair.keys(side)}
        ends = [*itertools.accumulate(map(math.prod, shapes.values()), initial=0)]
        flat = device.random((ends[-1],), case.dtype, side)
        parts = zip(shapes.items(), ends, ends[1:])
        operands.append({keys: flat[i:j].reshape(shape) for (keys, shape), i, j in parts})
    return operands


def _checked(
    call: Callable[[], Any], blocks: Callable[[Any], Any], case: Case, device: Device
) -> Prepared:
    """Any further blocks of zeros are left out."""

    def outputs(result: Any) -> list[Any]:
        found = blocks(result)
        return [device.xp.concatenate([found[keys].ravel() for keys in _Pair(case).products()])]

    return Prepared(call, outputs=outputs)


def _tensoralg(case: Case, operands: list[Blocks], device: Device, **options: Any) -> Prepared:
    tensors = [ta.BlockTensor(*own) for own in zip(operands, _Pair(case).axes)]
    call = partial(ta.einsum, case.subscripts, *tensors, **options)
    return _checked(call, lambda result: result.blocks, case, device)


def _loop(case: Case, operands: list[Blocks], device: Device) -> Prepared:
    """Blocks are matched off the clock. Each becomes a matrix once, and each product is a `dot`."""
    pair, dot = _Pair(case), device.xp.dot
    products = pair.products().items()
    sides = (pair.free[0], pair.summed[0]), (pair.summed[1], pair.free[1])

    def matrices(blocks: Blocks, rows: list[int], columns: list[int]) -> Callable[[], Blocks]:
        order = (*rows, *columns)
        own = [(k, x, (math.prod(_taken(x.shape, rows)), -1)) for k, x in blocks.items()]
        if order == tuple(range(len(order))):
            return partial(dict, {k: x.reshape(shape) for k, x, shape in own})
        return lambda: {k: x.transpose(order).reshape(shape) for k, x, shape in own}

    lefts, rights = (matrices(blocks, *axes) for blocks, axes in zip(operands, sides))

    def call() -> Blocks:
        a, b, result = lefts(), rights(), {}
        for keys, ((i, j), *others) in products:
            total = result[keys] = dot(a[i], b[j])
            for i, j in others:
                total += dot(a[i], b[j])
        return result

    return _checked(call, dict, case, device)


def _symmray(case: Case, operands: list[Blocks], device: Device, mode: str) -> Prepared:
    import symmray

    pair, arrays = _Pair(case), []
    for blocks, axes, signs in zip(operands, pair.axes, pair.signs):
        indices = [symmray.BlockIndex(axis, dual=sign < 0) for axis, sign in zip(axes, signs)]
        arrays.append(symmray.U1Array(indices, 0, blocks))
    if mode == "packed":
        call = partial(symmray.tensordot, *[x.to_packed() for x in arrays], pair.summed)
        return _checked(call, lambda result: result.to_blocksparse().blocks, case, device)
    call = partial(symmray.tensordot, *arrays, pair.summed, mode=mode)
    return _checked(call, lambda result: result.blocks, case, device)


def _tenpy(case: Case, operands: list[Blocks], device: Device) -> Prepared:
    from tenpy.linalg import np_conserved as npc

    pair, arrays, charges = _Pair(case), [], npc.ChargeInfo([1])
    for blocks, axes, signs in zip(operands, pair.axes, pair.signs):
        legs = [
            npc.LegCharge.from_qind(charges, np.cumsum([0, *x.values()]), [[q] for q in x], sign)
            for x, sign in zip(axes, signs)
        ]
        positions = [{key: n for n, key in enumerate(axis)} for axis in axes]
        array = npc.Array(legs, case.dtype)
        # Its public way to add a block takes time in proportion to those that it has.
        array._data, array._qdata_sorted = [*blocks.values()], False
        array._qdata = np.array([[x[key] for x, key in zip(positions, keys)] for keys in blocks])
        array.isort_qdata()
        arrays.append(array)

    def blocks_of(result: Any) -> Blocks:
        keys = [leg.charges[:, 0].tolist() for leg in result.legs]
        rows = result._qdata.tolist()
        return {tuple([x[n] for x, n in zip(keys, row)]): y for row, y in zip(rows, result._data)}

    return _checked(partial(npc.tensordot, *arrays, pair.summed), blocks_of, case, device)


def _work(case: Case) -> tuple[float, float]:
    pair, dtype = _Pair(case), np.dtype(case.dtype)
    elements = sum([math.prod(pair.shape(side, x)) for side in (0, 1) for x in pair.keys(side)])
    multiply_adds = 0
    for factors in pair.products().values():
        for a, b in factors:
            left, width = pair.shape(0, a), math.prod(_taken(pair.shape(1, b), pair.free[1]))
            multiply_adds += math.prod(left) * width
        elements += math.prod(_taken(left, pair.free[0])) * width
    return 2.0 * multiply_adds * (4 if dtype.kind == "c" else 1), float(elements * dtype.itemsize)


_CPU, _GPU = ("cpu",), ("cuda",)

SUITE = Suite(
    _cases,
    {
        OURS: Contender(_tensoralg, warms_up=True),
        REFERENCE: Contender(_loop),
        "numpy": Contender(_loop, devices=_CPU),
        "symmray": Contender(partial(_symmray, mode="blockwise"), ("symmray",), _CPU),
        "symmray-fused": Contender(partial(_symmray, mode="fused"), ("symmray",), _CPU),
        "symmray-packed": Contender(
            partial(_symmray, mode="packed"), ("symmray",), _CPU, warms_up=True
        ),
        "tenpy": Contender(_tenpy, ("tenpy",), _CPU),
        "cupy": Contender(_loop, devices=_GPU, warms_up=True),
        "cutensor": Contender(partial(_tensoralg, engine="cutensor"), devices=_GPU, warms_up=True),
    },
    _operands,
    _work,
    warm_up=next(case for case in _cases("cpu") if case.name == "two_sites_96"),
)
