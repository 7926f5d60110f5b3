"""Ties compiled code on disk to the version of the generator that made it."""

import functools
import hashlib
from pathlib import Path


@functools.cache
def fingerprint() -> str:
    package = Path(__file__).parent.parent
    digest = hashlib.sha256()
    for path in sorted([*package.glob("kernels/**/*.py"), *package.glob("planning/*.py")]):
        digest.update(path.read_bytes())
    return digest.hexdigest()
