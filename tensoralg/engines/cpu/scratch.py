"""Memory that calls borrow. Fresh pages cost as much as the work on them, so it is kept."""

from dataclasses import dataclass

import numpy as np

from tensoralg.caching import on_clear

_ALIGNMENT = 4096
_HUGE_PAGE_BYTES = 2**21


@dataclass(frozen=True, slots=True, eq=False)
class Memory:
    array: np.ndarray
    address: int
    nbytes: int


class Store:
    """Keeps a few blocks between calls. Each list operation is atomic, so it needs no lock."""

    def __init__(self, most_bytes: int, most_blocks: int) -> None:
        self._most_bytes, self._most_blocks = most_bytes, most_blocks
        self._free: list[Memory] = []
        on_clear(self._free.clear)

    def take(self, nbytes: int) -> Memory:
        try:
            memory = self._free.pop()
        except IndexError:
            return _allocate(nbytes)
        if memory.nbytes >= nbytes:
            return memory
        del memory
        return _allocate(nbytes)

    def give_back(self, memory: Memory) -> None:
        free = self._free
        if not free:
            if memory.nbytes <= self._most_bytes:
                free.append(memory)
        elif (
            len(free) < self._most_blocks
            and sum([x.nbytes for x in (*free, memory)]) <= self._most_bytes
        ):
            free.append(memory)


def _allocate(nbytes: int) -> Memory:
    # NumPy asks for huge pages for 4 MiB or more, and the system gives them where they are aligned.
    alignment = _HUGE_PAGE_BYTES if nbytes >= _HUGE_PAGE_BYTES // 4 else _ALIGNMENT
    nbytes += -nbytes % alignment
    whole = np.empty(nbytes + alignment, np.uint8)
    start = -whole.ctypes.data % alignment
    return Memory(whole[start : start + nbytes], whole.ctypes.data + start, nbytes)


INTERMEDIATES = Store(most_bytes=2**29, most_blocks=16)
WORKSPACES = Store(most_bytes=2**28, most_blocks=64)  # for the threads of generated kernels
