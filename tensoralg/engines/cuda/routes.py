"""What a GPU route offers to the executor."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from tensoralg.engines.binders import Deferred
from tensoralg.kernels.gpu.hardware import Hardware
from tensoralg.planning import dtypes
from tensoralg.planning.routing import Route
from tensoralg.planning.steps import Step

if TYPE_CHECKING:
    from tensoralg.kernels.ir import KernelSpec

# (addresses of the inputs and then the output, address of the workspace, scalars, stream)
Launch = Callable[[Sequence[int], int, tuple[Any, ...], int], None]

LAUNCH_SECONDS = 3e-6  # the shortest time between two kernels, measured on an H100

_DATA_TYPES = {"f": 0, "d": 1, "e": 2, "F": 4, "D": 5}  # CUDA's cudaDataType, by NumPy's code
_BFLOAT16 = 14


Prepared = tuple[Launch, int]  # with the bytes of its workspace


class Target(NamedTuple):
    """Where a route is to run."""

    device: int
    hardware: Hardware
    most_workspace: int | None  # bytes, or None for as much as a route prefers


class DeviceRoute(Route):
    gain: float = 0  # the seconds that a kernel with the extents compiled in would save
    constants: tuple[int, ...] = ()  # the sizes that it needs, if the length of a batch stays open

    @abstractmethod
    def prepare(self, step: Step, target: Target) -> Deferred:
        """Makes a `Prepared`, or raises RouteError if the route turns out not to work here."""

    def kernels(self, step: Step, target: Target) -> Sequence["KernelSpec"]:
        """Those that `prepare` will compile."""
        return ()


def kernels_of(programs: Sequence[Any], target: Target) -> list["KernelSpec"]:
    return [
        spec
        for program in programs
        for instruction in program.instructions
        for spec in instruction.route.kernels(instruction.step, target)
    ]


def data_type(dtype: np.dtype) -> int | None:
    """The code by which NVIDIA's libraries know a floating type."""
    return _BFLOAT16 if dtypes.is_bfloat16(dtype) else _DATA_TYPES.get(dtype.char)


def dtype_of(code: int) -> np.dtype:
    return next(np.dtype(char) for char, known in _DATA_TYPES.items() if known == code)


def scalar_addresses(
    dtype: np.dtype, fixed: Sequence[int], positions: Sequence[int | None]
) -> Callable[[tuple[Any, ...]], tuple[object, int, int]]:
    """A function from a call's scalars to alpha and beta in host memory: (owner, both addresses).

    Each is the scalar at its position, or else the fixed number.
    """

    def place(scalars: tuple[Any, ...]) -> tuple[object, int, int]:
        pair = np.array(
            [x if at is None else scalars[at] for x, at in zip(fixed, positions)], dtype
        )
        address = pair.ctypes.data
        return pair, address, address + dtype.itemsize

    if any(position is not None for position in positions):
        return place
    constant = place(())
    return lambda scalars: constant
