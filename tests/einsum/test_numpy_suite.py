"""NumPy's own einsum tests, from the installed package, with ``numpy.einsum`` replaced by ours."""

import numpy as np
import pytest
from numpy._core.tests import test_einsum as numpys

import tensoralg as ta

pytestmark = pytest.mark.filterwarnings("ignore::pytest.PytestUnknownMarkWarning")


@pytest.fixture(autouse=True)
def our_einsum(monkeypatch):
    monkeypatch.setattr(np, "einsum", ta.einsum)


for name, found in vars(numpys).items():
    if name.startswith(("Test", "test_")):
        globals()[name] = found


class TestEinsum(numpys.TestEinsum):
    test_subscript_range = None  # demands that there be at most 52 labels
