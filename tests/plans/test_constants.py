"""Work on constants alone is done once, and changes no result."""

import gc
import weakref

import numpy as np
import pytest
from einsum.strategies import expressions
from einsum.support import assert_same, draw, place
from hypothesis import given
from hypothesis import strategies as st

import tensoralg as ta

CHAIN = "ij,jk,kl,l->i"


def chain(dtype="float64", n=40):
    return draw((n, n), (n, n), (n, n), (n,), dtype=dtype)


@given(
    expression=expressions(operands=(2, 5)),
    dtype=st.sampled_from(["float64", "float16", "int8", "bool", "complex64"]),
    data=st.data(),
)
def test_any_constants_agree_with_einsum(xp, expression, dtype, data):
    operands = draw(*expression.shapes, dtype=dtype, low=-1, high=1)
    constants = data.draw(st.sets(st.sampled_from(range(len(operands))), min_size=1))
    arrays = place(xp, *operands)
    plan = ta.plan(expression.subscripts, *arrays, constants=constants)
    got = plan(*[x for position, x in enumerate(arrays) if position not in constants])
    assert_same(got, np.einsum(expression.subscripts, *operands))
    assert str(plan)


def test_the_path_joins_the_constants_first():
    a, b, c, x = chain()
    plan = ta.plan(CHAIN, a, b, c, x, constants=[0, 1, 2])
    assert plan.flops == 2 * 40 * 40
    assert "constants 0, 1, 2 are contracted beforehand" in str(plan)
    assert_same(plan(x), a @ b @ c @ x)
    assert_same(np.einsum(CHAIN, a, b, c, x, optimize=["einsum_path", *plan.path]), plan(x))


def test_low_rank_constants_stay_apart():
    u, v, x = draw((2000, 2), (2, 2000), (2000,))
    assert ta.plan("ir,rj,j->i", u, v, x, constants=[0, 1]).flops == 2 * 2 * 4000


def test_half_precision_constants_are_not_rounded_between():
    a = np.full((40, 40), 300, "float16")  # a @ a overflows
    x = np.full(40, 2.0**-14, "float16")
    got = ta.plan("ij,jk,k->i", a, a, x, constants=[0, 1])(x)
    assert_same(got, np.full(40, 300 * 300 * 1600 / 2**14, "float16"))


def test_a_wider_out_widens_the_constants_too():
    operands = chain("int8")
    plan = ta.plan(CHAIN, *operands, constants=[0, 1, 2])
    for dtype in ("int64", "int8"):
        out = np.empty(40, dtype)
        assert_same(plan(operands[3], out=out), np.einsum(CHAIN, *operands, out=out.copy()))


def test_objects_keep_their_order():
    class Word(str):
        def __mul__(self, other):
            return Word(f"{self}{other}")

        def __radd__(self, zero):
            return self

    operands = [np.array([Word(letter)] * 2, object) for letter in "abcd"]
    assert ta.plan("i,i,i,i->i", *operands, constants=[1, 3])(*operands[::2])[0] == "abcd"


def test_wrong_operands_are_named():
    operands = chain()
    plan = ta.plan(CHAIN, *operands, constants=[0, 1, 2])
    with pytest.raises(TypeError, match="takes 1 operands beside its constants, but got 4"):
        plan(*operands)
    with pytest.raises(ValueError, match=r"shape \(3,\), but \(40,\) was planned"):
        plan(np.ones(3))
    for constants in ([4], [-1], ["a"], [1]):
        with pytest.raises(ValueError, match="positions of operands that are arrays"):
            ta.plan("i,i", np.ones(2), ta.Spec(2), constants=constants)


def test_a_dropped_plan_frees_its_constants():
    operands = chain()
    plan = ta.plan(CHAIN, *operands, constants=[0, 1, 2])
    plan(operands[3])
    held = [weakref.ref(x) for x in (*plan._constants.values(), *plan._folded)]
    del plan
    gc.collect()
    assert [reference() for reference in held] == [None] * 4


def test_host_constants_under_device_cuda_give_a_host_result(cupy):
    a, b, c, x = chain()
    got = ta.plan(CHAIN, a, b, c, ta.Spec(40), constants=[0, 1, 2], device="cuda")(x)
    assert type(got) is np.ndarray
    assert_same(got, a @ b @ c @ x)


def test_tensor_constants_pass_gradients_to_the_other_operands():
    torch = pytest.importorskip("torch")
    a, b, c, x = (torch.tensor(x, requires_grad=True) for x in chain())
    plan = ta.plan(CHAIN, a, b, c, x, constants=[0, 1, 2])
    for _ in range(2):
        plan(x).sum().backward()
    assert a.grad is None
    assert torch.equal(x.grad, 2 * (a @ b @ c).sum(0))
