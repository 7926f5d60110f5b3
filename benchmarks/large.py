"""Times large contractions: under a memory limit, streamed, with many operands, and on Dask.

python benchmarks/large.py limit [--device cuda] [--only NAME ...]
python benchmarks/large.py streaming [--gigabytes 4]
python benchmarks/large.py chain
python benchmarks/large.py cluster [--extent 72]
"""

import argparse
import math
import subprocess
import sys
import time
from pathlib import Path

import numpy as np

import tensoralg as ta
from tensoralg.cli.bench import workloads

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))

from memory.peaks import peak_of

CUBE = "abc,ade,bfg,chi,dfj,ehk,gil,jkl->"
LEAST_PEAK_BYTES = 2**23  # a tenth of less than this is no limit that anyone would set


def best_seconds(call, wait=lambda: None, repeats=3):
    times = []
    for _ in range(repeats):
        wait()
        start = time.perf_counter()
        call()
        wait()
        times.append(time.perf_counter() - start)
    return min(times)


def limit_cases(device):
    side, ring, orbitals, rows = (
        (96, 6000, 96, 80_000) if device == "cuda" else (48, 2000, 64, 20_000)
    )
    basis, vectors = [(orbitals, orbitals)] * 2, (rows, 128)
    yield "cube", CUBE, [(side,) * 3] * 8, "float64"
    yield "ring", "ab,bc,cd,da->", [(ring, ring)] * 4, "float64"
    yield "four_index", "pi,qj,ijkl,rk,sl->pqrs", [*basis, (orbitals,) * 4, *basis], "float64"
    yield "bilinear", "ni,kij,nj->nk", [vectors, (32, 128, 128), vectors], "float64"
    for case in workloads.shipped(device):
        if case.family == "network":
            yield case.name, case.subscripts, case.shapes, case.dtype


def limit(arguments):
    """The limit is a tenth of the peak of the plan that has none."""
    xp = __import__("cupy") if arguments.device == "cuda" else np
    wait = xp.cuda.runtime.deviceSynchronize if xp is not np else lambda: None
    rng = np.random.default_rng(0)
    print(f"{'case':28}{'limit MiB':>10}{'peak MiB':>10}{'whole ms':>10}{'sliced ms':>10}", end="")
    print(f"{'ratio':>7}{'plan s':>8}{'error':>9}", flush=True)
    for name, subscripts, shapes, dtype in limit_cases(arguments.device):
        if arguments.only and name not in arguments.only:
            continue
        operands = [
            xp.asarray((rng.random(x) / math.prod(x) ** 0.25).astype(dtype)) for x in shapes
        ]
        whole = ta.plan(subscripts, *operands)
        if whole.peak_bytes < LEAST_PEAK_BYTES:
            continue
        room, start = whole.peak_bytes // 10, time.perf_counter()
        sliced = ta.plan(subscripts, *operands, memory_limit=room)
        planning = time.perf_counter() - start
        calls = [lambda plan=plan, operands=operands: plan(*operands) for plan in (whole, sliced)]
        wanted, got = (call() if xp is np else call().get() for call in calls)
        error = float(abs(got - wanted).max() / abs(wanted).max())
        peak = peak_of(xp, calls[1])[1] - got.nbytes
        before, after = (best_seconds(call, wait) for call in calls)
        print(
            f"{name:28}{room / 2**20:10.2f}{peak / 2**20:10.2f}{before * 1e3:10.1f}"
            f"{after * 1e3:10.1f}{after / before:7.2f}{planning:8.2f}{error:9.0e}",
            flush=True,
        )


def streaming(arguments):
    """Beside uploading everything with CuPy, which needs room for all of it."""
    import cupy

    rows = int(arguments.gigabytes * 2**30 / 8 / 1024)
    data, weights = np.ones((rows, 1024)), np.ones((1024, 1024))
    room = data.nbytes // 10
    for subscripts, other in [("ni,i->n", weights[0]), ("ni,ij->nj", weights)]:

        def streamed(subscripts=subscripts, other=other):
            return ta.einsum(subscripts, data, other, device="cuda", memory_limit=room)

        def uploaded(other=other):
            return (cupy.asarray(data) @ cupy.asarray(other)).get()

        assert (streamed() == 1024).all()
        peak, ours, theirs = (
            peak_of(cupy, streamed)[1],
            best_seconds(streamed),
            best_seconds(uploaded),
        )
        print(
            f"{subscripts:10} limit {room / 2**20:.0f} MiB, peak {peak / 2**20:.0f} MiB, "
            f"{ours:.3f} s ({data.nbytes / ours / 1e9:.1f} GB/s in); all at once {theirs:.3f} s",
            flush=True,
        )


def chain(arguments):
    """Each length runs in a new process, so that its first call and its memory are its own."""
    if arguments.length is None:
        for length in (1000, 10_000, 100_000):
            subprocess.run([sys.executable, __file__, "chain", f"--length={length}"], check=True)
        return
    import resource

    matrices = np.linalg.qr(np.random.default_rng(0).normal(size=(arguments.length, 8, 8)))[0]
    terms = [item for n, matrix in enumerate(matrices) for item in (matrix, [n, n + 1])]
    before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    first = best_seconds(lambda: ta.einsum(*terms, [0, len(matrices)]), repeats=1)
    grown = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before
    warm = best_seconds(lambda: ta.einsum(*terms, [0, len(matrices)]))
    print(f"{len(matrices):7} matrices: first {first:.2f} s, warm {warm:.3f} s, {grown >> 10} MiB")


def cluster(arguments):
    from distributed import Client, LocalCluster

    operands = list(np.random.default_rng(0).normal(size=(8, *[arguments.extent] * 3)))
    times, results = [], []
    for workers in (1, 2):
        with (
            LocalCluster(
                n_workers=workers,
                threads_per_worker=1,
                host="127.0.0.1",
                dashboard_address="127.0.0.1:0",
            ) as machines,
            Client(machines) as client,
        ):
            plan = ta.plan(CUBE, *operands, client=client, memory_limit=arguments.memory_limit)
            client.run(lambda: ta.einsum("ij,jk", np.eye(99), np.eye(99)))
            times.append(best_seconds(lambda plan=plan: results.append(plan(*operands)), repeats=1))
        print(f"{workers} worker(s): {times[-1]:.2f} s; {str(plan).splitlines()[1]}", flush=True)
    print(f"speed-up {times[0] / times[1]:.2f}; same bits: {results[0] == results[1]}")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    commands = parser.add_subparsers(required=True)
    parsers = {job: commands.add_parser(job.__name__) for job in (limit, streaming, chain, cluster)}
    for job, own in parsers.items():
        own.set_defaults(job=job)
    parsers[limit].add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parsers[limit].add_argument("--only", nargs="+")
    parsers[streaming].add_argument("--gigabytes", type=float, default=4)
    parsers[chain].add_argument("--length", type=int)
    parsers[cluster].add_argument("--extent", type=int, default=72)
    parsers[cluster].add_argument("--memory-limit", default="150MB")
    arguments = parser.parse_args()
    arguments.job(arguments)


if __name__ == "__main__":
    main()
