"""Unchanged NumPy code on Tensors. tests/differential has the random calls."""

import collections
import copy
import pickle

import numpy as np
import pytest
from einsum.support import assert_same, draw, host, place

import tensoralg as ta

ROUTED = {
    "einsum": lambda a, b: np.einsum("ij,jk->ik", a, b),
    "einsum with lists": lambda a, b: np.einsum(a, [0, 1], b, [1, 2], optimize=True),
    "tensordot": lambda a, b: np.tensordot(a, b, axes=([0], [1])),
    "dot": np.dot,
    "dot method": lambda a, b: a.dot(b),
    "matmul": np.matmul,
    "@": lambda a, b: a @ b,
    "reflected @": lambda a, b: b @ a,
    "inner": np.inner,
    "outer": np.outer,
    "vdot": np.vdot,
    "kron": np.kron,
    "multi_dot": lambda a, b: np.linalg.multi_dot([b, a, b[0]]),
    "trace": lambda a, b: np.trace(a, 1),
    "sum": lambda a, b: np.sum(a, 0),
    "sum by keyword": lambda a, b: np.sum(a=a, axis=(0,), keepdims=True),
    "prod": lambda a, b: a.prod(axis=-1),
    "max": lambda a, b: np.max(a, 1),
    "min": lambda a, b: a.min(),
}


def bare(value):
    return value.array if isinstance(value, ta.Tensor) else value


@pytest.mark.parametrize("name", ROUTED)
def test_calls_reach_tensoralg(xp, name):
    a, b = draw((3, 3), (3, 3), dtype="int8")
    x, y = place(xp, a, b)
    if name == "reflected @" and xp is not np:
        y = ta.Tensor(y)  # the stand-in's operators never defer
    assert_same(bare(ROUTED[name](ta.Tensor(x), y)), ROUTED[name](a, b))
    with ta.options(engine="cutensor"), pytest.raises(ValueError, match="cutensor"):
        ROUTED[name](ta.Tensor(a), b)


@pytest.mark.parametrize("function", [np.max, np.min, np.maximum.reduce])
def test_an_extreme_needs_elements_only_along_its_axis(xp, function):
    for shape in (0, 0), (0, 3):
        with pytest.raises(ValueError, match="no identity"):
            function(ta.Tensor(xp.zeros(shape)), axis=0)
    assert function(ta.Tensor(xp.zeros((3, 0))), axis=0).shape == (0,)


@pytest.mark.parametrize("ufunc", [np.add, np.multiply, np.maximum, np.minimum])
@pytest.mark.parametrize("keywords", [{}, {"axis": None}, {"axis": (0, 2), "keepdims": True}])
def test_the_reduce_method_of_a_ufunc(xp, ufunc, keywords):
    values = np.arange(-3, 9, dtype="int8").reshape(2, 3, 2)
    got = ufunc.reduce(ta.Tensor(xp.asarray(values)), **keywords)
    assert_same(getattr(got, "array", got), ufunc.reduce(values, **keywords))


def test_einsum_path_and_transpose(xp):
    x = ta.Tensor(xp.zeros((2, 3)))
    assert np.einsum_path("ij,kj", x, x)[0] == ["einsum_path", (0, 1)]
    np.transpose(x)[2, 1] = 5
    assert float(x[1, 2]) == 5


@pytest.mark.parametrize("matrix", [[[2.0, 1], [0, 3]], [[0.0, -1], [1, 0]], [[1j, 0], [0, 2]]])
def test_eig_has_the_dtype_of_numpy(matrix):
    x, wanted = ta.Tensor(matrix), np.linalg.eig(matrix)
    got = np.linalg.eig(x)
    assert_same(got.eigenvalues.array, wanted.eigenvalues, 1e-14)
    assert_same(got.eigenvectors.array, wanted.eigenvectors, 1e-14)
    assert_same(np.linalg.eigvals(x).array, wanted.eigenvalues, 1e-14)


@pytest.mark.parametrize(
    "function", [np.matmul, np.dot, lambda a, b, out: np.sum(a, 0, out=out[0])]
)
def test_out(xp, function):
    a, b = draw((3, 3), (3, 3))
    wanted, out = np.zeros((3, 3)), ta.Tensor(xp.zeros((3, 3)))
    function(a, b, out=wanted)
    assert isinstance(function(*map(ta.Tensor, place(xp, a, b)), out=out), ta.Tensor)
    assert_same(out.array, wanted)


def test_a_tensor_as_out_is_enough():
    out = ta.Tensor(np.zeros(2))
    assert np.einsum("ij->i", np.ones((2, 3)), out=out) is out
    assert np.add(np.ones(2), out.array, out=out) is out
    assert_same(out.array, np.full(2, 4.0))


def test_a_whole_script(xp):
    def script(x):
        y = np.exp(x - x.max(axis=1, keepdims=True))
        y /= y.sum(axis=1)[:, None]
        y[y < 0.05] = 0
        y @= y.T @ y
        z = np.concatenate([y, -(y**2)]).reshape(4, -1).T.astype("float32")
        first, second = np.split(z, 2)
        rows = [abs(row).mean() for row in 1 - first // 2]
        return np.where(second > 0, second, np.stack(rows)[:, None]) * len(z) + float(z[0, 0])

    (a,) = draw((4, 3))
    assert_same(script(ta.Tensor(xp.array(a))).array, script(a), 1e-5)


@pytest.mark.parametrize(
    "call",
    [
        lambda x: np.sum(x, where=x > 0),
        lambda x: np.max(x[:0], 0, None, False, 7),
        lambda x: np.sum(x / 2, dtype=int),
        lambda x: np.max(x * 1j),
        lambda x: np.dot(x, 2),
        lambda x: x @ [1, 2, 3],
        lambda x: [[1, 2]] @ x,
        lambda x: np.matmul(x, x.T, dtype="float32"),
        lambda x: np.sum(x.astype("timedelta64[s]")),
        lambda x: np.add.reduce(x, 1),
        lambda x: divmod(7, x + 9)[1],
        lambda x: np.stack(collections.deque([x, x])),
        lambda x: np.zeros(2, like=x),
        lambda x: np.eye(2, like=x),
        lambda x: np.linalg.svd(x).S,
        lambda x: np.array(x.tolist()),
        lambda x: np.from_dlpack(x),
        lambda x: x.imag,
        lambda x: np.linalg.multi_dot(np.stack([x @ x.T] * 3)),
        lambda x: pickle.loads(pickle.dumps(x)),
    ],
)
def test_the_rest_is_left_to_numpy(call):
    (a,) = draw((2, 3))
    assert_same(bare(call(ta.Tensor(a))), call(a))


def test_subclasses_keep_their_rules():
    masked = np.ma.array([1.0, 2.0, 4.0], mask=[0, 1, 0])
    assert np.sum(ta.Tensor(masked)) == 5


def test_an_axis_of_size_one_does_not_broadcast_in_a_product():
    for function in (np.matmul, np.dot, np.inner, np.vdot):
        with pytest.raises(ValueError):
            function(ta.Tensor(np.ones((2, 1))), np.ones((3, 3)))


def test_wrapping_copies_nothing(xp):
    array = xp.zeros(3)
    x = ta.Tensor(ta.Tensor(array))
    assert x.array is array
    x += 1
    duplicate = copy.copy(x)
    duplicate += 1
    assert host(array).tolist() == [1, 1, 1]


def test_conversions():
    x = ta.Tensor([[1, 2], [3, 4]])
    assert np.asarray(x) is x.array
    assert repr(x) == "Tensor(array([[1, 2],\n              [3, 4]]))"
    assert (str(x), f"{x[0, 0, ...]:.1f}", 3 in x) == (str(x.array), "1.0", True)
    assert type(np.sum(x)) is np.int64


def test_tensoralgs_own_functions_keep_their_options_and_plans_take_tensors():
    x = ta.Tensor(np.ones((3, 3), "int64"))
    with pytest.raises(ValueError, match="engine 'blas'"):
        ta.einsum("ij,jk", x, x, engine="blas")
    assert_same(ta.plan("ij,jk", x.array, x.array)(x, x).array, np.full((3, 3), 3))


@pytest.mark.filterwarnings("ignore:you are shuffling")
@pytest.mark.parametrize("generator", [np.random.default_rng, np.random.RandomState])
@pytest.mark.parametrize("shape", [(9,), (9, 2), (9, 2, 3)])
def test_shuffling_moves_rows_as_it_does_in_an_array(xp, generator, shape):
    wanted = np.arange(np.prod(shape)).reshape(shape)
    x = ta.Tensor(xp.array(wanted))
    for seed in range(3):
        generator(seed).shuffle(x)
        generator(seed).shuffle(wanted)
        assert_same(x.array, wanted)


@pytest.mark.filterwarnings("ignore:you are shuffling")
@pytest.mark.parametrize("dtype", ["i4,f8", object])
def test_shuffling_records_and_objects(dtype):
    wanted = np.arange(9).astype(dtype)
    x = ta.Tensor(wanted.copy())
    np.random.RandomState(0).shuffle(x)
    np.random.RandomState(0).shuffle(wanted)
    assert_same(x.array, wanted)


def test_rows_are_views_even_in_what_looks_like_a_swap():
    plain = np.arange(6).reshape(3, 2)
    wrapped = ta.Tensor(plain.copy())
    for x in (plain, wrapped):
        second, first = x[1], x[0]
        x[0] = second
        first *= 2
        x[1] = first
    assert_same(wrapped.array, plain)


@pytest.mark.parametrize("dtype", ["uint8", "int64", "float32"])
@pytest.mark.parametrize("shape", [(6,), (2, 3)])
def test_bytes_are_the_arrays(shape, dtype):
    array = np.arange(6, dtype=dtype).reshape(shape).T
    assert bytes(ta.Tensor(array)) == array.tobytes()


@pytest.mark.parametrize("dtype", ["float32", "complex128", "bool", "int32"])
def test_tiny_calls_in_numpy_agree_with_ours(dtype):
    def results(x):
        products = x @ x, np.dot(x, x.array), np.inner(x, x), np.outer(x.array, x), np.vdot(x, x)
        sums = (
            np.sum(x),
            x.sum(0),
            np.prod(x, axis=-1, keepdims=True),
            np.trace(x, 1),
            x.real.max(1),
        )
        return *products, *sums, np.transpose(x, axes=(1, 0))

    x = ta.Tensor(np.arange(9).reshape(3, 3).astype(dtype))
    with ta.options(threads=1):  # which only our own routes can follow
        ours = results(x)
    for got, wanted in zip(results(x), ours):
        assert (type(got), got.dtype) == (type(wanted), wanted.dtype)
        assert np.array_equal(np.asarray(got), np.asarray(wanted))
