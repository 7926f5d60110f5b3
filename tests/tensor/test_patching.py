"""``patch_numpy`` always puts back what it found."""

import numpy as np
import pytest

import tensoralg as ta

ORIGINALS = (np.einsum, np.tensordot)


def test_nested_blocks_and_exceptions():
    with pytest.raises(KeyError), ta.patch_numpy():
        with ta.patch_numpy():
            pass
        assert (np.einsum, np.tensordot) == (ta.einsum, ta.tensordot)
        raise KeyError
    assert (np.einsum, np.tensordot) == ORIGINALS


def test_blocks_may_end_in_any_order():
    first, second = ta.patch_numpy(), ta.patch_numpy()
    first.__enter__()
    second.__enter__()
    first.__exit__(None, None, None)
    patched = np.einsum
    second.__exit__(None, None, None)
    assert patched is ta.einsum
    assert (np.einsum, np.tensordot) == ORIGINALS


def test_tensors_work_inside():
    x = ta.Tensor(np.eye(2))
    with ta.patch_numpy():
        assert np.einsum("ij,jk", x, x).array.tolist() == [[1, 0], [0, 1]]
        assert float(np.tensordot(x, x)) == 2


@pytest.mark.parametrize("dtype", ["timedelta64[s]", object])
def test_tensordot_still_takes_what_only_numpys_does(dtype):
    spans, counts = np.arange(6).reshape(2, 3).astype("timedelta64[s]").astype(dtype), [1, 2, 3]
    expected = np.tensordot(spans, counts, 1)
    with ta.patch_numpy():
        np.testing.assert_array_equal(np.tensordot(spans, counts, 1), expected, strict=True)
