"""Binds a call as a member of its family. A family is planned once, and is kept on disk too.

The planner is imported on first use, so a process that finds its families on disk starts sooner.
"""

from collections.abc import Hashable, Sequence
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

from tensoralg.arrays.protocols import Library, Runner
from tensoralg.caching import PLANS
from tensoralg.engines.binders import Family
from tensoralg.engines.errors import RouteError
from tensoralg.engines.storage import remembered
from tensoralg.planning.dtypes import is_half
from tensoralg.planning.families import family_of, keeping_rows_odd
from tensoralg.planning.problems import build_problem
from tensoralg.planning.requests import Layout, Request
from tensoralg.runtime.devices import gpu
from tensoralg.runtime.many_extents import economised

if TYPE_CHECKING:
    from tensoralg.engines.device import Device
    from tensoralg.runtime.family_plans import FamilyPlan
    from tensoralg.runtime.scheduling import Decision

MOST_OPERANDS = 64  # with more, the extents are short and the search for a path is what costs
_LEAST_MEMORY_LIMIT = 2**28  # half of it then holds any member's workspace
_FAMILY_BYTES = 8000  # for each operand


class Member:
    """One call on the current device. It is also that call's `FamilyVariants`."""

    def __init__(
        self,
        request: Request,
        library: Library,
        layouts: Sequence[Layout],
        out: Layout | None,
        device: "Device",
        alignments: tuple[int, ...] = (),
    ) -> None:
        self.request, self.library, self.layouts, self.out = request, library, layouts, out
        self.device, self._alignments = device, alignments
        arrays = layouts if out is None else [*layouts, out]
        if len(layouts) == 2 and device.on_gpu and is_half(layouts[0].dtype):
            self._key, self.numbers = family_of(arrays, partial(keeping_rows_odd, arrays))
        else:
            self._key, self.numbers = family_of(arrays)
        if len(layouts) > 2:
            self.request, self._key = economised(request, arrays, self._key, device)

    def bound(self) -> tuple[Runner, Family, int, int, int] | None:
        """The runner, its family, and the bytes that `Family` names. None if it has no family."""
        device, out, key, numbers = self.device, self.out, self._key, self.numbers
        whole: Any = (self.request, device, self._alignments, out is None, key)
        try:
            found = PLANS.get(whole)
            if found is None:
                found = PLANS.store(whole, [self._family()], _FAMILY_BYTES * len(key))
            made = (family := found[0]) and family.binder.bind(numbers)
        except RouteError:  # planned alone, the call gets a fallback
            return None
        return made and (device.runner(made[0], self.library, self), family, *made[1:])

    def _family(self) -> Family | None:
        if not _may_share_a_plan(self.request):
            return None
        return remembered(*self.name(), lambda: self.plan().family())

    def name(self, *more: Any) -> tuple[Any, str | None]:
        name = (self.request, self._alignments, self.out is None, self._key, *more)
        return name, self.device.identity(self.request.options)

    def plan(self) -> "FamilyPlan":
        from tensoralg.runtime.family_plans import FamilyPlan

        key, has_out = self._key, self.out is not None
        return FamilyPlan(self.request, key, has_out, self._alignments, self.device, self.library)

    @cached_property
    def decision(self) -> "Decision":
        """For this call alone, which is needed when memory is short."""
        from tensoralg.runtime.scheduling import decide

        return decide(build_problem(self.request, self.layouts, self.out), self.device)

    def reloaded(self, index: int, alignments: Sequence[int], is_lean: bool) -> Runner:
        call = (self.library, self.layouts, self.out)
        if not is_lean and (
            found := Member(self.request, *call, gpu(index), (*alignments,)).bound()
        ):
            return found[0]
        from tensoralg.runtime.fallbacks import Reloader

        problem = self.decision.problem.aligned(self._alignments if is_lean else ())
        return Reloader(problem, *call).reloaded(index, alignments, is_lean)

    @property
    def expression(self) -> Hashable:
        return self.request, *[layout.dtype for layout in self.layouts]

    def specialised(self, for_any_batch: bool) -> Any:
        return self.plan().specialised(self.numbers, for_any_batch)


def _may_share_a_plan(request: Request) -> bool:
    options, limit = request.options, request.options.memory_limit
    return (
        len(request.subscripts.inputs) <= MOST_OPERANDS
        and request.expects is None
        and request.strategy.optimizer is None
        and options.client is None
        and not options.tune
        and (limit is None or limit >= _LEAST_MEMORY_LIMIT)
    )
