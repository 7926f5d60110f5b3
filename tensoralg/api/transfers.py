"""Brings operands to the library that runs a call, and the result back to the caller's."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tensoralg.api.operands import is_device_array, library_of
from tensoralg.arrays.host import HOST, has_whole_strides
from tensoralg.arrays.protocols import Array, Library
from tensoralg.settings import Options


def run_converted(
    run: Callable[[Sequence[Array], Array | None], Array],
    library: Library,
    operands: Sequence[Any],
    out: Any,
) -> Any:
    """Run on the library's own arrays, and give the result back where the caller's are."""
    arrays = [library.convert(operand) for operand in operands]
    if out is None:
        result = run(arrays, None)
        if library is HOST or any(map(is_device_array, operands)):
            return result
        return result.get(order="A")[()]
    if is_device_array(out) or (library is HOST and has_whole_strides(out)):
        run(arrays, library.convert(out))
    else:
        result = run(arrays, library.convert(out))
        np.copyto(out, result if library is HOST else result.get())
    return out


def library_for(options: Options, operands: Sequence[Any], out: Any) -> Library:
    """Host arrays stay host arrays under `device` and `client`: the bound call moves them."""
    stays = not any(map(is_device_array, (*operands, out)))
    return library_of(operands, out, None if stays else options.device)
