"""Cuts a problem into phases, and each phase into slices, so that it fits a memory budget."""

from tensoralg.planning.slices.phases import Budget, Phase
from tensoralg.planning.slices.schedules import Schedule, make_schedule, path_within
from tensoralg.planning.slices.windows import Kind, Slicing, Window, part_of

__all__ = [
    "Budget",
    "Kind",
    "Phase",
    "Schedule",
    "Slicing",
    "Window",
    "make_schedule",
    "part_of",
    "path_within",
]
