"""The devices that tests run on, and the settings that make a run repeatable."""

import os
import shutil
import tempfile
from collections import Counter

import hypothesis
import numpy as np
import pytest
import standin

from tensoralg.engines.cpu.device import Cpu
from tensoralg.engines.cuda.device import Gpu

hypothesis.settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=50,
    suppress_health_check=list(hypothesis.HealthCheck),
)
hypothesis.settings.load_profile("seeded")

GPUS = ["gpu"] if standin.has_real_gpu() else ["standin", "gpu"]
MOST_SKIP_REASONS = 6


def pytest_configure(config):
    # By default JAX takes three quarters of a GPU's memory, which leaves other workers none.
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    if "TENSORALG_CACHE_DIR" not in os.environ:
        folder = os.environ["TENSORALG_CACHE_DIR"] = tempfile.mkdtemp(prefix="tensoralg-tests-")
        config.add_cleanup(lambda: shutil.rmtree(folder, ignore_errors=True))
    if not standin.has_real_gpu():
        standin.install_modules()  # before Dask or xarray can look for the real CuPy


def pytest_terminal_summary(terminalreporter):
    """Count the skips by reason, unless `-rs` lists each one."""
    skipped = terminalreporter.stats.get("skipped", [])
    if not skipped or terminalreporter.hasopt("s"):
        return
    reasons = Counter(x.longrepr[2].removeprefix("Skipped: ").split(":")[0] for x in skipped)
    shown = reasons.most_common(MOST_SKIP_REASONS)
    if rest := len(skipped) - sum(count for _, count in shown):
        shown.append(("other reasons", rest))
    terminalreporter.section("skipped tests (-rs lists them)")
    for reason, count in shown:
        terminalreporter.line(f"{count:>6}  {reason}")


def _array_module(name):
    if name == "numpy":
        return np
    if name == "gpu":
        if not standin.has_real_gpu():
            pytest.skip("no GPU")
        pytest.importorskip("cupy")
    return standin.install()


@pytest.fixture(params=["numpy", *GPUS])
def xp(request):
    """The array module of each device: NumPy, the stand-in for CuPy, and CuPy."""
    return _array_module(request.param)


@pytest.fixture(params=GPUS)
def cupy(request):
    """As `xp`, without the CPU."""
    return _array_module(request.param)


@pytest.fixture
def standin_cupy():
    """For tests that count the stand-in's calls or make it fail."""
    if standin.has_real_gpu():
        pytest.skip("the stand-in is not used beside a real GPU")
    yield standin.install()
    standin.pool.limit, standin.pool.fail_at = 0, None


@pytest.fixture
def monkeypatch(monkeypatch):
    """What is planned under a patch must not reach the disk, nor come from it."""
    for device in (Cpu, Gpu):
        monkeypatch.setattr(device, "identity", lambda *arguments: None)
    return monkeypatch
