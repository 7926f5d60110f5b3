"""Generated calls, compared with ``numpy.einsum`` on each device."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tensoralg as ta

from .strategies import DTYPES, FLOATS, INTEGERS, expressions, layouts, seeds, strided
from .support import assert_same, assert_same_outcome, check, draw, host, outcome, place

# Each new combination of dtypes compiles kernels on a GPU.
few = settings(max_examples=30)
WRITABLE = (1, 1, 2, -1)


@settings(max_examples=100)
@given(expression=expressions(), seed=seeds)
def test_subscripts(xp, expression, seed):
    check(xp, expression.subscripts, *draw(*expression.shapes, seed=seed))


@given(expression=expressions(), seed=seeds, numbers=st.permutations(range(52)))
def test_interleaved_form(xp, expression, seed, numbers):
    def labels(term):
        return [... if x == "." else numbers[ord(x) % 32] for x in term.replace("...", ".")]

    def arguments(operands):
        inputs, *output = expression.subscripts.split("->")
        pairs = zip(operands, map(labels, inputs.split(",")))
        return [item for pair in pairs for item in pair] + [labels(term) for term in output]

    operands = draw(*expression.shapes, seed=seed)
    assert_same(ta.einsum(*arguments(place(xp, *operands))), np.einsum(*arguments(operands)))


@pytest.mark.parametrize("dtype", ["float32", "complex128", "int32"])
@given(expression=expressions(), seed=seeds, data=st.data())
def test_strides(xp, dtype, expression, seed, data):
    on_host, on_device = strided(data, xp, draw(*expression.shapes, dtype=dtype, seed=seed))
    got = ta.einsum(expression.subscripts, *on_device)
    assert_same(got, np.einsum(expression.subscripts, *on_host))
    for after, before in zip(on_device, on_host):
        assert_same(after, before)


@pytest.mark.parametrize("dtype", [*FLOATS, "int64"])
@settings(max_examples=15)
@given(
    expression=expressions("abcd", (1, 3), (33, 16, 7, 2, 20), plain=True),
    seed=seeds,
    data=st.data(),
)
def test_sizes_that_reach_the_matrix_engines(xp, dtype, expression, seed, data):
    operands = draw(*expression.shapes, dtype=dtype, seed=seed, low=-1, high=1)
    on_host, on_device = strided(data, xp, operands, steps=(1, 1, 1, 1, 2, -1))
    got = ta.einsum(expression.subscripts, *on_device)
    assert_same(got, np.einsum(expression.subscripts, *on_host))


@few
@given(expression=expressions("abc", (1, 3)), seed=seeds, data=st.data())
def test_mixed_dtypes(xp, expression, seed, data):
    operands = [
        draw(shape, dtype=data.draw(st.sampled_from(DTYPES)), seed=seed + position, low=-2, high=2)[
            0
        ]
        for position, shape in enumerate(expression.shapes)
    ]
    check(xp, expression.subscripts, *operands)


@pytest.mark.parametrize("dtype", ["bool", *INTEGERS])
@settings(max_examples=6)
@given(expression=expressions("abc", (2, 3), (3, 2, 5)), seed=seeds)
def test_integers_wrap(xp, dtype, expression, seed):
    operands = draw(*expression.shapes, dtype=dtype, seed=seed, low=-(2**62), high=2**62)
    check(xp, expression.subscripts, *operands)


@few
@given(expression=expressions("abc", (1, 2), (2, 3, 1)), seed=seeds, data=st.data())
def test_non_finite_values_spread_as_in_numpy(xp, expression, seed, data):
    operands = draw(*expression.shapes, seed=seed)
    spoiled = data.draw(st.sampled_from(operands))
    spoiled.flat[seed % spoiled.size] = data.draw(st.sampled_from([np.nan, np.inf, -np.inf]))
    got = host(ta.einsum(expression.subscripts, *place(xp, *operands)))
    wanted = np.einsum(expression.subscripts, *operands)
    assert_same(*[np.where(np.isfinite(x), x, np.nan) for x in (got, wanted)])


@settings(max_examples=60)
@given(
    expression=expressions("abc", (1, 2), (2, 3)),
    dtypes=st.lists(
        st.sampled_from(["float64", "float32", "int32", "complex128", "bool"]),
        min_size=4,
        max_size=4,
    ),
    casting=st.sampled_from(["safe", "same_kind", "unsafe", "no", "equiv"]),
    has_dtype=st.booleans(),
    has_out=st.booleans(),
)
def test_dtype_casting_and_out(xp, expression, dtypes, casting, has_dtype, has_out):
    operands = [draw(shape, dtype=x)[0] for shape, x in zip(expression.shapes, dtypes)]
    shape = np.einsum(expression.subscripts, *operands).shape

    def run(einsum, module):
        keywords = {"dtype": dtypes[2]} if has_dtype else {}
        if has_out:
            keywords["out"] = module.asarray(np.ones(shape, dtypes[3]))
        arrays = place(module, *operands)
        return outcome(lambda: einsum(expression.subscripts, *arrays, casting=casting, **keywords))

    assert_same_outcome(run(ta.einsum, xp), run(np.einsum, np))


@given(expression=expressions(), seed=seeds, data=st.data())
def test_out_may_be_any_view(xp, expression, seed, data):
    operands = draw(*expression.shapes, seed=seed)
    wanted = np.asarray(np.einsum(expression.subscripts, *operands))
    layout = data.draw(layouts(wanted.ndim, WRITABLE))
    out, storage = layout.embed(xp, np.full_like(wanted, np.nan))
    assert ta.einsum(expression.subscripts, *place(xp, *operands), out=out) is out
    assert_same(storage, layout.embed(np, wanted)[1])


@given(
    subscripts=st.sampled_from(
        ["ij->ji", "ij,jk->ik", "ij,ji->ij", "ij,jk,kl->il", "ii,jk->kj", "ij,kk->ij"]
    ),
    data=st.data(),
)
def test_out_may_overlap_operands(xp, subscripts, data):
    windows = st.sampled_from(
        [np.s_[:4, :4], np.s_[1:5, 2:6], np.s_[::2, ::2], np.s_[3::-1, :4], np.s_[:4, 4:0:-1]]
    )
    target, *sources = (data.draw(windows) for _ in range(subscripts.count(",") + 2))
    (wanted,) = draw((8, 8))
    (storage,) = place(xp, wanted)
    wanted[target] = np.einsum(subscripts, *[wanted[window].copy() for window in sources])
    ta.einsum(subscripts, *[storage[window] for window in sources], out=storage[target])
    assert_same(storage, wanted)


@settings(max_examples=100)
@given(expression=expressions(extents=(2, 3, 4, 1)), order=st.sampled_from("KKCFA"), data=st.data())
def test_small_results_have_numpys_strides(xp, expression, order, data):
    on_host, on_device = strided(data, xp, draw(*expression.shapes))
    got = ta.einsum(expression.subscripts, *on_device, order=order)
    wanted = np.einsum(expression.subscripts, *on_host, order=order)
    assert_same(got, wanted)
    strides = [[s for s, n in zip(x.strides, x.shape) if n > 1] for x in (got, wanted)]
    assert strides[0] == strides[1]


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("subscripts", ["ij,jk->ik", "ij,jk->ki", "ik,ik->ik", "bij,bjk->bik"])
def test_large_results_are_contiguous_where_numpys_are(xp, subscripts, order):
    extents = {"b": 2, "i": 300, "j": 3, "k": 280}
    shapes = [[extents[label] for label in term] for term in subscripts.split("->")[0].split(",")]
    operands = [np.asarray(x, order=order) for x in draw(*shapes, dtype="float32")]
    got, wanted = check(xp, subscripts, *operands), np.einsum(subscripts, *operands)
    assert got.flags.c_contiguous >= wanted.flags.c_contiguous
    assert got.flags.f_contiguous >= wanted.flags.f_contiguous


@given(expression=expressions(operands=(2, 5), extents=(2, 3, 1)), data=st.data())
def test_any_path_gives_the_same_result(xp, expression, data):
    path, count = ["einsum_path"], len(expression.shapes)
    while count > 1:
        group = data.draw(st.lists(st.integers(0, count - 1), min_size=2, unique=True))
        path.append(tuple(group))
        count -= len(group) - 1
    named = [True, False, "greedy", "optimal", ("greedy", 8), ("optimal", 1000)]
    optimize = data.draw(st.just(path) | st.sampled_from(named))
    check(xp, expression.subscripts, *draw(*expression.shapes), optimize=optimize)


@settings(max_examples=200)
@given(
    tokens=st.lists(st.sampled_from([*"iijjk,, ", "->", "...", ".", "-", ">", "1"]), max_size=8),
    shapes=st.lists(st.lists(st.integers(1, 3), max_size=3), min_size=1, max_size=2),
)
def test_arbitrary_text_is_accepted_or_refused_as_by_numpy(xp, tokens, shapes):
    text, operands = "".join(tokens), draw(*shapes)
    wanted = outcome(lambda: np.einsum(text, *operands))
    assert_same_outcome(outcome(lambda: ta.einsum(text, *place(xp, *operands))), wanted)


@given(expression=expressions(operands=(1, 3)), data=st.data())
def test_altered_shapes_are_accepted_or_refused_as_by_numpy(xp, expression, data):
    shapes = [
        [data.draw(st.sampled_from([n, n, n, 1, n + 1])) for n in x] for x in expression.shapes
    ]
    operands = draw(*shapes)
    wanted = outcome(lambda: np.einsum(expression.subscripts, *operands))
    got = outcome(lambda: ta.einsum(expression.subscripts, *place(xp, *operands)))
    assert_same_outcome(got, wanted)
