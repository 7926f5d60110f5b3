"""Runs JAX's own einsum tests against tensoralg.jax.

    python .ci/jax_tests.py REPOSITORY

REPOSITORY is the URL or path of JAX's git repository, since its packages leave the tests out.
They are read at the installed version's tag, into a temporary folder.
"""

import re
import subprocess
import sys
import tempfile
import types
from pathlib import Path

import jax
import jax.numpy as jnp
import pytest

import tensoralg as ta
from tensoralg.jax import einsum

TESTS = "tests/lax_numpy_einsum_test.py"
# Each must fail, so one that starts to pass is noticed.
EXCEPTIONS = {
    r"test_einsum_mixed_precision\d+": "looks for dot_general in the jaxpr",
    r"test_preferred_element_type": "reads a parameter of dot_general from the jaxpr",
}


class Swap:
    """Gives the tests a `jnp` with our einsum. JAX keeps its own, which ours calls."""

    def __init__(self):
        self.jnp = types.ModuleType(jnp.__name__)
        vars(self.jnp).update(vars(jnp), einsum=einsum)

    @pytest.fixture(autouse=True)
    def swapped(self, request, monkeypatch):
        monkeypatch.setattr(request.module, "jnp", self.jnp)

    def pytest_collection_modifyitems(self, items):
        for item in items:
            for pattern, reason in EXCEPTIONS.items():
                if re.fullmatch(pattern, item.name):
                    item.add_marker(pytest.mark.xfail(reason=reason, strict=True))


def read_tests(repository, folder):
    tag = f"jax-v{jax.__version__}"
    if not Path(repository).exists():
        url, repository = repository, Path(folder, "jax.git")
        clone = ["git", "clone", "--quiet", "--bare", "--depth=1", f"--branch={tag}"]
        subprocess.run([*clone, url, repository], check=True)
    return subprocess.check_output(["git", "-C", repository, "show", f"{tag}:{TESTS}"])


def main(repository):
    statuses = []
    with tempfile.TemporaryDirectory() as folder:
        text = read_tests(repository, folder)
        # Left to choose, such small contractions all go to XLA's products.
        for engine in ("auto", "generated"):
            file = Path(folder, f"test_on_{engine}.py")
            file.write_bytes(text)
            with ta.options(engine=engine):
                statuses.append(pytest.main(["-q", "-rxfE", str(file)], [Swap()]))
            jax.clear_caches()
    return max(statuses)


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    sys.exit(main(sys.argv.pop()))  # the tests read the command line too
