"""Every route against LAPACK, on hard spectra and at extreme scales."""

import numpy as np
import pytest
from einsum.support import host

import tensoralg as ta
from decompositions.matrices import (
    DTYPES,
    check,
    error_ratio,
    gaussian,
    hard_matrices,
    with_spectrum,
)
from tensoralg.linalg.host import solver as host_solver

each_dtype = pytest.mark.parametrize("dtype", DTYPES, ids=str)
each_kind = pytest.mark.parametrize("kind", ["svd", "qr", "eigh"])
CUTS = [{}, {"max_rank": 21}, {"cutoff": 1e-5}, {"max_discarded": 1e-7}]


def check_large(xp, kind, shape, dtype):
    for number, (name, a) in enumerate(hard_matrices(shape, dtype, kind == "eigh").items()):
        for cut in [{}] if kind == "qr" else [CUTS[1], CUTS[(0, 2, 3)[number % 3]]]:
            result = getattr(ta, kind)(xp.asarray(a), **cut)
            check(kind, a, result, f"{name}, {cut}")
            if cut:
                check_discarded(a, result, cut)


def check_discarded(a, result, cut):
    exact, rank = np.linalg.svd(a.astype(complex), compute_uv=False), result[0].shape[-1]
    exact, slack = exact / (exact[0] or 1), 50 * float(np.finfo(a.dtype).eps)
    tail = np.linalg.norm(exact[rank:]) / max(np.linalg.norm(exact), 1)
    assert host(result.discarded) ** 0.5 == pytest.approx(tail, abs=slack)
    if "max_rank" in cut:
        assert rank == cut["max_rank"]
    elif "cutoff" in cut:
        assert (exact[1:rank] >= cut["cutoff"] - slack).all()
        assert (exact[rank:] < cut["cutoff"] + slack).all()
    elif exact[0]:
        one_more = np.linalg.norm(exact[rank - 1 :]) / np.linalg.norm(exact)
        assert tail - slack < cut["max_discarded"] ** 0.5 <= one_more + slack


@each_dtype
@each_kind
def test_large_matrices_on_the_host(in_stages, kind, dtype):
    check_large(np, kind, (70, 70), dtype)


@pytest.mark.parametrize("shape", [(44, 60), (100, 44)], ids=str)
def test_tall_and_wide_matrices_on_the_host(in_stages, shape):
    check_large(np, "svd", shape, np.dtype(complex))
    for sides in ((80, 130), (130, 80)):
        a = gaussian(sides, complex)
        check("qr", a, ta.qr(a))


@pytest.mark.parametrize("shape", [(1, 1), (2, 2), (9, 1), (2, 9), (3, 2)], ids=str)
def test_the_thinnest_matrices(in_stages, on_device, shape):
    a = gaussian(shape, complex)
    for xp in (np, on_device):
        check("qr", a, ta.qr(xp.asarray(a)))
        for cut in ({}, {"max_rank": 1}, {"cutoff": 0.5}):
            check("svd", a, ta.svd(xp.asarray(a), **cut))
            check("eigh", a @ a.conj().T, ta.eigh(xp.asarray(a @ a.conj().T), **cut))


@each_dtype
def test_the_gram_route_needs_no_fallback(on_device, patch, dtype):
    from tensoralg.linalg.gpu import solver

    patch(solver, "_by_qr_iteration", None)
    check_large(on_device, "svd", (48, 60) if dtype.char in "fD" else (60, 48), dtype)


@pytest.mark.parametrize("kind", ["qr", "eigh"])
def test_cusolver(on_device, kind):
    check_large(on_device, kind, (30, 30), np.dtype(complex))


@each_dtype
@pytest.mark.parametrize(("count", "n"), [(9, 20), (1, 40), (3, 40), (2, 130)])
def test_each_of_cusolvers_eigensolvers(on_device, count, n, dtype):
    matrices = list(hard_matrices((n, n), dtype, True).values())
    stack = np.stack([matrices[number % len(matrices)] for number in range(count)])
    for a, *factors in zip(stack, *ta.eigh(on_device.asarray(stack))):
        check("eigh", a, factors)


@each_dtype
@each_kind
def test_the_kernel(xp, kind, dtype):
    is_interpreted = hasattr(xp, "is_standin")
    shapes = [(2, 2), (5, 5)] if is_interpreted else [(2, 2), (3, 3), (8, 8), (15, 15), (16, 16)]
    for shape in shapes + ([] if kind == "eigh" else [(3, 6), (7, 4)]):
        named = hard_matrices(shape, dtype, kind == "eigh")
        stack = xp.asarray(np.stack(list(named.values())))
        factors = [*map(host, getattr(ta, kind)(stack, engine="generated"))]
        for (name, a), *own in zip(named.items(), *factors):
            check(kind, a, own, f"{name}, {shape}")


@each_dtype
def test_the_kernels_eigh_needs_no_fallback(patch, dtype):
    patch(host_solver, "solver", None)
    for n in (15, 32):
        stack = np.stack(list(hard_matrices((n, n), dtype, True).values()))
        for a, *factors in zip(stack, *ta.eigh(stack, engine="generated")):
            check("eigh", a, factors)


@pytest.mark.parametrize("kind", ["svd", "eigh"])
def test_many_rotations_do_not_stretch_the_vectors(kind):
    a = with_spectrum(np.logspace(0, -12, 64), (64, 64), float, is_hermitian=True)
    assert error_ratio(kind, a, getattr(ta, kind)(a, engine="generated")) < 4


def check_scales(xp, kind, n, dtype, **keywords):
    a = with_spectrum(np.logspace(0, -5, n), (n, n), dtype, kind == "eigh")
    exponents = (-90, -45, 0, 60, 120) if dtype.char in "fF" else (-990, -499, 0, 499, 1020)
    scales = 2.0 ** np.array(exponents)
    stack = (a * scales[:, None, None]).astype(dtype)
    together = [*map(host, getattr(ta, kind)(xp.asarray(stack), **keywords))]
    alone = [*map(host, getattr(ta, kind)(xp.asarray(stack[1]), **keywords))]
    for number, factors in [*enumerate(zip(*together)), (1, alone)]:
        factors, shrink = list(factors), dtype.type(1 / scales[number]).real
        factors[kind != "eigh"] = factors[kind != "eigh"] * shrink
        check(kind, stack[number] * shrink, factors, scales[number])


@pytest.mark.parametrize("dtype", [DTYPES[0], DTYPES[3]], ids=str)
@each_kind
class TestScales:
    def test_on_the_host(self, kind, dtype):
        check_scales(np, kind, 5, dtype)

    def test_in_stages(self, in_stages, kind, dtype):
        check_scales(np, kind, 50, dtype, **({} if kind == "qr" else {"max_rank": 20}))

    def test_on_the_gpu(self, on_device, kind, dtype):
        check_scales(on_device, kind, 20, dtype, engine="blas")

    def test_in_the_kernel(self, xp, kind, dtype):
        check_scales(xp, kind, 3, dtype, engine="generated")


def test_qr_keeps_columns_of_very_different_sizes(xp):
    a = gaussian((2, 5, 3)) * [1e100, 1e-120, 1]
    q, r = map(host, ta.qr(xp.asarray(a), engine="generated"))
    expected = np.linalg.qr(a)
    assert np.allclose(q, expected.Q, atol=1e-14) and np.allclose(r, expected.R, 1e-12, 0)
