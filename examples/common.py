"""What the examples share: their size, their device and their report."""

import argparse
import time

import numpy as np


def choose(small, full):
    """`small` if the example was started with --small."""
    parser = argparse.ArgumentParser()
    parser.add_argument("--small", action="store_true", help="a quick run at a small size")
    return small if parser.parse_args().small else full


def array_module():
    """CuPy if there is a GPU, else NumPy."""
    try:
        import cupy
    except ImportError:
        return np
    return cupy if cupy.cuda.is_available() else np


def compare(quantity, jobs):
    """`jobs` has tensoralg's and then the stock library's, and each returns a number.

    The stock job first runs untimed, so that neither pays for loading what both use. Each then runs
    twice, as tensoralg's first run also plans and compiles.
    """
    list(jobs.values())[1]()
    for name, job in jobs.items():
        seconds = []
        for _ in range(2):
            start = time.perf_counter()
            answer = job()
            seconds.append(time.perf_counter() - start)
        print(f"{name:<22} {quantity} {answer:.10g}  {seconds[1]:.3g} s (first {seconds[0]:.3g} s)")
