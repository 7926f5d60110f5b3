"""Splits a path at its small intermediates, so that only the work between them is sliced."""

import contextlib
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

from tensoralg.planning.orders import producer_orders
from tensoralg.planning.paths import Path, Rates, Strategy, choose_slices, positional, step_modes
from tensoralg.planning.paths.network import tree_path
from tensoralg.planning.problems import Problem
from tensoralg.planning.programs import Program
from tensoralg.planning.slices.fitting import Fitter, Planner
from tensoralg.planning.slices.phases import Budget, Phase, room_for
from tensoralg.planning.slices.windows import Slicing, part_of
from tensoralg.planning.steps import Access, Step
from tensoralg.planning.trees import network_of

# An intermediate counts as small up to one of these shares of the budget. Each is tried.
_SMALL_SHARES = (1 / 8, 1 / 2)
_MOST_HELD_SHARE = 3 / 4
# The search ends at this slowdown, or when it would take longer than the time it could save.
_GOOD_ENOUGH, _NEGLIGIBLE_SECONDS = 1.15, 2e-3
# A limit that makes the work this much slower, and this long, is taken for a mistake.
_HOPELESS_SLOWDOWN, _HOPELESS_SECONDS = 1000, 600


@dataclass(frozen=True, eq=False)
class Schedule:
    """`problem` has the operands' axes in memory order, and the result's chosen layout."""

    problem: Problem
    path: Path
    phases: tuple[Phase, ...]

    @staticmethod
    def whole(program: Program) -> "Schedule":
        phase = Phase(Slicing(program.problem, {}), {(): program})
        return Schedule(program.problem, program.path, (phase,))

    @property
    def seconds(self) -> float:
        return sum(phase.seconds for phase in self.phases)

    @property
    def flops(self) -> int:
        return sum(phase.flops for phase in self.phases)

    @property
    def peak_bytes(self) -> int:
        return max(phase.peak_bytes for phase in self.phases)

    @property
    def slice_count(self) -> int:
        return sum(phase.slicing.count for phase in self.phases)


def make_schedule(whole: Program, budget: Budget, plan: Planner, rates: Rates) -> Schedule:
    """The fastest schedule found for an unsliced program's problem, within the budget."""
    step = whole.problem.step
    step = replace(step, inputs=tuple(map(_in_memory_order, step.inputs)), output=whole.output)
    problem = replace(whole.problem, step=step, free_layout=False)
    enough = max(_GOOD_ENOUGH * whole.seconds, _NEGLIGIBLE_SECONDS)
    best = None
    for path, cuts in _candidates(problem, whole.path, budget, rates):
        with contextlib.suppress(MemoryError):
            schedule = _Builder(problem, path, budget, plan, rates).build(cuts)
            if best is None or schedule.seconds < best.seconds:
                best = schedule
            if best.seconds <= enough:
                break
    hopeless = max(_HOPELESS_SLOWDOWN * whole.seconds, _HOPELESS_SECONDS)
    if best is None or (best.seconds > hopeless and not budget.streams):
        raise MemoryError(
            f"this contraction needs {whole.peak_bytes:,} bytes of intermediates, and no slicing "
            f"with a reasonable run time fits into {_describe(budget)}"
        )
    return best


def _describe(budget: Budget) -> str:
    limits = [
        (budget.nbytes, "bytes (memory_limit, or what is free)"),
        (budget.elements, "elements for each intermediate"),
    ]
    return " and ".join(f"{int(size):,} {unit}" for size, unit in limits if size < math.inf)


def _in_memory_order(tensor: Access) -> Access:
    modes = tensor.memory_order()
    shape = tuple([tensor.shape[tensor.modes.index(mode)] for mode in modes])
    return replace(tensor, modes=modes, shape=shape, strides=tuple(map(tensor.stride, modes)))


def _candidates(
    problem: Problem, path: Path, budget: Budget, rates: Rates
) -> Iterator[tuple[Path, tuple[int, ...]]]:
    """Paths, each with the numbers of the intermediates that are computed whole and held."""
    step, request = problem.step, problem.request
    dtype = step.formula.dtype
    if len(path) < 2 or not request.operation.distributes or dtype.kind == "O":
        yield path, ()
        return
    yield from _ways_to_cut(step, path, budget)
    room = min(budget.nbytes / dtype.itemsize, 2 * budget.elements)
    if request.strategy.steps is None and room < math.inf:
        try:
            other = choose_slices(network_of(step), path, rates, int(room))[0]
        except MemoryError:
            return
        if other != path:
            yield from _ways_to_cut(step, other, budget)


def _ways_to_cut(step: Step, path: Path, budget: Budget) -> list[tuple[Path, tuple[int, ...]]]:
    """Hold each small intermediate that is made from a large tensor, or meets one."""
    count = len(step.inputs)
    sizes = [step.size(modes) for modes in step_modes(network_of(step), path)]
    sizes[:count] = [tensor.size for tensor in step.inputs]
    parents = {child: node for node, pair in enumerate(path, count) for child in pair}
    ways = []
    for share in _SMALL_SHARES:
        small = min(share * budget.nbytes / step.formula.dtype.itemsize, budget.elements)
        large = {node for node, size in enumerate(sizes) if size > small}
        crowded = large | {parents[node] for node in large if node in parents}
        inner = [node for node in range(count, len(sizes) - 1) if node not in large]
        ways.append(tuple([x for x in inner if x in crowded or parents[x] in crowded]))
    return [(path, cuts) for cuts in dict.fromkeys([*ways, ()])]


class _Builder:
    def __init__(
        self, problem: Problem, path: Path, budget: Budget, plan: Planner, rates: Rates
    ) -> None:
        self._problem, self._path, self._budget = problem, path, budget
        self._plan, self._rates = plan, rates
        self._count = count = len(problem.step.inputs)
        self._children = dict(enumerate(path, count))
        # By node of the path, for the operands and for the results of the phases so far.
        self._tensors = dict(enumerate(problem.step.inputs))
        self._slots = {node: node for node in range(count)}

    def build(self, cuts: tuple[int, ...]) -> Schedule:
        step, count = self._problem.step, self._count
        modes = step_modes(network_of(step), self._path) if cuts else []
        phases: list[Phase] = []
        held = 0
        for node in (*cuts, count + len(self._path) - 1):
            is_last = len(phases) == len(cuts)
            leaves = self._leaves(node) if cuts else list(range(count))
            inputs = tuple([self._tensors[leaf] for leaf in leaves])
            if is_last:
                part = replace(step, inputs=inputs)
            else:
                output = step.dense(producer_orders(inputs, modes[node])[0])
                part = Step(inputs, output, step.formula.unfinished())
                held += room_for([output])
            if held > _MOST_HELD_SHARE * self._budget.nbytes:
                raise MemoryError("too much is held")
            phase = self._fitted(part, node, leaves, is_last, held)
            sources = tuple([self._slots[leaf] for leaf in leaves])
            self._tensors[node], self._slots[node] = part.output, count + len(phases)
            phases.append(replace(phase, sources=sources, held_bytes=held))
            held -= room_for([self._tensors[leaf] for leaf in leaves if leaf >= count])
        return Schedule(self._problem, self._path, tuple(phases))

    def _leaves(self, root: int) -> list[int]:
        leaves, waiting = [], [root]
        while waiting:
            node = waiting.pop()
            if node in self._tensors:
                leaves.append(node)
            else:
                waiting += self._children[node]
        return sorted(leaves)

    def _fitted(self, step: Step, node: int, leaves: list[int], is_last: bool, held: int) -> Phase:
        part = part_of(self._problem, step, client=None, device=None, progress=False)
        strategy = replace(part.request.strategy, size_cap=None)
        if step.formula.dtype.kind != "O":  # the planner keeps the order of objects by itself
            path = tree_path(self._children, node, leaves) if self._path else ()
            strategy = Strategy(steps=tuple(positional(path, len(leaves))))
        part = replace(part, request=replace(part.request, strategy=strategy, expects=None))
        moved = [position for position, leaf in enumerate(leaves) if leaf < self._count]
        moved = (moved + [len(leaves)] * is_last) if self._budget.streams else []
        budget = self._budget.less(held)
        return Fitter(part, frozenset(moved), budget, self._plan, self._rates).fit()
