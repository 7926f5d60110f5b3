import pytest

import tensoralg as ta


@pytest.fixture
def cold(tmp_path, monkeypatch):
    """Empty caches in memory and on disk, which do not outlive the test. Gives the folder."""
    monkeypatch.setenv("TENSORALG_CACHE_DIR", str(tmp_path / "cache"))
    ta.clear_caches()
    yield tmp_path / "cache"
    ta.clear_caches()
