"""Where tables are kept: in the usual caches, unless one would fill half of its cache."""

import atexit
from collections.abc import Callable
from typing import Any

from tensoralg.caching import CALLS, PLANS, Cache

# Enough for the tables of some millions of block products.
_LARGE: Cache[Any] = Cache(256 * 2**20, "large block tables")

# Python's last collections would walk through every table, which made a short job 10% longer.
for _cache in (CALLS, PLANS, _LARGE):
    atexit.register(_cache.clear)


def cached(key: tuple, make: Callable[[], tuple[Any, int]], cache: Cache[Any] = CALLS) -> Any:
    """`make` gives a value and its bytes."""
    value = cache.get(key)
    if value is None and _LARGE.recent:
        value = _LARGE.get(key)
    if value is None:
        value, nbytes = make()
        for chosen in (cache, _LARGE):
            if nbytes <= chosen.limit // 2:
                return chosen.store(key, value, nbytes)
    return value
