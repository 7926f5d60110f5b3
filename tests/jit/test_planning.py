"""What `jit` shares, factors and fuses, and what a call costs in launches and memory."""

from functools import partial

import numpy as np
import pytest
import standin
from einsum.support import assert_same, draw, host
from memory.peaks import peak_of

import tensoralg as ta
from tensoralg.caching import counts

A, B, C, D = draw(*[(96, 96)] * 4)
PRODUCT = 2 * 96**3


def checked_plan(function, *arrays, **options):
    jitted = ta.jit(function, **options)
    np.testing.assert_allclose(jitted(*arrays), function(*arrays), rtol=1e-12)
    return jitted.plan(*arrays)


def steps(plan):
    return len(str(plan).splitlines()) - 4


def test_an_equal_product_runs_once_however_it_is_written():
    def function(a, b):
        return (a @ b) * np.einsum("yz,xy->zx", b, a) * np.tensordot(b.T, a.T, 1)

    plan = checked_plan(function, A, B)
    assert steps(plan) == 2 and plan.flops < 1.1 * PRODUCT and "1 products shared" in str(plan)


def test_paths_are_chosen_so_that_terms_share():
    def function(a, b, c, d):
        return np.einsum("ij,jk,kl->il", a, b, c) * np.einsum("jk,kl,lm->jm", b, c, d)

    assert checked_plan(function, A, B, C, D).flops < 3.1 * PRODUCT


def test_a_common_factor_is_taken_out_only_where_that_pays():
    def function(a, b, c):
        return a @ b - 2 * np.einsum("kj,ij->ik", c, a)

    assert checked_plan(function, A, B, C, threads=2).flops < 1.1 * PRODUCT
    assert "0 saved by factoring" in str(checked_plan(lambda a, b, x: a @ x + b @ x, A, B, C[0]))


def test_terms_accumulate_straight_into_an_argument():
    def function(total, a, b, c, d):
        total += 0.5 * (a @ b).T
        total -= (2 * c) @ d

    total, jitted = A.copy(), ta.jit(function)
    assert jitted(total, A, B, C, D) is None
    assert_same(total, A + 0.5 * (A @ B).T - 2 * C @ D)
    plan = jitted.plan(total, A, B, C, D)
    assert (steps(plan), plan.peak_bytes) == (2, 0)


def test_elementwise_work_and_its_sum_are_one_pass():
    def function(a, b):
        return np.sum((4 * a - a.T) / (9 + b) * np.exp(-b), axis=0)

    assert steps(checked_plan(function, A, B)) == 1


def test_other_extents_need_no_trace_and_no_plan():
    traces = []

    @ta.jit
    def function(a, b):
        traces.append(None)
        return (a[1:] - a[:-1]) @ b + a[0] @ b

    for rows, columns in [(70, 20), (128, 32), (99, 17)]:
        a, b = draw((rows, columns), (columns, 3))
        assert_same(function(a, b), (a[1:] - a[:-1]) @ b + a[0] @ b)
    assert len(traces) == 1


def test_an_extent_that_is_read_pins_only_itself():
    function = ta.jit(lambda a: a.sum(0) / len(a))
    function(np.ones((40, 70)))
    before = counts["families planned"]
    assert_same(function(np.ones((40, 90))), np.ones(90))
    assert counts["families planned"] == before
    assert_same(function(np.ones((41, 90))), np.ones(90))


def test_many_terms():
    def function(x, stack):
        for matrix in stack:
            x = x + 0.01 * np.tanh(x @ matrix)
        return x

    checked_plan(function, A[:2, :3], draw((300, 3, 3))[0])


def test_a_chain_with_more_scalars_than_a_kernel_takes(xp):
    def function(x):
        for n in range(200):
            x = (1 + n / 1000) * x - n
        return x

    np.testing.assert_allclose(host(ta.jit(function)(xp.asarray(A[0]))), function(A[0]))


def test_a_memory_limit_holds_or_is_reported():
    def function(a, b, c):
        return np.einsum("ijx,jk,kli->lx", a, b, c) + 1

    arrays = draw((60, 64, 64), (64, 64), (64, 64, 60))
    # Generated kernels may fuse the intermediate away, but BLAS has to store it.
    assert checked_plan(function, *arrays, engine="blas").peak_bytes > 2**20
    for engine in ("auto", "blas"):
        options = {"engine": engine, "memory_limit": 2**19}
        assert checked_plan(function, *arrays, **options).peak_bytes <= 2**19
        limited = partial(ta.jit(function, **options), *arrays)
        assert peak_of(np, limited)[1] < 2**19 + 2**17
    with pytest.raises(MemoryError, match="own arrays"):
        ta.jit(lambda a: np.exp(a @ a).sum(), memory_limit=1000)(A)


def many_products(*arrays):
    return sum(np.tanh(a @ b) @ a for a in arrays for b in arrays for a in (a, a.T))


def test_a_warm_call_is_one_graph_launch_also_on_new_arrays(standin_cupy):
    function, kept = ta.jit(many_products), []
    for turn in range(6):
        arrays = [x[:4, :4] * (turn + 1) / 9 for x in (A, B, C)]
        kept.append([standin_cupy.asarray(x) for x in arrays])
        before = standin.calls["graph launch"]
        np.testing.assert_allclose(host(function(*kept[-1])), many_products(*arrays), atol=1e-12)
    assert standin.calls["graph launch"] == before + 1


def test_a_hot_function_keeps_its_bits(cupy):
    size = 12 if getattr(cupy, "is_standin", False) else 700
    arrays = [cupy.asarray(x / 9) for x in draw(*[(size, size)] * 2, dtype="float32")]
    function = ta.jit(many_products)
    first = host(function(*arrays))
    for _ in range(5):
        np.testing.assert_array_equal(host(function(*arrays)), first)


@pytest.mark.parametrize("dtype", ["float64", "longdouble"])
def test_elementwise_work_step_by_step_keeps_to_the_limit(dtype):
    def function(a):
        product = a @ a
        return (np.exp(product / 9) * np.tanh(product) + a).sum(0)

    a = (A / 96).astype(dtype)
    limit = a.nbytes * 5 // 4
    limited = ta.jit(function, memory_limit=limit)
    got, peak = peak_of(np, lambda: limited(a))
    np.testing.assert_allclose(got, function(a), atol=1e-12)
    assert peak < limit + 2**13


@pytest.mark.parametrize("engine", ["blas", "cutensor"])
def test_a_library_runs_the_products_and_other_routes_the_rest(xp, engine):
    if xp is np and engine == "cutensor":
        pytest.skip("cuTENSOR needs a GPU")

    def function(a, b):
        return np.exp(a / 9) @ b[0] + (a @ b).sum(0) / (9 + (a * b).max())

    a, b, jitted = A[:6, :6].copy(), B[:6, :6].copy(), ta.jit(function, engine=engine)
    arrays = xp.asarray(a), xp.asarray(b)
    np.testing.assert_allclose(host(jitted(*arrays)), function(a, b), rtol=1e-12)
    assert str(jitted.plan(*arrays)).lower().count(engine) >= 2
