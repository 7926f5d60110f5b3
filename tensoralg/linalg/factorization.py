"""SVD, QR and eigh of a stack: which solver runs, and the truncation that follows it."""

import functools
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tensoralg.arrays.protocols import Array
from tensoralg.engines.cpu.quiet import quiet
from tensoralg.linalg import stacks
from tensoralg.linalg.calls import Decomposition, Solver, matrix_dtype
from tensoralg.linalg.host import solver as host
from tensoralg.linalg.host import whole
from tensoralg.linalg.truncation import (
    Transfers,
    Truncation,
    truncated_eigh,
    truncated_svd,
    weighted,
)
from tensoralg.planning.dtypes import real_dtype
from tensoralg.planning.requests import Layout

_ON_HOST = Transfers(np.asarray, np.asarray, np.copy)


@dataclass(frozen=True)
class Factorization(Decomposition):
    """Its results are the factors and then, if it truncates, the discarded weight."""

    kind: str  # "svd", "qr" or "eigh"
    truncation: Truncation
    absorb: str | None = None
    normalize: bool = False

    def __post_init__(self) -> None:
        if self.absorb not in (None, "left", "right", "both"):
            raise ValueError(f"absorb must be None, 'left', 'right' or 'both': {self.absorb!r}")

    def working_dtype(self, layout: Layout) -> np.dtype:
        return matrix_dtype(layout, self.kind, is_square=self.kind == "eigh")

    def solver(self, stack: Layout, gpu: int | None) -> Solver:
        xp = np if gpu is None else sys.modules["cupy"]
        solve = self._factor_solver(stack, gpu, xp)
        if not (self.truncation or self.absorb or self.normalize):
            return solve
        transfers = _ON_HOST if gpu is None else Transfers(xp.asnumpy, xp.asarray, xp.copy)

        def solve_and_finish(a: Array) -> Sequence[Any]:
            *factors, statuses = solve(a)
            return [statuses] if statuses.any() else [*self.finished(factors, transfers), statuses]

        return solve_and_finish

    def small_solver(self, dtype: np.dtype) -> Callable[[np.ndarray], list[Any]]:
        driver, truncation = getattr(whole, self.kind), self.truncation
        is_weighted, real = self.absorb or self.normalize, real_dtype(dtype).type

        def as_a_stack(a: np.ndarray) -> list[Any]:
            return [x[0] for x in quiet().run(self.finished, driver(a[None]), _ON_HOST)]

        def truncated(a: np.ndarray) -> list[Any]:
            u, s, vh = driver(a)
            rank, discarded = truncation.of_few(s.tolist())
            u, s, vh = u[:, :rank], s[:rank], vh[:rank]
            if is_weighted:
                stacks = u[None], s[None], vh[None]
                u, s, vh = (
                    x[0] for x in quiet().run(weighted, *stacks, self.absorb, self.normalize)
                )
            return [u, s, vh, real(discarded)]

        if truncation and self.kind == "svd":
            return truncated
        return as_a_stack if truncation or is_weighted else lambda a: [*driver(a)]

    def finished(self, factors: Sequence[Array], transfers: Transfers) -> Sequence[Array]:
        if self.truncation:
            truncated = truncated_svd if self.kind == "svd" else truncated_eigh
            factors = truncated(factors, self.truncation, transfers)
        if self.absorb or self.normalize:
            u, s, vh, *discarded = factors
            return [*weighted(u, s, vh, self.absorb, self.normalize), *discarded]
        return factors

    def _factor_solver(self, stack: Layout, gpu: int | None, xp: Any) -> Solver:
        if self.options.engine == "cutensor":
            raise ValueError(f"engine 'cutensor' has no {self.kind}")
        if 0 in stack.shape:
            return lambda a: [*stacks.blank_factors(self.kind, a, xp), np.zeros(len(a), np.int8)]
        library = functools.partial(self._library_solver, stack, gpu)
        return stacks.solver(self.kind, stack, gpu, self.options, library) or library()

    def _library_solver(self, stack: Layout, gpu: int | None) -> Solver:
        truncation = self.truncation.for_each_matrix(stack.shape[0], min(stack.shape[1:]))
        if gpu is None:
            return host.solver(self.kind, stack, truncation, self.options.threads)
        from tensoralg.linalg.gpu.solver import solver

        return solver(self.kind, stack, truncation, self.options.threads)
