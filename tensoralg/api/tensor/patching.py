"""``patch_numpy``."""

import contextlib
from collections.abc import Iterator
from typing import Any

import numpy as np

from tensoralg.api.einsum import einsum
from tensoralg.api.tensordot import tensordot
from tensoralg.locks import fork_safe_lock

_OURS = {"einsum": einsum, "tensordot": tensordot}

_lock = fork_safe_lock()
# What each open block found in NumPy. Blocks of different threads may end in any order, so it is
# always the newest entry that is put back.
_replaced: list[dict[str, Any]] = []


@contextlib.contextmanager
def patch_numpy() -> Iterator[None]:
    """Make ``numpy.einsum`` and ``numpy.tensordot`` ours, in all threads, inside the block.

    A module that has already run ``from numpy import einsum`` keeps NumPy's.

    >>> with patch_numpy():
    ...     np.einsum is einsum
    True
    """
    with _lock:
        _replaced.append({name: getattr(np, name) for name in _OURS})
        vars(np).update(_OURS)
    try:
        yield
    finally:
        with _lock:
            vars(np).update(_replaced.pop())
