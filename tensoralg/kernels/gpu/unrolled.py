"""An `Unrolled` formula, with a thread for each point of the batch.

The table has the number of points, the batch's extents from the fastest, and then the strides
that are not compiled in.
"""

import functools
import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, cast

from tensoralg.kernels.formulas import Arithmetic
from tensoralg.kernels.gpu.arguments import Arguments, KernelCall
from tensoralg.kernels.indexing import digits
from tensoralg.kernels.ir import BLOCK, THREAD, Builder, Kernel
from tensoralg.kernels.numbers import Elements, Number
from tensoralg.kernels.unrolled import at_each_point
from tensoralg.kernels.values import INT64, UINT32, Value, constant
from tensoralg.planning.rounding import ceil_div
from tensoralg.planning.sizes import is_fixed, require_at_most
from tensoralg.planning.steps import VECTOR_ALIGNMENT, Access, Formula, Modes, Place, Step, Unrolled

_THREADS = 64


def unrolled_call(given: Step) -> KernelCall:
    """The step may hold a family's sizes."""
    step, batch = given.with_batch_joined()
    count = step.size(batch)
    require_at_most(count, 2**31)
    table = [count, *[step.extents[mode] for mode in batch[::-1]]]
    table += [stride for x in step.tensors for stride in x.strides if not is_fixed(stride)]
    tensors = [
        replace(x, shape=(), strides=cast(Any, (*[n if is_fixed(n) else None for n in x.strides],)))
        for x in step.tensors
    ]
    arguments = Arguments.of(step).with_table(8 * len(table))
    spec = UnrolledKernel(step.formula, tuple(tensors), batch[::-1], step.rounds, arguments)
    return KernelCall(spec, arguments, ceil_div(count, _THREADS), _THREADS, table=table)


@dataclass(frozen=True)
class UnrolledKernel:
    formula: Formula
    tensors: tuple[Access, ...]  # without shapes. A stride is None if it is in the table.
    batch: Modes
    rounds: int
    arguments: Arguments

    def build(self) -> Kernel:
        kernel, how = Builder(), cast(Unrolled, self.formula.combine)
        arithmetic = Arithmetic(kernel, self.formula, self.arguments.scalars_at)
        words, parameters = itertools.count(self.arguments.table_at // 8), kernel.parameters(INT64)

        def word() -> Value:
            return kernel.load(parameters, next(words))

        count, *extents = [word().to(UINT32) for _ in range(1 + len(self.batch))]
        strides = [[word() if n is None else n for n in x.strides] for x in self.tensors]
        point = kernel.let(BLOCK * _THREADS + THREAD, "point")
        with kernel.when(point < count):
            indices = dict(zip(self.batch, digits(kernel, point, extents)))

            def record(number: int, index: Value) -> _Record:
                places = [at for n, at in how.reads if n == number] or how.writes
                moved = indices if how.loop is None else {**indices, how.loop: index}
                return _Record(kernel, number, self.tensors[number], strides[number], moved, places)

            at_each_point(arithmetic, self.tensors, self.rounds, 1, record)
        return Kernel("unrolled", kernel.body, self.arguments.nbytes, _THREADS)


class _Record:
    """A tensor's elements at one point. Neighbours move together, where they are aligned."""

    def __init__(
        self,
        kernel: Builder,
        number: int,
        tensor: Access,
        strides: Sequence[int | Value],
        indices: dict[int, Value],
        places: Sequence[Place],
    ) -> None:
        self._strides: dict[int, Any] = dict(zip(tensor.modes, strides))
        batch = [mode for mode in indices if mode in tensor.modes]
        start = sum([indices[m].to(INT64) * self._strides[m] for m in batch], constant(0, INT64))
        self._elements = Elements.at_word(kernel, number, tensor.dtype, "tensor").advance(start)
        self._fetched = functools.cache(self._fetch)
        self._runs: dict[Place, tuple[Place, ...]] = {place: (place,) for place in places}
        width = VECTOR_ALIGNMENT // tensor.dtype.itemsize
        if (
            None not in tensor.strides
            and tensor.alignment >= VECTOR_ALIGNMENT
            and tensor.dtype.kind == "f"
            and width <= 4
            and all(tensor.stride(mode) % width == 0 for mode in batch)
        ):
            at = {tensor.offset(place): place for place in places}
            for first in at:
                if first % width == 0 and all(first + n in at for n in range(width)):
                    run = tuple([at[first + n] for n in range(width)])
                    self._runs.update(dict.fromkeys(run, run))

    def read(self, place: Place) -> Number:
        run = self._runs[place]
        return self._fetched(run)[run.index(place)]

    def write(self, values: dict[Place, Number]) -> None:
        for run in dict.fromkeys(self._runs.values()):
            self._elements.write_each(self._offset(run[0]), [values[place] for place in run])

    def _fetch(self, run: tuple[Place, ...]) -> list[Number]:
        return self._elements.read_each(self._offset(run[0]), len(run))

    def _offset(self, place: Place) -> Any:
        return sum([self._strides[mode] * index for mode, index in place])
