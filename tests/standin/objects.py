"""The opaque objects of the C libraries, and the calling thread's device and stream."""

import itertools
import threading
from collections import Counter

live = Counter()
calls = Counter()
_objects = {}
_handles = itertools.count(0x7000_0000, 0x40)


class Fault(AssertionError):
    """A use that a real GPU would answer with a crash, a hang or a wrong result."""


class _Current(threading.local):
    def __init__(self):
        self.device = 0
        self.streams = []


current = _Current()


def register(kind, value):
    handle = next(_handles)
    _objects[kind, handle] = value
    live[kind] += 1
    return handle


def find(kind, handle):
    if (kind, handle) not in _objects:
        raise Fault(f"{handle!r} is not a live {kind}")
    return _objects[kind, handle]


def release(kind, handle):
    find(kind, handle)
    del _objects[kind, handle]
    live[kind] -= 1


def require_device(device, what):
    if device != current.device:
        raise Fault(f"{what} belongs to device {device}, but device {current.device} is current")
