"""Compiles a program's kernels, prepares its routes, and places its intermediates."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, cast

from tensoralg.engines.binders import Deferred
from tensoralg.engines.cuda import compiler
from tensoralg.engines.cuda.programs import SMALL_BYTES, UNSHARED_BYTES, LoadedProgram, Wiring
from tensoralg.engines.cuda.routes import DeviceRoute, Target, kernels_of
from tensoralg.kernels.gpu.hardware import Hardware
from tensoralg.planning.programs import Lifetime, Program, place
from tensoralg.planning.rounding import round_up
from tensoralg.planning.sizes import is_fixed, typical
from tensoralg.planning.steps import FULL_ALIGNMENT

if TYPE_CHECKING:
    from tensoralg.planning.functions.programs import FunctionProgram


def load(program: Program, device: int, hardware: Hardware, is_lean: bool = False) -> Deferred:
    """Makes a `LoadedProgram`."""
    limit, step = program.problem.request.options.memory_limit, program.problem.step
    room = 0 if is_lean else None if limit is None else max(limit - typical(program.peak_bytes), 0)
    if limit is not None and not is_fixed(program.peak_bytes):
        room = limit // 2  # which is what any member leaves
    target = Target(device, hardware, room)
    compile_ahead([program], target)
    routes = [cast(DeviceRoute, instruction.route) for instruction in program.instructions]
    prepared = [route.prepare(x.step, target) for route, x in zip(routes, program.instructions)]
    lifetimes, count = program.lifetimes(range(len(prepared))), program.operand_count
    offsets, nbytes = placed(lifetimes, is_roomy=room is None)
    slots = [
        (*[slot + (slot >= count) for slot in instruction.sources], count + 1 + number)
        for number, instruction in enumerate(program.instructions)
    ]
    slots[-1:] = [(*own[:-1], count) for own in slots[-1:]]
    alignments = [x.alignment for x in step.inputs] or [1] * count
    shape, axes = program.result_axes()
    wiring = Wiring(
        device,
        [*alignments, step.output.alignment if step.inputs else 1],
        slots,
        program.output.dtype,
        axes,
        program.seconds,
        sum([route.gain for route in routes]),
        is_lean,
        room is None,
    )
    sizes = tuple([lifetime.nbytes for lifetime in lifetimes])
    block = (tuple(offsets), sizes, nbytes)
    return Deferred(LoadedProgram, wiring, tuple(prepared), *block, shape, constants_of(routes))


def constants_of(routes: Sequence[DeviceRoute]) -> tuple[int, ...]:
    return tuple(dict.fromkeys([size for route in routes for size in route.constants]))


def compile_ahead(programs: "Sequence[Program | FunctionProgram]", target: Target) -> None:
    """Side by side, where preparing the routes would compile one kernel after another."""
    compiler.compile_together(kernels_of(programs, target), target.hardware.architecture)


def placed(lifetimes: Sequence[Lifetime], is_roomy: bool) -> tuple[list[int], int]:
    starts: dict[int, int] = {}
    unshared = 0
    for number in sorted(range(len(lifetimes)), key=lambda number: lifetimes[number].nbytes):
        nbytes = round_up(lifetimes[number].nbytes, FULL_ALIGNMENT)
        if not (is_roomy and nbytes <= SMALL_BYTES and unshared + nbytes <= UNSHARED_BYTES):
            break
        starts[number] = unshared
        unshared += nbytes
    others = [number for number in range(len(lifetimes)) if number not in starts]
    offsets, total = place([lifetimes[number] for number in others])
    starts |= {number: unshared + offset for number, offset in zip(others, offsets)}
    return [starts[number] for number in range(len(lifetimes))], unshared + total
