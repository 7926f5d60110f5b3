"""Work on small tensors at each point of a batch becomes one step, and keeps its meaning."""

import os

import numpy as np
import pytest
from einsum.support import draw, host

import tensoralg as ta
from jit.test_programs import check_program
from tensoralg.planning.functions import unrolling

SEEDS = int(os.environ.get("JIT_SEEDS", "48"))


def forces(gradients, displacement, weights, identity):
    f = identity + np.einsum("cai,cqaj->cqij", displacement, gradients)
    strain = 0.5 * (np.einsum("cqki,cqkj->cqij", f, f) - identity)
    stress = 1.2 * np.einsum("cqkk,ij->cqij", strain, identity) + 1.6 * strain
    return np.einsum("cqik,cqkj,cqaj,cq->cai", f, stress, gradients, weights)


def stresses(gradients, displacement, weights, identity):
    f = identity + np.einsum("cai,cqaj->cqij", displacement, gradients)
    square = np.einsum("cqki,cqkj->cqij", f, f)
    return weights[:, :, None, None] * (f @ (square - identity) + f.transpose(0, 1, 3, 2))


def cross_by_components(a, b):
    out = np.zeros_like(a)
    for i in range(3):
        j, k = (i + 1) % 3, (i + 2) % 3
        out[..., i] = a[..., j] * b[..., k] - a[..., k] * b[..., j]
    return out / np.sqrt((out * out).sum(-1, keepdims=True))


def metric_on_a_grid(g, v):
    slope = v[:, 1:, :-1] - v[:, :-1, 1:]
    raised = np.einsum("ijxy,jxy->ixy", g[:, :, 1:, 1:], slope)
    return raised - 2 * np.einsum("ixy,ixy->xy", raised, slope) * np.exp(raised / 9)


@pytest.fixture
def always(monkeypatch):
    """Whatever the cost model says, and with a loop wherever one fits."""
    ta.clear_caches()
    monkeypatch.setattr(unrolling._Group, "pays", lambda self, *_: len(self.frames) > 1)
    monkeypatch.setattr(unrolling, "_WORTH_A_LOOP", 20)
    yield
    ta.clear_caches()


def check(xp, function, *arrays):
    jitted, given = ta.jit(function), [xp.asarray(x) for x in arrays]
    wanted = function(*arrays)
    margin = 300 * np.finfo(wanted.dtype).eps * abs(wanted).max()
    np.testing.assert_allclose(host(jitted(*given)), wanted, 0, margin, strict=True)
    return str(jitted.plan(*given))


@pytest.mark.parametrize("dtype", ["float32", "float64", "complex128"])
@pytest.mark.parametrize("function", [forces, stresses])
def test_a_finite_element_kernel_is_one_step(xp, always, function, dtype):
    for cells in (37, 64):
        arrays = draw((cells, 4, 6, 3), (cells, 6, 3), (cells, 4), (3, 3), dtype=dtype)
        plan = check(xp, function, *arrays)
        assert "in 1 steps" in plan and "unrolled" in plan


def test_components_that_are_assigned_one_by_one(xp, always):
    a, b = np.random.default_rng(0).normal(size=(2, 11, 13, 3))
    assert "in 1 steps" in check(xp, cross_by_components, a, b)


def test_a_grid_that_comes_last_and_is_sliced(xp, always):
    assert "in 1 steps" in check(xp, metric_on_a_grid, *draw((2, 2, 12, 21), (2, 12, 21)))


def test_a_long_diagonal_is_updated_alone(xp, always):
    def pair_forces(x):
        d = x[:, None] - x[None]
        f = d * (d * d).sum(-1, keepdims=True)
        np.einsum("iia->ia", f)[...] = x
        return f

    check(xp, pair_forces, *draw((12, 3)))


def test_a_summed_label_that_no_input_has(xp, always):
    def total(w, x):
        return np.cos(np.ones_like(w)[:, :, None] * x[:, None]).sum((1, 2))

    check(xp, total, *draw((12, 8), (12, 3)))


def test_a_chain_with_too_many_inputs_is_unrolled_in_parts(always):
    def chain(maps, x):
        for each in maps:
            x = np.tanh(np.einsum("cij,cj->ci", each, x) / 4)
        return x

    assert check(np, chain, *draw((60, 12, 2, 2), (12, 2))).count("unrolled") > 2


def test_updates_of_a_large_tensor_are_not_written_out(always):
    def sparse(like, x):
        out = np.zeros_like(like)
        out[:, 0, 1, 2, 3] = x[:, 0] * x[:, 1]
        return out

    assert "unrolled" not in check(np, sparse, *draw((12, 8, 8, 8, 8), (12, 3)))


def test_the_cost_model_unrolls_a_chain_but_not_one_product():
    arrays = draw((5000, 8, 8, 3), (5000, 8, 3), (5000, 8), (3, 3))
    assert "unrolled" in check(np, forces, *arrays)
    assert "unrolled" not in check(np, lambda a: 2 * (a @ a), *draw((5000, 8, 8)))


def test_the_cost_model_leaves_a_few_entries_to_be_assigned_in_place():
    def sparse(like, x):
        out = np.zeros_like(like)
        out[:, 0, 0, 0], out[:, 1, 0, 0] = x[:, 0] * x[:, 1], x[:, 2]
        return out

    assert "unrolled" not in check(np, sparse, *draw((2000, 8, 8, 8), (2000, 3)))


@pytest.mark.parametrize("seed", range(SEEDS))
def test_generated_programs_on_the_cpu(always, seed):
    check_program(np, 3 * 10**6 + seed, [(3, 4, 20), (3, 4, 31)], spoils=seed % 3 == 0)


@pytest.mark.parametrize("seed", range(SEEDS // 4))
def test_generated_programs_on_a_gpu(cupy, always, seed):
    check_program(cupy, 4 * 10**6 + seed, [(3, 4, 20)], spoils=seed % 3 == 0)
