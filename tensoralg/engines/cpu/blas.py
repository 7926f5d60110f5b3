"""Matrix products on the BLAS that NumPy brings, through views that copy nothing."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tensoralg.engines.cpu.routes import BYTES_PER_SECOND, CALL_SECONDS, Launch
from tensoralg.planning import dtypes
from tensoralg.planning.matrices import MatrixProduct, matrix_products
from tensoralg.planning.routing import Router, Task
from tensoralg.planning.steps import Access, Modes, Step

_VECTOR_BYTES_PER_SECOND = 4e11  # multiply-adds a second, times the size of a real number
_PRODUCT_SECONDS = 6e-8  # for each matrix of a stack


def multiply_adds_per_second(dtype: np.dtype) -> float:
    real_size = dtypes.real_dtype(dtype).itemsize
    return _VECTOR_BYTES_PER_SECOND / real_size / dtypes.real_products(dtype)


def tasks(router: Router, step: Step) -> Iterator[Task]:
    dtype = step.formula.dtype
    if dtype in dtypes.BLAS_DTYPES:
        for product in matrix_products(step, dtype, dtype, takes_scalars=False):
            yield router.staged(step, product.step, Matmul(product))


@dataclass(frozen=True)
class Matmul:
    product: MatrixProduct

    @property
    def seconds(self) -> float:
        rows, columns, depth = self.product.sizes
        step = self.product.step
        arithmetic = (
            (rows + 4) * (columns + 4) * depth / multiply_adds_per_second(step.formula.dtype)
        )
        each = _PRODUCT_SECONDS + arithmetic
        return CALL_SECONDS + self.product.count * each + step.nbytes / BYTES_PER_SECOND

    def describe(self) -> str:
        return f"BLAS {self.product.describe()}"

    def launcher(self) -> Launch:
        left, right, output = (self._stacker(*matrix) for matrix in self.product.matrices())

        def launch(inputs: Sequence[np.ndarray], out: np.ndarray, scalars: Any) -> None:
            with np.errstate(all="ignore"):  # einsum does not warn of overflow or NaN
                np.matmul(left(inputs[0]), right(inputs[1]), output(out))

        return launch

    def _stacker(
        self, tensor: Access, slow: Modes, fast: Modes
    ) -> Callable[[np.ndarray], np.ndarray]:
        groups = [
            [m for m in group if m in tensor.modes] for group in (*self.product.loops, slow, fast)
        ]
        axes = tuple([tensor.modes.index(mode) for group in groups for mode in group])
        shape = tuple(map(self.product.step.size, groups))
        return lambda array: array.transpose(axes).reshape(shape)
