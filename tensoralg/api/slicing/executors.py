"""The planner and the executor of either device, behind one set of functions."""

from collections.abc import Sequence
from dataclasses import replace
from typing import cast

from tensoralg.arrays.protocols import DeviceLibrary, Library, Runner
from tensoralg.caching import BoundedCache, global_cache, memoize
from tensoralg.engines.cpu.executor import HostExecutor
from tensoralg.engines.cpu.router import HostRouter
from tensoralg.planning.problems import Problem
from tensoralg.planning.programs import Program, make_program
from tensoralg.planning.requests import Layout
from tensoralg.planning.routing import Router
from tensoralg.planning.slices import Budget, Schedule, make_schedule
from tensoralg.planning.steps import Step
from tensoralg.settings import Options

# Slices are divided to about this time: for a bar that moves, for copies that overlap the work
# on a GPU, and for tasks that are long beside Dask's few milliseconds for each.
_PROGRESS_SECONDS, _STREAMED_SECONDS, _TASK_SECONDS = 0.5, 0.02, 0.05

_recent_schedules: BoundedCache[Schedule] = global_cache(8)


def router_for(options: Options, on_gpu: bool) -> Router:
    if not on_gpu:
        return HostRouter(options)
    from tensoralg.engines.cuda.devices import current_hardware
    from tensoralg.engines.cuda.router import DeviceRouter

    return DeviceRouter(options, current_hardware())


def program_of(problem: Problem, on_gpu: bool) -> Program:
    """The unsliced program. That of a `Plan` is still known when the plan is first called."""
    if problem.request.expects is None:
        return make_program(problem, router_for(problem.request.options, on_gpu))
    return _recent_program(problem, _hardware(on_gpu))


def _hardware(on_gpu: bool) -> object:
    if not on_gpu:
        return None
    from tensoralg.engines.cuda.devices import current_hardware

    return current_hardware()


@memoize(8)
def _recent_program(problem: Problem, hardware: object) -> Program:
    return make_program(problem, router_for(problem.request.options, hardware is not None))


def budget_of(problem: Problem, streams: bool = False) -> Budget:
    options, budget = problem.request.options, Budget.of(problem.request)
    if options.client is not None:
        return replace(budget, slice_seconds=_TASK_SECONDS)
    if streams:
        return replace(budget, streams=True, slice_seconds=_STREAMED_SECONDS)
    return replace(budget, slice_seconds=_PROGRESS_SECONDS) if options.progress else budget


def runs_whole(program: Program, budget: Budget) -> bool:
    return not budget.streams and budget.holds(program) and program.seconds <= budget.slice_seconds


def schedule_of(program: Program, budget: Budget, on_gpu: bool) -> Schedule:
    """As with programs, the schedules of plans are kept for a moment."""
    problem = program.problem
    key = (problem, budget, _hardware(on_gpu))
    is_kept = problem.request.expects is not None
    if is_kept and (known := _recent_schedules.get(key)) is not None:
        return known
    rates = router_for(problem.request.options, on_gpu).rates(problem.step.formula.dtype)
    schedule = make_schedule(program, budget, lambda part: program_of(part, on_gpu), rates)
    return _recent_schedules.store(key, schedule) if is_kept else schedule


def executor_of(
    program: Program, library: Library, layouts: Sequence[Layout], out: Layout | None
) -> Runner:
    if library.on_gpu:
        from tensoralg.engines.cuda.executor import DeviceExecutor

        device_library = cast(DeviceLibrary, library)
        return DeviceExecutor(program, device_library).run
    return HostExecutor(program, layouts, out).run


def with_native_bytes(problem: Problem) -> Problem:
    """The problem as a GPU sees it: the copies to and from it swap bytes where they must."""
    *inputs, output = (
        x if x.dtype.isnative else replace(x, dtype=x.dtype.newbyteorder())
        for x in problem.step.tensors
    )
    return replace(problem, step=replace(problem.step, inputs=tuple(inputs), output=output))


def layouts_of(step: Step) -> tuple[list[Layout], Layout]:
    """Those of arrays that have exactly the axes of the step's inputs and output."""
    return [Layout.of(tensor) for tensor in step.inputs], Layout.of(step.output)
