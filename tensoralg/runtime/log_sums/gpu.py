"""A log-sum-exp product of CuPy arrays. A kernel finds the doubtful entries, so nothing waits."""

import struct
from typing import Any

from tensoralg.arrays.protocols import Array
from tensoralg.engines.cuda.word_launches import word_launcher
from tensoralg.kernels.gpu.log_sums import THREADS, LogSumKernel
from tensoralg.planning.requests import Operation
from tensoralg.planning.rounding import ceil_div
from tensoralg.planning.steps import Modes
from tensoralg.runtime.dispatch import dispatch
from tensoralg.runtime.log_sums.pairs import MOST_CANCELLATION, Pair, call_of

_MAXIMA = Operation(reduce="max")
_SHIFTED = Operation("add", unary=(None, "neg"), post="exp", distributes=False)


def is_faster(pair: Pair) -> bool:
    """Than the exact kernel, which is one launch where this is six."""
    return pair.terms >= 8 * pair.elements + 2**27 // pair.base.compute_dtype.itemsize


class Product:
    def __init__(self, pair: Pair) -> None:
        self._pair, sides = pair, list(zip(pair.inputs, pair.kept))
        self._maxima = [call_of(pair.base, _MAXIMA, (modes,), kept) for modes, kept in sides]
        self._shifted = [call_of(pair.base, _SHIFTED, side, side[0]) for side in sides]
        ranks = len(pair.output), len(pair.summed)
        self._kernel = LogSumKernel(pair.base.compute_dtype, *ranks, MOST_CANCELLATION)
        (self._floor,) = struct.unpack("q", struct.pack("d", pair.floor))

    def __call__(self, operands: list[Array]) -> Array:
        pair, kernel = self._pair, self._kernel
        shifts = [dispatch(call, (x,)) for call, x in zip(self._maxima, operands)]
        exponentials = list(map(dispatch, self._shifted, zip(operands, shifts)))
        result = dispatch(pair.product, exponentials)
        arrays = (*operands, *shifts)
        strides = list(map(_strides, arrays, (*pair.inputs, *pair.kept)))
        words = [*[x.data.ptr for x in (*arrays, result)], result.size, self._floor]
        for mode in sorted(pair.output, key=_strides(result, pair.output).__getitem__):
            words += [pair.extents[mode], *[each.get(mode, 0) for each in strides]]
        for mode in pair.summed:
            words += [pair.extents[mode], strides[0][mode], strides[1][mode]]
        launch = word_launcher(kernel, kernel.word_count, result.data.device_id)
        launch(ceil_div(result.size, THREADS), THREADS, 0, words)
        return result


def _strides(array: Any, modes: Modes) -> dict[int, int]:
    return {mode: stride // array.itemsize for mode, stride in zip(modes, array.strides)}
