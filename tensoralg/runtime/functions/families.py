"""Finds the trace and the plan of a function for one call. Each serves a family of shapes.

Equal long extents are one variable. If the function reads one, or no plan suits all of its values,
the variable is pinned: the function is traced again, for that value alone.
"""

from collections.abc import Callable, Hashable, Sequence
from functools import partial
from typing import Any, NamedTuple, Protocol

from tensoralg.arrays.protocols import Array, Library
from tensoralg.caching import PLANS
from tensoralg.engines.device import Device
from tensoralg.planning.families import LONGEST_EXACT, Key, family_of, typical_extents
from tensoralg.planning.functions.programs import Function
from tensoralg.planning.functions.reports import FunctionPlan
from tensoralg.planning.requests import Layout
from tensoralg.planning.sizes import Sizes, formulas_under
from tensoralg.planning.symbolic import layouts_over, long_extent
from tensoralg.runtime.functions.whole import Whole
from tensoralg.settings import Options

_NODE_BYTES = 3000  # of host memory, with its share of the plan

# Takes the inputs and the numbers that come with the call, and adds the results to the inputs.
FunctionRunner = Callable[[list[Array], tuple[Any, ...]], Sequence[Array]]


class ExtentRead(BaseException):
    """Leaves a function that is being traced. Its own ``except Exception`` must not stop this."""

    def __init__(self, *sizes: Any) -> None:
        self.sizes = sizes


class Trace(Protocol):
    @property
    def function(self) -> Function: ...


class BoundFunction(NamedTuple):
    trace: Any
    run: FunctionRunner
    nbytes: int
    plan: Callable[[str], FunctionPlan]  # takes the function's name


class _Family(NamedTuple):
    trace: Trace
    plan: Any  # `Whole` or `Stepwise`


def bind_function(
    name: Hashable,
    trace: Callable[[Sequence[Layout]], Trace],
    layouts: Sequence[Layout],
    device: Device,
    library: Library,
    options: Options,
) -> BoundFunction:
    """`name` stands for all that the trace depends on beside the layouts."""
    key, numbers = family_of(layouts, partial(typical_extents, joins=False))
    long = [extent for layout in layouts for extent in layout.shape if extent > LONGEST_EXACT]
    extents = list(dict.fromkeys(long))
    family = (name, device, options, key, tuple(map(extents.index, long)))
    everything, pinned = frozenset(range(len(extents))), frozenset[int]()
    while True:
        is_exact = pinned == everything
        whole: Any = (family, *(layouts if is_exact else [(x, extents[x]) for x in sorted(pinned)]))
        if (found := PLANS.get(whole)) is None:
            if is_exact:
                found = _exact(trace(layouts), len(numbers), device, options)
            else:
                variables = {x: n for n, x in enumerate(extents) if n not in pinned}
                found = _symbolic(trace, layouts, key, variables, device, options)
            count = len(found.trace.function.asked) if isinstance(found, _Family) else 1
            PLANS.store(whole, found, _NODE_BYTES * count)
        if not isinstance(found, _Family):
            pinned |= found
        elif (bound := found.plan.bound(numbers, library)) is not None:
            return BoundFunction(found.trace, *bound)
        else:
            pinned = everything


def _symbolic(
    trace: Callable[[Sequence[Layout]], Trace],
    layouts: Sequence[Layout],
    key: Key,
    variables: dict[int, int],
    device: Device,
    options: Options,
) -> _Family | frozenset[int]:
    """The family, or the variables to pin. `variables` numbers the extents that may vary."""
    sizes = Sizes()
    made = {extent: long_extent(extent, sizes) for extent in variables}
    shapes = [tuple([made.get(n, n) for n in layout.shape]) for layout in layouts]
    try:
        symbolic, numbers = layouts_over(shapes, key, sizes)
        traced = trace(symbolic)
    except ExtentRead as read:
        used = {size for each in read.sizes for size in formulas_under(each)}
        pins = frozenset([variables[n] for n, size in made.items() if size in used])
        return pins or frozenset(variables.values())
    except Exception:  # with the real extents it works, or the error names them
        return frozenset(variables.values())
    plan = Whole(traced.function, sizes, numbers, device, options)
    return _Family(traced, plan) if plan.binder() else frozenset(variables.values())


def _exact(trace: Trace, count: int, device: Device, options: Options) -> _Family:
    plan = Whole(trace.function, Sizes(), [None] * count, device, options)
    if plan.binder():
        return _Family(trace, plan)
    from tensoralg.runtime.functions.stepwise import Stepwise

    return _Family(trace, Stepwise(trace.function, device, options))
