"""Random block tensors, and their dense forms built block by block."""

import itertools

import numpy as np

import tensoralg as ta


def host(array):
    return array.get() if hasattr(array, "get") else np.asarray(array)


def numbers(rng, shape, dtype="float64"):
    kind = np.dtype(dtype).kind
    if kind in "biu":
        return rng.integers(0, 2 if kind == "b" else 100, shape).astype(dtype)
    values = rng.normal(size=shape) + (1j * rng.normal(size=shape) if kind == "c" else 0)
    return np.asarray(values).astype(dtype)


def random_axis(rng, sizes=(1, 2, 3, 5), most_keys=3):
    keys = rng.choice(9, rng.integers(1, most_keys + 1), replace=False) - 4
    return {int(key): int(rng.choice(sizes)) for key in keys}


def random_tensor(rng, axes, xp=np, dtype="float64", keep=0.6):
    """`keep` is the chance that a block is there, or a test of its keys."""
    blocks = {
        keys: numbers(rng, [axis[key] for axis, key in zip(axes, keys)], dtype)
        for keys in itertools.product(*axes)
        if (keep(*keys) if callable(keep) else rng.random() < keep)
    }
    return ta.BlockTensor(blocks, axes, dtype).to_device("cpu" if xp is np else "cuda")


def dense(tensor):
    if not isinstance(tensor, ta.BlockTensor):
        return host(tensor)
    places = []
    for axis in tensor.axes:
        keys = sorted(axis)
        ends = np.cumsum([axis[key] for key in keys])
        places.append({key: slice(end - axis[key], end) for key, end in zip(keys, ends)})
    array = np.zeros([sum(axis.values()) for axis in tensor.axes], tensor.dtype)
    for keys, block in tensor.blocks.items():
        array[tuple(place[key] for place, key in zip(places, keys))] = host(block)
    return array


def assert_close(found, expected):
    found = dense(found)
    assert (found.shape, found.dtype) == (expected.shape, expected.dtype)
    if expected.dtype.kind in "biu":
        np.testing.assert_array_equal(found, expected)
    else:
        scale = max(abs(expected).max(initial=0), 1)
        np.testing.assert_allclose(found, expected, 0, 200 * np.finfo(expected.dtype).eps * scale)


def check_einsum(subscripts, *operands, **keywords):
    result = ta.einsum(subscripts, *operands, **keywords)
    arrays = [*map(dense, operands)]
    dtype = np.result_type(*arrays)
    if dtype.kind in "fc":
        arrays = [x.astype(np.promote_types(dtype, "float64")) for x in arrays]
    expected = np.einsum(subscripts, *arrays, optimize=dtype.kind in "fc" or len(arrays) > 3)
    assert_close(result, np.asarray(expected).astype(dtype))
    return result
