"""Checks on arguments that more than one command takes. They run before any work starts."""

import importlib.util
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from tensoralg import settings
from tensoralg.cli.terminal import UsageError, one_line

_PICTURES = (".png", ".svg", ".pdf")
_WORDS = {"true": True, "false": False, "none": None}


def read_options(pairs: Sequence[str]) -> dict[str, Any]:
    """
    >>> read_options(["tune=true", "threads=2", "memory_limit=2GB"])
    {'tune': True, 'threads': 2, 'memory_limit': '2GB'}
    """
    options = {}
    for pair in pairs:
        name, equals, value = (part.strip() for part in pair.partition("="))
        if not equals:
            raise UsageError(f"write an option as name=value: {pair!r}")
        if name == "client":
            raise UsageError("--option client: a Dask client cannot be given on the command line")
        options[name] = int(value) if value.isdecimal() else _WORDS.get(value.lower(), value)
        try:
            settings.DEFAULTS.updated({name: options[name]})
        except (TypeError, ValueError) as error:
            raise UsageError(f"--option {pair}: {one_line(error)}") from None
    return options


def check_outputs(
    files: Sequence[Path | None], picture: Path | None, inputs: Sequence[Path | None] = ()
) -> None:
    """Refuse now what could not be written at the end, or would replace another file in use."""
    if picture and picture.suffix.lower() not in _PICTURES:
        raise UsageError(f"{picture} must end in {', '.join(_PICTURES)}")
    if picture and importlib.util.find_spec("matplotlib") is None:
        raise UsageError("drawing needs matplotlib: pip install 'tensoralg[plot]'")
    taken = {path.resolve() for path in inputs if path}
    for path in filter(None, [*files, picture]):
        target = path.resolve()
        if target in taken:
            raise UsageError(f"{path} is named twice, and would be overwritten")
        if path.exists() and not path.is_file():
            raise UsageError(f"cannot write {path}: it is not a plain file")
        if not target.parent.is_dir() or not os.access(target.parent, os.W_OK):
            raise UsageError(f"cannot write {path}: its folder is missing or read-only")
        taken.add(target)
