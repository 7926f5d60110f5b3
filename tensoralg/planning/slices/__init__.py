"""Cuts a problem into phases, and each phase into slices, so that it fits a memory budget."""

from tensoralg.planning.slices.phases import Budget, Phase
from tensoralg.planning.slices.schedules import Schedule, make_schedule
from tensoralg.planning.slices.windows import Slicing, Window, part_of

__all__ = ["Budget", "Phase", "Schedule", "Slicing", "Window", "make_schedule", "part_of"]
