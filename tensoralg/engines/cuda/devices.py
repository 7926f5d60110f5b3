"""Describes the GPUs of this machine."""

from tensoralg.caching import memoize
from tensoralg.kernels.gpu.hardware import Hardware


def current_hardware() -> Hardware:
    """The current GPU, or an H100 where there is none, so that plans can be printed anywhere."""
    try:
        import cupy

        return hardware_of(cupy.cuda.runtime.getDevice())
    except (ImportError, RuntimeError):
        return Hardware()


@memoize(64)
def hardware_of(device: int) -> Hardware:
    import cupy

    attributes = cupy.cuda.Device(device).attributes
    properties = cupy.cuda.runtime.getDeviceProperties(device)
    # Memory moves data twice in each cycle, and clock rates are in kHz.
    nominal = 2e3 * attributes.get("MemoryClockRate", 0) * attributes["GlobalMemoryBusWidth"] / 8
    return Hardware(
        name=properties["name"].decode(),
        capability=10 * properties["major"] + properties["minor"],
        multiprocessors=attributes["MultiProcessorCount"],
        shared_bytes=attributes["MaxSharedMemoryPerBlockOptin"],
        bytes_per_second=0.9 * nominal or Hardware.bytes_per_second,
        cycles_per_second=885 * attributes.get("ClockRate", 0) or Hardware.cycles_per_second,
        float64_slowdown=attributes.get("SingleToDoublePrecisionPerfRatio", 2),
    )
