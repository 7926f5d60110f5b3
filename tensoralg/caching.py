"""What a process keeps in memory between calls. ``clear_caches`` frees it all."""

import functools
from collections import Counter, OrderedDict
from collections.abc import Callable, Hashable
from typing import Any, Generic, ParamSpec, TypeVar

_P = ParamSpec("_P")
_V = TypeVar("_V")

_MIB = 2**20
_clearers: list[Callable[[], None]] = []
_reporters: dict[str, Callable[[], dict[str, int]]] = {}
counts: Counter[str] = Counter()


class Cache(Generic[_V]):
    """Drops what was least recently used, to stay within a number of bytes that callers estimate.

    Entries lie in two generations. When the recent one has half the bytes, it takes the place of
    the older, whose entries come back only if they are used. So a hit is one lookup in `recent`.
    There is no lock, which a fork could leave held: a race at worst loses an entry.
    """

    __slots__ = ("_older", "_older_bytes", "_recent_bytes", "hits", "limit", "misses", "recent")

    def __init__(self, limit: int, name: str | None = None) -> None:
        """A cache with a name lasts as long as the process, and is in `cache_info`."""
        self.limit, self.hits, self.misses = limit, 0, 0
        self.recent: dict[Hashable, tuple[_V, int]] = {}
        self._older: dict[Hashable, tuple[_V, int]] = {}
        self._recent_bytes = self._older_bytes = 0
        if name is not None:
            register(name, self.clear, self.usage)

    def get(self, key: Hashable) -> _V | None:
        entry = self.recent.get(key)
        if entry is None:
            entry = self._older.pop(key, None)
            if entry is None:
                self.misses += 1
                return None
            self._older_bytes -= entry[1]
            self.store(key, *entry)
        self.hits += 1
        return entry[0]

    def store(self, key: Hashable, value: _V, nbytes: int) -> _V:
        if 2 * (self._recent_bytes + nbytes) > self.limit:
            self._older, self._older_bytes = self.recent.copy(), self._recent_bytes
            self.recent.clear()
            self._recent_bytes = 0
        self.recent[key] = value, nbytes
        self._recent_bytes += nbytes
        return value

    def memoize(
        self, nbytes: int | Callable[..., int]
    ) -> Callable[[Callable[_P, _V]], Callable[_P, _V]]:
        """Keep a function's results here. `nbytes` may be a function of the same arguments."""

        def decorate(function: Callable[..., Any]) -> Any:
            @functools.wraps(function)
            def remembering(*arguments: Any) -> Any:
                key = (function, *arguments)
                found: Any = self.get(key)
                if found is None:
                    size = nbytes if isinstance(nbytes, int) else nbytes(*arguments)
                    found = self.store(key, (function(*arguments),), size)  # type: ignore[arg-type]
                return found[0]

            return remembering

        return decorate

    def clear(self) -> None:
        self.recent.clear()
        self._older, self._recent_bytes, self._older_bytes = {}, 0, 0

    def usage(self) -> dict[str, int]:
        entries, nbytes = (
            len(self.recent) + len(self._older),
            self._recent_bytes + self._older_bytes,
        )
        return usage(entries, nbytes, self.limit, self.hits, self.misses)


class Probation(Generic[_V]):
    """Holds the last few values that are cheap to make again, until one is asked for twice.

    Python's collector pauses for longer and more often as more objects stay alive. So a stream of
    shapes that never repeat must not fill a cache.
    """

    _MOST_VALUES, _MOST_HASHES = 32, 2**15

    def __init__(self) -> None:
        self._values: OrderedDict[Hashable, _V] = OrderedDict()
        self._seen: set[int] = set()
        self.take: Callable[[Hashable, None], _V | None] = self._values.pop
        _clearers.extend([self._values.clear, self._seen.clear])

    def holds_back(self, key: Hashable, value: _V) -> bool:
        """False if the key has been here before."""
        if (number := hash(key)) in self._seen:
            return False
        if len(self._seen) >= self._MOST_HASHES:
            self._seen.clear()
        self._seen.add(number)
        self._values[key] = value
        if len(self._values) > self._MOST_VALUES:
            try:  # noqa: SIM105
                self._values.popitem(last=False)
            except KeyError:  # another thread has cleared it
                pass
        return True


def usage(entries: int, nbytes: int, limit: int, hits: int, misses: int) -> dict[str, int]:
    return {"entries": entries, "bytes": nbytes, "limit": limit, "hits": hits, "misses": misses}


def register(name: str, clear: Callable[[], None], report: Callable[[], dict[str, int]]) -> None:
    _clearers.append(clear)
    _reporters[name] = report


def once(function: Callable[_P, _V]) -> Callable[_P, _V]:
    """For a fact or handle of the process or of a device. ``clear_caches`` forgets it too."""
    cached = functools.cache(function)
    _clearers.append(cached.cache_clear)
    return cached  # type: ignore[return-value]


# With the CPU's scratch memory, these limits add up to less than 256 MiB.
CALLS: Cache[Any] = Cache(24 * _MIB, "calls")  # bound calls, and what their arguments mean
PLANS: Cache[Any] = Cache(32 * _MIB, "plans")  # families, programs and the outcomes of searches
KERNELS: Cache[Any] = Cache(40 * _MIB, "kernels")  # machine code, and cuTENSOR's plans
GRAPHS: Cache[Any] = Cache(12 * _MIB, "graphs")  # CUDA graphs


def cache_info() -> dict[str, Any]:
    """The entries, bytes, limit, hits and misses of each cache, and the kernels compiled so far.

    Examples:
        >>> info = cache_info()
        >>> sorted(info["calls"]), info["kernels_compiled"] >= 0
        (['bytes', 'entries', 'hits', 'limit', 'misses'], True)
    """
    reports = {name: report() for name, report in _reporters.items()}
    return {**reports, "kernels_compiled": counts["kernels compiled"]}


def clear_caches() -> None:
    """Free every cached plan, kernel, library handle and scratch buffer of this process.

    GPU memory goes back to CuPy's or PyTorch's pool. Plans that you hold keep working, and files
    in the cache folder stay.
    """
    for clear in _clearers:
        clear()
