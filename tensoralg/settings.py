"""The options of a call, and the scope that sets them for a thread or task."""

import contextlib
import contextvars
import dataclasses
import numbers
import re
from collections.abc import Callable, Hashable, Iterator, Mapping
from typing import Any

import numpy as np

_UNITS = {"": 1, "b": 1}
for _power, _prefix in enumerate("kmgt", start=1):
    _UNITS |= {_prefix: 1000**_power, f"{_prefix}b": 1000**_power, f"{_prefix}ib": 1024**_power}


@dataclasses.dataclass(frozen=True)
class Options:
    """Checked option values. `options` says what each means."""

    engine: str = "auto"
    precision: str = "full"
    compute_dtype: np.dtype | None = None
    algorithm: str | int = "default"
    workspace: str | int = "default"
    memory_limit: int | None = None
    device: str | None = None
    tune: bool = False
    threads: int | None = None
    progress: bool = False
    client: Any = None

    def updated(self, changes: Mapping[str, Any]) -> "Options":
        """A copy with the given options checked and changed."""
        if not changes:
            return self
        for name in changes:
            if name not in _READERS:
                raise TypeError(f"unknown keyword {name!r}; the options are {', '.join(_READERS)}")
        return dataclasses.replace(self, **{n: _READERS[n](n, v) for n, v in changes.items()})


DEFAULTS = Options()

# Holds None outside every ``options`` block, which is quicker to hash than the defaults.
scoped: contextvars.ContextVar[Options | None] = contextvars.ContextVar("options", default=None)


def current() -> Options:
    return scoped.get() or DEFAULTS


@contextlib.contextmanager
def options(**changes: Any) -> Iterator[None]:
    """Set options for the calls that this thread or asyncio task makes inside the block.

    Blocks nest. Each option is also a keyword of a call, which overrides the block. A size is a
    number of bytes, or text such as "2GB" (powers of 1000) or "2GiB" (powers of 1024).

    As with `numpy.errstate`, a task that starts inside the block keeps its options for life. So
    does a thread, but only where `sys.flags.thread_inherit_context` is set, as on free-threaded
    Python. Threads that were already running never see them.

    Keyword Args:
        engine (str): "auto", the default, gives each step the route that is predicted fastest.
            "cutensor" (GPU only), "blas" (cuBLAS on a GPU) or "generated" runs every step, or the
            call raises and names the step. Copies before and after a step may use other routes.
        precision (str): "full", the default, or "fast", which allows less accurate GPU routes.
        compute_dtype (dtype): Of the arithmetic and intermediates; by default the working dtype.
            The result keeps its own. A half type means float32, and a real type with a complex
            result means its complex type.
        memory_limit (size): Bounds intermediates and workspace. The default is what is free.
        device (str): "cuda" sends host arrays to the GPU, and "auto" only those that gain. Both
            let them mix with GPU arrays. By default, work runs where the operands are.
        threads (int): The number of CPU threads. The default is what the process is allowed.
        tune (bool): On its first run, a GPU call times up to 16 routes for each step on scratch
            data, and keeps the fastest. The path stays, and so do steps predicted under 10 us.
            Winners are kept on disk for that GPU model and those library versions, and serve only
            calls with `tune=True`. It does nothing on the CPU.
        algorithm (str or int): For cuTENSOR's contractions: "default", "patient", "gett",
            "tgett", "ttgt" or a kernel's number.
        workspace (str or size): For cuTENSOR: "default", "min", "max" or a size.
        progress (bool): Draw a bar on standard error once a call has run for 0.1 s.
        client (distributed.Client): Run the call's slices on its workers.

    Examples:
        >>> import tensoralg as ta
        >>> with ta.options(memory_limit="2GB"):
        ...     float(ta.einsum("i,i", [1.0, 2.0], [3.0, 4.0]))
        11.0
    """
    token = scoped.set(current().updated(changes))
    try:
        yield
    finally:
        scoped.reset(token)


def _one_of(*allowed: Any) -> Callable[[str, Any], Any]:
    def read(name: str, value: Any) -> Any:
        if getattr(value, "ndim", 0) or value not in allowed:
            raise ValueError(f"{name} must be one of {', '.join(map(repr, allowed))}: {value!r}")
        return allowed[allowed.index(value)]

    return read


def _optional(read: Callable[[str, Any], Any]) -> Callable[[str, Any], Any]:
    return lambda name, value: None if value is None else read(name, value)


def _size(name: str, value: Any) -> int:
    match = re.fullmatch(
        r"\s*((?:\d+\.?\d*|\.\d+)(?:e\+?\d\d?)?)\s*([a-z]*)\s*", str(value).lower()
    )
    if not match or match[2] not in _UNITS:
        raise ValueError(f"{name} must be a number of bytes, or a size such as '2GB': {value!r}")
    return int(min(float(match[1]) * _UNITS[match[2]], 2**100))


def _workspace(name: str, value: Any) -> str | int:
    return str(value) if str(value) in ("default", "min", "max") else _size(name, value)


def _algorithm(name: str, value: Any) -> str | int:
    if _is_whole(value) and value >= 0:
        return int(value)
    return _one_of("default", "patient", "gett", "tgett", "ttgt")(name, value)


def _count(name: str, value: Any) -> int:
    if not _is_whole(value):
        raise TypeError(f"{name} must be a whole number: {value!r}")
    if value < 1:
        raise ValueError(f"{name} must be at least 1: {value!r}")
    return int(value)


def _is_whole(value: Any) -> bool:
    """2.0 counts, since the key of a call cannot tell it from 2."""
    number = value[()] if isinstance(value, np.ndarray) else value
    return isinstance(number, numbers.Real) and number % 1 == 0


def _client(name: str, value: Any) -> Any:
    if not isinstance(value, Hashable):
        raise TypeError(f"{name} must be a Dask client, not {type(value).__name__}")
    return value


_READERS: dict[str, Callable[[str, Any], Any]] = {
    "engine": _one_of("auto", "cutensor", "blas", "generated"),
    "precision": _one_of("full", "fast"),
    "compute_dtype": _optional(lambda _, value: np.dtype(value)),
    "algorithm": _algorithm,
    "workspace": _workspace,
    "memory_limit": _optional(_size),
    "device": _one_of(None, "cuda", "auto"),
    "tune": _one_of(False, True),
    "threads": _optional(_count),
    "progress": _one_of(False, True),
    "client": _client,
}
