"""Launches kernels whose parameters are all 64-bit words."""

from collections.abc import Callable, Sequence

import cupy
import numpy as np

from tensoralg.caching import KERNELS
from tensoralg.engines.cuda.device import hardware_of
from tensoralg.engines.cuda.launcher import Launcher
from tensoralg.engines.cuda.routes import Target
from tensoralg.kernels.gpu.arguments import Arguments
from tensoralg.kernels.ir import KernelSpec


@KERNELS.memoize(2000)
def word_launcher(
    spec: KernelSpec, word_count: int, gpu: int
) -> Callable[[int, int, int, Sequence[int]], None]:
    """Takes blocks, threads, bytes of shared memory and the words. Raises RouteError."""
    target = Target(gpu, hardware_of(gpu), None)
    launcher = Launcher(spec, Arguments(0, 0), f"{word_count}q", np.dtype(np.int64), 0, target)

    def launch(blocks: int, threads: int, shared_bytes: int, words: Sequence[int]) -> None:
        start, _ = launcher(blocks, threads, shared_bytes, *words)
        start((), 0, (), cupy.cuda.get_current_stream().ptr)

    return launch
