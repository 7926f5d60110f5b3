"""Chooses between the batched kernel and cuSOLVER for a stack on the GPU."""

from typing import Any

import numpy as np

from tensoralg.engines.eig import batched, cpu, cusolver
from tensoralg.engines.eig.launch import LARGEST_FOR_KERNEL, kernel_is_faster
from tensoralg.engines.eig.outcome import Outcome, Status
from tensoralg.settings import Options


def solve(stack: Any, wants_vectors: bool, options: Options) -> Outcome:
    count, n, _ = stack.shape
    if options.engine == "generated" and n > LARGEST_FOR_KERNEL:
        raise ValueError(
            f"engine 'generated' solves matrices up to size {LARGEST_FOR_KERNEL}, not {n}"
        )
    if options.engine == "generated" or (options.engine == "auto" and kernel_is_faster(count, n)):
        return batched.solve(stack, wants_vectors, options.memory_limit)
    outcome = cusolver.solve(stack, wants_vectors, options.memory_limit)
    for index in np.flatnonzero(outcome.statuses == Status.NOT_CONVERGED).tolist():
        _redo_with_lapack(stack, outcome, slice(index, index + 1), options.threads)
    return outcome


def _redo_with_lapack(stack: Any, outcome: Outcome, piece: slice, threads: int | None) -> None:
    redone = cpu.solve(stack[piece].get(), outcome.vectors is not None, threads)
    outcome.statuses[piece] = redone.statuses
    outcome.values[piece].set(redone.values)
    if outcome.vectors is not None:
        outcome.vectors[piece].set(redone.vectors)
