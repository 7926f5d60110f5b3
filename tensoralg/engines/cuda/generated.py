"""Routes through generated kernels."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import cast

from tensoralg.engines.binders import Deferred
from tensoralg.engines.cuda.general import (
    FUSED_SIZES,
    LARGER_TILE_MARGIN,
    General,
    Specialised,
    general_seconds,
    general_steps,
)
from tensoralg.engines.cuda.rewrites import for_long_runs, one_part, spare_mode, with_short_sum
from tensoralg.engines.cuda.routes import LAUNCH_SECONDS, DeviceRoute, Target
from tensoralg.engines.cuda.specialising import (
    batch_modes,
    constants_of,
    for_all_batches,
    for_one_member,
)
from tensoralg.kernels.gpu.arguments import KernelCall, Schedule
from tensoralg.kernels.gpu.chains import Chain, chained
from tensoralg.kernels.gpu.fused_schedules import arithmetic_seconds, fused_schedule
from tensoralg.kernels.gpu.general_product import GeneralProduct
from tensoralg.kernels.gpu.general_schedules import siblings
from tensoralg.kernels.gpu.hardware import Hardware
from tensoralg.kernels.gpu.nest_costs import chain_seconds, nest_seconds
from tensoralg.kernels.gpu.nest_schedules import Nest, shared_out
from tensoralg.kernels.gpu.product_schedules import product_schedules
from tensoralg.kernels.gpu.unrolled import unrolled_call
from tensoralg.kernels.ir import KernelSpec
from tensoralg.planning.families import LONGEST_EXACT
from tensoralg.planning.routing import Router, Task
from tensoralg.planning.sizes import for_member
from tensoralg.planning.steps import Access, Step
from tensoralg.planning.symbolic import with_sizes

# A kernel made for one shape costs a compile, so it must save this much on every call.
SPECIALISING_SECONDS = 4e-6
# A step or a whole plan that is this quick without one would need some 10,000 calls to repay it.
WORTH_COMPILING_SECONDS = 22e-6
# A longer chain of many blocks would outlast the host's own work, and a fused kernel is faster.
_SPREAD_SECONDS = 10e-6
# A product with a vector is bound by memory on any route, so a compile must promise more there.
_VECTOR_MARGIN = 1.1
# A family's route is judged by this share of its time on general kernels, and the rest when hot.
_GENERAL_SHARE = 0.4
_MOST_GENERAL_SLOWDOWN = 1.5  # against that; shapes that keep changing never leave those kernels
_NEAR_BANDWIDTH = 1.2  # times the time of its bytes; no larger tile is tried for a quicker kernel
_PRODUCTS_OFFERED = 1  # unless tuning
_GROUPED_INPUTS = 16
_THREADS_TO_FILL = 2048  # on each multiprocessor
_THREADS_ON_ANY_GPU = 2**18  # in all, for the routes of last resort; about what fills an H100


@dataclass(frozen=True)
class Generated(DeviceRoute):
    engine, needs_compiler, works_in_place = "generated", True, True

    step: Step
    schedule: Schedule
    seconds: float
    hardware: Hardware
    first_scalar: int = 0  # which of the call's scalars the kernel counts from
    gain: float = 0
    constants: tuple[int, ...] = ()

    def resized(self, step: Step) -> Task:
        schedule, own = self.schedule, self._for_family(step)
        if isinstance(schedule, Nest):
            return Task.direct(step, replace(self, schedule=replace(schedule, step=own)))
        if isinstance(schedule, Chain):
            return Task.direct(step, replace(self, schedule=schedule.resized(own, self.hardware)))
        tasks: list[Task | int] = [*range(len(step.inputs))]
        kernel = cast(Specialised, schedule)
        for each, members, general in general_steps(kernel, own, self.hardware):
            is_last, constants = each.output is own.output, constants_of(kernel, own)
            route = replace(self, schedule=general, gain=self.gain * is_last, constants=constants)
            tasks.append(Task(step if is_last else each, route, tuple([tasks[x] for x in members])))
        return cast(Task, tasks[-1])

    def specialised(self, step: Step, numbers: Sequence[int], for_any_batch: bool) -> Task:
        if isinstance(self.schedule, Specialised):
            make = for_all_batches if for_any_batch else for_one_member
            kernel = make(self.schedule, self._for_family(step), numbers, self.hardware)
            if kernel is not None:
                return Task.direct(step, replace(self, schedule=kernel, gain=0))
        return self.resized(step)

    def _for_family(self, step: Step) -> Step:
        """The schedule's own step, with the sizes of the family's."""
        if step.output.modes != self.step.output.modes:  # it writes one of several parts at a time
            step = replace(step, output=step.output.over(self.step.output.modes))
        return with_sizes(self.schedule.step, step.simplified.tensors)  # type: ignore[attr-defined]

    def describe(self) -> str:
        return self.schedule.describe()

    @cached_property
    def call(self) -> KernelCall:
        return self.schedule.call()

    def kernels(self, step: Step, target: Target) -> Sequence[KernelSpec]:
        spec = self.call.spec
        return [spec, *siblings(spec, self.hardware)] if type(spec) is GeneralProduct else [spec]

    def prepare(self, step: Step, target: Target) -> Deferred:
        from tensoralg.engines.cuda.launcher import kernel_launch

        return kernel_launch(self.call, step.formula.dtype, target, self.first_scalar)


def general_tasks(router: Router, step: Step, hardware: Hardware) -> Iterator[Task]:
    """Kernels that take their shapes at run time, and so are rarely compiled."""
    if step.path:
        chain = chained(step.simplified, hardware)
        if chain is not None and chain.fits():
            seconds = LAUNCH_SECONDS + chain_seconds(chain, hardware)
            if seconds < _SPREAD_SECONDS or not chain.spread:
                yield Task.direct(step, Generated(step, chain, seconds, hardware))
    wanted = _THREADS_TO_FILL * hardware.multiprocessors
    nest = shared_out(step.simplified, wanted, may_split=True)
    if not nest.fits():
        yield from _in_groups(router, step, hardware)
        return
    if nest.parts > 1:
        split = replace(nest, step=one_part(nest.step))
        route = Generated(step, split, LAUNCH_SECONDS + nest_seconds(split, hardware), hardware)
        yield _in_parts(router, route, nest.parts)
        nest = shared_out(step.simplified, wanted, may_split=False)
    seconds = LAUNCH_SECONDS + nest_seconds(nest, hardware)
    yield Task.direct(step, Generated(step, nest, seconds, hardware))


def _in_groups(router: Router, step: Step, hardware: Hardware) -> Iterator[Task]:
    """A step with more inputs or scales than a kernel has room for in its arguments."""
    count = len(step.inputs)
    if step.path or count < 3 or not step.formula.commutes:
        return
    size, groups = min(_GROUPED_INPUTS, count - 1), []
    for start in range(0, count, size):
        inputs = step.inputs[start : start + size]
        modes = [mode for mode in step.extents if any(mode in x.modes for x in inputs)]
        group = Step(inputs, step.dense(modes), step.formula.unfinished())
        first = min([x.scale for x in inputs if x.scale is not None], default=0)
        shifted = [x if x.scale is None else replace(x, scale=x.scale - first) for x in inputs]
        nest = shared_out(
            replace(group, inputs=tuple(shifted)).simplified, _THREADS_ON_ANY_GPU, may_split=False
        )
        if not nest.fits():
            return
        route = Generated(
            group, nest, LAUNCH_SECONDS + nest_seconds(nest, hardware), hardware, first
        )
        groups.append(Task(group, route, tuple(range(start, start + len(inputs)))))
    results = tuple([group.step.output for group in groups])
    yield router.helper(Step(results, step.output, step.formula)).reading(groups)


def without_workspace(step: Step, hardware: Hardware) -> Generated:
    """A route that needs no memory of its own, however slow that makes it."""
    nest = shared_out(step.simplified, _THREADS_ON_ANY_GPU, may_split=False)
    return Generated(step, nest, LAUNCH_SECONDS, hardware)


def unrolled(step: Step, hardware: Hardware) -> Generated:
    seconds = LAUNCH_SECONDS + for_member(step).nbytes / hardware.bytes_per_second
    return Generated(step, General(unrolled_call(step), "unrolled kernel"), seconds, hardware)


def specialised_tasks(router: Router, step: Step, hardware: Hardware) -> Iterator[Task]:
    """Kernels with the extents and strides compiled in."""
    if not step.inputs:
        return
    products = list(_product_tasks(router, step, step, hardware))
    if (relaid := for_long_runs(step)) is not None:
        products += _product_tasks(router, step, relaid, hardware)
    yield from products
    least = arithmetic_seconds(step, hardware)
    if any(task.seconds < least for task in products) and not router.options.tune:
        return
    yield from _fused_tasks(router, step, hardware)
    if (first := with_short_sum(step, may_split=not router.for_family)) is not None:
        rest = router.helper(Step((first.output,), step.output, step.formula))
        yield from (rest.reading([task]) for task in _fused_tasks(router, first, hardware))


def _fused_tasks(router: Router, step: Step, hardware: Hardware) -> Iterator[Task]:
    near_the_limit = _NEAR_BANDWIDTH * step.nbytes / hardware.bytes_per_second
    for number, (room, threads) in enumerate(FUSED_SIZES[: None if router.options.tune else 2]):
        if found := fused_schedule(step.simplified, hardware, room, threads):
            seconds = found[1] * (LARGER_TILE_MARGIN if number else 1)
            if route := _specialised(router, step, found[0], seconds, hardware):
                yield Task.direct(step, route)
            if seconds < near_the_limit and not router.options.tune:
                return


def _product_tasks(router: Router, step: Step, inner: Step, hardware: Hardware) -> Iterator[Task]:
    schedules = product_schedules(inner.simplified, hardware, router.options.precision == "fast")
    for spec, seconds in schedules[: None if router.options.tune else _PRODUCTS_OFFERED]:
        seconds *= 1 if spec.columns.modes else _VECTOR_MARGIN
        kernel = spec if spec.parts == 1 else replace(spec, step=one_part(spec.step))
        if route := _specialised(router, inner, kernel, seconds, hardware):
            task = (
                _in_parts(router, route, spec.parts)
                if spec.parts > 1
                else Task.direct(inner, route)
            )
            yield router.around(step, inner, task)


def _specialised(
    router: Router, step: Step, kernel: Specialised, seconds: float, hardware: Hardware
) -> Generated | None:
    gain, start = 0.0, LAUNCH_SECONDS + SPECIALISING_SECONDS
    if router.for_family:
        general = general_seconds(kernel, seconds, hardware)
        if general is None:
            return None
        gain = max(general - seconds, seconds / 10)
        long = {mode for mode, extent in step.extents.items() if extent > LONGEST_EXACT}
        if not long.issubset(batch_modes(step)):  # else all members share one with constants
            judged = seconds * (1 + gain / seconds) ** _GENERAL_SHARE
            seconds = max(judged, general / _MOST_GENERAL_SLOWDOWN)
    return Generated(step, kernel, start + seconds, hardware, gain=gain)


def _in_parts(router: Router, route: Generated, parts: int) -> Task:
    """Partial results along an extra mode, and then their sum, which is in a fixed order."""
    step = route.step
    part, extra = one_part(step), spare_mode(step)
    extents = {**step.extents, extra: parts}
    partial = Access.dense((extra, *part.output.modes), extents, part.output.dtype)
    first = Task.direct(replace(part, output=partial), replace(route, step=part))
    return router.helper(Step((partial,), step.output, step.formula)).reading([first])
