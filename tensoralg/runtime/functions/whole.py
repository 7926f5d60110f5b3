"""A traced function as one program: one submission on the CPU, and one graph on a GPU."""

import contextlib
from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, NamedTuple

from tensoralg.arrays.protocols import Array, Library, Runner
from tensoralg.caching import counts
from tensoralg.engines.binders import Binder, held_bytes
from tensoralg.engines.device import Device, rates_for
from tensoralg.engines.errors import RouteError
from tensoralg.engines.storage import remembered
from tensoralg.planning import dtypes
from tensoralg.planning.functions import reports
from tensoralg.planning.functions.calls import Calls
from tensoralg.planning.functions.programs import Function, FunctionProgram, plan_calls, route_calls
from tensoralg.planning.functions.values import points
from tensoralg.planning.programs import place
from tensoralg.planning.routing import Route, Task
from tensoralg.planning.sizes import NoFamilyError, Sizes, for_member, require_at_most
from tensoralg.planning.steps import Step
from tensoralg.settings import Options

_LAUNCH_BYTES = 1000  # of host memory, that a bound call holds for each step


class Whole:
    def __init__(
        self, function: Function, sizes: Sizes, numbers: list[Any], device: Device, options: Options
    ) -> None:
        self._function, self._sizes, self._numbers = function, sizes, numbers
        self._device, self._options = device, replace(options, compute_dtype=None)
        self._rates = partial(rates_for, device, self._options)
        self._name = (function.describe(), sizes.describe(), numbers, self._options)
        self._binders: dict[tuple[int, ...], Binder | None] = {}

    def binder(self, alignments: tuple[int, ...] = ()) -> Binder | None:
        """None if the function cannot run as one program, at least not for a whole family."""
        if alignments not in self._binders:
            made = None
            if self._is_possible():
                # What failed to compile, or was refused, may still run step by step.
                with contextlib.suppress(RouteError, ValueError, TypeError):
                    made = remembered(*self.name(alignments), partial(self._planned, alignments))
            self._binders[alignments] = made
        return self._binders[alignments]

    def _is_possible(self) -> bool:
        options, nodes = self._options, self._function.asked
        return (
            options.engine in ("auto", "generated")
            and (options.device, options.client, options.tune) == (None, None, False)
            and all(dtypes.is_machine_number(x.dtype) and points(x.extents) for x in nodes)
        )

    @cached_property
    def _calls(self) -> tuple[Calls, Counter[str]]:
        side_by_side = self._device.side_by_side_bytes * (self._options.memory_limit is None)
        serial = self._device.serial_seconds
        return plan_calls(self._function, self._rates, side_by_side, True, serial_seconds=serial)

    def _program(
        self, alignments: Sequence[int], task_of: Callable[[Route, Step], Task] | None = None
    ) -> FunctionProgram:
        options, is_family = self._options, bool(self._sizes.variables)
        if options.engine == "auto":
            options = replace(options, engine=self._device.function_engine)
        return route_calls(
            self._calls[0],
            self._function.inputs,
            options,
            lambda: self._device.router(options, for_family=is_family),
            (task_of or (lambda route, step: route.resized(step))) if is_family else None,
            alignments,
        )

    def _planned(self, alignments: Sequence[int]) -> Binder:
        counts["families planned"] += 1
        program = self._program(alignments)
        if not program.instructions:
            raise NoFamilyError("there is no work")
        if (limit := self._options.memory_limit) is not None:  # the rest is for workspaces
            require_at_most(place(program.lifetimes())[1], 3 * limit // 4)
        return self._binder_of(program)

    def _binder_of(self, program: FunctionProgram) -> Binder:
        loaded, calls = self._device.load_function(program), self._calls[0]
        results = tuple([(shape, calls.buffers[x][1], axes) for x, shape, axes in calls.results])
        nbytes = held_bytes(loaded) + _LAUNCH_BYTES * len(program.instructions)
        return Binder.of(self._sizes, self._numbers, (loaded, results, nbytes))

    def bound(self, numbers: Sequence[int], library: Library) -> tuple[Any, ...] | None:
        """The fields of a `BoundFunction`, or None if the member breaks an assumption."""
        if (found := self.member(numbers, library, ())) is None:
            return None
        runner, results, nbytes = found
        allocators = [self._device.allocator(library, *result) for result in results]

        def run(arrays: list[Array], scalars: tuple[Any, ...]) -> Sequence[Array]:
            for allocate in allocators:
                arrays.append(allocate())
            runner(arrays[:-1], arrays[-1], scalars)
            return arrays

        return run, nbytes, partial(self._report, numbers)

    def member(
        self, numbers: Sequence[int], library: Library, alignments: tuple[int, ...]
    ) -> tuple[Runner, Any, int] | None:
        binder = self.binder(alignments)
        if binder is None or (made := binder.bind(numbers)) is None:
            return None
        variants = _Variants(self, numbers, library, alignments)
        return self._device.runner(made[0], library, variants), made[1], made[2]

    def name(self, *more: Any) -> tuple[Any, str | None]:
        """On disk, with the device's identity."""
        return (self._name, *more), self._device.identity(self._options)

    def specialised(
        self, numbers: Sequence[int], alignments: Sequence[int], for_any_batch: bool
    ) -> tuple[FunctionProgram, Callable[[], Binder]]:
        member = self._sizes.values_in(numbers, self._numbers), for_any_batch
        program = self._program(alignments, lambda route, step: route.specialised(step, *member))
        load = partial(self._device.load_function, program)
        return program, lambda: Binder.of(self._sizes, self._numbers, load())

    def _report(self, numbers: Sequence[int], name: str) -> reports.FunctionPlan:
        program, values = self._program(()), self._sizes.values_in(numbers, self._numbers)
        steps = [(for_member(x.step, values), x.route) for x in program.instructions]
        asked = reports.steps_as_written(self._function.asked, values, self._rates)
        peak = for_member(place(program.lifetimes())[1], values)
        return reports.function_plan(name, asked, steps, self._calls[1], peak)


class _Variants(NamedTuple):
    """The `FamilyVariants` of one call."""

    whole: Whole
    numbers: Sequence[int]
    library: Library
    alignments: tuple[int, ...]

    def reloaded(self, index: int, alignments: Sequence[int], is_lean: bool) -> Runner:
        found = self.whole.member(self.numbers, self.library, tuple(alignments))
        if found is None:
            raise ValueError("a GPU array must be aligned to its item size")
        return found[0]

    def name(self, *more: Any) -> tuple[Any, str | None]:
        return self.whole.name(self.alignments, *more)

    def specialised(self, for_any_batch: bool) -> tuple[FunctionProgram, Callable[[], Binder]]:
        return self.whole.specialised(self.numbers, self.alignments, for_any_batch)

    @property
    def expression(self) -> Hashable:
        return id(self.whole)
