"""How many values a factorisation keeps, and what becomes of them."""

import itertools
import math
import numbers
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from tensoralg.arrays.protocols import Array


class Transfers(NamedTuple):
    """What differs between the libraries whose factors are truncated."""

    download: Callable[[Array], np.ndarray]
    upload: Callable[[np.ndarray], Array]
    copy: Callable[[Array], Array]


@dataclass(frozen=True)
class Truncation:
    max_rank: int | None = None
    cutoff: float = 0.0
    max_discarded: float = 0.0

    @staticmethod
    def read(max_rank: Any, cutoff: Any, max_discarded: Any) -> "Truncation":
        if max_rank is not None:
            if not isinstance(max_rank, numbers.Real) or max_rank % 1 != 0:
                raise TypeError(f"max_rank must be a whole number: {max_rank!r}")
            if (max_rank := int(float(max_rank))) < 1:
                raise ValueError(f"max_rank must be at least 1: {max_rank!r}")
        return Truncation(
            max_rank, _fraction("cutoff", cutoff), _fraction("max_discarded", max_discarded)
        )

    def __bool__(self) -> bool:
        return bool(self.max_rank or self.cutoff or self.max_discarded)

    def most(self, size: int) -> int:
        return min(size, self.max_rank or size)

    def for_each_matrix(self, count: int, size: int) -> "Truncation":
        """What a solver may leave out of one matrix of a stack, which has `size` values.

        A stack keeps its largest rank, so no matrix of several can go by its own values.
        """
        max_rank = self.max_rank if self.most(size) < size else None
        return replace(self, max_rank=max_rank) if count == 1 else Truncation(max_rank)

    def rank(self, magnitudes: np.ndarray) -> int:
        """The most that any matrix keeps. The last axis has each one's values, largest first.

        >>> Truncation(cutoff=0.1).rank(np.array([[4.0, 1.0, 0.1], [1.0, 0.0, 0.0]]))
        2
        """
        most = self.most(magnitudes.shape[-1])
        if not (self.cutoff or self.max_discarded) or not magnitudes.size:
            return most
        relative = _relative(magnitudes)
        kept = relative >= self.cutoff
        if self.max_discarded:
            tails = np.cumsum(relative[..., ::-1] ** 2, axis=-1)[..., ::-1]
            kept &= (tails >= self.max_discarded * tails[..., :1]) & (tails > 0)
        return min(most, max(1, int(kept.sum(axis=-1).max())))

    def of_few(self, magnitudes: list[float]) -> tuple[int, float]:
        """The `rank` and the discarded weight of one matrix whose largest value is not zero.

        For a few values, Python takes a fifth of the time of NumPy.
        """
        largest, rank = magnitudes[0], self.most(len(magnitudes))
        while rank > 1 and magnitudes[rank - 1] / largest < self.cutoff:
            rank -= 1
        if self.max_discarded:
            relative = [x / largest for x in magnitudes[::-1]]
            tails = list(itertools.accumulate([x * x for x in relative]))[::-1]
            while rank > 1 and not 0 < tails[rank - 1] >= self.max_discarded * tails[0]:
                rank -= 1
        return rank, (math.hypot(*magnitudes[rank:]) / math.hypot(*magnitudes)) ** 2


# A solver may give fewer vectors than values. The values past its vectors then stand for what it
# did not resolve: the truncation drops them, and only the sum of their squares is exact.


def truncated_svd(
    factors: Sequence[Array], truncation: Truncation, transfers: Transfers
) -> list[Array]:
    """u, s, vh and the discarded weight, for a stack."""
    u, s, vh = factors
    values = transfers.download(s)
    rank = min(truncation.rank(values), u.shape[2])
    if rank < u.shape[2]:
        u, vh = transfers.copy(u[:, :, :rank]), transfers.copy(vh[:, :rank])
    return [u, s[:, :rank], vh, transfers.upload(discarded_weight(values, rank))]


def truncated_eigh(
    factors: Sequence[Array], truncation: Truncation, transfers: Transfers
) -> list[Array]:
    """The values of largest magnitude, ascending, their vectors and the discarded weight."""
    w, v = factors
    magnitudes, width = abs(transfers.download(w)), v.shape[2]
    order = largest_first(magnitudes[:, :width])
    matrices = np.arange(len(order))[:, None]
    magnitudes[:, :width] = magnitudes[matrices, order]
    rank = min(truncation.rank(magnitudes), width)
    if rank < width:
        columns = transfers.upload(np.sort(order[:, :rank]))
        if len(w) == 1:  # on a GPU, a second index array takes several more launches
            w, v = w[0][columns], v[0].T[columns].swapaxes(1, 2)
        else:
            kept = transfers.upload(matrices), columns
            w, v = w[kept], v.swapaxes(1, 2)[kept].swapaxes(1, 2)
    return [w[:, :rank], v, transfers.upload(discarded_weight(magnitudes, rank))]


def largest_first(magnitudes: np.ndarray) -> np.ndarray:
    """Positions along the last axis. Of two equal ones the later, so the positive, comes first."""
    return np.argsort(magnitudes, kind="stable")[..., ::-1]


def normalized(s: Array) -> Array:
    """Each row scaled to length 1, unless it is zero. Its largest value comes first."""
    if not s.shape[1]:
        return s
    is_zero = s[:, :1] == 0
    s = s / (s[:, :1] + is_zero)  # so that the squares stay in range
    return s / ((s * s).sum(1)[:, None] + is_zero) ** 0.5


def weighted(
    u: Array, s: Array, vh: Array, absorb: str | None, normalize: bool
) -> tuple[Array, Array, Array]:
    s = normalized(s) if normalize else s
    weights = s**0.5 if absorb == "both" else s
    if absorb in ("left", "both"):
        u = u * weights[:, None, :]
    if absorb in ("right", "both"):
        vh = vh * weights[:, :, None]
    return u, s, vh


def discarded_weight(magnitudes: np.ndarray, rank: int) -> np.ndarray:
    if rank == magnitudes.shape[1]:
        return np.zeros(len(magnitudes), magnitudes.dtype)
    squares = _relative(magnitudes) ** 2
    fraction = squares[:, rank:].sum(axis=1) / np.maximum(squares.sum(axis=1), 1)
    return fraction.astype(magnitudes.dtype)


def _relative(magnitudes: np.ndarray) -> np.ndarray:
    largest = magnitudes[..., :1].astype(np.float64)
    return magnitudes / (largest + (largest == 0))


def _fraction(name: str, value: Any) -> float:
    if value is None:
        return 0.0
    if not isinstance(value, numbers.Real):
        raise TypeError(f"{name} must be a real number: {value!r}")
    if not 0 <= float(value) <= 1:
        raise ValueError(f"{name} must be a fraction from 0 to 1: {value!r}")
    return float(value)
