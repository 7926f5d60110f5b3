"""Each named engine, and how the GPU's objects, memory and streams are handled."""

import contextlib
import gc
import warnings

import numpy as np
import pytest
import standin
import standin.cutensor
import standin.driver
import standin.runtime
from hypothesis import given, settings
from hypothesis import strategies as st

import tensoralg as ta
from tensoralg.engines.cuda import compiler

from .strategies import FLOATS, expressions, strided
from .support import assert_same, check, draw, draw_for, place

KINDS = ["ij,jk->ik", "bij,bkj->bki", "ijk->j", "ii->", "ij,j->ij", "i,j->ij", "ij,jk,kl->l"]


@pytest.mark.parametrize("dtype", [*FLOATS, "float16"])
@pytest.mark.parametrize("subscripts", KINDS)
def test_cutensor_runs_each_kind_of_step(cupy, subscripts, dtype):
    before = standin.calls.copy()
    check(cupy, subscripts, *draw_for(subscripts, dtype), engine="cutensor")
    made = standin.calls - before
    assert made["launch"] == made["cublas.gemm"] == 0


@settings(max_examples=60)
@given(expression=expressions(extents=(2, 3, 4, 1)), dtype=st.sampled_from(FLOATS), data=st.data())
def test_cutensor_takes_strided_views(cupy, expression, dtype, data):
    on_host, on_device = strided(data, cupy, draw(*expression.shapes, dtype=dtype), steps=(1, 2))
    got = ta.einsum(expression.subscripts, *on_device, engine="cutensor")
    assert_same(got, np.einsum(expression.subscripts, *on_host))


@settings(max_examples=30)
@given(expression=expressions(), data=st.data())
def test_generated_kernels_run_anything(xp, expression, data):
    on_host, on_device = strided(data, xp, draw(*expression.shapes))
    got = ta.einsum(expression.subscripts, *on_device, engine="generated")
    assert_same(got, np.einsum(expression.subscripts, *on_host))


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("subscripts", ["ij,jk->ik", "ji,kj->ki", "bij,bkj->bik", "ij,jk,kl->il"])
def test_blas_runs_matrix_products(xp, subscripts, dtype):
    check(xp, subscripts, *draw_for(subscripts, dtype), engine="blas")


@pytest.mark.parametrize("engine", ["auto", "cutensor"])
@settings(max_examples=15)
@given(expression=expressions("abcdef", (3, 7), (2, 3), plain=True))
def test_a_repeated_call_sees_new_values(cupy, engine, expression):
    """The addresses stay the same, so the later calls may replay a graph."""
    on_device, out = [cupy.empty(shape) for shape in expression.shapes], None
    for seed in range(5):
        on_host = draw(*expression.shapes, seed=seed)
        for target, values in zip(on_device, on_host):
            target.set(values)
        out = ta.einsum(expression.subscripts, *on_device, out=out, engine=engine)
        assert_same(out, np.einsum(expression.subscripts, *on_host))


def test_a_call_can_be_captured_into_the_callers_graph(cupy):
    a, b, c = draw_for("ij,jk,kl", i=20, j=30, k=40, l=50)
    with cupy.cuda.Stream(non_blocking=True) as stream:
        operands = place(cupy, a, b, c)
        for _ in range(4):
            ta.einsum("ij,jk,kl", *operands)
        stream.begin_capture()
        result = ta.einsum("ij,jk,kl", *operands)
        graph = stream.end_capture()
        operands[0].set(2 * a)
        graph.launch(stream)
        assert_same(result, 2 * a @ b @ c)


@pytest.mark.parametrize("dtype", ["bool", "int8", "uint64", "float16", "float32", "complex128"])
def test_the_kernels_that_the_stand_in_runs_also_compile(standin_cupy, monkeypatch, dtype):
    pytest.importorskip("cuda.bindings.nvrtc")
    ta.clear_caches()
    monkeypatch.setattr(standin.driver, "kernels", {})
    for subscripts in ("ij,jk->ik", "ij->j"):
        operands = draw_for(subscripts, dtype, i=96, j=80, k=72)
        check(standin_cupy, subscripts, *operands, engine="generated")
    codes = [compiler.machine_code.__wrapped__(spec, "sm_90") for spec in standin.driver.kernels]
    assert {code[:4] for code in codes} == {b"\x7fELF"}


def test_a_named_engine_says_which_step_it_cannot_run(cupy):
    with pytest.raises(ValueError, match=r"cutensor.*ij,jk->ik"):
        ta.einsum("ij,jk->ik", *place(cupy, *draw_for("ij,jk", "int32")), engine="cutensor")


@pytest.mark.parametrize(
    "option",
    [{"workspace": x} for x in ("min", "max", "1MiB")] + [{"algorithm": "gett"}],
    ids=str,
)
def test_cutensor_options(cupy, option):
    operands = draw_for("ijk,klj", i=30, j=20, k=10, l=40)
    check(cupy, "ijk,klj->il", *operands, engine="cutensor", **option)


def test_the_plan_key_holds_the_alignment(cupy):
    (values,) = draw((64 * 64 + 4,), dtype="float32")
    (storage,) = place(cupy, values)
    for engine in ("cutensor", "auto"):
        for start in (0, 4, 2, 1, 0):
            a, x = (flat[start : start + 64 * 64].reshape(64, 64) for flat in (values, storage))
            assert_same(ta.einsum("ij,jk", x, x, engine=engine), a @ a)


def test_work_runs_on_the_current_stream(cupy):
    a, b = draw((200, 200), (200, 200))
    for _ in range(5):
        with cupy.cuda.Stream(non_blocking=True):
            x, y = place(cupy, a, b)
            assert_same(ta.einsum("ij,jk,kl", x + 1, y, y) - 1, (a + 1) @ b @ b - 1)


@pytest.mark.parametrize("engine", ["auto", "cutensor", "blas", "generated"])
def test_a_call_uses_only_the_current_stream_and_does_not_wait(standin_cupy, engine):
    operands = place(standin_cupy, *draw_for("ij,jk,kl"))
    ta.einsum("ij,jk,kl", *operands, engine=engine)
    before = standin.calls.copy()
    with standin_cupy.cuda.Stream() as stream:
        ta.einsum("ij,jk,kl", *operands, engine=engine)
    made = standin.calls - before
    assert made["stream", stream.ptr] > 0
    assert made["stream", 0] == made["synchronize"] == 0


@pytest.mark.parametrize("engine", ["cutensor", "blas", "generated"])
def test_work_runs_on_the_operands_device(standin_cupy, monkeypatch, engine):
    monkeypatch.setattr(standin.runtime, "device_count", 2)
    a, b = draw_for("ij,jk")
    first = place(standin_cupy, a, b)
    with standin_cupy.cuda.Device(1):
        second = place(standin_cupy, a, b)
    for device, operands in enumerate([first, second]):
        got = ta.einsum("ij,jk", *operands, engine=engine)
        assert_same(got, a @ b)
        assert (got.device.id, standin_cupy.cuda.runtime.getDevice()) == (device, 0)
    with pytest.raises((TypeError, ValueError), match=r"device|GPU"):
        ta.einsum("ij,jk", first[0], second[1])


def resources():
    """What is still held once the caches are empty."""
    ta.clear_caches()
    gc.collect()
    return +standin.live, standin.pool.used_bytes()


def test_cutensor_objects_are_reused_and_freed(standin_cupy):
    before = resources()
    for repeat in range(3):
        made = standin.calls["cutensor.create_plan"]
        for subscripts in KINDS:
            check(standin_cupy, subscripts, *draw_for(subscripts), engine="cutensor")
        assert (standin.calls["cutensor.create_plan"] > made) == (repeat == 0)
    assert standin.live["cutensor handle"] == before[0]["cutensor handle"] + 1
    for engine in ("blas", "generated"):
        check(standin_cupy, "ij,jk", *draw_for("ij,jk"), engine=engine)
    assert resources() == before


def test_the_number_of_cutensor_plans_is_bounded(standin_cupy):
    vector = standin_cupy.ones(2**14)
    before, made = resources()[0]["cutensor plan"], 0
    while made < vector.size - 2 and standin.live["cutensor plan"] - before > made - 100:
        made += 1
        ta.einsum("i->", vector[: made + 1], engine="cutensor")
    assert standin.live["cutensor plan"] - before <= made - 100
    ta.clear_caches()


@pytest.fixture
def pool(cupy):
    ta.clear_caches()
    gc.collect()
    pool = cupy.get_default_memory_pool()
    pool.free_all_blocks()
    if getattr(cupy, "is_standin", False):
        yield pool
        pool.set_limit(0)
    else:  # free parts of the default pool's blocks would serve requests beyond the limit
        pool = cupy.cuda.MemoryPool()
        with cupy.cuda.using_allocator(pool.malloc):
            yield pool


@pytest.mark.parametrize("subscripts", ["ji,jk->ik", "ji->i"])
def test_a_workspace_that_does_not_fit_is_given_up(cupy, pool, subscripts):
    # The real cuTENSOR wants a workspace only for a sum that is long enough to split.
    operands = draw_for(subscripts, i=16, j=2**16 if standin.has_real_gpu() else 2**8, k=16)
    wanted = np.einsum(subscripts, *operands)
    arrays, out = place(cupy, *operands), cupy.empty(wanted.shape)
    pool.set_limit(pool.total_bytes() + 4096)
    with pytest.warns(Warning, match="workspace") as caught:
        for _ in range(3):
            assert_same(ta.einsum(subscripts, *arrays, out=out, engine="cutensor"), wanted)
    assert len(caught) == 1


def test_the_preferred_workspace_returns_with_the_memory(standin_cupy):
    operands = place(standin_cupy, *draw_for("ij,jk"))
    ta.clear_caches()
    standin.pool.limit = standin.pool.used_bytes() + 4096
    with pytest.warns(Warning, match="workspace"):
        ta.einsum("ij,jk", *operands, engine="cutensor")
    standin.pool.limit = standin.pool.peak_bytes = 0
    ta.einsum("ij,jk", *operands, engine="cutensor")
    assert standin.pool.peak_bytes >= standin.cutensor.WORKSPACE["contraction"][1]


@pytest.mark.filterwarnings("ignore:.*workspace")
def test_when_the_least_workspace_does_not_fit_the_error_states_it(standin_cupy):
    *operands, out = place(standin_cupy, *draw_for("ij,jk,ik"))
    ta.clear_caches()
    standin.pool.limit = standin.pool.used_bytes()
    with pytest.raises(MemoryError, match=r"1,?024 bytes"):
        ta.einsum("ij,jk", *operands, out=out, engine="cutensor")


@pytest.mark.parametrize("engine", ["auto", "cutensor"])
@pytest.mark.parametrize("failing", [1, 2, 3, 4])
def test_any_allocation_may_fail(standin_cupy, engine, failing):
    a, b, c = draw_for("ij,jk,kl", i=40, j=50, k=60, l=30)
    operands = place(standin_cupy, a, b, c)
    before = resources()
    standin.pool.fail_at = standin.pool.allocations + failing
    with warnings.catch_warnings(action="ignore"), contextlib.suppress(MemoryError):
        assert_same(ta.einsum("ij,jk,kl", *operands, engine=engine), a @ b @ c)
    standin.pool.fail_at = None
    assert_same(ta.einsum("ij,jk,kl", *operands, engine=engine), a @ b @ c)
    assert resources() == before


@pytest.mark.parametrize("subscripts", ["ij,j->i", "i,ij->j", "ijk,jk->i", "ij,ij->"])
def test_a_product_with_a_vector_needs_no_plan_while_it_fits_the_caches(subscripts):
    sizes = {"i": 500, "j": 300, "k": 2}
    arrays = draw(*[[sizes[x] for x in term] for term in subscripts.split("->")[0].split(",")])
    ta.clear_caches()
    assert_same(ta.einsum(subscripts, *arrays), np.einsum(subscripts, *arrays))
    assert not ta.cache_info()["kernels"]["entries"]
