"""Makes calls that want helper threads while Python exits, and prints whether each was right."""

import atexit
import sys

import numpy as np
import standin

import tensoralg as ta


def solve():
    stack = np.random.default_rng(0).random((200, 8, 8))
    values, vectors = ta.eig(stack, threads=2)
    print(np.allclose(stack @ vectors, vectors * values[:, None]))


def contract():
    cupy = standin.install()
    arrays = np.ones((40, 30), np.int32), np.ones((30, 20)), np.ones((20, 10), np.float32)
    result = ta.einsum("ij,jk,kl", *map(cupy.asarray, arrays), engine="generated")
    print((result.get() == 600).all())


if __name__ == "__main__":
    if not standin.has_real_gpu():
        standin.install_modules()
    if sys.argv[1] == "warm":
        solve()
    atexit.register(contract)
    atexit.register(solve)
