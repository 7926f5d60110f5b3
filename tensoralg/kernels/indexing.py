"""Index arithmetic that every kernel needs."""

from collections.abc import Iterable, Sequence

from tensoralg.kernels.ir import Builder
from tensoralg.kernels.values import INT32, INT64, Type, Value, constant


def digits(kernel: Builder, index: Value, extents: Sequence[int | Value]) -> list[Value]:
    """`index` in a mixed radix, fastest digit first. The last digit takes all that is left."""
    found = []
    for extent in extents[:-1]:
        found.append(kernel.let(index % extent, "digit"))
        index = kernel.let(index // extent, "rest")
    return [*found, index] if extents else []


def offset(indices: Iterable[Value], strides: Iterable[int], of_type: Type = INT32) -> Value:
    total = constant(0, of_type)
    for index, stride in zip(indices, strides):
        moving, fixed = index.plus_constant()
        total = total + moving.to(of_type) * stride + fixed * stride
    return total


def offset_type(extents: Iterable[int], strides: Iterable[int]) -> Type:
    """The narrowest type for offsets within these extents, counted in parts of numbers."""
    return INT32 if sum(n * abs(stride) for n, stride in zip(extents, strides)) < 2**29 else INT64
