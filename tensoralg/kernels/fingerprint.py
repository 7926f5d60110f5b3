"""Ties compiled code and searches on disk to the version of the source that made them."""

import functools
import hashlib
import os

_PARTS = ("planning", "kernels", "engines", "runtime", "arrays")


@functools.cache
def fingerprint() -> str:
    """Every process pays for this, and pathlib would take three times as long."""
    package, digest, paths = os.path.dirname(os.path.dirname(__file__)), hashlib.sha256(), []
    for part in _PARTS:
        for folder, inner, names in os.walk(f"{package}/{part}"):
            inner[:] = set(inner) - {"__pycache__"}
            paths += [f"{folder}/{name}" for name in names if name.endswith(".py")]
    for path in sorted(paths):
        with open(path, "rb", buffering=0) as file:
            digest.update(file.read())
    return digest.hexdigest()
