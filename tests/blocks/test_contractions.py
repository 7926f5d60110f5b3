"""einsum and tensordot of block tensors, against NumPy's on their dense forms."""

import concurrent.futures
import tracemalloc

import numpy as np
import pytest
import standin

import tensoralg as ta
from tensoralg.blocks import contractions, fusing, routes
from tensoralg.engines.cpu import processor

from .support import assert_close, check_einsum, dense, host, numbers, random_axis, random_tensor

EXPRESSIONS = """ij,jk->ik ij,kj->ki asb,btc->astc awc,astb->bwsct bij,bjk->bik ijb,jkb->ikb
    ij,ij->ij ij,ji-> ijk,jik->k i,j->ij ij,kl->ljik ij,j->i ij,i->j ask,k->ask ii-> ii->i iji->j
    ijk->kij ijk->j ij-> ij->ij iij,jk->ki ij,kl->il ,ij->ji ij,jk,kl->il ij,jk,ki->
    bi,bj,bk->kbij awc,asb,wxus,bxd->cud ...j,jk->...k ab,bc,cd,de,ef,fg,gh->ah"""


def operands_for(rng, subscripts, xp=np, dtype="float64", keep=0.6, **axis):
    terms = subscripts.replace("...", "YZ").partition("->")[0].split(",")
    axes = {label: random_axis(rng, **axis) for label in sorted(set("".join(terms)))}
    return [random_tensor(rng, [axes[x] for x in term], xp, dtype, keep) for term in terms]


@pytest.mark.parametrize("subscripts", EXPRESSIONS.split())
def test_expressions(xp, subscripts):
    rng = np.random.default_rng(0)
    for keep in (0.6, 1, 0.15, 0):
        result = check_einsum(subscripts, *operands_for(rng, subscripts, xp, keep=keep))
        assert isinstance(result, ta.BlockTensor) == (not subscripts.endswith("->"))


@pytest.mark.parametrize("dtype", ["float32", "float64", "complex64", "complex128", "int64"])
def test_random_pairs_in_the_kernels(xp, dtype):
    rng = np.random.default_rng(1)
    for _ in range(12 if getattr(xp, "is_standin", False) else 150):
        owners = rng.choice(["lr", "lo", "ro", "lro"], rng.integers(1, 6), p=[0.3, 0.3, 0.3, 0.1])
        left, right, output = (
            "".join(rng.permutation([x for x, own in zip("abcde", owners) if side in own]))
            for side in "lro"
        )
        sizes = [(1, 2, 7, 24, 70), (1, 3, 8, 17), (1, 2, 5, 9)][max(len(owners) - 3, 0)]
        subscripts = f"{left},{right}->{output}"
        operands = operands_for(rng, subscripts, xp, dtype, 0.8, sizes=sizes, most_keys=2)
        check_einsum(subscripts, *operands, engine="generated")


@pytest.mark.parametrize("dtype", ["float32", "float64", "complex128"])
@pytest.mark.parametrize(
    ("subscripts", "extents"),
    [
        ("ij,jk->ik", [[270, 3], [300, 1], [410, 9]]),  # more than one panel each way
        ("ji,jk->ik", [[301], [270], [150, 60]]),  # rows whose levels lie far apart
        ("ji,kj->ik", [[70, 33], [40, 17], [65, 130]]),
        ("ij,jk->ik", [[9], [700, 300, 2], [12]]),  # long sums into a small result
        ("ij,ij->", [[50, 3, 70], [90, 1]]),
        ("j,j->", [[3] * 300]),
        ("ijk,ijk->i", [[2, 1], [40, 150, 60], [100, 170]]),  # the threads share each sum
        ("jk,kj->", [[200, 150], [190, 210]]),
        ("ij,j->i", [[100, 2], [257, 5]]),
    ],
)
def test_long_axes(xp, dtype, subscripts, extents):
    if getattr(xp, "is_standin", False) and extents[0][0] > 200:
        pytest.skip("too slow to interpret")
    rng, terms = np.random.default_rng(2), subscripts.partition("->")[0].split(",")
    axes = {x: dict(enumerate(own)) for x, own in zip(sorted(set("".join(terms))), extents)}
    check_einsum(
        subscripts, *[random_tensor(rng, [*map(axes.get, x)], xp, dtype, 1) for x in terms]
    )


@pytest.mark.parametrize("dtype", ["bool", "int8", "uint16", "uint64", "float16", "complex64"])
@pytest.mark.parametrize("subscripts", ["ij,jk,kl->li", "ijk->ki", "ijk->kji"])
def test_dtypes(xp, dtype, subscripts):
    rng = np.random.default_rng(3)
    check_einsum(subscripts, *operands_for(rng, subscripts, xp, dtype, 0.9, sizes=(6, 9)))


def diagonal(rng, sides, xp=np, dtype="float64"):
    blocks = {(n, n): xp.asarray(numbers(rng, (side, side), dtype)) for n, side in enumerate(sides)}
    return ta.BlockTensor(blocks)


@pytest.fixture
def fresh():
    ta.clear_caches()
    yield
    ta.clear_caches()


@pytest.fixture
def bound_pairs(monkeypatch, fresh):
    """The pairs that calls go on to run."""
    pairs, launch = [], contractions.products_launch

    def recording(pair, *arguments):
        pairs.append(pair)
        return launch(pair, *arguments)

    monkeypatch.setattr(contractions, "products_launch", recording)
    return pairs


def test_the_result_has_only_the_blocks_that_meet_and_keeps_all_keys(xp):
    a = ta.BlockTensor({("x", 0): xp.ones((1, 2)), ("y", 1): xp.ones((2, 3))})
    b = ta.BlockTensor({(1, "p"): xp.ones((3, 4)), (2, "q"): xp.ones((5, 1))})
    c = ta.tensordot(a, b, 1)
    assert list(c.blocks) == [("y", "p")]
    assert c.axes == ({"x": 1, "y": 2}, {"p": 4, "q": 1})
    assert (host(c.blocks["y", "p"]) == 3).all()
    assert ta.einsum("ij,jk->j", a, b).axes == ({0: 2, 1: 3, 2: 5},)


def test_other_forms_of_a_call(xp):
    a, b = operands_for(np.random.default_rng(4), "ijk,kjl", xp, "float32", 0.9)
    expected = np.einsum("ijk,kjl", dense(a), dense(b))
    assert_close(ta.tensordot(a, b, ([1, 2], [1, 0])), expected)
    assert_close(np.tensordot(a, b, ([1, 2], [1, 0])), expected)
    assert_close(np.einsum("ijk,kjl", a, b), expected)
    assert_close(ta.einsum(a, [0, 1, 2], b, [2, 1, 3]), expected)
    assert_close(ta.einsum("ijk,kjl", a, b, compute_dtype="float64"), expected)
    wide = np.einsum("ijk,kjl", dense(a), dense(b), dtype="complex128")
    assert_close(ta.einsum("ijk,kjl", a, b, dtype="complex128"), wide)
    assert_close(ta.einsum("ijk,kjl", a, b.astype("complex128")), wide)
    assert type(ta.tensordot(a, a, 3)) is xp.ndarray
    assert type(ta.einsum("ijk,ijk", a, a)) is (np.float32 if xp is np else xp.ndarray)


def test_dense_operands(xp):
    rng = np.random.default_rng(5)
    a = random_tensor(rng, [{0: 12, 1: 0, 2: 13}, {"u": 20, "d": 4}], xp)
    matrix, vector = xp.asarray(numbers(rng, (24, 25))), xp.asarray(numbers(rng, 25))
    assert check_einsum("ij,jk->ik", a, matrix).axes[1] == {0: 25}
    check_einsum("ij,ji->ij", a, matrix)
    check_einsum("i,ij,,ij->j", vector, a, 2.0, matrix.T)
    check_einsum("ij,kl,l->ijk", a, matrix[::2], vector)
    with pytest.raises(ValueError, match="'j' has size 24 in operand 1 but size 25 in operand 0"):
        ta.einsum("j,ij", vector, a)
    with pytest.raises(ValueError, match="does not broadcast"):
        ta.einsum("ij,j", a, vector[:1])


def test_refusals():
    a = ta.BlockTensor({(0, "up"): np.ones((1, 2))})
    b = ta.BlockTensor({("up", 0): np.ones((3, 1))})
    message = "key 'up' of label 'j' has size 2 in operand 0 but size 3 in operand 2"
    for error, match, call in [
        (ValueError, message, lambda: ta.einsum("ij,i,jk", a, np.ones(1), b)),
        (ValueError, message, lambda: ta.einsum("ij,ab,jk", a, a, b)),
        (ValueError, "has 2 axes but 1 labels", lambda: ta.einsum("i,jk", a, b)),
        (TypeError, "out cannot", lambda: ta.einsum("ij->ji", a, out=np.ones((2, 1)))),
        (TypeError, "cannot cast", lambda: ta.einsum("ij,ij", a, a, dtype="int32")),
        (TypeError, "not objects", lambda: ta.einsum("ij,ij", a, a, dtype=object)),
        (TypeError, "MaskedArray", lambda: ta.einsum("ij,j", a, np.ma.ones(2))),
        (TypeError, "work in einsum", lambda: ta.contract("ij,ij", a, a, alpha=2)),
        (TypeError, "BlockTensor", lambda: ta.eig(a)),
        (TypeError, "BlockTensor", lambda: ta.jit(lambda x: x)(a)),
        (ValueError, "needs blocks on a GPU", lambda: ta.einsum("ij,ij", a, a, engine="cutensor")),
        (MemoryError, "memory_limit", lambda: ta.einsum("ij,kl,mn", a, a, a, memory_limit=8)),
    ]:
        with pytest.raises(error, match=match):
            call()


def test_devices_do_not_mix_unless_asked(cupy):
    a = diagonal(np.random.default_rng(6), [3, 20])
    with pytest.raises(TypeError, match="operand 0 is on the host but operand 1 is on GPU 0"):
        ta.einsum("ij,jk", a, a.to_device("cuda"))
    assert check_einsum("ij,jk", a, a, device="cuda").device == "cpu"
    assert check_einsum("ij,jk", a, a.to_device("cuda"), device="cuda").device == "cuda:0"
    assert type(check_einsum("ij,ij", a, a, device="cuda")) is np.float64


@pytest.mark.parametrize("side", [2, 9, 40])
def test_infinities_and_nan_stay_in_their_rows(xp, side):
    blocks = {(n, n): np.ones((side, side)) for n in range(2)}
    b = ta.BlockTensor({keys: xp.asarray(x) for keys, x in blocks.items()})
    blocks[0, 0][0, -1], blocks[0, 0][-1, 0] = np.inf, np.nan
    a = ta.BlockTensor({keys: xp.asarray(x) for keys, x in blocks.items()})
    for keys, found in ta.einsum("ij,jk", a, b).blocks.items():
        np.testing.assert_array_equal(host(found), blocks[keys].sum(1)[:, None].repeat(side, 1))
    assert host(ta.einsum("ij->i", a.astype(complex)).data)[0] == np.inf


def test_long_sums_of_one_sign_keep_their_precision():
    a = ta.BlockTensor({(0, n): np.full((8, 50_000), 0.1, "float32") for n in range(4)})
    np.testing.assert_allclose(ta.einsum("ij,kj", a, a).data, 2000, rtol=2e-5)
    tall = ta.BlockTensor({(0, 0): np.full((200_000, 16), 0.1, "float32")})
    np.testing.assert_allclose(ta.einsum("ij->j", tall).data, 20_000, rtol=2e-5)


def test_large_products_go_to_blas_beside_small_ones(xp, monkeypatch, fresh):
    for name in ("_LEAST_FOR_BLAS", "_LEAST_FOR_CUBLAS"):
        monkeypatch.setattr(routes, name, 20**3)
    monkeypatch.setattr(routes, "_LEAST_SHARE_FOR_BLAS", 0)
    rng, axis = np.random.default_rng(7), {0: 30, 1: 2, 2: 25}
    a, b = (random_tensor(rng, [axis, {0: 1, 1: 2}, axis], xp, keep=0.9) for _ in range(2))
    check_einsum("asb,bsc->ca", a, b)


@pytest.mark.parametrize("subscripts", ["asb,btc->tcas", "bij,bjk,bk->bi", "iji->j"])
def test_blas_engine(xp, subscripts):
    operands = operands_for(np.random.default_rng(8), subscripts, xp, keep=0.8)
    check_einsum(subscripts, *operands, engine="blas")


@pytest.mark.parametrize("dtype", ["float32", "float64", "complex64", "complex128"])
@pytest.mark.parametrize(
    "subscripts",
    ["asb,btc->tcas", "ij,jk,kl->li", "ij,ji->", "i,j->ij", "ij,jk->k"],
)
def test_cutensor_engine(cupy, subscripts, dtype):
    before = standin.calls["cutensor.block_sparse_contract"]
    operands = operands_for(np.random.default_rng(9), subscripts, cupy, dtype, 0.9)
    check_einsum(subscripts, *operands, engine="cutensor")
    assert standin.has_real_gpu() or standin.calls["cutensor.block_sparse_contract"] > before


def test_what_cutensor_cannot_run_is_refused(cupy):
    a = diagonal(np.random.default_rng(0), [2, 3], cupy)
    with pytest.raises(ValueError, match="no batch labels"):
        ta.einsum("ij,ij->i", a, a, engine="cutensor")
    with pytest.raises(TypeError, match="no blocks of int64"):
        ta.einsum("ij,jk", a.astype(int), a.astype(int), engine="cutensor")


def test_a_step_is_a_few_launches_and_no_wait(standin_cupy):
    a = diagonal(np.random.default_rng(10), [1, 2, 3] * 300 + [40], standin_cupy)
    ta.einsum("ij,jk", a, a)
    before = standin.calls.copy()
    result = ta.einsum("ij,jk", a, a)
    calls = standin.calls - before
    assert (calls["launch"], calls["synchronize"]) == (2, 0)
    for keys, block in a.blocks.items():
        np.testing.assert_allclose(host(result.blocks[keys]), host(block) @ host(block), atol=1e-13)


@pytest.mark.parametrize("dtype", ["float32", "float64", "complex128"])
def test_large_tiles(cupy, dtype, monkeypatch, fresh):
    from tensoralg.engines.cuda import grouped

    monkeypatch.setattr(grouped, "_BLOCKS_PER_MULTIPROCESSOR", 0)
    a = diagonal(np.random.default_rng(11), [61, 125], cupy, dtype)
    check_einsum("ij,kj->ik", a, a)


def test_a_warm_call_can_be_captured_in_a_graph(cupy):
    a = diagonal(np.random.default_rng(12), [5, 20], cupy)
    expected = np.linalg.matrix_power(2 * dense(a), 3)
    with cupy.cuda.Stream(non_blocking=True) as stream:
        cupy.cuda.runtime.deviceSynchronize()
        ta.einsum("ij,jk,kl", a, a, a)
        stream.begin_capture()
        result = ta.einsum("ij,jk,kl", a, a, a)
        graph = stream.end_capture()
        ta.clear_caches()
        a.data[...] *= 2
        others = [cupy.zeros(size) for size in (30, 64, 425) * 3]
        graph.launch()
        stream.synchronize()
    assert_close(result, expected)
    assert not any(host(other).any() for other in others)


def test_without_kernels(monkeypatch, fresh):
    monkeypatch.setattr(processor, "FAMILY", None)
    a = diagonal(np.random.default_rng(13), [20, 3, 9])
    check_einsum("ij,kj->ki", a, a)
    check_einsum("ij->ji", a)


@pytest.mark.skipif(processor.FAMILY not in ("avx2", "avx512"), reason="needs x86")
@pytest.mark.parametrize("dtype", ["float32", "complex128"])
def test_kernels_without_masks(monkeypatch, fresh, dtype):
    check_einsum("ij,ij", *[diagonal(np.random.default_rng(0), [30])] * 2)  # loads the runtime
    monkeypatch.setattr(processor, "FAMILY", "avx2")
    ta.clear_caches()
    test_random_pairs_in_the_kernels(np, dtype)
    check_einsum("ij->ji", diagonal(np.random.default_rng(0), [30, 7], dtype=dtype))


def test_long_doubles():
    a = diagonal(np.random.default_rng(14), [20, 3], dtype="longdouble")
    check_einsum("ij,jk", a / 3, a)


def test_threads_share_blocks_of_very_different_sizes():
    a = diagonal(np.random.default_rng(15), [1, 300, *[2] * 200, 70, 130, 1])
    results = [check_einsum("ij,jk", a, a, threads=threads) for threads in (1, 5, 5)]
    np.testing.assert_array_equal(results[1].data, results[2].data)
    check_einsum("ij->ji", a, threads=3)


def test_new_extents_reuse_the_matching(bound_pairs):
    rng = np.random.default_rng(16)
    for sides in ([3, 4], [5, 2]):
        a = diagonal(rng, sides)
        check_einsum("ij,jk", a, a)
        check_einsum("ij,jk", a, 2 * a)
    first, second = bound_pairs
    assert first.products.pairs is second.products.pairs


@pytest.mark.parametrize("count", [3, 8])
def test_the_path_follows_the_work_in_the_blocks(bound_pairs, count):
    """As dense matrices, the thin first operand is the one to start with."""
    rng, axis = np.random.default_rng(17), dict.fromkeys(range(4), 150)
    chain = [random_tensor(rng, [{0: 500}, axis], keep=1)]
    chain += [random_tensor(rng, [axis, axis], keep=1) for _ in range(count - 2)]
    chain.append(ta.BlockTensor({(0, 0): np.ones((150, 1))}, [axis, {0: 1, 1: 2000}]))
    letters = "abcdefghi"
    subscripts = ",".join(letters[n : n + 2] for n in range(count))
    check_einsum(subscripts, *chain)
    assert sum(pair.products.work for pair in bound_pairs) < count * 600**2


def test_an_explicit_path_is_followed(bound_pairs):
    operands = operands_for(np.random.default_rng(18), "ij,jk,kl", keep=1)
    check_einsum("ij,jk,kl", *operands, optimize=["einsum_path", (0, 2), (0, 1)])
    assert len(bound_pairs[0].result.modes) == 4
    check_einsum("ij,jk,kl", *operands, optimize="optimal")


def test_many_axes_with_many_keys_do_not_overflow_the_codes():
    rng, rank = np.random.default_rng(19), 24
    names = [tuple(x) for x in rng.integers(0, 1000, (40, rank)).tolist()]
    a = ta.BlockTensor({name: np.full((1,) * rank, n + 1.0) for n, name in enumerate(names)})
    squares = ta.einsum("...,...->...", a, a + a.T.T).blocks
    assert {name: x.item() for name, x in squares.items()} == {
        name: 2 * (n + 1.0) ** 2 for n, name in enumerate(names)
    }


def test_memory_follows_the_blocks():
    blocks = {(n, n + 1, -n): np.ones((2, 3, 2)) for n in range(3000)}
    a = ta.BlockTensor(blocks)
    ta.einsum("ijk,ljk->il", 2 * a, a.astype("float32"))
    tracemalloc.start()
    result = ta.einsum("ijk,lmk->ijlm", a, a)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert result.shape == (6000, 9000) * 2
    assert peak < 5 * result.nbytes


def test_blocks_that_are_too_large_to_count():
    a = ta.BlockTensor({(0,): np.ones(2**16)})
    with pytest.raises(MemoryError):
        ta.einsum("i,j,k,l", a, a, a, a)


@pytest.mark.parametrize("is_complete", [True, False])
def test_many_small_products_are_fused_by_sector(xp, monkeypatch, fresh, is_complete):
    rng, axis, outcomes, fuse = np.random.default_rng(20), {0: 2, 1: 1, 2: 3}, [], routes.fused
    monkeypatch.setattr(fusing, "_pays", lambda *arguments: True)
    monkeypatch.setattr(routes, "fused", lambda *x: outcomes.append(fuse(*x)) or outcomes[-1])
    a = random_tensor(rng, [axis] * 4, xp, keep=lambda i, a, j, b: i + j == a + b != 4)
    b = random_tensor(
        rng,
        [axis] * 4,
        xp,
        keep=lambda k, b, m, a: k + m == 4 - a - b != 4 and (is_complete or (k, b) != (1, 1)),
    )
    check_einsum("iajb,kbla->likj", a, b)
    check_einsum("iajb,kbla->ijka", a, b)
    assert [x is not None for x in outcomes] == [is_complete] + [False] * (len(outcomes) - 1)


@pytest.mark.parametrize("optimize", [None, "optimal"])
def test_random_networks(optimize):
    """Labels repeat, join any number of operands, and are summed in one alone."""
    rng = np.random.default_rng(21)
    for _ in range(60):
        terms = [
            "".join(rng.choice([*"abcdef"], rng.integers(4))) for _ in range(rng.integers(1, 10))
        ]
        output = [label for label in sorted(set("".join(terms))) if rng.random() < 0.4]
        subscripts = f"{','.join(terms)}->{''.join(rng.permutation(output))}"
        first, *others = operands_for(rng, subscripts, dtype="int64", keep=0.85, sizes=(0, 1, 2, 3))
        others = [dense(x) if rng.random() < 0.2 else x for x in others]
        check_einsum(subscripts, first, *others, optimize=optimize)


def test_calls_from_many_threads():
    a = diagonal(np.random.default_rng(22), [40, 3, 90, 17])
    expected = ta.einsum("ij,jk,lk->il", a, a, a).data

    def call(number):
        if number % 7 == 0:
            ta.clear_caches()
        return ta.einsum("ij,jk,lk->il", a, a.copy(), a).data

    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        assert all(np.array_equal(found, expected) for found in pool.map(call, range(60)))
