"""One small matrix under the default options, where all else takes longer than LAPACK does."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tensoralg import settings
from tensoralg.caching import CALLS
from tensoralg.linalg.calls import Decomposition
from tensoralg.linalg.drivers import SAFE_RANGE
from tensoralg.linalg.host import solver
from tensoralg.planning.dtypes import BLAS_DTYPES

_vdot = getattr(np.vdot, "_implementation", np.vdot)
_scoped = settings.scoped.get


def small_matrix_results(arguments: Any, a: np.ndarray, is_square: bool) -> list[Any] | None:
    """None unless `a` is such a matrix, of ordinary scale, and the first driver solves it."""
    if a.ndim != 2 or a.size > solver.SMALL_ENTRIES or arguments.options or _scoped() is not None:
        return None
    key = (small_matrix_results, arguments, a.dtype)
    try:
        found = CALLS.get(key) or CALLS.store(key, _solver(arguments, a.dtype), 2000)
    except TypeError:  # the usual way names the keyword that is wrong
        return None
    solve, low, high = found
    if solve is None or (is_square and len(a) != a.shape[1]) or not low < _vdot(a, a).real < high:
        return None
    try:
        return solve(a)
    except np.linalg.LinAlgError:
        return None


def _solver(
    arguments: Any, dtype: np.dtype
) -> tuple[Callable[..., Sequence[Any]] | None, float, float]:
    """With the range of the sum of squares in which it needs no scaling."""
    if dtype not in BLAS_DTYPES:
        return None, 0, 0
    request: Decomposition = arguments.request(settings.DEFAULTS)
    low, high = SAFE_RANGE[dtype.char.lower()]
    return request.small_solver(dtype), low**2, high**2
