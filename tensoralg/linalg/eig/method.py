"""Which stacks have eigenvalues, and which solver finds them."""

import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from tensoralg.linalg.calls import Decomposition, Solver, matrix_dtype
from tensoralg.linalg.eig.outcome import blank_outcome
from tensoralg.linalg.host import whole
from tensoralg.planning.requests import Layout


@dataclass(frozen=True)
class Eig(Decomposition):
    wants_vectors: bool

    def working_dtype(self, layout: Layout) -> np.dtype:
        return matrix_dtype(layout, "eig" if self.wants_vectors else "eigvals", is_square=True)

    def solver(self, stack: Layout, gpu: int | None) -> Solver:
        engine = self.options.engine
        if engine == "cutensor" or (engine == "generated" and gpu is None):
            place = "CPU" if gpu is None else "GPU"
            raise ValueError(f"engine {engine!r} cannot find eigenvalues on the {place}")
        if 0 in stack.shape:
            xp = np if gpu is None else sys.modules["cupy"]
            return lambda a: blank_outcome(xp, a, self.wants_vectors)
        if gpu is None:
            from tensoralg.linalg.eig import cpu

            return cpu.solver(stack, self.wants_vectors, self.options)
        from tensoralg.linalg.eig import cuda

        return cuda.solver(stack, gpu, self.wants_vectors, self.options)

    def small_solver(self, dtype: np.dtype) -> Callable[[np.ndarray], list[Any]]:
        driver = whole.eig if self.wants_vectors else whole.eigvals
        if dtype.char in "dD":
            return lambda a: [*driver(a)]
        double = np.promote_types(dtype, np.float64)
        return lambda a: [x.astype(np.complex64) for x in driver(a.astype(double))]
