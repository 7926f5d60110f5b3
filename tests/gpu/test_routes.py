"""Each GPU route, forced in turn, against NumPy."""

import numpy as np
import pytest
from gpu_cases import BATCHES, PRODUCTS, UNARY, assert_close, forced, operands

import tensoralg as ta
from tensoralg.engines.cuda import hot_shapes

DTYPES = ["float64", "float32", "complex64", "int32", "complex128", "float16", "int8", "bool"]
ROUTES = {
    "tiled": PRODUCTS,
    "warpgroup": [
        ("ik,kj->ij", dict(i=150, j=137, k=270)),
        ("ki,jk->ji", dict(i=140, j=56, k=128)),
        ("fbea,cedf->dcba", dict(a=12, b=11, c=7, d=9, e=6, f=20)),
        ("p,xpi,xpj->ij", dict(p=300, x=3, i=60, j=44)),
        ("bik,bjk,bij->bij", dict(b=2, i=70, j=41, k=43)),
    ],
    "fused": BATCHES + UNARY[:3],
    "loop nest": PRODUCTS[:3] + BATCHES[:3] + UNARY,
    "chain": [
        ("pq,ip,jq->ij", dict(p=3, q=3, i=3, j=3)),
        ("bdik,acaj,ikab,ajac,ikbd->", dict(a=3, b=4, c=5, d=3, i=4, j=3, k=5)),
        ("xyf,xtf,ytpf,fr->tpr", dict(x=5, y=5, f=6, t=14, p=13, r=17)),
        ("ij,jk,kl->il", dict(i=23, j=31, k=29, l=19)),
        ("ia,ajb,bk,jc->ikc", dict(i=3, a=17, j=9, b=14, k=23, c=21)),
        ("cik,ckl,lj->jci", dict(c=301, i=3, k=4, l=3, j=5)),
    ],
    "cuBLAS": PRODUCTS[:6],
    "cuTENSOR": PRODUCTS[:6] + UNARY,
}
# These kernels split a long mode by one of its divisors, which a family does not have.
SPLIT_SUMS = [("fused", "ab,ba->"), ("fused", "ijab,iajb,i->j")]
CASES = [
    pytest.param(word, *case, number, id=f"{word}-{case[0]}")
    for word, cases in ROUTES.items()
    for number, case in enumerate(cases)
]


def dtypes_for(word, number, count):
    """A few for each case, and all over the cases of a route."""
    if word == "warpgroup":
        return ["float32", "complex64"]
    usable = [x for x in DTYPES if not word.startswith("cu") or np.dtype(x).kind in "fc"]
    return [usable[(number * count + n) % len(usable)] for n in range(count)]


@pytest.mark.parametrize(("word", "subscripts", "sizes", "number"), CASES)
def test_route_matches_numpy(cupy, word, subscripts, sizes, number):
    for dtype, alone in zip(dtypes_for(word, number, 3), (False, True, False)):
        arrays = operands(subscripts, sizes, dtype)
        out = cupy.asarray(np.einsum(subscripts, *arrays).copy() * 0).astype(dtype)
        with forced(word, alone or (word, subscripts) in SPLIT_SUMS):
            ta.einsum(subscripts, *map(cupy.asarray, arrays), out=out)
        assert_close(out.get(), subscripts, arrays)


@pytest.mark.parametrize(("word", "subscripts", "sizes", "number"), CASES)
def test_route_on_views_with_non_finite_values(cupy, word, subscripts, sizes, number):
    dtype = ["float32", "float32" if word == "warpgroup" else "float64", "complex64"][number % 3]
    padded = operands(subscripts, {label: size + 1 for label, size in sizes.items()}, dtype)
    padded[0].flat[-1], padded[-1].flat[-2] = np.inf, np.nan
    cuts = [(slice(1, None),) * x.ndim for x in padded]
    is_copy = sorted(subscripts.split("->")[0]) == sorted(subscripts.split("->")[1])
    if number % 2 and not (is_copy and word == "cuTENSOR"):  # it cannot read backwards
        cuts[-1] = (slice(None, 0, -1), *cuts[-1][1:])
    arrays = [x[cut] for x, cut in zip(padded, cuts)]
    shape = [sizes[label] for label in subscripts.split("->")[1]]
    inside = (*[slice(1, -1)] * len(shape), ...)
    guarded = cupy.asarray(np.full([size + 2 for size in shape], 7, dtype))
    views = [cupy.asarray(x)[cut] for x, cut in zip(padded, cuts)]
    with forced(word, alone=number % 4 < 2 or (word, subscripts) in SPLIT_SUMS):
        ta.einsum(subscripts, *views, out=guarded[inside])
    stored = guarded.get()
    assert_close(stored[inside].copy(), subscripts, arrays)
    stored[inside] = 7
    assert (stored == 7).all()


@pytest.mark.parametrize(
    ("word", "subscripts", "sizes", "number"),
    [
        x
        for x in CASES
        if x.values[0] in ("tiled", "warpgroup", "fused") and x.values[:2] not in SPLIT_SUMS
    ],
)
def test_a_hot_shape_gets_its_own_kernel_and_keeps_its_bits(cupy, word, subscripts, sizes, number):
    dtype = dtypes_for(word, number, 1)[0] if number < 4 else "float32"
    arrays = operands(subscripts, sizes, dtype)
    placed, results, names = [*map(cupy.asarray, arrays)], [], []
    with forced(word) as launched:
        for _ in range(3):
            start = len(launched)
            results.append(ta.contract(subscripts, *placed).get())
            names.append(" ".join([route.describe() for _, route in launched[start:]]))
    assert "general" in names[0] and "general" not in names[-1]
    assert_close(results[0], subscripts, arrays)
    np.testing.assert_array_equal(results[0], results[-1])


@pytest.mark.parametrize("dtype", ["float32", "float64", "float16"])
@pytest.mark.parametrize(
    ("word", "subscripts", "sizes"),
    [
        ("fused", "zik,zkl,zlj->zij", dict(i=3, k=4, l=2, j=3)),
        ("fused", "zui,zuj,ijk->zuk", dict(u=10, i=2, j=3, k=2)),
        ("fused", "z,zij->zji", dict(i=4, j=12)),
        ("tiled", "zk,kj->zj", dict(k=20, j=11)),
        ("tiled", "zi,zj->ij", dict(i=18, j=9)),
    ],
)
def test_batches_of_any_length_share_one_kernel_with_constants(
    cupy, monkeypatch, word, subscripts, sizes, dtype
):
    def results(lengths):
        cases = [operands(subscripts, {**sizes, "z": n}, dtype, seed=n) for n in lengths]
        found = [ta.contract(subscripts, *map(cupy.asarray, arrays)).get() for arrays in cases]
        assert_close(found[-1], subscripts, cases[-1])
        return found

    lengths = [600, 513, 1024, 769, 1001]
    with forced(word) as launched:
        monkeypatch.setattr(hot_shapes, "_PLANNING_SECONDS", 0)
        results([700, 710, 720])
        hot_shapes._State.compiling.join()
        results([730])
        launched.clear()
        compiled = ta.cache_info()["kernels_compiled"]
        shared = results(lengths)
        assert not any("general" in route.describe() for _, route in launched)
        assert ta.cache_info()["kernels_compiled"] == compiled
    for length, got in zip(lengths, shared):
        with forced(word) as launched:
            np.testing.assert_array_equal(results([length])[0], got)
        assert any("general" in route.describe() for _, route in launched)


def test_shapes_that_repeat_among_others_get_their_own_kernels(cupy):
    calls = [(x, [*map(cupy.asarray, operands(x, sizes, "float32"))]) for x, sizes in BATCHES[:2]]
    with forced("fused") as launched:
        for _ in range(6):
            launched.clear()
            for subscripts, arrays in calls:
                ta.einsum(subscripts, *arrays)
        assert len(launched) == 2 and all("fused kernel" in x.describe() for _, x in launched)
