"""Calls einsum with ever new shapes, to see that memory and the disk cache level off.

    python benchmarks/soak.py --device cpu --shapes 100000

The verdict compares the last quarter of the run with the quarter before it. The disk cache gets
a sixteenth of its usual room, so that a short run fills it.
"""

import argparse
import gc
import os
import random
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import tensoralg as ta
from tensoralg import disk_cache

EXPRESSIONS = [
    "ij,jk->ik",
    "bij,bkj->bik",
    "ijk,kl->lji",
    "ijk->j",
    "ijk,ik->kj",
    "ij,jk,kl->il",
    "ia,ajb,bk,jc->ikc",
]
LARGEST_EXTENT = 64
REPORTS = 20
ALLOWED_GROWTH, ALLOWED_MEBIBYTES = 1.05, 1


def distinct_calls():
    generator, seen = random.Random(0), bytearray(2**26)  # a set would itself grow
    seen[::4096] = bytes(len(seen) // 4096)
    while True:
        subscripts = generator.choice(EXPRESSIONS)
        terms = subscripts.split("->")[0].split(",")
        extents = {label: generator.randint(2, LARGEST_EXTENT) for label in "".join(terms)}
        slot = hash((EXPRESSIONS.index(subscripts), *extents.values())) % len(seen)
        if not seen[slot]:
            seen[slot] = 1
            yield subscripts, [[extents[label] for label in term] for term in terms]


def usage(xp, folder):
    """Mebibytes of the host, of the device apart from CuPy's spare blocks, and of the disk."""
    gc.collect()
    resident = int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")
    device = 0
    if xp is not np:
        xp.get_default_memory_pool().free_all_blocks()
        free, total = xp.cuda.runtime.memGetInfo()
        device = total - free
    disk = sum(512 * file.stat().st_blocks for file in Path(folder).rglob("*"))
    return np.array([resident, device, disk]) / 2**20


def soak(xp, folder, shapes, seconds):
    values = xp.ones(LARGEST_EXTENT**3)
    start, history = time.monotonic(), []
    print("  shapes seconds  host MiB  device MiB  disk MiB")
    for count, (subscripts, sizes) in enumerate(distinct_calls(), start=1):
        operands = [values[: np.prod(shape)].reshape(shape) for shape in sizes]
        for _ in range(3):  # enough for a CUDA graph of several launches
            ta.einsum(subscripts, *operands)
        elapsed = time.monotonic() - start
        if max(count / shapes, elapsed / seconds) * REPORTS >= len(history) + 1:
            history.append(usage(xp, folder))
            print("{:8} {:7.0f} {:9.1f} {:11.1f} {:9.2f}".format(count, elapsed, *history[-1]))
            if len(history) == REPORTS:
                return np.array(history)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--shapes", type=int, default=100_000)
    parser.add_argument("--seconds", type=float, default=np.inf, help="stop early after this long")
    arguments = parser.parse_args()
    sys.stdout.reconfigure(line_buffering=True)
    xp = np if arguments.device == "cpu" else __import__("cupy")
    with tempfile.TemporaryDirectory() as folder:
        os.environ["TENSORALG_CACHE_DIR"] = folder
        disk_cache._ENTRIES_PER_FOLDER //= 16
        history = soak(xp, folder, arguments.shapes, arguments.seconds)
    *_, before, last = (quarter.max(axis=0) for quarter in np.split(history, 4))
    grows = last > ALLOWED_GROWTH * before + ALLOWED_MEBIBYTES
    for name, is_growing in zip(("host", "device", "disk"), grows):
        print(f"{name}: {'STILL GROWING' if is_growing else 'level'}")
    return bool(grows.any())


if __name__ == "__main__":
    sys.exit(main())
