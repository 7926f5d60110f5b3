"""How the CPU's route shares out a stack, between its kernel, LAPACK and threads."""

import threading

import numpy as np
import pytest
import threadpoolctl
from matrices import DTYPES, check_decomposition, check_values, hard_stack, spectrum_distance

import tensoralg as ta
from tensoralg.engines.cpu import processor
from tensoralg.engines.cpu.blas_pool import blas_libraries, limited_blas
from tensoralg.engines.cpu.threads import thread_count
from tensoralg.linalg.host import whole


def blas_threads():
    return max(library["num_threads"] for library in blas_libraries().info())


@pytest.fixture
def calls(monkeypatch):
    """The thread, the size of the BLAS pool and the count of matrices of each call to LAPACK."""
    seen, original = [], whole.eig

    def spy(stack):
        seen.append((threading.get_ident(), blas_threads(), len(stack)))
        return original(stack)

    monkeypatch.setattr(whole, "eig", spy)
    ta.clear_caches()
    yield seen
    ta.clear_caches()


@pytest.mark.parametrize("shape", [(5001, 3, 3), (70_000, 4, 4), (7, 20, 20)])
def test_shares_cover_the_stack(shape):
    a = np.random.default_rng(0).standard_normal(shape)
    assert np.array_equal(ta.eigvals(a, threads=2, engine="blas"), np.linalg.eigvals(a))


def test_workers_run_together_with_one_blas_thread_each(calls, monkeypatch):
    if thread_count(None) < 2:
        pytest.skip("needs two cores")
    before, spy, meeting = blas_threads(), whole.eig, threading.Barrier(2, timeout=30)
    monkeypatch.setattr(whole, "eig", lambda stack: (meeting.wait(), spy(stack))[1])
    ta.eig(np.ones((9, 40, 40)), threads=2)
    assert sorted(call[1:] for call in calls) == [(1, 4), (1, 5)]
    assert blas_threads() == before


def test_limits_on_threads_are_kept(calls):
    ta.eig(np.ones((9, 40, 40)), threads=1)
    with threadpoolctl.threadpool_limits(1):
        ta.eig(np.ones((9, 40, 40)))
    assert calls == [(threading.get_ident(), 1, 9)] * 2


def test_matrices_that_do_not_converge_are_named(calls, monkeypatch):
    original = whole.eig

    def failing(stack):
        if (stack < 0).any():
            raise np.linalg.LinAlgError("Eigenvalues did not converge")
        return original(stack)

    monkeypatch.setattr(whole, "eig", failing)
    a = np.ones((3000, 2, 2))
    a[[5, 2999]] = -7
    with pytest.raises(np.linalg.LinAlgError, match=r"converge for 2 of 3000 .*\[5\], a\[2999\]$"):
        ta.eig(a, engine="blas")


def test_overlapping_limits_restore_the_pool():
    before, first, second = blas_threads(), limited_blas(1), limited_blas(1)
    first.__enter__()
    second.__enter__()
    first.__exit__(None, None, None)
    assert blas_threads() == 1
    second.__exit__(None, None, None)
    assert blas_threads() == before


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize("n", [2, 3, 4, 7, 16])
def test_the_kernel_solves_most_random_matrices_and_lapack_the_hard_ones(calls, n, dtype):
    parts = np.random.default_rng(n).standard_normal((2, 301, n, n))
    usual = (parts[0] + 1j * parts[1] if dtype.kind == "c" else parts[0]).astype(dtype)
    hard, names = hard_stack(n, dtype)
    stack = np.concatenate([hard, usual])
    names = np.concatenate([names, ["random"] * len(usual)])
    values, vectors = ta.eig(stack)
    assert 0 < sum([count for *_, count in calls]) < len(hard) + len(usual) // 8
    check_decomposition(stack, values, vectors, names)
    check_values(stack, ta.eigvals(stack), names)
    distances = map(spectrum_distance, values[len(hard) :], np.linalg.eigvals(usual))
    assert max(distances) < 1000 * np.finfo(dtype).eps


def test_a_matrix_does_not_depend_on_its_neighbours_or_its_strides():
    a = np.random.default_rng(0).standard_normal((200, 5, 5))
    for whole_stack, part in zip(ta.eig(a), ta.eig(np.asfortranarray(a)[:2:-2])):
        assert np.array_equal(whole_stack[:2:-2], part)


def test_the_kernel_names_matrices_that_are_not_finite():
    a = np.random.default_rng(0).standard_normal((100, 3, 3))
    a[[3, 98], 1, 2] = np.inf, np.nan
    with pytest.raises(np.linalg.LinAlgError, match=r"NaN in 2 of 100 .*\[3\], a\[98\]$"):
        ta.eigvals(a)


def test_badly_scaled_and_triangular_matrices_keep_lapacks_accuracy():
    rng = np.random.default_rng(0)
    a, scales = rng.standard_normal((100, 6, 6)), 2.0 ** rng.integers(-9, 9, (100, 6))
    for stack, like in [(a * scales[:, :, None] / scales[:, None], a), (np.tril(a), np.triu(a))]:
        assert max(map(spectrum_distance, ta.eigvals(stack), np.linalg.eigvals(like))) < 1e-12


@pytest.mark.parametrize("n", [3, 6])
def test_conjugate_pairs_of_nearly_defective_matrices(n):
    turn, noise = np.random.default_rng(n).standard_normal((2, 500, n, n))
    q = np.linalg.qr(turn).Q
    sizes = 10.0 ** np.linspace(-12, -2, 500)[:, None, None]
    stack = q @ (np.eye(n) + np.eye(n, k=1)) @ q.mT + sizes * noise
    check_decomposition(stack, *ta.eig(stack), np.arange(500))


@pytest.mark.skipif(processor.FAMILY != "avx512", reason="needs two widths of vector")
def test_the_bits_do_not_depend_on_the_width_of_vectors(calls, monkeypatch):
    a = np.random.default_rng(0).standard_normal((99, 4, 4))
    wide = ta.eig(a)
    monkeypatch.setattr(processor, "FAMILY", "avx2")
    ta.clear_caches()
    assert all(map(np.array_equal, wide, ta.eig(a)))
