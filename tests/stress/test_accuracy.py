import numpy as np
import pytest

from stress import rounding
from stress.rounding import Case

pytestmark = pytest.mark.filterwarnings("ignore:.*encountered in:RuntimeWarning")

CASES = [
    Case("ik,kj->ij", dict(i=24, j=20, k=200)),
    Case("ij,ij->i", dict(i=64, j=600)),
    Case("ijk->j", dict(i=30, j=80, k=30)),
]


@pytest.mark.parametrize("dtype", ["float32", "complex128"])
@pytest.mark.parametrize("case", CASES, ids=str)
def test_errors_are_near_the_native_ones(xp, case, dtype):
    if getattr(xp, "is_standin", False):
        pytest.skip("the stand-in's libraries do not round as the real ones do")
    for data in {*rounding.data_for(dtype)} - {rounding.equal}:
        ours, theirs = rounding.errors(xp, case, data(case, dtype, np.random.default_rng(0)))
        assert rounding.is_accurate(ours, theirs), (data.__name__, ours, theirs)


@pytest.mark.parametrize("dtype", ["float32", "complex64"])
@pytest.mark.parametrize("case", CASES, ids=str)
def test_non_finite_values_reach_their_own_outputs_only(xp, case, dtype):
    assert not rounding.misplaced_non_finite(xp, case, dtype, np.random.default_rng(0))


def test_repeats_and_a_warm_disk_cache_give_the_same_bits(xp, cold):
    is_interpreted = getattr(xp, "is_standin", False)
    extent, repeats = (6, 40) if is_interpreted else (100, 1000)
    case = Case("ij,jk,kl,lm->im", dict.fromkeys("ijklm", extent))
    arrays = rounding.cancelling(case, "float32", np.random.default_rng(0))
    assert rounding.keeps_its_bits(xp, case, arrays, repeats)
