"""The front end: from any array to a stack of matrices for a solver, and from there to results."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tensoralg.arrays.kinds import gpu_library, is_dask_array, is_dlpack_array, refuse_opaque
from tensoralg.arrays.protocols import Array, Library
from tensoralg.engines.cpu.quiet import quietly
from tensoralg.linalg.statuses import raise_failures
from tensoralg.planning.requests import Layout
from tensoralg.runtime.binding import Bound
from tensoralg.runtime.dispatch import Arguments, borrowers, dispatch
from tensoralg.settings import Options

# Takes an array of shape (count, rows, columns). Gives each result, with the count as its first
# axis or None if it is not wanted, and last a host array with the `Status` of each matrix. If any
# matrix has failed, the results may be left out.
Solver = Callable[[Array], Sequence[Any]]

_BOUND_BYTES = 3000


@dataclass(frozen=True)
class Decomposition(ABC):
    """A request that binds itself. Each kind of decomposition is a subclass."""

    options: Options

    @abstractmethod
    def working_dtype(self, layout: Layout) -> np.dtype:
        """What the matrices are cast to. Raises for a shape or dtype that cannot be decomposed."""

    @abstractmethod
    def solver(self, stack: Layout, gpu: int | None) -> Solver:
        """For stacks of this shape and dtype with any strides, on that GPU or else on the host."""

    @abstractmethod
    def small_solver(self, dtype: np.dtype) -> Callable[[np.ndarray], list[Any]]:
        """Gives the results for one small, finite matrix on the host, or raises LinAlgError."""

    def request(self, scoped: Options) -> "Decomposition":
        return self

    def bind(self, library: Library, layouts: Sequence[Layout], out: None) -> Bound:
        dtype, shape = self.working_dtype(layouts[0]), layouts[0].shape
        batch, needs_cast = shape[:-2], dtype != layouts[0].dtype
        stack = Layout.dense((math.prod(batch), *shape[-2:]), dtype)
        solvers: dict[int | None, Solver] = {}  # a call's key does not say which GPU it is on

        def solve(a: Array, gpu: int | None) -> list[Array]:
            if gpu not in solvers:
                solvers[gpu] = self.solver(stack, gpu)
            a = a.astype(dtype) if needs_cast else a
            *results, statuses = solvers[gpu](a.reshape(stack.shape) if batch else a[None])
            raise_failures(statuses, batch)
            if not batch:
                return [x[0] for x in results if x is not None]
            return [x.reshape(batch + x.shape[1:]) for x in results if x is not None]

        def solve_on_gpu(a: Array) -> list[Array]:
            with a.device:
                return solve(a, a.device.id)

        def run(operands: Sequence[Array], out: None, scalars: Any) -> list[Array]:
            (a,) = operands
            if library.on_gpu:
                return solve_on_gpu(a)
            if self.options.device != "cuda":
                return solve(a, None)
            uploaded = gpu_library().convert(a.astype(dtype, copy=False))
            return [result.get() for result in solve_on_gpu(uploaded)]

        return Bound(run if library.on_gpu else quietly(run), _BOUND_BYTES)


def matrix_dtype(layout: Layout, name: str, is_square: bool) -> np.dtype:
    """The working dtype of the function `name`. Integers count as float64."""
    shape, dtype = layout.shape, layout.dtype
    if len(shape) < 2 or (is_square and shape[-1] != shape[-2]):
        wanted = "square matrices, of shape (..., n, n)" if is_square else "shape (..., m, n)"
        raise np.linalg.LinAlgError(f"{name} expected {wanted}, but got shape {shape}")
    if dtype.kind in "biu":
        return np.dtype(np.float64)
    if dtype.char not in "fdFD":
        raise TypeError(
            f"{name} takes float32, float64, complex64, complex128 or integers, not {dtype}"
        )
    return np.dtype(dtype.char)


def decompose(arguments: Arguments, a: Any) -> list[Any]:
    """`dispatch`, without the handlers of PyTorch and Dask, which are for contractions."""
    if type(a) is not np.ndarray:
        if is_dlpack_array(a):
            return borrowers[0](arguments, a)
        refuse_opaque("a", a)
        a = np.asarray(a) if is_dask_array(a) else a
    return dispatch(arguments, (a,))
