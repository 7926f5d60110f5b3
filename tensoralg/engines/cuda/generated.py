"""Routes through generated kernels."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from tensoralg.engines.cuda.routes import LAUNCH_SECONDS, Prepared, Target
from tensoralg.kernels.gpu.arguments import KernelCall, Schedule
from tensoralg.kernels.gpu.fused_schedules import fused_schedule
from tensoralg.kernels.gpu.hardware import Hardware
from tensoralg.kernels.gpu.nest_costs import chain_seconds, nest_seconds
from tensoralg.kernels.gpu.nest_schedules import chained, shared_out
from tensoralg.kernels.gpu.product_schedules import product_schedules
from tensoralg.planning.routing import Router, Task
from tensoralg.planning.steps import Access, Step

# A kernel made for one shape costs a compile, so it must save this much on every call.
SPECIALISING_SECONDS = 4e-6
_PRODUCTS_OFFERED = 1  # unless tuning
_THREADS_TO_FILL = 2048  # on each multiprocessor


@dataclass(frozen=True)
class Generated:
    step: Step
    schedule: Schedule
    seconds: float

    def describe(self) -> str:
        return self.schedule.describe()

    def call(self) -> KernelCall:
        return self.schedule.call()

    def prepare(self, target: Target) -> Prepared:
        from tensoralg.engines.cuda.launcher import kernel_launch

        return Prepared(kernel_launch(self.call(), self.step.formula.dtype, target))


def general_tasks(router: Router, step: Step, hardware: Hardware) -> Iterator[Task]:
    """Kernels that take their shapes at run time, and so are rarely compiled."""
    if step.path:
        chain = chained(step.simplified)
        if chain is not None and chain.fits():
            seconds = LAUNCH_SECONDS + chain_seconds(chain, hardware)
            yield Task.direct(step, Generated(step, chain, seconds))
    wanted = _THREADS_TO_FILL * hardware.multiprocessors
    nest = shared_out(step.simplified, wanted, may_split=True)
    if not nest.fits():
        return
    if nest.parts > 1:
        split = replace(nest, step=_one_part(nest.step))
        yield _in_parts(router, step, split, nest.parts, nest_seconds(split, hardware))
        nest = shared_out(step.simplified, wanted, may_split=False)
    yield Task.direct(step, Generated(step, nest, LAUNCH_SECONDS + nest_seconds(nest, hardware)))


def specialised_tasks(router: Router, step: Step, hardware: Hardware) -> Iterator[Task]:
    """Kernels with the extents and strides compiled in."""
    if not step.inputs:
        return
    tuning, fast = router.options.tune, router.options.precision == "fast"
    for spec, seconds in product_schedules(step.simplified, hardware, fast)[
        : None if tuning else _PRODUCTS_OFFERED
    ]:
        seconds += SPECIALISING_SECONDS
        if spec.parts == 1:
            yield Task.direct(step, Generated(step, spec, LAUNCH_SECONDS + seconds))
        else:
            yield _in_parts(
                router, step, replace(spec, step=_one_part(spec.step)), spec.parts, seconds
            )
    sizes = [(40 * 1024, 256), (20 * 1024, 128), (20 * 1024, 256), (72 * 1024, 512)]
    for room, threads in sizes[: None if tuning else 1]:
        if found := fused_schedule(step.simplified, hardware, room, threads):
            seconds = LAUNCH_SECONDS + SPECIALISING_SECONDS + found[1]
            yield Task.direct(step, Generated(step, found[0], seconds))


def _one_part(step: Step) -> Step:
    return replace(
        step, output=step.dense(step.output.memory_order()), formula=step.formula.unfinished()
    )


def _in_parts(router: Router, step: Step, schedule: Schedule, parts: int, seconds: float) -> Task:
    """Partial results along an extra mode, and then their sum, which is in a fixed order."""
    part = _one_part(step)
    extra = -2 if -1 in step.extents else -1
    extents = {**step.extents, extra: parts}
    partial = Access.dense((extra, *part.output.modes), extents, part.output.dtype)
    first = Task.direct(
        replace(part, output=partial), Generated(part, schedule, LAUNCH_SECONDS + seconds)
    )
    return router.helper(Step((partial,), step.output, step.formula)).reading([first])
