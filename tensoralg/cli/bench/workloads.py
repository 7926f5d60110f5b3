"""Cases from the shipped workloads, from a user's file, or from the command line."""

import fnmatch
import unicodedata
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from tensoralg.cli.bench.model import VIEWS, Case
from tensoralg.cli.bench.results import read_json
from tensoralg.cli.expression import Expression, Shape, read_dtype, read_shapes, shapes_from_sizes
from tensoralg.cli.terminal import UsageError, one_line

DATA = Path(__file__).parent / "data"
_FIELDS = ("name", "family", "subscripts", "sizes", "shapes", "dtype", "views", "source")


def shipped(device: str) -> list[Case]:
    return read_workloads(DATA / "workloads.json", device)


def read_workloads(path: Path, device: str) -> list[Case]:
    content = read_json(path)
    cases: dict[str, Case] = {}
    for position, entry in enumerate(content if isinstance(content, list) else [content], start=1):
        try:
            case = _read_entry(entry, f"workload_{position}", device)
            if cases.setdefault(case.name, case) is not case:
                raise UsageError(f"the name {case.name!r} is used twice")
        except UsageError as error:
            raise UsageError(f"{path}, workload {position}: {error}") from None
    if not cases:
        raise UsageError(f"{path} holds no workloads")
    return list(cases.values())


def typed_case(subscripts: str, words: Sequence[str], dtype: str | None) -> Case:
    """A case from an expression and its shapes, label sizes or .npy files."""
    files = tuple(word for word in words if word.lower().endswith(".npy"))
    if not files:
        shapes, dtype = read_shapes(subscripts, words), read_dtype(dtype or "float64")
    elif len(files) < len(words) or dtype:
        raise UsageError("with .npy operands, give a file for each, and no shapes or --dtype")
    else:
        arrays = [open_array(file) for file in files]
        shapes = tuple(array.shape for array in arrays)
        dtype = np.result_type(*(read_dtype(array.dtype) for array in arrays)).name
    Expression.parse(subscripts, shapes)
    return Case(subscripts, "custom", "".join(subscripts.split()), shapes, dtype, files=files)


def select(cases: list[Case], families: Sequence[str], names: Sequence[str]) -> list[Case]:
    """The cases in any of the families, whose name holds or matches any of the names."""
    known = dict.fromkeys(case.family for case in cases)
    if unknown := [family for family in families if family not in known]:
        raise UsageError(f"no family {unknown[0]!r}; the families are {', '.join(known)}")
    cases = [case for case in cases if not families or case.family in families]
    for name in names:
        if not any(_matches(case, name) for case in cases):
            raise UsageError(f"no workload matches {name!r}; --list shows them")
    return [case for case in cases if not names or any(_matches(case, name) for name in names)]


def _matches(case: Case, pattern: str) -> bool:
    return pattern in case.name or fnmatch.fnmatchcase(case.name, pattern)


def open_array(file: str) -> np.ndarray:
    try:
        return np.lib.format.open_memmap(file, mode="r")
    except (ValueError, EOFError) as error:
        raise UsageError(f"{file} is not a numeric .npy array: {one_line(error)}") from None


def _read_entry(entry: Any, default_name: str, device: str) -> Case:
    if not isinstance(entry, dict):
        raise UsageError('expected an object such as {"subscripts": "ij->i", "shapes": [[4, 5]]}')
    if unknown := [field for field in entry if field not in _FIELDS]:
        raise UsageError(f"unknown field {unknown[0]!r}; the fields are {', '.join(_FIELDS)}")
    given = {field: value for field, value in entry.items() if value is not None}
    if not isinstance(given.get("subscripts"), str):
        raise UsageError("'subscripts' must be given, as text")
    if ("sizes" in given) == ("shapes" in given):
        raise UsageError("give either 'sizes' or 'shapes'")
    subscripts = "".join(given["subscripts"].split())
    shapes = _read_extents(subscripts, given.get("sizes", given.get("shapes")), device)
    Expression.parse(subscripts, shapes)
    name, family = (
        _read_text(given, "name") or default_name,
        _read_text(given, "family") or "custom",
    )
    dtype = read_dtype(given.get("dtype", "float64"))
    views = given.get("views", ["plain"] * len(shapes))
    if (
        not isinstance(views, list)
        or len(views) != len(shapes)
        or any(x not in VIEWS for x in views)
    ):
        raise UsageError(f"'views' must list one of {', '.join(VIEWS)} for each operand")
    source = _read_text(given, "source")
    return Case(
        name,
        family,
        subscripts,
        shapes,
        dtype,
        source,
        views=tuple(views) if "views" in given else (),
    )


def _read_text(entry: dict[str, Any], field: str) -> str:
    text = " ".join(str(entry.get(field, "")).split())
    if any(unicodedata.category(character) in ("Cc", "Cs") for character in text):
        raise UsageError(f"{field!r} holds a control character: {text!r}")
    return text


def _read_extents(subscripts: str, extents: Any, device: str) -> tuple[Shape, ...]:
    if isinstance(extents, dict) and extents.keys() & {"cpu", "gpu"}:
        key = "gpu" if device == "cuda" else "cpu"
        if key not in extents:
            raise UsageError(f"no sizes are given for {key!r}")
        extents = extents[key]
    if isinstance(extents, dict):
        return shapes_from_sizes(subscripts, {k: _read_size(size) for k, size in extents.items()})
    if isinstance(extents, list) and all(isinstance(shape, list) for shape in extents):
        return tuple(tuple(map(_read_size, shape)) for shape in extents)
    words = extents if isinstance(extents, list) else [extents]
    return read_shapes(subscripts, [str(word) for word in words])


def _read_size(size: Any) -> int:
    if type(size) not in (int, float) or size < 0 or size % 1 != 0:
        raise UsageError(f"a size must be a whole number, without quotes: {size!r}")
    return int(size)
