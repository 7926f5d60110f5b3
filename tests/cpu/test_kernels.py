"""Each kind of generated kernel against NumPy, on blocks so small that every edge is met."""

import ctypes
import itertools
import mmap
import sys

import ml_dtypes
import numpy as np
import pytest

import tensoralg as ta
from cpu.support import check_into_guarded_view, expected, operands_of
from tensoralg.engines.cpu import processor
from tensoralg.engines.cpu.fitted import Kernels
from tensoralg.engines.cpu.generated import compiler, route, search, tiles
from tensoralg.engines.cpu.generated.tile_code import TileCode
from tensoralg.kernels.cpu import runtime
from tensoralg.kernels.cpu.product import ProductKernel
from tensoralg.kernels.cpu.vectors import UNITS
from tensoralg.planning.steps import Formula

pytestmark = pytest.mark.usefixtures("tiny_blocks")


def case(subscripts, word, **extents):
    return pytest.param(subscripts, extents, word, id=subscripts)


# Each with a word of the route that it is meant to reach.
CASES = [
    case("ik,kj->ij", "product", i=67, j=45, k=71),
    case("ki,jk->ji", "product", i=33, j=70, k=19),
    case("dabe,ec->dcba", "product", a=12, b=3, c=23, d=5, e=9),
    case("ikc,jkc->ijc", "product", i=11, j=9, k=13, c=37),
    case("ik,jk->ij", "product", i=5, j=7, k=3001),
    case("cij,cjk->cik", "", c=333, i=3, j=3, k=3),
    case("ij,j->i", "nest", i=77, j=131),
    case("aij,j->ai", "records", a=3, i=277, j=9),
    case("ij,ij->i", "records", i=477, j=5),
    case("ab->ba", "transpose", a=131, b=68),
    case("abc->cba", "transpose", a=70, b=5, c=3),
    case("cp->pc", "", c=3, p=1001),
    case("apc->acp", "interleave", a=2, c=5, p=333),
    case("abcd->bacd", "nest", a=10, b=5, c=7, d=6),
    case("cii->ci", "nest", c=301, i=4),
    case("ijk->k", "nest", i=45, j=30, k=34),
    case("ijk,ik->j", "nest", i=9, j=7, k=75),
    case("ijk->", "nest", i=31, j=20, k=47),
]
CHAINS = [
    case("apq,aip,ajq->aij", "", a=301, p=3, q=3, i=3, j=2),
    case("xre,rij,ej->xei", "", x=3, r=3, i=7, j=7, e=350),
    case("p,pi,pj->ij", "", p=900, i=9, j=7),
    case("ijkl,jl,kl->ikl", "", i=3, j=3, k=501, l=4),
    case("zui,zuj,ijk->zuk", "", z=59, u=6, i=5, j=5, k=7),
]
DTYPES = ["float32", "complex64", "float16", ml_dtypes.bfloat16, "int8", "int64", "bool"]


@pytest.mark.parametrize(("subscripts", "extents", "word"), CASES + CHAINS)
@pytest.mark.parametrize("dtype", ["float64", "complex128"])
def test_views_in_and_out(subscripts, extents, word, dtype):
    plain = operands_of(subscripts, extents, dtype)
    if dtype == "float64" and processor.FAMILY == "avx512":
        assert word in str(ta.plan(subscripts, *plain, engine="generated", order="C", threads=2))
    for seed in (None, 1, 2, 3):
        operands = operands_of(subscripts, extents, dtype, seed)
        check_into_guarded_view(subscripts, operands, seed or 0, engine="generated", threads=3)


@pytest.mark.parametrize(("subscripts", "extents", "word"), [*CASES[1:14:3], CASES[-1]])
@pytest.mark.parametrize("dtype", DTYPES)
def test_dtypes(subscripts, extents, word, dtype):
    check_into_guarded_view(
        subscripts, operands_of(subscripts, extents, dtype), 0, engine="generated"
    )


@pytest.mark.parametrize("subscripts", ["ik,kj->ij", "ikj,kj->i"])
def test_every_edge_of_a_microtile_or_band(subscripts):
    """The sums take several tiles, so a repeated row or column would be added twice."""
    for number, columns in enumerate(range(3, 70, 6)):
        operands = operands_of(subscripts, {"i": 9 + number, "j": columns, "k": 150})
        check_into_guarded_view(subscripts, operands, number, engine="generated")
        result = ta.einsum(subscripts, *operands, engine="generated")
        np.testing.assert_array_equal(result, expected(subscripts, operands))


@pytest.mark.parametrize(("subscripts", "extents", "word"), CHAINS)
def test_every_tiling_of_a_chain(subscripts, extents, word, patched):
    """The planner takes one of several tilings, and may prefer separate steps to all of them."""
    taken = []

    def choose(step, machine):
        tilings = list(filter(None, search._Search(step, machine).tilings()))
        if len(step.inputs) > 2 and tilings:
            taken.append(tilings[number % len(tilings)])
            taken[-1].__dict__["cycles"] = 0
            return taken[-1]
        return min(tilings, key=lambda each: each.cycles, default=None)

    patched.setattr(route, "best_tiling", choose)
    patched.setattr(search, "best_tiling", choose)
    for number in range(5):
        ta.clear_caches()
        operands = operands_of(subscripts, extents, seed=number or None)
        check_into_guarded_view(subscripts, operands, number, engine="generated")
    assert any(each.step.path and len(each.code.calls) > 1 for each in taken)


@pytest.mark.parametrize(("subscripts", "extents", "word"), CASES)
@pytest.mark.parametrize("special", [np.nan, np.inf])
def test_a_non_finite_input_spoils_only_its_own_outputs(subscripts, extents, word, special):
    operands = operands_of(subscripts, extents)
    operands[0].flat[-1] = operands[-1].flat[0] = special
    result = ta.contract(subscripts, *operands, engine="generated")
    np.testing.assert_array_equal(result, expected(subscripts, operands))


@pytest.mark.skipif(sys.platform == "win32", reason="needs mprotect")
@pytest.mark.parametrize(("subscripts", "extents", "word"), CASES + CHAINS)
def test_nothing_is_read_past_an_operand(subscripts, extents, word):
    def before_a_closed_page(array):
        pages = -(-array.nbytes // mmap.PAGESIZE) * mmap.PAGESIZE
        memory = np.frombuffer(mmap.mmap(-1, pages + mmap.PAGESIZE), np.uint8)
        end = ctypes.c_void_p(memory.ctypes.data + pages)
        assert ctypes.CDLL(None).mprotect(end, ctypes.c_size_t(mmap.PAGESIZE), 0) == 0
        placed = memory[pages - array.nbytes : pages].view(array.dtype).reshape(array.shape)
        placed[...] = array
        return placed

    operands = operands_of(subscripts, extents)
    result = ta.contract(subscripts, *map(before_a_closed_page, operands), engine="generated")
    np.testing.assert_array_equal(result, expected(subscripts, operands))


def test_scalars_and_operators_apply_once_to_a_split_sum():
    a, b = operands_of("ik,jk", {"i": 5, "j": 7, "k": 3001})
    out = np.full((5, 7), 3.0)
    ta.contract(
        "ik,jk->ij",
        a,
        b,
        out=out,
        alpha=2,
        beta=-1,
        unary=("abs", None),
        post="relu",
        engine="generated",
        threads=4,
    )
    np.testing.assert_array_equal(out, np.maximum(2 * abs(a) @ b.T - 3, 0))


def test_a_converted_factor_may_be_broadcast_along_the_lanes():
    a, b = np.arange(160).reshape(5, 8, 4) % 7, np.broadcast_to(np.arange(8, dtype="f2"), (16, 8))
    result = ta.tensordot(a.astype("f2"), b, ([1], [1]), engine="generated")
    np.testing.assert_array_equal(result, np.tensordot(a, b, ([1], [1])))


@pytest.mark.parametrize("step", [2, 3, 4, 5])
@pytest.mark.parametrize("dtype", ["float32", "complex128"])
def test_stepped_rows(step, dtype):
    matrix, vector = operands_of("ij,j", {"i": 9, "j": 70 * step + 1}, dtype)
    check_into_guarded_view("ij,j->i", [matrix[:, ::step], vector[::step]], 0, engine="generated")


def test_any_byte_but_zero_is_true():
    a, b = (np.random.default_rng(0).random((2, 90, 90)) < 0.1) * np.uint8([[[2]], [[5]]])
    result = ta.einsum("ik,kj->ij", a.view(bool), b.view(bool), engine="generated")
    np.testing.assert_array_equal(result.view(np.uint8), a.astype(int) @ b > 0)


def test_max_plus():
    a, b = np.random.default_rng(0).normal(size=(2, 53, 53))
    result = ta.contract("ik,kj->ij", a, b, semiring="max-plus", engine="generated")
    np.testing.assert_array_equal(result, (a[:, :, None] + b).max(axis=1))


@pytest.mark.parametrize("family", ["avx2", "neon"])
def test_the_tiles_of_narrower_units(family, patched):
    """Their vectors and blocks run on any host with such wide registers, as its instructions."""
    if (family, processor.FAMILY) == ("avx2", "neon"):
        pytest.skip("this processor's vectors are narrower")
    ta.einsum("i->", np.ones(3), engine="generated")  # the pool is always the host's own
    patched.setattr(processor, "FAMILY", family)
    for number, each in enumerate([*CASES[1::2], CHAINS[0]]):
        subscripts, extents, _ = each.values
        operands = operands_of(subscripts, extents, ["float32", "complex128"][number % 2])
        check_into_guarded_view(subscripts, operands, number, engine="generated")


@pytest.fixture(params=sorted({"avx2", processor.FAMILY}))
def packed(request, patched):
    """The results of all tries to pack a factor in strips."""
    if processor.FAMILY == "neon":
        pytest.skip("needs x86")
    ta.einsum("i->", np.ones(3), engine="generated")
    patched.setattr(processor, "FAMILY", request.param)
    patched.setattr(tiles, "PANEL_BYTES", 2**17)
    patched.setattr(Kernels, "VECTORS_WORTH_STRIPS", 2)
    results, pack = [], TileCode.in_strips
    patched.setattr(TileCode, "in_strips", lambda *x: results.append(pack(*x)) or results[-1])
    return results


@pytest.mark.parametrize("dtype", ["float64", "float16", "complex64", "complex128"])
@pytest.mark.parametrize("subscripts", ["ik,kj->ij", "ik,jk->ij", "bikl,jblk->bij", "ki,kjl->ilj"])
def test_factors_packed_in_strips(subscripts, dtype, packed):
    for seed, columns in ((None, 149), (None, 256), (1, 131), (2, 170)):
        extents = {"i": 77, "j": columns, "k": 131, "l": 3, "b": 2}
        operands = operands_of(subscripts, extents, dtype, seed)
        check_into_guarded_view(subscripts, operands, seed or 0, engine="generated", threads=2)
    assert any(packed)


@pytest.mark.parametrize("dtype", ["float32", "complex128"])
def test_a_broken_run_is_joined_before_it_is_packed_in_strips(dtype, packed):
    operands = operands_of("ik,jkl->ijl", {"i": 211, "j": 43, "k": 67, "l": 19}, dtype)
    wanted = np.einsum("ik,jkl->ijl", *operands, optimize=True)
    result = ta.einsum("ik,jkl->ijl", *operands, engine="generated", order="C", threads=2)
    np.testing.assert_allclose(result, wanted, atol=1e-5 * abs(wanted).max())
    assert any(first is None and second for first, second in itertools.pairwise(packed))


@pytest.mark.parametrize(
    ("family", "triple", "name", "instruction"),
    [
        ("neon", "aarch64-linux-gnu", "neoverse-n1", "fmla"),
        ("avx2", "x86_64-linux-gnu", "haswell", "vfmadd"),
    ],
)
def test_code_is_generated_for_other_processors(family, triple, name, instruction):
    llvm, _ = compiler._llvm()
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    try:
        machine = llvm.Target.from_triple(triple).create_target_machine(name)
    except RuntimeError:
        pytest.skip("this build of LLVM has only the host's target")
    unit, dtype = UNITS[family], np.dtype("float32")
    product = ProductKernel(Formula(dtype), dtype, 2, 4, unit.lanes(dtype), False, True, True)
    assert instruction in machine.emit_assembly(compiler.module_of(product, unit, machine))
    assert machine.emit_object(compiler.module_of(runtime.Serve(), unit, machine))
