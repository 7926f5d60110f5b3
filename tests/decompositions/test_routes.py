"""Which solver runs, and what happens when one fails."""

import numpy as np
import pytest
import standin
from einsum.support import host

import tensoralg as ta
from decompositions.matrices import check, gaussian, spectra, with_spectrum
from tensoralg.engines.cpu import processor
from tensoralg.engines.cuda.compiler import compile_source
from tensoralg.kernels import cuda
from tensoralg.kernels.gpu.row_sums import RowSums
from tensoralg.kernels.stacks.factorizations import StackKernel
from tensoralg.linalg.host import fortran, staged, tridiagonal, whole
from tensoralg.linalg.truncation import Truncation

needs_fortran = pytest.mark.skipif(not fortran.is_available(), reason="NumPy's LAPACK is hidden")


def hermitian_stack(count, n, dtype=float):
    a = gaussian((count, n, n), dtype)
    return a + a.conj().swapaxes(1, 2)


def failing_on(marked, function):
    """`function`, except that it does not converge if one of the matrices is `marked`."""

    def picky(a, *arguments, **keywords):
        if (host(a)[..., 0, 0] == marked[0, 0]).any():
            raise np.linalg.LinAlgError
        return function(a, *arguments, **keywords)

    return picky


@needs_fortran
@pytest.mark.parametrize("kind", ["svd", "eigh"])
@pytest.mark.parametrize("dtype", [float, np.complex64])
def test_each_lapack_driver_takes_over_from_the_last(in_stages, patch, kind, dtype):
    stack = hermitian_stack(3, 9, dtype)
    for module, name in [(staged, kind), (whole, kind), (whole, f"{kind}_by_qr_iteration")]:
        for a, *factors in zip(stack, *getattr(ta, kind)(stack, max_rank=3, threads=1)):
            check(kind, a, factors)
        patch(module, name, failing_on(stack[1], getattr(module, name)))
        ta.clear_caches()
    with pytest.raises(np.linalg.LinAlgError, match=r"not converge for 1 of 3 matrices: a\[1\]$"):
        getattr(ta, kind)(stack, max_rank=3)


@pytest.mark.parametrize("kind", ["svd", "qr", "eigh"])
def test_numpys_functions_do_if_its_lapack_is_hidden(in_stages, patch, kind):
    patch(fortran, "_finder", lambda: None)
    (a,) = hermitian_stack(1, 9)
    check(kind, a, getattr(ta, kind)(a))


@needs_fortran
def test_a_truncation_solves_only_a_leading_block():
    diagonal = np.logspace(0, -12, 200)
    for block in (tridiagonal.svd_block, tridiagonal.eigh_block):
        assert 20 <= block(diagonal, diagonal[1:] / 2, Truncation(max_rank=20)) < 50
        assert block(diagonal[::-1], diagonal[:0:-1] / 2, Truncation(max_rank=20)) == 200


@pytest.mark.parametrize("fault", ["wrong vectors", "no convergence"])
def test_the_gpu_falls_back_on_a_bad_outcome(on_device, patch, fault):
    from tensoralg.linalg.gpu import cusolver

    solve, faults = cusolver.eigh_in_place, []

    def faulty(stack):
        w = solve(stack)
        faults.append(fault)
        if fault == "no convergence":
            raise np.linalg.LinAlgError
        stack *= 1 + 1e-11
        return w

    patch(cusolver, "eigh_in_place", faulty)
    if fault == "no convergence":  # of the next driver too
        linalg, svd = on_device.linalg, on_device.linalg.svd
        patch(on_device, "linalg", linalg)  # the stand-in makes a new one for each use
        patch(linalg, "svd", lambda a, **keywords: [2 * x for x in svd(a, **keywords)])
    stack = np.stack([with_spectrum(spectra(20)[x], (20, 20), float) for x in ("even", "graded")])
    for a, *factors in zip(stack, *ta.svd(on_device.asarray(stack), max_rank=8)):
        check("svd", a, factors)
    assert faults
    if fault == "no convergence":
        (a,) = hermitian_stack(1, 20)
        check("eigh", a, ta.eigh(on_device.asarray(a)))


def test_small_matrices_of_new_shapes_are_not_bound_anew():
    ta.svd("ab->bk,ka", gaussian((3, 3)), max_rank=4)
    before = ta.cache_info()["calls"]["misses"]
    for shape in [(2, 7), (31, 9), (1, 1)]:
        a = gaussian(shape)
        result = ta.svd("ab->bk,ka", a, max_rank=4)
        check("svd", a.T, result)
        assert len(result.S) == min(4, *shape)
    assert ta.cache_info()["calls"]["misses"] == before


@pytest.mark.parametrize(
    "spec", [StackKernel("svd", np.dtype("f"), 8, on_gpu=True), RowSums("angles", np.dtype("D"))]
)
def test_the_kernels_compile_for_a_gpu(spec):
    pytest.importorskip("cuda.bindings.nvrtc", reason="needs NVRTC")
    assert compile_source(cuda.source(spec.build()), "sm_80").startswith(b"\x7fELF")


def test_one_kernel_serves_stacks_of_many_shapes(standin_cupy):
    ta.eigh(standin_cupy.ones((40, 3, 3)))
    before = standin.calls.copy()
    for count, n in [(41, 2), (50, 4)]:
        ta.eigh(standin_cupy.asarray(hermitian_stack(count, n)))
    made = standin.calls - before
    assert (made["launch"], made["compile"], made["cusolver.eigh"]) == (2, 0, 0)


@pytest.mark.parametrize("kind", ["svd", "qr", "eigh"])
def test_the_kernels_bits_depend_on_neither_threads_nor_neighbours(kind):
    stack = np.round(hermitian_stack(6001, 3))
    whole_stack = getattr(ta, kind)(stack, threads=3, engine="generated")
    part = getattr(ta, kind)(stack[::-7], threads=1, engine="generated")
    assert all(x[::-7].tobytes() == y.tobytes() for x, y in zip(whole_stack, part))


@pytest.mark.parametrize("kind", ["svd", "qr", "eigh"])
def test_lapack_shares_a_stack_among_threads(kind):
    stack = hermitian_stack(1001, 6)
    shared, alone = (getattr(ta, kind)(stack, threads=n, engine="blas") for n in (3, 1))
    assert all(map(np.array_equal, shared, alone))
    stack[[0, 1000], 0, 0] = np.nan
    with pytest.raises(np.linalg.LinAlgError, match=r"a\[0\], a\[1000\]$"):
        getattr(ta, kind)(stack, threads=3, engine="blas")


@pytest.mark.skipif(processor.FAMILY != "avx512", reason="needs a processor with both widths")
def test_the_kernels_bits_do_not_depend_on_the_width_of_vectors(patch):
    stack = hermitian_stack(37, 5)
    expected = ta.eigh(stack)
    patch(processor, "FAMILY", "avx2")
    ta.clear_caches()
    assert all(map(np.array_equal, ta.eigh(stack), expected))


@pytest.mark.parametrize(
    "solve, limit", [(ta.svd, "jacobi.MOST_SWEEPS"), (ta.eigh, "tridiagonal.MOST_STEPS")]
)
def test_lapack_takes_over_from_a_kernel_that_is_unfinished_or_missing(patch, solve, limit):
    stack = hermitian_stack(40, 6)
    expected = solve(stack, engine="blas")
    patch(f"tensoralg.kernels.stacks.{limit}", 1)
    patch("tensoralg.disk_cache.remembered", lambda folder, key, make: make())
    assert all(map(np.array_equal, solve(stack), expected))
    patch(processor, "FAMILY", None)
    ta.clear_caches()
    assert all(map(np.array_equal, solve(stack), expected))


@pytest.mark.parametrize(
    "keywords",
    [
        dict(max_rank=2),
        dict(cutoff=0.25),
        dict(max_discarded=0.05),
        dict(max_rank=3, cutoff=1e-3, max_discarded=1e-30, absorb="both", normalize=True),
        dict(absorb="left"),
    ],
)
@pytest.mark.parametrize("values", [[4, 2, 1, 0.5], [1, 1, 1, 1], [3, 0, 0, 0], [1, 1e-9, 0, 0]])
@pytest.mark.parametrize("dtype", ["float32", "complex128"])
def test_one_small_matrix_is_truncated_as_in_a_stack(keywords, values, dtype):
    a = np.diag(values).astype(dtype)
    alone, stacked = ta.svd(a, **keywords), ta.svd(a[None], **keywords)
    for got, wanted in zip((*alone, alone.discarded), (*stacked, stacked.discarded)):
        assert (got.shape, got.dtype) == (wanted.shape[1:], wanted.dtype)
        np.testing.assert_allclose(got, wanted[0], rtol=1e-6)


@pytest.mark.parametrize("function", [ta.svd, ta.qr, ta.eigh, ta.eig])
@pytest.mark.parametrize("scale", [1e-200, 1, 1e200])
def test_one_small_matrix_reports_no_floating_point_error(function, scale):
    a = scale * np.array([[2.0, 1e-100], [1e-100, 3]])
    with np.errstate(all="raise"):
        for got, wanted in zip(function(a), function(a[None])):
            assert np.array_equal(got, wanted[0])
