"""Gives each object of a C library one Python owner."""

import contextlib
import weakref
from collections.abc import Callable


def free_with(owner: object, free: Callable[[int], object], handle: int, *parents: object) -> None:
    """Free `handle` when `owner` dies, and keep `parents` alive until then."""
    finalizer = weakref.finalize(owner, _free, free, handle, parents)
    finalizer.atexit = False  # the driver may already be shutting down, and frees all anyway


def _free(free: Callable[[int], object], handle: int, parents: object) -> None:
    with contextlib.suppress(Exception):  # as in a forked child, which has no context
        free(handle)
