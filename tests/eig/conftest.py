import numpy as np
import pytest

from tensoralg.settings import options


@pytest.fixture(scope="session")
def gpu():
    cupy = pytest.importorskip("cupy", reason="needs CuPy and a GPU")
    try:
        cupy.zeros(1)
    except cupy.cuda.runtime.CUDARuntimeError:
        pytest.skip("needs a GPU")
    return cupy


@pytest.fixture(params=["cpu", "gpu kernel", "gpu cusolver"])
def route(request):
    """A function that moves a host array to the route's device, with the route's options set."""
    if request.param == "cpu":
        yield np.asarray
        return
    cupy = request.getfixturevalue("gpu")
    with options(engine="generated" if request.param == "gpu kernel" else "blas"):
        yield cupy.asarray
