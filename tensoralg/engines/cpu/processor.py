"""This processor's vector unit. NumPy knows it, so planning need not load a compiler."""

import contextlib
import functools
import itertools

from numpy._core._multiarray_umath import __cpu_features__  # type: ignore[import-not-found]

from tensoralg.kernels.cpu.python_objects import lie_as_assumed

# Kernels need fused multiply-adds and conversions of float16.
_FEATURES = {
    "avx512": ("AVX512F", "AVX512BW", "AVX512DQ", "AVX512VL", "FMA3", "F16C"),
    "avx2": ("AVX2", "FMA3", "F16C"),
    "neon": ("ASIMD",),
}


def _family() -> str | None:
    if not lie_as_assumed():
        return None
    usable = (name for name, needs in _FEATURES.items() if all(map(__cpu_features__.get, needs)))
    return next(usable, None)


FAMILY = _family()  # None for a processor that gets no generated kernels


def vector_bytes() -> int:
    return {"avx512": 64, "avx2": 32}.get(FAMILY or "", 16)


def described() -> list[str]:
    """An x86 processor's model and features as Linux and NumPy see them, or else nothing.

    The two differ under an emulator.
    """
    with contextlib.suppress(OSError), open("/proc/cpuinfo", errors="replace") as file:
        first = itertools.takewhile(str.strip, file)
        facts = [
            line for line in first if line.startswith(("vendor", "cpu family", "model", "flags"))
        ]
        if FAMILY != "neon" and any(line.startswith("flags") for line in facts):
            return [*facts, *filter(__cpu_features__.get, __cpu_features__)]
    return []


@functools.cache
def is_zen5() -> bool:
    return any(line.split() == ["cpu", "family", ":", "26"] for line in described())
