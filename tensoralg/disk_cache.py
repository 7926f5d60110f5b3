"""Compiled kernels, paths and tuning results on disk. A damaged or unwritable folder costs time."""

import contextlib
import hashlib
import os
import tempfile
from collections.abc import Callable
from pathlib import Path

# Entries are spread over 256 folders, so trimming one is quick. That allows 16,384 of each kind.
_ENTRIES_PER_FOLDER = 64
_DIGEST_BYTES = 32


def folder() -> Path:
    """``TENSORALG_CACHE_DIR``, or else the user's cache folder."""
    if chosen := os.environ.get("TENSORALG_CACHE_DIR"):
        return Path(chosen)
    import platformdirs

    return platformdirs.user_cache_path("tensoralg")


def read(kind: str, key: str) -> bytes | None:
    """The bytes stored under `key`, or None if they are missing or damaged."""
    try:
        content = _location(kind, key).read_bytes()
    except OSError:
        return None
    digest, payload = content[:_DIGEST_BYTES], content[_DIGEST_BYTES:]
    return payload if hashlib.sha256(payload).digest() == digest else None


def write(kind: str, key: str, payload: bytes) -> None:
    target = _location(kind, key)
    with contextlib.suppress(OSError):
        target.parent.mkdir(parents=True, exist_ok=True)
        replace_file(target, hashlib.sha256(payload).digest() + payload)
        entries = sorted(target.parent.iterdir(), key=lambda entry: entry.stat().st_mtime)
        for entry in entries[:-_ENTRIES_PER_FOLDER]:
            entry.unlink()


def remembered(kind: str, key: str, make: Callable[[], bytes]) -> bytes:
    """The bytes stored under `key`, made and stored first if there are none."""
    payload = read(kind, key)
    if payload is None:
        payload = make()
        write(kind, key, payload)
    return payload


def replace_file(target: Path, content: bytes) -> None:
    """Write a file so that readers see all of its old content or all of the new."""
    with tempfile.TemporaryDirectory(dir=target.parent) as scratch:
        draft = Path(scratch, "draft")
        draft.write_bytes(content)
        draft.replace(target)


def _location(kind: str, key: str) -> Path:
    name = hashlib.sha256(key.encode()).hexdigest()
    return folder() / kind / name[:2] / name[2:]
