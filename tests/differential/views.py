"""Strided views inside guard regions, made in the same way on each device."""

import math
from dataclasses import dataclass

import numpy as np

GUARD = 64  # elements on each side


@dataclass(frozen=True)
class View:
    """How to cut an array out of a flat buffer. All but `shape` are in the order of memory."""

    shape: tuple
    order: tuple
    steps: tuple  # 0 broadcasts
    pads: tuple
    offset: int

    @staticmethod
    def draw(rng, shape, writable=False):
        rank = len(shape)
        order = rng.choice([range(rank)] * 3 + [range(rank)[::-1], rng.sample(range(rank), rank)])
        steps, pads = [1] * rank, [0] * rank
        for axis in rng.sample(range(rank), min(rank, rng.choice([0, 0, 0, 1, 2]))):
            steps[axis] = rng.choice([1, 2, -1, -2, 1 if writable else 0])
            pads[axis] = rng.choice([0, 1, 4])
        return View(tuple(shape), tuple(order), tuple(steps), tuple(pads), rng.choice([0, 0, 1, 2]))

    @property
    def _lengths(self):
        return [self.shape[a] * abs(step) if step else 1 for a, step in zip(self.order, self.steps)]

    @property
    def buffer_size(self):
        return math.prod(map(sum, zip(self._lengths, self.pads))) + self.offset + 2 * GUARD

    def stored(self, buffer):
        """The view before it is broadcast, which can be written."""
        padded = buffer[GUARD + self.offset : self.buffer_size - GUARD]
        padded = padded.reshape(tuple(map(sum, zip(self._lengths, self.pads))))
        whole = padded[(*[slice(length) for length in self._lengths], ...)]
        stepped = whole[(*[slice(None, None, step or 1) for step in self.steps], ...)]
        return stepped.transpose(tuple(map(self.order.index, range(len(self.shape)))))

    def of(self, xp, buffer):
        stored = self.stored(buffer)
        return stored if stored.shape == self.shape else xp.broadcast_to(stored, self.shape)


def random_values(generator, shape, dtype, style):
    """Styles: "fine", "coarse" (exact in every float type), "positive", "unit" and "wide"."""
    if dtype.kind == "b":
        return generator.random(shape) < generator.choice([0.05, 0.5, 0.95])
    if dtype.kind in "iu":
        if style == "wide":
            return generator.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype)
        low = 0 if dtype.kind == "u" or style == "positive" else -3
        return generator.integers(low, 4, shape).astype(dtype)
    if style == "unit":  # so that long products stay in range
        units = [1, -1, 1j, -1j] if dtype.kind == "c" else [1, -1]
        twos = generator.random(shape) < 3 / max(math.prod(shape), 6)
        return np.asarray(generator.choice(units, shape) * (1 + twos)).astype(dtype)
    parts = generator.uniform(0 if style == "positive" else -2, 2, (2, *shape))
    if style in ("coarse", "positive"):
        parts = (np.floor(parts * 16) + 0.5) / 16
    return np.asarray(parts[0] + 1j * parts[1] if dtype.kind == "c" else parts[0]).astype(dtype)
