import numpy as np
import pytest
from einsum.support import assert_same, assert_same_outcome, draw, outcome, place

import tensoralg as ta

CALLS = {
    "einsum": lambda a, **keywords: ta.einsum("ij,jk", a, a, **keywords),
    "tensordot": lambda a, **keywords: ta.tensordot(a, a, 1, **keywords),
    "contract": lambda a, **keywords: ta.contract("ij,jk", a, a, **keywords),
    "reduce": lambda a, **keywords: ta.reduce("ijk->ij", (a @ a)[..., None], op="max", **keywords),
    "plan": lambda a, **keywords: ta.plan("ij,jk", a, a, **keywords)(a, a),
}


@pytest.mark.parametrize("name", CALLS)
def test_keyword_values_that_cannot_be_hashed(xp, name):
    (a,) = draw((3, 3))
    for keywords in {"threads": np.array(1)}, {"memory_limit": np.array(2**20)}:
        assert_same(CALLS[name](xp.array(a), **keywords), a @ a)
    for keyword in "engine", "workspace", "memory_limit", "threads", "tune", "client":
        with pytest.raises((TypeError, ValueError), match=keyword):
            CALLS[name](xp.array(a), **{keyword: ["auto"]})


@pytest.mark.parametrize("keywords", [{"order": ["C"]}, {"casting": {}}, {"dtype": [("x", "f8")]}])
def test_numpys_keywords_that_cannot_be_hashed(xp, keywords):
    with pytest.raises(TypeError, match=next(iter(keywords))):
        CALLS["einsum"](xp.ones((2, 2)), **keywords)


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ({"dtype": None}, {"dtype": np.dtype("float64")}),
        ({"compute_dtype": None}, {"compute_dtype": np.dtype("float64")}),
        ({"threads": 1}, {"threads": 1.0}),
        ({"threads": 1}, {"threads": True}),
        ({"memory_limit": 2**20}, {"memory_limit": 2.0**20}),
        ({"progress": False}, {"progress": 0}),
        ({"algorithm": 1}, {"algorithm": 1.0}),
        ({"optimize": True}, {"optimize": 1}),
    ],
    ids=str,
)
def test_a_call_does_not_depend_on_an_earlier_one_with_an_equal_key(xp, first, second):
    terms = xp.array(np.array([2**24, 1, -(2**24)], "float32"))
    ta.clear_caches()
    alone = outcome(lambda: ta.einsum("i->", terms, **second))
    ta.clear_caches()
    ta.einsum("i->", terms, **first)
    after = outcome(lambda: ta.einsum("i->", terms, **second))
    assert_same_outcome(after, alone.get() if hasattr(alone, "get") else alone)


def test_labels_of_any_kind(xp):
    a, b = draw((2, 3), (3, 4))
    first, second = place(xp, a, b)
    for i, j, k in ("row", "", "a,b->\ud800"), ("1", 1, -(10**30)), map(np.array, range(3)):
        assert_same(ta.einsum(first, [i, j], second, iter([j, k]), [i, k]), a @ b)
    ta.einsum(first, [0, 1], [1])
    with pytest.raises(TypeError, match="a label must be"):
        ta.einsum(first, [0, 1.0], [1])


@pytest.mark.parametrize(
    ("subscripts", "shapes"),
    [
        (",->", [(), ()]),
        ("->", [()]),
        ("i,i->", [(0,), (0,)]),
        ("ij,jk->ik", [(2, 0), (0, 3)]),
        ("ij,jk,->ik", [(0, 2), (2, 3), ()]),
        ("ij,j->i", [(2, 1), (0,)]),
    ],
)
def test_scalar_and_empty_operands_with_out(xp, subscripts, shapes):
    arrays = draw(*shapes, low=1)
    wanted = np.einsum(subscripts, *arrays)
    for function in ta.einsum, ta.contract:
        out = xp.full(wanted.shape, np.nan)
        assert function(subscripts, *place(xp, *arrays), out=out) is out
        assert_same(out, wanted)


@pytest.mark.parametrize("extent", [3, 40])
def test_out_may_overlap_any_operand(xp, extent):
    (whole,) = draw((extent + 1, extent))
    for view in lambda x: x[1:], lambda x: x[:-1].T, lambda x: x[:0:-1, ::-1]:
        placed = xp.array(whole)
        result = ta.einsum("ij,jk->ik", placed[:-1], placed[1:], out=view(placed))
        assert_same(result, whole[:-1] @ whole[1:])


@pytest.mark.parametrize("extent", [3, 300])
def test_fields_of_records_as_operands_and_out(extent):
    records = np.zeros((extent, extent), [("flag", "i1"), ("x", "f8"), ("y", "f8"), ("pad", "7i1")])
    for each in records, records[["flag", "x", "y"]].astype("i1,f8,f8"):
        flag, x, y = (each[name] for name in each.dtype.names[:3])
        x[...] = draw(x.shape)[0]
        ta.einsum("ij,kj->ik", x, x, out=y)
        assert_same(y, x @ x.T)
        assert not flag.any()
        y.flags.writeable = False
        with pytest.raises(ValueError, match="read-only"):
            ta.einsum("ij,kj->ik", x, x, out=y)
