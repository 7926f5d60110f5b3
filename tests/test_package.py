"""What importing the package loads, and which of its layers may use which."""

import ast
import graphlib
import subprocess
import sys
from pathlib import Path

import pytest

import tensoralg

PACKAGE = Path(tensoralg.__file__).parent
TESTS = Path(__file__).parent
# A layer may import itself and those with a lower number. Modules outside any folder have 0.
ORDER = ["planning", "kernels", "arrays", "engines", "runtime", "linalg", "api", "blocks"]
ORDER += ["interop", "tracing", "torch", "jax", "cli"]
LAYERS = {name: number for number, name in enumerate(ORDER, start=1)}
DEVICE_PACKAGES = {"cupy", "cupyx", "nvmath", "cuquantum", "cuda", "llvmlite", "numba"}
LATE_PACKAGES = {"torch", "jax", "dask", "cotengra", "opt_einsum", "rich", "matplotlib", "scipy"}


def run_python(script):
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def imports(path):
    """The dotted name of everything that a file imports, inside functions too."""
    folders = path.relative_to(PACKAGE.parent).parts[:-1]
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            start = folders[: len(folders) + 1 - node.level] if node.level else ()
            for alias in node.names:
                yield ".".join(filter(None, [*start, node.module, alias.name]))


def test_import_loads_no_heavy_package():
    loaded = run_python("import sys, tensoralg; print(*sys.modules)").split()
    assert {name.split(".")[0] for name in loaded} & (DEVICE_PACKAGES | LATE_PACKAGES) == set()


def test_every_exported_name_exists_and_is_documented():
    required = {"einsum", "einsum_path", "tensordot", "transpose", "plan", "options"}
    assert required | {"clear_caches"} <= set(tensoralg.__all__)
    assert [name for name in tensoralg.__all__ if not getattr(tensoralg, name).__doc__] == []
    assert (PACKAGE / "py.typed").exists()


def test_imports_point_one_way():
    upwards = []
    for path in PACKAGE.rglob("*.py"):
        if path.parent == PACKAGE and path.stem in ("__init__", "__main__"):
            continue
        own = LAYERS.get(path.relative_to(PACKAGE).parts[0].removesuffix(".py"), 0)
        for name in imports(path):
            package, layer, *_ = [*name.split("."), ""]
            if package == "tensoralg" and LAYERS.get(layer, 0) > own:
                upwards.append(f"{path.relative_to(PACKAGE)} imports {name}")
    assert upwards == []


def test_no_modules_import_each_other_in_a_circle():
    def name_of(path):
        parts = path.relative_to(PACKAGE.parent).with_suffix("").parts
        return ".".join(parts).removesuffix(".__init__")

    def module_of(name):
        return name if name in paths else name.rpartition(".")[0]

    paths = {name_of(path): path for path in PACKAGE.rglob("*.py")}
    used = {name: {*map(module_of, imports(path))} & set(paths) for name, path in paths.items()}
    assert used["tensoralg.runtime.dispatch"] >= {"tensoralg.runtime.binding"}
    graphlib.TopologicalSorter(used).prepare()  # raises, and names the circle


@pytest.mark.parametrize("layer", ["planning", "kernels"])
def test_planning_and_kernels_need_no_gpu_package(layer):
    used = {
        name.split(".")[0] for path in (PACKAGE / layer).rglob("*.py") for name in imports(path)
    }
    # cuQuantum's path search is loaded only for a caller who names it.
    assert used & (DEVICE_PACKAGES - {"llvmlite", "cuquantum"}) == set()


def test_a_gpu_array_without_the_extra_gets_the_install_command():
    message = run_python(f"""
import sys
sys.path.insert(0, {str(TESTS)!r})
import standin, tensoralg
standin.install_modules()
import cupy
sys.modules.update(dict.fromkeys(name for name in sys.modules if name.startswith("nvmath")))
try:
    tensoralg.einsum("ij,jk", cupy.ones((2, 2)), cupy.ones((2, 2)), engine="cutensor")
except ImportError as error:
    print(error)
""")
    assert "pip install" in message and "cuda13" in message
