"""Binds an einsum of block tensors: from their structures to a function of their buffers."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from tensoralg.arrays.protocols import Array
from tensoralg.blocks import copying
from tensoralg.blocks.buffers import Place
from tensoralg.blocks.pairs import Pair, Term, pair_of
from tensoralg.blocks.paths import steps_of
from tensoralg.blocks.routes import products_launch
from tensoralg.blocks.structures import (
    Axis,
    Structure,
    axis_from,
    held_bytes,
    joined,
    structure_from,
)
from tensoralg.caching import CALLS
from tensoralg.engines.grouped import Modes
from tensoralg.planning.dtypes import real_dtype
from tensoralg.planning.expressions import Expression
from tensoralg.planning.problems import build_problem
from tensoralg.planning.requests import EINSUM, Layout, Request
from tensoralg.settings import Options

_INT64 = np.dtype(np.int64)


class Form(NamedTuple):
    """What a request means for operands of some ranks and dtypes."""

    expression: Expression
    dtype: np.dtype  # of the result
    compute_dtype: np.dtype
    kept: tuple[Modes, ...]  # each operand's modes that others have too, or the output
    uses: tuple[tuple[tuple[int, int], ...], ...]  # the operands and axes that have each mode


@CALLS.memoize(lambda request, ranks, dtypes: 2000 + 500 * len(ranks))
def form_of(request: Request, ranks: tuple[int, ...], dtypes: tuple[np.dtype, ...]) -> Form:
    if request.operation != EINSUM or request.expects is not None:
        raise TypeError("block tensors work in einsum, tensordot, svd, qr and eigh")
    if request.options.client is not None:
        raise TypeError("client= takes no block tensors")
    layouts = [Layout.dense((1,) * rank, dtype) for rank, dtype in zip(ranks, dtypes)]
    problem = build_problem(request, layouts, None)
    expression, compute = problem.expression, problem.step.formula.dtype
    if compute.kind == "O":
        raise TypeError("block tensors hold numbers, not objects")
    owners = Counter(mode for x in (*expression.inputs, expression.output) for mode in set(x))
    kept = [[m for m in dict.fromkeys(modes) if owners[m] > 1] for modes in expression.inputs]
    uses: list[list[tuple[int, int]]] = [[] for _ in expression.labels]
    for position, modes in enumerate(expression.inputs):
        for axis, mode in enumerate(modes):
            uses[mode].append((position, axis))
    # Narrower integers wrap as int64 does, once its higher bits are dropped.
    compute = _INT64 if compute.kind in "biu" else compute
    dtype = problem.step.output.dtype.newbyteorder("=")
    return Form(expression, dtype, compute, tuple(map(tuple, kept)), tuple(map(tuple, uses)))


def axes_of_modes(form: Form, structures: Sequence[Structure | None]) -> list[Axis | None]:
    """Each mode's keys in all operands. Those that are None have no say."""
    found: list[Axis | None] = []
    for label, uses in zip(form.expression.labels, form.uses):
        axes = [own.axes[axis] for n, axis in uses if (own := structures[n]) is not None]
        if len(axes) > 1 and axes.count(axes[0]) < len(axes):
            names = [f"operand {n}" for n, _ in uses if structures[n] is not None]
            axes = [joined(f"label {label!r}", list(zip(names, axes)))]
        found.append(axes[0] if axes else None)
    return found


class Program:
    """Functions of flat arrays. Values are numbered: the operands, and then each result in turn."""

    def __init__(
        self,
        request: Request,
        structures: Sequence[Structure],
        dtypes: Sequence[np.dtype],
        place: Place,
    ) -> None:
        self._form = form = form_of(
            request, tuple([len(x.axes) for x in structures]), tuple(dtypes)
        )
        self._place, self._options, self._count = place, request.options, len(structures)
        self._steps: list[tuple[Callable[..., Array], tuple[int, ...]]] = []
        self._sizes = [0] * len(structures)  # the bytes of each value that is our own
        self.nbytes, self.dtype = 1000, form.dtype
        self._held = [*structures]
        axes, expression = axes_of_modes(form, structures), form.expression
        terms, values = [], []
        for value, (structure, modes) in enumerate(zip(structures, expression.inputs)):
            term = Term(structure.on(tuple([axes[mode] for mode in modes])), modes)  # type: ignore[misc]
            wanted = expression.output if len(structures) == 1 else form.kept[value]
            term, value, dtype = self._prepared(term, value, dtypes[value], wanted)
            terms.append(term)
            values.append(value)
        if len(terms) > 1:
            for (first, second), pair in steps_of(terms, expression.output, request.strategy):
                value = self._multiplied(pair, values[first], values[second])
                values.append(value)
                term = pair.result
        self.structure = term.structure
        self.nbytes += held_bytes([*self._held, term.structure])
        del self._held
        self._cast(value, term, dtype, form.dtype)
        self._check_memory()
        self.run = self._runner()

    def _add(self, function: Callable[..., Array], nbytes: int, *sources: int) -> int:
        self._steps.append((function, sources))
        self._sizes.append(nbytes)
        return len(self._sizes) - 1

    def _cast(self, value: int, term: Term, given: np.dtype, wanted: np.dtype) -> int:
        if given == wanted:
            return value
        return self._add(lambda x: x.astype(wanted), term.structure.size * wanted.itemsize, value)

    def _prepared(
        self, term: Term, value: int, dtype: np.dtype, wanted: Modes
    ) -> tuple[Term, int, np.dtype]:
        """An operand with the wanted modes, in the compute type unless it is only rearranged."""
        form, once = self._form, tuple(dict.fromkeys(term.modes))
        is_summed = len(wanted) < len(once)
        if (once if is_summed else wanted) != term.modes:
            term, way = copying.permuted(term, once if is_summed else wanted)
            function, nbytes = way.bound(dtype, self._place, self._options.threads)
            self.nbytes += nbytes
            value = self._add(function, way.size * dtype.itemsize, value)
        if self._count == 1 and not is_summed:
            return term, value, dtype
        if dtype != form.compute_dtype:
            if not np.can_cast(dtype, form.dtype):
                value, dtype = self._cast(value, term, dtype, form.dtype), form.dtype
            value = self._cast(value, term, dtype, form.compute_dtype)
        if is_summed:
            term, value = self._summed(term, value, wanted)
        return term, value, form.compute_dtype

    def _summed(self, term: Term, value: int, output: Modes) -> tuple[Term, int]:
        """As a product with 1. Complex numbers go as two real ones, so infinities stay whole."""
        dtype, (structure, modes) = self._form.compute_dtype, term
        table, part, real = structure.pattern.table, len(self._form.uses), real_dtype(dtype)
        one = Term(structure_from(np.zeros((1, 0), np.int64), ()), ())
        pair = pair_of(term, one, output)
        result = pair.result
        if real != dtype:
            table = np.column_stack([table, np.zeros(len(table), np.int64)])
            parts = structure_from(table, (*structure.axes, axis_from({0: 2})))
            pair = pair_of(Term(parts, (*modes, part)), one, (*output, part))
        engine = self._options.engine
        options = replace(self._options, engine=engine if engine == "generated" else "auto")
        multiply, xp = self._multiplier(pair, real, options), self._place.xp

        def total(x: Array) -> Array:
            return multiply(x.view(real), xp.ones(1, real)).view(dtype)

        return result, self._add(total, result.structure.size * dtype.itemsize, value)

    def _multiplied(self, pair: Pair, first: int, second: int) -> int:
        dtype = self._form.compute_dtype
        multiply = self._multiplier(pair, dtype, self._options)
        return self._add(multiply, pair.result.structure.size * dtype.itemsize, first, second)

    def _multiplier(self, pair: Pair, dtype: np.dtype, options: Options) -> Callable[..., Array]:
        run, nbytes = products_launch(pair, dtype, self._place, options)
        self.nbytes += 1000 + nbytes + pair.nbytes
        self._held += [term.structure for term in pair[:3]]
        empty = self._place.allocator(pair.result.structure.size, dtype)

        def multiply(a: Array, b: Array) -> Array:
            run(a, b, out := empty())
            return out

        if self._form.dtype.kind == "b":  # a count of true terms must not grow until it wraps
            return lambda a, b: (multiply(a, b) != 0).astype(dtype)
        return multiply

    def _check_memory(self) -> None:
        limit, alive, peak = self._options.memory_limit, 0, 0
        if limit is not None:
            for (_, sources), nbytes in zip(self._steps[:-1], self._sizes[self._count :]):
                peak = max(peak, alive + nbytes)
                alive += nbytes - sum([self._sizes[source] for source in sources])
            if peak > limit:
                raise MemoryError(
                    f"the intermediates need {peak:,} bytes but memory_limit is {limit:,}, "
                    "and block tensors are not sliced"
                )

    def _runner(self) -> Callable[..., Array]:
        steps = self._steps
        if len(steps) == 1 and len(steps[0][1]) == self._count:
            return steps[0][0]

        def run(*operands: Array) -> Array:
            """Each value has one reader, which lets go of it."""
            values = dict(enumerate(operands))
            for number, (function, sources) in enumerate(steps, len(operands)):
                values[number] = function(*map(values.pop, sources))
            return values.popitem()[1]

        return run
