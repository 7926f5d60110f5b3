"""A run of generated steps as one call into machine code."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tensoralg.engines.cpu import scratch
from tensoralg.engines.cpu.generated.design import Design
from tensoralg.engines.cpu.generated.jobs import Job, job_of
from tensoralg.engines.cpu.generated.pool import pool
from tensoralg.engines.cpu.threads import thread_count
from tensoralg.kernels.cpu.runtime import FRAME_BYTES, SEAT_HEADER_BYTES
from tensoralg.kernels.cpu.vectors import LINE_BYTES
from tensoralg.kernels.formulas import SCALAR_BYTES, pack_scalars
from tensoralg.planning.rounding import round_up
from tensoralg.planning.steps import scalar_count
from tensoralg.settings import Options

# Where a tensor starts: a position in the call's arrays, and a number of bytes into that array.
Place = tuple[int, int]


@dataclass(frozen=True)
class Launch:
    design: Design
    places: Sequence[Place]


class Script:
    """Runs on a tuple of arrays and the scalars. It takes its scratch memory for the call."""

    def __init__(self, launches: Sequence[Launch], array_count: int, options: Options) -> None:
        self._pool, self._requested = pool(), options.threads
        self._store = scratch.WORKSPACES if options.memory_limit is None else scratch.EXACT
        self._jobs: list[Job] = []
        self._crew, self._partial_bytes = 1, 0
        self._dtype = launches[0].design.step.formula.dtype
        self._scalar_count = 0
        words: list[int] = []
        for launch in launches:
            words += self._launch_words(launch.design, launch.places, array_count, 0)
        self._seat_bytes = round_up(
            SEAT_HEADER_BYTES + max(job.temporary_bytes for job in self._jobs), 2 * LINE_BYTES
        )
        scalar_words = self._scalar_count * SCALAR_BYTES // 8
        header = [
            self._pool.work,
            self._pool.address,
            self._seat_bytes,
            scalar_words,
            len(self._jobs),
        ]
        self._words = np.array(header + words, np.int64)
        self._address = self._words.ctypes.data

    def _launch_words(
        self, design: Design, places: Sequence[Place], own: int, used: int
    ) -> list[int]:
        """Partial results go to the scratch memory, which is array `own`, after `used` bytes."""
        job = job_of(design)
        self._jobs.append(job)
        self._crew = max(self._crew, design.crew)
        self._scalar_count = max(self._scalar_count, scalar_count(design.step))
        after = []
        if design.finish is not None:
            partials, output = (own, used), places[-1]
            places = [*places[:-1], partials]
            used += round_up(design.splits * design.step.output.nbytes, 2 * LINE_BYTES)
            self._partial_bytes = max(self._partial_bytes, used)
            after = self._launch_words(design.finish, [partials, output], own, used)
        return [
            job.words.ctypes.data,
            design.crew,
            *[word for place in places for word in place],
            *after,
        ]

    def run(self, arrays: tuple[np.ndarray, ...], scalars: tuple[Any, ...]) -> None:
        threads, pool = 1, self._pool
        if self._crew > 1 and (threads := min(thread_count(self._requested), self._crew)) > 1:
            threads = pool.ready(threads)
        packed = pack_scalars(scalars, self._dtype) if self._scalar_count else None
        memory = self._store.take(self._partial_bytes + FRAME_BYTES + threads * self._seat_bytes)
        pool.run(
            self._address,
            (*arrays, memory.array),
            packed,
            threads,
            memory.address + self._partial_bytes,
        )
        self._store.give_back(memory)
