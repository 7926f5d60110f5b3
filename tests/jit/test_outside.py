"""An array from outside a function must not become a stale constant."""

import functools
from types import SimpleNamespace

import numpy as np
import pytest
from einsum.support import assert_same
from numpy.lib.stride_tricks import sliding_window_view

import tensoralg as ta

X, W = np.arange(9.0).reshape(3, 3), np.ones((3, 3))
LINE, BUFFER, MASKED = np.ones(5), bytearray(24), np.ma.ones(3)
SETTINGS, HOLDER = {"weights": W, "size": 3}, SimpleNamespace(layers=[W, W], size=3)


def doubled():
    return 2 * W


def enclosing(w):
    return lambda x: np.exp(w) @ x


def in_a_loop(x):
    for w in HOLDER.layers:
        x = (w + 1) @ x
    return x


class Model:
    def __init__(self):
        self.w, self.size = np.ones((3, 3)), 3

    def scaled(self, x):
        return (2 * self.w) @ x

    def shifted(self, x):
        return x + np.eye(self.size) + np.ones(self.w.shape)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x + sliding_window_view(LINE, 3),
        lambda x: x + np.frombuffer(BUFFER),
        lambda x: x + np.asarray(MASKED),
        lambda x: x + [W[0], W[1], W[2]],  # noqa: RUF005
        lambda x: (2 * W) @ x,
        lambda x: x + W.copy(),
        lambda x: x * W[0, 0],
        lambda x: 2 * W,
        lambda x: doubled() @ x,
        lambda x: x + SETTINGS["weights"].astype("float32"),
        lambda x, w=W: x + w * w,
        functools.partial(lambda w, x: x + w * w, W),
        enclosing(W),
        in_a_loop,
        Model().scaled,
    ],
)
def test_it_is_refused(function):
    with pytest.raises(TypeError, match="pass it as an argument"):
        ta.jit(function)(X)


def accumulating(x):
    total, own = np.zeros((3, 3)), np.arange(5.0)
    x = x @ sliding_window_view(own, 3)
    total += x
    return total


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x + np.eye(len(W)) + np.ones(W.shape, W.dtype),
        lambda x: x + np.eye(SETTINGS["size"]) * np.sqrt(HOLDER.size),
        lambda x: x + np.frombuffer(bytes(24)),
        accumulating,
        Model().shifted,
    ],
)
def test_its_shape_and_arrays_made_inside_are_not(function):
    assert_same(ta.jit(function)(X), function(X))


def test_on_each_device(xp):
    with pytest.raises(TypeError, match="after reading 'w'"):
        ta.jit(enclosing(W) if xp is np else (lambda x, w=xp.ones(3): x + w.copy()))(xp.ones(3))  # noqa: B008
