"""Families on disk, in processes of their own."""

import os
import shutil
import subprocess
import sys

import numpy as np
import pytest

import tensoralg as ta
from tensoralg.engines.cpu import processor

PROGRAM = """
import hashlib, sys, numpy as np, tensoralg as ta
for n in map(int, sys.argv[1:]):
    a, b = (np.sin(np.arange(n * 3 * m)).reshape(n, 3, m) for m in (n, 70))
    got = ta.einsum("isj,jtk,ltk->isl", a, b, b)
    assert np.allclose(got, np.einsum("isj,jtk,ltk->isl", a, b, b, optimize=True))
planner = "tensoralg.planning.lowering" in sys.modules
print(hashlib.sha256(got.tobytes()).hexdigest(), planner, ta.cache_info()["kernels_compiled"] > 0)
"""

pytestmark = pytest.mark.skipif(processor.FAMILY is None, reason="no generated kernels here")


def run(folder, *extents):
    """The last result's digest, and whether the process planned, and whether it compiled."""
    command = [sys.executable, "-c", PROGRAM, *map(str, extents)]
    settings = {**os.environ, "TENSORALG_CACHE_DIR": str(folder)}
    digest, *facts = subprocess.check_output(command, env=settings, text=True).split()
    return digest, *[fact == "True" for fact in facts]


@pytest.fixture(scope="module")
def filled(tmp_path_factory):
    folder = tmp_path_factory.mktemp("filled")
    assert run(folder, 130)[1:] == (True, True)
    return folder


def test_another_member_needs_no_planner_and_has_the_bits_of_a_first_run(filled, tmp_path):
    digest, *work = run(filled, 250, 201)
    assert work == [False, False]
    assert run(tmp_path, 201)[0] == digest


@pytest.mark.skipif(not processor.described(), reason="only LLVM knows this processor")
def test_stored_kernels_run_without_llvm(filled):
    program = PROGRAM + "assert 'llvmlite.binding' not in sys.modules"
    settings = {**os.environ, "TENSORALG_CACHE_DIR": str(filled)}
    subprocess.run([sys.executable, "-c", program, "150"], env=settings, check=True)


def test_a_family_whose_kernels_have_gone_is_planned_again(filled, tmp_path):
    shutil.copytree(filled / "families", tmp_path / "families")
    assert run(tmp_path, 140) == (run(filled, 140)[0], True, True)


def test_a_read_only_folder_serves_what_it_has(filled, tmp_path):
    folder = shutil.copytree(filled, tmp_path / "shared")
    subprocess.run(["chmod", "-R", "a-w", folder], check=True)
    try:
        assert run(folder, 140)[1:] == (False, False)
        assert run(folder, 100)[1]
    finally:
        subprocess.run(["chmod", "-R", "u+w", folder], check=True)


def test_an_extra_operand_is_not_taken_for_a_stored_out(xp):
    a, total = xp.ones((300, 400)), xp.zeros((300, 300))
    ta.einsum("ij,kj->ik", a, a, out=total)
    with pytest.raises(ValueError, match="2 operands but 3"):
        ta.einsum("ij,kj->ik", a, a, total)
    np.testing.assert_array_equal(total.tolist(), 400)
