"""Numbers among the operands of ``elementwise``.

Each becomes the scale of an array that holds 1, so a new value is neither a new plan nor a copy
to the GPU, and it promotes dtypes as a number in a NumPy expression does.
"""

import sys
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tensoralg.api.primitives.factors import NUMBER_TYPES, Scales
from tensoralg.api.primitives.requests import read_unary
from tensoralg.arrays.kinds import is_tensor, unwrapped
from tensoralg.caching import once
from tensoralg.planning import dtypes
from tensoralg.planning.promotion import ABSENT


def with_constants_as_scales(
    operands: Sequence[Any], unary: Any, scales: Scales, permute: Callable[..., Any]
) -> tuple[Sequence[Any], Any, Scales]:
    count = len(operands)
    positions = [i for i in range(count) if type(operands[i]) in NUMBER_TYPES]
    if len(positions) == count:  # a NumPy scalar then serves as the array
        scalars = [i for i in positions if isinstance(operands[i], np.generic)]
        positions = [i for i in positions if i != scalars[0]] if scalars else []
    if not positions:
        return operands, unary, scales
    arrays = list(operands)
    one = _one_beside(next(x for i, x in enumerate(operands) if i not in positions))
    kinds, values = list(scales[0] or (ABSENT,) * count), list(scales[1] or (1,) * count)
    if unary is not None:
        unary = list(read_unary(unary, count))
    for position in positions:
        value = operands[position]
        if unary is not None and unary[position] is not None:
            mapped = permute("->", value, unary=unary[position], engine="auto", device=None)
            value = mapped if isinstance(value, np.generic) else mapped.item()
            unary[position] = None
        if kinds[position] != ABSENT:
            value = values[position] * value
        arrays[position], kinds[position], values[position] = one, (type(value), False), value
    return arrays, unary, (tuple(kinds), tuple(values))


def _one_beside(array: Any) -> Any:
    """A 1 on the array's device, of a dtype that adds nothing to the array's own."""
    array = unwrapped(array)
    if type(array) is np.ndarray:
        return _one(array.dtype, None)
    cupy = sys.modules.get("cupy")
    if cupy is not None and isinstance(array, cupy.ndarray):
        from tensoralg.arrays.cupy import CUPY

        one = _one(array.dtype, array.data.device_id)
        CUPY.keep_for_graph([one])  # the cache may drop it
        return one
    return array.real.new_ones(()) if is_tensor(array) else np.True_


@once
def _one(dtype: np.dtype, device: int | None) -> Any:
    one = np.ones((), dtypes.real_dtype(dtype))
    if device is None:
        return one
    import cupy

    # Any stream may read it later, so the copy has to finish. On a stream of its own, that does
    # not wait for the caller's work.
    with cupy.cuda.Device(device), cupy.cuda.Stream(non_blocking=True) as stream:
        on_device = cupy.asarray(one)
        stream.synchronize()
    return on_device
