"""The routes that the planner may choose from on the CPU."""

from collections.abc import Iterator

import numpy as np

from tensoralg.engines.cpu import blas, loop_nest, ufuncs
from tensoralg.engines.cpu.fitted import Memory, NumPy
from tensoralg.engines.cpu.threads import planned_cores
from tensoralg.planning import dtypes
from tensoralg.planning.paths.cost import Rates
from tensoralg.planning.routing import Route, Router, Task
from tensoralg.planning.steps import Step, pair_steps
from tensoralg.settings import Options

# A step with less than this never waits for a compiler: NumPy takes about 10 us for either.
# OpenBLAS does not wake its threads for so few products, so they never spin beside ours.
_LARGE_ELEMENTS, _LARGE_PRODUCTS = 2**16, 2**19
_LARGE_SEMIRING_TERMS = 2**11  # NumPy needs several calls and a temporary for such a product
_LARGE_INNER_LOOPS = 2**10  # a reduction in NumPy takes 15 to 30 ns to start each
_FREE_CHAINS, _ELEMENTS_PER_CHAIN = 24, 2**17


class HostRouter(Router):
    def __init__(
        self, options: Options, without: frozenset[str] = frozenset(), for_family: bool = False
    ) -> None:
        super().__init__(options, without, for_family)
        self._compiles, self._chains = "generated" not in without, 0
        self._cores = planned_cores(options.threads)

    def rates(self, dtype: np.dtype) -> Rates:
        bandwidth = min(self._cores * Memory.CORE_BYTES_PER_SECOND, Memory.MOST_BYTES_PER_SECOND)
        multiply_adds = self._cores * blas.multiply_adds_per_second(dtype)
        return Rates(multiply_adds, bandwidth / dtype.itemsize, 4 * NumPy.CALL_SECONDS)

    def tasks(self, step: Step, engine: str) -> Iterator[Task]:
        compiled, is_large = [], engine == "auto" and _is_large(step, 1 + self.for_family)
        if step.path and (is_large or engine == "generated") and not self._may_chain(step):
            return
        if self._compiles and (engine == "generated" or is_large):
            from tensoralg.engines.cpu.generated import route

            compiled = list(
                route.tasks(step, self._cores, self.options.memory_limit, self.for_family)
            )
        yield from compiled
        if engine in ("auto", "blas"):
            yield from blas.tasks(self, step, self._cores, has_rival=bool(compiled))
        if engine == "auto" and not compiled and not (is_large and step.path):
            yield from loop_nest.tasks(self, step)
            yield from ufuncs.tasks(step, self.options.memory_limit)

    def unrolled(self, step: Step) -> Route:
        from tensoralg.engines.cpu.generated import route

        return route.unrolled(step, self._cores)

    def _may_chain(self, step: Step) -> bool:
        """A chain takes a millisecond to design, so each further one must promise more."""
        elements = sum([step.size(kept) for _, _, kept in pair_steps(step)[:-1]])
        if elements < (self._chains - _FREE_CHAINS) * _ELEMENTS_PER_CHAIN:
            return False
        self._chains += elements >= _LARGE_ELEMENTS
        return True


def _is_large(step: Step, growth: int) -> bool:
    """A family's largest members are about `growth` times the one that is planned."""
    least = _LARGE_SEMIRING_TERMS if step.kind == "contract" else _LARGE_ELEMENTS
    if step.points * NumPy.REDUCTION_SLOWDOWNS.get(step.formula.reduce, 0) >= least:
        return True
    if growth * sum([tensor.size for tensor in step.tensors]) >= _LARGE_ELEMENTS:
        return True
    if len(step.inputs) == 1 and step.summed and ufuncs.inner_loops(step) >= _LARGE_INNER_LOOPS:
        return True
    if step.points < _LARGE_ELEMENTS:
        return len(step.inputs) == 2 and step.size(step.summed) > blas.THREADED_DOT_LENGTH
    points = max([step.size(looped) for _, looped, _ in pair_steps(step)])
    has_blas = step.is_plain and step.formula.dtype in dtypes.BLAS_DTYPES
    points *= dtypes.real_products(step.formula.dtype)
    if len(step.simplified.extents) > 3:  # BLAS needs copies or many calls
        points *= growth
    return points >= (_LARGE_PRODUCTS if has_blas else _LARGE_ELEMENTS)
