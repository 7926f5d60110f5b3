"""Writes a design as words for the runtime. ``kernels/cpu/runtime.py`` has their layout."""

import itertools
from dataclasses import dataclass

import numpy as np

from tensoralg.caching import memoize
from tensoralg.engines.cpu.generated.compiler import Function, compiled
from tensoralg.engines.cpu.generated.design import Design
from tensoralg.kernels.cpu import runtime
from tensoralg.kernels.cpu.runtime import Turn


@dataclass(frozen=True, eq=False)
class Job:
    words: np.ndarray
    functions: list[Function]  # whose addresses the words hold
    temporary_bytes: int


@memoize(256)
def job_of(design: Design) -> Job:
    step, block, draft = design.step, design.block, design.draft
    functions = [compiled(call.kernel(draft.unit, block), draft.unit) for call in draft.calls]
    remainders = {m: step.extents[m] % block[m] for m in design.loops if step.extents[m] % block[m]}

    loops = []
    for mode in design.loops:
        weight = len(functions) << list(remainders).index(mode) if mode in remainders else 0
        strides = [x.stride(mode) * x.dtype.itemsize * block[mode] for x in step.tensors]
        loops += [block.count([mode]), weight, *strides]
    starts = list(itertools.accumulate(draft.temporaries, initial=0))
    buffers = [view.buffer for call in draft.calls for view in call.views]
    lengths = [
        len(loops),
        runtime.CALL_WORDS * len(functions),
        len(functions) << len(remainders),
        len(starts) - 1,
        len(buffers),
    ]
    loops_at, calls_at, variants_at, starts_at, buffers_at, tables_at = itertools.accumulate(
        lengths, initial=len(runtime.Job)
    )

    calls, place = [], buffers_at
    for number, (call, modes) in enumerate(zip(draft.calls, design.dependencies)):
        is_hoisted = number < design.accumulator
        bits = sum([1 << level for level, mode in enumerate(design.loops) if mode in modes])
        turn = (
            Turn.ALWAYS
            if is_hoisted
            else Turn.ACCUMULATES
            if number == design.accumulator
            else Turn.LAST
        )
        calls += [
            functions[number].address,
            bits | runtime.NEW_THREAD if is_hoisted else -1,
            turn,
            place,
            place + len(call.views),
        ]
        place += len(call.views)

    variants, tables = _tables(design, remainders, tables_at)
    header = [
        *(
            design.tasks,
            design.splits,
            design.sweeps,
            step.output.nbytes * (design.splits > 1),
            len(step.tensors),
        ),
        *(loops_at, calls_at, variants_at, starts_at, buffers_at),
    ]
    words = np.concatenate(
        [[*header, *loops, *calls, *variants, *starts[:-1], *buffers], *tables], dtype=np.int64
    )
    return Job(words, functions, starts[-1])


def _tables(
    design: Design, remainders: dict[int, int], start: int
) -> tuple[list[int], list[np.ndarray]]:
    """A table for each call and each way for a block to lie at the edges, and their places."""
    places: dict[tuple[int, tuple[int, ...]], int] = {}
    variants, tables = [], []
    for variant in range(1 << len(remainders)):
        edges = [mode for bit, mode in enumerate(remainders) if variant >> bit & 1]
        for number, call in enumerate(design.draft.calls):
            modes = design.dependencies[number]
            short = tuple(
                [m for m in edges if m in modes and any(m in x.strides for x in call.views)]
            )
            if (number, short) not in places:
                extents = design.block | {mode: remainders[mode] for mode in short}
                tables.append(call.table(extents, design.block))
                places[number, short] = start
                start += len(tables[-1])
            variants.append(places[number, short])
    return variants, tables
