"""Memory that calls borrow. Fresh pages cost as much as the work on them, so it is kept."""

import math
import weakref
from dataclasses import dataclass

import numpy as np

from tensoralg.caching import register, usage

_LINE_BYTES, _HUGE_PAGE_BYTES = 64, 2**21
LEAST_LENT_BYTES = 2**25  # the C library reuses smaller blocks by itself
_MOST_KEPT_BYTES = 112 * 2**20


@dataclass(frozen=True, slots=True, eq=False)
class Memory:
    array: np.ndarray
    address: int
    nbytes: int


class Store:
    """Keeps a few blocks between calls. Each list operation is atomic, so it needs no lock."""

    def __init__(self, name: str, most_bytes: int, most_blocks: int) -> None:
        self._name, self._most_bytes, self._most_blocks = name, most_bytes, most_blocks
        self._free: list[Memory] = []
        self._hits = self._misses = 0
        if most_bytes:
            register(name.lower(), self._free.clear, self._usage)

    def __reduce__(self) -> str:
        return self._name

    def _usage(self) -> dict[str, int]:
        kept = sum([memory.nbytes for memory in self._free])
        return usage(len(self._free), kept, self._most_bytes, self._hits, self._misses)

    def take(self, nbytes: int, most: float = math.inf) -> Memory:
        """A kept block is used only if it has no more than `most` bytes."""
        for memory in self._free[::-1]:
            if nbytes <= memory.nbytes <= most:
                try:
                    self._free.remove(memory)
                except ValueError:  # another thread was sooner
                    continue
                self._hits += 1
                return memory
        memory = None  # type: ignore[assignment]
        del self._free[:1]  # the new block takes the place of the oldest
        self._misses += 1
        # NumPy asks for huge pages for 4 MiB or more, and gets them where they are aligned.
        is_huge = _HUGE_PAGE_BYTES // 4 <= nbytes <= self._most_bytes
        alignment = _HUGE_PAGE_BYTES if is_huge else _LINE_BYTES
        nbytes += -nbytes % alignment
        if is_huge:
            # glibc reuses blocks up to the largest size that has been freed. NumPy's einsum frees
            # its temporaries, so keeping ours would leave the program's other calls fresh pages.
            np.empty(nbytes + alignment, np.uint8)
        whole = np.empty(nbytes + alignment, np.uint8)
        address = whole.ctypes.data
        start = -address % alignment
        return Memory(whole[start : start + nbytes], address + start, nbytes)

    def give_back(self, memory: Memory) -> None:
        free = self._free
        if memory.nbytes <= self._most_bytes:
            free.append(memory)
            while len(free) > 1 and (
                len(free) > self._most_blocks or sum([x.nbytes for x in free]) > self._most_bytes
            ):
                del free[:1]


INTERMEDIATES = Store("INTERMEDIATES", most_bytes=_MOST_KEPT_BYTES, most_blocks=16)
WORKSPACES = Store(
    "WORKSPACES", most_bytes=2**25, most_blocks=64
)  # for the threads of generated kernels
# Under a memory limit nothing is rounded up or kept, since the call's next program needs the room.
EXACT = Store("EXACT", most_bytes=0, most_blocks=0)


def large_result(shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    """Like ``numpy.empty``, in memory that comes back here when the last view of it has gone."""
    count = math.prod(shape)
    nbytes = count * dtype.itemsize
    if not LEAST_LENT_BYTES <= nbytes <= _MOST_KEPT_BYTES or dtype.hasobject:
        return np.empty(shape, dtype)
    memory = INTERMEDIATES.take(nbytes, most=1.25 * nbytes)
    # Behind a memoryview NumPy sees no other array, so it makes `flat` the base of every view.
    flat = np.frombuffer(memory.array.data, dtype, count)
    weakref.finalize(flat, INTERMEDIATES.give_back, memory).atexit = False
    return flat.reshape(shape)
