"""The DMRG example, against the exact ground state of a short chain."""

import functools
import runpy
from pathlib import Path

import numpy as np
import pytest


def test_u1_dmrg():
    sites, swap = 8, np.eye(4)[[0, 2, 1, 3]]
    bonds = [
        [np.eye(2**n), swap / 2 - np.eye(4) / 4, np.eye(2 ** (sites - 2 - n))]
        for n in range(sites - 1)
    ]
    exact = np.linalg.eigvalsh(sum(functools.reduce(np.kron, bond) for bond in bonds))[0]
    example = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "u1_dmrg.py"))
    assert example["ground_energy"](sites, 16, 4) == pytest.approx(exact, abs=1e-10)
    assert exact < example["ground_energy"](sites, 6, 3) < exact + 0.01
