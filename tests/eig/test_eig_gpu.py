"""What only a real GPU can show."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from matrices import DTYPES, check_decomposition, check_values, gaussian, hard_stack

import tensoralg as ta


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize(("n", "each"), [(3, 40), (4, 40), (8, 20), (33, 2), (100, 1)])
def test_kernel_on_hard_matrices(gpu, n, each, dtype):
    stack, names = hard_stack(n, dtype, each)
    values, vectors = ta.eig(gpu.asarray(stack), engine="generated")
    check_decomposition(stack, values.get(), vectors.get(), names)
    check_values(stack, ta.eigvals(gpu.asarray(stack), engine="generated").get(), names)


@pytest.mark.parametrize("dtype", DTYPES[::3], ids=str)
@pytest.mark.parametrize("engine", ["generated", "blas"])
def test_large_matrices(gpu, engine, dtype):
    rng = np.random.default_rng(0)
    stack = np.array([gaussian(rng, 270, dtype) for _ in range(2)], dtype)
    values, vectors = ta.eig(gpu.asarray(stack), engine=engine)
    check_decomposition(stack, values.get(), vectors.get(), np.arange(2))


def test_a_memory_limit_keeps_the_bits_or_raises(gpu):
    a = gpu.asarray(np.random.default_rng(0).standard_normal((9, 128, 128)))
    assert gpu.array_equal(ta.eig(a, memory_limit="600kB")[1], ta.eig(a)[1])
    for engine in ("generated", "blas"):
        with pytest.raises(MemoryError, match="128x128"):
            ta.eig(a, memory_limit=1000, engine=engine)


@pytest.mark.parametrize("engine", ["generated", "blas"])
def test_threads_use_their_own_streams(gpu, engine):
    def solve(scale):
        with gpu.cuda.Stream(non_blocking=True):
            busy = gpu.ones(2**24)
            for _ in range(20):
                busy += 1
            # Another stream would read this matrix before it is written.
            a = gpu.diag(busy[:40] * scale * gpu.arange(40))
            return np.sort(ta.eigvals(a, engine=engine).get())

    with ThreadPoolExecutor(3) as pool:
        for scale, values in enumerate(pool.map(solve, [1, 2, 3]), start=1):
            np.testing.assert_allclose(values, 21 * scale * np.arange(40))


def test_host_arrays_can_visit_the_gpu(gpu):
    stack, names = hard_stack(4, DTYPES[1])
    values, vectors = ta.eig(stack, device="cuda")
    assert type(values) is type(vectors) is np.ndarray
    check_decomposition(stack, values, vectors, names)


def test_cuda_tensors_are_answered_in_kind(gpu):
    torch = pytest.importorskip("torch")
    if not torch.cuda.is_available():
        pytest.skip("PyTorch has no CUDA")
    stack, names = hard_stack(4, DTYPES[1])
    values, vectors = ta.eig(torch.from_numpy(stack).cuda())
    assert values.is_cuda and vectors.is_cuda
    check_decomposition(stack, values.cpu().numpy(), vectors.cpu().numpy(), names)
