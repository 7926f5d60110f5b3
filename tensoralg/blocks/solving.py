"""Factorizes stacks of different shapes with the dense solvers, side by side on the host."""

import functools
import heapq
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from tensoralg import settings
from tensoralg.api.decompositions import FactorizationArguments, of_stack
from tensoralg.arrays.protocols import Array
from tensoralg.engines.cpu.blas_pool import limited_blas
from tensoralg.engines.cpu.threads import planned_cores, run_parallel, thread_count

Shape = tuple[int, ...]  # of a stack: its count, rows and columns

# LAPACK's SVD on a Zen 4 core takes about this long for each entry, and for each entry and value.
_ENTRY_SECONDS, _WORK_SECONDS = 1.2e-7, 4e-10
_SECONDS_WORTH_A_THREAD = 7e-4
# Above this share of the time in one stack, BLAS's own threads gain more.
_LARGEST_SHARE = 0.75
# A GPU's solvers take about this long for any matrix.
_MOST_SECONDS_ON_HOST = 3e-3


def _seconds(count: int, rows: int, columns: int) -> float:
    return count * rows * columns * (_ENTRY_SECONDS + _WORK_SECONDS * min(rows, columns))


def suits_host(shapes: Sequence[Shape]) -> bool:
    return all(_seconds(*shape) <= _MOST_SECONDS_ON_HOST for shape in shapes)


def solve_stacks(
    kind: str, packed: Array, shapes: Sequence[Shape], options: settings.Options
) -> list[Sequence[Array]]:
    """The whole factors of each stack. The stacks follow each other in `packed`."""
    stacks, start = [], 0
    for shape in shapes:
        stacks.append(packed[start : (start := start + math.prod(shape))].reshape(shape))
    # Other threads are outside any `options` block, so the options are spelled out.
    named = [(name, getattr(options, name)) for name in ("engine", "threads", "device")]
    is_plain = options is settings.DEFAULTS and settings.scoped.get() is None
    arguments = FactorizationArguments(kind, () if is_plain else tuple(named))
    factors: list[Any] = [None] * len(stacks)

    def solve(numbers: Sequence[int]) -> None:
        for number in numbers:
            stack = stacks[number]
            if len(stack) == 1:  # small matrices need no call bound for their shape
                factors[number] = [x[None] for x in of_stack(arguments, stack[0])]
            else:
                factors[number] = of_stack(arguments, stack)

    seconds = [_seconds(*shape) for shape in shapes]
    total, longest = sum(seconds), max(seconds, default=0)
    if (
        type(packed) is not np.ndarray
        or options.device == "cuda"
        or longest > min(_LARGEST_SHARE * total, total - _SECONDS_WORTH_A_THREAD)
        or planned_cores(options.threads) == 1
    ):
        solve(range(len(stacks)))
        return factors
    workers = min(thread_count(options.threads), len(stacks), int(total / _SECONDS_WORTH_A_THREAD))
    with limited_blas(1):
        run_parallel([functools.partial(solve, own) for own in _shared_out(seconds, workers)])
    return factors


def _shared_out(seconds: Sequence[float], workers: int) -> list[list[int]]:
    """The longest first, each to the worker with the least to do.

    >>> _shared_out([1.0, 5.0, 2.0, 3.0], 2)
    [[1, 0], [3, 2]]
    """
    shares: list[list[int]] = [[] for _ in range(workers)]
    loads = [(0.0, worker) for worker in range(workers)]
    for number in sorted(range(len(seconds)), key=seconds.__getitem__, reverse=True):
        load, worker = loads[0]
        shares[worker].append(number)
        heapq.heapreplace(loads, (load + seconds[number], worker))
    return shares
