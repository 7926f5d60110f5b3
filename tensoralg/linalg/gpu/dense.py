"""Products and row sums of double-precision matrices whose rows are contiguous.

Each is one launch on views as they are. The same work in CuPy takes several, and the host's time
for those is as long as the eigensolver's on a 512x512 matrix.
"""

import cupy
import numpy as np

from tensoralg.arrays.protocols import Array
from tensoralg.caching import KERNELS
from tensoralg.engines.cuda.cublas_calls import GemmLauncher
from tensoralg.engines.cuda.routes import data_type
from tensoralg.engines.cuda.word_launches import word_launcher
from tensoralg.kernels.gpu import row_sums

_PLAIN, _ADJOINT = 0, 2  # cublasOperation_t
_ONE_PRODUCT = (1, 70, -1)  # a batch of one, CUBLAS_COMPUTE_64F and the default algorithm


class Dense:
    """For one dtype, on the stream that is current when it is made."""

    def __init__(self, dtype: np.dtype) -> None:
        self._dtype, self._device = dtype, cupy.cuda.runtime.getDevice()
        self._stream = cupy.cuda.get_current_stream().ptr
        self._gemm = _gemm_launcher(dtype, self._device)

    def product(
        self, a: Array, b: Array, out: Array = None, alpha: float = 1, beta: float = 0
    ) -> Array:
        """``alpha * a @ b + beta * out``."""
        return self._multiply(a, b, _PLAIN, b.shape[1], out, (alpha, beta))

    def overlaps(self, a: Array, b: Array, alpha: float = 1) -> Array:
        """``alpha * a @ b.H``."""
        return self._multiply(a, b, _ADJOINT, len(b), None, (alpha, 0))

    def row_sums(
        self, operation: str, matrix: Array, other: Array = None, table: Array = None
    ) -> Array:
        """Two sums of squares for each row. ``kernels/gpu/row_sums.py`` has the operations."""
        (rows, columns), other = matrix.shape, matrix if other is None else other
        sums = cupy.ndarray((rows, row_sums.SUMS), np.float64)
        spec = row_sums.RowSums(operation, self._dtype)
        words = [matrix.data.ptr, _pitch(matrix), other.data.ptr, _pitch(other)]
        words += [0 if table is None else table.data.ptr, sums.data.ptr, columns]
        launch = word_launcher(spec, len(words), self._device)
        launch(rows, row_sums.THREADS, row_sums.SHARED_BYTES, words)
        return sums

    def lengths(self, rows: Array) -> np.ndarray:
        return np.sqrt(self.row_sums("lengths", rows).get()[:, 0])

    def _multiply(
        self, a: Array, b: Array, operation: int, columns: int, out: Array, scalars: tuple
    ) -> Array:
        """cuBLAS reads columns, so it is given the transposed product."""
        (rows, depth), code = a.shape, data_type(self._dtype) or 0
        out = cupy.ndarray((rows, columns), self._dtype) if out is None else out
        first, second, result = ((code, _pitch(x), 0) for x in (b, a, out))
        shape = (operation, _PLAIN, columns, rows, depth)
        launch, _ = self._gemm(shape, first, second, result, _ONE_PRODUCT, ())
        launch((b.data.ptr, a.data.ptr, out.data.ptr), 0, scalars, self._stream)
        return out


@KERNELS.memoize(1000)
def _gemm_launcher(dtype: np.dtype, device: int) -> GemmLauncher:
    return GemmLauncher(device, 0, (dtype, (1, 0), (0, 1)), 0)


def _pitch(matrix: Array) -> int:
    """The stride of a lone row can be anything."""
    return matrix.strides[0] // matrix.itemsize if len(matrix) > 1 else matrix.shape[1]
