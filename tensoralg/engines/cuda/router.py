"""The routes that the planner may choose from on a GPU."""

from collections.abc import Callable, Iterator

import numpy as np

from tensoralg.engines.cuda import cublas, cutensor, generated
from tensoralg.engines.cuda.library_costs import multiply_adds_per_second
from tensoralg.engines.cuda.routes import LAUNCH_SECONDS
from tensoralg.kernels.gpu.hardware import Hardware
from tensoralg.planning import dtypes
from tensoralg.planning.paths.cost import Rates
from tensoralg.planning.routing import Route, Router, Task
from tensoralg.planning.steps import Step, pair_steps
from tensoralg.settings import Options

TaskSource = Callable[[Router, Step, Hardware], Iterator[Task]]


class DeviceRouter(Router):
    chains_tiny_steps = True

    def __init__(
        self,
        options: Options,
        hardware: Hardware,
        without: frozenset[str] = frozenset(),
        for_family: bool = False,
        skips: TaskSource | None = None,
    ) -> None:
        if hardware.capability < cutensor.OLDEST_CAPABILITY:
            without |= {"cutensor"}
        super().__init__(options, without, for_family)
        self.hardware, self._skips = hardware, skips

    def on_general_kernels(self) -> tuple[Router, float] | None:
        if self.options.tune or self.options.engine not in ("auto", "generated"):
            return None
        nests = DeviceRouter(
            self.options, self.hardware, self.without, self.for_family, generated.specialised_tasks
        )
        return nests, generated.WORTH_COMPILING_SECONDS

    def rates(self, dtype: np.dtype) -> Rates:
        rate = 0.8 * multiply_adds_per_second(dtype, self.hardware)
        if self.hardware.has_warpgroups and dtypes.real_dtype(dtype) == dtypes.FLOAT32:
            rate *= 1.7
        return Rates(rate, 0.85 * self.hardware.bytes_per_second / dtype.itemsize, LAUNCH_SECONDS)

    def tasks(self, step: Step, engine: str) -> Iterator[Task]:
        if not all(
            map(dtypes.is_machine_number, [step.formula.dtype, *[x.dtype for x in step.tensors]])
        ):
            return
        allowed = {"generated", "blas", "cutensor"} if engine == "auto" else {engine}
        allowed -= self.without
        if "generated" in allowed and _may_be_in_place(step):
            allowed = {"generated"}
        if engine == "auto" and "generated" in allowed and self._cutensor_loses_digits(step):
            allowed.discard("cutensor")
        # Each source of routes comes with the time below which it is not worth asking.
        least = LAUNCH_SECONDS + self._roofline(step)
        calls = 1 + ("cutensor" in allowed)  # cuBLAS only adds to cuTENSOR with a copy, or a loop
        sources = (
            ("generated", generated.general_tasks, 0),
            ("cutensor", cutensor.tasks, least + 1.5 * LAUNCH_SECONDS),
            ("blas", cublas.tasks, max(least, 2.5 * calls * LAUNCH_SECONDS)),
            (
                "generated",
                generated.specialised_tasks,
                max(least + generated.SPECIALISING_SECONDS, generated.WORTH_COMPILING_SECONDS),
            ),
        )
        best = np.inf
        for name, source, floor in sources:
            if (
                name in allowed
                and source is not self._skips
                and (floor < best or self.options.tune)
            ):
                for task in source(self, step, self.hardware):
                    best = min(best, task.seconds)
                    yield task

    def unrolled(self, step: Step) -> Route:
        return generated.unrolled(step, self.hardware)

    def _cutensor_loses_digits(self, step: Step) -> bool:
        """Its complex128 product is three real ones, which swamps small imaginary parts."""
        is_full = self.options.precision == "full"
        return is_full and len(step.inputs) == 2 and step.formula.dtype == dtypes.COMPLEX128

    def _roofline(self, step: Step) -> float:
        if not step.inputs:
            return 0
        points = sum([step.size(looped) for _, looped, _ in pair_steps(step)])
        fastest = multiply_adds_per_second(step.inputs[0].dtype, self.hardware, fast=True)
        return max(step.nbytes / self.hardware.bytes_per_second, points / fastest)


def _may_be_in_place(step: Step) -> bool:
    """The libraries forbid an output that is also an input."""
    return not step.summed and any(x.lies_as(step.output) for x in step.inputs)
