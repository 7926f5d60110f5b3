"""Corners of NumPy's meaning that the generated functions do not reach."""

import copy
import pickle
import sys

import numpy as np
import pytest
from einsum.support import assert_same, draw

import tensoralg as ta

A, B = draw((6, 6), (6, 6))


def check(function, *arguments):
    """The results, which must be a tuple, and the arguments afterwards."""
    ours, theirs = ([x.copy() if type(x) is np.ndarray else x for x in arguments] for _ in "ab")
    for got, wanted in zip(
        (*ta.jit(function)(*ours), ours[0]), (*function(*theirs), theirs[0]), strict=True
    ):
        assert (type(got), got.dtype, got.shape) == (type(wanted), wanted.dtype, wanted.shape)
        np.testing.assert_allclose(got, wanted, rtol=1e-6)


def test_a_write_through_ravel_is_not_lost():
    def shifted(a, product):
        h = product(a)
        h.ravel()[::7] += 1
        return (h,)

    check(shifted, A, lambda a: a @ a)
    with pytest.raises(TypeError, match="after a write to its reshape"):
        ta.jit(shifted)(A, lambda a: np.einsum("ij,jk->ik", a, a))


def test_the_method_trace():
    check(lambda a: (a.trace(), (a @ a).trace(offset=-2)), A)


def test_the_ways_to_make_an_array():
    def function(a, dt):
        return (
            np.ones((2, 3), like=a),
            np.zeros(3, dtype=None, like=a),
            np.full(3, dt, like=a),
            np.full_like(a, fill_value=2, subok=False),
            np.copy(a.sum()),
            np.astype(a, "float32"),
            copy.deepcopy([a])[0],
        )

    check(function, A, 0.5)


def test_numpy_does_not_hide_a_refusal():
    def into_an_element(a):
        np.zeros(3)[0] = a.sum()

    with pytest.raises(TypeError, match=r"cannot trace numpy\.array_equal"):
        ta.jit(lambda a: a if np.array_equal(a, a) else -a)(A)
    with pytest.raises(TypeError, match=r"cannot trace.*zeros_like"):
        ta.jit(into_an_element)(A)


def test_copyto_assigns():
    check(lambda a, b: np.copyto(a[1:], b[0]) or (), A, B)


def test_floats_that_change_what_the_function_does():
    into = ta.jit(lambda out, a, beta: ta.contract("ij,jk->ik", a, a, out=out, beta=beta))
    assert_same(into(B.copy(), A, 2.0), A @ A + 2 * B)
    assert_same(into(B * np.nan, A, 0.0), A @ A)
    for values in [(4.0, -4.0), (-4.0, 4.0)]:
        scaled = ta.jit(lambda a, x: x**0.5 * a)
        for x in values:
            assert_same(scaled(A, x), x**0.5 * A)


def test_a_slice_selects_a_trace():
    block = ta.jit(lambda f, o, v: 2 * f[o, v])
    for n in (2, 3):
        assert_same(block(A, slice(n), slice(n, None)), 2 * A[:n, n:])


def test_a_write_that_is_undone_reaches_an_argument_in_the_same_memory():
    def difference(x, y):
        old = x.copy()
        x += 1
        result = 2 * y
        x[...] = old
        return result

    x = A.copy()
    assert_same(ta.jit(difference)(x, x), 2 * (A + 1))


@ta.jit
def squared(a):
    return a @ a


@pytest.mark.parametrize("function", [squared, ta.jit(np.square, memory_limit="1GB")])
def test_pickling(function):
    assert_same(pickle.loads(pickle.dumps(function))(A), function(A))


def test_views_of_a_scalar():
    def function(a):
        total = a.sum()
        return total.conj().T, total.squeeze(), total.sum(keepdims=True), total[...], total[None]

    check(function, A)


def test_a_diagonal_is_read_only():
    with pytest.raises(ValueError, match="read-only"):
        ta.jit(lambda a: a.diagonal().fill(0))(A.copy())


def test_lists_and_numbers_in_products_and_numpy_integers_as_axes():
    def function(a, dt):
        axis, picks = np.int64(1), [0, 0, 1, 0, 0, 2]
        return a @ picks, np.outer(picks, a), np.dot(dt, a), a.dot(2), a.sum(axis), a.max(axis=axis)

    check(function, A.astype("float32"), 0.5)


def test_ravel_is_a_view_only_of_contiguous_memory():
    def cleared(a):
        a[:, :10].ravel()[0] = 0
        return ()

    def column(a):
        h = np.einsum("ij,jk->ik", a, a)
        h[:, 0].ravel()[0] = 0
        return h

    for columns in (10, 11):
        check(cleared, np.ones((3, columns)))
    with pytest.raises(TypeError, match="after a write to its reshape"):
        ta.jit(column)(A)


@pytest.mark.parametrize("function", [np.linalg.eig, ta.eigvals, lambda a: round(a.sum())])
def test_more_that_is_refused_by_name(function):
    with pytest.raises(TypeError, match="jit cannot trace"):
        ta.jit(function)(A)


def test_a_random_generator_is_refused():
    with pytest.raises(TypeError, match="would draw only once"):
        ta.jit(lambda a, rng: a + rng.random(6))(A, np.random.default_rng(0))


def test_a_number_in_result_type_and_its_conjugate():
    def function(a, z):
        return (np.ones_like(a, np.result_type(a, z)) * z.conj(),)

    check(function, A, np.complex64(1j))


@pytest.mark.skipif(sys.version_info >= (3, 14), reason="a cell's value has one reference more")
def test_a_variable_that_an_inner_function_reads_can_accumulate():
    def function(a):
        total = np.zeros((6, 6))
        total += a
        return tuple(total * n for n in range(2))

    check(function, A)


@pytest.mark.parametrize(
    "function",
    [
        lambda a, b, c, d: ta.einsum("ij,jk,kl", a, b, c) * (a @ (b @ d) / 4096),
        lambda a, b, c, d: 1000 * (c @ a) + 500 * (c @ b),
    ],
)
def test_regrouping_does_not_overflow_in_half_precision(function):
    scales = (100, 100, 2e-5, 2e-5)
    arrays = [(x * k).astype("float16") for x, k in zip(draw(*[(128, 128)] * 4), scales)]
    wanted = function(*arrays).astype(float)
    assert abs(ta.jit(function)(*arrays) - wanted).max() < 0.01 * abs(wanted).max()


@pytest.mark.parametrize("strides", [(0, 8), (8, 0), (8, 8), (16, 8), (24, 8), (8, 32)])
def test_an_updated_argument_may_overlap_itself(strides):
    def function(a):
        a[1:] += np.arange(3.0)
        return 2 * a

    ours, theirs = np.arange(12.0), np.arange(12.0)
    windows = [np.lib.stride_tricks.as_strided(x, (3, 3), strides) for x in (ours, theirs)]
    assert_same(ta.jit(function)(windows[0]), function(windows[1]))
    assert_same(ours, theirs)


@pytest.mark.parametrize("dtype", ["bool", "uint8", "float32"])
def test_the_power_operator_has_dtypes_of_its_own(dtype):
    def function(a):
        return a**2, a[0, ...] ** 2, a[0] ** 2, np.power(a, 2), a ** np.int64(2), a**0.5, a**2.0

    check(function, np.arange(3).astype(dtype))


@pytest.mark.parametrize("name", ["dtype", "shape", "strides", "real", "imag", "flat", "ndim", "T"])
def test_an_assignment_to_an_attribute_is_refused(name):
    with pytest.raises(TypeError, match=f"assignment to the array attribute {name}"):
        ta.jit(lambda a: setattr(a, name, 1))(A * 1j)


def test_the_real_part_of_a_real_array_can_be_assigned():
    def function(a, b):
        a.real = b[0]
        a.real += 1
        return ()

    check(function, A, B)
    with pytest.raises(AttributeError, match="label"):
        ta.jit(lambda a: setattr(a, "label", 1))(A)


def test_bfloat16_has_numpys_dtypes():
    def function(a, b):
        products = a @ a, a @ b, np.dot(a, a), np.inner(a, b), np.vdot(a, a), np.kron(a, a)
        return *products, np.linalg.multi_dot([a, a, a]), a.sum(0), a.max(), a.prod(1), a.trace()

    a = np.array([[1, 2], [-3, 0.5]], pytest.importorskip("ml_dtypes").bfloat16)
    for got, wanted in zip(ta.jit(function)(a, A[:2, :2]), function(a, A[:2, :2]), strict=True):
        assert got.dtype == wanted.dtype
        np.testing.assert_allclose(got.astype(float), wanted.astype(float), rtol=1e-12)
