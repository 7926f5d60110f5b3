"""Stacks of small matrices: when they get the kernel of ``kernels/stacks``."""

import sys
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tensoralg.arrays.protocols import Array
from tensoralg.engines.errors import RouteError
from tensoralg.linalg.calls import Solver
from tensoralg.linalg.statuses import Status
from tensoralg.planning.dtypes import real_dtype
from tensoralg.planning.requests import Layout
from tensoralg.settings import Options

_MOST_ENTRIES = 64 * 64
# Where the kernel beats LAPACK on two Zen 4 cores, and cuSOLVER on an H100.
_FEWEST_ON_HOST, _FEWEST_ON_GPU = 32, {"svd": 8, "qr": 2, "eigh": 8}
_MOST_ENTRIES_ON_HOST = {"svd": 24 * 24, "qr": 48 * 48, "eigh": 48 * 48}
_MOST_ENTRIES_ON_GPU = {"svd": 64 * 64, "qr": 64 * 64, "eigh": 32 * 32}
# The kernel's eigh takes long for each larger matrix, so it needs enough of them to fill a GPU.
_MOST_ENTRIES_FOR_FEW, _FEWEST_FOR_LARGER_EIGH = 16 * 16, 512


def blank_factors(kind: str, stack: Array, xp: Any) -> list[Array]:
    (count, rows, columns), dtype = stack.shape, stack.dtype
    size = min(rows, columns)
    left, right = ((count, rows, size), dtype), ((count, size, columns), dtype)
    values = (count, size), real_dtype(dtype)
    factors = {"svd": (left, values, right), "qr": (left, right), "eigh": (values, left)}[kind]
    return [xp.empty(*factor) for factor in factors]


def solver(
    kind: str, layout: Layout, gpu: int | None, options: Options, library: Callable[[], Solver]
) -> Solver | None:
    """None if the `library` is the better choice. It also takes over if the kernel fails."""
    count, rows, columns = layout.shape
    is_forced = options.engine == "generated"
    if options.engine == "blas" or not (is_forced or _is_faster(kind, count, rows * columns, gpu)):
        return None
    if rows * columns > _MOST_ENTRIES:
        raise ValueError(
            f"engine 'generated' takes up to {_MOST_ENTRIES} entries, not {rows}x{columns}"
        )
    is_transposed = kind == "svd" and rows < columns
    tall = Layout.dense((count, columns, rows), layout.dtype) if is_transposed else layout
    try:
        launch = _launcher(kind, tall, gpu, options.threads)
    except RouteError:
        if is_forced:
            raise
        return None
    xp = np if gpu is None else sys.modules["cupy"]

    def solve(stack: Array) -> Sequence[Any]:
        source = stack.swapaxes(1, 2) if is_transposed else stack
        factors = blank_factors(kind, source, xp)
        statuses = launch(source, factors)
        if np.count_nonzero(statuses) and Status.NOT_FINITE not in statuses:
            return library()(stack)
        if is_transposed:
            factors = [factors[2].swapaxes(1, 2), factors[1], factors[0].swapaxes(1, 2)]
        return [*factors, statuses]

    return solve


def _is_faster(kind: str, count: int, entries: int, gpu: int | None) -> bool:
    if gpu is None:
        return count >= _FEWEST_ON_HOST and entries <= _MOST_ENTRIES_ON_HOST[kind]
    if kind == "eigh" and entries > _MOST_ENTRIES_FOR_FEW and count < _FEWEST_FOR_LARGER_EIGH:
        return False
    return count >= _FEWEST_ON_GPU[kind] and entries <= _MOST_ENTRIES_ON_GPU[kind]


def _launcher(
    kind: str, layout: Layout, gpu: int | None, threads: int | None
) -> Callable[..., np.ndarray]:
    if gpu is None:
        from tensoralg.linalg.host import kernel as on_host

        return on_host.launcher(kind, layout, threads)
    from tensoralg.linalg.gpu import kernel as on_gpu

    return on_gpu.launcher(kind, layout, gpu)
