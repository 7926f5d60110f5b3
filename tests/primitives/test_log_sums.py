"""Log-sum-exp by ordinary products is as accurate in each entry as a sum term by term."""

import numpy as np
import pytest
import standin
from einsum.support import host, place
from memory.peaks import peak_of

import tensoralg as ta
from tensoralg.runtime import semirings
from tensoralg.runtime.log_sums import pairs


@pytest.fixture
def products(xp, monkeypatch):
    """Makes every pair take the route of products, and lists those that did."""
    from tensoralg.runtime.log_sums import host as device

    if xp is not np:
        from tensoralg.runtime.log_sums import gpu as device
    ran, run = [], device.Product.__call__
    monkeypatch.setattr(semirings, "_FEW_EXPONENTIALS", 0)
    monkeypatch.setattr(device, "is_faster", lambda pair: True)
    monkeypatch.setattr(device.Product, "__call__", lambda *x: ran.append(x[0]) or run(*x))
    ta.clear_caches()
    yield ran
    ta.clear_caches()


def log_sum(subscripts, *operands, **keywords):
    return ta.contract(subscripts, *operands, semiring="log-sum-exp", **keywords)


def term_by_term(subscripts, *operands):
    """The sums, and the size of the terms that each is made of, in extended precision."""
    given, output = subscripts.split("->")
    labels = output + "".join(sorted(set(given) - {",", *output}))
    terms = 0
    for own, x in zip(given.split(","), operands):
        kept = "".join([label for label in labels if label in own])
        spread = tuple([slice(None) if label in own else None for label in labels])
        terms = terms + np.einsum(f"{own}->{kept}", x.astype(np.longdouble))[spread]
    terms = terms.reshape(*terms.shape[: len(output)], -1)
    sums = np.logaddexp.reduce(terms, -1)
    return sums, np.nansum(np.exp(terms - sums[..., None]) * abs(terms), -1)


def check(xp, subscripts, *operands, **keywords):
    got = host(log_sum(subscripts, *place(xp, *operands), **keywords))
    with np.errstate(all="ignore"):
        wanted, size = term_by_term(subscripts, *operands)
        limits = np.finfo(got.dtype)
        margin = 4 * pairs.MOST_CANCELLATION * limits.eps * (abs(wanted) + size) + limits.tiny
        is_finite = np.isfinite(wanted)
        assert got.shape == wanted.shape
        assert (abs(got - wanted) <= margin)[is_finite].all()
    np.testing.assert_array_equal(got[~is_finite], wanted[~is_finite])
    return got


def spoiled(rng, x):
    x.flat[rng.integers(x.size, size=4)] = np.nan, np.inf, -np.inf, np.inf
    x[2], x[:, 3] = -np.inf, -np.inf
    return x


def peaked(rng, x):
    """One term is 0 and the others are far below, so a sum may be as small as 1e-20."""
    return np.where(np.eye(*x.shape), 0, x - 23)


VALUES = {
    "narrow": lambda rng, x: x,
    "wide": lambda rng, x: 30 * x,
    "underflowing": lambda rng, x: 1000 * x,
    "far from 0": lambda rng, x: x - 5000,
    "rows apart": lambda rng, x: x + 1000 * rng.normal(size=(len(x), 1)),
    "outliers": lambda rng, x: np.where(rng.random(x.shape) < 0.02, -900 * x, x),
    "sparse": lambda rng, x: np.where(rng.random(x.shape) < 0.8, -np.inf, x),
    "sparse and far": lambda rng, x: np.where(rng.random(x.shape) < 0.8, -np.inf, x + 900),
    "impossible": lambda rng, x: x - np.inf,
    "sparse and wide": lambda rng, x: np.where(rng.random(x.shape) < 0.8, -np.inf, 300 * x),
    "sums near 0": lambda rng, x: x / 100 - np.log(24) / 2,
    "peaked": peaked,
    "not finite": spoiled,
}


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("kind", VALUES)
def test_each_entry_is_accurate(xp, products, kind, dtype):
    rng, side = np.random.default_rng(0), 60 if xp is np else 7
    a, b = (VALUES[kind](rng, rng.normal(size=x)).astype(dtype) for x in ((side, 24), (24, side)))
    assert check(xp, "ij,jk->ik", a, b).dtype == dtype
    assert products


def test_shifts_that_cancel_lose_nothing(xp, products):
    a, b = np.random.default_rng(0).normal(size=(2, 6, 6))
    check(xp, "ij,jk->ik", a + 1e9, b - 1e9)
    a[:, 0], b[0] = 400, -900
    check(xp, "ij,jk->ik", a, b)


@pytest.mark.parametrize("scale", [1, 400])
@pytest.mark.parametrize(
    "subscripts",
    [
        "bij,bjk->kbi",
        "jbi,kjb->bik",
        "ilj,jkl->ki",
        "j,jk->k",
        "ij,j->i",
        "iij,jkl->ik",
        "ij,jk,kl->li",
        "bi,ijk,bj->b",
        "ij,jk,ki->",
        "ij,jk,l->ikl",
    ],
)
def test_other_contractions(xp, products, subscripts, scale):
    rng, extents = np.random.default_rng(1), dict(b=2, i=3, j=4, k=5, l=2)
    terms = subscripts.split("->")[0].split(",")
    operands = [scale * rng.normal(size=[extents[x] for x in term]) for term in terms]
    check(xp, subscripts, *operands)
    assert products


def test_views_and_broadcasts(xp, products):
    a, b = 300 * np.random.default_rng(2).normal(size=(2, 3, 8, 8))
    left, right = place(xp, a, b)
    got = log_sum("bij,bjk->bik", left[:1, ::-2].swapaxes(1, 2), right[:, 1::2, ::-1])
    wanted, _ = term_by_term("ji,bjk->bik", a[0, ::-2], b[:, 1::2, ::-1])
    np.testing.assert_allclose(host(got), wanted.astype(float), rtol=1e-13)
    assert products


@pytest.mark.parametrize("dtype", ["float16", "int32", "float64"])
def test_the_keywords_keep_their_meaning(xp, products, dtype):
    a, b = place(xp, *(3 * np.random.default_rng(3).normal(size=(2, 5, 5))).astype(dtype))
    for keywords in [{}, dict(order="F"), dict(unary=("neg", "abs"), alpha=2, post="tanh")]:
        got, wanted = (log_sum("ij,jk", a, b, engine=x, **keywords) for x in ("auto", "generated"))
        assert (got.dtype, got.strides) == (wanted.dtype, wanted.strides)
        np.testing.assert_allclose(host(got), host(wanted), rtol=8 * np.finfo(got.dtype).eps)
    out = a.astype(float)
    wanted = host(log_sum("ij,jk", out, b, engine="generated")) - 2 * host(out)
    assert log_sum("ij,jk", out, b, out=out, beta=-2) is out
    np.testing.assert_allclose(host(out), wanted, atol=1e-13)
    assert len(products) == 4


def test_tensors_and_plans_take_products_too():
    a = np.random.default_rng(4).normal(size=(40, 40))
    wanted = check(np, "ij,jk->ik", a, a)
    assert not np.array_equal(wanted, log_sum("ij,jk->ik", a, a, engine="generated"))
    assert np.array_equal(wanted, log_sum("ij,jk->ik", ta.Tensor(a), a).array)
    assert np.array_equal(wanted, ta.plan("ij,jk->ik", a, a, semiring="log-sum-exp")(a, a))


def test_nothing_waits_for_the_gpu(xp, products):
    if not hasattr(xp, "is_standin"):
        pytest.skip("only the stand-in counts waits")
    (a,), before = place(xp, 500 * np.eye(4)), standin.calls["synchronize"]
    log_sum("ij,jk", a, a)
    assert standin.calls["synchronize"] == before and products


@pytest.mark.parametrize("limit", [50_000, 8_000_000])
def test_a_memory_limit_holds(limit):
    a = 300 * np.random.default_rng(5).normal(size=(100, 100))
    got, peak = peak_of(np, lambda: log_sum("ij,jk", a, a, memory_limit=limit))
    assert peak - got.nbytes <= limit
    np.testing.assert_allclose(got, log_sum("ij,jk", a, a, engine="generated"), rtol=1e-13)


def test_a_matrix_that_comes_again_keeps_its_bits_and_may_change():
    rng = np.random.default_rng(6)
    vector, matrix = rng.normal(size=130), rng.normal(size=(130, 130))
    for _ in range(2):
        first = check(np, "i,ij->j", vector, matrix)
        for _ in range(3):
            assert np.array_equal(log_sum("i,ij->j", vector, matrix), first)
        check(np, "i,ij->j", vector, matrix.T)
        matrix[-1, -1] += 5
