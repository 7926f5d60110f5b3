"""What schedules and cost models need to know about a GPU."""

from dataclasses import dataclass

import numpy as np

from tensoralg.planning import dtypes

RESIDENT_THREADS = 1536  # on one multiprocessor, at the usual number of registers


@dataclass(frozen=True)
class Hardware:
    """The defaults describe an H100 SXM."""

    name: str = "NVIDIA H100"
    capability: int = 90
    multiprocessors: int = 132
    shared_bytes: int = 227 * 1024  # the most that one block can have
    bytes_per_second: float = 3.02e12  # of a copy, which reaches 90% of the memory's nominal rate
    cycles_per_second: float = 1.75e9  # under load
    float64_slowdown: int = 2

    @property
    def cycle(self) -> float:
        """The time taken by one cycle's work for one multiprocessor, if all share the work."""
        return 1 / (self.cycles_per_second * self.multiprocessors)

    @property
    def architecture(self) -> str:
        """NVRTC's name. The suffix unlocks Hopper's warpgroup instructions."""
        return f"sm_{self.capability}" + ("a" if self.has_warpgroups else "")

    @property
    def has_warpgroups(self) -> bool:
        return self.capability == 90

    def scalar_rate(self, dtype: np.dtype) -> float:
        """Multiply-adds in a cycle of one multiprocessor, without tensor cores."""
        lanes = 64 if self.capability in (70, 75, 80) else 128
        if dtype.kind in "iub":
            return 16 if dtype.itemsize == 8 else 64
        slowdown = self.float64_slowdown if dtypes.real_dtype(dtype).itemsize == 8 else 1
        return lanes / slowdown / dtypes.real_products(dtype)

    def has_tensor_cores(self, dtype: np.dtype) -> bool:
        """Whether `multiply_tiles` exists for this type and is well ahead of plain arithmetic."""
        real = dtypes.real_dtype(dtype)
        if real == dtypes.FLOAT32:
            return self.capability in (80, 90, 100)
        return real == dtypes.FLOAT64 and self.capability in (90, 100)
