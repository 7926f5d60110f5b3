"""The functions around einsum: tensordot, transpose, einsum_path, plan and options."""

import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import tensoralg as ta

from .strategies import expressions, strided
from .support import assert_same, assert_same_outcome, check, draw, draw_for, host, outcome, place

CHAIN = "ij,jk,kl->il"
shapes = st.lists(st.sampled_from([2, 2, 3, 1, 0]), max_size=3)
axes = st.integers(-3, 3)


@given(left=shapes, right=shapes, shared=shapes, data=st.data())
def test_tensordot(xp, left, right, shared, data):
    a, b = draw(left + shared, shared + right)
    assert_same(ta.tensordot(*place(xp, a, b), len(shared)), np.tensordot(a, b, len(shared)))
    p, q = (data.draw(st.permutations(range(x.ndim))) for x in (a, b))
    a, b = a.transpose(p), b.transpose(q)
    pairs = range(len(shared))
    paired = [p.index(len(left) + n) for n in pairs], [q.index(n) - b.ndim for n in pairs]
    assert_same(ta.tensordot(*place(xp, a, b), axes=paired), np.tensordot(a, b, paired))


@pytest.mark.parametrize(
    "axes", [(1, 0), (-1, [0]), (0, 0), (2, 0), (0, 2), ([0, 1], [0]), ([1, 1], [0, 0]), 2, 1.5]
)
def test_tensordot_accepts_and_refuses_as_numpy_does(xp, axes):
    a, b = draw((2, 3), (3, 4, 1))
    got = outcome(lambda: ta.tensordot(*place(xp, a, b), axes))
    assert_same_outcome(got, outcome(lambda: np.tensordot(a, b, axes)))


@given(shape=shapes, axes=st.none() | st.permutations([0, -2, 2]) | st.lists(axes, max_size=3))
def test_transpose(xp, shape, axes):
    (a,) = draw(shape)
    got = outcome(lambda: ta.transpose(xp.asarray(a), axes))
    assert_same_outcome(got, outcome(lambda: np.transpose(a, axes)))


@given(expression=expressions(extents=(2, 3, 4)))
def test_numpy_can_follow_our_path(xp, expression):
    operands = draw(*expression.shapes)
    path, report = ta.einsum_path(expression.subscripts, *place(xp, *operands))
    assert path[0] == "einsum_path" and isinstance(report, str)
    got = check(xp, expression.subscripts, *operands, optimize=path)
    assert_same(got, np.einsum(expression.subscripts, *operands, optimize=path))


def test_the_path_is_for_the_operands_dtype_and_device(xp, monkeypatch):
    module, asked = sys.modules["tensoralg.api.einsum_path"], []
    rates_for = module.rates_for
    monkeypatch.setattr(module, "rates_for", lambda *x: asked.append(x) or rates_for(*x))
    ta.clear_caches()
    operands = [xp.ones((9, 9), dtype) for dtype in ("float32", "complex64", "float16")]
    first = ta.einsum_path(CHAIN, *operands)
    first[0].clear()
    assert len(ta.einsum_path(CHAIN, *operands)[0]) == 3
    assert [(device.on_gpu, dtype) for device, _, dtype in asked] == [(xp is not np, "complex64")]


def test_the_path_starts_with_the_cheap_pair_unless_one_is_given():
    operands = draw_for(CHAIN, i=300, j=300, k=300, l=2)
    assert sorted(ta.einsum_path(CHAIN, *operands)[0][1]) == [1, 2]
    given_path = ["einsum_path", (0, 1), (0, 1)]
    assert ta.einsum_path(CHAIN, *operands, optimize=given_path)[0] == given_path


@given(expression=expressions(), data=st.data())
def test_a_plan_takes_any_strides(xp, expression, data):
    operands = draw(*expression.shapes)
    plan = ta.plan(expression.subscripts, *place(xp, *operands))
    for _ in range(2):
        on_host, on_device = strided(data, xp, operands)
        assert_same(plan(*on_device), np.einsum(expression.subscripts, *on_host))


def test_a_plan_copies_its_constants_and_fills_out(xp):
    a, b, c = draw_for(CHAIN)
    x, y, z = place(xp, a, b, c)
    plan = ta.plan(CHAIN, x, ta.Spec(b.shape, "float64"), z, constants=[0])
    x[...] = 0
    out = xp.empty((len(a), c.shape[1]))
    assert plan(y, z, out=out) is out
    assert_same(out, a @ b @ c)


def test_a_plan_refuses_other_operands(xp):
    x, y = place(xp, *draw((3, 4), (4, 5)))
    plan = ta.plan("ij,jk->ik", x, y)
    for operands in [(x,), (x, y, y), (x[:2], y), (x, y.astype("complex128"))]:
        with pytest.raises((TypeError, ValueError), match="operand"):
            plan(*operands)


def test_a_plan_describes_itself(xp):
    plan = ta.plan(CHAIN, *place(xp, *draw_for(CHAIN, i=300, j=300, k=300, l=2)))
    assert len(plan.path) == 2
    assert plan.flops == pytest.approx(2 * 2 * 300 * 300 * 2, rel=0.01)
    assert plan.peak_bytes >= 300 * 2 * 8
    assert CHAIN in str(plan)


def test_plans_and_calls_outlive_clear_caches(xp):
    operands = draw_for(CHAIN, i=40, j=50, k=60)
    plan = ta.plan(CHAIN, *place(xp, *operands))
    for _ in range(3):
        assert_same(plan(*place(xp, *operands)), host(check(xp, CHAIN, *operands)))
        ta.clear_caches()


def test_the_same_call_gives_the_same_bits(xp):
    rng = np.random.default_rng(0)
    operands = place(xp, *[rng.random((70, 70), "float32") for _ in range(3)])
    first = host(ta.einsum(CHAIN, *operands))
    for repeat in range(12):
        if repeat == 10:
            ta.clear_caches()
        assert_same(ta.einsum(CHAIN, *operands), first)


def test_options_hold_for_one_block_of_one_thread():
    def run():
        return outcome(lambda: float(ta.einsum("i,i", np.ones(2), np.ones(2))))

    running_thread = ThreadPoolExecutor(1)
    assert running_thread.submit(run).result() == run() == 2
    with ta.options(engine="cutensor"), running_thread, ThreadPoolExecutor(1) as new_thread:
        assert run() is ValueError  # host arrays
        assert running_thread.submit(run).result() == 2
        inherits = getattr(sys.flags, "thread_inherit_context", False)
        assert new_thread.submit(run).result() == (ValueError if inherits else 2)
        assert ta.einsum("i,i", np.ones(2), np.ones(2), engine="auto") == 2
        with ta.options(precision="fast"):
            assert run() is ValueError
    assert run() == 2


@pytest.mark.parametrize(
    "option",
    [{"engine": "fast"}, {"precision": 32}, {"workspace": "-1"}, {"memory_limit": "lots"}],
    ids=str,
)
def test_a_bad_option_is_named(option):
    (name,) = option
    with pytest.raises(ValueError, match=name), ta.options(**option):
        pass
    with pytest.raises(ValueError, match=name):
        ta.einsum("i,i", [1], [1], **option)


def test_compute_dtype_widens_the_sum_but_not_the_result(xp):
    terms = np.array([2**24, *[1] * 30, -(2**24)], "float32")
    got = ta.einsum("i,i", *place(xp, terms, np.ones_like(terms)), compute_dtype="float64")
    assert_same(got, np.float32(30))


@pytest.mark.parametrize("length", [2, 2000])
@pytest.mark.parametrize("item", [2**31, 0.5, np.float32(2), np.arange(3)], ids=repr)
def test_a_full_tensordot_of_objects_holds_an_object(item, length):
    a = np.empty(length, object)
    a.fill(item)
    wanted = np.tensordot(a, a, 1)
    for got in (ta.tensordot(a, a, 1), ta.tensordot(ta.Tensor(a), a, 1).array):
        assert (type(got), got.shape, got.dtype) == (np.ndarray, (), object)
        assert type(got[()]) is type(wanted[()])
        assert np.all(got[()] == wanted[()])


def test_a_full_tensordot_that_visits_the_gpu_is_an_array(cupy):
    got = ta.tensordot(np.arange(3.0), np.arange(3.0), 1, device="cuda")
    assert type(got) is np.ndarray and got == 5
