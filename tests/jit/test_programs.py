"""Generated functions give under `jit` what they give without it."""

import os
import warnings

import numpy as np
import pytest
from einsum.support import host

import tensoralg as ta
from jit.programs import draw_program

SEEDS = int(os.environ.get("JIT_SEEDS", "48"))


def check_program(xp, seed, members, spoils=False, **options):
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("error", np.exceptions.ComplexWarning)
        program, text, arguments = draw_program(seed, members[0])
        jitted = ta.jit(program, **options)
        for extents in members:
            plain = arguments(extents)
            if spoils and plain[0].dtype.kind in "fc":
                plain[0].flat[1] = np.nan
            given = [xp.asarray(x.copy()) for x in plain]
            if seed % 5 == 0:
                given[0] = xp.asarray(plain[0].T.copy()).T
            try:
                wanted = program(0.25, *plain)
            except ValueError:  # two extents agreed by chance when it was written
                continue
            got = jitted(0.25, *given)
            single = any(x.dtype.char in "efF" for x in (*wanted, *plain)) or "tanh" in text
            for ours, theirs in zip((*got, *given), (*wanted, *plain)):
                assert xp is not np or type(ours) is type(theirs), text
                assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape), text
                if theirs.dtype.kind in "iu":
                    np.testing.assert_array_equal(host(ours), theirs, err_msg=text)
                elif not np.isinf(theirs).any():
                    largest = np.nanmax(abs(np.append(theirs.astype(complex), 1)))
                    margin = largest * (2e-2 if single else 1e-9)
                    np.testing.assert_allclose(host(ours), theirs, 0, margin, err_msg=text)


@pytest.mark.parametrize("seed", range(SEEDS))
def test_on_the_cpu(seed):
    check_program(np, seed, [(3, 10, 20), (3, 16, 17), (3, 9, 32)], spoils=seed % 3 == 0)


@pytest.mark.parametrize("seed", range(SEEDS // 2))
def test_step_by_step(seed):
    check_program(np, 10**6 + seed, [(3, 10, 20)], device="auto")


@pytest.mark.parametrize("seed", [x for x in range(SEEDS // 2) if x % 8 in (0, 2, 3, 5)])
def test_with_products_on_blas(seed):
    check_program(np, seed, [(3, 10, 20)], engine="blas")


@pytest.mark.parametrize("seed", range(SEEDS // 3))
def test_on_a_gpu(cupy, seed):
    check_program(cupy, 2 * 10**6 + seed, [(3, 10, 20), (3, 11, 17)], spoils=seed % 3 == 0)
