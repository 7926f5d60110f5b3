"""Runs a traced function's calls one by one, each as an ordinary call.

This takes every dtype and option, and slices a contraction that a memory limit has no room for.
"""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from tensoralg.arrays.kinds import making_temporaries
from tensoralg.arrays.protocols import Array, Library
from tensoralg.engines.device import Device, rates_for
from tensoralg.planning.formats import format_bytes
from tensoralg.planning.functions import reports
from tensoralg.planning.functions.calls import Call, Window
from tensoralg.planning.functions.programs import Function, plan_calls, request_of, resolved
from tensoralg.planning.problems import build_problem
from tensoralg.planning.requests import Layout
from tensoralg.runtime.dispatch import Fixed, dispatch
from tensoralg.runtime.scheduling import decide
from tensoralg.settings import Options


class Stepwise:
    def __init__(self, function: Function, device: Device, options: Options) -> None:
        self._function, self._device = function, device
        self._options = options = replace(options, compute_dtype=None)
        self._rates, limit = partial(rates_for, device, options), options.memory_limit
        is_library = options.engine in ("blas", "cutensor")
        calls, self._done = plan_calls(function, self._rates, 0, limit is None, not is_library)
        self._calls = calls
        results = {buffer for buffer, *_ in calls.results}
        last = {
            x.buffer: n for n, call in enumerate(calls.calls) for x in (*call.inputs, call.output)
        }
        self._freed: list[list[int]] = [[] for _ in calls.calls]
        for buffer in last.keys() & calls.buffers.keys() - results:
            self._freed[last[buffer]].append(buffer)
        alive: dict[int, int] = {}
        self._held, self._requests = [], []
        for call, freed in zip(calls.calls, self._freed):
            if (buffer := call.output.buffer) in calls.buffers and buffer not in results:
                alive[buffer] = calls.buffers[buffer][0] * calls.buffers[buffer][1].itemsize
            self._held.append(held := sum(alive.values()))
            if limit is not None and held > limit:
                raise MemoryError(
                    f"the function's own arrays take {format_bytes(held)} at once, which is more "
                    f"than memory_limit={limit}"
                )
            room = None if limit is None else limit - held
            engine = "auto" if is_library and not _is_product(call) else options.engine
            own = replace(options, memory_limit=room, engine=engine)
            self._requests.append(request_of(call, own))
            for buffer in freed:
                del alive[buffer]
        self._fixed = [Fixed(request) for request, *_ in self._requests]

    def bound(self, numbers: Sequence[int], library: Library) -> tuple[Any, ...]:
        return partial(self._run, library), 0, self._report

    def _run(
        self, library: Library, inputs: Sequence[Array], numbers: tuple[Any, ...]
    ) -> Sequence[Array]:
        calls, arrays = self._calls, dict(enumerate(inputs))
        for buffer, shape, axes in calls.results:
            arrays[buffer] = self._device.allocator(
                library, shape, calls.buffers[buffer][1], axes
            )()
        for call, fixed, freed in zip(calls.calls, self._fixed, self._freed):
            if (buffer := call.output.buffer) not in arrays:
                count, dtype = calls.buffers[buffer]
                with making_temporaries(inputs):
                    arrays[buffer] = self._device.allocator(library, (count,), dtype, (0,))()
            view: Callable[[Window], Array] = partial(_view, library, arrays)
            scalars = resolved(call.scalars, numbers)
            if call.output.tensor.size:
                dispatch(fixed, list(map(view, call.inputs)), view(call.output), scalars)
            for buffer in freed:
                del arrays[buffer]
        return [*inputs, *[arrays[buffer] for buffer, *_ in calls.results]]

    def _report(self, name: str) -> reports.FunctionPlan:
        schedules = [decide(build_problem(*x), self._device).schedule for x in self._requests]
        steps = [
            (x.step, x.route)
            for schedule in schedules
            for phase in schedule.phases
            for x in phase.program.instructions
        ]
        peak = max([held + x.peak_bytes for held, x in zip(self._held, schedules)], default=0)
        asked = reports.steps_as_written(self._function.asked, (), self._rates)
        work = sum([schedule.flops for schedule in schedules])
        return reports.function_plan(name, asked, steps, self._done, peak, work)


def _is_product(call: Call) -> bool:
    """Whether it is made of matrix products, which are the work that a library is chosen for."""
    uses = Counter([mode for window in call.inputs for mode in window.tensor.modes])
    summed = [count for mode, count in uses.items() if mode not in call.output.tensor.modes]
    is_sum = call.operation.combine == "mul" and call.operation.reduce == "add"
    return is_sum and min(summed, default=0) > 1


def _view(library: Library, arrays: dict[int, Array], window: Window) -> Array:
    array, dtype = arrays[window.buffer], window.tensor.dtype
    if window.offset:  # the second of two elements that lie this far apart
        apart = Layout((2,), (window.offset * dtype.itemsize,), dtype)
        array = library.viewer(library.layout(array), apart)(array)[1:]
    return library.viewer(library.layout(array), Layout.of(window.tensor))(array)
