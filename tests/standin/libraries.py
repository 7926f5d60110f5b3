"""What cuTENSOR and cuBLAS have in common: data types, and scalars behind host pointers."""

import ctypes
import enum

import ml_dtypes
import numpy as np

from standin import memory
from standin.expressions import truncate_to_tf32
from standin.objects import Fault


def enumeration(name, members):
    """An IntEnum from text such as ``"A=1 B=2"``."""
    pairs = (member.split("=") for member in members.split())
    return enum.IntEnum(name, {key: int(value) for key, value in pairs})


CudaDataType = enumeration(
    "CudaDataType",
    """CUDA_R_32F=0 CUDA_R_64F=1 CUDA_R_16F=2 CUDA_R_8I=3 CUDA_C_32F=4 CUDA_C_64F=5 CUDA_R_8U=8
    CUDA_R_32I=10 CUDA_R_32U=12 CUDA_R_16BF=14 CUDA_R_64I=24 CUDA_R_64U=26""",
)
DTYPES = {
    code: np.dtype(kind)
    for code, kind in {0: "f4", 1: "f8", 2: "f2", 4: "c8", 5: "c16", 14: ml_dtypes.bfloat16}.items()
}


def scalar_dtype(dtype):
    return np.dtype(np.float32) if dtype.itemsize == 2 else dtype


def read_scalar(address, dtype):
    if not address or memory.pool.owner(address):
        raise Fault("a scalar must be in host memory")
    return np.frombuffer(ctypes.string_at(address, dtype.itemsize), dtype)[0]


def widened(array, tf32=False):
    """A copy in double precision, after the loss of bits that the compute type causes."""
    if tf32:
        array = truncate_to_tf32(array.flatten()).view(array.dtype).reshape(array.shape)
    return array.astype(complex if array.dtype.kind == "c" else float)


def require_apart(output, *inputs):
    if any(np.shares_memory(output, other) for other in inputs):
        raise Fault("an input overlaps the output")
