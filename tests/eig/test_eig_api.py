"""The public functions, on every route."""

import numpy as np
import pytest
from einsum.support import host
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from matrices import DTYPES, check_decomposition, check_values, hard_stack, spectrum_distance

import tensoralg as ta
from tensoralg.linalg.eig.method import Eig


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize("n", [1, 2, 5, 18])
def test_hard_matrices(route, n, dtype):
    stack, names = hard_stack(n, dtype)
    check_decomposition(stack, *map(host, ta.eig(route(stack))), names)
    check_values(stack, host(ta.eigvals(route(stack))), names)


@settings(
    max_examples=30,
    derandomize=True,
    deadline=None,
    suppress_health_check=[HealthCheck.function_scoped_fixture],
)
@given(st.data(), array_shapes(min_dims=0, max_dims=2, max_side=3), st.integers(1, 9))
def test_any_stack(route, data, batch, n):
    dtype = data.draw(st.sampled_from(DTYPES))
    parts = data.draw(arrays(np.int8, (2, *batch, n, n)))
    a = (parts[0] + 1j * parts[1] if dtype.kind == "c" else parts[0]).astype(dtype)
    result = ta.eig(route(a))
    assert type(result.eigenvalues) is type(result.eigenvectors) is type(route(a))
    assert (result.eigenvalues.shape, result.eigenvectors.shape) == (a.shape[:-1], a.shape)
    values, vectors = host(result[0]).reshape(-1, n), host(result[1]).reshape(-1, n, n)
    check_decomposition(a.reshape(-1, n, n), values, vectors, np.arange(len(values)))


def test_balancing_recovers_the_eigenvalues_of_a_badly_scaled_matrix(route):
    rng = np.random.default_rng(0)
    a, scales = rng.standard_normal((12, 12)), 2.0 ** rng.integers(-60, 60, 12)
    values = host(ta.eigvals(route(a * scales[:, None] / scales)))
    assert spectrum_distance(values, np.linalg.eigvals(a)) < 1e-12


@pytest.mark.parametrize(
    "view",
    [
        lambda a: a[::-2, 0, ::-1, ::-1],
        lambda a: a[:, :, ::2, 1::2],
        lambda a: a.transpose(1, 0, 3, 2),
        lambda a: a[0, 0].T,
        lambda a: np.broadcast_to(a[0, 0, 0], (2, 8, 8)),
    ],
)
def test_views_give_the_same_bits_and_are_not_overwritten(route, view):
    original = np.random.default_rng(0).standard_normal((3, 2, 8, 8))
    a = route(original.copy())
    for actual, expected in zip(ta.eig(view(a)), ta.eig(view(a).copy())):
        assert np.array_equal(host(actual), host(expected))
    assert np.array_equal(host(a), original)


@pytest.mark.parametrize("shape", [(0, 0), (0, 3, 3), (2, 0, 0), (2, 0, 4, 4)])
def test_empty_input(route, shape):
    a = route(np.zeros(shape, np.float32))
    values, vectors = ta.eig(a)
    assert (values.shape, vectors.shape, ta.eigvals(a).shape) == (shape[:-1], shape, shape[:-1])
    assert values.dtype == vectors.dtype == np.complex64


@pytest.mark.parametrize("dtype", [bool, np.int8, np.uint64])
def test_integers_count_as_float64(route, dtype):
    values = host(ta.eigvals(route(np.ones((2, 2), dtype))))
    assert values.dtype == np.complex128
    assert spectrum_distance(values, np.array([0, 2])) < 1e-15


@pytest.mark.parametrize("shape", [(), (3,), (2, 3), (4, 3, 2), (0, 1)])
def test_other_shapes_are_refused(route, shape):
    with pytest.raises(np.linalg.LinAlgError, match="square"):
        ta.eig(route(np.zeros(shape)))


@pytest.mark.parametrize("flaw", [np.nan, -np.inf, complex(0, np.nan), complex(1, np.inf)])
@pytest.mark.parametrize("n", [3, 9])
def test_matrices_that_are_not_finite_are_named(route, flaw, n):
    a = np.ones((2, 3, n, n), type(flaw))
    a[0, 1, 2, 0] = a[1, 2, 1, 1] = flaw
    for function in (ta.eig, ta.eigvals):
        with pytest.raises(np.linalg.LinAlgError, match=r"2 of 6 matrices: a\[0, 1\], a\[1, 2\]$"):
            function(route(a))


def test_a_long_list_of_failures_is_cut_short():
    with pytest.raises(np.linalg.LinAlgError, match=r"a\[19\] and 30 more$"):
        ta.eig(np.full((50, 2, 2), np.nan))
    with pytest.raises(np.linalg.LinAlgError, match=r"NaN in the matrix$"):
        ta.eig([[np.nan]])


@pytest.mark.parametrize("dtype", [np.float16, np.longdouble, object, "U1"])
def test_other_dtypes_are_refused(dtype):
    with pytest.raises(TypeError, match="float32, float64"):
        ta.eig(np.ones((2, 2), dtype))


def test_lists_and_either_byte_order():
    swapped = np.diag([1, 2]).astype(np.dtype(np.float32).newbyteorder())
    assert ta.eigvals(swapped).tolist() == ta.eigvals([[1, 0], [0, 2]]).tolist() == [1, 2]
    assert ta.eigvals(swapped).dtype == np.complex64


@pytest.mark.parametrize("engine", ["cutensor", "generated"])
def test_an_engine_that_cannot_run_says_so(engine):
    with pytest.raises(ValueError, match=engine):
        ta.eig(np.eye(2), engine=engine)


def test_a_call_is_bound_once_for_each_layout_and_options(monkeypatch):
    bound, solver = [], Eig.solver
    monkeypatch.setattr(Eig, "solver", lambda *given: bound.append(given) or solver(*given))
    ta.clear_caches()
    for scale in (1.0, 2.0):
        a = scale * np.eye(3)[None]
        with ta.options(threads=1):
            ta.eigvals(a)
        assert ta.eig(a)[0].tolist() == ta.eigvals(a).tolist() == [[scale] * 3]
        assert ta.eigvals(a.tolist()).tolist() == [[scale] * 3]
        assert len(bound) == 3
    ta.clear_caches()
    ta.eig(a)
    assert len(bound) == 4


def test_options_that_cannot_be_hashed_are_read():
    assert ta.eigvals(np.eye(2), threads=np.array(1)).tolist() == [1, 1]
    with pytest.raises(TypeError, match="threads must be a whole number"):
        ta.eigvals(np.eye(2), threads=[1])


def test_a_field_of_a_packed_record_array():
    records = np.zeros((2, 2), [("flag", "u1"), ("value", "f8")])
    records["value"] = np.diag([1, 2])
    assert ta.eigvals(records["value"]).tolist() == [1, 2]


def test_a_dask_array_is_computed():
    values = ta.eigvals(pytest.importorskip("dask.array").eye(2, chunks=1))
    assert type(values) is np.ndarray and values.tolist() == [1, 1]


def test_tensors_are_answered_in_kind():
    torch = pytest.importorskip("torch")
    values, vectors = ta.eig(torch.diag(torch.tensor([1.0, 2.0])))
    assert torch.equal(values, torch.tensor([1, 2], dtype=torch.complex64))
    assert torch.equal(vectors, torch.eye(2, dtype=torch.complex64))
    with pytest.raises(RuntimeError, match="gradient"):
        ta.eigvals(torch.eye(2, requires_grad=True))


@pytest.mark.filterwarnings("error::UserWarning")
def test_a_call_inside_torch_compile_runs_outside_the_graph():
    torch = pytest.importorskip("torch")
    compiled = torch.compile(lambda a: ta.eigvals(2 * a) + 1, backend="eager")
    for scale in (1, 2):
        assert compiled(scale * torch.eye(2)).tolist() == [2 * scale + 1] * 2


def test_a_type_with_its_own_dispatch_gets_the_call():
    class Quantity:
        def __array_function__(self, function, types, args, kwargs):
            return np.array([5.0 if function is np.linalg.eigvals else 0.0])

    assert ta.eigvals(Quantity()).tolist() == [5]


def test_a_wrapped_array_also_gives_complex_results():
    values, vectors = ta.eig(ta.Tensor(np.eye(2, dtype=np.float32)))
    assert type(values) is type(vectors) is ta.Tensor
    assert values.dtype == vectors.dtype == np.complex64
