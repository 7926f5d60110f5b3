"""contract, reduce, permute, elementwise, eig and ``Tensor``, on small and large inputs."""

import dataclasses
from functools import cache, partial
from typing import Any

import numpy as np

import tensoralg as ta
from tensoralg.cli.bench import checking, model
from tensoralg.cli.bench.devices import Device
from tensoralg.cli.bench.model import OURS, REFERENCE, Case, Contender, Prepared, SkipError, Suite
from tensoralg.cli.bench.suites.einsum import to_torch, torch_prepared
from tensoralg.cli.bench.suites.recipes import RECIPES, Cutensor, Recipe
from tensoralg.cli.expression import read_shapes

# (matrices, order) on each device.
_EIG_SHAPES = {
    "cpu": [(1, 3), (10_000, 3), (10_000, 8), (1000, 32), (16, 128), (1, 512)],
    "cuda": [(1, 3), (10_000, 3), (10_000, 8), (10_000, 32), (64, 128), (1, 1024)],
}
# CuPy and PyTorch take over 400 us for each matrix on a GPU, many times what NumPy takes.
_MOST_LOOPED_MATRICES = 2000
# Through NumPy's function with a Tensor, and straight to tensoralg.
_DISPATCH = {
    "tensor_einsum": (lambda a, b: np.einsum("ij,jk", a, b), lambda a, b: ta.einsum("ij,jk", a, b)),
    "tensor_matmul": (lambda a, b: a @ b, lambda a, b: ta.einsum("ij,jk", a, b)),
    "tensor_tensordot": (lambda a, b: np.tensordot(a, b, 1), lambda a, b: ta.tensordot(a, b, 1)),
}


def _cases(device: str) -> list[Case]:
    cases = []
    for name, recipe in RECIPES.items():
        small, on_cpu, on_gpu = recipe.sizes
        for size, sizes in (("small", small), ("large", on_cpu if device == "cpu" else on_gpu)):
            shapes = read_shapes(recipe.subscripts, [sizes])
            cases.append(
                Case(f"{name}_{size}", recipe.family, recipe.subscripts, shapes, recipe.dtype)
            )
    for count, order in _EIG_SHAPES[device]:
        shapes = ((count, order, order),)
        cases.append(Case(f"eig_{count}_of_{order}", "eig", "bij->bij", shapes, "float64"))
    return cases + [
        Case(n, "dispatch", "ij,jk->ik", ((8, 8), (8, 8)), "float64") for n in _DISPATCH
    ]


def _recipe(case: Case) -> Recipe:
    if case.family in ("eig", "dispatch"):
        raise SkipError
    return RECIPES[case.name.rpartition("_")[0]]


def _cook(function: Any, case: Case, operands: list[Any], device: Device, *first: Any) -> Prepared:
    if function is None:
        raise SkipError
    prepared = Prepared(partial(function, *first, *operands))
    if not _recipe(case).in_place:
        return prepared
    return dataclasses.replace(
        prepared, outputs=lambda _: [function(*first, *model.einsum_operands(case, device))]
    )


def _eig(prepared: Prepared, matrices: Any, device: Device) -> Prepared:
    """Check what no ordering or sign can change: two power sums, residuals and lengths."""

    def invariants(result: Any) -> list[Any]:
        parts = prepared.outputs(tuple(result))
        values, vectors = (device.to_host(device.xp.asarray(part)) for part in parts)
        residuals = device.to_host(matrices) @ vectors - vectors * values[:, None, :]
        lengths = np.linalg.norm(vectors, axis=1) + np.linalg.norm(residuals, axis=1)
        return [values.sum(axis=1), (values**2).sum(axis=1), lengths]

    return dataclasses.replace(prepared, outputs=invariants)


def _tensoralg(case: Case, operands: list[Any], device: Device) -> Prepared:
    if case.family == "eig":
        return _eig(Prepared(partial(ta.eig, *operands), outputs=list), operands[0], device)
    if case.family == "dispatch":
        call = partial(_DISPATCH[case.name][0], ta.Tensor(operands[0]), operands[1])
        return Prepared(call, outputs=lambda result: [result.array])
    return _cook(_recipe(case).ours, case, operands, device)


def _reference(case: Case, operands: list[Any], device: Device) -> Prepared:
    if case.family == "eig":
        a = device.to_host(operands[0])
        traces = [np.einsum("bii->b", a), np.einsum("bij,bji->b", a, a), np.ones(a.shape[:2])]
        return Prepared(lambda: traces, outputs=list)
    if case.family == "dispatch":
        return Prepared(partial(device.xp.matmul, *operands))
    # A maximum of sums is rounded once in any precision, and widening it would only cost time.
    wide = operands if case.family == "max-plus" else checking.widened(operands)
    return Prepared(_cook(_recipe(case).plain, case, wide, device, device.xp).call)


def _refuse_long_loop(matrices: Any, device: Device) -> None:
    if device.name == "cuda" and len(matrices) > _MOST_LOOPED_MATRICES:
        raise SkipError("would stall: it solves one matrix at a time")


def _numpy(case: Case, operands: list[Any], device: Device) -> Prepared:
    if case.family == "eig":  # On the host, whatever the device, and with no transfer when warm.
        call = partial(np.linalg.eig, device.to_host(operands[0]))
        return _eig(Prepared(call, outputs=list), operands[0], device)
    return _cook(_recipe(case).plain if device.name == "cpu" else None, case, operands, device, np)


def _cupy(case: Case, operands: list[Any], device: Device) -> Prepared:
    if case.family == "eig":
        _refuse_long_loop(operands[0], device)
        call = partial(device.xp.linalg.eig, *operands)
        return _eig(Prepared(call, outputs=list), operands[0], device)
    return _cook(_recipe(case).plain, case, operands, device, device.xp)


_shared_cutensor = cache(Cutensor)


def _cutensor(case: Case, operands: list[Any], device: Device) -> Prepared:
    return _cook(_recipe(case).cutensor, case, operands, device, _shared_cutensor())


def _torch(case: Case, operands: list[Any], device: Device) -> Prepared:
    import torch

    if case.family != "eig":
        raise SkipError
    _refuse_long_loop(operands[0], device)
    call = partial(torch.linalg.eig, *to_torch(operands))
    return _eig(torch_prepared(call, device), operands[0], device)


def _direct(case: Case, operands: list[Any], device: Device) -> Prepared:
    if case.family != "dispatch":
        raise SkipError
    return Prepared(partial(_DISPATCH[case.name][1], *operands))


def _work(case: Case) -> tuple[float, float]:
    flops, size = model.einsum_work(case)
    if case.name.startswith("contract_alpha_beta"):  # Its third array is added, not multiplied.
        flops = 2.0 * case.expression.elements("ijk")
    return flops, size


SUITE = Suite(
    _cases,
    {
        OURS: Contender(_tensoralg, warms_up=True),
        REFERENCE: Contender(_reference),
        "numpy": Contender(_numpy),
        "cupy": Contender(_cupy, devices=("cuda",), warms_up=True),
        "cutensor": Contender(_cutensor, ("cupyx.cutensor", "nvmath"), ("cuda",), warms_up=True),
        "torch": Contender(_torch, ("torch",), warms_up=True),
        "direct": Contender(_direct, warms_up=True),
    },
    work=_work,
    warm_up=Case("contract_relu_warm", "contract", "ij,jk->ik", ((67, 71), (71, 73)), "float64"),
)
