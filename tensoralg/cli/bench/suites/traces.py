"""Replay the calls that real jobs made: many small ones, of many shapes and strides."""

import dataclasses
import functools
import itertools
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import opt_einsum

import tensoralg as ta
from tensoralg.cli.bench.devices import Device
from tensoralg.cli.bench.model import OURS, REFERENCE, Case, Contender, Prepared, Suite, einsum_work
from tensoralg.cli.bench.results import read_json
from tensoralg.cli.bench.suites.einsum import CUTENSOR_ENVIRONMENT
from tensoralg.cli.bench.workloads import DATA

_SOURCES = {"ccsd": "PySCF CCSD", "dmrg": "quimb DMRG", "tensorly": "TensorLy"}


@dataclasses.dataclass(frozen=True)
class _Signature:
    function: str
    argument: Any  # subscripts or axes
    shapes: Any
    strides: Any  # in elements; None for C order
    dtype: str
    count: int

    def bind(self, functions: Mapping[str, Any], operands: list[Any]) -> Callable[[], Any]:
        if self.function == "einsum":
            return partial(functions["einsum"], self.argument, *operands)
        axes = tuple(tuple(a) if isinstance(a, list) else a for a in self.argument)
        return partial(functions[self.function], *operands, axes)

    def work(self) -> tuple[float, float]:
        if self.function == "transpose":
            return 0, 0
        subscripts = self.argument
        if self.function == "tensordot":
            labels = map(opt_einsum.get_symbol, itertools.count())
            left, right = ([next(labels) for _ in shape] for shape in self.shapes)
            for ours, theirs in zip(*self.argument):
                right[theirs] = left[ours]
            subscripts = f"{''.join(left)},{''.join(right)}"
        flops, size = einsum_work(Case("", "", subscripts, self.shapes, self.dtype))
        return flops * self.count, size * self.count


@functools.cache
def _jobs() -> dict[str, list[_Signature]]:
    recorded = read_json(DATA / "traces.json")
    return {job: [_Signature(*row) for row in rows] for job, rows in recorded.items()}


def _cases(device: str) -> list[Case]:
    return [Case(job, job, "", (), "float64", f"recorded from {_SOURCES[job]}") for job in _jobs()]


def _signatures(case: Case) -> list[_Signature]:
    if case.subscripts:  # The warm-up.
        return [_Signature("einsum", case.subscripts, case.shapes, [None, None], case.dtype, 1)]
    return _jobs()[case.name]


def _operands(case: Case, device: Device) -> list[Any]:
    seeds = itertools.count()

    def make(shape: list[int], strides: list[int] | None, dtype: str) -> Any:
        if strides is None:
            return device.random(tuple(shape), dtype, next(seeds))
        span = 1 + sum((size - 1) * stride for size, stride in zip(shape, strides))
        flat = device.random((span,), dtype, next(seeds))
        in_bytes = tuple(stride * flat.itemsize for stride in strides)
        return device.xp.lib.stride_tricks.as_strided(flat, tuple(shape), in_bytes)

    return [
        [make(shape, strides, row.dtype) for shape, strides in zip(row.shapes, row.strides)]
        for row in _signatures(case)
    ]


def _replay(case: Case, operands: list[Any], library: Any, einsum: Any) -> Prepared:
    functions = {"einsum": einsum, "tensordot": library.tensordot, "transpose": library.transpose}
    rows = _signatures(case)
    calls = [row.bind(functions, arrays) for row, arrays in zip(rows, operands)]
    sequence = [call for call, row in zip(calls, rows) for _ in range(row.count)]

    def replay() -> None:
        for call in sequence:
            call()

    return Prepared(replay, outputs=lambda _: [call() for call in calls])


def _tensoralg(case: Case, operands: list[Any], device: Device) -> Prepared:
    return _replay(case, operands, ta, ta.einsum)


def _stock(case: Case, operands: list[Any], device: Device) -> Prepared:
    return _replay(case, operands, device.xp, partial(device.xp.einsum, optimize=True))


def _reference(case: Case, operands: list[Any], device: Device) -> Prepared:
    prepared = _replay(case, operands, device.xp, opt_einsum.contract)
    return dataclasses.replace(prepared, call=lambda: None)


def _work(case: Case) -> tuple[float, float]:
    flops, sizes = zip(*(row.work() for row in _signatures(case)))
    return sum(flops), sum(sizes)


SUITE = Suite(
    _cases,
    {
        OURS: Contender(_tensoralg, warms_up=True),
        REFERENCE: Contender(_reference),
        "numpy-opt": Contender(_stock, devices=("cpu",), warms_up=True),
        "cupy": Contender(_stock, devices=("cuda",), warms_up=True),
        "cupy-cutensor": Contender(
            _stock, ("cupyx.cutensor",), ("cuda",), CUTENSOR_ENVIRONMENT, warms_up=True
        ),
    },
    _operands,
    _work,
)
