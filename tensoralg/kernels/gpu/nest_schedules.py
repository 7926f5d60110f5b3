"""Shares out the work of the general kernel, and writes the tables that it reads."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from tensoralg.kernels.gpu.arguments import MOST_ARGUMENT_BYTES, Arguments, KernelCall
from tensoralg.kernels.gpu.intrinsics import WARP
from tensoralg.kernels.gpu.nest import NEST_THREADS, Field, NestKernel
from tensoralg.planning.rounding import ceil_div, power_above, power_below
from tensoralg.planning.sizes import assume_at_most, require_at_most, typical
from tensoralg.planning.steps import Access, Modes, Step, role_of

_LINE_BYTES = 128
_LONG_SUM = 2**13
_MARGIN = 8  # by which few members are larger than their family's typical one
_MOST_UNGROUPED = 16  # batches of about four terms, in one thread's total


@dataclass(frozen=True)
class Nest:
    """A simplified step. `lanes` threads share a result, which may be made in several `parts`.

    With several parts the output is dense, and the parts' results lie one after another.
    """

    step: Step
    lanes: int = 1
    parts: int = 1

    @cached_property
    def _guide(self) -> Access:
        return max(self.step.inputs or self.step.tensors, key=lambda tensor: tensor.size)

    @cached_property
    def summed(self) -> Modes:
        """Fastest first. The first gets the unrolled loop, so a short one makes way."""
        step, guide = self.step, self._guide
        order = sorted(step.summed, key=lambda mode: abs(guide.stride(mode)) or 2**62)
        if order and self.lanes == 1 and step.extents[order[0]] < 4:
            order.sort(key=lambda mode: -min(step.extents[mode], 4))
        return tuple(order)

    @cached_property
    def kept(self) -> Modes:
        """Fastest first, following whichever of the output and the inputs moves more data."""
        modes = self.step.output.memory_order()[::-1]
        if self._guide.size <= 2 * self.step.output.size:
            return modes
        return tuple(sorted(modes, key=lambda mode: abs(self._guide.stride(mode)) or 2**62))

    @cached_property
    def workers(self) -> tuple[int, int]:
        """How many threads divide the innermost summed axis, and how many the others."""
        total = self.lanes * self.parts
        extent = typical(self.step.size(self.summed[:1]))
        outer_count = self.step.size(self.summed[1:])
        inner = min(self.lanes, power_above(extent))
        while total // inner > outer_count and total % (2 * inner) == 0:
            inner *= 2
        return inner, total // inner

    @property
    def threads(self) -> int:
        return self.step.output.size * self.parts * self.lanes

    @property
    def trips(self) -> tuple[int, int]:
        """One thread's iterations of the inner loop and of the outer."""
        inner, outer = self.workers
        size = self.step.size
        return ceil_div(size(self.summed[:1]), inner), ceil_div(size(self.summed[1:]), outer)

    @property
    def groups(self) -> bool:
        """Whether one running total in each thread would gather too many roundings."""
        formula, (inner, outer) = self.step.formula, self.trips
        rounds = formula.reduce == "add" and formula.dtype.kind in "fc"
        return rounds and outer * ceil_div(inner, 4) > _MOST_UNGROUPED

    def entries(self, places: Sequence[int], spread: Sequence[Sequence[int]] = ()) -> list[int]:
        """`spread` has the axes that number a chain's blocks, each as it stands in the table."""
        step = self.step
        fields = {
            Field.ITEMS: step.output.size * self.parts,
            Field.RESULTS: step.output.size,
            Field.LANE_BITS: self.lanes.bit_length() - 1,
            Field.INNER_WORKERS: self.workers[0],
            Field.OUTER_WORKERS: self.workers[1],
            Field.OUTER_COUNT: step.size(self.summed[1:]),
            Field.OUTER_AXES: len(self.summed[1:]),
            Field.KEPT_AXES: len(self.kept) + len(spread),
        }
        entries = [fields.get(field, 0) for field in Field] + list(places)
        for mode in (*(self.summed or [-1]), *self.kept):
            entries += [step.extents.get(mode, 1), *[x.stride(mode) for x in step.tensors]]
        entries += [entry for axis in spread for entry in axis]
        entries[Field.LENGTH] = len(entries)
        return entries

    @property
    def length(self) -> int:
        count = len(self.step.tensors)
        return len(Field) + count + (len(self.step.extents) + 1) * (count + 1)

    @property
    def wide(self) -> bool:
        return not all(map(is_narrow, (self.step.points, self.threads))) or reaches_far(self.step)

    def fits(self) -> bool:
        return table_fits(self.step, 8 * self.length) or (
            not self.wide and table_fits(self.step, 4 * self.length)
        )

    def call(self) -> KernelCall:
        step = self.step
        entries = self.entries([0] * len(step.tensors))
        spec = kernel_for(
            step, step.inputs, len(entries), wide=self.wide, chained=False, groups=self.groups
        )
        blocks = ceil_div(self.threads, NEST_THREADS)
        require_at_most(spec.arguments.nbytes, MOST_ARGUMENT_BYTES)
        return KernelCall(
            spec, spec.arguments, blocks, NEST_THREADS, 0, entries, "q" if spec.wide else "i"
        )

    def describe(self) -> str:
        return "loop nest" + (f" in {self.parts} parts" if self.parts > 1 else "")


def shared_out(step: Step, wanted_threads: int, may_split: bool) -> Nest:
    """Give each result enough threads to read memory in whole sectors and to fill the machine."""
    depth, results = typical(step.size(step.summed)), typical(step.output.size)
    lanes = 1
    if step.summed:
        guide = max(step.inputs, key=lambda tensor: tensor.size)
        reads_along_sum = guide.size > 1 and guide.memory_order()[-1] in step.summed
        if reads_along_sum and may_split:
            lanes = power_below(min(WARP, max(depth // 4, 1)))
        elif may_split and depth >= 8 * WARP and 0 < (row := _short_row(guide, step)) < results:
            lanes = WARP // power_below(min(row, WARP))
        # Few results read in a row need no lanes: neighbouring parts continue the row.
        if reads_along_sum or not may_split or (results < WARP and depth < _LONG_SUM):
            lanes = max(lanes, power_below(min(WARP, depth, max(wanted_threads // results, 1))))
    # A thread takes a few batches of loads, and each step of an outer axis starts a new batch.
    least = lanes * (32 if len(step.summed) == 1 else 12)
    parts = min(wanted_threads // (results * lanes), depth // least) if may_split else 1
    return Nest(step, lanes, power_below(parts) if parts >= 4 else 1)


def _short_row(tensor: Access, step: Step) -> int:
    """The results that lie together before a summed mode, if they are too few to fill a line."""
    row = 1
    for mode in reversed(tensor.memory_order()):
        if mode in step.summed:
            return row if row * tensor.dtype.itemsize < _LINE_BYTES else 0
        row *= typical(step.extents[mode])
    return 0


def kernel_for(
    step: Step, inputs: Sequence[Access], length: int, *, wide: bool, chained: bool, groups: bool
) -> NestKernel:
    """The kernel for a table of this length."""
    arguments = Arguments.of(step).with_table(length * (8 if wide else 4))
    roles = tuple([role_of(tensor) for tensor in inputs])
    return NestKernel(roles, role_of(step.output), step.formula, arguments, wide, chained, groups)


def table_fits(step: Step, table_bytes: int) -> bool:
    return Arguments.of(step).table_at + table_bytes <= MOST_ARGUMENT_BYTES


def is_narrow(count: int) -> bool:
    """Whether 32 bits will do."""
    return assume_at_most(count, 2**30 - 1, _MARGIN)


def reaches_far(step: Step) -> bool:
    """Offsets count the parts of complex numbers."""
    spans = [sum([n * abs(stride) for n, stride in zip(x.shape, x.strides)]) for x in step.tensors]
    return not all(is_narrow(2 * span) for span in spans)
