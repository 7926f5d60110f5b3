"""Runs a program on NumPy arrays."""

from collections.abc import Callable, Sequence
from typing import Any, cast

import numpy as np

from tensoralg.arrays.host import HOST
from tensoralg.engines.cpu.router import HostRouter
from tensoralg.engines.cpu.routes import HostRoute
from tensoralg.planning.problems import Problem
from tensoralg.planning.programs import make_program
from tensoralg.planning.requests import Layout
from tensoralg.planning.steps import Access


class HostExecutor:
    def __init__(self, problem: Problem, layouts: Sequence[Layout], out: Layout | None) -> None:
        self.program = program = make_program(problem, HostRouter(problem.request.options))
        self._viewers = [
            (position, viewer)
            for position, (layout, tensor) in enumerate(zip(layouts, problem.step.inputs))
            if (viewer := _viewer(layout, tensor)) is not None
        ]
        self._steps = [
            (cast(HostRoute, each.route).launcher(), each.sources, each.step.output)
            for each in program.instructions
        ]
        self._shape, self._axes = program.result_axes()
        self._output = program.output
        self._out_viewer = None if out is None else _viewer(out, program.output)

    def run(self, operands: Sequence[np.ndarray], out: Any, scalars: tuple[Any, ...]) -> Any:
        if out is None:
            dense = np.empty(self._shape, self._output.dtype)
            result, target = dense.transpose(self._axes), dense.reshape(self._output.shape)
        else:
            result, target = out, out if self._out_viewer is None else self._out_viewer(out)
        slots: list[Any] = list(operands)
        for position, viewer in self._viewers:
            slots[position] = viewer(slots[position])
        remaining = len(self._steps)
        for launch, sources, output in self._steps:
            remaining -= 1
            slots.append(np.empty(output.shape, output.dtype) if remaining else target)
            launch([slots[slot] for slot in sources], slots[-1], scalars)
            for slot in sources:
                slots[slot] = None
        return result if self._shape or out is not None else result[()]


def _viewer(layout: Layout, tensor: Access) -> Callable[[np.ndarray], np.ndarray] | None:
    """None if the array already has the tensor's axes."""
    strides = tuple([stride * tensor.dtype.itemsize for stride in tensor.strides])
    wanted = Layout(tensor.shape, strides, tensor.dtype)
    return None if wanted == layout else HOST.viewer(layout, wanted)
