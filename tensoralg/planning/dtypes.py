"""What the planner needs to know about element types."""

import numpy as np

FLOAT32 = np.dtype("float32")
FLOAT64 = np.dtype("float64")
COMPLEX64 = np.dtype("complex64")
COMPLEX128 = np.dtype("complex128")
BLAS_DTYPES = frozenset({FLOAT32, FLOAT64, COMPLEX64, COMPLEX128})


def is_bfloat16(dtype: np.dtype) -> bool:
    """bfloat16 comes from ml_dtypes, which is loaded only if the user has such an array."""
    return dtype.type.__name__ == "bfloat16"


def is_half(dtype: np.dtype) -> bool:
    return dtype.char == "e" or is_bfloat16(dtype)


def is_number(dtype: np.dtype) -> bool:
    return dtype.kind in "biufc" or is_bfloat16(dtype)


def is_machine_number(dtype: np.dtype) -> bool:
    """Whether generated kernels can read it: no objects, long doubles or swapped bytes."""
    return is_number(dtype) and dtype.isnative and dtype.char not in "gG"


def compute_dtype(dtype: np.dtype) -> np.dtype:
    """The type of the arithmetic and the intermediates behind a result of this type."""
    return FLOAT32 if is_half(dtype) else dtype.newbyteorder("=")


def chosen_compute_dtype(dtype: np.dtype, chosen: np.dtype | None, called: str) -> np.dtype:
    """As `compute_dtype`, under the option of that name. An error puts `called` before `dtype`."""
    if chosen is None:
        return compute_dtype(dtype)
    chosen = compute_dtype(chosen)
    if dtype.kind == "c" and chosen.kind == "f":
        return np.promote_types(chosen, np.complex64)
    if not is_number(chosen) or not np.can_cast(compute_dtype(dtype), chosen, "same_kind"):
        raise TypeError(f"compute_dtype {chosen} cannot hold values of {called} {dtype}")
    return chosen


def real_dtype(dtype: np.dtype) -> np.dtype:
    """The type of each part of a complex number. Other types are their own."""
    return np.dtype(dtype.char.lower()) if dtype.kind == "c" else dtype


def real_products(dtype: np.dtype) -> int:
    """Real multiplications in one product."""
    return 4 if dtype.kind == "c" else 1
