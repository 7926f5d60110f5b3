"""Decides which library a call's arrays belong to."""

import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from tensoralg.arrays.host import HOST
from tensoralg.arrays.protocols import Library

_SCALARS = (bool, int, float, complex, np.generic)
_GPU_PACKAGES = ("cupy", "nvmath")


def is_device_array(value: Any) -> bool:
    cupy = sys.modules.get("cupy")
    if cupy is not None and isinstance(value, cupy.ndarray):
        return True
    return hasattr(type(value), "__cuda_array_interface__")


def has_own_dispatch(value: Any) -> bool:
    """Whether NumPy would hand the call to this operand, as for units or sparse arrays."""
    handler = getattr(type(value), "__array_function__", np.ndarray.__array_function__)
    return handler is not np.ndarray.__array_function__ and not is_device_array(value)


def library_of(operands: Sequence[Any], out: Any, device: str | None) -> Library:
    """Scalars go with any library. Host and device arrays only mix if `device` is given."""
    named = {f"operand {position}": operand for position, operand in enumerate(operands)}
    if out is not None:
        if not isinstance(out, np.ndarray) and not is_device_array(out):
            raise TypeError(f"out must be an array, not {type(out).__name__}")
        named["out"] = out
    on_gpu = [name for name, value in named.items() if is_device_array(value)]
    if device is None and not on_gpu:
        return HOST
    for name, value in named.items():
        if device is None and not is_device_array(value) and not isinstance(value, _SCALARS):
            raise TypeError(
                f"{on_gpu[0]} is on the GPU but {name} is on the host; "
                "move one of them, or pass device='cuda'"
            )
    return gpu_library()


def gpu_library() -> Library:
    require_gpu_packages()
    from tensoralg.arrays.cupy import CUPY

    return CUPY


def require_gpu_packages() -> None:
    for name in _GPU_PACKAGES:
        try:
            __import__(name)
        except ImportError as error:
            raise ImportError(
                f"GPU arrays need {name}. Install it with: pip install 'tensoralg[cuda13]' "
                "(or 'tensoralg[cuda12]' for a CUDA 12 driver)"
            ) from error
