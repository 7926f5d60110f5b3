"""Keeps what was planned for a family on disk, under a name and the device's identity."""

import contextlib
import pickle
import sys
import time
from collections.abc import Callable
from typing import Any, TypeVar

from tensoralg import disk_cache
from tensoralg.kernels.fingerprint import fingerprint
from tensoralg.planning.sizes import NoFamilyError

_T = TypeVar("_T")

_WORTH_STORING_SECONDS = 5e-4  # reading a file takes less


def recalled(name: Any, identity: str | None, missing: Any = None) -> Any:
    if identity is not None and (stored := disk_cache.read("families", _key(name, identity))):
        with contextlib.suppress(LookupError):  # one of its kernels has gone
            return pickle.loads(stored)
    return missing


def kept(name: Any, identity: str | None, value: _T) -> _T:
    if identity is not None:
        disk_cache.write("families", _key(name, identity), pickle.dumps(value))
    return value


def _key(name: Any, identity: str) -> str:
    return repr((fingerprint(), sys.version, identity, name))


def remembered(
    name: Any, identity: str | None, plan: Callable[[], _T], always: bool = False
) -> _T | None:
    """What `plan` gives, from the disk if it is there. None if it finds that there is no family.

    What was quick to plan is only stored with `always`.
    """
    if (stored := recalled(name, identity, missing=...)) is not ...:
        return stored
    start = time.perf_counter()
    try:
        family = plan()
    except NoFamilyError:
        family = None
    is_worth_storing = always or time.perf_counter() - start > _WORTH_STORING_SECONDS
    return kept(name, identity, family) if is_worth_storing else family
