"""The routes that the planner may choose from on the CPU."""

from collections.abc import Iterator

import numpy as np

from tensoralg.engines.cpu import blas, numpy_einsum, ufuncs
from tensoralg.engines.cpu.routes import BYTES_PER_SECOND, CALL_SECONDS
from tensoralg.planning.paths import Rates
from tensoralg.planning.routing import Router, Task
from tensoralg.planning.steps import Step


class HostRouter(Router):
    def rates(self, dtype: np.dtype) -> Rates:
        elements = BYTES_PER_SECOND / dtype.itemsize
        return Rates(blas.multiply_adds_per_second(dtype), elements, 2 * CALL_SECONDS)

    def tasks(self, step: Step, engine: str) -> Iterator[Task]:
        if engine in ("auto", "blas"):
            yield from blas.tasks(self, step)
        if engine == "auto":
            yield from numpy_einsum.tasks(self, step)
            yield from ufuncs.tasks(step)
