"""The time that real client jobs spend in einsum, and the time of small calls.

Run as ``python benchmarks/clients.py [JOB ...]``. A job runs twice with each library. The first
run includes planning, and compiling unless the cache folder has the kernels already.
"""

import argparse
import contextlib
import functools
import sys
import time
import timeit
import types
from unittest import mock

import numpy as np

import tensoralg as ta

OURS = "tensoralg"


class Stopwatch:
    """Adds up the time in the functions that it wraps, counting nested calls once."""

    def __init__(self):
        self.seconds, self.calls, self._is_running = 0.0, 0, False

    def wrap(self, function):
        def timed(*arguments, **keywords):
            if self._is_running:
                return function(*arguments, **keywords)
            self._is_running, start = True, time.perf_counter()
            try:
                return function(*arguments, **keywords)
            finally:
                self.seconds += time.perf_counter() - start
                self.calls += 1
                self._is_running = False

        return timed


def backend(library, watch):
    """The name of a module that has the library's functions, timed."""
    name = f"timed_{id(watch)}"
    module = sys.modules[name] = types.ModuleType(name)
    module.watch = watch  # keeps its id from being used again
    for function in ("einsum", "tensordot", "transpose"):
        setattr(module, function, watch.wrap(getattr(library, function)))
    return name


# Each job yields (library, function of a stopwatch that returns the job's answer).


def ccsd():
    from pyscf import cc, gto, lib, scf

    atoms = "O 0 0 0; H 0 0.757 0.587; H 0 -0.757 0.587"
    field = scf.RHF(gto.M(atom=atoms, basis="cc-pvtz", verbose=0)).run()

    def run(einsum, watch):
        with mock.patch.object(lib, "einsum", watch.wrap(einsum)):
            return cc.CCSD(field).run(max_cycle=5, async_io=False).e_corr

    for name, einsum in [(OURS, ta.einsum), ("stock", lib.einsum), ("numpy.einsum", np.einsum)]:
        yield name, functools.partial(run, einsum)


def dmrg():
    import quimb.tensor as qtn

    def run(library, watch):
        name = backend(library, watch)
        start = qtn.MPS_rand_state(30, 4, seed=0)
        solver = qtn.DMRG2(qtn.MPO_ham_heis(30), bond_dims=64, cutoffs=1e-12, p0=start)
        with qtn.contract_backend(name), qtn.tensor_linop_backend(name):
            solver.solve(tol=0, max_sweeps=4)
        return solver.energy.real

    yield OURS, functools.partial(run, ta)
    yield "stock", functools.partial(run, np)


def cp():
    import tensorly as tl
    from tensorly.decomposition import parafac

    tensor = np.random.default_rng(0).random((100, 100, 100))
    tl.tenalg.set_backend("einsum")

    def run(einsum, watch):
        tl.backend.BackendManager.register_backend_method("einsum", watch.wrap(einsum))
        factors = parafac(tensor, 16, n_iter_max=10, tol=0, init="random", random_state=0)
        return np.linalg.norm(tl.cp_to_tensor(factors) - tensor)

    yield OURS, functools.partial(run, ta.einsum)
    yield "stock", functools.partial(run, np.einsum)


def xarray():
    import xarray as xr

    generator = np.random.default_rng(0)
    field = xr.DataArray(generator.random((120, 180, 360), "float32"), dims=["time", "y", "x"])
    patterns = xr.DataArray(generator.random((8, 180, 360), "float32"), dims=["mode", "y", "x"])
    weights = xr.DataArray(generator.random(180), dims=["y"])

    def run(einsum, watch):
        with mock.patch.object(xr.core.duck_array_ops, "einsum", watch.wrap(einsum)):
            for _ in range(10):
                mean = field.weighted(weights).mean(["x", "y"])
                projection = xr.dot(field, patterns, dim=["x", "y"])
        return float(mean.mean() * projection.mean())

    yield OURS, functools.partial(run, ta.einsum)
    yield "stock", functools.partial(run, xr.core.duck_array_ops.einsum)


def dask():
    import dask.array as da
    from dask.array.dispatch import einsum_lookup, tensordot_lookup

    a = da.from_array(np.random.default_rng(0).random((32, 256, 256)), chunks=(8, 128, 256))

    def run(library, watch):
        einsum_lookup.register(np.ndarray, watch.wrap(library.einsum))
        tensordot_lookup.register(np.ndarray, watch.wrap(library.tensordot))
        total = da.einsum("bij,bkj->ik", a, a) + da.tensordot(a, a, ([0, 2], [0, 2]))
        return total.mean().compute(scheduler="synchronous")

    yield OURS, functools.partial(run, ta)
    yield "stock", functools.partial(run, np)


def report_job(job):
    ours = None
    for name, run in job():
        first, second = Stopwatch(), Stopwatch()
        run(first)
        answer = run(second)
        ours = ours or second.seconds
        print(
            f"{job.__name__:<7} {name:<13} first {first.seconds:7.3f} s  "
            f"then {second.seconds:7.3f} s ({second.seconds / ours:5.2f}x)  "
            f"{second.calls:6} calls  answer {answer:.8g}"
        )


def report_small_calls():
    a = np.ones((4, 4))
    calls = {
        "numpy ij,jk": (np, lambda f: f.einsum("ij,jk->ik", a, a)),
        "numpy ij,jk,kl": (np, lambda f: f.einsum("ij,jk,kl->il", a, a, a)),
        "numpy and a scalar": (np, lambda f: f.einsum("ij,->ij", a, 2.0)),
        "lists": (np, lambda f: f.einsum("i,i", [1.0, 2.0], [3.0, 4.0])),
        "numpy tensordot": (np, lambda f: f.tensordot(a, a, ([1], [0]))),
    }
    with contextlib.suppress(ImportError):
        import torch

        for device in ["cpu"] + ["cuda"] * torch.cuda.is_available():
            calls |= small_torch_calls(torch, device)
    for name, (stock, call) in calls.items():
        ours, theirs = (microseconds(functools.partial(call, each)) for each in (ta, stock))
        print(f"{name:<26} tensoralg {ours:6.2f} us  {stock.__name__} {theirs:6.2f} us")


def small_torch_calls(torch, device):
    x = torch.ones(4, 4, device=device)
    w = x.clone().requires_grad_()
    calls = {
        "ij,jk": lambda f: f.einsum("ij,jk->ik", x, x),
        "ij,jk,kl": lambda f: f.einsum("ij,jk,kl->il", x, x, x),
        "ij,ij->ij": lambda f: f.einsum("ij,ij->ij", x, x),
        "ij->i": lambda f: f.einsum("ij->i", x),
        "ij->ji": lambda f: f.einsum("ij->ji", x),
        "tensordot": lambda f: f.tensordot(x, x, 1),
        "ij,jk, recorded": lambda f: f.einsum("ij,jk->ik", w, w),
        "ij,jk, backward": lambda f: torch.autograd.grad(f.einsum("ij,jk->ik", w, w), w, x),
    }
    return {f"torch {device} {name}": (torch, call) for name, call in calls.items()}


def microseconds(call):
    """The best of several batches. A GPU keeps up with calls this small, so none waits."""
    call()
    return min(timeit.repeat(call, number=300, repeat=9)) / 300 * 1e6


if __name__ == "__main__":
    reports = {
        job.__name__: functools.partial(report_job, job) for job in (ccsd, dmrg, cp, xarray, dask)
    }
    reports["small"] = report_small_calls
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("jobs", nargs="*", metavar="JOB", help=f"any of {', '.join(reports)}")
    for chosen in parser.parse_args().jobs or reports:
        reports.get(chosen, lambda name=chosen: parser.error(f"no job is called {name!r}"))()
