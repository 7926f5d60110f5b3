"""``tensoralg info``: what is installed and usable, and how to mend what is not."""

from argparse import Namespace
from collections.abc import Callable

import threadpoolctl

from tensoralg import disk_cache
from tensoralg.cli import machine
from tensoralg.cli.terminal import console, one_line, print_table


def info(arguments: Namespace) -> int:
    devices = [["cpu", machine.processor()]]
    engines = [
        ["cpu", "blas", _probe(_blas, "numpy")],
        ["cpu", "generated", _probe(_llvm, "llvmlite")],
    ]
    try:
        devices += [[f"cuda:{index}", name] for index, name in enumerate(machine.gpus())]
    except machine.NoGpuError as error:
        devices.append(["cuda", f"none. {error}"])
    else:
        from cupy.cuda import runtime

        extra = f"'tensoralg[cuda{runtime.runtimeGetVersion() // 1000}]'"
        probes = {"cutensor": _cutensor, "blas": _cublas, "generated": _nvrtc}
        engines += [["cuda", name, _probe(probe, extra)] for name, probe in probes.items()]
    print_table("Devices", ["device", "description"], devices, text_columns=2)
    print_table("Engines", ["device", "engine", "library"], engines, text_columns=3)
    print_table("Versions", ["package", "version"], machine.versions().items(), text_columns=2)
    console().print(f"\nCache folder: {disk_cache.folder()} (TENSORALG_CACHE_DIR moves it)")
    return 0


def _probe(describe: Callable[[], str], package: str) -> str:
    try:
        return describe()
    except Exception as error:  # A broken install fails in any number of ways.
        return f"broken ({one_line(error)[:200]}). To mend it: pip install --upgrade {package}"


def _blas() -> str:
    pools = [pool for pool in threadpoolctl.threadpool_info() if pool["user_api"] == "blas"]
    found = [f"{p['internal_api']} {p['version']}, {p['num_threads']} threads" for p in pools]
    return "; ".join(found) or "NumPy's own"


def _llvm() -> str:
    from llvmlite import binding

    return f"LLVM {'.'.join(map(str, binding.llvm_version_info))} for {binding.get_host_cpu_name()}"


def _cutensor() -> str:
    from nvmath.bindings import cutensor

    version = cutensor.get_version()
    return f"cuTENSOR {version // 10000}.{version // 100 % 100}.{version % 100}"


def _cublas() -> str:
    from cupy.cuda import Device
    from cupy_backends.cuda.libs import cublas

    return f"cuBLAS {cublas.getVersion(Device().cublas_handle)}"


def _nvrtc() -> str:
    from cupy.cuda import nvrtc

    return f"NVRTC {'.'.join(map(str, nvrtc.getVersion()))}"
