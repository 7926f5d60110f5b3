"""The keywords, dtypes and errors that the primitives share."""

import numpy as np
import pytest
import standin
from differential import reference
from einsum.support import assert_same, draw, host, place

import tensoralg as ta
from tensoralg.planning import operators
from tensoralg.runtime import dispatch

SPECIAL = [0.0, -0.0, 0.25, -0.75, 1, -1, 2.5, 30, -30, 1e-20, np.inf, -np.inf, np.nan]


@pytest.mark.parametrize("engine", ["auto", "generated"])
@pytest.mark.parametrize("name", sorted(operators.UNARY))
def test_each_operator_on_special_values(xp, name, engine):
    x = np.array(SPECIAL)
    with np.errstate(all="ignore"):
        wanted = reference.UNARY[name](x)
    got = ta.permute("i->i", xp.array(x), unary=name, engine=engine)
    np.testing.assert_allclose(host(got), wanted, rtol=1e-13, strict=True)


@pytest.mark.parametrize("engine", ["auto", "generated"])
@pytest.mark.parametrize("name", sorted(operators.COMPLEX))
def test_each_complex_operator(xp, name, engine):
    x = np.array([1 + 2j, -3 + 0j, complex(-3, -0.0), -1e-150 + 1e-150j, 0.5j, 2 - 1e-9j])
    got = ta.permute("i->i", xp.array(x), unary=name, engine=engine)
    np.testing.assert_allclose(host(got), reference.UNARY[name](x), rtol=1e-13, strict=True)


@pytest.mark.parametrize("name", ["reciprocal", "sqrt", "abs", "log"])
def test_complex_infinities(xp, name):
    x = np.array([np.inf, -np.inf, complex(1, np.inf), complex(-1, -np.inf)])
    got = ta.permute("i->i", xp.array(x), unary=name, engine="generated")
    np.testing.assert_allclose(host(got), reference.UNARY[name](x), rtol=1e-13)


@pytest.mark.parametrize("dtype", ["complex64", "complex128"])
@pytest.mark.parametrize("name", ["reciprocal", "sqrt", "log", "exp"])
def test_complex_numbers_at_the_ends_of_the_range(xp, name, dtype):
    limits = np.finfo(dtype)
    large, small = 0.9 * float(limits.max), float(limits.smallest_subnormal)
    values = {
        "reciprocal": [complex(large, -large), complex(limits.tiny, limits.tiny)],
        "exp": [np.log(large) + 0.3 + 0.785j, np.log(large) + 1 + 0j, -1000 + 1j],
    }.get(name, [complex(-large, large), complex(small, 0), complex(small, -small), 1 + 1e-9j])
    x = np.array(values, dtype)
    with np.errstate(over="ignore"):
        wanted = 0.25 / (0.25 * x) if name == "reciprocal" else reference.UNARY[name](x)
    got = host(ta.permute("i->i", xp.array(x), unary=name, engine="generated"))
    for part in np.real, np.imag:
        np.testing.assert_allclose(part(got), part(wanted), rtol=16 * limits.eps, atol=small)


@pytest.mark.parametrize(
    ("given", "keywords", "wanted"),
    [
        ("int8", {}, "int8"),
        ("bool", {}, "bool"),
        ("bool", {"alpha": 2}, "int64"),
        ("int32", {"unary": "sqrt"}, "float64"),
        ("int16", {"post": "sqrt"}, "float32"),
        ("int8", {"unary": "square", "post": "relu"}, "int8"),
        ("int32", {"alpha": 0.5}, "float64"),
        ("int32", {"alpha": 1.0}, "float64"),
        ("int8", {"dtype": "int64"}, "int64"),
        ("float32", {"alpha": 0.1}, "float32"),
        ("float32", {"alpha": np.float64(0.1)}, "float64"),
        ("float32", {"alpha": 1j}, "complex64"),
        ("float16", {"alpha": 0.5}, "float16"),
        ("float64", {"dtype": "float32"}, "float32"),
        ("complex64", {"unary": "abs"}, "float32"),
        ("complex128", {"post": "abs"}, "float64"),
        ("complex128", {"post": "abs", "dtype": "float32"}, "float32"),
        ("complex64", {"post": "abs", "compute_dtype": "float64"}, "float32"),
    ],
)
def test_dtypes(xp, given, keywords, wanted):
    (a,) = draw((3, 4), dtype=given, low=0)
    got = ta.reduce("ij->i", xp.array(a), **keywords)
    unary, post = (reference.UNARY[keywords.get(name)] for name in ("unary", "post"))
    values = post(keywords.get("alpha", 1) * unary(a + 0.0).sum(1))
    assert_same(got, values.astype(wanted), 1e-6)


def test_the_largest_magnitude_of_complex_numbers(xp):
    (a,) = draw((3, 4), dtype="complex64")
    assert_same(ta.reduce("ij->j", xp.array(a), op="max", unary="abs"), abs(a).max(0), 1e-6)


def test_out_is_not_read_when_beta_is_zero(xp):
    a, b = draw((3, 4), (4, 5))
    out = xp.full((3, 5), np.nan)
    ta.contract("ij,jk->ik", *place(xp, a, b), out=out, alpha=2, beta=0.0, out_unary="exp")
    assert_same(out, 2 * a @ b)


def test_a_factor_of_zero_keeps_nan(xp):
    a = xp.ones((256, 256))
    a[3, 5] = np.nan
    got = host(ta.contract("ij,jk->ik", a, xp.ones((256, 256)), alpha=0))
    assert np.isnan(got[3]).all()
    assert not got[4:].any()


def test_out_may_be_an_operand(xp):
    (a,) = draw((4, 4))
    x = xp.array(a)
    assert ta.contract("ij,jk->ik", x, x, out=x, beta=-1) is x
    assert_same(x, a @ a - a)
    x = xp.array(a)
    ta.elementwise("ij,ji->ij", x, x, scales=(1, -1), out=x)
    assert_same(x, a - a.T)


@pytest.mark.parametrize(("op", "wanted"), [("add", 0.0), ("mul", 1.0)])
def test_empty_reductions(xp, op, wanted):
    out = xp.ones(3)
    ta.reduce("ij->i", xp.ones((3, 0)), op=op, alpha=2, beta=5, out=out)
    assert_same(out, np.full(3, 2 * wanted + 5))


@pytest.mark.parametrize("op", ["max", "min"])
def test_an_empty_extreme_raises_as_in_numpy(xp, op):
    for shape in [(3, 0), (0, 0)]:
        with pytest.raises(ValueError, match="label 'j' has size 0"):
            ta.reduce("ij->i", xp.ones(shape), op=op)
    assert ta.reduce("ij->i", xp.ones((0, 3)), op=op).shape == (0,)


@pytest.mark.parametrize("order", "CF")
def test_permute_copies_and_inverts(xp, order):
    (a,) = draw((2, 3, 4, 5))
    x = xp.array(a)
    y = ta.permute("nchw->nhwc", x, order=order)
    assert y.flags[f"{order}_CONTIGUOUS"]
    x[...] = 0
    assert_same(y, a.transpose(0, 2, 3, 1))
    assert_same(ta.permute("nchw->nhwc", y, inverse=True), a)


def test_permute_leaves_padding_alone(xp):
    (a,) = draw((2, 3, 4), dtype="float32")
    padded = xp.full((2, 16), 9, "float16")
    ta.permute("nhw->nwh", xp.array(a), out=padded[:, :12].reshape(2, 4, 3), alpha=0.5)
    assert_same(padded[:, :12], (a / 2).transpose(0, 2, 1).reshape(2, 12).astype("float16"))
    assert_same(padded[:, 12:], np.full((2, 4), 9, "float16"))


def test_permute_scales_before_it_converts(xp):
    got = ta.permute("i->i", xp.array([0.0, 0.5, 1.0]), alpha=255, dtype="uint8")
    assert_same(got, np.array([0, 127, 255], "uint8"))


def test_labels_may_be_names(xp):
    a, b = draw((2, 3), (3,))
    x, y = place(xp, a, b)
    assert_same(ta.contract(x, ["row", 7], y, [7], ["row"], unary=["neg", None]), -a @ b)
    assert_same(ta.permute(x, ["b", "a"], ["a", "b"]), a.T)


@pytest.mark.parametrize("op", reference.BINARY)
def test_numbers_as_operands(xp, op):
    (a,) = draw((5,), dtype="float32")
    got = ta.elementwise(",i->i", 4, xp.array(a), op=op, unary=("sqrt", None), scales=(-1, 2))
    assert_same(got, reference.BINARY[op](-2, 2 * a))


def test_new_values_need_no_new_plan(xp, monkeypatch):
    (x,) = place(xp, *draw((4, 4)))
    out = xp.zeros((4, 4))

    def calls(value):
        ta.contract("ij,jk->ik", x, x, out=out, alpha=value, beta=value)
        return ta.elementwise("ij,->ij", x, value, scales=(value, 1))

    calls(2.0)
    monkeypatch.setattr(dispatch, "bind", None)
    assert_same(calls(3.5), 3.5 * host(x) + 3.5)


def test_a_number_costs_one_launch_and_no_transfer(standin_cupy):
    x = standin_cupy.ones(8)
    ta.elementwise("i,->i", x, 2.0, out=x)
    calls, allocations = standin.calls.copy(), standin.pool.allocations
    ta.elementwise("i,->i", x, 3.0, out=x)
    assert standin.calls["launch"] == calls["launch"] + 1
    assert standin.calls["synchronize"] == calls["synchronize"]
    assert standin.pool.allocations == allocations
    assert_same(x, np.full(8, 6.0))


def test_elementwise_with_many_operands(xp):
    arrays = draw(*[(3, 2)] * 20)
    got = ta.elementwise(",".join(["ij"] * 20) + "->ji", *place(xp, *arrays), scales=range(20))
    assert_same(got, sum(i * x for i, x in enumerate(arrays)).T)


def test_tensors_in_and_out(xp):
    (a,) = draw((2, 3))
    x, out = ta.Tensor(xp.array(a)), ta.Tensor(xp.zeros(2))
    assert_same(ta.elementwise("ij,->ij", x, 1).array, a + 1)
    assert ta.reduce("ij->i", x, op="max", out=out) is out
    assert_same(out.array, a.max(1))


def test_pytorch_tensors():
    torch = pytest.importorskip("torch")
    (a,) = draw((10, 10), dtype="float32")
    x = torch.from_numpy(a)
    assert_same(ta.elementwise("ij,->ij", x, 0.5, op="max").numpy(), np.maximum(a, 0.5))
    got = ta.contract("ij,jk,kl->il", x, x, x, semiring="max-product")
    assert_same(got.numpy(), (a[:, :, None, None] * a[:, :, None] * a).max((1, 2)))


class Quantity:
    def __array_function__(self, *arguments):
        raise AssertionError("there is no NumPy function to hand over")


A, C, N = np.ones((2, 2)), np.ones((2, 2), complex), np.ones((2, 2), "uint8")


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: ta.reduce("ij->i", A, beta=1), ValueError, "needs out="),
        (lambda: ta.reduce("ij->i", C, op="max"), TypeError, "max is not defined for complex"),
        (lambda: ta.reduce("ij->i", C, post="relu"), TypeError, "relu is not defined for complex"),
        (lambda: ta.reduce("ij->i", A, op="mean"), ValueError, "op must be one of 'add'"),
        (lambda: ta.reduce("ij->i", A, unary="cube"), ValueError, "unary must be one of abs"),
        (lambda: ta.reduce("ij->i", A, post=np.sqrt), TypeError, "post takes the name"),
        (lambda: ta.reduce("ij->i", A > 0, unary="neg"), TypeError, "booleans"),
        (lambda: ta.reduce("ij,j->i", A, A[0]), ValueError, "takes one operand"),
        (lambda: ta.reduce("ij->i", A, alpha=A), TypeError, "alpha must be a Python or NumPy"),
        (lambda: ta.reduce("ij->i", N, alpha=-1), OverflowError, "out of bounds for uint8"),
        (lambda: ta.reduce("ij->i", A, dtype=int), TypeError, "dtype=int64 cannot hold"),
        (lambda: ta.reduce("ij->i", A, out=[0, 0]), TypeError, "out must be an array"),
        (lambda: ta.reduce("ij->i", A, axis=0), TypeError, "unknown keyword 'axis'"),
        (lambda: ta.reduce("i->", ["a"]), TypeError, "operand 0 has dtype <U1"),
        (lambda: ta.elementwise("ij,->ij", A, None), TypeError, "operand 1 has dtype object"),
        (lambda: ta.reduce("i->", Quantity()), TypeError, "operand 0 is a Quantity"),
        (lambda: ta.permute("ij->i", A), ValueError, "label 'j' of operand 0 is not in the"),
        (lambda: ta.permute("ij->ji", C, dtype=float), TypeError, "cannot hold"),
        (lambda: ta.permute("ij->ji", N, alpha=0.5, out=N), TypeError, "float64 in out"),
        (lambda: ta.elementwise("ij,ij", A, A), ValueError, "does not reduce"),
        (lambda: ta.elementwise("ij,ij->ij", A, A, scales=[1]), ValueError, "but 1 scales"),
        (lambda: ta.elementwise("ij,ij->ij", A, A, scales=2), TypeError, "for each operand"),
        (lambda: ta.contract("ij,jk", A, A, unary=["conj"]), ValueError, "but 1 unary"),
        (lambda: ta.contract("ij,jk", A, A, semiring="tropical"), ValueError, "'max-plus'"),
        (lambda: ta.contract("ij,jk", A, A, semiring="or-and", post="abs"), TypeError, "or-and"),
        (lambda: ta.contract("ij,jk", A, np.ones((3, 2))), ValueError, "label 'j' has size 2"),
    ],
)
def test_errors(call, error, message):
    with pytest.raises(error, match=message):
        call()
    assert (N == 1).all()


@pytest.mark.parametrize("scalar", [np.float32(1.5), np.uint8(3), np.complex64(2j)], ids=repr)
def test_a_python_number_does_not_widen_a_numpy_scalar(scalar):
    for operands in [(scalar, 2), (2, scalar)]:
        result = ta.elementwise(",->", *operands, op="mul")
        assert (result, result.dtype) == (scalar * 2, scalar.dtype)
