"""Awkward data, and the error of a result beside that of the device's own matmul and sum."""

import math
import re
from dataclasses import dataclass

import numpy as np
from einsum.support import host

import tensoralg as ta

ALLOWED_RATIO = 4
_MOST_SAMPLES, _MOST_TERMS = 256, 2**21  # for the reference; a longer sum still gets two samples


@dataclass(frozen=True)
class Case:
    subscripts: str
    extents: dict

    @property
    def terms(self):
        return self.subscripts.split("->")[0].split(",")

    @property
    def output(self):
        return self.subscripts.split("->")[1]

    @property
    def summed(self):
        return [label for label in self.extents if label not in self.output]

    def shape(self, labels):
        return [self.extents[label] for label in labels]

    def along(self, term, label, values):
        """`values` shaped to broadcast along one axis of an operand."""
        return values.reshape([-1 if x == label else 1 for x in term])

    def __str__(self):
        return f"{self.subscripts} {'x'.join(map(str, self.extents.values()))}"


def same_sign(case, dtype, rng):
    return [rng.random(case.shape(term), np.finfo(dtype).dtype) + 0.5 for term in case.terms]


def equal(case, dtype, rng):
    """The roundings of a running sum then all go one way."""
    return [np.full(case.shape(term), 0.7, dtype) for term in case.terms]


def wide(case, dtype, rng):
    """One operand runs from 1e-30 to 1e30 along a sum and another back, so every term counts."""
    arrays, label = same_sign(case, dtype, rng), case.summed[0]
    scales = np.exp(rng.random(case.extents[label], "float32") * 138 - 69)
    holders = [n for n, term in enumerate(case.terms) if label in term]
    for position, factors in zip(holders, (scales, 1 / scales)):
        arrays[position] *= case.along(case.terms[position], label, factors)
    return arrays


def cancelling(case, dtype, rng):
    arrays = same_sign(case, dtype, rng)
    arrays[0] -= 1
    return arrays


def tiny_imaginary(case, dtype, rng):
    return [(x + 1e-10j * np.flip(x)).astype(dtype) for x in same_sign(case, dtype, rng)]


def data_for(dtype):
    if np.dtype(dtype).kind == "c":
        return [tiny_imaginary]
    return [same_sign, wide, cancelling] + [equal] * (dtype == "float32")


def native(xp, case, arrays):
    """Left to right, with nothing but ``matmul`` and ``sum``."""
    result, labels = arrays[0], case.terms[0]
    for position, term in enumerate(case.terms[1:], start=1):
        needed = "".join([*case.terms[position + 1 :], case.output])
        batch = [x for x in labels if x in term and x in needed]
        depth = [x for x in labels if x in term and x not in needed]
        rows, columns = [x for x in labels if x not in term], [x for x in term if x not in labels]
        left = _grouped(case, result, labels, batch, rows, depth)
        right = _grouped(case, arrays[position], term, batch, depth, columns)
        labels = "".join(batch + rows + columns)
        result = xp.matmul(left, right).reshape(case.shape(labels))
    summed = tuple(axis for axis, x in enumerate(labels) if x not in case.output)
    kept = [x for x in labels if x in case.output]
    result = result.sum(axis=summed) if summed else result
    return host(result).transpose([kept.index(x) for x in case.output])


def _grouped(case, array, labels, *groups):
    axes = [labels.index(x) for group in groups for x in group]
    return array.transpose(axes).reshape([math.prod(case.shape(group)) for group in groups])


def errors(xp, case, arrays):
    """Ours and the native one, in roundings: the root mean square over sampled outputs."""
    placed = [xp.asarray(x) for x in arrays]
    results = host(ta.einsum(case.subscripts, *placed)), native(xp, case, placed)
    rng, size = np.random.default_rng(0), results[0].size
    count = min(size, _MOST_SAMPLES, max(_MOST_TERMS // math.prod(case.shape(case.summed)), 2))
    parts = (np.real, np.imag) if arrays[0].dtype.kind == "c" else (np.real,)
    found = []
    for flat in rng.choice(size, count, replace=False):
        index = np.unravel_index(flat, results[0].shape)
        terms = _terms(case, arrays, dict(zip(case.output, index)))
        for part in parts:
            exact, rough = part(terms).sum(), part(terms).astype(float)
            # Where terms cancel, rounding each of them once already costs their norm.
            scale = max(abs(exact), math.sqrt(np.square(rough).sum()))
            found.append([float((part(result[index]) - exact) / scale) for result in results])
    return np.sqrt(np.mean(np.square(found), axis=0)) / (np.finfo(arrays[0].dtype).eps / 2)


def _terms(case, arrays, fixed):
    """All terms of one output, in a wider type. NumPy sums a flat array pairwise."""
    is_single = np.finfo(arrays[0].dtype).bits == 32
    dtype = np.promote_types(arrays[0].dtype, np.float64 if is_single else np.longdouble)
    product = None
    for term, array in zip(case.terms, arrays):
        free = [x for x in term if x not in fixed]
        piece = np.asarray(array[tuple(fixed.get(x, slice(None)) for x in term)], dtype)
        piece = piece.transpose([free.index(x) for x in case.summed if x in free])
        piece = piece.reshape([case.extents[x] if x in free else 1 for x in case.summed])
        product = piece if product is None else product * piece
    return product.ravel()


def is_accurate(ours, theirs):
    """A native error of less than one rounding is luck."""
    return ours <= ALLOWED_RATIO * max(theirs, 1)


def misplaced_non_finite(xp, case, dtype, rng):
    """How many outputs are finite where a term is not, or the reverse."""
    arrays = [x.astype(dtype) for x in same_sign(case, dtype, rng)]
    if len(arrays) == 2:  # with more operands, the path decides what overflows
        for array, term, value in zip(arrays, case.terms, (np.finfo(dtype).max, 0)):
            np.moveaxis(array, term.index(case.summed[0]), 0)[0] = value
    if case.output:  # a lone output would hide the case above
        arrays[0].flat[0], arrays[0].flat[-1] = np.inf, np.nan
        arrays[-1].flat[arrays[-1].size // 3] = -np.inf
    marks = [xp.asarray(np.where(np.isfinite(x), np.float32(1), np.nan)) for x in arrays]
    got = host(ta.einsum(case.subscripts, *map(xp.asarray, arrays)))
    return np.count_nonzero(np.isfinite(got) != np.isfinite(native(xp, case, marks)))


def keeps_its_bits(xp, case, arrays, repeats):
    """Over repeats, which become a CUDA graph, and after planning again from the disk cache."""
    placed = [xp.asarray(x) for x in arrays]
    first = ta.einsum(case.subscripts, *placed)
    differs = first != first
    for _ in range(repeats):
        differs |= ta.einsum(case.subscripts, *placed) != first
    ta.clear_caches()
    again = ta.einsum(case.subscripts, *placed)
    return not host(differs).any() and host(again).tobytes() == host(first).tobytes()


def route(xp, case, dtype):
    specs = [ta.Spec(case.shape(term), dtype) for term in case.terms]
    plan = ta.plan(case.subscripts, *specs, device=None if xp is np else "cuda")
    rows = [re.split(r"\s{2,}", line) for line in str(plan).splitlines()]
    return "; ".join(row[3] for row in rows if row[0].isdigit() and len(row) > 3)
