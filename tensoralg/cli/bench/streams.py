"""Streams of calls whose extents are drawn anew for each call."""

import dataclasses
import math
import zlib
from collections.abc import Iterable
from typing import Any

import numpy as np

from tensoralg.cli.bench import workloads
from tensoralg.cli.bench.devices import Device
from tensoralg.cli.bench.model import Case, einsum_operands, einsum_work

BLOCKS = Case(
    "blocks", "blocks", "acb,cde->abde", ((12, 14, 5), (14, 4, 10)), "float64", varying="abcde"
)
_BLOCK_CALLS, _BLOCK_SPREAD = 100_000, 0.9
_SPREAD = 0.25
# Shorter extents are mostly fixed by the problem: a spin, a direction in space, a set of heads.
_LONG = 12
_MEDIUM_SHARE = 1 / 30
# Round guesses at the flops and bytes of half a second. They set only the length of a stream.
_STREAM_WORK = {"cpu": (1e11, 4e9), "cuda": (1e13, 3e11)}
_LEAST_CALLS, _MOST_CALLS = 12, 1000


def cases(device: str) -> list[Case]:
    """A medium and a large stream for every third workload with a long extent, and the blocks."""
    suitable = [
        dataclasses.replace(case, varying=long)
        for case in workloads.shipped(device)
        if case.family not in ("small", "unary", "network")
        and case.dtype not in ("float16", "int32")  # NumPy has no BLAS for these.
        and (long := "".join(x for x, size in case.expression.sizes.items() if size >= _LONG))
    ][::3]
    return [
        dataclasses.replace(case, name=f"{case.name}_{family}", family=family)
        for family, centres in (("medium", map(_medium, suitable)), ("large", suitable))
        for case in centres
    ] + [BLOCKS]


def draw(case: Case, device: Device) -> list[Case]:
    """The calls of one pass. No call of the other pass has the same shapes."""
    rng = np.random.default_rng([zlib.crc32(case.name.encode()), case.draw])
    count, spread = _BLOCK_CALLS, _BLOCK_SPREAD
    if case.family != BLOCKS.family:
        share = sum(a / b for a, b in zip(einsum_work(case), _STREAM_WORK[device.name]))
        count, spread = min(max(round(1 / share), _LEAST_CALLS), _MOST_CALLS), _SPREAD
    centres, columns = case.expression.sizes, []
    for label in case.varying:
        reach = max(int(centres[label] * spread), 1)
        extents = np.arange(centres[label] - reach, centres[label] + reach + 1)
        if label == max(case.varying, key=centres.__getitem__):
            # The parity of the set bits halves a range and favours no alignment.
            extents = extents[np.bitwise_count(extents) % 2 == case.draw]
        columns.append(rng.choice(extents, count).tolist())
    return [_resized(case, row) for row in zip(*columns)]


def operands(calls: list[Case], device: Device) -> list[list[Any]]:
    """Dense operands for each call, all cut from the start of those of the largest shapes."""
    largest = tuple(map(tuple, (np.max(s, 0).tolist() for s in zip(*(c.shapes for c in calls)))))
    arrays = einsum_operands(dataclasses.replace(calls[0], shapes=largest), device)
    return [
        [a.ravel()[: math.prod(shape)].reshape(shape) for a, shape in zip(arrays, call.shapes)]
        for call in calls
    ]


def _resized(case: Case, extents: Iterable[int]) -> Case:
    sizes = {**case.expression.sizes, **dict(zip(case.varying, extents))}
    shapes = tuple(tuple(sizes[label] for label in term) for term in case.expression.inputs)
    return dataclasses.replace(case, shapes=shapes)


def _medium(case: Case) -> Case:
    """Shrink the long extents by one factor. Doubling them shows with what power flops grow."""
    centres = case.expression.shape(case.varying)
    doubled = _resized(case, (2 * n for n in centres))
    factor = _MEDIUM_SHARE ** (1 / math.log2(doubled.expression.flops() / case.expression.flops()))
    return _resized(case, (max(round(n * factor), 2) for n in centres))
