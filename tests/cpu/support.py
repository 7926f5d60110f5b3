"""Operands of small whole numbers, whose sums are exact in any order."""

import random

import numpy as np
from differential.views import View

import tensoralg as ta


def operands_of(subscripts, extents, dtype="float64", seed=None):
    """With a seed they are random views: transposed, reversed, stepped, padded or broadcast."""
    generator, rng = np.random.default_rng(seed or 0), random.Random(seed)
    arrays = []
    for term in subscripts.split("->")[0].split(","):
        shape = tuple(extents[label] for label in term)
        view = View.draw(rng, shape)
        parts = generator.integers(-1, 2, (2, view.buffer_size))
        buffer = parts[0] + 1j * parts[1] if np.dtype(dtype).kind == "c" else parts[0]
        array = view.of(np, buffer.astype(dtype))
        arrays.append(np.ascontiguousarray(array) if seed is None else array)
    return arrays


def expected(subscripts, operands):
    dtype = operands[0].dtype
    wide = dtype if dtype.kind in "biu" else np.complex128 if dtype.kind == "c" else np.float64
    with np.errstate(all="ignore"):
        return np.einsum(subscripts, *[x.astype(wide) for x in operands]).astype(dtype)


def check_into_guarded_view(subscripts, operands, seed, **options):
    wanted = expected(subscripts, operands)
    view = View.draw(random.Random(seed), wanted.shape, writable=True)
    buffer, whole = (np.full(view.buffer_size, 77).astype(wanted.dtype) for _ in range(2))
    ta.einsum(subscripts, *operands, out=view.of(np, buffer), **options)
    view.of(np, whole)[...] = wanted
    assert buffer.tobytes() == whole.tobytes() or np.array_equal(buffer, whole)
