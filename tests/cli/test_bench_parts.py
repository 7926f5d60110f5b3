import dataclasses
import sys
from pathlib import Path

import numpy as np
import opt_einsum
import pytest

from tensoralg.cli.bench import checking, timing, workloads
from tensoralg.cli.bench.devices import Device
from tensoralg.cli.bench.model import OURS, REFERENCE, Case, SkipError, einsum_operands, einsum_work
from tensoralg.cli.bench.results import BEST, Run
from tensoralg.cli.bench.runner import run_cases
from tensoralg.cli.bench.suites import traces
from tensoralg.cli.bench.worker import load_suite, measure

HOST = Device()
SHIPPED = {case.name: case for case in workloads.shipped("cpu")}


def error(found, expected):
    return checking.relative_error(*([checking.summarise(a, HOST)] for a in (found, expected)))


def test_workloads_ship_for_both_devices_with_their_credit():
    on_gpu = workloads.shipped("cuda")
    assert [case.name for case in on_gpu] == list(SHIPPED)
    assert len(on_gpu) == 105 and all(case.source for case in on_gpu)
    assert on_gpu[0].shapes != SHIPPED[on_gpu[0].name].shapes


def test_work_counts_complex_products_and_diagonals():
    product = Case("", "", "ij,jk", ((2, 3), (3, 4)), "complex64")
    assert einsum_work(product) == (8 * 24, 8 * (6 + 12 + 8))
    assert einsum_work(Case("", "", "ii->", ((5, 5),), "float32")) == (4, 4 * 6)


def test_an_empty_sum_is_no_work():
    assert einsum_work(Case("", "", "ij->i", ((5, 0),), "float32")) == (0, 4 * 5)


@pytest.mark.parametrize(
    "case",
    [
        SHIPPED["net_mps_mpo_l100"],
        SHIPPED["net_sycamore_53q_7_cycles"],
        Case("", "", "ij,jk->ik", ((4, 100_000), (100_000, 4)), "float16"),
    ],
)
def test_scaled_operands_keep_results_in_range(case):
    operands = einsum_operands(case, HOST)
    assert {operand.dtype.name for operand in operands} == {case.dtype}
    largest = np.abs(opt_einsum.contract(case.subscripts, *checking.widened(operands))).max()
    assert 1e-12 < largest < 1e3


def test_check_sees_one_bad_entry_a_permutation_and_nan():
    expected = HOST.random((700, 700), "float64", 0)
    limit = checking.tolerance("float32", [checking.summarise(expected, HOST)])
    assert error(np.asfortranarray(expected.astype("float32")), expected) < limit
    assert error(expected.T, expected) > limit
    assert error(expected.reshape(490, 1000), expected) == np.inf
    for place in [(0, 0), (350, 1), (699, 699)]:
        for change in (0.1, np.nan):
            damaged = expected.copy()
            damaged[place] += change
            assert error(damaged, expected) > limit


def test_warm_time_is_the_best_batch_and_ignores_a_late_compile(monkeypatch):
    now, costs, waits = [0.0], iter([1e-4, 3.0]), []

    def call():
        now[0] += next(costs, 1e-5)

    monkeypatch.setattr(timing.time, "perf_counter", lambda: now[0])
    assert timing.warm_seconds(call, waits.append, 0.01) == pytest.approx(1e-5)
    assert len(waits) < 8
    costs = iter([2.0, 1.0])
    assert timing.warm_seconds(call, waits.append, 0.01, patience=0.5) == pytest.approx(2)


def test_a_product_comes_before_each_call_and_is_not_timed(monkeypatch):
    now, events = [0.0], []

    def taking(name, seconds):
        def run(*arguments, **keywords):
            events.append(name)
            now[0] += seconds

        return run

    monkeypatch.setattr(timing.time, "perf_counter", lambda: now[0])
    monkeypatch.setattr(timing.np, "matmul", taking("product", 4e-3))
    seconds = timing.seconds_after_blas(taking("call", 1e-3), HOST.wait, 0.009)
    assert seconds == pytest.approx(1e-3)
    assert events == ["product", "call"] * 6


def test_stalls_are_predicted():
    suite = load_suite("einsum")
    with pytest.raises(SkipError, match="stall"):
        measure(suite, "numpy", SHIPPED["trg_plaquette"], HOST)
    with pytest.raises(SkipError, match="stall"):
        measure(suite, "numpy-opt", SHIPPED["ctmrg_edge_absorb"], HOST)


def test_a_faulty_peer_costs_only_its_own_measurement(monkeypatch):
    monkeypatch.setattr(sys, "path", [str(Path(__file__).parent), *sys.path])
    names = ["stalls", "crashes", "raises", "refuses", "transposes", "works"]
    cases = [Case(name, "", "ij,jk", ((5, 5), (5, 5)), "float64") for name in names]
    run = Run("faulty_suite:SUITE", "cpu", "", "", {}, {})
    results = list(run_cases(run, cases, ["faulty", "missing"], 2, lambda text: None))
    found = [result.timings["faulty"] for result in results]
    assert [t.status for t in found] == ["timeout", "failed", "failed", "skipped", "wrong", "ok"]
    assert "code 7" in found[1].note and found[2].note == "ValueError: no such kernel"
    assert all(result.timings[OURS].status == "ok" for result in results)
    assert [result.speed_up(BEST) is not None for result in results] == [False] * 5 + [True]
    assert list(run.absent) == ["missing"]


@pytest.mark.parametrize("job", ["ccsd", "dmrg", "tensorly"])
def test_traces_replay_with_their_strides(job, monkeypatch):
    rows = sorted(traces._jobs()[job], key=lambda row: -row.work()[0] / row.count)
    cheapest = {(row.function, any(row.strides)): row for row in rows}
    chosen = [dataclasses.replace(row, count=2) for row in cheapest.values()]
    monkeypatch.setattr(traces, "_jobs", lambda: {job: chosen})
    (case,) = traces.SUITE.cases("cpu")
    for row, arrays in zip(chosen, traces.SUITE.operands(case, HOST)):
        for strides, array in zip(row.strides, arrays):
            assert strides is None or [stride // 8 for stride in array.strides] == strides
    found, expected = (measure(traces.SUITE, who, case, HOST)[1] for who in (OURS, REFERENCE))
    assert len(found) == len(chosen) and checking.relative_error(found, expected) < 1e-12


def small_cases():
    chosen = ("small_diagonal", "small_kraus_channel")
    for name in chosen:
        for peer in (OURS, *load_suite("einsum").peers("cpu")):
            if peer != "jax":  # Its settings must be in the environment before it is imported.
                yield "einsum", peer, SHIPPED[name]
    for peer in (OURS, "torch"):
        yield "gradients", peer, dataclasses.replace(SHIPPED[chosen[1]], family="ml")
    for case in load_suite("functions").cases("cpu")[::2]:
        yield "functions", OURS, case
    for case in load_suite("primitives").cases("cpu"):
        if case.name.endswith(("_small", "eig_1_of_3")) or case.family == "dispatch":
            yield "primitives", OURS, case
            yield "primitives", "direct" if case.family == "dispatch" else "numpy", case
    for case in load_suite("decompositions").cases("cpu"):
        if case.name in ("svd_graded_128_rank_32", "eigh_graded_128_rank_32_complex", "qr_16"):
            yield from [("decompositions", peer, case) for peer in (OURS, "scipy", "torch")]
    for case in load_suite("blocks").cases("cpu"):
        if case.name in ("operator_96", "right_environment_96"):
            yield from [("blocks", peer, case) for peer in (OURS, "symmray-fused", "tenpy")]


@pytest.mark.parametrize(
    ("suite_name", "name", "case"), list(small_cases()), ids=lambda v: getattr(v, "name", v)
)
def test_contenders_agree_with_the_reference(suite_name, name, case, monkeypatch):
    monkeypatch.setattr(timing, "warm_seconds", lambda call, *rest: (call(), 1.0)[1])
    suite = load_suite(suite_name)
    for module in suite.contenders[name].modules:
        pytest.importorskip(module)
    found, expected = (measure(suite, who, case, HOST)[1] for who in (name, REFERENCE))
    assert found
    assert checking.relative_error(found, expected) <= checking.tolerance(case.dtype, expected)
