"""einsum and tensordot of block tensors, against NumPy's on their dense forms."""

import numpy as np
import pytest

import tensoralg as ta

from .support import check_einsum, random_axis, random_tensor

EXPRESSIONS = ["ij,jk->ik", "ij,kj->ki", "asb,btc->astc", "awc,astb->bwsct", "bij,bjk->bik", "ijb,jkb->ikb", "ij,ij->ij", "ij,ji->", "ijk,jik->k", "i,j->ij", "ij,kl->ljik", "ij,j->i", "ij,i->j", "ask,k->ask", "ii->", "ii->i", "iji->j", "ijk->kij", "ijk->j", "ij->", "ij->ij", "iij,jk->ki", "ij,kl->il", ",ij->ji", "ij,jk,kl->il", "ij,jk,ki->", "bi,bj,bk->kbij", "awc,astb,wxus,xyvt,byd->cuvd", "...j,jk->...k", "ab,bc,cd,de,ef,fg,gh->ah"]


def operands_for(rng, subscripts, xp=np, dtype="float64", keep=0.6, **axis):
    terms = subscripts.replace("...", "YZ").partition("->")[0].split(",")
    axes = {label: random_axis(rng, **axis) for label in sorted(set("".join(terms)))}
    return [random_tensor(rng, [axes[x] for x in term], xp, dtype, keep) for term in terms]


@pytest.mark.parametrize("subscripts", EXPRESSIONS)
def test_expressions(xp, subscripts):
    rng = np.random.default_rng(0)
    for keep in (0.6, 1, 0.15, 0):
        result = check_einsum(subscripts, *operands_for(rng, subscripts, xp, keep=keep))
        assert isinstance(result, ta.BlockTensor) == (not subscripts.endswith("->"))


@pytest.mark.parametrize("dtype", ["float32", "float64", "complex64", "complex128", "int64"])
def test_random_pairs_in_the_kernels(xp, dtype):
    rng = np.random.default_rng(1)
    for _ in range(12 if getattr(xp, "is_standin", False) else 150):
        owners = rng.choice(["lr", "lo", "ro", "lro"], rng.integers(1, 6), p=[0.3, 0.3, 0.3, 0.1])
        left, right, output = (
            "".join(rng.permutation([x for x, own in zip("abcde", owners) if side in own]))
            for side in "lro"
        )
        sizes = [(1, 2, 7, 24, 70), (1, 3, 8, 17), (1, 2, 5, 9)][max(len(owners) - 3, 0)]
        subscripts = f"{left},{right}->{output}"
        operands = operands_for(rng, subscripts, xp, dtype, 0.8, sizes=sizes, most_keys=2)
        check_einsum(subscripts, *operands, engine="generated")


@pytest.mark.parametrize("dtype", ["float32", "float64", "complex128"])
@pytest.mark.parametrize(
    ("subscripts", "extents"),
    [
        ("ij,jk->ik", [[270, 3], [300, 1], [410, 9]]),  # more than one panel each way
        ("ji,kj->ik", [[70, 33], [40, 17], [65, 130]]),
        ("ij,jk->ik", [[9], [700, 300, 2], [12]]),  # long sums into a small result
        ("ij,ij->", [[50, 3, 70], [90, 1]]),
        ("j,j->", [[3] * 300]),
        ("ij,j->i", [[100, 2], [257, 5]]),
    ],
)
def test_long_axes(xp, dtype, subscripts, extents):
    if getattr(xp, "is_standin", False) and (extents[0][0] > 200 or dtype == "float32"):
        pytest.skip("too slow to interpret")
    rng, terms = np.random.default_rng(2), subscripts.partition("->")[0].split(",")
    axes = {x: dict(enumerate(own)) for x, own in zip(sorted(set("".join(terms))), extents)}
    check_einsum(
        subscripts, *[random_tensor(rng, [*map(axes.get, x)], xp, dtype, 1) for x in terms]
    )


@pytest.mark.parametrize("dtype", ["bool", "int8", "uint16", "uint64", "float16", "complex64"])
@pytest.mark.parametrize("subscripts", ["ij,jk,kl->li", "ijk->ki", "ijk->kji"])
def test_dtypes(xp, dtype, subscripts):
    rng = np.random.default_rng(3)
    check_einsum(subscripts, *operands_for(rng, subscripts, xp, dtype, 0.9, sizes=(6, 9)))
