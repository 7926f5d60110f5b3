"""What a suite is made of: cases, and the contenders that run them."""

import dataclasses
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from tensoralg.cli.bench.devices import Device
from tensoralg.cli.expression import Expression, Shape

OURS = "tensoralg"
REFERENCE = "reference"
VIEWS = ("plain", "transposed", "sliced", "strided")
# The suites that are timed in two passes: with an empty cache folder, then with the filled one.
TWO_PASS_SUITES = ("changing", "jobs")


class SkipError(Exception):
    """The contender cannot run this case, or would stall on it.

    With no message, the case is not meant for this contender and leaves no record.
    """


@dataclasses.dataclass(frozen=True)
class Case:
    """One thing to time. `files` holds the operands; without it they are generated."""

    name: str
    family: str
    subscripts: str
    shapes: tuple[Shape, ...]
    dtype: str
    source: str = ""
    files: tuple[str, ...] = ()
    views: tuple[str, ...] = ()  # one of `VIEWS` for each generated operand
    varying: str = ""  # the labels whose extents are drawn anew for each call, around `shapes`
    draw: int = 0  # which of two passes this is
    after_blas: bool = False  # whether each warm call follows a threaded product in NumPy's BLAS

    @functools.cached_property
    def expression(self) -> Expression:
        return Expression.parse(self.subscripts, self.shapes)


@dataclasses.dataclass(frozen=True)
class Prepared:
    """A call that is ready to be timed."""

    call: Callable[[], Any]
    # Waits for a result, where waiting for the device is not enough.
    wait: Callable[[Any], Any] | None = None
    # Turns what the call returned into the NumPy or CuPy arrays that are checked.
    outputs: Callable[[Any], Sequence[Any]] = lambda result: [result]
    close: Callable[[], Any] = lambda: None
    # Peak bytes, for a library whose device memory does not come from CuPy's pool.
    peak_bytes: Callable[[], int | None] | None = None


@dataclasses.dataclass(frozen=True)
class Pass:
    """Work that is timed once, because a repeat would meet other caches."""

    seconds: float
    calls: int
    outputs: Sequence[Any]  # the arrays that are checked
    note: str = ""


@dataclasses.dataclass(frozen=True)
class Contender:
    """One library, used in one way."""

    prepare: Callable[[Case, list[Any], Device], Prepared]
    modules: tuple[str, ...] = ()
    devices: tuple[str, ...] = ("cpu", "cuda")
    environment: Mapping[str, str] = dataclasses.field(default_factory=dict)
    # Whether a slow first call may be followed by fast ones.
    warms_up: bool = False
    # Raises SkipError for a case that would stall. It runs before the clock starts.
    screen: Callable[[Case, list[Any]], None] = lambda case, operands: None


def einsum_operands(case: Case, device: Device) -> list[Any]:
    """Operands scaled so that every partial result has entries of about one.

    A sum of n terms of random sign grows as sqrt(n). The operands that carry a summed label share
    that factor, so neither float16 nor a network of hundreds of tensors leaves its range.
    """
    if case.files:
        return [device.xp.asarray(np.load(file)) for file in case.files]
    expression = case.expression
    shrink = {
        label: max(size, 1) ** (-0.5 / sum(label in term for term in expression.inputs))
        for label, size in expression.sizes.items()
        if label not in expression.output
    }
    scales = [
        np.prod([shrink.get(label, 1) for label in sorted(set(t))]) for t in expression.inputs
    ]
    views = case.views or ("plain",) * len(scales)
    return [
        as_view(
            view,
            shape,
            functools.partial(device.random, dtype=case.dtype, seed=seed, scale=float(scale)),
        )
        for seed, (view, shape, scale) in enumerate(zip(views, case.shapes, scales))
    ]


def as_view(view: str, shape: Shape, make: Callable[[Shape], Any]) -> Any:
    if view == "transposed":
        return make(shape[::-1]).T
    if view == "sliced":
        return make(tuple(size + 3 for size in shape))[(*[slice(1, -2)] * len(shape), ...)]
    if view == "strided" and shape:
        return make((*shape[:-1], 2 * shape[-1]))[..., ::2]
    return make(shape)


def einsum_work(case: Case) -> tuple[float, float]:
    """Flops, and the bytes of the operands and the result."""
    expression, dtype = case.expression, np.dtype(case.dtype)
    elements = sum(map(expression.elements, (*expression.inputs, expression.output)))
    return expression.flops() * (4 if dtype.kind == "c" else 1), float(elements * dtype.itemsize)


@dataclasses.dataclass(frozen=True)
class Suite:
    """Cases and contenders that belong together. The contenders include `OURS` and `REFERENCE`."""

    cases: Callable[[str], list[Case]]
    contenders: Mapping[str, Contender]
    operands: Callable[[Case, Device], list[Any]] = einsum_operands
    work: Callable[[Case], tuple[float, float]] = einsum_work
    # Run untimed when a process starts, so that no case pays for loading a library.
    warm_up: Case | None = Case("warm_up", "", "ij,jk->ik", ((67, 71), (71, 73)), "float64")
    # In a suite of two passes, this times the named contender on one of them.
    time_pass: Callable[[str, Case, Device], Pass] | None = None

    def peers(self, device: str) -> list[str]:
        return [
            name
            for name, contender in self.contenders.items()
            if name not in (OURS, REFERENCE) and device in contender.devices
        ]
