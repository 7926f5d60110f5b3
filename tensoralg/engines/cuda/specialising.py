"""Kernels with constants for some members of a family. They add terms as its general ones do.

A kernel can leave the length of a batch open. Members that differ only there then share it.
"""

import itertools
import math
from collections.abc import Sequence
from dataclasses import replace

from tensoralg.engines.cuda.general import (
    FUSED_SIZES,
    LARGER_TILE_MARGIN,
    General,
    Specialised,
    checked,
)
from tensoralg.kernels.gpu.arguments import Schedule
from tensoralg.kernels.gpu.fused_schedules import fused_schedule
from tensoralg.kernels.gpu.general_schedules import depth_sides
from tensoralg.kernels.gpu.grids import outermost_modes
from tensoralg.kernels.gpu.hardware import Hardware
from tensoralg.kernels.gpu.product import ProductKernel
from tensoralg.kernels.gpu.product_schedules import product_like
from tensoralg.planning.sizes import for_member, is_fixed, typical
from tensoralg.planning.steps import Step

_SHORTEST_BATCH = 512  # for a shorter one, the best tile depends on the length


def batch_modes(step: Step) -> list[int]:
    """The long modes whose extents a kernel with constants can take at run time."""
    return [mode for mode in outermost_modes(step) if step.extents[mode] >= _SHORTEST_BATCH]


def constants_of(kernel: Specialised, step: Step) -> tuple[int, ...]:
    """The sizes of a family's step that members must agree in to share a kernel."""
    batches = batch_modes(step)
    sizes = [extent for mode, extent in step.extents.items() if mode not in batches]
    sizes += [stride for tensor in step.tensors for stride in tensor.strides]
    sizes += depth_sides(kernel, step) if isinstance(kernel, ProductKernel) else ()
    return tuple([size for size in sizes if not is_fixed(size)])


def for_one_member(
    kernel: Specialised, step: Step, numbers: Sequence[int], hardware: Hardware
) -> Specialised | None:
    """`kernel` is the typical member's, and `step` is its step for the whole family."""
    return _best_like(kernel, step, for_member(step, numbers), numbers, hardware)


def for_all_batches(
    kernel: Specialised, step: Step, numbers: Sequence[int], hardware: Hardware
) -> Schedule | None:
    """For the members that have this one's `constants_of`.

    It is made for a prime length, so it expects a short last tile and assumes no alignment.
    """
    member = for_member(step, numbers)
    lengths = {
        mode: _prime_from(typical(step.extents[mode]))
        for mode in batch_modes(step)
        if not is_fixed(step.extents[mode])
    }
    *inputs, output = (
        replace(x, shape=tuple(map(lengths.get, x.modes, x.shape))) for x in member.tensors
    )
    model = replace(member, inputs=tuple(inputs), output=output)
    best = _best_like(kernel, step, model, numbers, hardware)
    if best is None or any(best.tile[mode] >= length for mode, length in lengths.items()):
        return None
    blocks, table = replace(best, step=step).grid()
    return checked(
        General(replace(best.call(), blocks=blocks, table=table), best.describe()), hardware
    )


def _best_like(
    kernel: Specialised, step: Step, member: Step, numbers: Sequence[int], hardware: Hardware
) -> Specialised | None:
    if isinstance(kernel, ProductKernel):
        sides = for_member(depth_sides(kernel, step), numbers)
        found = product_like(kernel, member, sides, hardware)
        return None if found is None else found[0]
    choices = [
        (found[1] * (LARGER_TILE_MARGIN if number else 1), found[0])
        for number, sizes in enumerate(FUSED_SIZES[:2])
        if (found := fused_schedule(member, hardware, *sizes))
    ]
    return min(choices, key=lambda choice: choice[0])[1] if choices else None


def _prime_from(least: int) -> int:
    return next(
        n for n in itertools.count(least) if all(n % d for d in range(2, math.isqrt(n) + 1))
    )
