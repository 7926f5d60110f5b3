"""Loads generated kernels onto a device and launches them with the least work on the host."""

import ctypes
import struct
import threading
from collections.abc import Sequence
from typing import Any

import cupy
import numpy as np

from tensoralg.caching import memoize
from tensoralg.engines.cuda import compiler
from tensoralg.engines.cuda.ownership import free_with
from tensoralg.engines.cuda.routes import Launch, RouteError, Target
from tensoralg.kernels.cuda import ENTRY
from tensoralg.kernels.formulas import SCALAR_BYTES, pack_scalars
from tensoralg.kernels.gpu.arguments import MOST_ARGUMENT_BYTES, KernelCall
from tensoralg.kernels.ir import KernelSpec

_MAX_DYNAMIC_SHARED_BYTES = 8  # a CUfunction_attribute
_SHARED_WITHOUT_ASKING = 48 * 1024
_ARGUMENTS_AT = 16


class _Module:
    def __init__(self, code: bytes, shared_bytes: int) -> None:
        driver = cupy.cuda.driver
        module = driver.moduleLoadData(code)
        free_with(self, driver.moduleUnload, module)
        self.function = driver.moduleGetFunction(module, ENTRY)
        if shared_bytes > _SHARED_WITHOUT_ASKING:
            driver.funcSetAttribute(self.function, _MAX_DYNAMIC_SHARED_BYTES, shared_bytes)


@memoize(1024)
def _module(spec: KernelSpec, shared_bytes: int, device: int, architecture: str) -> _Module:
    try:
        return _Module(compiler.machine_code(spec, architecture), shared_bytes)
    except cupy.cuda.driver.CUDADriverError as error:
        raise RouteError("generated", f"a kernel cannot be loaded: {error}") from error


class _Staging(threading.local):
    """Each thread's room for a launch's arguments, after the list of one pointer to them."""

    def __init__(self) -> None:
        runtime = cupy.cuda.runtime
        runtime.setDevice(runtime.getDevice())  # the driver needs a context on every thread
        memory = (ctypes.c_uint64 * ((_ARGUMENTS_AT + MOST_ARGUMENT_BYTES) // 8))()
        memory[0] = ctypes.addressof(memory) + _ARGUMENTS_AT
        self.room = memory, ctypes.addressof(memory)


_staging = _Staging()


def kernel_launch(call: KernelCall, dtype: np.dtype, target: Target) -> Launch:
    """`dtype` is that of the scalars."""
    _ = _staging.room
    shared_bytes, blocks, threads, table = call.shared_bytes, call.blocks, call.threads, call.table
    module = _module(
        call.spec, max(shared_bytes, _SHARED_WITHOUT_ASKING), target.device, target.architecture
    )
    arguments, count = call.arguments, call.arguments.scalars
    padding = arguments.scalars_at - 8 * arguments.addresses
    layout = f"{arguments.addresses}Q{padding}x{count * SCALAR_BYTES}s{len(table)}s"
    pack, launch_kernel = struct.Struct(layout).pack_into, cupy.cuda.driver.launchKernel

    def launch(
        addresses: Sequence[int], workspace: int, scalars: tuple[Any, ...], stream: int
    ) -> None:
        memory, pointers = _staging.room
        packed = pack_scalars(scalars[:count], dtype) if count else b""
        pack(memory, _ARGUMENTS_AT, *addresses, packed, table)
        launch_kernel(
            module.function, blocks, 1, 1, threads, 1, 1, shared_bytes, stream, pointers, 0
        )

    return launch
