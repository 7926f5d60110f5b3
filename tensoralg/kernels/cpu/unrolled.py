"""An `Unrolled` formula on one tile, whose tensors are temporaries with the batch in the lanes.

The table has one word, the length of the run. Temporaries are padded, so no vector needs a mask.
"""

from dataclasses import dataclass
from typing import cast

from tensoralg.kernels.cpu.vectors import HostBuilder
from tensoralg.kernels.ir import Kernel
from tensoralg.kernels.numbers import Elements, Number
from tensoralg.kernels.unrolled import at_each_point
from tensoralg.kernels.values import Value, as_value
from tensoralg.planning.steps import Access, Formula, Place, Unrolled


@dataclass(frozen=True)
class UnrolledKernel:
    formula: Formula
    tensors: tuple[Access, ...]  # the inputs and then the output, in one tile
    run: int  # the mode along the lanes
    lanes: int
    rounds: int

    def build(self) -> Kernel:
        kernel, dtype = HostBuilder(), self.formula.dtype
        loop = cast(Unrolled, self.formula.combine).loop
        _, (length,) = kernel.table(1)
        starts = [kernel.elements(kernel.tensor(n), 0, dtype) for n in range(len(self.tensors))]
        with kernel.loop(length, 0, self.lanes, hint="place") as place:

            def record(number: int, index: Value) -> _Record:
                tensor = self.tensors[number]
                offset = place * tensor.stride(self.run) + index * tensor.stride(loop)
                return _Record(self, tensor, starts[number].advance(offset))

            arithmetic = kernel.arithmetic(self.formula)
            at_each_point(arithmetic, self.tensors, self.rounds, self.lanes, record)
        return kernel.finished("unrolled")


@dataclass(frozen=True)
class _Record:
    spec: UnrolledKernel
    tensor: Access
    elements: Elements

    def read(self, place: Place) -> Number:
        lanes = self.spec.lanes
        own = lanes if self.spec.run in self.tensor.modes else 1
        stored = self.elements.read(self.tensor.offset(place), own)
        return tuple(as_value(part, part.type.times(lanes)) for part in stored)

    def write(self, values: dict[Place, Number]) -> None:
        for place, value in values.items():
            self.elements.write(self.tensor.offset(place), value)
