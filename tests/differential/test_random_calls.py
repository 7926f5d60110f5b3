"""Seeded random calls of each primitive and Tensor function, against plain NumPy."""

import random
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import tensoralg as ta
from differential import formulas, others


def complaints(xp, draw, count):
    """On a GPU, most calls compile a kernel, so it gets fewer of them."""
    found = []
    for seed in range(count if xp is np else count // 5):
        case, generator = draw(random.Random(seed)), np.random.default_rng(seed)
        for name in ("memory_limit", "tune", "engine"):  # these may refuse, or take long
            case.keywords.pop(name, None)
        found += [f"{case}: {text}" for _ in range(2) if (text := case.check(xp, generator))]
    return found


@pytest.mark.parametrize("function", formulas.PRIMITIVES)
def test_primitives(xp, function):
    assert complaints(xp, lambda rng: formulas.draw_case(rng, function, 512, ["auto"]), 80) == []


@pytest.mark.parametrize("name", others.FUNCTIONS)
def test_functions_of_a_tensor(xp, name):
    assert complaints(xp, lambda rng: others.draw_tensor_case(rng, name), 20) == []


def _is_bare(case):
    return not case.keywords and not case.wrapped and not case.aliased and all(case.out.shape)


@pytest.mark.parametrize("fault", ["value", "stray write"])
def test_a_fault_is_noticed(monkeypatch, fault):
    real = ta.permute

    def faulty(*arguments, **keywords):
        result = real(*arguments, **keywords)
        if fault == "value":
            result *= 1.001
        else:
            result.base[0] += 1
        return result

    monkeypatch.setattr(ta, "permute", faulty)
    cases = (formulas.draw_case(random.Random(x), "permute", 512, ["auto"]) for x in range(9999))
    case = next(x for x in cases if x.out and x.out_dtype.char == "f" and _is_bare(x))
    complaint = case.check(np, np.random.default_rng(0))
    assert ("wrong" if fault == "value" else "outside out") in complaint


def test_the_driver_counts_cases_and_routes():
    script = Path(__file__).parents[2] / "benchmarks" / "differential.py"
    command = [sys.executable, script, "--cases", "200", "--largest", "512"]
    finished = subprocess.run(command, capture_output=True, text=True)
    assert finished.returncode == 0, finished.stdout + finished.stderr
    assert " 0 mismatches" in finished.stdout
    assert "  cpu Matmul" in finished.stdout
