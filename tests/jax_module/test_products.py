"""How a pair that is left to XLA is arranged."""

import random
import re

import jax
import pytest

from .support import arrays, assert_agree, kernel_count


def with_gradients(subscripts):
    def function(einsum, a, b):
        result, backward = jax.vjp(lambda *x: einsum(subscripts, *x), a, b)
        return result, backward(result)

    return function


@pytest.mark.parametrize("seed", range(24))
def test_random_pairs(seed):
    draw, terms = random.Random(seed), [[], [], []]
    extents = {label: draw.choice([1, 2, 3, 5]) for label in "abcde"}
    for label in extents:
        for term in draw.sample(terms, draw.choice([2, 2, 3])):
            term.insert(draw.randint(0, len(term)), label)
    shapes = [[extents[label] for label in term] for term in terms[:2]]
    dtype = draw.choice(["float32", "complex64", ("float32", "complex64")])
    subscripts = "{},{}->{}".format(*map("".join, terms))
    assert not kernel_count(assert_agree(with_gradients(subscripts), *arrays(*shapes, dtype=dtype)))


def test_a_gradient_sums_over_the_large_operand_in_its_own_order():
    if jax.default_backend() != "cpu":
        pytest.skip("this is for XLA on the CPU")
    text = assert_agree(with_gradients("b,acb->ca"), *arrays((50,), (3, 4, 50)))
    assert "contracting_dims = [1, 0] x [0, 1]" in text
    assert not re.search(r"transpose.*x50x", text)


def test_a_chain_sums_in_the_order_of_its_labels_as_in_jax():
    operands = arrays((5, 4), (3, 2), (4, 5, 2, 3))
    text = assert_agree(lambda einsum, *x: einsum("ca,bd,acdb->d", *x), *operands)
    assert re.search(r"%arg0, %arg2, contracting_dims = \[1, 0\]|%arg0, contr.* x \[1, 0\]", text)
