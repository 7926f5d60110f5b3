"""Bounded in-memory caches, all of which ``clear_caches`` empties."""

import functools
from collections.abc import Callable, Hashable
from typing import Any, ParamSpec, TypeVar

_P = ParamSpec("_P")
_V = TypeVar("_V")

_clearers: list[Callable[[], None]] = []


class BoundedCache(dict[Hashable, _V]):
    """A dict that drops its oldest entry when full.

    It has no lock, which a fork could leave held. Threads that store at the same moment may each
    add one entry too many, until the next store.
    """

    def __init__(self, capacity: int) -> None:
        super().__init__()
        self.capacity = capacity

    def store(self, key: Hashable, value: _V) -> _V:
        while len(self) >= self.capacity:
            try:
                oldest = next(iter(self))
            except (RuntimeError, StopIteration):  # another thread changed it meanwhile
                continue
            self.pop(oldest, None)
        self[key] = value
        return value


def global_cache(capacity: int) -> BoundedCache[Any]:
    """A cache that lives as long as the process."""
    cache: BoundedCache[Any] = BoundedCache(capacity)
    _clearers.append(cache.clear)
    return cache


def memoize(capacity: int) -> Callable[[Callable[_P, _V]], Callable[_P, _V]]:
    """Like ``functools.lru_cache``, but known to ``clear_caches``."""

    def decorate(function: Callable[_P, _V]) -> Callable[_P, _V]:
        cached = functools.lru_cache(capacity)(function)
        _clearers.append(cached.cache_clear)
        return cached  # type: ignore[return-value]

    return decorate


def on_clear(clear: Callable[[], None]) -> None:
    """Have ``clear_caches`` call `clear` too."""
    _clearers.append(clear)


def clear_caches() -> None:
    """Free every cached plan, kernel, library handle and scratch buffer of this process.

    Plans that you hold keep working. Files in the cache folder stay.
    """
    for clear in _clearers:
        clear()
