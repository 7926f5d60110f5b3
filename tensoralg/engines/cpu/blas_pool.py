"""Limits on the BLAS library's threads, for calls that may overlap in time."""

import contextlib
import sys
from collections.abc import Iterator
from typing import Any

from tensoralg.caching import once
from tensoralg.locks import fork_safe_lock

_lock = fork_safe_lock()
_limits: list[int] = []
_restorer = contextlib.ExitStack()


@contextlib.contextmanager
def limited_blas(threads: int) -> Iterator[None]:
    """The pool belongs to the process: it keeps the lowest limit until the last call is done."""
    with _lock:
        if not _limits or threads < min(_limits):
            _restorer.enter_context(blas_libraries().limit(limits=threads))
        _limits.append(threads)
    try:
        yield
    finally:
        with _lock:
            _limits.remove(threads)
            if not _limits:
                _restorer.close()


def blas_libraries() -> Any:
    """A search takes milliseconds, so it is repeated only when SciPy has added its own BLAS."""
    return _found_libraries("scipy.linalg._fblas" in sys.modules)


@once
def _found_libraries(has_scipy: bool) -> Any:
    import threadpoolctl

    return threadpoolctl.ThreadpoolController().select(user_api="blas")
