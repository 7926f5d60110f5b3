"""Generated kernels on OpenBLAS's and PyTorch's workers."""

import _thread
import ctypes
import os
import signal
import threading
import time

import numpy as np
import pytest

import tensoralg as ta
from tensoralg.engines.cpu.generated import borrowing
from tensoralg.engines.cpu.generated.openmp import is_forked
from tensoralg.engines.cpu.generated.pool import pool
from tensoralg.engines.cpu.generated.rivals import clock_of
from tensoralg.kernels.cpu import words

SQUARE = np.random.default_rng(0).standard_normal((300, 300))


@pytest.fixture
def borrower():
    found = pool()._borrower
    SQUARE @ SQUARE
    if found.next_look == np.inf or not any(x.is_spinning() for x in found._loaded()):
        pytest.skip("this BLAS has no workers to lend")
    return found


def until(condition, work):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        work()


def product(a=SQUARE):
    return ta.einsum("ij,kj->ki", a, a)


def beside_blas(a=SQUARE):
    SQUARE @ SQUARE
    return product(a)


def test_workers_are_borrowed_while_they_spin_and_the_bits_stay(borrower):
    until(lambda: borrower._lender is not None, beside_blas)
    borrowed = beside_blas()
    until(lambda: borrower._lender is None, lambda: (time.sleep(0.2), product()))
    np.testing.assert_array_equal(product(), borrowed)
    np.testing.assert_allclose(borrowed, SQUARE @ SQUARE.T, atol=1e-11)


def test_our_own_calls_do_not_keep_them_awake(borrower, patched):
    patched.setattr(borrowing, "_LEASE_SECONDS", 0.02)
    until(lambda: not any(x.is_spinning() for x in borrower._loaded()), product)
    until(lambda: borrower._lender is not None, beside_blas)


def test_they_are_left_alone_while_another_librarys_thread_works(borrower):
    done, values = threading.Event(), np.ones(10**5)

    def work():
        while not done.is_set():
            np.sin(values)

    def has_noticed():
        return borrower.rivals._expected_until > time.monotonic()

    until(lambda: borrower._lender is not None, beside_blas)
    _thread.start_new_thread(work, ())  # unknown to `threading`, as OpenMP's threads are
    try:
        until(has_noticed, beside_blas)
        assert borrower._lender is None
    finally:
        done.set()
    until(lambda: borrower._lender is not None, beside_blas)


def test_their_clocks_are_found_so_that_they_are_not_rivals(borrower):
    def has_all():
        lender = borrower._lender
        return lender is not None and len(lender.clocks) + 1 >= lender.loan[words.Loan.THREADS]

    until(has_all, beside_blas)
    others = set(map(int, os.listdir("/proc/self/task"))) - {threading.get_native_id()}
    assert borrower._lender.clocks <= set(map(clock_of, others)) & borrower.rivals.known_clocks


def test_they_get_their_floating_point_mode_back(borrower):
    torch = pytest.importorskip("torch")
    tiny = np.full((300, 300), 1e-21, "float32")
    until(lambda: borrower._lender is not None, beside_blas)
    torch.set_flush_denormal(True)
    try:
        assert not beside_blas(tiny).view("int32").any()
    finally:
        torch.set_flush_denormal(False)
    assert (tiny @ tiny).all()


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore:os.fork:RuntimeWarning")
def test_a_fork_waits_for_a_call_on_them(borrower):
    wanted, done, results = product(), threading.Event(), []

    def work():
        while not done.is_set():
            results[:] = [product()]

    thread = threading.Thread(target=work)
    thread.start()
    try:
        for _ in range(5):
            until(lambda: borrower._lender is not None, lambda: SQUARE @ SQUARE)
            if not (child := os.fork()):
                os._exit(not np.array_equal(beside_blas(), wanted))
            assert os.waitpid(child, 0)[1] == 0
    finally:
        done.set()
        thread.join()
    np.testing.assert_array_equal(results[0], wanted)


@pytest.fixture
def tensor():
    """Calls on it run on PyTorch's workers."""
    torch = pytest.importorskip("torch")
    found, tensor = pool()._borrower, torch.from_numpy(SQUARE)
    if found.next_look == np.inf or torch.get_num_threads() < 2 or is_forked():
        pytest.skip("PyTorch has no workers to lend")
    until(is_on_openmp, lambda: product(tensor))
    return tensor


def is_on_openmp():
    teams = filter(None, pool()._borrower._teams.values())
    return any(pool()._words[words.Pool.LOAN] == ctypes.addressof(x.loan) for x in teams)


def test_pytorchs_workers_serve_only_while_tensors_come_and_the_bits_stay(tensor):
    borrowed = product(tensor).numpy()
    until(lambda: not is_on_openmp(), product)
    np.testing.assert_array_equal(product(), borrowed)
    np.testing.assert_allclose(borrowed, SQUARE @ SQUARE.T, atol=1e-11)


@pytest.mark.parametrize("threads", [1, 5])
def test_pytorchs_team_may_have_any_size(tensor, threads):
    import torch

    wanted, before = product(), torch.get_num_threads()
    torch.set_num_threads(threads)
    try:
        np.testing.assert_array_equal(product(tensor).numpy(), wanted)
    finally:
        torch.set_num_threads(before)


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore:os.fork:RuntimeWarning")
def test_a_forked_child_does_not_wait_for_pytorchs_workers(tensor):
    wanted = product(tensor).numpy()
    if not (child := os.fork()):
        signal.signal(signal.SIGALRM, signal.SIG_DFL)
        signal.alarm(30)
        time.sleep(0.2)  # until the next look
        os._exit(not np.array_equal(product(tensor).numpy(), wanted))
    assert os.waitpid(child, 0)[1] == 0
