"""A step's formula inside a kernel. Every kernel gets its arithmetic from here."""

import functools
from collections.abc import Callable, Sequence

from tensoralg.kernels import numbers, unary
from tensoralg.kernels.ir import Builder
from tensoralg.kernels.numbers import Elements, Number
from tensoralg.kernels.scalars import SCALAR_BYTES
from tensoralg.kernels.values import Operand, Value, as_value, call, constant, select
from tensoralg.planning.operators import identity
from tensoralg.planning.steps import Access, Formula, Pointwise


class Arithmetic:
    """Emits one formula. Its packed scalars start `scalars_at` bytes into the parameters."""

    def __init__(self, kernel: Builder, formula: Formula, scalars_at: int) -> None:
        self.kernel = kernel
        self.formula = formula
        self.dtype = formula.dtype
        self._scalars_at = scalars_at

    def term(self, tensor: Access, stored: Number) -> Number:
        """``scale * unary(stored)`` in the compute type."""
        # The absolute value of a complex number is taken before its imaginary part is dropped.
        stays_complex = tensor.unary is not None and len(stored) > numbers.parts(self.dtype)
        value = stored if stays_complex else numbers.convert(stored, self.dtype)
        value = numbers.convert(unary.apply(self.kernel, tensor.unary, value), self.dtype)
        return numbers.hold(self.kernel, self._scaled(tensor.scale, value), "term")

    def combine(self, terms: Sequence[Number]) -> Number:
        how, kernel = self.formula.combine, self.kernel
        if isinstance(how, str) or len(terms) == 1:
            return functools.reduce(functools.partial(numbers.binary, kernel, str(how)), terms)
        return self.evaluate(how, terms.__getitem__, terms[0][0].type.lanes)[0]

    def evaluate(self, how: Pointwise, term: Callable[[int], Number], lanes: int) -> list[Number]:
        """The formula's outputs. `term` is asked for each term where the formula needs it."""
        kernel, like = self.kernel, numbers.number(0, self.dtype, lanes)

        def apply(operation: str | tuple[str, int], values: list[Number]) -> Number:
            if isinstance(operation, tuple):
                kind, position = operation
                return term(position) if kind == "term" else self._scalar(position, like)
            if len(values) == 1:
                return unary.apply(kernel, operation, values[0])
            if operation == "pow":
                return unary.power(kernel, *values)
            if operation == "fma":
                return numbers.multiply_add(kernel, *values)
            return numbers.binary(kernel, operation, *values)

        return how.evaluate((), lambda *node: numbers.hold(kernel, apply(*node)))

    def reduce(self, left: Number, right: Number) -> Number:
        if self.formula.reduce == "logaddexp" and len(left) == 2:
            return _joined_log_sums(self.kernel, left, right)
        return numbers.binary(self.kernel, self.formula.reduce, left, right)

    def identity(self, lanes: int = 1) -> Number:
        return numbers.number(identity(self.formula.reduce, self.dtype), self.dtype, lanes)

    def new_total(self, lanes: int = 1) -> Number:
        """Variables that hold an empty reduction."""
        return tuple(self.kernel.variable(part) for part in self.identity(lanes))

    def new_running_total(self, lanes: int) -> Number:
        """As `new_total`, in the form that is quickest to add to. `settled` gives its value.

        A log-sum-exp is kept as its largest term and the sum of the others' exponentials relative
        to that one. Each further term then costs one exponential and no logarithm.
        """
        total = self.new_total(lanes)
        if self.formula.reduce != "logaddexp":
            return total
        return (*total, self.kernel.variable(constant(0, total[0].type)))

    def settled(self, total: Number) -> Number:
        if self.formula.reduce != "logaddexp":
            return total
        largest, others = numbers.hold(self.kernel, total)
        return numbers.hold(self.kernel, (largest + call("log1p", others),))

    def with_terms(self, total: Number, terms: Sequence[Number]) -> Number:
        """``REDUCE(total, COMBINE(terms))``."""
        if self.formula.is_sum_product and len(terms) > 1:
            return numbers.multiply_add(self.kernel, total, self.combine(terms[:-1]), terms[-1])
        return self.reduce(total, self.combine(terms))

    def accumulate(self, total: Number, terms: Sequence[Number]) -> None:
        self.update(total, self.with_terms(total, terms))

    def update(self, variables: Number, value: Number) -> None:
        numbers.update(self.kernel, variables, value)

    def finish(self, output: Access, total: Number, old: Number | None) -> Number:
        """What to store, given the output's old value if the step has a beta."""
        value = self._scaled(self.formula.alpha, total)
        if old is not None:
            value = numbers.binary(self.kernel, "add", value, self.term(output, old))
        return numbers.convert(unary.apply(self.kernel, self.formula.post, value), output.dtype)

    def write_result(
        self,
        output: Access,
        target: Elements,
        offset: Operand,
        total: Number,
        valid: Value | None = None,
    ) -> None:
        old = None if output.scale is None else target.read(offset, total[0].type.lanes, valid)
        target.write(offset, self.finish(output, total, old), valid)

    def _scaled(self, position: int | None, value: Number) -> Number:
        if position is None:
            return value
        return numbers.binary(self.kernel, "mul", self._scalar(position, value), value)

    def _scalar(self, position: int, like: Number) -> Number:
        stored = self.kernel.parameters(numbers.stored_type(self.dtype))
        offset = (self._scalars_at + position * SCALAR_BYTES) // self.dtype.itemsize
        scalar = Elements(self.kernel, stored, self.dtype).read(offset)
        return tuple(as_value(part, like[0].type) for part in scalar)


def _joined_log_sums(kernel: Builder, total: Number, other: Number) -> Number:
    """`total` is a running one. `other` is that too, or a single term."""
    (largest, ours), (top, *theirs) = numbers.hold(kernel, total), numbers.hold(kernel, other)
    is_new = kernel.let(top > largest, "is_new")
    gap = select(top.equals(largest), 0.0, -call("fabs", top - largest))  # infinities are equal too
    ratio = kernel.let(call("exp", gap), "ratio")
    rest = theirs[0] if theirs else constant(0, top.type)
    kept, scaled = select(is_new, rest, ours), select(is_new, ours, rest) + 1
    return select(is_new, top, largest), call("fma", scaled, ratio, kept)
