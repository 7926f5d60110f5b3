"""svd, qr and eigh of block tensors, against NumPy's on their dense forms."""

import numpy as np
import pytest

import tensoralg as ta
from tensoralg.blocks import solving

from .support import assert_close, dense, host, numbers, random_axis, random_tensor

BOND, SITE = {-2: 3, 0: 9, 2: 6, 4: 1}, {-1: 1, 1: 2}


def theta(xp, dtype="float64"):
    rng = np.random.default_rng(0)
    axes = [BOND, SITE, SITE, BOND]
    return random_tensor(rng, axes, xp, dtype, lambda a, s, t, b: a + s + t == b)


def values_of(tensor, rows):
    array = dense(tensor)
    return np.linalg.svd(array.reshape(np.prod(array.shape[:rows]), -1), compute_uv=False)


def assert_orthonormal(subscripts, factor):
    gram = dense(ta.einsum(subscripts, factor.conj(), factor))
    assert_close(gram, np.eye(len(gram), dtype=gram.dtype))


@pytest.mark.parametrize("dtype", ["float32", "float64", "complex128"])
def test_whole_factors(xp, dtype):
    a = theta(xp, dtype)
    u, s, vh = result = ta.svd("astb->ask,ktb", a)
    assert (s.ndim, len(s.blocks), result.discarded, s.device) == (1, 5, 0, a.device)
    assert_close(ta.einsum("ask,k,ktb->astb", u, s, vh), dense(a))
    assert_orthonormal("ask,asl", u)
    assert_orthonormal("ktb,ltb", vh)
    q, r = ta.qr("astb->kta,bks", a)
    assert_close(ta.einsum("kta,bks->astb", q, r), dense(a))
    assert_orthonormal("kta,lta", q)


@pytest.mark.parametrize("keep", [0, 0.1, 0.3, 1])
def test_random_patterns(xp, keep):
    rng = np.random.default_rng(1)
    for _ in range(6):
        a = random_tensor(rng, [random_axis(rng, most_keys=5) for _ in range(3)], xp, keep=keep)
        u, s, vh = ta.svd("abc->cka,bk", a, cutoff=1e-13, normalize=not keep)
        assert_close(ta.einsum("cka,k,bk->abc", u, s, vh), dense(a))
        q, r = ta.qr("abc->k,kabc", a)
        assert_close(ta.einsum("k,kabc->abc", q, r), dense(a))
        square = ta.einsum("abc,dbe->acde", a, a)
        w, v = ta.eigh("acde->ack,kde", square)
        assert_close(ta.einsum("ack,k,dek->acde", v, w, v), dense(square))


@pytest.mark.parametrize(
    "rule", [{"max_rank": 1}, {"max_rank": 11}, {"cutoff": 0.4}, {"max_discarded": 0.1}]
)
def test_one_truncation_across_all_sectors(xp, rule):
    a = theta(xp)
    u, s, vh = result = ta.svd("astb->ask,ktb", a, **rule)
    expected = ta.svd("astb->ask,ktb", dense(a), **rule)
    assert_close(np.sort(dense(s))[::-1], expected.S)
    assert float(result.discarded) == pytest.approx(expected.discarded)
    assert_close(ta.einsum("ask,k,ktb->astb", u, s, vh), np.einsum("ask,k,ktb->astb", *expected))
    assert all(s.axes[0].values())


@pytest.mark.parametrize("absorb", ["left", "right", "both"])
def test_absorbing_and_normalizing(xp, absorb):
    keywords = {"max_rank": 9, "absorb": absorb, "normalize": True}
    u, s, vh = ta.svd("astb->ask,ktb", theta(xp), **keywords)
    expected = ta.svd("astb->ask,ktb", dense(theta(np)), **keywords)
    assert_close(ta.tensordot(u, vh, 1), np.tensordot(expected.U, expected.Vh, 1))
    assert float(np.linalg.norm(s)) == pytest.approx(1)
    assert float(np.linalg.norm(u)) == pytest.approx(np.linalg.norm(expected.U))


@pytest.mark.parametrize("dtype", ["float64", "complex128"])
def test_eigh_keeps_the_largest_magnitudes(xp, dtype):
    rng = np.random.default_rng(2)
    a = random_tensor(rng, [BOND, SITE] * 2, xp, dtype, lambda a, s, b, t: a + s == b + t)
    a = a + a.transpose(2, 3, 0, 1).conj()
    w, v = result = ta.eigh("asbt->ask,kbt", a, max_rank=12)
    expected = ta.eigh("asbt->ask,kbt", dense(a), max_rank=12)
    assert_close(np.sort(dense(w)), expected.eigenvalues)
    assert all((np.diff(host(block)) >= 0).all() for block in w.blocks.values())
    assert float(result.discarded) == pytest.approx(expected.discarded)
    assert_close(ta.einsum("asbt,btk->ask", a, v), dense(v) * dense(w))
    assert_orthonormal("ask,asl", v)


def test_eigh_joins_a_row_with_its_column():
    w, _ = ta.eigh(ta.BlockTensor({("a", "b"): [[2]], ("b", "a"): [[2]], ("c", "c"): [[5]]}))
    assert {key: x.tolist() for (key,), x in w.blocks.items()} == {0: [-2, 2], 1: [5]}


def test_operands_are_contracted_first(xp):
    a, gate = theta(xp), xp.asarray(numbers(np.random.default_rng(3), (3, 3)))
    u, _, vh = ta.svd("ast...,ut->ask,ku...", a, gate, absorb="left")
    assert_close(ta.tensordot(u, vh, 1), np.einsum("astb,ut->asub", dense(a), host(gate)))
    assert_close(
        np.sort(dense(ta.svd("us,astb->auk,ktb", gate, a, max_rank=3).S))[::-1],
        values_of(ta.einsum("us,astb->autb", gate, a), 2)[:3],
    )


@pytest.mark.parametrize("sides", [[3] * 50 + [2] * 3, [110, 100, 90, 90, 4]])
def test_stacks_of_sectors_and_large_ones(xp, sides, monkeypatch):
    monkeypatch.setattr(solving, "_MOST_SECONDS_ON_HOST", 0)
    rng = np.random.default_rng(4)
    a = ta.BlockTensor({(n, -n): xp.asarray(numbers(rng, (x, x))) for n, x in enumerate(sides)})
    s = ta.svd(a, max_rank=40, absorb="both", normalize=True).S
    expected = values_of(a, 1)[:40]
    assert_close(np.sort(dense(s))[::-1], expected / np.linalg.norm(expected))
    assert_close(ta.tensordot(*ta.qr(a), 1), dense(a))
    square = ta.einsum("ij,kj", a, a)
    w, v = ta.eigh(square, max_rank=40)
    assert_close(ta.tensordot(square, v, 1), dense(v) * dense(w))


def test_refusals():
    a = theta(np)
    with pytest.raises(ValueError, match="'s' is in both outputs"):
        ta.svd("astb->ask,kstb", a)
    with pytest.raises(np.linalg.LinAlgError, match="needs subscripts"):
        ta.qr(a)
    with pytest.raises(np.linalg.LinAlgError, match="as many row axes"):
        ta.eigh("astb->ak,kstb", a)
    with pytest.raises(ValueError, match="key 0 of labels 'i' and 'j' has size 1 in the rows"):
        ta.eigh(ta.BlockTensor({(0, 0): np.ones((1, 2))}))
    with pytest.raises(np.linalg.LinAlgError, match="infinity or NaN"):
        ta.svd("astb->ask,ktb", a * np.nan)
    with pytest.raises(ValueError, match="has 4 axes but 3 labels"):
        ta.svd("ast->ask,kt", a)
