"""What a traced function may do, and what it is told when it may not."""

from collections import namedtuple

import numpy as np
import pytest
from einsum.support import assert_same, draw, host

import tensoralg as ta

A, B = draw((12, 12), (12, 12))
SPECIAL = np.array([0.0, -0.0, 1.5, -2, 1e-310, 1e308, np.inf, -np.inf, np.nan])


def test_floats_come_with_each_call_and_other_values_select_a_trace(xp):
    traces = []

    @ta.jit
    def function(a, dt, power, *, turned=False):
        traces.append(None)
        return np.exp(-dt) * ta.contract(
            "ij,jk", a, a.T if turned else a, alpha=dt / 2
        ) ** power, dt + 1

    for dt, power, turned in [(0.5, 1, False), (0.0, 1, False), (2.0, 2, False), (3.0, 2, True)]:
        got, later = function(xp.asarray(A), dt, power, turned=turned)
        np.testing.assert_allclose(
            host(got), np.exp(-dt) * (dt / 2 * A @ (A.T if turned else A)) ** power
        )
        assert later == dt + 1
    assert len(traces) == 3


def test_containers_methods_and_nested_functions():
    Pair, double = namedtuple("Pair", "left right"), ta.jit(lambda a: 2 * a)

    class Model:
        @ta.jit
        def apply(self, weights, pair):
            return {"sum": [weights["w"] @ pair.left], "pair": Pair(double(pair.right), None)}

    got = Model().apply({"w": A}, Pair(B, ta.Tensor(A)))
    assert_same(got["sum"][0].array, A @ B)
    assert_same(got["pair"].left.array, 2 * A)


def test_a_later_call_leaves_earlier_results_alone(xp):
    function = ta.jit(lambda a: (a + 1, np.eye(3), a.copy(), a.copy()))
    first = function(xp.asarray(A))
    first[1][0, 0] = first[2][0, 0] = 7
    second = function(xp.asarray(B))
    for got, wanted in zip((first[0], first[3], second[1]), (A + 1, A, np.eye(3))):
        assert_same(host(got), wanted)


def test_views_of_arguments_and_of_results_stay_views():
    def function(a):
        b = a * 2
        np.einsum("ii->i", b)[1:] += a[0, 1:]
        return a[::2].T, b, b.reshape(-1)[:5], b.diagonal(1), a

    got = ta.jit(function)(A)
    for ours, theirs in zip(got, function(A)):
        assert_same(ours, theirs)
    assert np.shares_memory(got[0], A) and np.shares_memory(got[1], got[2]) and got[4] is A


@pytest.mark.parametrize("second", [lambda x: x, lambda x: x.T, lambda x: x.copy()])
def test_an_update_reaches_an_argument_that_shares_its_memory(xp, second):
    def function(a, b):
        a *= 3
        return a - b

    ours, theirs = xp.asarray(A.copy()), A.copy()
    assert_same(host(ta.jit(function)(ours, second(ours))), function(theirs, second(theirs)))
    assert_same(host(ours), theirs)


def test_arguments_can_swap_their_values(xp):
    @ta.jit
    def swap(a, b):
        a[...], b[...] = b.copy(), a.copy()

    a, b = xp.asarray(A.copy()), xp.asarray(B.copy())
    swap(a, b)
    assert_same(host(a), B)
    assert_same(host(b), A)
    with pytest.raises(ValueError, match="read-only"):
        swap(np.broadcast_to(A, A.shape), B.copy())


def test_a_variable_from_numpy_zeros_can_accumulate():
    def function(a):
        total = np.zeros(a.shape)
        total += a @ a
        other = np.zeros((2, *a.shape), like=a)
        other[1] = total
        return other

    assert_same(ta.jit(function)(A), function(A))


@pytest.mark.parametrize("dtype", ["float64", "float32", "complex128"])
@pytest.mark.parametrize(
    "function",
    [
        lambda a, b: a / b,
        lambda a, b: a**b,
        lambda a, b: (a - a) * b**-2,
        lambda a, b: 0 * a + b**0,
    ],
)
def test_special_values(xp, dtype, function):
    with np.errstate(all="ignore"):
        values = SPECIAL[:4] * (1 + 0.5j) if dtype == "complex128" else SPECIAL
        a, b = np.meshgrid(values.astype(dtype), values.astype(dtype))
        if dtype == "complex128":
            b = b + 3
        got = ta.jit(function)(xp.asarray(a), xp.asarray(b))
        np.testing.assert_allclose(host(got), function(a, b), rtol=1e-6)


@pytest.mark.parametrize("dtype", ["bool", "uint8", "float16", "longdouble", ">f8", "object"])
def test_other_dtypes(dtype):
    a = (A[:3, :3] > 0).astype(dtype)
    got, wanted = (f(a) for f in (ta.jit(lambda a: a @ a + a.T * a), lambda a: a @ a + a.T * a))
    assert got.dtype == wanted.dtype and (got == wanted).all()


def test_empty_arrays(xp):
    full, empty = ta.jit(lambda a: (a.T @ a + 1, 2 * a))(xp.ones((0, 3)))
    assert_same(host(full), np.ones((3, 3)))
    assert empty.shape == (0, 3)


def into_an_alias(a):
    total = alias = np.zeros((12, 12))
    total += a
    return alias


def through_an_unsure_reshape(a):
    product = np.einsum("ij,jk->ki", a, a)
    product.reshape(-1)[0] = 1
    return product


@pytest.mark.parametrize(
    ("function", "named"),
    [
        (lambda a: np.linalg.inv(a), "numpy.linalg.inv"),
        (lambda a: np.linalg.norm(a, 2), "numpy.linalg.norm with ord=2"),
        (lambda a: a.mean(where=True), "numpy.mean with where="),
        (lambda a: np.concatenate([a, a]), "numpy.concatenate"),
        (lambda a: np.arctan2(a, a), "numpy.arctan2"),
        (lambda a: a.cumsum(), "cumsum"),
        (lambda a: a if a[0, 0] else -a, "a branch"),
        (lambda a: a[[0, 1]], "advanced indexing"),
        (lambda a: a + B[0], "from outside.*pass it as an argument"),
        (lambda a: ta.einsum("ij,jk", a, a, precision="fast"), "options of its own"),
        (into_an_alias, "not traced"),
    ],
)
def test_what_cannot_be_traced_is_named_with_its_line(function, named):
    with pytest.raises(TypeError, match=f'(?s){named}.*test_meaning.py", line'):
        ta.jit(function)(A)


def test_other_mistakes_are_named():
    for function, arguments, named in [
        (through_an_unsure_reshape, (A,), "after a write to its reshape"),
        (lambda a, dt: a if dt > 0 else -a, (A, 1.0), "a branch on a float"),
        (lambda d: d.update(x=d["x"] + 1), ({"x": A},), "a change to a list or dict"),
        (lambda a, s: a, (A, {1}), "must be hashable"),
        (lambda a: a, (np.ma.array(A),), "not a MaskedArray"),
    ]:
        with pytest.raises(TypeError, match=named):
            ta.jit(function)(*arguments)
    with pytest.raises(ValueError, match="'j' has size 12 in operand 0 but size 11 in operand 1"):
        ta.jit(lambda a, b: np.einsum("ij,jk", a, b))(A, B[:11])
    with pytest.raises(TypeError, match="unknown keyword 'speed'"):
        ta.jit(speed=1)
