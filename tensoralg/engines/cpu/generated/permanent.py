"""Code and memory that are never freed, since they may still be in use when Python exits."""

import ctypes
from typing import Any

from tensoralg.engines.cpu import processor
from tensoralg.engines.cpu.generated.compiler import compiled, stored
from tensoralg.kernels.cpu.words import LINE_BYTES


def python_function(name: str, result: Any, *arguments: Any) -> Any:
    """A function of Python's stable C interface, which is the same on every system."""
    return ctypes.PYFUNCTYPE(result, *arguments)((name, ctypes.pythonapi))


def address_of(function: Any) -> int:
    return ctypes.cast(function, ctypes.c_void_p).value or 0


def permanent_code(name: str, level: int = 0) -> int:
    """For a function of the runtime. Its writer is only imported if the code is not on disk."""
    try:
        function = stored(f"{name}()", processor.FAMILY, level)
    except LookupError:
        from tensoralg.kernels.cpu import runtime, tables, vectors

        writer = getattr(tables if name == "Expand" else runtime, name)
        function = compiled(writer(), vectors.UNITS[processor.FAMILY or "avx2"], level)
    python_function("Py_IncRef", None, ctypes.py_object)(function)
    return function.address


def permanent_words(count: int) -> Any:
    """Zeros, at the start of a cache line."""
    size = ctypes.c_size_t
    start = python_function("PyMem_RawCalloc", size, size, size)(8 * count + LINE_BYTES, 1)
    if not start:
        raise MemoryError
    return (ctypes.c_int64 * count).from_address(start + -start % LINE_BYTES)
