"""Replays a program of many launches as a CUDA graph, once a call repeats on the same addresses."""

from collections.abc import Sequence
from typing import Any

import cupy

from tensoralg.caching import BoundedCache
from tensoralg.engines.cuda.loading import Command, LoadedProgram
from tensoralg.engines.cuda.ownership import free_with

_MOST_LAUNCHES = 2000
_LONG_LAUNCH_SECONDS = 300e-6  # the host keeps up with these unaided
_MOST_BRANCHES = 64
_GRAPHS_KEPT = 8


def repays_a_graph(loaded: LoadedProgram) -> bool:
    count = len(loaded.commands)
    return 2 <= count <= _MOST_LAUNCHES and loaded.program.seconds < count * _LONG_LAUNCH_SECONDS


class Replayer:
    """A graph holds addresses and scalars, so each set of them has its own."""

    def __init__(self, loaded: LoadedProgram) -> None:
        self._loaded = loaded
        self._graphs: BoundedCache[_Graph] = BoundedCache(_GRAPHS_KEPT)
        self._sightings: BoundedCache[int] = BoundedCache(8 * _GRAPHS_KEPT)
        self._captures = 0

    def launch(
        self, addresses: Sequence[int], block: int, scalars: tuple[Any, ...], stream: int
    ) -> None:
        runtime = cupy.cuda.runtime
        key = (*addresses, block, repr(scalars) if scalars else None)  # 0.0 equals -0.0
        if stream and runtime.streamIsCapturing(stream):  # the caller is making a graph
            return self._loaded.launch(addresses, block, scalars, stream)
        graph = self._graphs.get(key)
        if graph is None:
            # A caller who keeps moving between addresses has to repeat more and more often.
            count = self._sightings.store(key, self._sightings.pop(key, 0) + 1)
            if count < 2 << min(self._captures // _GRAPHS_KEPT, 16):
                return self._loaded.launch(addresses, block, scalars, stream)
            self._sightings.pop(key, None)
            self._captures += 1
            graph = self._graphs.store(key, _Graph(self._loaded, addresses, block, scalars))
        return runtime.graphLaunch(graph.pointer, stream)


class _Graph:
    def __init__(
        self, loaded: LoadedProgram, addresses: Sequence[int], block: int, scalars: tuple[Any, ...]
    ) -> None:
        runtime = cupy.cuda.runtime
        origin = cupy.cuda.Stream(non_blocking=True)
        runtime.streamBeginCapture(origin.ptr, runtime.streamCaptureModeRelaxed)
        branches = _Branches(origin)
        try:
            slots = loaded.slots(addresses, block)
            for command, after in zip(loaded.commands, _dependencies(loaded.commands)):
                stream = branches.stream_after(after)
                chosen = [slots[slot] for slot in command.slots]
                command.launch(chosen, block + command.workspace, scalars, stream.ptr)
                branches.finished(stream)
        finally:
            branches.join()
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
