"""The CPU and the GPU as a benchmark sees them: seeded arrays, waiting and memory use."""

import contextlib
import math
import re
import time
from pathlib import Path
from typing import Any

import numpy as np

# SplitMix64 of the element's position: it needs no generator state, which is slow to set up.
_FILL = """
unsigned long long z = ((seed << 40) + i + 1) * 0x9E3779B97F4A7C15ULL;
z = (z ^ (z >> 30)) * 0xBF58476D1CE4E5B9ULL;
z = (z ^ (z >> 27)) * 0x94D049BB133111EBULL;
value = (T)(((double)((z ^ (z >> 31)) >> 11) / 9007199254740992.0 - 0.5) * width);
"""


class Device:
    """The host. Its arrays are NumPy's."""

    name = "cpu"
    batch_seconds = 0.015
    xp: Any = np

    def random(self, shape: tuple[int, ...], dtype: str, seed: int, scale: float = 1) -> Any:
        """The same array in every process: mean 0 and deviation `scale`, or small integers."""
        kind, count = np.dtype(dtype).kind, math.prod(shape)
        if kind == "c":
            part = np.finfo(dtype).dtype
            flat = self._uniform(2 * count, part, seed, math.sqrt(6) * scale).view(dtype)
        elif kind == "f":
            flat = self._uniform(count, np.dtype(dtype), seed, math.sqrt(12) * scale)
        else:
            flat = self._uniform(count, np.dtype("float32"), seed, 8).astype("int8").astype(dtype)
        return flat.reshape(shape)

    def _uniform(self, count: int, dtype: np.dtype, seed: int, width: float) -> Any:
        values = np.random.default_rng(seed).random(count, "f8" if dtype.itemsize > 4 else "f4")
        values -= 0.5
        values *= width
        return values.astype(dtype, copy=False)

    def to_host(self, array: Any) -> np.ndarray:
        return array

    def wait(self, result: Any = None) -> None:
        """Return when all work that was started has ended."""

    def start_peak(self) -> None:
        with contextlib.suppress(OSError), open("/proc/self/clear_refs", "r+") as control:
            control.write("5")  # Linux: restart the record of the highest resident size.
        self._baseline = self._memory()

    def peak_bytes(self) -> int | None:
        """The most memory added since `start_peak`, where the system tells."""
        peak = self._memory()
        return None if peak is None or self._baseline is None else max(peak - self._baseline, 0)

    def _memory(self) -> int | None:
        status = Path("/proc/self/status")
        found = re.search(r"VmHWM:\s*(\d+) kB", status.read_text()) if status.exists() else None
        return int(found[1]) * 1024 if found else None

    def release(self) -> None:
        """Leave the device to the next contender: thread pools spin for a while after a job."""
        for _ in range(50):
            before = time.process_time()
            time.sleep(0.005)
            if time.process_time() - before < 0.001:
                return


class Gpu(Device):
    """The current CUDA device. Its arrays are CuPy's."""

    name = "cuda"
    batch_seconds = 0.01

    def __init__(self) -> None:
        import cupy

        self.xp = cupy
        self._pool = cupy.get_default_memory_pool()
        self._fill = cupy.ElementwiseKernel(
            "uint64 seed, float64 width", "T value", _FILL, "bench_fill"
        )

    def _uniform(self, count: int, dtype: np.dtype, seed: int, width: float) -> Any:
        return self._fill(np.uint64(seed), np.float64(width), self.xp.empty(count, dtype))

    def to_host(self, array: Any) -> np.ndarray:
        return array.get()

    def wait(self, result: Any = None) -> None:
        self.xp.cuda.runtime.deviceSynchronize()

    def start_peak(self) -> None:
        self.release()
        self._baseline = self._memory()

    def _memory(self) -> int:
        return self._pool.total_bytes()

    def release(self) -> None:
        self._pool.free_all_blocks()
