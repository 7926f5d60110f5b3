"""A log-sum-exp product of NumPy arrays, whose values are cheap to look at."""

import math
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from tensoralg.caching import PLANS
from tensoralg.engines.cpu.quiet import quiet
from tensoralg.planning.dtypes import FLOAT64
from tensoralg.runtime.dispatch import dispatch
from tensoralg.runtime.log_sums.pairs import EXACT, MOST_CANCELLATION, Pair, call_of

# Sums of products of such exponentials stay far from overflow and underflow, in each item size.
_WIDEST = {4: 30.0, 8: 300.0}
# On two Zen 5 cores, a term that is gathered takes as long as this many in the exact kernel, or
# this many in an ordinary product.
_GATHERED_TO_EXACT, _GATHERED_TO_PRODUCT = 2, 100
_LEAST_LOGARITHM = -745.2  # of a positive float64
_TERMS_TO_START = {4: 6000, 8: 2000}  # that kernel sums these in the time of our calls of NumPy
_KEPT_ENTRIES = {4: (2**17, 2**19), 8: (2**14, 2**18)}
_FEW_TERMS, _MOST_GATHERED = 2**10, 2**16


def is_faster(pair: Pair) -> bool:
    """Than the exact kernel, which takes an exponential for each term."""
    start = _TERMS_TO_START[pair.base.compute_dtype.itemsize]
    return pair.terms >= 2 * pair.elements + start or _kept_side(pair) is not None


def _kept_side(pair: Pair) -> int | None:
    """The matrix of a matrix-vector product, if comparing it is much quicker than exponentials.

    A recursion, such as a hidden Markov model's, multiplies by the same one again and again.
    """
    low, high = _KEPT_ENTRIES[pair.base.compute_dtype.itemsize]
    is_kept = low <= pair.terms <= high and pair.base.options.memory_limit is None
    return 1 - pair.kept.index(()) if is_kept and () in pair.kept else None


class _Exponentials(NamedTuple):
    values: np.ndarray
    shift: Any  # a number, or an array that broadcasts to the result
    top: float  # no finite value's logarithm is larger
    is_narrow: bool  # whether none is tiny, infinite or NaN, other than the zeros of -inf


class Product:
    def __init__(self, pair: Pair) -> None:
        self._pair, self._widest = pair, _WIDEST[pair.base.compute_dtype.itemsize]
        self._kept_side, self._last_matrix = _kept_side(pair), 0
        # For each operand, the transpose that puts its summed axes last.
        self._turns = [
            [*map(modes.index, kept + pair.summed)] for modes, kept in zip(pair.inputs, pair.kept)
        ]

    def __call__(self, operands: list[np.ndarray]) -> np.ndarray:
        return quiet().run(self._run, operands)

    def _run(self, operands: list[np.ndarray]) -> np.ndarray:
        find = self._exponentials if self._kept_side is None else self._kept_exponentials
        left, right = map(find, operands, (0, 1))
        result = logs = dispatch(self._pair.product, (left.values, right.values))
        np.log(logs, out=logs)
        if type(left.shift) is not int or type(right.shift) is not int:
            result = np.add(left.shift, right.shift, out=np.empty_like(logs))
            result += logs
        is_narrow = left.is_narrow and right.is_narrow
        floor = -math.inf if is_narrow else self._pair.floor + left.top + right.top
        places = _doubtful(result, logs, floor)
        if places is None:
            return result
        if len(places[0]) * _GATHERED_TO_PRODUCT > result.size:
            if result.itemsize == 4 and not is_narrow:  # double precision has eight times the range
                result[...] = self._in_double([x.astype(FLOAT64) for x in operands])
                return result
            is_right = self._are_right(places, operands, (left, right), logs)
            places = tuple([index[~is_right] for index in places])
        if len(places[0]) * _GATHERED_TO_EXACT > result.size:
            return dispatch(self._pair.exact, operands, result)
        self._sum_exactly(places, operands, result)
        return result

    @cached_property
    def _in_double(self) -> "Product":
        base = self._pair.base
        options = replace(base.options, compute_dtype=FLOAT64)
        return Product(replace(self._pair, base=replace(base, dtype=FLOAT64, options=options)))

    def _kept_exponentials(self, array: np.ndarray, side: int) -> _Exponentials:
        """Those of an earlier call, if every byte is the same. So the bits are the same too."""
        if side != self._kept_side or not array.flags.forc:
            return self._exponentials(array, side)
        kept, memory = PLANS.get(self), array.ravel("K").data
        if kept is not None:
            strides, copy, found = kept[0]
            if strides == array.strides and copy == memory:
                return found
        found = self._exponentials(array, side)
        if self._last_matrix == id(array):  # only a hint that it will come again
            entry = array.strides, bytearray(memory), found
            (kept or PLANS.store(self, [entry], 2 * array.nbytes))[0] = entry
        self._last_matrix = id(array)
        return found

    def _exponentials(self, array: np.ndarray, side: int) -> _Exponentials:
        """A narrow range needs one shift or none, which takes less time and rounds less."""
        low, high = _range(array)
        if low == -math.inf < high:
            low = float(np.where(array == low, high, array).min())
        is_narrow = high - low <= self._widest
        if -self._widest <= low <= high <= self._widest:
            return _Exponentials(np.exp(array), 0, max(high, 0), True)
        if is_narrow:
            values, shift = array - high, array.dtype.type(high)
        else:
            pair, turn = self._pair, self._turns[side]
            shift = array.max(tuple(turn[len(pair.kept[side]) :]), keepdims=True)
            shift[~np.isfinite(shift)] = 0
            values = array - shift
            shape = [pair.extents[x] if x in pair.kept[side] else 1 for x in pair.output]
            shift = shift.transpose(turn).reshape(shape)
        return _Exponentials(np.exp(values, out=values), shift, 0, is_narrow)

    def _are_right(
        self,
        places: tuple[np.ndarray, ...],
        operands: list[np.ndarray],
        factors: tuple[_Exponentials, _Exponentials],
        logs: np.ndarray,
    ) -> np.ndarray:
        """Clears two common kinds of doubtful entry, each by one more product."""
        product, own = self._pair.product, logs[places]
        # In a sparse model, all terms of an entry may be -inf.
        is_right = own == -np.inf
        if is_right.any():
            present = [(x != -np.inf).astype(x.dtype) for x in operands]
            is_right &= dispatch(product, present)[places] == 0
        # Normalised sums are near 0. Only if one term dominates is the exact route more accurate.
        is_moderate = abs(own) < MOST_CANCELLATION / 4
        if is_moderate.any():
            squares = dispatch(product, [np.square(x.values) for x in factors])[places]
            is_right |= is_moderate & (2 * squares < np.exp(2 * own))
        return is_right

    def _sum_exactly(
        self, places: tuple[np.ndarray, ...], operands: list[np.ndarray], result: np.ndarray
    ) -> None:
        pair, length = self._pair, self._pair.size(self._pair.summed)
        step = max(min(_MOST_GATHERED, pair.elements) // length, 1)
        lines = list(map(np.transpose, operands, self._turns))
        if len(places[0]) * length > pair.elements:
            lines = list(map(np.ascontiguousarray, lines))
        for start in range(0, len(places[0]), step):
            part = dict(zip(pair.output, [index[start : start + step] for index in places]))
            left, right = (
                array[tuple(map(part.get, kept))].reshape(-1, length)
                for array, kept in zip(lines, pair.kept)
            )
            if max(left.size, right.size) <= _FEW_TERMS:
                sums = np.logaddexp.reduce(left + right, axis=1)
            else:
                sums = dispatch(call_of(pair.base, EXACT, ((0, 1), (0, 1)), (0,)), (left, right))
            result[tuple(part.values())] = sums


def _range(array: np.ndarray) -> tuple[float, float]:
    """NaN if there is one. `argmin` starts in a quarter of the time of `min`."""
    if not array.flags.forc or array.size > 2**14:
        return float(array.min()), float(array.max())
    flat = array.ravel("K")
    return flat.item(flat.argmin()), flat.item(flat.argmax())


def _doubtful(result: np.ndarray, logs: np.ndarray, floor: float) -> tuple[np.ndarray, ...] | None:
    """The indices of the entries that fail the tests. Most often, the ranges clear them all.

    A `floor` of -inf says that nothing has left the range, so a sum of zero is right.
    """
    low, high = _range(logs)
    if floor == -math.inf or (floor < low and high < math.inf):
        margin = 1 / (MOST_CANCELLATION - 1)
        if result is not logs:
            margin = (1 + min(max(high, -low), -_LEAST_LOGARITHM)) / MOST_CANCELLATION
            low, high = _range(result)
        if low > margin or high < -margin:
            return None
        is_near_zero = result <= margin
        is_near_zero &= result >= -margin
        near = np.flatnonzero(is_near_zero)
        failed = near[~_passes(result.flat[near], logs.flat[near], floor)]
    else:
        failed = np.flatnonzero(~_passes(result, logs, floor))
    return np.unravel_index(failed, result.shape) if len(failed) else None


def _passes(result: np.ndarray, logs: np.ndarray, floor: float) -> np.ndarray:
    return (logs > floor) & (MOST_CANCELLATION * abs(result) > 1 + abs(logs))
