"""symmray's arrays as operands, against symmray's own results."""

import numpy as np
import pytest

import tensoralg as ta

symmray = pytest.importorskip("symmray")


def pair(symmetry="U1", **keywords):
    a = symmray.utils.get_rand(symmetry, (6, 5, 7), seed=1, **keywords)
    indices = [a.indices[2].conj(), a.indices[0], a.indices[1].conj()]
    return a, symmray.utils.get_rand(symmetry, indices, seed=2, **keywords)


def assert_same(found, expected):
    found.check()
    assert (type(found), found.charge, found.duals) == (
        type(expected),
        expected.charge,
        expected.duals,
    )
    assert [x.chargemap for x in found.indices] == [x.chargemap for x in expected.indices]
    np.testing.assert_allclose(found.to_dense(), expected.to_dense(), atol=1e-12)


@pytest.mark.parametrize("symmetry", ["Z2", "U1", "U1U1"])
def test_bosonic_arrays_are_contracted_here(symmetry, monkeypatch):
    a, b = pair(symmetry, dtype="complex128")
    axes, subscripts = ([2, 1], [0, 2]), "ijk,klj,lmn->nmi"
    expected = symmray.tensordot(a, b, axes), symmray.einsum(subscripts, a, b, a.conj())
    for name in ("tensordot", "einsum"):
        monkeypatch.delattr(symmray, name)
    assert_same(ta.tensordot(a, b, axes), expected[0])
    assert_same(ta.einsum(subscripts, a, b, a.conj()), expected[1])
    assert_same(ta.einsum("ijk,->kij", a, 2.0), 2 * a.transpose((2, 0, 1)))
    assert_same(ta.transpose(a, (1, 0, 2)), a.transpose((1, 0, 2)))
    assert ta.einsum("ijk,ijk", a.conj(), a) == pytest.approx(a.norm() ** 2)


def test_charges_add_and_fused_axes_can_be_unfused():
    a, b = pair(charge=1)
    fused = a.fuse((0, 1))
    assert_same(ta.tensordot(fused, b, 1).unfuse(0), symmray.tensordot(fused, b, 1).unfuse(0))


@pytest.mark.parametrize("keywords", [{"fermionic": True}, {"flat": True, "subsizes": "equal"}])
def test_other_arrays_go_to_symmray(keywords):
    a = symmray.utils.get_rand("Z2", (4, 6, 2), seed=1, **keywords)
    b = a.conj()
    found = ta.tensordot(a, b, ([2, 0], [2, 0])), ta.einsum("ijk,ilk->lj", a, b)
    expected = symmray.tensordot(a, b, ([2, 0], [2, 0])), symmray.einsum("ijk,ilk->lj", a, b)
    for x, y in zip(found, expected):
        assert type(x) is type(y)
        np.testing.assert_array_equal(x.to_dense(), y.to_dense())


@pytest.mark.parametrize("make", ["PEPS_abelian_rand", "PEPS_fermionic_rand"])
def test_quimb(make):
    pytest.importorskip("quimb.tensor")
    state = getattr(symmray, make)("Z2", 2, 3, bond_dim=4, seed=0)
    network = state.make_norm()
    expected = network.contract(optimize="greedy")
    assert network.contract(optimize="greedy", backend="tensoralg") == pytest.approx(expected)
    mantissa, exponent = network.contract(
        optimize="greedy", backend="tensoralg", strip_exponent=True
    )
    assert mantissa * 10**exponent == pytest.approx(expected)
