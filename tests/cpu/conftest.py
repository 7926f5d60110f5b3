import pytest

import tensoralg as ta
from tensoralg.engines.cpu import processor
from tensoralg.engines.cpu.fitted import Kernels
from tensoralg.engines.cpu.generated import search, tiles, tiling


@pytest.fixture(autouse=True)
def needs_vector_unit():
    if processor.FAMILY is None:
        pytest.skip("this processor gets no generated kernels")


@pytest.fixture
def patched(monkeypatch):
    """A monkeypatch whose plans are made afresh, and do not outlive it."""
    ta.clear_caches()
    yield monkeypatch
    ta.clear_caches()


@pytest.fixture
def tiny_blocks(patched):
    """Small arrays then have edge blocks, sums across blocks, split depths and several threads."""
    shrink(patched.setattr)


def shrink(set_attribute):
    set_attribute(tiles, "PANEL_BYTES", 2**13)
    set_attribute(Kernels, "VECTORS_WORTH_STRIPS", 1)
    set_attribute(tiling, "TASK_CYCLES", 100)
    set_attribute(search, "TASK_CYCLES", 100)
    set_attribute(search, "_WORTH_RARE_KERNELS_CYCLES", 0)
