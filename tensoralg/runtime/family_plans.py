"""Plans a family for its typical member, and carries that plan over to all members."""

from collections.abc import Callable, Sequence

from tensoralg.arrays.protocols import Library
from tensoralg.caching import counts
from tensoralg.engines.binders import Binder, Deferred, Family, held_bytes
from tensoralg.engines.device import Device
from tensoralg.planning.families import Key
from tensoralg.planning.problems import build_problem
from tensoralg.planning.programs import Program
from tensoralg.planning.requests import Request
from tensoralg.planning.sizes import NoFamilyError, Sizes, require_at_most
from tensoralg.planning.symbolic import resized, symbolic_layouts, typical_problem
from tensoralg.runtime.scheduling import decide

_MOST_RESULT_BYTES = 2**36


class FamilyPlan:
    """Its methods raise NoFamilyError if the members have to be planned alone."""

    def __init__(
        self,
        request: Request,
        key: Key,
        has_out: bool,
        alignments: Sequence[int],
        device: Device,
        library: Library,
    ) -> None:
        self._sizes, self._device, self._library = Sizes(), device, library
        try:
            layouts, self._numbers = symbolic_layouts(request, key, has_out, self._sizes)
            self._layouts, self._out = layouts, layouts.pop() if has_out else None
            problem = build_problem(request, self._layouts, self._out).aligned(alignments)
            if not problem.step.inputs or problem.step.output.nbytes > _MOST_RESULT_BYTES:
                raise NoFamilyError("there is no work, or very much")
            decision = decide(typical_problem(problem), device, for_family=True)
            is_plain = decision.device is device and decision.runs_whole
        except (ValueError, TypeError, MemoryError) as error:  # it should name the real extents
            raise NoFamilyError from error
        if not is_plain or decision.program.seconds > device.worth_planning:
            raise NoFamilyError("a plan of its own is worth its time")
        self._problem, self._typical = problem, decision.program

    def program(self) -> Program:
        """For all members."""
        return resized(self._typical, self._problem, lambda route, step: route.resized(step))

    def family(self) -> Family:
        counts["families planned"] += 1
        problem, request = self._problem, self._problem.request
        program = self.program()
        if (limit := request.options.memory_limit) is not None:
            require_at_most(program.peak_bytes, limit // 2)
        if (cap := request.strategy.size_cap) is not None:
            require_at_most(program.peak_bytes, cap * problem.step.formula.dtype.itemsize)
        loaded = self._loaded(program)
        result_bytes = program.output.nbytes if self._out is None else 0
        value = (loaded, held_bytes(loaded), program.peak_bytes, result_bytes)
        return Family(
            Binder.of(self._sizes, self._numbers, value),
            () if self._out is None else program.operands_in_place(),
            None if problem.expression.output else program.output.dtype,
        )

    def specialised(
        self, numbers: Sequence[int], for_any_batch: bool
    ) -> tuple[Program, Callable[[], Binder]]:
        """For the member with these numbers. See `FamilyVariants`."""
        member = self._sizes.values_in(numbers, self._numbers), for_any_batch
        program = resized(
            self._typical, self._problem, lambda route, step: route.specialised(step, *member)
        )

        def load() -> Binder:
            with self._device.active():
                return Binder.of(self._sizes, self._numbers, self._loaded(program))

        return program, load

    def _loaded(self, program: Program) -> Deferred:
        return self._device.load(program, self._library, self._layouts, self._out)
