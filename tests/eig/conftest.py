import numpy as np
import pytest
import standin

from tensoralg.settings import options


@pytest.fixture(scope="session")
def gpu():
    """The real CuPy. The stand-in cannot run CUDA text or xgeev."""
    if not standin.has_real_gpu():
        pytest.skip("no GPU")
    return pytest.importorskip("cupy")


@pytest.fixture(params=["cpu", "gpu kernel", "gpu cusolver"])
def route(request):
    """A function that moves a host array to the route's device, with the route's options set."""
    if request.param == "cpu":
        yield np.asarray
        return
    cupy = request.getfixturevalue("gpu")
    with options(engine="generated" if request.param == "gpu kernel" else "blas"):
        yield cupy.asarray
