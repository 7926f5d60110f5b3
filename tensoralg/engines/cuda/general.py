"""A family's stand-in for a kernel that has its extents compiled in: other code, the same bits."""

from collections.abc import Iterator
from dataclasses import dataclass

from tensoralg.kernels.gpu.arguments import MOST_ARGUMENT_BYTES, KernelCall, Schedule
from tensoralg.kernels.gpu.fitted import GeneralKernels
from tensoralg.kernels.gpu.fused import FusedKernel
from tensoralg.kernels.gpu.general_schedules import depth_sides, general_call
from tensoralg.kernels.gpu.hardware import Hardware
from tensoralg.kernels.gpu.product import ProductKernel
from tensoralg.kernels.gpu.serial import MOST_DEPTH, serial_call, serial_seconds, serial_steps
from tensoralg.planning.sizes import require_at_most
from tensoralg.planning.steps import Step

# Bytes of shared memory, and threads. The first is best on average; tuning tries them all.
FUSED_SIZES = ((20 * 1024, 128), (40 * 1024, 256), (20 * 1024, 256), (72 * 1024, 512))
LARGER_TILE_MARGIN = 1.2  # the times of the others are predicted less well
_MOST_TABLE_WORDS = MOST_ARGUMENT_BYTES // 8 - 64

Specialised = FusedKernel | ProductKernel


@dataclass(frozen=True)
class General:
    """A `Schedule` whose call is already made."""

    made: KernelCall
    name: str

    def call(self) -> KernelCall:
        return self.made

    def describe(self) -> str:
        return self.name


def general_seconds(kernel: Specialised, seconds: float, hardware: Hardware) -> float | None:
    """The time of the general kernels in its place, or None if they cannot take it."""
    step = kernel.step
    if (len(step.extents) + 1) * (len(step.tensors) + 3) > _MOST_TABLE_WORDS:
        return None
    if isinstance(kernel, ProductKernel):
        is_short = kernel.method == "split" and step.size(step.summed) <= GeneralKernels.SHORT_SUM
        return seconds * (
            GeneralKernels.SHORT_SPLIT_SLOWDOWN
            if is_short
            else GeneralKernels.PRODUCT_SLOWDOWNS[kernel.method]
        )
    steps = [each for each, _ in serial_steps(step)]
    if max([each.size(each.summed) for each in steps]) > MOST_DEPTH:
        return None
    return sum([serial_seconds(each, hardware) for each in steps])


def general_steps(
    kernel: Specialised, step: Step, hardware: Hardware
) -> Iterator[tuple[Step, tuple[int, ...], Schedule]]:
    """Each step, the tensors it reads, and its kernel. `step` is the kernel's, for a family."""
    if isinstance(kernel, ProductKernel):
        call = general_call(kernel, step, depth_sides(kernel, step), hardware)
        name = f"general tiled {kernel.method} product"
        yield step, tuple(range(len(step.inputs))), checked(General(call, name), hardware)
    else:
        for each, members in serial_steps(step):
            general = General(serial_call(each, hardware), "general form of a fused phase")
            yield each, members, checked(general, hardware)


def checked(general: General, hardware: Hardware) -> General:
    """Members for which the call is too large are planned alone."""
    call = general.made
    require_at_most(call.arguments.nbytes, MOST_ARGUMENT_BYTES)
    require_at_most(call.shared_bytes, hardware.shared_bytes)
    require_at_most(call.blocks, 2**31 - 1)
    return general
