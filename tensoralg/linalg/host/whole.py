"""LAPACK's drivers for a whole factorisation: divide and conquer, and the slower QR iteration."""

import contextvars
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.linalg import _umath_linalg

from tensoralg.caching import CALLS
from tensoralg.linalg.drivers import Driver, require_convergence
from tensoralg.linalg.host.fortran import Workspace, call, column_major, pitch

_MOST_MASKED = 2**14  # entries, above which NumPy's own overheads no longer matter


def _fail(*flag: Any) -> None:
    require_convergence(1)


# NumPy's loops report a matrix that does not converge as an invalid operation.
_context = contextvars.Context()
_context.run(np.seterrcall, _fail)
_context.run(np.seterr, all="ignore", invalid="call")


def _numpy_loop(name: str, public: Driver) -> Driver:
    """The loop keeps single precision, and the public function doubles the time of a tiny call."""
    loop = getattr(_umath_linalg, name, None)
    return public if loop is None else lambda stack: _context.copy().run(loop, stack)


svd = _numpy_loop("svd_s", lambda stack: np.linalg.svd(stack, full_matrices=False))
eigh = _numpy_loop("eigh_lo", np.linalg.eigh)
_eigvals: Any = _numpy_loop("eigvals", lambda stack: np.linalg.eigvals(stack) + 0j)  # type: ignore[arg-type, return-value]
eig = _numpy_loop("eig", lambda stack: [x + 0j for x in np.linalg.eig(stack)])


def eigvals(stack: np.ndarray) -> Sequence[np.ndarray]:
    return [_eigvals(stack)]


def qr(stack: np.ndarray) -> Sequence[np.ndarray]:
    if stack.size > _MOST_MASKED or not hasattr(_umath_linalg, "qr_r_raw"):
        return np.linalg.qr(stack)
    return _context.copy().run(_small_qr, stack)


def _small_qr(stack: np.ndarray) -> Sequence[np.ndarray]:
    """The loops behind ``numpy.linalg.qr``, which take only double precision."""
    dtype, (rows, columns) = stack.dtype, stack.shape[-2:]
    packed = stack.astype(complex if dtype.kind == "c" else float, order="C")
    q = _umath_linalg.qr_reduced(packed, _umath_linalg.qr_r_raw(packed))
    r = np.where(_upper_triangle(min(rows, columns), columns), packed[..., :columns, :], 0.0)
    return q.astype(dtype, copy=False), r.astype(dtype, copy=False)


@CALLS.memoize(lambda rows, columns: 300 + rows * columns)
def _upper_triangle(rows: int, columns: int) -> np.ndarray:
    return np.arange(rows)[:, None] <= np.arange(columns)


def svd_by_qr_iteration(a: np.ndarray) -> Sequence[np.ndarray]:
    a, size = column_major(a), min(a.shape)
    u, vh = (np.empty(x, a.dtype, order="F") for x in ((len(a), size), (size, a.shape[1])))
    s = np.empty(size, a.real.dtype)
    arrays: Any = (a, pitch(a), s, u, len(a), vh, size, *_workspaces(a, 5 * size))
    require_convergence(call("gesvd", a.dtype, "S", "S", *a.shape, *arrays))
    return u, s, vh


def eigh_by_qr_iteration(a: np.ndarray) -> Sequence[np.ndarray]:
    a, w = column_major(a), np.empty(len(a), a.real.dtype)
    name, workspaces = "heev" if a.dtype.kind == "c" else "syev", _workspaces(a, 3 * len(a))
    require_convergence(call(name, a.dtype, "V", "L", len(a), a, pitch(a), w, *workspaces))
    return w, a


def _workspaces(a: np.ndarray, reals: int) -> list[Any]:
    """A complex driver also takes a real one."""
    return [Workspace(a.dtype), *[np.empty(reals, a.real.dtype)] * (a.dtype.kind == "c")]
