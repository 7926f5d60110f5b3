"""alpha, beta and scales. A plan depends on their types, and their values come with each call."""

from typing import Any

import numpy as np

from tensoralg.planning import dtypes
from tensoralg.planning.promotion import Kind

NUMBER_TYPES = frozenset(
    {bool, int, float, complex, *[np.dtype(code).type for code in "?bhilqBHILQefdgFDG"]}
)

Scales = tuple[tuple[Kind, ...], tuple[Any, ...]]


class Unknown:
    """Stands for a number of the type of `example` while `jit` traces a function."""

    example: Any


def kind_of(value: Any, left_out: int) -> Kind:
    if isinstance(value, Unknown):
        return type(value.example), False
    return type(value), value == left_out


def read_number(name: str, value: Any) -> Any:
    """`value` as one of NUMBER_TYPES, or as an `Unknown`."""
    if isinstance(value, np.ndarray) and value.ndim == 0:
        value = value[()]
    if type(value) in NUMBER_TYPES or isinstance(value, Unknown):
        return value
    if isinstance(value, np.generic) and dtypes.is_bfloat16(value.dtype):
        return float(value)
    for base in (int, float, complex):
        if isinstance(value, base):
            return base(value)  # type: ignore[arg-type]
    raise TypeError(
        f"{name} must be a Python or NumPy number, not {type(value).__name__}; "
        "give an array as one more operand"
    )


def read_scales(scales: Any, count: int) -> Scales:
    try:
        values = tuple(scales)
    except TypeError:
        raise TypeError(f"scales must have a number for each operand: {scales!r}") from None
    if len(values) != count:
        raise ValueError(f"there are {count} operands but {len(values)} scales")
    if NUMBER_TYPES.issuperset(map(type, values)):  # `kind_of`, without a call for each
        return tuple([(type(value), value == 1) for value in values]), values
    values = tuple([read_number("each scale", x) for x in values])
    return tuple([kind_of(value, 1) for value in values]), values
