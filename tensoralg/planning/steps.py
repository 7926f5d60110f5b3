"""The one kind of work that engines run.

    out = post(alpha * REDUCE(COMBINE(scale_i * unary_i(x_i))) + beta * out_unary(out))

Contractions, reductions, permutations and elementwise operations are all steps. Modes that the
output lacks are reduced. alpha, beta and the scales arrive with each call as a tuple of scalars,
and a step only holds their positions in that tuple, so new values need no new plan.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from math import prod
from typing import Any, cast

import numpy as np

from tensoralg.planning import dtypes
from tensoralg.planning.graphs import Graph

FULL_ALIGNMENT = 256
VECTOR_ALIGNMENT = 16  # GPU routes tell apart no alignments between this and the full one

Modes = tuple[int, ...]

# A chain of elementwise work on two or more terms. An operation is ("term", position), ("scalar",
# position), a unary operator, or one of "add", "mul", "div", "pow", "max" and "min".
Pointwise = Graph[str | tuple[str, int]]

Place = tuple[tuple[int, int], ...]  # some modes, each with an index


@dataclass(frozen=True)
class Unrolled(Pointwise):
    """All the work on the small tensors at one point of a batch, written out.

    A term is one element of an input, and there is an output for each element of the result. One
    more operation, "fma", adds the product of its last two sources to its first.
    """

    batch: Modes
    loop: int | None  # a short mode for which the formula repeats. The result may lack it.
    reads: tuple[tuple[int, Place], ...]  # the input and the place of each term
    writes: tuple[Place, ...]  # of each output


@dataclass(frozen=True, slots=True)
class Access:
    """How a step sees one tensor: an axis for each mode, and no axis of extent 1.

    On an output, `unary` is out_unary and `scale` is beta. An output without a scale is not read.
    """

    modes: Modes
    shape: tuple[int, ...]
    strides: tuple[int, ...]  # in elements; may be zero or negative
    dtype: np.dtype
    alignment: int = FULL_ALIGNMENT  # a power of two that divides the first element's address
    unary: str | None = None
    scale: int | None = None

    @staticmethod
    def dense(modes: Iterable[int], extents: Mapping[int, int], dtype: np.dtype) -> "Access":
        """A gapless tensor whose last mode varies fastest."""
        modes = tuple(modes)
        shape = tuple([extents[mode] for mode in modes])
        return Access(modes, shape, dense_strides(shape), dtype)

    @property
    def size(self) -> int:
        return prod(self.shape)

    @property
    def nbytes(self) -> int:
        return prod(self.shape) * self.dtype.itemsize

    @property
    def is_dense(self) -> bool:
        return self.strides == dense_strides(self.shape)

    @property
    def is_plain(self) -> bool:
        """Whether the elements are used as they are stored."""
        return self.unary is None and self.scale is None

    def stride(self, mode: int | None) -> int:
        """Zero for a mode that the tensor lacks."""
        return self.strides[self.modes.index(mode)] if mode in self.modes else 0

    def offset(self, place: Place) -> int:
        return sum([self.stride(mode) * index for mode, index in place])

    def lies_as(self, other: "Access") -> bool:
        """Whether each element is where the other tensor's would be, from the same address."""
        modes = (*self.modes, *other.modes)
        return self.dtype == other.dtype and all(self.stride(m) == other.stride(m) for m in modes)

    def memory_order(self) -> Modes:
        """The modes from slowest to fastest."""
        ranked = sorted(zip(self.strides, self.modes), key=lambda pair: -abs(pair[0]))
        return tuple([mode for _, mode in ranked])

    def over(self, modes: Modes) -> "Access":
        """The same tensor with only these modes, in this order."""
        shape = tuple([self.shape[self.modes.index(mode)] for mode in modes])
        strides = tuple(map(self.stride, modes))
        return Access(modes, shape, strides, self.dtype, self.alignment, self.unary, self.scale)


@dataclass(frozen=True, slots=True)
class Formula:
    """The arithmetic of a step, which is all done in `dtype`."""

    dtype: np.dtype
    combine: str | Pointwise = "mul"  # or "add", "max", "min"; one term is left as it is
    reduce: str = "add"  # or "mul", "max", "min", "logaddexp"
    alpha: int | None = None
    post: str | None = None

    @property
    def is_sum_product(self) -> bool:
        return self.combine == "mul" and self.reduce == "add"

    @property
    def commutes(self) -> bool:
        """Whether the terms may be combined in any order and grouping."""
        return isinstance(self.combine, str)

    @property
    def operations(self) -> list[str | tuple[str, int]]:
        """Those that combine the terms."""
        combine = self.combine
        return [combine] if isinstance(combine, str) else [x.operation for x in combine.nodes]

    def unfinished(self) -> "Formula":
        """The formula of an intermediate, to which alpha and post do not apply."""
        return Formula(self.dtype, self.combine, self.reduce)


@dataclass(frozen=True)
class Step:
    """Every output mode is in some input. With no inputs at all, the reduction is empty.

    With three or more inputs, `path` may give an order in which a route can contract them pair by
    pair: inputs count from 0, and each pair's result takes the next number.
    """

    inputs: tuple[Access, ...]
    output: Access
    formula: Formula
    path: tuple[tuple[int, int], ...] = ()

    @property
    def tensors(self) -> tuple[Access, ...]:
        return (*self.inputs, self.output)

    @cached_property
    def extents(self) -> dict[int, int]:
        return {m: n for tensor in self.tensors for m, n in zip(tensor.modes, tensor.shape)}

    @cached_property
    def summed(self) -> Modes:
        kept = set(self.output.modes)
        return tuple([mode for mode in self.extents if mode not in kept])

    @cached_property
    def points(self) -> int:
        """The iterations of one loop nest over all modes."""
        return prod(self.extents.values())

    @cached_property
    def nbytes(self) -> int:
        """The least memory traffic."""
        reread = self.output.nbytes if self.output.scale is not None else 0
        return sum(tensor.nbytes for tensor in self.tensors) + reread

    @property
    def is_plain(self) -> bool:
        """Whether this is a bare einsum, with no operator or scalar."""
        formula = self.formula
        return (
            formula.is_sum_product
            and formula.alpha is None
            and formula.post is None
            and all(tensor.is_plain for tensor in self.tensors)
        )

    @property
    def kind(self) -> str:
        if not self.inputs:
            return "fill"
        if isinstance(self.formula.combine, Unrolled):
            return "unrolled"
        if len(self.inputs) == 1:
            return "reduce" if self.summed else "permute"
        return "contract" if self.summed else "elementwise"

    def size(self, modes: Iterable[int]) -> int:
        extents = self.extents
        return prod([extents[mode] for mode in modes])

    def dense(self, modes: Iterable[int], dtype: np.dtype | None = None) -> Access:
        """A gapless tensor over some of this step's modes, by default of the compute type."""
        return Access.dense(modes, self.extents, self.formula.dtype if dtype is None else dtype)

    def aligned(self, alignments: Sequence[int]) -> "Step":
        """For arrays at such addresses: the inputs', and then the output's if it is given."""
        if not self.inputs:  # operands with an extent of zero are not read
            return self
        tensors = list(self.tensors)
        for position, (tensor, alignment) in enumerate(zip(tensors, alignments)):
            if alignment < tensor.dtype.itemsize:
                raise ValueError(f"a GPU array of {tensor.dtype} must be aligned to its item size")
            tensors[position] = replace(tensor, alignment=min(alignment, tensor.alignment))
        return replace(self, inputs=tuple(tensors[:-1]), output=tensors[-1])

    @cached_property
    def simplified(self) -> "Step":
        """The same work on the fewest modes, numbered from 0, for routes that take addresses.

        Modes that lie next to each other in the same way in every tensor become one. Equal
        work then gives equal steps, whatever its labels were.
        """
        tensors = (self.output, *sorted(self.inputs, key=lambda tensor: -tensor.size))
        order = dict.fromkeys([mode for tensor in tensors for mode in tensor.memory_order()])
        runs = contiguous_runs(order, tensors, self.extents)
        axes = [(number, run[-1], self.size(run)) for number, run in enumerate(runs)]

        def merge(x: Access) -> Access:
            strides = dict(zip(x.modes, x.strides))
            own = [(number, size, strides[mode]) for number, mode, size in axes if mode in strides]
            modes, shape, kept = zip(*own) if own else ((), (), ())
            return Access(modes, shape, kept, x.dtype, x.alignment, x.unary, x.scale)

        return Step(tuple(map(merge, self.inputs)), merge(self.output), self.formula, self.path)

    @property
    def rounds(self) -> int:
        """Those of an `Unrolled` formula's loop."""
        loop = cast(Unrolled, self.formula.combine).loop
        return 1 if loop is None else self.extents[loop]

    def with_batch_joined(self) -> tuple["Step", Modes]:
        """For an `Unrolled` formula: the step on its fewest batch modes, and those in order."""
        batch = cast(Unrolled, self.formula.combine).batch
        order = [mode for mode in self.output.memory_order() if mode in batch]
        runs = contiguous_runs(order, self.tensors, self.extents)
        joined = {run[-1]: self.size(run) for run in runs}

        def join(x: Access) -> Access:
            x = x.over(tuple([mode for mode in x.modes if mode in joined or mode not in batch]))
            return replace(x, shape=tuple(map(joined.get, x.modes, x.shape)))

        step = replace(self, inputs=tuple(map(join, self.inputs)), output=join(self.output))
        return step, tuple(joined)


def role_of(tensor: Any) -> Access:
    """All that a kernel depends on, if it takes extents and strides at run time."""
    return Access((), (), (), tensor.dtype, unary=tensor.unary, scale=tensor.scale)


def alignment_of(address: int) -> int:
    """Routes only tell apart a few alignments, so a moving view needs few plans."""
    if address % FULL_ALIGNMENT == 0:
        return FULL_ALIGNMENT
    return min(address & -address, VECTOR_ALIGNMENT)


def dense_strides(shape: Sequence[int]) -> tuple[int, ...]:
    """Strides in elements of a C-ordered array.

    >>> dense_strides((2, 3, 4))
    (12, 4, 1)
    """
    strides, stride = [], 1
    for extent in reversed(shape):
        strides.append(stride)
        stride *= extent
    return tuple(reversed(strides))


def reach(shape: Sequence[int], strides: Sequence[int], itemsize: int = 1) -> tuple[int, int]:
    """Where a tensor's memory starts and ends, measured from its first element.

    >>> reach((2, 3), (-10, 1))
    (-10, 3)
    """
    spans = [(extent - 1) * stride for extent, stride in zip(shape, strides)]
    return sum(min(span, 0) for span in spans), sum(max(span, 0) for span in spans) + itemsize


def contiguous_runs(
    modes: Iterable[int], tensors: Sequence[Access], extents: Mapping[int, int]
) -> list[Modes]:
    """Cut `modes`, slowest first, into runs that each of `tensors` can treat as one axis."""
    runs: list[Modes] = []
    tables = [dict(zip(tensor.modes, tensor.strides)) for tensor in tensors]
    joining: list[int | None] | None = None  # the strides of the last mode, where it is present
    for mode in modes:
        strides = [table.get(mode) for table in tables]
        if joining == [stride and stride * extents[mode] for stride in strides]:
            runs[-1] += (mode,)
        else:
            runs.append((mode,))
        joining = strides
    return runs


def pair_steps(step: Step) -> list[tuple[tuple[int, ...], frozenset[int], frozenset[int]]]:
    """Each operation along a step's path, as (tensor numbers, modes looped over, modes kept)."""
    groups: Sequence[tuple[int, ...]] = step.path or [tuple(range(len(step.inputs)))]
    alive = {number: frozenset(tensor.modes) for number, tensor in enumerate(step.inputs)}
    operations = []
    for number, group in enumerate(groups, start=len(step.inputs)):
        looped = frozenset().union(*[alive.pop(member) for member in group])
        alive[number] = looped & frozenset(step.output.modes).union(*alive.values())
        operations.append((group, looped, alive[number]))
    return operations


def scalar_count(step: Step) -> int:
    """How many of the call's scalars the step takes."""
    positions = [step.formula.alpha, *[tensor.scale for tensor in step.tensors]]
    positions += [x[1] for x in step.formula.operations if type(x) is tuple and x[0] == "scalar"]
    return max((position + 1 for position in positions if position is not None), default=0)


def flops(step: Step) -> int:
    """Real operations along the step's path. A complex multiply-add counts eight."""
    per_product = 6 if step.formula.dtype.kind == "c" else 1
    per_sum = 2 if dtypes.real_products(step.formula.dtype) > 1 else 1
    if isinstance(how := step.formula.combine, Unrolled):
        each: dict[Any, int] = {"add": per_sum, "mul": per_product, "fma": per_sum + per_product}
        count = step.size(how.batch) * step.rounds
        return count * sum([each.get(x, 0) for x in step.formula.operations])
    return sum(
        step.size(looped) * (max(len(group) - 1, 0) * per_product + (looped != kept) * per_sum)
        for group, looped, kept in pair_steps(step)
    )
