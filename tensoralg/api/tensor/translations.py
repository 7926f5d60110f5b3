"""NumPy's products as labels. Each function takes shapes, and gives None where NumPy raises."""

from collections.abc import Sequence
from typing import Any

from numpy.lib.array_utils import normalize_axis_tuple

Shape = tuple[int, ...]
Labels = tuple[Sequence[Sequence[Any]], Sequence[Any]]  # those of the operands and of the result


def matmul(a: Shape, b: Shape) -> Labels | None:
    if not a or not b or a[-1] != b[-min(len(b), 2)]:
        return None
    rows, columns = ["row"] * (len(a) > 1), ["column"] * (len(b) > 1)
    return [[..., *rows, "inner"], [..., "inner", *columns]], [..., *rows, *columns]


def dot(a: Shape, b: Shape) -> Labels | None:
    return _summing_last_axis(a, b, -min(len(b), 2))


def inner(a: Shape, b: Shape) -> Labels | None:
    return _summing_last_axis(a, b, -1)


def outer(a: Shape, b: Shape) -> Labels:
    labels = range(len(a) + len(b))
    return [labels[: len(a)], labels[len(a) :]], labels


def vdot(a: Shape, b: Shape) -> Labels | None:
    return ([range(len(a))] * 2, []) if a == b else None


def kron(a: Shape, b: Shape) -> Labels:
    """The axes of the two alternate, counted from the right."""
    left, right = range(-2 * len(a), 0, 2), range(1 - 2 * len(b), 0, 2)
    return [left, right], sorted([*left, *right])


def chain(*shapes: Shape) -> Labels | None:
    """``multi_dot``: matrices, except that either end may be a vector."""
    terms = [[position, position + 1] for position in range(len(shapes))]
    if len(shapes[0]) == 1:
        del terms[0][0]
    if len(shapes[-1]) == 1:
        del terms[-1][1]
    if any(len(term) != len(shape) for term, shape in zip(terms, shapes)):
        return None
    if any(left[-1] != right[0] for left, right in zip(shapes, shapes[1:])):  # noqa: RUF007
        return None
    return terms, [*terms[0][:-1], *terms[-1][1:]]


def reduction(shape: Shape, axis: Any) -> Labels:
    axes = range(len(shape))
    reduced = axes if axis is None else normalize_axis_tuple(axis, len(shape))
    return [axes], [each for each in axes if each not in reduced]


def _summing_last_axis(a: Shape, b: Shape, axis_of_b: int) -> Labels | None:
    if not a or not b:
        return outer(a, b)
    if a[-1] != b[axis_of_b]:
        return None
    left, right = map(list, outer(a, b)[0])
    right[axis_of_b] = left[-1]
    return [left, right], [label for label in left + right if label != left[-1]]
