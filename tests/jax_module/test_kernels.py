"""The choice of our kernels, and how they run inside XLA's programs."""

import gc
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import jax
import numpy as np
import pytest
from jax import lax

import tensoralg as ta
from tensoralg.engines.cpu.device import CPU
from tensoralg.engines.errors import RouteError
from tensoralg.jax import costs, einsum
from tensoralg.jax import kernels as module
from tensoralg.jax.contractions import layouts_of
from tensoralg.runtime.devices import current_gpu, gpu

from .support import arrays, assert_agree, assert_same, kernel_count, ours, theirs

ROTATION = "apq,aip,ajq->aij", [(20_000, 3, 3)] * 3


def traced(subscripts, shapes, dtype="float32", precision="highest", **keywords):
    """The contraction and layouts that the call puts in a trace."""
    types = [jax.ShapeDtypeStruct(shape, dtype) for shape in shapes]
    function = partial(einsum, subscripts, precision=precision, **keywords)
    (equation,) = jax.make_jaxpr(function)(*types).eqns
    return equation.params["contraction"], layouts_of(types)


@pytest.mark.parametrize(("device", "threads"), [(CPU, 2), (CPU, 16), (gpu(None), None)])
@pytest.mark.parametrize(
    ("subscripts", "shapes", "is_ours"),
    [
        (ROTATION[0], [(2_000_000, 3, 3)] * 3, True),
        ("iijk->jk", [(16, 16, 900, 900)], True),
        ("ij,jk->ik", [(4096, 4096)] * 2, False),
        ("ij,ij->ij", [(4096, 4096)] * 2, False),
        ("ij,ij->ij", [(1000, 1000)] * 2, False),
        ("pq,ip,jq->ij", [(3, 3)] * 3, False),
    ],
)
def test_choice_of_route(device, threads, subscripts, shapes, is_ours):
    with ta.options(threads=threads):
        call = traced(subscripts, shapes, precision=None)
    assert costs.prefers_kernels(*call, device) == is_ours


@pytest.mark.parametrize(
    ("subscripts", "shapes", "is_ours"),
    [
        ("bik,bkj->bij", [(200_000, 3, 3)] * 2, False),
        ("bik,bkj->bij", [(200_000, 4, 4)] * 2, True),
        ("bik,bk->bi", [(30, 600, 100), (30, 100)], False),
        ("ibk,bk->bi", [(600, 30, 100), (30, 100)], True),
    ],
)
def test_xla_keeps_what_it_does_in_one_pass_on_the_cpu(subscripts, shapes, is_ours):
    with ta.options(threads=2), jax.enable_x64(True):
        call = traced(subscripts, shapes, "float64")
    assert costs.prefers_kernels(*call, CPU) == is_ours


def test_a_plain_half_product_with_wide_sums_stays_with_xla_on_a_gpu():
    call = traced("ij,jk", [(4096, 4096)] * 2, "bfloat16", preferred_element_type="float32")
    assert not costs.prefers_kernels(*call, gpu(None))


@pytest.fixture
def on_cpu():
    with jax.default_device(jax.devices("cpu")[0]), ta.options(threads=2):
        yield


def test_a_batch_of_small_calls_becomes_one_kernel(on_cpu):
    text = assert_agree(
        lambda f, *x: jax.vmap(partial(f, "pq,ip,jq->ij"))(*x), *arrays(*ROTATION[1])
    )
    assert kernel_count(text) == 1


@pytest.mark.parametrize(
    ("dtype", "precision", "expected"),
    [
        ("float32", None, "fast"),
        ("complex64", "tensorfloat32", "fast"),
        ("float32", "highest", "full"),
        ("float32", (lax.Precision.DEFAULT, lax.Precision.HIGHEST), "full"),
        ("complex128", None, "full"),
    ],
)
def test_a_gpu_rounds_only_where_xla_would(dtype, precision, expected):
    with jax.enable_x64(True):
        call = module.Call.of(*traced("ij,jk", [(4, 4)] * 2, dtype, precision), gpu(None))
    assert call.request.options.precision == expected
    assert module.Call.read(call.text()) == call


def test_a_gpu_kernel_uses_only_the_memory_and_stream_that_it_is_given(cupy):
    subscripts, shapes = "ij,jk,kl->li", [(40, 30), (30, 50), (50, 20)]
    with ta.options(engine="blas"):
        call = module.Call.of(*traced(subscripts, shapes), current_gpu())
    kernel, values = module.bound(call.text(), current_gpu()), jax.device_get(arrays(*shapes))
    assert kernel.scratch_bytes and not kernel.may_replay
    stream = cupy.cuda.Stream(non_blocking=True)
    with stream:
        buffers = [*map(cupy.asarray, values), cupy.empty((20, 40), "float32")]
        buffers.append(cupy.empty(kernel.scratch_bytes + 16, "uint8")[16:])
    held = cupy.get_default_memory_pool().used_bytes()
    kernel.run([buffer.data.ptr for buffer in buffers], stream.ptr)
    assert cupy.get_default_memory_pool().used_bytes() == held
    stream.synchronize()
    np.testing.assert_array_equal(buffers[3].get(), np.einsum(subscripts, *values))


def test_a_program_outlives_its_kernel(kernels):
    a, b = arrays((3, 4), (4, 5))
    compiled = jax.jit(partial(ours, "ij,jk")).lower(a, b).compile()
    module._alive.clear()
    ta.clear_caches()
    gc.collect()
    assert_same(compiled(a, b), theirs("ij,jk", a, b))


def test_a_kernel_that_cannot_be_loaded_gives_way_to_xla(on_cpu, monkeypatch):
    def fail(*arguments):
        raise RouteError("generated", "no compiler")

    monkeypatch.setattr(module, "bound", fail)
    types = [jax.ShapeDtypeStruct(shape, "float32") for shape in ROTATION[1]]
    with pytest.warns(RuntimeWarning, match="no compiler"):
        text = jax.jit(partial(einsum, ROTATION[0])).lower(*types).as_text()
    assert text.count("dot_general") == 2 and kernel_count(text) == 0


def test_a_failure_while_running_reaches_the_caller(kernels, monkeypatch):
    def fail(*arguments):
        raise MemoryError("no room")

    (a,) = arrays((7,))
    compiled = jax.jit(partial(ours, "i,i")).lower(a, a).compile()
    monkeypatch.setattr(module, "bound", fail)
    with pytest.raises(jax.errors.JaxRuntimeError, match="no room"):
        compiled(a, a).block_until_ready()


def test_threads_share_a_program(kernels):
    function = jax.jit(lambda x: ours("bij,bjk,bkl->bli", x, x, x) @ x)
    (a,) = arrays((2000, 6, 6))
    expected = theirs("bij,bjk,bkl->bli", a, a, a) @ a
    with ThreadPoolExecutor(4) as pool:
        for scale, result in enumerate(pool.map(lambda n: function(n % 2 * a), range(12))):
            assert_same(result, scale % 2 * expected)


def test_every_thread_flushes_subnormal_numbers_as_xla_does(kernels, on_cpu):
    tiny = np.full((2000, 500), 1e-20, "float32")
    assert kernel_count(assert_agree(lambda f, x: f("ij,ij->ij", x, x), tiny)) == 1
    # The threads are shared with NumPy's calls, which must keep such numbers.
    assert (ta.einsum("ij,ij->ij", tiny, tiny) > 0).all()


@pytest.mark.parametrize("script", ["sharding.py", "lifetime.py"])
def test_in_a_process_of_its_own(script, tmp_path):
    done = subprocess.run(
        [sys.executable, Path(__file__).parent / "scripts" / script, tmp_path],
        capture_output=True,
        text=True,
        timeout=120,
        env={**os.environ, "JAX_PLATFORMS": "cpu"},
    )
    assert (done.returncode, done.stdout) == (0, "done\n"), done.stderr


@pytest.mark.parametrize("engine", ["generated", "blas", "cutensor"])
def test_kernels_among_the_recorded_commands_of_a_gpu(engine):
    if jax.default_backend() != "gpu":
        pytest.skip("JAX has no GPU")

    def steps(einsum, x, permutation):
        for _ in range(6):
            x = einsum("bij,jk,kl->bli", x, permutation, permutation) + 1
        return x

    (x,) = arrays((8, 64, 64))
    permutation = jax.numpy.eye(64)[::-1]
    with ta.options(engine=engine):
        compiled = jax.jit(partial(steps, ours)).lower(x, permutation).compile()
    expected = jax.jit(partial(steps, theirs))
    with ThreadPoolExecutor(2) as pool:  # new threads have no handles of the libraries yet
        results = list(pool.map(lambda n: compiled(x + n, permutation), range(8)))
    assert_same(results, [expected(x + n, permutation) for n in range(8)])
