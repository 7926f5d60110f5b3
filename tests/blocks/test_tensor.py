"""BlockTensor itself: making one, looking at it, and what a solver does with it."""

import copy
import enum
import pickle
import subprocess
import sys

import numpy as np
import pytest

import tensoralg as ta

from .support import assert_close, dense, host, random_tensor

AXES = [{-1: 9, 1: 12}, {"down": 1, "up": 2}, {(0, 1): 13, (1, 0): 1, (2, 2): 8}]


def two_tensors(xp, dtype="complex128"):
    rng = np.random.default_rng(0)
    return random_tensor(rng, AXES, xp, dtype), random_tensor(rng, AXES, xp)


def test_blocks_are_views_of_one_buffer(xp):
    given = {(1, "b"): xp.ones((2, 1), "float32"), (0, "a"): xp.arange(6).reshape(2, 3).T}
    a = ta.BlockTensor(given)
    assert (a.shape, a.ndim, a.dtype, a.nbytes) == ((5, 3), 2, np.float64, 64)
    assert a.axes == ({0: 3, 1: 2}, {"a": 2, "b": 1})
    a.blocks[1, "b"][...] = 7
    assert host(a.data).tolist() == [0, 3, 1, 4, 2, 5, 7, 7]
    assert (host(given[1, "b"]) == 1).all()
    assert host(a.with_data(xp.arange(16)[::2]).blocks[1, "b"]).tolist() == [[12], [14]]


def test_dense_form(xp):
    a, _ = two_tensors(xp)
    assert type(a.to_dense()) is xp.ndarray
    np.testing.assert_array_equal(host(a.to_dense()), dense(a))
    empty = ta.BlockTensor({(0, 0): xp.ones((0, 2))}, [{1: 3}, {}])
    assert not empty.blocks
    np.testing.assert_array_equal(host(empty.to_dense()), np.zeros((3, 2)))
    assert host(ta.BlockTensor({(): xp.full((), 2.0)}).to_dense()).tolist() == 2


def test_any_hashable_value_is_a_key():
    Irrep = enum.IntEnum("Irrep", "A B", start=0)
    plain = ta.BlockTensor({(0,): [1.0], (1,): [2.0]})
    named = ta.BlockTensor({(Irrep.B,): [2.0], (Irrep.A,): [1.0]})
    assert [key.name for key in ta.einsum("i,i->i", named, named).axes[0]] == ["A", "B"]
    assert ta.einsum("i,i", plain, named) == 5
    mixed = ta.BlockTensor({(None,): [3.0], (frozenset("x"),): [4.0], (1,): [5.0]})
    assert ta.einsum("i,i", mixed, plain) == 10
    assert (mixed + plain).blocks[(1,)] == 7


@pytest.mark.parametrize(
    ("error", "match", "arguments"),
    [
        (
            ValueError,
            r"key 'k' of axis 1 has size 2 in block \(0, 'k'\) but size 3 in block \(1, 'k'\)",
            [{(0, "k"): np.ones((1, 2)), (1, "k"): np.ones((1, 3))}],
        ),
        (ValueError, "has size 2 in axes but size 1", [{(0,): [1.0]}, [{0: 2}]]),
        (ValueError, "the tensor has 1 axes", [{(0,): [1.0], (0, 1): [[1.0]]}]),
        (ValueError, "the tensor has 2 axes", [{(0,): [[1.0]]}]),
        (ValueError, "needs `axes`", [{}]),
        (ValueError, "negative", [{}, [{0: -1}]]),
        (TypeError, "must map keys to extents", [{}, [3]]),
        (TypeError, "needs a tuple", [{0: [1.0]}]),
        (TypeError, "must map tuples", [np.ones(3)]),
        (TypeError, "must hold numbers", [{(0,): ["text"]}]),
        (TypeError, "holds numbers", [{(0,): [1]}, None, object]),
    ],
)
def test_bad_blocks(error, match, arguments):
    with pytest.raises(error, match=match):
        ta.BlockTensor(*arguments)


def test_arithmetic(xp):
    a, b = two_tensors(xp)
    x, y = dense(a), dense(b)
    assert set(a.blocks) != set(b.blocks)
    for formula in [
        lambda a, b: 2 * a - b.conj(),
        lambda a, b: np.float64(3) * b + a.conj() / 2j,
        lambda a, b: -a * b + a,
        lambda a, b: sum([a, b, +a]),
        lambda a, b: np.sqrt(abs(a)) - np.conj(a).imag + np.real(a),
        lambda a, b: np.subtract(a, np.multiply(b, 2)) + np.zeros_like(b),
        lambda a, b: a.transpose(1, -1, 0),
        lambda a, b: np.transpose(a, (0, 2, 1)).T.astype("complex64"),
        lambda a, b: ta.transpose(b),
    ]:
        assert_close(formula(a, b), formula(x, y))
    assert_close(np.vdot(a, b) * b / np.linalg.norm(a), np.vdot(x, y) * y / np.linalg.norm(x))
    np.testing.assert_array_equal(dense(a), x)


def test_sums_join_the_keys_of_each_axis(xp):
    a, b = (ta.BlockTensor({(n,): xp.ones(n)}) for n in (2, 1))
    assert host((a - b).to_dense()).tolist() == [-1, 1, 1]
    assert np.vdot(a, b) == 0
    with pytest.raises(
        ValueError, match="key 2 of axis 0 has size 2 in the first tensor but size 3"
    ):
        a + ta.BlockTensor({(2,): xp.ones(3)})


def test_nothing_is_made_dense_in_silence():
    a, _ = two_tensors(np)
    x = dense(a)
    for call in [np.asarray, np.exp, np.sum, lambda a: a + 1, lambda a: x + a, lambda a: x * a]:
        with pytest.raises(TypeError):
            call(a)
    with pytest.raises(ValueError, match="Frobenius"):
        np.linalg.norm(a, axis=0)
    with pytest.raises(ValueError, match="each of the tensor's 3 axes"):
        a.transpose(0, 1)
    with pytest.raises(ValueError, match="shape"):
        a.with_data(np.ones(3))


def test_copies(xp):
    a, _ = two_tensors(xp)
    for other in (pickle.loads(pickle.dumps(a)), copy.deepcopy(a), a.copy()):
        assert (other.axes, other.device) == (a.axes, a.device)
        assert_close(other + a, 2 * dense(a))
        other.data[...] = 0
        assert dense(a).any()


def test_moves(cupy):
    a, _ = two_tensors(np)
    moved = a.to_device("cuda")
    assert (type(moved.data), moved.device) == (cupy.ndarray, "cuda:0")
    assert "device='cuda:0'" in repr(moved)
    np.testing.assert_array_equal(moved.to_device("cpu").data, a.data)
    with pytest.raises(TypeError, match="on the host but the second on GPU 0"):
        a + moved
    with pytest.raises(
        TypeError, match=r"block \(0,\) is on the host but block \(1,\) is on GPU 0"
    ):
        ta.BlockTensor({(0,): np.ones(1), (1,): cupy.ones(1)})
    with pytest.raises(ValueError, match="device must be"):
        a.to_device("gpu")


def test_a_long_repr_is_cut_short():
    text = repr(ta.BlockTensor({(n, -n): np.ones((2, 3)) for n in range(1000)}))
    assert "1000 blocks: {(0, 0): 2x3, (1, -1): 2x3, " in text
    assert text.endswith(", ...})") and len(text) < 300


def test_dense_calls_load_no_block_code_and_tiny_blocks_no_compiler():
    script = """
import sys, numpy as np, tensoralg as ta
ta.svd(ta.einsum("ij,jk", np.eye(3), np.eye(3)))
assert not [name for name in sys.modules if "blocks" in name or "grouped" in name]
a = ta.BlockTensor({(0, 0): np.ones((3, 3)), (1, 2): np.ones((2, 4))})
ta.svd(ta.einsum("ij,kj,kl->il", a, a, a) + a).U.to_dense()
assert "llvmlite" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.parametrize("dtype", ["float32", "complex128", "int8"])
def test_inner_products_of_long_buffers(dtype):
    rng, axes = np.random.default_rng(1), [{0: 100, 1: 60}] * 2
    a, b = (random_tensor(rng, axes, dtype=dtype, keep=1) for _ in range(2))
    assert_close(np.vdot(a, a + b), np.asarray(np.vdot(dense(a), dense(a + b))))
    assert_close(np.linalg.norm(a), np.asarray(np.linalg.norm(dense(a))))
