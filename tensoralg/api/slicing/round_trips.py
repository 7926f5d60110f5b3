"""Host arrays that are small enough to go to the GPU whole, and whether they should go."""

from collections.abc import Sequence

import numpy as np

from tensoralg.api.operands import require_gpu_packages
from tensoralg.api.slicing.executors import (
    budget_of,
    executor_of,
    layouts_of,
    program_of,
    schedule_of,
    with_native_bytes,
)
from tensoralg.api.slicing.loops import Scalars, Tick
from tensoralg.arrays.protocols import Array
from tensoralg.planning.programs import Program
from tensoralg.planning.slices import Phase
from tensoralg.planning.slices.phases import MOVED_BYTES_PER_SECOND, room_for

_ROUND_TRIP_SECONDS = 1e-4  # two copies, a launch and a wait, with their Python
_LEAST_SENT_BYTES = 2**17  # are worth a copy of their own, which runs while the next are gathered


def pays_to_send(on_host: Program) -> bool:
    """Whether there is a GPU, and it is predicted to beat this program even with the copies."""
    problem, seconds = on_host.problem, on_host.seconds - _ROUND_TRIP_SECONDS
    if seconds <= problem.step.nbytes / MOVED_BYTES_PER_SECOND:
        return False
    try:
        require_gpu_packages()
        program = program_of(with_native_bytes(problem), True)
        return schedule_of(program, budget_of(problem, streams=True), True).seconds < seconds
    except (ImportError, RuntimeError, TypeError, ValueError, MemoryError):  # no GPU, route or room
        return False


class RoundTrip:
    """An unsliced phase whose tensors lie one after another, in pinned memory and on the GPU."""

    def __init__(self, phase: Phase) -> None:
        from tensoralg.arrays.cupy import CUPY

        step = phase.program.problem.step
        self._run = executor_of(phase.program, CUPY, *layouts_of(step))
        self._places, self._nbytes = [], 0
        for tensor in step.tensors:
            self._places.append((tensor.shape, tensor.dtype, self._nbytes))
            self._nbytes += room_for([tensor])
        self._sent_count = len(step.inputs) + (step.output.scale is not None)

    def run(self, arrays: Sequence[Array], target: Array, scalars: Scalars, tick: Tick) -> None:
        import cupy

        memory, pinned = cupy.cuda.alloc(self._nbytes), cupy.cuda.alloc_pinned_memory(self._nbytes)
        staged = [np.ndarray(shape, dtype, pinned, start) for shape, dtype, start in self._places]
        stream, sent = cupy.cuda.get_current_stream(), 0
        for number, array in enumerate((*arrays, target)[: self._sent_count]):
            staged[number][...] = array
            waiting = self._places[number][2] + array.nbytes - sent
            if waiting >= _LEAST_SENT_BYTES or number + 1 == self._sent_count:
                part = np.frombuffer(pinned, np.uint8, waiting, sent)
                cupy.ndarray(part.shape, part.dtype, memory + sent).set(part, stream)
                sent += waiting
        *inputs, output = [cupy.ndarray(*kind, memory + start) for *kind, start in self._places]
        self._run(inputs, output, scalars)
        if target.flags.c_contiguous and target.dtype == output.dtype:
            output.get(stream, out=target)
        else:
            target[...] = output.get(stream, out=staged[-1])
        tick(1)
