"""Finds the blocks and kernel calls that are predicted to run a step fastest."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from tensoralg.caching import memoize
from tensoralg.engines.cpu.generated import blocks, costs
from tensoralg.engines.cpu.generated.blocks import Block, Demands
from tensoralg.engines.cpu.generated.calls import ProductCall, grouped
from tensoralg.engines.cpu.generated.drafts import Draft
from tensoralg.engines.cpu.generated.views import View, modes_of, size
from tensoralg.kernels.cpu.runtime import FRAME_BYTES, MOST_BUFFERS, SEAT_HEADER_BYTES
from tensoralg.kernels.cpu.vectors import LINE_BYTES, VectorUnit
from tensoralg.kernels.indexing import ceil_div, round_up
from tensoralg.planning.steps import Access, Formula, Modes, Step, pair_steps

_TASK_CYCLES = 16_000  # less is not worth another thread: twice the time to hand it a task
_TASKS_PER_CORE = 8
_BRIEF_CYCLES = 2e6  # a shorter step tries few ways, on common kernels
_HANDOVER_CYCLES = 5000
_SWEEPS_PER_TOTAL = 256  # more additions to one total would cost accuracy
_PARTIAL_PANELS = 8  # the room for partial results


@dataclass(frozen=True)
class Machine:
    unit: VectorUnit
    cores: int
    panel_bytes: int


@dataclass(frozen=True, eq=False)
class Design:
    """With `splits`, the output is that many partial results, which `finish` reduces."""

    step: Step
    block: Block
    draft: Draft
    loops: Modes  # the modes that have several blocks, innermost first, summed ones before others
    splits: int
    cores: int
    finish: "Design | None" = None

    @cached_property
    def dependencies(self) -> list[frozenset[int]]:
        """For each call, the modes along which its result changes."""
        known = {n: frozenset(tensor.modes) for n, tensor in enumerate(self.step.inputs)}
        found = []
        for call in self.draft.calls:
            *inputs, output = call.views
            modes = frozenset().union(*[known[view.buffer] for view in inputs])
            known[output.buffer] = modes
            found.append(modes if output.is_temporary else frozenset(self.step.extents))
        return found

    @cached_property
    def accumulator(self) -> int:
        """The call that sums across blocks. A copy after it only runs when the sums are done."""
        calls = self.draft.calls
        source, *others = calls[-1].views
        is_copy = (
            len(others) == 1 and source.is_temporary and not getattr(calls[-1], "has_depth", False)
        )
        return len(calls) - 1 - is_copy

    @property
    def sweeps(self) -> int:
        return self.block.count(self.step.summed)

    @property
    def tasks(self) -> int:
        return self.block.count(self.step.output.modes) * self.splits

    @cached_property
    def serial_cycles(self) -> float:
        step, block, extents = self.step, self.block, self.step.extents
        computing = float(costs.BLOCK_CYCLES * block.count(self.loops))
        for number, cycles in enumerate(self.draft.cycles):
            if number > self.accumulator:
                computing += cycles * self.tasks
            else:
                computing += cycles * self._passes(self.dependencies[number])
        moving, total = 0.0, step.nbytes
        in_products = {
            x.buffer
            for call in self.draft.calls
            if isinstance(call, ProductCall)
            for x in call.views
        }
        for number, tensor in enumerate(step.tensors):
            view, is_output = View.of(tensor, number), number == len(step.inputs)
            chunk = size(view.run(block), block) * tensor.dtype.itemsize
            if chunk == tensor.dtype.itemsize:  # every element brings its gap along
                chunk = max(
                    chunk, LINE_BYTES * 2 // max(1, abs(next(iter(view.strides.values()), 1)) // 2)
                )
            cycles = costs.memory_cycles(tensor.nbytes * (1.3 if is_output else 1), chunk, total)
            again = self._passes(frozenset(tensor.modes)) * view.nbytes(block) - tensor.nbytes
            cycles += costs.memory_cycles(
                max(again, 0), chunk, view.nbytes(block if is_output else extents)
            )
            if in_products and number not in in_products:
                computing += cycles / 2  # the arithmetic waits while this tensor is copied
                cycles /= 2
            moving += cycles
        return max(computing, moving) + 0.3 * min(computing, moving)

    def _passes(self, modes: frozenset[int]) -> float:
        """How often something that depends on these modes changes, in whole blocks."""
        passes, is_needed = 1.0, False
        for mode in self.loops:
            is_needed |= mode in modes
            if is_needed:
                passes *= self.step.extents[mode] / self.block[mode]
        return passes

    @property
    def crew(self) -> int:
        """The most threads that are of use."""
        return max(1, min(self.tasks, int(self.serial_cycles / _TASK_CYCLES)))

    @cached_property
    def cycles(self) -> float:
        crew = min(self.crew, self.cores)
        kept = self.step.output.modes
        largest = (
            self.splits * self.step.size(kept) / size(kept, self.block)
        )  # tasks, in whole blocks
        share = max(ceil_div(self.tasks, crew) / self.tasks, 1 / largest)
        after = 0 if self.finish is None else self.finish.cycles
        return self.serial_cycles * share + _HANDOVER_CYCLES * (crew > 1) + after

    @property
    def workspace_bytes(self) -> int:
        """For the temporaries of all threads, and the partial results."""
        seats = min(self.crew, self.cores) * (SEAT_HEADER_BYTES + sum(self.draft.temporaries))
        if self.finish is None:
            return FRAME_BYTES + seats
        return self.splits * self.step.output.nbytes + max(
            FRAME_BYTES + seats, self.finish.workspace_bytes
        )

    def describe(self) -> str:
        words = []
        for call in self.draft.calls:
            name = type(call).__name__.removesuffix("Call").lower()
            words.append(
                name + (" {}x{}".format(*call.tile) if isinstance(call, ProductCall) else "")
            )
        count = self.block.count(self.loops)
        return f"{', '.join(words)} in {count} block{'s' * (count > 1)}"


@memoize(2048)
def design(step: Step, machine: Machine) -> Design | None:
    """`step` is simplified. None if it has a path that no blocks suit."""
    return min(_Designer(step, machine).designs(), key=lambda x: x.cycles, default=None)


class _Designer:
    def __init__(self, step: Step, machine: Machine) -> None:
        unit, cores = machine.unit, machine.cores
        self._step, self._machine = step, machine
        self._extents, self._formula = step.extents, step.formula
        self._views = [View.of(tensor, number) for number, tensor in enumerate(step.tensors)]
        self._operations = pair_steps(step) if step.path else []
        lanes = min(unit.lanes(step.formula.dtype), 32)
        self._points = sum([step.size(looped) for _, looped, _ in self._operations]) or step.points
        cycles = self._points * costs.term_cycles(step.formula) / lanes + step.nbytes / 16
        self._cycles = cycles
        self._is_brief = cycles < _BRIEF_CYCLES
        tasks = min(_TASKS_PER_CORE * cores, int(cycles / _TASK_CYCLES)) if cores > 1 else 1
        tasks = round_up(tasks, cores) if tasks > cores else max(tasks, 1)
        self._demands = Demands(lanes, step.formula.dtype, cores, tasks, machine.panel_bytes)

    def designs(self) -> Iterator[Design]:
        *inputs, output = self._views
        whole = self._draft(self._extents)
        is_product = False
        if self._operations and self._is_worth_chaining():
            yield from self._chains()
        elif len(inputs) == 2 and _may_be_product(inputs[0], inputs[1], output, whole):
            choices = whole.product_lanes(inputs[0], inputs[1], output)
            for lanes in choices[: 1 if self._is_brief else 3]:
                if lanes.cycles < 1.5 * choices[0].cycles:
                    block = blocks.product_block(self._views, self._extents, lanes, self._demands)
                    yield self._single(block, lanes.run)
            is_product = bool(choices) and self._points > 4 * max(
                [x.size for x in self._step.tensors]
            )
        if not is_product and self._step.points <= 3 * self._points:
            run = whole.nest_run(inputs, output)[1]
            block = blocks.nest_block(self._views, self._extents, run, self._demands)
            yield self._single(block, None)
            draft = self._draft(block)
            if block.count(self._step.summed) == 1 and draft.records(inputs, output, self._formula):
                yield self._finished(self._step, block, draft, 1)

    def _draft(self, block: dict[int, int]) -> Draft:
        return Draft(self._machine.unit, self._formula, block, len(self._views), self._is_brief)

    def _single(self, block: Block, run: Modes | None) -> Design:
        """One product with lanes along `run`, or one nest."""
        step, splits = self._split(block)
        draft, inputs = self._draft(block), self._views[:-1]
        output = View.of(step.output, len(inputs))
        if run is None:
            accumulates = block.count(step.summed) > 1
            draft.nest(inputs, output, step.formula, draft.nest_run(inputs, output)[1], accumulates)
        else:
            run = tuple([mode for mode in run if block[mode] > 1]) or run[:1]
            choices = [draft.lanes_along(inputs[0], inputs[1], output, run, False)]
            if any(block[mode] < self._extents[mode] for mode in run[:-1]):
                choices += draft.product_lanes(inputs[0], inputs[1], output)
            draft.product(
                inputs[0], inputs[1], output, step.formula, min(choices, key=lambda x: x.cycles)
            )
        return self._finished(step, block, draft, splits)

    def _split(self, block: Block) -> tuple[Step, int]:
        """Share out the depth, if the outputs are too few for the threads or the sums too long."""
        step, cores = self._step, self._machine.cores
        sweeps, tasks = block.count(step.summed), block.count(step.output.modes)
        splits = ceil_div(sweeps, _SWEEPS_PER_TOTAL)
        if tasks < self._demands.tasks and (tasks % cores or sweeps >= 32):
            splits = max(splits, round_up(ceil_div(self._demands.tasks, tasks), cores))
        partial = step.dense(step.output.memory_order())
        most = max(
            _PARTIAL_PANELS * self._machine.panel_bytes // partial.nbytes, ceil_div(cores, tasks)
        )
        splits = min(splits, sweeps, most - most % cores if most > cores else most)
        if splits < 2:
            return step, 1
        return replace(step, output=partial, formula=step.formula.unfinished()), splits

    def _finished(self, step: Step, block: Block, draft: Draft, splits: int) -> Design:
        # What is packed once and used often should change least often.
        packed = [
            x.views[0] for x in draft.calls if len(x.views) == 2 and not x.views[0].is_temporary
        ]
        guides = sorted(self._views, key=lambda view: view.nbytes(self._extents))[::-1]
        loops = [m for m in modes_of(guides, self._extents) if block[m] < self._extents[m]]
        loops.sort(
            key=lambda m: (
                m in step.output.modes,
                sum([x.size(block) for x in packed if m in x.strides]),
            )
        )
        finish = None
        if splits > 1:
            partial = step.output
            mode = len(self._extents)
            stacked = Access(
                (mode, *partial.modes),
                (splits, *partial.shape),
                (partial.size, *partial.strides),
                partial.dtype,
            )
            last = Step((stacked,), self._step.output, self._formula).simplified
            finish = design(last, self._machine)
        return Design(step, block, draft, tuple(loops), splits, self._machine.cores, finish)

    def _is_worth_chaining(self) -> bool:
        """Whether the intermediates would leave the cache, at a cost that shows beside the rest."""
        sizes = [self._step.size(kept) for _, _, kept in self._operations[:-1]]
        nbytes = sum(sizes) * self._formula.dtype.itemsize
        return nbytes > self._machine.panel_bytes and nbytes > self._cycles

    def _chains(self) -> Iterator[Design]:
        """All operations of the path on one block, with intermediates as temporaries."""
        step, extents, dtype = self._step, self._extents, self._formula.dtype
        between = [
            View(-1, dict.fromkeys(kept, 0), dtype, is_temporary=True)
            for _, _, kept in self._operations[:-1]
        ]
        views = [*self._views, *between]
        # A cut mode must reach the last operation, and an operation without it is repeated.
        heavy = [
            looped for _, looped, _ in self._operations if step.size(looped) * 20 > self._points
        ]
        cuttable = self._operations[-1][1].intersection(*heavy)
        guides = sorted(self._views, key=lambda view: -view.nbytes(extents))
        modes = [mode for mode in modes_of(guides, extents) if mode in cuttable][::-1]
        lacking = {m: sum([x.size(extents) for x in views if m not in x.strides]) for m in modes}
        total = sum([view.size(extents) for view in views])
        modes.sort(
            key=lambda m: (lacking[m] * 50 > total and lacking[m], m not in step.output.modes)
        )
        batch = tuple(
            [m for m in modes if lacking[m] * 50 <= total and m in step.output.modes][::-1]
        )
        seen = []
        for nbytes in (self._demands.first_cache_bytes, self._demands.panel_bytes // 2):
            block = blocks.chain_block(views, extents, modes, nbytes, self._demands)
            if block is None or block in seen:
                continue
            seen.append(block)
            inner, splits = self._split(block)
            runs = [(), batch, tuple(self._views[-1].strides)[:1]]
            for run in dict.fromkeys([tuple([m for m in run if block[m] > 1]) for run in runs]):
                if not run or size(run, block) * 2 >= self._demands.lanes:
                    draft = self._chain(inner, block, run)
                    if len(draft.temporaries) + len(self._views) <= MOST_BUFFERS:
                        yield self._finished(inner, block, draft, splits)

    def _chain(self, step: Step, block: Block, preferred: Modes) -> Draft:
        draft, views = self._draft(block), self._views[:-1]
        for number, (group, _, kept) in enumerate(self._operations, start=1):
            inputs, is_last = [views[member] for member in group], number == len(self._operations)
            if is_last:
                output = View.of(step.output, len(step.inputs))
            else:
                modes = [m for view in inputs for m in view.strides if m in kept]
                output = View(-1, dict.fromkeys(modes, 0), step.formula.dtype, is_temporary=True)
            formula = step.formula if is_last else draft.formula
            accumulates = is_last and block.count(step.summed) > 1
            views.append(_operate(draft, inputs, output, formula, preferred, accumulates))
        return draft


def _may_be_product(first: View, second: View, output: View, draft: Draft) -> bool:
    _, rows, columns, depth = grouped(first, second, output, draft.block)
    shared = all(mode in first.strides and mode in second.strides for mode in depth)
    if draft.formula.dtype.kind == "c" and not draft.formula.is_sum_product:
        return False
    return shared and bool(rows or columns) and bool(depth or (rows and columns))


def _operate(
    draft: Draft,
    inputs: Sequence[View],
    output: View,
    formula: Formula,
    preferred: Modes,
    accumulates: bool,
) -> View:
    """Add one operation of a chain. An output that is a temporary is first given its layout."""
    first, second = inputs
    is_free = output.is_temporary
    run = preferred if preferred and all(mode in output.strides for mode in preferred) else None
    choices = []
    if _may_be_product(first, second, output, draft):
        choices = (
            [draft.lanes_along(first, second, output, run, is_free)]
            if run
            else draft.product_lanes(first, second, output, is_free)
        )
    if choices:
        if is_free:
            output = draft.temporary(list(output.strides), choices[0].run)
        draft.product(first, second, output, formula, choices[0])
        return output
    if is_free:
        guide = max(inputs, key=lambda view: view.size(draft.block))
        inner = run or guide.run(draft.block, output.strides)
        output = draft.temporary(
            [m for m in (*guide.strides, *output.strides) if m in output.strides], inner
        )
    draft.nest(inputs, output, formula, run or draft.nest_run(inputs, output)[1], accumulates)
    return output
