"""Chooses between the batched kernel and cuSOLVER for a stack on the GPU."""

from typing import Any

from tensoralg.engines.eig import batched, cusolver
from tensoralg.engines.eig.launch import LARGEST_FOR_KERNEL, kernel_is_faster
from tensoralg.engines.eig.outcome import Outcome
from tensoralg.settings import Options


def solve(stack: Any, wants_vectors: bool, options: Options) -> Outcome:
    count, n, _ = stack.shape
    if options.engine == "generated" and n > LARGEST_FOR_KERNEL:
        raise ValueError(
            f"engine 'generated' solves matrices up to size {LARGEST_FOR_KERNEL}, not {n}"
        )
    if options.engine == "generated" or (options.engine == "auto" and kernel_is_faster(count, n)):
        return batched.solve(stack, wants_vectors, options.memory_limit)
    return cusolver.solve(stack, wants_vectors, options.memory_limit)
