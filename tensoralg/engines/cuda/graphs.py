"""Replays a program as a CUDA graph, once a call repeats on the same addresses."""

from collections.abc import Sequence
from typing import Any

import cupy

from tensoralg.caching import BoundedCache, global_cache
from tensoralg.engines.cuda.loading import Command, LoadedProgram
from tensoralg.engines.cuda.ownership import free_with
from tensoralg.engines.cuda.routes import Launch

_MOST_LAUNCHES = 2000
_MOST_BRANCHES = 64
# The host keeps up unaided with a launch that takes longer than this, alone or as one of several.
_LONE_SECONDS, _LONG_SECONDS = 12e-6, 300e-6
# A capture takes as long as some 30 launches, and a replay of one launch saves half of that launch.
_LONE_REPEATS, _REPEATS = 32, 2
_CAPTURES_BEFORE_DOUBT = 8

_graphs: BoundedCache["_Graph"] = global_cache(1024)
_sightings: BoundedCache[int] = global_cache(8192)
_in_callers_graphs: set[LoadedProgram] = set()  # their kernels must stay loaded


def replaying(loaded: LoadedProgram, direct: Launch) -> Launch:
    """A launch that moves over to graphs if the program is brief enough to gain.

    A graph holds addresses and scalars, so each set of them has its own.
    """
    count = len(loaded.commands)
    brief = _LONE_SECONDS if count == 1 else count * _LONG_SECONDS
    gains = 0 < count <= _MOST_LAUNCHES and loaded.program.seconds <= brief
    runtime, owner, captures = cupy.cuda.runtime, object(), 0
    find, replay, is_capturing = _graphs.get, runtime.graphLaunch, runtime.streamIsCapturing

    def launch(addresses: Sequence[int], block: int, scalars: tuple[Any, ...], stream: int) -> None:
        nonlocal captures
        if stream and is_capturing(stream):
            _in_callers_graphs.add(loaded)
            return direct(addresses, block, scalars, stream)
        if not gains:
            return direct(addresses, block, scalars, stream)
        key = (owner, block, scalars and repr(scalars), *addresses)  # 0.0 equals -0.0
        graph = find(key)
        if graph is None:
            seen = _sightings[key] = _sightings.pop(key, 0) + 1
            if len(_sightings) > _sightings.capacity:
                _sightings.clear()
            # A caller who keeps moving between addresses has to repeat more and more often.
            wanted = _LONE_REPEATS if count == 1 else _REPEATS
            if seen < wanted << captures // _CAPTURES_BEFORE_DOUBT:
                return direct(addresses, block, scalars, stream)
            _sightings.pop(key, None)
            captures += 1
            try:
                graph = _graphs.store(key, _Graph(loaded, addresses, block, scalars))
            except runtime.CUDARuntimeError:  # as when the driver has no memory for a graph
                return direct(addresses, block, scalars, stream)
        return replay(graph.pointer, stream)

    return launch


class _Graph:
    def __init__(
        self, loaded: LoadedProgram, addresses: Sequence[int], block: int, scalars: tuple[Any, ...]
    ) -> None:
        runtime = cupy.cuda.runtime
        origin = cupy.cuda.Stream(non_blocking=True)
        branches = None
        runtime.streamBeginCapture(origin.ptr, runtime.streamCaptureModeRelaxed)
        try:
            branches = _Branches(origin)
            slots = loaded.slots(addresses, block)
            for command, after in zip(loaded.commands, _dependencies(loaded.commands)):
                stream = branches.stream_after(after)
                chosen = [slots[slot] for slot in command.slots]
                command.launch(chosen, block + command.workspace, scalars, stream.ptr)
                branches.finished(stream)
        finally:
            try:
                if branches is not None:
                    branches.join()
            finally:  # an open capture would make every later wait for the device fail
                graph = runtime.streamEndCapture(origin.ptr)
        try:
            self.pointer = runtime.graphInstantiate(graph)
            free_with(self, runtime.graphExecDestroy, self.pointer, loaded)
        finally:
            runtime.graphDestroy(graph)


class _Branches:
    """The streams of a capture. Launches on different ones are ordered only by events."""

    def __init__(self, origin: Any) -> None:
        self._origin, self._start = origin, self._mark(origin)
        self._streams: list[Any] = []
        self._events: list[Any] = []  # after each launch
        self._tips: dict[int, Any] = {}  # the launches that are last on their streams

    def stream_after(self, launches: Sequence[int]) -> Any:
        tip = next((launch for launch in launches if launch in self._tips), None)
        if tip is None and len(self._streams) == _MOST_BRANCHES:
            tip = min(self._tips)
        if tip is None:
            stream = cupy.cuda.Stream(non_blocking=True)
            stream.wait_event(self._start)
            self._streams.append(stream)
        else:
            stream = self._tips.pop(tip)
        for launch in launches:
            if launch != tip:
                stream.wait_event(self._events[launch])
        return stream

    def finished(self, stream: Any) -> None:
        self._tips[len(self._events)] = stream
        self._events.append(self._mark(stream))

    def join(self) -> None:
        for stream in self._streams:
            self._origin.wait_event(self._mark(stream))

    @staticmethod
    def _mark(stream: Any) -> Any:
        event = cupy.cuda.Event(disable_timing=True)
        event.record(stream)
        return event


def _dependencies(commands: Sequence[Command]) -> list[list[int]]:
    """For each launch, the latest first, those whose memory it reads or overwrites."""
    found: list[list[int]] = []
    users: dict[tuple[int, int], int] = {}  # the last launch to touch each span
    for number, command in enumerate(commands):
        written = [span for span in command.writes if span[0] < span[1]]
        after = {users[span] for span in command.reads}
        after |= {
            user
            for (start, stop), user in users.items()
            if any(start < high and low < stop for low, high in written)
        }
        users |= dict.fromkeys([*command.reads, *written], number)
        found.append(sorted(after, reverse=True))
    return found
