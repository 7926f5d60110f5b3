import pytest


@pytest.fixture
def one_thread(monkeypatch):
    """For child processes: on small jobs, the clients' thread pools only slow each other."""
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    monkeypatch.setenv("OPENBLAS_NUM_THREADS", "1")


@pytest.fixture(params=["cpu", "cuda"])
def device(request):
    """Each of PyTorch's devices."""
    torch = pytest.importorskip("torch")
    if request.param == "cuda" and not torch.cuda.is_available():
        pytest.skip("no GPU")
    return request.param


@pytest.fixture
def random(device):
    """Makes seeded random tensors on each device."""
    import torch

    generator = torch.Generator().manual_seed(0)

    def make(*shape, dtype=torch.float64):
        return torch.randn(shape, dtype=dtype, generator=generator).to(device)

    return make
