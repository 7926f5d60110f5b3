"""Grouped products and copies as one submission, in tasks of about equal time."""

import itertools
from typing import Any

import numpy as np

from tensoralg.caching import KERNELS
from tensoralg.engines.cpu import processor
from tensoralg.engines.cpu.generated.compiler import Function, compiled, stored
from tensoralg.engines.cpu.generated.submissions import Submission, SubmissionTemplate
from tensoralg.engines.cpu.quiet import quiet
from tensoralg.engines.cpu.threads import planned_cores
from tensoralg.engines.errors import RouteError
from tensoralg.engines.grouped import Copies, Launch, Products, ranges, shapes_of, sizes_of
from tensoralg.kernels.cpu.words import AREA_HEADER_BYTES, CALL_WORDS, Job, Turn
from tensoralg.kernels.grouped.words import EXTENTS, SCRATCH_BYTES, Arrays, Copy, Task
from tensoralg.planning.dtypes import real_products

# Cycles on Zen 4: to start a product or a copy, and for a byte that is written.
_START_CYCLES, _BYTE_CYCLES = 150, 0.08
_MULTIPLIED_BYTES_PER_CYCLE = 56
_PASSES = 3  # over each element of a product: it is packed, read and written
_CYCLES_WORTH_THREADS, _SHORTEST_TASK_CYCLES = 30_000, 6_000
_TASKS_PER_THREAD = 8
_MOST_IN_PARTS, _TERMS_WORTH_PARTS = 1024, 2**17
_CUT_STEP = 24  # a whole number of microtiles, down or across


def _function(name: str, dtype: str) -> Function:
    """Its writer is only imported if the code is not on disk."""
    family = processor.FAMILY
    if family is None:
        raise RouteError("generated", "this processor gets no generated kernels")
    try:
        return stored(f"{name}(dtype={dtype!r}, family={family!r})", family, 2)
    except LookupError:
        from tensoralg.kernels.cpu.vectors import UNITS
        from tensoralg.kernels.grouped import host

        return compiled(getattr(host, name)(dtype, family), UNITS[family])


@KERNELS.memoize(2000)
def _submission(
    name: str, dtype: np.dtype | str, arrays: int, tasks: tuple[int, ...], threads: int | None
) -> Submission:
    """One job, whose one loop walks the rows of the last array. That has the shape `tasks`."""
    count, width = tasks
    lists: list[list[Any]] = [
        [count, 0, *[0] * (arrays - 1), 8 * width],
        [_function(name, str(dtype)), -1, int(Turn.ALWAYS), 0, 0],
        [0],  # the kernel takes no table
        [0],  # where its scratch memory starts
        [*range(arrays + 1)],
    ]
    *places, end = itertools.accumulate(map(len, lists), initial=len(Job))
    lists[1][CALL_WORDS - 2 :] = places[-1], end
    job = [count, 1, 1, 0, arrays, *places, *itertools.chain(*lists)]
    launch = [count, 0, *[word for position in range(arrays) for word in (position, 0)]]
    area_bytes = AREA_HEADER_BYTES + SCRATCH_BYTES
    words = [0, 0, area_bytes, 0, 1, 6 + len(launch), *launch, *job]
    template = SubmissionTemplate(words, [], len(words), count, None, threads, False)
    return Submission(template, len(words), 0, area_bytes)


def products_launch(products: Products, dtype: np.dtype, threads: int | None) -> Launch:
    """A small result with long sums is made in parts, which are then added in order."""
    cores, size, parts = planned_cores(threads), products.size, 1
    if cores > 1 and size <= _MOST_IN_PARTS and products.work >= _TERMS_WORTH_PARTS:
        most = cores * _TASKS_PER_THREAD // len(products.depths)
        parts = max(min(most, int(products.counts().max())), 1)
        products = products.in_parts(parts) if parts > 1 else products
    tasks = _product_tasks(products, dtype, cores)
    run = _submission("GroupedProducts", dtype, len(Arrays), tasks.shape, threads).run
    tables = (products.step.words, *products.records, products.pairs, products.starts, tasks)

    def run_in_parts(a: np.ndarray, b: np.ndarray, out: np.ndarray) -> None:
        partial = np.zeros((parts, size), dtype)
        run((a, b, partial, *tables), ())
        quiet().run(lambda: partial.sum(0, out=out))

    if parts > 1:
        return Launch(run_in_parts, tasks.nbytes + products.records[2].nbytes)
    return Launch(lambda *arrays: run(arrays + tables, ()), tasks.nbytes)


def copies_launch(copies: Copies, dtype: str, threads: int | None) -> Launch:
    table, (count, width) = copies.table, copies.table.shape
    per_element, cores = 2 * _BYTE_CYCLES * np.dtype(dtype).itemsize, planned_cores(threads)
    total = count * _START_CYCLES + copies.size * per_element
    if cores == 1 or total < _CYCLES_WORTH_THREADS:
        tasks = np.array([[0, table.size, width]])
    else:
        before = np.arange(count) * _START_CYCLES + table[:, Copy.BEFORE] * per_element
        firsts = np.unique(before // _task_cycles(total, cores), return_index=True)[1] * width
        tasks = np.stack(
            [firsts, np.append(firsts[1:], table.size), np.full_like(firsts, width)], 1
        )
    run = _submission("GroupedCopies", dtype, 4, tasks.shape, threads).run
    return Launch(lambda *arrays: run((*arrays, table, tasks), ()), table.nbytes)


def _task_cycles(total: float, cores: int) -> float:
    return max(total / (cores * _TASKS_PER_THREAD), _SHORTEST_TASK_CYCLES)


def _product_tasks(products: Products, dtype: np.dtype, cores: int) -> np.ndarray:
    """Short blocks go together, and a long one is cut along its longest axis."""
    output, count = products.records[2], len(products.depths)
    per_term = dtype.itemsize * real_products(dtype) ** 0.5 / _MULTIPLIED_BYTES_PER_CYCLE
    per_element = dtype.itemsize * _BYTE_CYCLES * _PASSES
    total = len(products.pairs) * _START_CYCLES + products.work * per_term
    total += products.size * per_element
    if cores == 1 or total < _CYCLES_WORTH_THREADS:
        return np.array([[0, count, 0, 0, 0]])
    cycles = (products.depths * per_term + per_element) * sizes_of(output)
    cycles += products.counts() * _START_CYCLES
    wanted = _task_cycles(total, cores)
    shares = cycles.cumsum() // wanted
    is_first = np.ones(count + 1, bool)
    is_first[1:-1] = (shares[1:] != shares[:-1]) | (cycles[:-1] > wanted)
    bounds = is_first.nonzero()[0]
    tasks = np.zeros((len(bounds) - 1, len(Task)), np.int64)
    tasks[:, Task.FIRST], tasks[:, Task.STOP] = firsts, _ = bounds[:-1], bounds[1:]
    parts = (cycles.take(firsts) // wanted).astype(np.int64)
    if parts.max() < 2 or not products.step.modes[2]:
        return tasks
    shapes = shapes_of(output).take(firsts, 0)
    axes = shapes.shape[1] - 1 - shapes[:, ::-1].argmax(1)
    extents = shapes.max(1)
    lengths = -(-extents // (parts.clip(1) * _CUT_STEP)) * _CUT_STEP
    parts = -(-extents // lengths)
    tasks[:, Task.CUT] = np.where(parts > 1, EXTENTS + axes, 0)
    tasks, lengths = tasks.repeat(parts, 0), lengths.repeat(parts)
    tasks[:, Task.LOW] = lows = ranges(0, parts) * lengths
    tasks[:, Task.HIGH] = np.minimum(lows + lengths, extents.repeat(parts))
    return tasks
