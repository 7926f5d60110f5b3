"""Refuses work that would never end. Broadcast views can ask for it with no memory at all."""

import math
from collections import defaultdict

from tensoralg.planning.programs import Program
from tensoralg.planning.steps import Step

MOST_DAYS = 100  # as predicted for one device
MOST_LOOP_BITS = 70
_MOST_RESULT_BITS = 512
_MOST_WORKERS = 1000


def check_result_size(step: Step) -> None:
    """A plan may describe a result that no machine holds, as long as its costs fit a float."""
    if step.output.size > 2**_MOST_RESULT_BITS:
        raise ValueError(f"the result would have more than 2**{_MOST_RESULT_BITS} elements")


def check_loops(step: Step) -> None:
    """A test that needs no search for a path.

    In any set of modes, some step of every path loops over one mode and all its neighbours. So
    modes with a small neighbourhood are peeled off, and any that remain prove a huge loop nest.
    """
    if step.points <= 2**MOST_LOOP_BITS:
        return
    bits = {mode: math.log2(extent) for mode, extent in step.extents.items()}
    neighbours: dict[int, set[int]] = defaultdict(set)
    for tensor in step.inputs:
        for mode in tensor.modes:
            neighbours[mode].update(tensor.modes)
    weights = {mode: sum([bits[x] for x in near]) for mode, near in neighbours.items()}
    heavy = {mode: weight for mode, weight in weights.items() if weight > MOST_LOOP_BITS}
    peeled = [mode for mode in weights if mode not in heavy]
    while peeled and heavy:
        mode = peeled.pop()
        for other in heavy.keys() & neighbours[mode]:
            heavy[other] -= bits[mode]
            if heavy[other] <= MOST_LOOP_BITS:
                del heavy[other]
                peeled.append(other)
    if heavy:
        raise ValueError(
            f"in any order of contraction, a step has more than 2**{MOST_LOOP_BITS} terms"
        )


def check_duration(program: Program) -> None:
    workers = 1 if program.problem.request.options.client is None else _MOST_WORKERS
    days = program.seconds / 86_400
    if days > MOST_DAYS * workers:
        raise ValueError(
            f"this call would take about {days:.3g} days on one device, "
            f"and the limit is {MOST_DAYS * workers:,}"
        )
