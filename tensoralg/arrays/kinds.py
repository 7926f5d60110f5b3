"""Tells which library an operand belongs to, without importing any."""

import sys
from collections.abc import Callable, Iterable, Sequence, Sized
from contextlib import AbstractContextManager, nullcontext
from typing import Any, ClassVar

import numpy as np

from tensoralg.arrays.host import HOST
from tensoralg.arrays.protocols import Library
from tensoralg.planning.subscripts import split_arguments

TORCH_MARK = "__torch_dispatch__"  # an attribute that only tensors have
_SCALARS = (bool, int, float, complex, np.generic)
_GPU_PACKAGES = ("cupy", "nvmath")
_DLPACK_CUDA_DEVICES = (2, 13)  # device memory and managed memory


class Wrapper:
    """The base of `Tensor`, for the code that `Tensor` itself is built on."""

    __slots__ = ()
    array: Any
    wrap: ClassVar[Callable[[Any], Any]]


class Blocked:
    """The base of `BlockTensor`, for the layers below it."""

    __slots__ = ()


class Placeholder:
    """The base of what stands for an array while `jit` traces a function."""

    __slots__ = ()


def unwrapped(value: Any) -> Any:
    return value.array if isinstance(value, Wrapper) else value


def split_call(arguments: Sequence[Any]) -> tuple[Any, Sequence[Any]]:
    """The subscripts and operands. As in PyTorch, tensors may come together in one list.

    torch.compile traces this, so it does not look at sys.modules.
    """
    if len(arguments) == 2 and isinstance(arguments[0], str):
        only = arguments[1]
        is_list = type(only) in (list, tuple) and len(only) > 0
        if is_list and (hasattr(only[0], TORCH_MARK) or hasattr(only[-1], TORCH_MARK)):
            return arguments[0], tuple(only)
    return split_arguments(arguments)


def is_device_array(value: Any) -> bool:
    if _is_instance(value, "cupy", "ndarray"):
        return True
    if is_tensor(value):
        return value.is_cuda
    if _is_instance(value, "jax.core", "Tracer"):
        return False
    if _is_instance(value, "jax", "Array"):
        return next(iter(value.devices())).platform == "gpu"
    if is_dlpack_array(value):
        return value.__dlpack_device__()[0] in _DLPACK_CUDA_DEVICES
    return hasattr(type(value), "__cuda_array_interface__")


def is_plain(kind: type) -> bool:
    """Subclasses, such as masked arrays and matrices, have rules of their own."""
    if kind is np.ndarray or kind is getattr(sys.modules.get("cupy"), "ndarray", None):
        return True
    return kind.__base__ is Placeholder


def is_tensor(value: Any) -> bool:
    return _is_instance(value, "torch", "Tensor")


def is_dlpack_array(value: Any) -> bool:
    """Whether this is another library's array, to be borrowed and answered in kind."""
    if isinstance(value, np.ndarray | np.generic) or _is_instance(value, "cupy", "ndarray"):
        return False
    return hasattr(type(value), "__dlpack_device__") or _is_instance(value, "jax.core", "Tracer")


def has_own_dispatch(value: Any) -> bool:
    """Whether the call is handed to this operand, as NumPy does for units or sparse arrays."""
    handler = getattr(type(value), "__array_function__", np.ndarray.__array_function__)
    return not (
        handler is np.ndarray.__array_function__
        or _is_instance(value, "cupy", "ndarray")
        or is_dask_array(value)
    )


def refuse_opaque(name: str, value: Any) -> None:
    """Raise for an array that NumPy would take for a single object, such as a sparse one."""
    if isinstance(value, np.ndarray | np.generic) or hasattr(value, "__array__"):
        return
    if is_dlpack_array(value) or is_device_array(value) or has_own_dispatch(value):
        return
    shape = getattr(value, "shape", ())
    if isinstance(shape, Sized) and len(shape) and np.asarray(value).ndim == 0:
        raise TypeError(
            f"{name} is a {type_name(value)}, which NumPy cannot read as an array; "
            "make it dense, or use its own library"
        )


def refuse_unreadable(name: str, value: Any) -> None:
    """For callers that cannot hand the call to an operand's own library."""
    if has_own_dispatch(value):
        raise TypeError(
            f"{name} is a {type_name(value)}, which has its own __array_function__; "
            "only einsum and tensordot take such arrays"
        )
    refuse_opaque(name, value)


def type_name(value: Any) -> str:
    kind = type(value)
    return f"{kind.__name__} from {kind.__module__.partition('.')[0]}"


def is_symmray_array(value: Any) -> bool:
    return _is_instance(value, "symmray.common", "SymmrayCommon")


def is_dask_array(value: Any) -> bool:
    return _is_instance(value, "dask.array", "Array")


def numpy_dtype(dtype: Any) -> np.dtype:
    """`dtype` may be PyTorch's."""
    if type(dtype).__module__ != "torch":
        return np.dtype(dtype)
    from tensoralg.arrays import pytorch

    return pytorch.numpy_dtype(dtype)


def library_of(operands: Sequence[Any], out: Any, device: str | None) -> Library:
    """Scalars go with any library. Host and device arrays only mix if `device` is given."""
    if any(map(is_tensor, operands)):
        from tensoralg.arrays.pytorch import TORCH_HOST, torch_cuda

        devices = [x.get_device() for x in operands if is_tensor(x) and x.is_cuda]
        return torch_cuda(devices[0]) if devices else TORCH_HOST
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


def making_temporaries(values: Iterable[Any]) -> AbstractContextManager[None]:
    """A block whose CuPy arrays go on these values' GPU, and outlive any graph in capture.

    PyTorch needs none: its allocator knows of graphs, and each allocation names its device.
    """
    for value in values:
        if _is_instance(value, "cupy", "ndarray") and value.size:
            from tensoralg.arrays.cupy import CUPY

            return CUPY.beside(value)
    return nullcontext()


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
    try:
        sys.modules["cupy"].cuda.runtime.getDevice()
    except RuntimeError as error:
        raise RuntimeError(f"no GPU can be used ({error}); see `tensoralg info`") from error


def _is_instance(value: Any, module: str, name: str) -> bool:
    """A library that is not loaded can have made no array, so none is imported to find out."""
    return isinstance(value, getattr(sys.modules.get(module), name, ()))
