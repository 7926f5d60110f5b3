import pytest

import tensoralg as ta
from tensoralg.engines.cpu import processor
from tensoralg.engines.cpu.generated import blocks, design, designer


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
    set_attribute(blocks, "PANEL_BYTES", 2**13)
    set_attribute(design, "TASK_CYCLES", 100)
    set_attribute(designer, "TASK_CYCLES", 100)
    set_attribute(designer, "_BRIEF_CYCLES", 0)
