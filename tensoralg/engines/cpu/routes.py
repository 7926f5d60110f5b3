"""What a CPU route offers to the executor."""

from collections.abc import Callable, Sequence
from typing import Any, Protocol

import numpy as np

from tensoralg.planning.routing import Route

# (inputs, output, scalars). Each array has the axes and strides of its `Access` in the step.
Launch = Callable[[Sequence[np.ndarray], np.ndarray, tuple[Any, ...]], object]

# Round figures for one x86 core, from timing numpy.copyto and numpy.matmul.
BYTES_PER_SECOND = 1.5e10
CALL_SECONDS = 1e-6


class HostRoute(Route, Protocol):
    def launcher(self) -> Launch: ...
