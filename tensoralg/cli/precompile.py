"""``tensoralg precompile``: fill the cache folder with the kernels that most calls need.

Kernels take their extents at run time, so those of a varied set of expressions serve others too.
"""

import contextlib
import dataclasses
import tempfile
from argparse import Namespace
from collections.abc import Iterator, Sequence

import numpy as np

from tensoralg import disk_cache, settings
from tensoralg.api.einsum import EinsumArguments
from tensoralg.arrays.host import HOST
from tensoralg.caching import counts
from tensoralg.cli.bench import workloads
from tensoralg.cli.bench.model import Case
from tensoralg.cli.expression import read_dtype
from tensoralg.cli.terminal import UsageError, console, one_line
from tensoralg.engines.cpu.device import CPU
from tensoralg.engines.device import Device
from tensoralg.engines.errors import RouteError
from tensoralg.planning.families import LONGEST_EXACT
from tensoralg.planning.requests import Layout
from tensoralg.planning.sizes import NoFamilyError
from tensoralg.runtime.devices import current_gpu
from tensoralg.runtime.family_plans import FamilyPlan
from tensoralg.runtime.members import Member

_DTYPES = ("float32", "float64", "complex64", "complex128")
_MOST_OPERANDS = 8  # longer expressions bring no other kernels, and take long to plan


def precompile(arguments: Namespace) -> int:
    folder, name = disk_cache.folder(), arguments.device
    folder.mkdir(parents=True, exist_ok=True)
    tempfile.TemporaryFile(dir=folder).close()  # the cache itself would ignore a refusal
    dtypes = list(map(read_dtype, arguments.dtype))
    if arguments.workloads is None:
        cases = [x for x in workloads.shipped(name) if len(x.shapes) <= _MOST_OPERANDS]
        dtypes = dtypes or list(_DTYPES)
    else:
        cases = workloads.read_workloads(arguments.workloads, name)
    before = counts["kernels compiled"]
    try:
        with console().status("Compiling"):
            (_for_cpu if name == "cpu" else _for_gpu)(list(_variants(cases, dtypes)))
    except RouteError as error:
        raise UsageError(one_line(error)) from None
    console().print(f"Compiled {counts['kernels compiled'] - before} new kernels into {folder}")
    return 0


def _variants(cases: Sequence[Case], dtypes: Sequence[str]) -> Iterator[Case]:
    """Each case in each dtype, and also with its long extents halved."""
    for case in cases:
        halved = [tuple([n // 2 if n > 2 * LONGEST_EXACT else n for n in x]) for x in case.shapes]
        for dtype in dtypes or [case.dtype]:
            yield dataclasses.replace(case, dtype=dtype)
            yield dataclasses.replace(case, dtype=dtype, shapes=tuple(halved))


def _plans(cases: Sequence[Case], device: Device) -> Iterator[FamilyPlan]:
    for case in cases:
        request = EinsumArguments(case.subscripts).request(settings.current())
        layouts = [Layout.dense(shape, np.dtype(case.dtype)) for shape in case.shapes]
        with contextlib.suppress(NoFamilyError):
            yield Member(request, HOST, layouts, None, device).plan()


def _for_cpu(cases: Sequence[Case]) -> None:
    from tensoralg.engines.cpu.generated.pool import pool

    pool().ready(2)  # the workers' own code
    for plan in _plans(cases, CPU):
        with contextlib.suppress(NoFamilyError):
            plan.family()


def _for_gpu(cases: Sequence[Case]) -> None:
    """With no GPU at hand, as while an image is built, the kernels are for an H100 or H200."""
    from tensoralg.engines.cuda import compiler, loading
    from tensoralg.engines.cuda.device import current_hardware
    from tensoralg.engines.cuda.routes import Target

    compiler.nvrtc_version()  # raises if there is no compiler
    programs = []
    for plan in _plans(cases, current_gpu()):
        with contextlib.suppress(NoFamilyError):
            programs.append(plan.program())
    loading.compile_ahead(programs, Target(0, current_hardware(), None))
