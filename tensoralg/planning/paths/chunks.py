"""The chunks with which one given path fits in memory."""

import math
from dataclasses import dataclass

import numpy as np

from tensoralg.planning.paths.cost import HUGE, Rates
from tensoralg.planning.paths.network import Network, Path, step_modes
from tensoralg.planning.rounding import ceil_div

# A summed mode counts as this much slower than predicted, so that output modes win ties.
_SUMMED_TOLL = 1.01
_MOST_MODES_TRIED = 48
MOST_SLICES = 2**32


@dataclass(frozen=True)
class Choice:
    """A sliced path and its predicted time, which is infinite if nothing fits."""

    seconds: float
    path: Path
    chunks: dict[int, int]


class Slicer:
    """Chooses chunks for one path. Its arrays hold logarithms of sizes, by tensor or by step."""

    def __init__(self, network: Network, path: Path, rates: Rates, limit: int) -> None:
        self._network, self._path, self._rates = network, path, rates
        self._room = max(limit, 0.5)
        self._count = len(network.inputs)
        self._output = frozenset(network.output)
        self._modes = modes = step_modes(network, path)
        self._left, self._right = np.array(path).T
        loops = [
            made | (modes[left] & modes[right])
            for made, (left, right) in zip(modes[self._count :], path)
        ]
        self._tensors_of, self._sizes = self._tabulate(modes)
        self._steps_of, self._work = self._tabulate(loops)

    def _tabulate(self, sets: list[frozenset[int]]) -> tuple[list[list[int]], np.ndarray]:
        logs = [math.log(extent) for extent in self._network.extents]
        members: list[list[int]] = [[] for _ in logs]
        for number, modes in enumerate(sets):
            for mode in modes:
                members[mode].append(number)
        return members, np.array([sum(logs[mode] for mode in modes) for modes in sets], float)

    def choose(self) -> Choice:
        """Halve chunks until the peak fits, then let each grow back as far as it can."""
        extents = self._network.extents
        chunks: dict[int, int] = {}
        while (excess := self._excess(chunks)) > 0:
            seconds = self._seconds(chunks)
            options = []
            for mode in self._crowding_modes(chunks):
                halved = chunks | {mode: _halved(extents[mode], chunks.get(mode, extents[mode]))}
                slowdown = max(math.log(self._seconds(halved) / seconds), 0) + 1e-3
                options.append(((excess - self._excess(halved)) / slowdown, halved))
            if not options or self._slices(chunks) > MOST_SLICES:
                return Choice(math.inf, self._path, {})
            chunks = max(options, key=lambda option: option[0])[1]
        while grown := [wider for mode in chunks if (wider := self._grown(chunks, mode)) != chunks]:
            chunks = min(grown, key=self._seconds)
        return Choice(self._seconds(chunks), self._path, dict(sorted(chunks.items())))

    def _slices(self, chunks: dict[int, int]) -> int:
        extents = self._network.extents
        return math.prod(ceil_div(extents[mode], chunk) for mode, chunk in chunks.items())

    def _grown(self, chunks: dict[int, int], mode: int) -> dict[int, int]:
        """`chunks` with the fewest pieces of `mode` that still fit."""
        extent = self._network.extents[mode]
        fewest, most = 1, ceil_div(extent, chunks[mode])
        while fewest < most:
            middle = (fewest + most) // 2
            if self._excess(chunks | {mode: ceil_div(extent, middle)}) > 0:
                fewest = middle + 1
            else:
                most = middle
        grown = chunks | {mode: ceil_div(extent, most)}
        if most == 1:
            del grown[mode]
        return grown

    def _held(self, chunks: dict[int, int]) -> np.ndarray:
        """The elements that each tensor holds in the largest slice. Only intermediates count."""
        sizes = self._sizes.copy()
        for mode, chunk in chunks.items():
            sizes[self._tensors_of[mode]] -= math.log(self._network.extents[mode] / chunk)
        sizes[: self._count] = sizes[-1] = -np.inf
        return _exp(sizes).round()

    def _loads(self, held: np.ndarray) -> np.ndarray:
        """The elements alive during each step: exact if they fit, and at least its own three."""
        # Far too large tensors are clipped, or the running sum would lose the others to rounding.
        clipped = held.clip(max=4 * self._room)
        freed = clipped[self._left] + clipped[self._right]
        alive = np.cumsum(clipped[self._count :] - freed) + freed
        return np.maximum(alive, held[self._count :] + held[self._left] + held[self._right])

    def _excess(self, chunks: dict[int, int]) -> float:
        """Zero if the peak fits. It falls with every cut that brings a step nearer to fitting."""
        return float(np.log((self._loads(self._held(chunks)) / self._room).clip(min=1)).sum())

    def _crowding_modes(self, chunks: dict[int, int]) -> list[int]:
        """The modes that can still be cut, among the tensors alive at the fullest step."""
        held = self._held(chunks)
        step = int(self._loads(held).argmax())
        alive = np.arange(len(held)) <= self._count + step
        alive[self._left[:step]] = alive[self._right[:step]] = False
        weights: dict[int, float] = {}
        for tensor in np.flatnonzero(alive & (held > 1)).tolist():
            for mode in self._modes[tensor]:
                if chunks.get(mode, self._network.extents[mode]) > 1:
                    weights[mode] = weights.get(mode, 0) + held[tensor]
        return sorted(weights, key=lambda mode: (-weights[mode], mode))[:_MOST_MODES_TRIED]

    def _seconds(self, chunks: dict[int, int]) -> float:
        """The predicted time of all slices, each of which takes every step."""
        sizes, work = self._sizes.copy(), self._work.copy()
        for mode, chunk in chunks.items():
            pieces = math.log(ceil_div(self._network.extents[mode], chunk))
            sizes[self._tensors_of[mode]] -= pieces
            work[self._steps_of[mode]] -= pieces
        rates, elements = self._rates, _exp(sizes)
        moved = elements[self._count :] + elements[self._left] + elements[self._right]
        busy = np.maximum(_exp(work), moved * rates.multiply_adds_per_element).sum()
        seconds = busy / rates.multiply_adds_per_second + len(work) * rates.step_seconds
        if summed := len(chunks.keys() - self._output):
            # Adding to the result reads it once more.
            seconds = (seconds + elements[-1] / rates.elements_per_second) * _SUMMED_TOLL**summed
        return float(seconds) * self._slices(chunks)


def _halved(extent: int, chunk: int) -> int:
    """The chunk that cuts `extent` evenly into twice as many pieces as `chunk` does."""
    return ceil_div(extent, 2 * ceil_div(extent, chunk))


def _exp(logs: np.ndarray) -> np.ndarray:
    return np.exp(np.minimum(logs, math.log(HUGE)))
