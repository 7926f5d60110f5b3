"""What the kernels for an `Unrolled` formula share on both devices."""

from collections.abc import Callable, Sequence
from typing import Protocol, cast

from tensoralg.kernels.formulas import Arithmetic
from tensoralg.kernels.numbers import Number
from tensoralg.kernels.values import INT64, Value, constant
from tensoralg.planning.steps import Access, Place, Unrolled


class Record(Protocol):
    """A tensor's elements at one point of the batch, or at one point in each lane."""

    def read(self, place: Place) -> Number: ...

    def write(self, values: dict[Place, Number]) -> None: ...


def at_each_point(
    arithmetic: Arithmetic,
    tensors: Sequence[Access],
    rounds: int,
    lanes: int,
    record: Callable[[int, Value], Record],
) -> None:
    """`record` takes a tensor's number, and the index along the formula's loop of `rounds`."""
    how = cast(Unrolled, arithmetic.formula.combine)
    first, last = constant(0, INT64), len(tensors) - 1
    is_reduced = how.loop is not None and how.loop not in tensors[-1].modes
    totals = [arithmetic.new_total(lanes) for _ in how.writes if is_reduced]
    with arithmetic.kernel.loop(rounds, first, unroll=1, hint="round") as index:
        inputs = [record(number, index) for number in range(last)]

        def term(position: int) -> Number:
            number, place = how.reads[position]
            return arithmetic.term(tensors[number], inputs[number].read(place))

        results = arithmetic.evaluate(how, term, lanes)
        for total, result in zip(totals, results):
            arithmetic.accumulate(total, [result])
        if not is_reduced:
            record(last, index).write(dict(zip(how.writes, results)))
    if is_reduced:
        record(last, first).write(dict(zip(how.writes, totals)))
