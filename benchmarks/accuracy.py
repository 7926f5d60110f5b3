"""Compares the rounding error of the default routes with that of the device's matmul and sum.

    python benchmarks/accuracy.py --device cuda --workers 14

Errors are in roundings, against a sum in a wider type, as "ours/native". A line is marked if ours
is over four times the native one, if non-finite values spread differently, or if bits change.
"""

import argparse
import functools
import multiprocessing
import os
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor, as_completed
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))

from stress import rounding
from stress.rounding import Case

CASES = [
    Case("ik,kj->ij", dict(i=1024, j=1024, k=2048)),
    Case("ik,jk->ij", dict(i=128, j=128, k=2**15)),
    Case("i->", dict(i=10**7)),
    Case("i,i->", dict(i=10**7)),
    Case("ki,kj->ij", dict(i=4, j=4, k=2**20)),
    Case("ij->j", dict(i=2**20, j=4)),
    Case("ij->i", dict(i=64, j=2**16)),
    Case("ijk->j", dict(i=200, j=100, k=200)),
    Case("ij,j->i", dict(i=512, j=8192)),
    Case("ij,i->j", dict(i=8192, j=512)),
    Case("ij,ij->j", dict(i=2**14, j=128)),
    Case("ij,ij->i", dict(i=2**12, j=512)),
    Case("ik,kj->ij", dict(i=200, j=200, k=1000)),
    Case("ik,kj->ij", dict(i=24, j=20, k=1200)),
    Case("ik,kj->ij", dict(i=2**14, j=16, k=128)),
    Case("bik,bjk->bij", dict(b=32, i=128, j=128, k=512)),
    Case("bik,bkj->bij", dict(b=2**16, i=4, j=4, k=4)),
    Case("dca,cbd->ba", dict(a=96, b=96, c=128, d=160)),
    Case("aebf,dfce->abcd", dict(a=32, b=32, c=32, d=32, e=32, f=32)),
    Case("cik,ckl,clj->cij", dict(c=2**14, i=6, j=6, k=6, l=6)),
    Case("ni,ij,nj->n", dict(n=2**14, i=64, j=64)),
    Case("ij,jk,k->i", dict(i=40, j=40, k=40)),
    Case("ij,j->i", dict(i=8, j=3000)),
    Case("ij->j", dict(i=10**4, j=3)),
    Case("ij,ij->", dict(i=100, j=200)),
    Case("i->", dict(i=50_000)),
]
DTYPES = ["float32", "float64", "complex64", "complex128"]


def measure(job, device, repeats):
    """Whether all is well with a case in one dtype, and its line of the report."""
    case, dtype = job
    xp = np if device == "cpu" else __import__("cupy")
    rng, cells, faults = np.random.default_rng(0), [], []
    with tempfile.TemporaryDirectory() as folder, np.errstate(all="ignore"):
        if dtype == "float32":
            os.environ["TENSORALG_CACHE_DIR"], shared = folder, os.environ["TENSORALG_CACHE_DIR"]
            if not rounding.keeps_its_bits(
                xp, case, rounding.cancelling(case, dtype, rng), repeats
            ):
                faults.append("BITS CHANGE")
            os.environ["TENSORALG_CACHE_DIR"] = shared
        for data in rounding.data_for(dtype):
            ours, theirs = rounding.errors(xp, case, data(case, dtype, rng))
            cells.append(f"{data.__name__} {ours:.2g}/{theirs:.2g}")
            faults += [] if rounding.is_accurate(ours, theirs) else ["INACCURATE"]
        if count := rounding.misplaced_non_finite(xp, case, dtype, rng):
            faults.append(f"{count} NON-FINITE MISPLACED")
    line = [f"{case!s:36} {dtype:10}", *cells, f"[{rounding.route(xp, case, dtype)}]", *set(faults)]
    return not faults, "  ".join(line)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--dtype", choices=DTYPES, nargs="+", default=DTYPES)
    parser.add_argument("--repeats", type=int, default=1000, help="of each float32 call")
    parser.add_argument("--workers", type=int, default=1)
    arguments = parser.parse_args()
    jobs = [(case, dtype) for dtype in arguments.dtype for case in CASES]
    run = functools.partial(measure, device=arguments.device, repeats=arguments.repeats)
    passed = 0
    with tempfile.TemporaryDirectory() as folder:
        os.environ["TENSORALG_CACHE_DIR"] = folder
        with ProcessPoolExecutor(arguments.workers, multiprocessing.get_context("spawn")) as pool:
            for future in as_completed([pool.submit(run, job) for job in jobs]):
                is_well, line = future.result()
                passed += is_well
                print(line, flush=True)
    print(f"{passed} of {len(jobs)} pass")
    return passed < len(jobs)


if __name__ == "__main__":
    sys.exit(main())
