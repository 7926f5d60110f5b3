"""Compare results across processes through a short summary that every element enters."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np

from tensoralg.cli.bench.devices import Device

# A prime, so that elements that have changed places seldom land in the same bin.
_BINS = 4099
# By the bytes of a real number. Each is far above rounding, and float32's is below TF32's error.
_TOLERANCES = {2: 1e-2, 4: 1e-4, 8: 1e-10}


@dataclasses.dataclass(frozen=True)
class Summary:
    shape: tuple[int, ...]
    # Element k of the result, in C order, is added to bin k modulo their number.
    bins: np.ndarray


def summarise(array: Any, device: Device) -> Summary:
    array = device.xp.asarray(array, order="C")
    flat = array.reshape(-1)
    wide = np.complex128 if flat.dtype.kind == "c" else np.float64
    whole = flat.size - flat.size % _BINS
    tail = device.to_host(flat[whole:]).astype(wide)
    if not whole:
        return Summary(array.shape, tail)
    bins = device.to_host(flat[:whole].reshape(-1, _BINS).sum(axis=0, dtype=wide))
    bins[: tail.size] += tail
    return Summary(array.shape, bins)


def relative_error(found: Sequence[Summary], expected: Sequence[Summary]) -> float:
    """The largest difference, relative to the largest entry. Infinite if they are unlike."""
    if [summary.shape for summary in found] != [summary.shape for summary in expected]:
        return np.inf
    worst = 0.0
    for ours, theirs in zip(found, expected):
        finite = np.isfinite(theirs.bins)
        if not np.array_equal(finite, np.isfinite(ours.bins)):
            return np.inf
        difference = np.abs(ours.bins[finite] - theirs.bins[finite]).max(initial=0)
        worst = max(worst, difference / (np.abs(theirs.bins[finite]).max(initial=0) or 1))
    return float(worst)


def tolerance(dtype: str, expected: Sequence[Summary]) -> float:
    if np.dtype(dtype).kind not in "fc":
        return 0.0
    # With only a few entries, all of them may be small by cancellation.
    few = any(summary.bins.size < 8 for summary in expected)
    return _TOLERANCES[min(np.finfo(dtype).dtype.itemsize, 8)] * (20 if few else 1)


def widened(operands: Sequence[Any]) -> list[Any]:
    """Operands for the reference: floating ones in double precision, exact ones as they are."""
    dtype = np.result_type(*{operand.dtype for operand in operands})
    if dtype.kind in "fc":
        dtype = np.promote_types(dtype, np.float64)
    return [operand.astype(dtype, copy=False) for operand in operands]
