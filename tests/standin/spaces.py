"""The three kinds of memory that a kernel sees. Each access is checked.

Addresses count bytes. `where` picks the threads that take part, and None means all of them.
"""

from typing import Any, NamedTuple

import numpy as np

from standin import memory
from standin.objects import Fault

NOBODY, SEVERAL = -1, -2


class Pointer(NamedTuple):
    name: str
    address: Any
    origin: Any  # the address that this one was derived from


class Space:
    def __init__(self, data, shape):
        self.data, self.shape = data, shape

    def load(self, pointer, dtype, lanes, where):
        address = self._chosen(pointer.address, where)
        if address.size == 0:
            return [dtype.type(0)] * lanes
        first = self.locate(pointer, address, dtype.itemsize * lanes, where) // dtype.itemsize
        self.note_read(pointer, first * dtype.itemsize, dtype.itemsize * lanes, where)
        elements = self.data.view(dtype)
        return [self._spread(elements[first + lane], where) for lane in range(lanes)]

    def store(self, pointer, values, where):
        where = np.ones(self.shape, bool) if where is None else where
        address = self._chosen(pointer.address, where)
        if address.size == 0:
            return
        size = values[0].dtype.itemsize
        start = self.locate(pointer, address, size * len(values), where)
        self.note_write(pointer, start, size * len(values), where)
        elements = self.data.view(f"u{size}")
        for lane, value in enumerate(values):
            positions, bits = start // size + lane, self._chosen(value, where).view(f"u{size}")
            elements[positions] = bits
            if (elements[positions] != bits).any():
                raise Fault(f"{pointer.name}: threads store different values at one address")

    def locate(self, pointer, address, size, where):
        """Positions in `data`."""
        if (address & (size - 1)).any():
            raise Fault(f"{pointer.name}: a misaligned access of {size} bytes")
        return self.bounded(pointer, address, size, where)

    def note_read(self, pointer, start, size, where):
        """Only shared memory keeps a record."""

    note_write = note_read

    def _chosen(self, value, where):
        if where is None:
            return value
        return np.broadcast_to(value, self.shape)[np.broadcast_to(where, self.shape)]

    def _spread(self, chosen, where):
        if where is None:
            return chosen
        full = np.zeros(self.shape, chosen.dtype)
        full[np.broadcast_to(where, self.shape)] = chosen
        return full


def _require_within(pointer, address, size, limit):
    start, stop = address.min(), address.max() + size
    if start < 0 or stop > limit:
        raise Fault(f"{pointer.name}: bytes {start} to {stop} of {limit}")


class Global(Space):
    def __init__(self, shape):
        super().__init__(memory.ARENA, shape)

    def bounded(self, pointer, address, size, where):
        if np.ndim(pointer.origin) == 0:
            groups = [(pointer.origin, address)]
        else:
            origins, address = np.broadcast_arrays(self._chosen(pointer.origin, where), address)
            groups = [(origin, address[origins == origin]) for origin in np.unique(origins)]
        for origin, part in groups:
            memory.pool.check(int(part.min()), int(part.max()) + size, pointer.name, int(origin))
        return address - memory.ORIGIN


class Parameters(Space):
    def __init__(self, parameters, shape):
        self._size = len(parameters)
        super().__init__(np.frombuffer(parameters + bytes(-len(parameters) % 16), np.uint8), shape)

    def bounded(self, pointer, address, size, where):
        _require_within(pointer, address, size, self._size)
        return address


class Shared(Space):
    """Also finds races: between two barriers, what one thread writes no other may touch."""

    def __init__(self, size, cell_bytes, shape):
        blocks, threads = shape
        pitch = -(-size // 128) * 128
        super().__init__(np.full(blocks * pitch, memory.POISON, np.uint8), shape)
        self._size, self._cell_bytes = size, cell_bytes
        self._block_start = np.arange(blocks)[:, None] * pitch
        self._thread = np.arange(threads, dtype=np.int16)[None]
        self._writer, self._reader = np.full((2, self.data.size // cell_bytes), NOBODY, np.int16)

    def bounded(self, pointer, address, size, where):
        _require_within(pointer, address, size, self._size)
        return address + self._chosen(self._block_start, where)

    def barrier(self, blocks):
        for record in (self._writer, self._reader):
            record.reshape(self.shape[0], -1)[blocks] = NOBODY

    def note_read(self, pointer, start, size, where):
        cells, thread = self._cells(start, size, where)
        self._require_alone(self._writer, cells, thread, f"{pointer.name}: read after a write")
        self._mark(self._reader, cells, thread)

    def note_write(self, pointer, start, size, where):
        cells, thread = self._cells(start, size, where)
        self._require_alone(self._reader, cells, thread, f"{pointer.name}: write after a read")
        self._require_alone(self._writer, cells, thread, f"{pointer.name}: write after a write")
        self._mark(self._writer, cells, thread)

    def _cells(self, start, size, where):
        start, thread = np.broadcast_arrays(start, self._chosen(self._thread, where))
        steps = np.arange(size // self._cell_bytes)[:, None]
        return start.ravel() // self._cell_bytes + steps, thread.ravel()

    @staticmethod
    def _require_alone(record, cells, thread, what):
        earlier = record[cells]
        if ((earlier != NOBODY) & (earlier != thread)).any():
            raise Fault(f"{what} by another thread, with no barrier between them")

    @staticmethod
    def _mark(record, cells, thread):
        earlier = record[cells]
        record[cells] = thread
        is_shared = (record[cells] != thread) | ((earlier != NOBODY) & (earlier != thread))
        record[cells[is_shared]] = SEVERAL
