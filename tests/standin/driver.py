"""``cupy.cuda.driver``. A module's machine code is a token that stands for a loop description."""

import ctypes
import itertools
from dataclasses import dataclass

from standin import interpreter, runtime
from standin.objects import calls, current, find, register, release, require_device
from tensoralg.kernels import cuda, ir

EXPORTS = """CUDADriverError moduleLoadData moduleGetFunction moduleUnload funcSetAttribute
    launchKernel CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
    CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT"""

CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES = 8
CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT = 9
MOST_PARAMETER_BYTES = 32764

kernels = {}
_images = {}
_serial_numbers = itertools.count()


class CUDADriverError(RuntimeError):
    def __init__(self, status, text=""):
        super().__init__(f"CUDA driver error {status}: {text}")
        self.status = status


def _require(condition, text):
    if not condition:
        raise CUDADriverError(1, text)


def machine_code(spec, architecture):
    calls["compile"] += 1
    if spec not in kernels:
        kernel = spec.build()
        cuda.source(kernel)  # refuses what a GPU thread cannot do
        _require(0 < kernel.parameter_bytes <= MOST_PARAMETER_BYTES, "too many parameters")
        _require(kernel.threads <= 1024, "too many threads")
        kernels[spec] = kernel
    token = b"stand-in kernel %d" % next(_serial_numbers)
    _images[token] = kernels[spec]
    return token


@dataclass
class _Module:
    kernel: ir.Kernel
    device: int
    shared_limit: int = 48 * 1024


def moduleLoadData(image):
    if image not in _images:
        raise CUDADriverError(200, "the stand-in runs only kernels from a loop description")
    return register("module", _Module(_images[image], current.device))


def moduleGetFunction(module, funcname):
    find("module", module)
    if funcname != "tensoralg_kernel":
        raise CUDADriverError(500, "named symbol not found")
    return module + 8


def moduleUnload(module):
    release("module", module)


def funcSetAttribute(f, attribute, value):
    module = find("module", f - 8)
    if attribute == CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES:
        _require(value <= 227 * 1024, "more shared memory than the device has")
        module.shared_limit = value


def launchKernel(f, gx, gy, gz, bx, by, bz, shared_mem_bytes, stream, kernel_params, extra):
    module = find("module", f - 8)
    kernel = module.kernel
    require_device(module.device, "the kernel")
    _require(0 < gx < 2**31 and gy == gz == by == bz == 1, f"invalid grid {gx, gy, gz}")
    _require(0 < bx <= kernel.threads, f"{bx} threads, with a launch bound of {kernel.threads}")
    _require(shared_mem_bytes <= module.shared_limit, "more shared memory than the kernel may use")
    address = ctypes.c_void_p.from_address(kernel_params).value
    parameters = ctypes.string_at(address, kernel.parameter_bytes)
    calls["launch"] += 1

    def run():
        find("module", f - 8)
        interpreter.run(kernel, gx, bx, shared_mem_bytes, parameters)

    runtime.submit(stream, run)
