"""JAX arrays, and arrays that offer nothing but DLPack."""

import sys

import numpy as np
import pytest

import tensoralg as ta


class Lent:
    def __init__(self, array):
        self.array, self.shape = array, array.shape

    def __dlpack__(self, **keywords):
        return self.array.__dlpack__(**keywords)

    def __dlpack_device__(self):
        return self.array.__dlpack_device__()

    def __array_namespace__(self):
        return sys.modules[__name__]


def from_dlpack(array):
    return Lent(np.from_dlpack(array))


def test_a_dlpack_array_comes_back_as_its_own_type():
    a = np.arange(6.0).reshape(2, 3)
    result = ta.einsum("ij,kj", Lent(a), a)
    np.testing.assert_array_equal(result.array, a @ a.T)
    out = Lent(np.empty((2, 2)))
    assert ta.einsum("ij,kj", a, a, out=out) is out
    np.testing.assert_array_equal(out.array, a @ a.T)


@pytest.fixture
def jax():
    return pytest.importorskip("jax")


@pytest.mark.parametrize("dtype", ["int32", "bfloat16", "float32", "complex64"])
@pytest.mark.parametrize("subscripts", ["ij,kj->ki", "ij,ij", "ij->ji", "ii->i"])
def test_jax_arrays_work_eagerly(jax, subscripts, dtype):
    a = jax.numpy.arange(9).reshape(3, 3).astype(dtype)
    operands = [a] * (subscripts.count(",") + 1)
    result = ta.einsum(subscripts, *operands)
    assert isinstance(result, jax.Array) and result.devices() == a.devices()
    assert result.dtype == dtype
    expected = np.einsum(subscripts, *[np.asarray(x).astype(complex) for x in operands])
    np.testing.assert_array_equal(np.asarray(result).astype(complex), expected)


def test_tensordot_of_jax_arrays_gives_one_even_with_no_axes(jax):
    result = ta.tensordot(jax.numpy.ones(3), jax.numpy.ones(3), 1)
    assert isinstance(result, jax.Array) and result == 3


def test_tracers_and_jax_outputs_are_refused(jax):
    a = jax.numpy.ones(3)
    for transform in (jax.jit, jax.grad):
        with pytest.raises(TypeError, match="cannot take the tracers"):
            transform(lambda x: ta.einsum("i,i", a, x))(a)
    with pytest.raises(TypeError, match="out cannot be a JAX array"):
        ta.einsum("i,i->i", a, a, out=a)
