"""`mean` and `norm` in traced functions."""

import numpy as np
import pytest
from einsum.support import draw, host

import tensoralg as ta

DTYPES = ["float16", "float32", "float64", "complex128", "int8", "bool"]


def check(function, dtype, xp=np, shape=(3, 12, 5)):
    real, imaginary = 4 * np.random.default_rng(0).standard_normal((2, *shape))
    a = np.asarray(real + 1j * imaginary if dtype == "complex128" else real).astype(dtype)
    for got, wanted in zip(ta.jit(function)(xp.asarray(a)), function(a), strict=True):
        assert (got.dtype, got.shape) == (wanted.dtype, wanted.shape)
        assert xp is not np or type(got) is type(wanted)
        tolerance = 20 * np.finfo(wanted.dtype).eps
        np.testing.assert_allclose(host(got), wanted, rtol=tolerance, atol=tolerance)


@pytest.mark.parametrize("dtype", DTYPES)
def test_means(dtype):
    def means(a):
        into = np.zeros_like(a[0], dtype=complex)
        np.mean(a, 0, complex, into)
        return a.mean(), np.mean(a, (0, -1)), a.mean(1, keepdims=True), a[0, 0, 0].mean(), into

    check(means, dtype)


@pytest.mark.parametrize("dtype", DTYPES)
def test_norms(dtype):
    def norms(a):
        norm = np.linalg.norm
        vectors = [norm(a, x, 1) for x in (None, 1, 2, 3, np.inf, -np.inf)]
        matrices = [norm(a, x, (2, 0), True) for x in ("fro", 1, -1, np.inf, -np.inf)]
        return norm(a), norm(a, keepdims=True), norm(a[0], 1), norm(a[0, 0, 0]), *vectors, *matrices

    check(norms, dtype)


def test_on_each_device(xp):
    check(lambda a: ((a - a.mean(1, keepdims=True)) / np.linalg.norm(a),), "float32", xp)


def test_extremes():
    assert ta.jit(np.mean)(np.full(70_000, 100, "float16")) == 100
    assert ta.jit(lambda a: np.linalg.norm(a))(np.array([1, complex(np.inf, 1)])) == np.inf
    check(lambda a: (np.linalg.norm(a), a.mean(1)), "float64", shape=(0, 3))
    with pytest.raises(np.exceptions.AxisError):
        ta.jit(lambda a: a.mean(2))(np.eye(2))


def test_one_trace_serves_other_lengths():
    traces = []

    @ta.jit
    def function(a):
        traces.append(None)
        return a.mean(0) / np.linalg.norm(a)

    for a in draw((40, 3), (45, 3), (50, 3)):
        np.testing.assert_allclose(function(a), a.mean(0) / np.linalg.norm(a))
    assert len(traces) == 1
