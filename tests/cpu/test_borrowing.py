"""Generated kernels on OpenBLAS's workers."""

import os
import threading
import time

import numpy as np
import pytest

import tensoralg as ta
from tensoralg.engines.cpu.generated import borrowing
from tensoralg.engines.cpu.generated.pool import pool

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
