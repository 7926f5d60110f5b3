"""Whatever the subscripts are, the outcome is NumPy's result or a clear error."""

import random

import numpy as np
import pytest

import tensoralg as ta

PIECES = [
    *"aabbcAé" * 3,
    *",,,",
    "->",
    "->",
    "...",
    "...",
    *".->_ 1\t{}%",
    "..",
    "\u2026",
    "\ud800",
]


def texts(count):
    rng = random.Random(0)
    for _ in range(count):
        text = "".join(rng.choices(PIECES, k=rng.randint(0, 7)))
        ranks = [
            sum(map(str.isalpha, term)) + rng.randint(0, 2) * ("..." in term)
            for term in text.partition("->")[0].split(",")
        ]
        yield text, [np.arange(2**rank).reshape((2,) * rank) for rank in ranks]


def test_einsum_takes_what_numpy_takes():
    results = 0
    for text, operands in texts(4000):
        try:
            wanted = np.einsum(text.replace("é", "z"), *operands)
        except ValueError:
            wanted = None
        try:
            got = ta.einsum(text, *operands)
        except ValueError as error:
            assert wanted is None, f"{text!r}: {error}"
        else:
            # Any symbol past Latin-1's signs is a label here, as it is in opt_einsum.
            assert wanted is not None or not text.isascii(), text
            if wanted is not None:
                np.testing.assert_array_equal(got, wanted, text)
                results += 1
    assert results > 500


@pytest.mark.parametrize("function", [ta.contract, ta.reduce, ta.permute, ta.elementwise])
def test_primitives_give_the_shape_of_einsum_or_a_value_error(function):
    results = 0
    for text, operands in texts(400):
        try:
            got = function(text, *operands)
        except ValueError:
            continue
        assert got.shape == ta.einsum(text, *operands).shape
        results += 1
    assert results > 20


def test_lists_of_labels():
    rng, results = random.Random(0), 0
    labels = [0, 0, 1, 1, 2, -1, 10**30, "row", "", ..., True, np.int8(1), 1.5, None, (0,), [0]]
    for _ in range(2000):
        terms = [rng.choices(labels, k=rng.randint(0, 2)) for _ in range(rng.randint(1, 2))]
        arguments = [x for term in terms for x in (np.ones((2,) * len(term)), term)]
        try:
            got = ta.einsum(*arguments, *[rng.choices(labels, k=1)] * rng.randint(0, 1))
        except (TypeError, ValueError) as error:
            assert any(word in str(error) for word in ("label", "...", "output", "unhashable"))
        else:
            assert set(got.shape) <= {2}
            results += 1
    assert results > 200
