"""What a CPU route offers to the executor."""

from collections.abc import Sequence
from typing import Protocol

from tensoralg.engines.cpu.recipes import Array, Recipe
from tensoralg.planning.routing import Route

# Round figures for one Zen 5 core, from ``benchmarks/cpu_routes.py``.
BYTES_PER_SECOND = 7e10  # read and written by NumPy, in order and within the caches
CALL_SECONDS = 5e-7  # for a call of NumPy on tiny arrays


class CompileError(RuntimeError):
    """A generated kernel could not be compiled or loaded."""


class NumPyRoute(Route, Protocol):
    def write(self, recipe: Recipe, inputs: Sequence[Array], target: Array | None) -> Array:
        """Add the lines that run the step. With no target, they make a dense result."""
