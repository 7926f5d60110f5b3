"""The ``malloc`` and ``free`` of an allocator that keeps a block for a request of its size.

NumPy may free an array at any time, even as Python exits, so these are machine code. Their first
argument is the address of the words of `Recycler`. A kept block holds its size in its first word.
"""

from dataclasses import dataclass
from enum import IntEnum

from tensoralg.kernels.cpu.vectors import HostBuilder, argument
from tensoralg.kernels.ir import Kernel
from tensoralg.kernels.values import INT64, Value

Recycler = IntEnum("Recycler", "KEPT MALLOC FREE", start=0)
# glibc reuses smaller blocks by itself, and a larger one is too much to hold on to.
LEAST_BYTES, MOST_BYTES = 2**22, 2**28


@dataclass(frozen=True)
class Allocate:
    def build(self) -> Kernel:
        kernel, size = HostBuilder(), argument(1)
        recycler = kernel.parameters(INT64)
        block = kernel.atomic("swap", recycler, 0)
        with kernel.when(block.differs(0)), kernel.when(_size(kernel, block).differs(size)):
            _release(kernel, block, _size(kernel, block))
            kernel.assign(block, 0)
        with kernel.when(block.equals(0)):
            kernel.assign(block, kernel.call(kernel.load(recycler, Recycler.MALLOC), 0, size))
        kernel.intrinsic("give", block)
        return kernel.finished("allocate")


@dataclass(frozen=True)
class Free:
    def build(self) -> Kernel:
        kernel = HostBuilder()
        block, size = kernel.variable(argument(1)), kernel.variable(argument(2))
        with kernel.when(block.differs(0) & (size >= LEAST_BYTES) & (size <= MOST_BYTES)):
            kernel.store(kernel.at(block), 0, size)
            kernel.assign(block, kernel.atomic("swap", kernel.parameters(INT64), block))
            with kernel.when(block.differs(0)):
                kernel.assign(size, _size(kernel, block))
        with kernel.when(block.differs(0)):
            _release(kernel, block, size)
        return kernel.finished("free")


def _size(kernel: HostBuilder, block: Value) -> Value:
    return kernel.load(kernel.at(block), 0)


def _release(kernel: HostBuilder, block: Value, size: Value) -> None:
    kernel.call(kernel.load(kernel.parameters(INT64), Recycler.FREE), 0, block, size)
