"""Every member of a family gets NumPy's answer from the family's one plan."""

import os

import numpy as np
import pytest
from cpu.conftest import shrink
from einsum.support import host

import tensoralg as ta
from tensoralg.api.einsum import EinsumArguments
from tensoralg.arrays.host import HOST
from tensoralg.caching import counts
from tensoralg.planning.requests import Layout
from tensoralg.runtime.devices import current_gpu
from tensoralg.runtime.members import Member

SEEDS = int(os.environ.get("FAMILY_SEEDS", "40"))
DTYPES = ["float64", "float32", "complex128", "complex64", "int32", "int8"]


def draw_family(rng, most_points):
    """Subscripts, the range of each extent, and how each array is cut from a larger one."""
    labels = "abcdef"[: rng.integers(1, 7)]
    rank = min(len(labels), 4)
    terms = [
        "".join(rng.choice(list(labels), rng.integers(1, rank + 1), rng.random() < 0.1))
        for _ in range(rng.choice([1, 2, 2, 2, 3, 3, 4]))
    ]  # fmt: skip
    used = [str(x) for x in rng.permutation(sorted(set("".join(terms))))]
    output = "".join(used[: rng.integers(len(used) + 1)])
    ranges, room = {}, most_points
    for label in rng.permutation(used):
        top = 2 ** int(rng.integers(4, max(min(int(np.log2(room)), 13), 4) + 1))
        short = int(rng.integers(1, 9))
        is_long = room >= 16 and rng.random() < 0.75
        ranges[label] = (top // 2 + 1, top) if is_long else (min(short, max(room, 2)),) * 2
        room = max(room // ranges[label][1], 1)
    if rng.random() < 0.3:  # similar extents on both sides of a power of two
        ranges = {x: (n * 3 // 4, n * 5 // 4) if n > 6 else (n, n) for x, (_, n) in ranges.items()}
    terms = ["".join(dict.fromkeys(x)) if max(ranges[m][1] for m in x) > 32 else x for x in terms]
    cuts = [
        (rng.permutation(len(term)), rng.choice([1, 1, 1, 1, -1, 2], len(term)), rng.integers(2))
        if rng.random() < 0.4 else (np.arange(len(term)), np.ones(len(term), int), 0)
        for term in (*terms, output)
    ]  # fmt: skip
    return terms, output, ranges, cuts


def cut_out(xp, values, order, steps, margin):
    """An array with these values, as a view of a larger one."""
    shape = [values.shape[axis] * abs(steps[axis]) + 9 * margin for axis in order]
    view = xp.zeros(shape, values.dtype).transpose(tuple(map(int, np.argsort(order))))
    view = view[(*[slice(0, n * abs(step)) for n, step in zip(values.shape, steps)], ...)]
    view = view[(*[slice(None, None, int(step)) for step in steps], ...)]
    view[...] = xp.asarray(values)
    return view


def check_family(xp, seed, most_points, members, **options):
    rng = np.random.default_rng(seed)
    terms, output, ranges, cuts = draw_family(rng, most_points)
    subscripts, dtype = f"{','.join(terms)}->{output}", DTYPES[seed % len(DTYPES)]
    for member in range(members):
        sizes = {
            label: int(ends[member] if member < 2 else rng.integers(ends[0], ends[1] + 1))
            for label, ends in ranges.items()
        }
        values = [rng.integers(-1, 2, [sizes[x] for x in term]).astype(dtype) for term in terms]
        values = [x + 1j * np.roll(x, 1) if x.dtype.kind == "c" else x for x in values]
        wanted = np.einsum(subscripts, *values)
        arrays = [cut_out(xp, x, *cut) for x, cut in zip(values, cuts)]
        out = cut_out(xp, np.ones_like(wanted), *cuts[-1]) if seed % 3 == 0 else None
        got = ta.einsum(subscripts, *arrays, out=out, **options)
        np.testing.assert_array_equal(host(got), wanted, err_msg=f"{subscripts} {sizes}")
        if xp is np and out is None and wanted.size < 2**15 and 1 not in wanted.shape:
            assert got.strides == np.einsum(subscripts, *arrays).strides


@pytest.mark.parametrize("seed", range(SEEDS))
def test_members_on_the_cpu(seed):
    check_family(np, seed, 2**20, members=4)


@pytest.mark.parametrize("seed", range(SEEDS))
def test_members_in_tiny_blocks(seed, monkeypatch):
    ta.clear_caches()
    shrink(monkeypatch.setattr)
    check_family(np, 10**6 + seed, 2**18, members=5, engine="generated", threads=1 + seed % 4)
    ta.clear_caches()


@pytest.mark.parametrize("seed", range(SEEDS))
def test_members_on_a_gpu(cupy, seed):
    is_interpreted = getattr(cupy, "is_standin", False)
    check_family(cupy, 2 * 10**6 + seed, 2**14 if is_interpreted else 2**24, members=3)


def test_a_family_is_planned_once(xp):
    ta.clear_caches()
    before = counts.copy()
    for rows, columns in [(65, 17), (128, 32), (99, 23), (100, 24)]:
        a, b, c = xp.ones((rows, 3, columns)), xp.ones((columns, 5)), xp.ones((rows, 5))
        assert (ta.einsum("rxc,cy,ry->rx", a, b, c) == 5 * columns).all()
    made = counts - before
    assert made["families planned"] <= 1 and not made["calls planned alone"]


def test_only_a_shape_that_repeats_is_kept():
    def call(rows):
        ta.einsum("rc,cy,ry->r", np.ones((rows, 20)), np.ones((20, 5)), np.ones((rows, 5)))
        return ta.cache_info()["calls"]["entries"]

    ta.clear_caches()
    before = call(600)
    assert [call(rows) for rows in range(601, 700)] == [before] * 99
    assert (call(699), call(601), call(601)) == (before + 1, before + 2, before + 2)


def test_extents_that_do_not_fit_are_named_though_their_class_is_known(xp):
    a, b, c = xp.ones((70, 100)), xp.ones((100, 90)), xp.ones((90, 2))
    ta.einsum("ij,jk,kl", a, b, c)
    with pytest.raises(ValueError, match="'j' has size 100 in operand 0 but size 99 in operand 1"):
        ta.einsum("ij,jk,kl", a, b[:99], c)


@pytest.mark.parametrize("taps", [5, 12, 40])
def test_sliding_windows_of_any_length(taps):
    before = counts.copy()
    for length in (3000, 3333, 4000):
        signal = np.arange(3.0 * length).reshape(3, length) % 7
        windows = np.lib.stride_tricks.sliding_window_view(signal, taps, axis=1)
        weights = np.arange(3.0 * taps).reshape(3, taps)
        wanted = np.einsum("cit,ct->ci", windows, weights)
        np.testing.assert_array_equal(ta.einsum("cit,ct->ci", windows, weights), wanted)
    assert not (counts - before)["calls planned alone"]


def test_half_rows_of_odd_length_get_a_family_that_avoids_cublas():
    def routes(depth):
        layouts = [Layout.dense((rows, depth), np.dtype("float16")) for rows in (501, 503)]
        request = EinsumArguments("ik,jk->ij").request(ta.settings.current())
        member = Member(request, HOST, layouts, None, current_gpu())
        return {step.route.engine for step in member.plan().program().instructions}

    assert routes(16384) == {"blas"} and routes(16383) == routes(16382) == {"generated"}


@pytest.mark.parametrize("depth", [17, 24, 31, 32, 33])
def test_half_members_with_rows_of_any_length(cupy, depth):
    a, b = np.random.default_rng(0).integers(-2, 3, (2, 21, depth)).astype("float16")
    got = ta.einsum("ik,jk->ij", cupy.asarray(a), cupy.asarray(b))
    np.testing.assert_array_equal(host(got), a @ b.T)


def test_many_long_extents_share_few_families_on_a_gpu(cupy):
    ta.clear_caches()
    before, rng = counts["families planned"], np.random.default_rng(0)
    for sizes in [(9, 12, 17, 20), (21, 10, 15, 18), (13, 22, 9, 16)]:
        a, b, c, d = (rng.integers(-2, 3, (sizes[n], sizes[n - 1])) * 1.0 for n in (1, 2, 3, 0))
        got = ta.einsum("ba,cb,dc,ad->ac", *map(cupy.asarray, (a, b, c, d)))
        np.testing.assert_array_equal(host(got), np.einsum("ba,cb,dc,ad->ac", a, b, c, d))
    assert counts["families planned"] - before <= 1


def test_columns_of_a_growing_basis_share_a_family(xp):
    rng, planned = np.random.default_rng(0), []
    left, right, gate = (rng.integers(-2, 3, x) * 1.0 for x in [(20, 20), (24, 24), (3, 3)])
    for width in (2, 3, 7, 40):
        basis = rng.integers(-2, 3, (20, 3, 24, width)) * 1.0
        operands = [*map(xp.asarray, (left, right, gate)), xp.asarray(basis)[..., 0]]
        got = ta.einsum("Aa,Bb,Ss,asb->ASB", *operands)
        planned.append(counts["families planned"])
        wanted = np.einsum("Aa,Bb,Ss,asb->ASB", left, right, gate, basis[..., 0], optimize=True)
        np.testing.assert_array_equal(host(got), wanted)
    assert len(set(planned)) == 1
