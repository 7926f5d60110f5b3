"""The memory order that NumPy gives to the result of an einsum."""

from collections import defaultdict
from collections.abc import Sequence

from tensoralg.planning.expressions import Expression
from tensoralg.planning.steps import Access, Modes, dense_strides
from tensoralg.planning.subscripts import MAX_AXES


def numpy_order(expression: Expression, inputs: Sequence[Access], order: str) -> Modes:
    """The result's modes from slowest to fastest."""
    if order == "A":
        is_fortran = all(x.strides[::-1] == dense_strides(x.shape[::-1]) for x in inputs)
        order = "F" if is_fortran else "C"
    if order == "C" or len(expression.output) < 2:
        return expression.output
    if order == "F":
        return expression.output[::-1]
    return _order_by_strides(expression, inputs)


def _order_by_strides(expression: Expression, inputs: Sequence[Access]) -> Modes:
    """NumPy's iterator starts in C order and moves an axis inwards if all operands agree."""
    kept = set(expression.output)
    # With more modes NumPy has no answer, and the sort below is quadratic.
    summed = expression.summed() if len(expression.extents) <= MAX_AXES else ()
    strides: dict[int, dict[int, int]] = defaultdict(dict)
    for position, tensor in enumerate(inputs):
        for mode, stride in zip(tensor.modes, tensor.strides):
            if stride:
                strides[mode][position] = abs(stride)

    fastest_first: list[int] = []
    for mode in reversed((*expression.output, *summed)):
        own = strides[mode]
        place = len(fastest_first)
        for earlier in reversed(range(len(fastest_first))):
            other = strides[fastest_first[earlier]]
            votes = [own[position] < other[position] for position in own if position in other]
            if not all(votes):
                break
            if votes:
                place = earlier
        fastest_first.insert(place, mode)
    return tuple([mode for mode in reversed(fastest_first) if mode in kept])
