"""What cotengra and quimb look for in a backend, besides einsum, tensordot and transpose.

They call these to keep a network's scale apart (``strip_exponent=True``) and to join slices.
Each one only passes the call on to the array's own library.
"""

import builtins
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from tensoralg.arrays.kinds import is_dlpack_array, is_symmray_array, is_tensor


def abs(value: Any) -> Any:
    return value.abs() if is_symmray_array(value) else builtins.abs(value)


def array(value: Any) -> Any:
    return value if hasattr(value, "shape") else np.array(value)


def max(value: Any) -> Any:
    return _library(value).max(value)


def log10(value: Any) -> Any:
    return _library(value).log10(value)


def stack(values: Sequence[Any], axis: int = 0) -> Any:
    return _library(values[0]).stack(values, axis=axis)


def _library(value: Any) -> Any:
    """NumPy's functions hand CuPy and Dask arrays to their own libraries."""
    if is_tensor(value):
        return sys.modules["torch"]
    has_namespace = is_dlpack_array(value) or is_symmray_array(value)
    return value.__array_namespace__() if has_namespace else np
