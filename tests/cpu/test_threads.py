"""How many threads a call gets, and the floating-point mode that they work in."""

import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest

import tensoralg as ta
from tensoralg.engines.cpu import threads


@pytest.fixture
def flushing():
    torch = pytest.importorskip("torch")
    yield torch.set_flush_denormal
    torch.set_flush_denormal(False)


def test_workers_take_the_mode_of_each_call(flushing):
    a = np.full((20_000, 64), 1e-21, "float32")
    for flushes in (True, False, True, False):
        flushing(flushes)
        for _ in range(5):
            got = ta.einsum("ij,ij->i", a, a, threads=3).view("int32")
            assert np.count_nonzero(got) == (0 if flushes else len(a))


def test_python_threads_take_it_too(flushing):
    tiny, found = np.full(8, 1e-21, "float32"), []
    for flushes in (True, False, True):
        flushing(flushes)
        threads.run_parallel([lambda: found.append((tiny * tiny).view("int32").any())] * 3)
    assert found == [False] * 3 + [True] * 3 + [False] * 3


@pytest.mark.parametrize(
    ("pools", "variable", "count"),
    [
        ([("pthreads", 8), ("disabled", 1)], None, 8),
        ([("pthreads", 3), ("sequential", 1)], None, 3),
        ([], "2", 2),
        ([("pthreads", 8)], " 4,2", 4),
        ([], "many", 8),
        ([], "0", 8),
    ],
)
def test_limits_come_from_threaded_blas_and_the_environment(patched, pools, variable, count):
    found = [
        SimpleNamespace(threading_layer=layer, get_num_threads=n.__int__) for layer, n in pools
    ]
    patched.setattr(threads, "blas_libraries", lambda: SimpleNamespace(lib_controllers=found))
    patched.setattr(threads, "_allowed_cores", lambda: 8)
    patched.setattr(threads, "_OMP_NUM_THREADS", variable or "")
    assert threads.thread_count(None) == count


@pytest.mark.parametrize(("at_import", "later"), [("1", "2"), ("2", "1")])
def test_the_variable_counts_as_it_was_at_import(monkeypatch, at_import, later):
    """Starting a Dask cluster sets it to 1 in the user's own process."""
    monkeypatch.setenv("OMP_NUM_THREADS", at_import)
    monkeypatch.setenv("OPENBLAS_NUM_THREADS", "2")
    program = (
        f"import os, tensoralg; os.environ['OMP_NUM_THREADS'] = '{later}'\n"
        "print(tensoralg.engines.cpu.threads.thread_count(None))"
    )
    printed = subprocess.check_output([sys.executable, "-c", program])
    assert int(printed) == min(int(at_import), threads._allowed_cores())
