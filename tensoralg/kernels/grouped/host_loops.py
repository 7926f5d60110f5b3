"""The loops of one product or copy, which a CPU kernel lists in scratch memory as it runs."""

import contextlib
from collections.abc import Iterator, Sequence

from tensoralg.kernels.cpu.vectors import HostBuilder, word
from tensoralg.kernels.ir import Buffer
from tensoralg.kernels.values import Operand, Value, select

LOOP_WORDS = 5  # an extent, up to three strides, and a counter
_COUNTER = 4
LIST_BYTES = 8 * LOOP_WORDS * 136  # two blocks have no more modes than fit in here
FOREVER = 2**62


def least(first: Value, second: Operand) -> Value:
    return select(first < second, first, second)


class Loops:
    """The outermost comes first. A loop is known by the position of its first word."""

    def __init__(self, kernel: HostBuilder, memory: Buffer, tensors: int) -> None:
        self._kernel, self._memory, self._tensors = kernel, memory, tensors
        for position, value in enumerate((1, -1, -1, -1)):  # stands before the first loop
            kernel.store(memory, position, word(value))
        self.start = word(LOOP_WORDS)
        self.end = kernel.variable(self.start, "end")

    def mark(self) -> Value:
        """Where the next loop will be."""
        return self._kernel.variable(self.end, "mark")

    def read(self, loop: Value, field: Operand) -> Value:
        """Field 0 is the extent, and the strides follow it."""
        return self._kernel.load(self._memory, loop + field)

    def fields(self, loop: Value) -> list[Value]:
        return self._kernel.words(self._kernel.advance(self._memory, loop), 1 + self._tensors)

    def add(self, extent: Value, strides: Sequence[Value]) -> None:
        """A loop that carries on where the last one steps is merged with it."""
        kernel = self._kernel
        outer, *steps = self.fields(self.end - LOOP_WORDS)
        merges = steps[0].equals(strides[0] * extent)
        for step, stride in zip(steps[1:], strides[1:]):
            merges = merges & step.equals(stride * extent)
        merges = kernel.let(merges)
        kernel.assign(self.end, self.end + select(merges, word(0), LOOP_WORDS))
        entry = kernel.advance(self._memory, self.end - LOOP_WORDS)
        for position, value in enumerate([select(merges, outer * extent, extent), *strides]):
            kernel.store(entry, position, value)
        kernel.store(entry, _COUNTER, word(0))

    def take(self, loop: Value) -> list[Value]:
        """Its extent and strides. `each` then passes over it."""
        fields = self.fields(loop)
        self._kernel.store(self._memory, loop, word(1))
        return fields

    def locate(self, start: Value, end: Value, position: Value) -> list[Value]:
        """Each tensor's offset at the point with this number, in the loops from `start`."""
        kernel = self._kernel
        offsets = [kernel.variable(word(0), "offset") for _ in range(self._tensors)]
        rest = kernel.variable(position, "rest")
        with kernel.loop(end - start, 0, LOOP_WORDS) as back:
            kernel.leave_if(rest.equals(0))
            extent, *strides = self.fields(end - LOOP_WORDS - back)
            index = kernel.let(rest % extent)
            kernel.assign(rest, rest // extent)
            for offset, stride in zip(offsets, strides):
                kernel.assign(offset, offset + index * stride)
        return offsets

    @contextlib.contextmanager
    def each(self) -> Iterator[tuple[list[Value], Value]]:
        """Run all loops. Gives the offsets, and the outermost loop that has just moved, or 0."""
        kernel = self._kernel
        offsets = [kernel.variable(word(0), "offset") for _ in range(self._tensors)]
        moved = kernel.variable(word(0), "moved")
        with kernel.loop(word(FOREVER)):
            yield offsets, moved
            kernel.assign(moved, self.end)
            with kernel.loop(word(FOREVER)):
                kernel.assign(moved, moved - LOOP_WORDS)
                kernel.leave_if(moved.equals(0))
                extent, *strides = self.fields(moved)
                counter = kernel.let(self.read(moved, _COUNTER) + 1)
                goes_on = kernel.let(counter < extent)
                kernel.store(self._memory, moved + _COUNTER, select(goes_on, counter, 0))
                steps = kernel.let(select(goes_on, 1, 1 - extent))
                for offset, stride in zip(offsets, strides):
                    kernel.assign(offset, offset + steps * stride)
                kernel.leave_if(goes_on)
            kernel.leave_if(moved.equals(0))
