"""Offers generated kernels to the planner."""

from collections.abc import Iterator
from dataclasses import dataclass

from tensoralg.engines.cpu import processor
from tensoralg.engines.cpu.generated.costs import CYCLES_PER_SECOND
from tensoralg.engines.cpu.generated.design import Design, design
from tensoralg.engines.cpu.routes import CALL_SECONDS
from tensoralg.kernels.cpu.vectors import MOST_TENSORS, UNITS
from tensoralg.planning import dtypes
from tensoralg.planning.routing import Task
from tensoralg.planning.steps import Step


def tasks(step: Step, cores: int) -> Iterator[Task]:
    unit = UNITS.get(processor.FAMILY or "")
    kinds = {step.formula.dtype, *[tensor.dtype for tensor in step.tensors]}
    if (
        unit is not None
        and len(step.tensors) <= MOST_TENSORS
        and all(map(dtypes.is_machine_number, kinds))
    ):
        best = design(step.simplified, unit, cores)
        if best is not None:
            yield Task.direct(step, Generated(best))


@dataclass(frozen=True)
class Generated:
    design: Design

    @property
    def seconds(self) -> float:
        return 2 * CALL_SECONDS + self.design.cycles / CYCLES_PER_SECOND

    def describe(self) -> str:
        return f"generated {self.design.describe()}"
