"""Runs a library's drivers on a stack: checks it, scales it, and falls back if one fails."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tensoralg.arrays.protocols import Array
from tensoralg.linalg.statuses import Status
from tensoralg.linalg.truncation import Truncation, largest_first

# Takes a stack of finite matrices and leaves it as it is. Gives a stack for each factor, or raises
# LinAlgError if any matrix does not converge.
Driver = Callable[[Array], Sequence[Array]]

# Squares and fourth powers of such entries, and of their rounding errors, stay in range.
SAFE_RANGE = {"f": (2.0**-12, 2.0**20), "d": (2.0**-100, 2.0**100)}
# Which factor grows with the matrix.
_SCALED_FACTOR = {"svd": 1, "qr": 1, "eigh": 0}


def run_scaled(
    kind: str, drivers: Sequence[Driver], stack: Array, largest: np.ndarray, xp: Any
) -> Sequence[Any]:
    """The factors and the statuses. `largest` has the largest magnitude in each matrix."""
    low, high = SAFE_RANGE[stack.dtype.char.lower()]
    if low <= largest.min() and largest.max() <= high:
        return run_in_turn(drivers, stack, xp)
    if not np.isfinite(largest).all():
        return [np.where(np.isfinite(largest), Status.SOLVED, Status.NOT_FINITE)]
    is_outside = (largest < low) | (largest > high)
    scales = xp.asarray(np.where(is_outside, power_of_two_near(largest), 1))[:, None, None]
    *factors, statuses = run_in_turn(drivers, stack * (1 / scales), xp)
    if factors:
        scaled = factors[_SCALED_FACTOR[kind]]
        scaled *= scales if scaled.ndim == 3 else scales[:, 0]
    return [*factors, statuses]


def power_of_two_near(magnitudes: np.ndarray) -> np.ndarray:
    """Dividing by one rounds nothing, and its reciprocal is in range too."""
    limit = np.finfo(magnitudes.dtype).maxexp - 2
    return np.ldexp(np.ones_like(magnitudes), np.frexp(magnitudes)[1].clip(-limit, limit))


def run_in_turn(drivers: Sequence[Driver], stack: Array, xp: Any) -> Sequence[Any]:
    """The factors and the statuses. A matrix that fails goes to the next driver alone."""
    try:
        return [*drivers[0](stack), np.zeros(len(stack), np.int8)]
    except np.linalg.LinAlgError:
        if len(stack) == 1 and len(drivers) == 1:
            return [np.full(1, Status.NOT_CONVERGED, np.int8)]
    if len(stack) == 1:
        return run_in_turn(drivers[1:], stack, xp)
    middle = len(stack) // 2
    return joined([run_in_turn(drivers, half, xp) for half in (stack[:middle], stack[middle:])], xp)


def joined(outcomes: Sequence[Sequence[Any]], xp: Any) -> Sequence[Any]:
    """The factors and statuses of several stacks as those of one. Failures leave no factors."""
    statuses = np.concatenate([outcome[-1] for outcome in outcomes])
    if statuses.any():
        return [statuses]
    return [*map(xp.concatenate, zip(*[outcome[:-1] for outcome in outcomes])), statuses]


def one_by_one(solve: Callable[[Array], Sequence[Array]], xp: Any) -> Driver:
    """A driver from a function of one matrix."""

    def driver(stack: Array) -> Sequence[Array]:
        if len(stack) == 1:
            return [factor[None] for factor in solve(stack[0])]
        return [xp.stack(factors) for factors in zip(*map(solve, stack))]

    return driver


def narrowed(kind: str, driver: Driver, truncation: Truncation) -> Driver:
    """A whole factorisation's driver, with only as many vectors as a truncating one gives.

    So the factors of a matrix that has fallen back fit beside those of the others.
    """

    def narrow(stack: Array) -> Sequence[Array]:
        rank = truncation.max_rank
        if kind == "svd":
            u, s, vh = driver(stack)
            return u[:, :, :rank], s, vh[:, :rank]
        w, v = driver(stack)
        order = largest_first(abs(w))
        order[:, :rank].sort()
        return np.take_along_axis(w, order, 1), np.take_along_axis(v, order[:, None, :rank], 2)

    return narrow


def require_convergence(info: Any) -> None:
    if info:
        raise np.linalg.LinAlgError("the driver did not converge")
