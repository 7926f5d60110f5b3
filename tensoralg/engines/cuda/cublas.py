"""Routes through cuBLAS, for steps that are a stack of matrix products."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

from tensoralg.engines.binders import Deferred
from tensoralg.engines.cuda import routes
from tensoralg.engines.cuda.cublas_calls import GemmLauncher
from tensoralg.engines.cuda.library_costs import cublas_seconds
from tensoralg.engines.cuda.routes import DeviceRoute, Target
from tensoralg.kernels.gpu.hardware import Hardware
from tensoralg.planning import dtypes
from tensoralg.planning.matrices import MatrixProduct, leading_dimension, matrix_products
from tensoralg.planning.routing import Router, Task
from tensoralg.planning.sizes import require_at_most
from tensoralg.planning.steps import Access, Modes, Step

_MOST_CALLS = 32  # cuBLAS takes one loop itself, and the host runs any others
_LARGE_PRODUCT = 2**31  # multiply-adds, which fill any GPU many times over
_LEAST_WORKSPACE = 2**14  # with less, says its manual, a call may fail
_COMPUTE_32F, _COMPUTE_64F, _COMPUTE_32F_FAST_TF32 = 68, 70, 77  # of cublasComputeType_t
_PLAIN, _TRANSPOSED, _DEFAULT_ALGORITHM = 0, 1, -1


def tasks(router: Router, step: Step, hardware: Hardware) -> Iterator[Task]:
    dtype = step.formula.dtype
    if dtype not in dtypes.BLAS_DTYPES or len(step.inputs) != 2:
        return
    first, second = step.inputs
    stored = dtype
    if dtype == dtypes.FLOAT32 and dtypes.is_half(first.dtype) and first.dtype == second.dtype:
        stored = first.dtype if first.is_plain and second.is_plain else dtype
    written = stored if step.output.dtype == stored else dtype
    fast = router.options.precision == "fast"
    for product in matrix_products(step, stored, written, takes_scalars=True):
        batch = max(product.loops, key=step.size, default=())
        if _is_better_looped(product):
            batch = ()
        calls = product.count // step.size(batch)
        if calls <= _MOST_CALLS and max(*product.sizes, product.count) < 2**31:
            seconds = cublas_seconds(product, calls, hardware, fast, router.for_family)
            yield router.staged(step, product.step, Gemm(product, batch, fast, seconds))


def _is_better_looped(product: MatrixProduct) -> bool:
    """As a batch, two tall complex128 products took twice as long as one by one on an H200."""
    is_large = math.prod(product.sizes) >= _LARGE_PRODUCT
    return is_large and product.count <= _MOST_CALLS and product.step.formula.dtype.char == "D"


@dataclass(frozen=True)
class Gemm(DeviceRoute):
    engine = "blas"

    product: MatrixProduct
    batch: Modes
    fast: bool
    seconds: float

    def describe(self) -> str:
        return f"cuBLAS {self.product.describe()}"

    def resized(self, step: Step) -> Task:
        product = replace(self.product, step=step)
        for size in (*product.sizes, product.count):
            require_at_most(size, 2**31 - 1)
        for tensor, *axes in product.matrices():
            for axis in filter(None, axes):
                require_at_most(tensor.stride(axis[-1]), 2**31 - 1)
        return Task.direct(step, replace(self, product=product))

    def prepare(self, step: Step, target: Target) -> Deferred:
        product = self.product
        # cuBLAS writes by columns, so a result stored by rows is made as the transposed product.
        sides = [(0, product.rows), (1, product.columns)]
        if not leading_dimension(step, step.output, product.columns, product.rows):
            sides.reverse()
        (left, rows), (right, columns) = sides
        transpose_a, *a = self._matrix(step, step.inputs[left], rows, product.depth)
        transpose_b, *b = self._matrix(step, step.inputs[right], product.depth, columns)
        _, *c = self._matrix(step, step.output, rows, columns)
        shape = (transpose_a, transpose_b, *map(step.size, (rows, columns, product.depth)))
        tensors = [step.inputs[left], step.inputs[right], step.output]
        loops = [
            (step.size(loop), *[x.dtype.itemsize * x.stride(loop[-1]) for x in tensors])
            for loop in product.loops
            if loop != self.batch
        ]
        rest = (step.size(self.batch), self._compute_type(), _DEFAULT_ALGORITHM)
        scalars = (step.formula.dtype, (1, 0), (step.formula.alpha, step.output.scale))
        launcher = GemmLauncher(target.device, left, scalars, self._workspace_bytes(target))
        return Deferred(launcher, shape, tuple(a), tuple(b), tuple(c), rest, tuple(loops))

    def _matrix(self, step: Step, tensor: Access, rows: Modes, columns: Modes) -> tuple[Any, ...]:
        """Whether it is transposed, its type, its leading dimension and its batch stride."""
        plain = leading_dimension(step, tensor, columns, rows)
        leading = plain or leading_dimension(step, tensor, rows, columns)
        stride = tensor.stride(self.batch[-1]) if self.batch else 0
        return _PLAIN if plain else _TRANSPOSED, routes.data_type(tensor.dtype), leading, stride

    def _compute_type(self) -> int:
        step = self.product.step
        if dtypes.real_dtype(step.formula.dtype) == dtypes.FLOAT64:
            return _COMPUTE_64F
        if self.fast and not dtypes.is_half(step.inputs[0].dtype):
            return _COMPUTE_32F_FAST_TF32
        return _COMPUTE_32F

    def _workspace_bytes(self, target: Target) -> int:
        """NVIDIA's advice is 32 MiB on Hopper and 4 MiB before it. Short products gain nothing.

        Zero, where a limit leaves no room, stands for the pool that the handle already owns.
        """
        wanted = 2**25 if self.seconds > 50e-6 else 2**22 if self.product.sizes[2] >= 512 else 0
        room = math.inf if target.most_workspace is None else target.most_workspace
        return max([size for size in (wanted, _LEAST_WORKSPACE) if size <= room], default=0)
