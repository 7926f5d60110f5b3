"""Operands for any device, and comparisons with ``numpy.einsum``."""

import warnings

import numpy as np

import tensoralg as ta

REFUSALS = (TypeError, IndexError, ValueError, KeyError, RuntimeError)


def host(array):
    return array.get() if hasattr(array, "get") else np.asarray(array)


def place(xp, *arrays):
    return [xp.array(array) for array in arrays]


def draw(*shapes, dtype="float64", seed=0, low=-3, high=3):
    """Small whole numbers, whose sums of products are exact in any order."""
    rng, dtype = np.random.default_rng(seed), np.dtype(dtype)

    def one(shape):
        real, imaginary = rng.integers(low, high, (2, *shape), endpoint=True)
        if dtype.kind == "b":
            return real > 0
        if dtype.kind == "c":
            return real + 1j * imaginary
        return abs(real) if dtype.kind == "u" else real

    return [np.array(one(shape)).astype(dtype) for shape in shapes]


def draw_for(subscripts, dtype="float64", seed=0, **extents):
    """Operands for these subscripts. A label that is given no extent gets one of 2 to 5."""
    terms = subscripts.split("->")[0].split(",")
    shapes = [[extents.get(label, 2 + ord(label) % 4) for label in term] for term in terms]
    return draw(*shapes, dtype=dtype, seed=seed)


def assert_same(got, wanted, tolerance=0.0):
    """Shape, dtype and values agree. The tolerance is relative to the largest wanted value."""
    got, wanted = host(got), np.asarray(wanted)
    if not tolerance:
        np.testing.assert_array_equal(got, wanted, strict=True)
        return
    assert (got.shape, got.dtype) == (wanted.shape, wanted.dtype)
    wide = wanted.astype(np.promote_types(wanted.dtype, float))
    np.testing.assert_allclose(got, wide, rtol=0, atol=tolerance * abs(wide).max(initial=0))


def check(xp, subscripts, *operands, tolerance=0.0, **keywords):
    """Run on a device and compare with NumPy, which is not given the keywords."""
    got = ta.einsum(subscripts, *place(xp, *operands), **keywords)
    wanted = np.einsum(subscripts, *operands)
    assert type(got) is (type(wanted) if xp is np and "out" not in keywords else xp.ndarray)
    assert_same(got, wanted, tolerance)
    return got


def outcome(call):
    """The call's result, or the built-in class of the error with which it refuses."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", np.exceptions.ComplexWarning)
        try:
            return call()
        except REFUSALS as error:
            return next(x for x in REFUSALS if isinstance(error, x))


def assert_same_outcome(got, wanted):
    if isinstance(wanted, type) or isinstance(got, type):
        assert got is wanted
    else:
        assert_same(got, wanted)
