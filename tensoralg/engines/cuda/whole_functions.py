"""Loads all the steps of a traced function as one program, which then replays as one graph."""

from collections.abc import Sequence
from typing import Any, cast

import numpy as np

from tensoralg.engines.binders import Deferred
from tensoralg.engines.cuda.loading import compile_ahead, constants_of, placed
from tensoralg.engines.cuda.programs import Copy, LoadedProgram, Span, Wiring
from tensoralg.engines.cuda.routes import LAUNCH_SECONDS, DeviceRoute, Prepared, Target
from tensoralg.kernels.gpu.hardware import Hardware
from tensoralg.planning.functions.programs import FunctionProgram, resolved
from tensoralg.planning.rounding import round_up
from tensoralg.planning.sizes import typical
from tensoralg.planning.steps import FULL_ALIGNMENT

_MOST_COPIED_BYTES = 2**26


def load(program: FunctionProgram, device: int, hardware: Hardware) -> Deferred:
    limit, launches = program.options.memory_limit, program.instructions
    target = Target(device, hardware, None if limit is None else limit // 4)
    compile_ahead([program], target)
    routes = [cast(DeviceRoute, launch.route) for launch in launches]
    prepared = [
        Deferred(_with_scalars, route.prepare(x.step, target), x.scalars)
        for route, x in zip(routes, launches)
    ]
    offsets, nbytes = placed(program.lifetimes(), is_roomy=limit is None)
    copies, nbytes = _copies(program, nbytes, hardware) if limit is None else ((), nbytes)
    slots = {
        place: n for n, place in enumerate(dict.fromkeys(p for x in launches for p in x.places))
    }
    wiring = Wiring(
        device,
        program.alignments,
        [[slots[place] for place in launch.places] for launch in launches],
        np.dtype(bool),  # the caller allocates the results
        (),
        program.seconds,
        sum([route.gain for route in routes]),
        is_lean=True,
        is_roomy=limit is None,
    )
    sizes = (tuple(offsets), tuple(program.sizes), nbytes, (), constants_of(routes))
    return Deferred(LoadedFunction, tuple(slots), copies, wiring, tuple(prepared), *sizes)


def _copies(
    program: FunctionProgram, start: int, hardware: Hardware
) -> tuple[tuple[Copy, ...], int]:
    """Room for a copy of each given array, if copying them takes less than a graph saves."""
    spans, count = cast(Sequence[int], program.spans), len(program.instructions)
    if None in spans or (total := sum(map(typical, spans))) > _MOST_COPIED_BYTES:
        return (), start
    copying = len(spans) * LAUNCH_SECONDS + 2 * total / hardware.bytes_per_second
    if 2 * copying > count * LAUNCH_SECONDS:
        return (), start
    written, copies = {launch.places[-1][0] for launch in program.instructions}, []
    for array, nbytes in enumerate(spans):
        copies.append((start, nbytes, array < program.inputs, array in written))
        start = start + round_up(nbytes, FULL_ALIGNMENT)
    return tuple(copies), start


def _with_scalars(prepared: Prepared, scalars: tuple[Any, ...]) -> Prepared:
    launch, nbytes = prepared
    if not scalars:
        return prepared
    return lambda at, room, numbers, stream: launch(
        at, room, resolved(scalars, numbers), stream
    ), nbytes


class LoadedFunction(LoadedProgram):
    """A slot is a place in an array, and any array may be read and written many times."""

    __slots__ = ("_places", "copies")

    def __init__(
        self, places: Sequence[tuple[int, int]], copies: Sequence[Copy], *arguments: Any
    ) -> None:
        super().__init__(*arguments)
        self._places, self.copies = places, copies

    def addresses(self, given: Sequence[int], block: int) -> Sequence[int]:
        arrays = super().addresses(given, block)
        return [arrays[array] + offset for array, offset in self._places]

    def slot_spans(self) -> Sequence[Span]:
        arrays = super().slot_spans()
        return [arrays[array] for array, _ in self._places]
