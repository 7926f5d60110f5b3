"""Predicts the time of XLA's own products, and whether our kernels beat it.

A tie goes to XLA, since a call of ours also stops it from fusing the work on either side.
The constants fit the shipped workloads and their gradients, timed on either route.
"""

import itertools
import math
from dataclasses import dataclass
from typing import Any, NamedTuple

from tensoralg.engines.cpu.threads import planned_cores
from tensoralg.engines.cuda.library_costs import multiply_adds_per_second
from tensoralg.engines.device import Device, rates_for
from tensoralg.jax.contractions import Contraction, Layouts
from tensoralg.jax.dots import pairs_of
from tensoralg.jax.kernels import Call, allows_tensor_float
from tensoralg.planning import dtypes
from tensoralg.planning.paths.cost import Rates, size_of
from tensoralg.planning.requests import Request
from tensoralg.planning.steps import Modes
from tensoralg.settings import Options


@dataclass(frozen=True)
class _Backend:
    """How XLA fares on one kind of device. Speeds and passes are against the device's `Rates`."""

    call_seconds: float  # what a call of ours adds, through Python
    least_gain: float  # the ratio of predicted times from which ours is taken
    step_seconds: float
    memory_speed: float
    product_speed: float  # on large matrices
    other_type_slowdown: float  # of a product that has no tuned kernel
    half_speed_side: float  # a product with so few rows, or columns, runs at half its speed
    longest_looped_side: int  # a stack of such small products is a plain loop, with no library
    # Each kind of work takes as long as so many passes over its arrays.
    product_passes: float
    vector_product_passes: float
    transpose_passes: float  # if it moves single elements or short runs
    streaming_passes: float  # for a sum, an elementwise product, or a transpose of long runs
    diagonal_passes: float  # XLA reads the whole array, and masks it


_CPU = _Backend(
    call_seconds=3e-5,
    least_gain=1.2,
    step_seconds=5e-7,
    memory_speed=1.5,
    product_speed=1.2,
    other_type_slowdown=1.5,
    half_speed_side=32,
    longest_looped_side=3,
    product_passes=3,
    vector_product_passes=3,
    transpose_passes=4,
    streaming_passes=0.5,
    diagonal_passes=40,
)
_GPU = _Backend(
    call_seconds=3e-5,
    least_gain=1.08,
    step_seconds=2e-6,
    memory_speed=1,
    product_speed=1,
    other_type_slowdown=8,
    half_speed_side=48,
    longest_looped_side=0,
    product_passes=1.5,
    vector_product_passes=1.5,
    transpose_passes=1,
    streaming_passes=1,
    diagonal_passes=1.5,
)
_LOOP_SECONDS = 3e-10  # for each multiply-add of such a loop on one core, in any real type
# On the CPU, XLA multiplies a vector by a matrix with so many lines, so long, in one pass.
_LEAST_LINES, _LONG_LINE = 16, 64
_LONG_RUN = 128  # elements that stay together, from which a transpose is as fast as a copy


def prefers_kernels(contraction: Contraction, layouts: Layouts, device: Device) -> bool:
    """With the `engine` option, our kernels take every contraction."""
    if contraction.names_algorithm or not contraction.problem(layouts).step.inputs:
        return False
    if contraction.request.options.engine != "auto":
        return True
    backend = _backend(device)
    theirs = xla_seconds(contraction, layouts, device)
    to_beat = (theirs - backend.call_seconds) / backend.least_gain
    if to_beat < backend.call_seconds:  # too brief to be worth planning
        return False
    try:
        return Call.of(contraction, layouts, device).program(device).seconds < to_beat
    except (TypeError, ValueError):  # this device has no kernel for a step
        return False


class _Value(NamedTuple):
    """An operand or intermediate, with its modes in the order of XLA's memory."""

    modes: Modes
    fusable: int = 0  # the elements that need no writing or reading if a loop consumes them


def xla_seconds(contraction: Contraction, layouts: Layouts, device: Device) -> float:
    expression = contraction.problem(layouts).expression
    estimate = _Estimate(contraction, layouts, device)
    terms = [
        tuple([mode for mode, extent in zip(modes, layout.shape) if extent != 1])
        for modes, layout in zip(expression.inputs, layouts)
    ]
    output = tuple([mode for mode in expression.output if expression.extents[mode] != 1])
    if len(terms) == 1:
        result = estimate.reduced(_Value(terms[0]), output)
    else:
        pairs = pairs_of(contraction, layouts, device)
        (result,) = pairs.evaluate(map(_Value, terms), estimate.pair)
    if result.modes != output and not result.fusable:
        estimate.transpose(result.modes, output)
    return estimate.seconds


def _backend(device: Device) -> _Backend:
    return _GPU if device.on_gpu else _CPU


def _rates(contraction: Contraction, layouts: Layouts, device: Any) -> Rates:
    """For the type of the factors, which may be narrower than that of their sums."""
    stored, backend = {layout.dtype for layout in layouts}, _backend(device)
    dtype = stored.pop() if len(stored) == 1 else contraction.dtype
    if device.on_gpu:
        rate = multiply_adds_per_second(dtype, device.hardware, allows_tensor_float(contraction))
        rates = Rates(rate, device.hardware.bytes_per_second / dtype.itemsize, 0)
        is_tuned = dtype in dtypes.BLAS_DTYPES or dtypes.is_half(dtype) or dtype.name == "int8"
    else:
        # The times of our kernels are predicted to fall with each core, and so must these.
        cores = planned_cores(contraction.request.options.threads)
        one = rates_for(device, Options(threads=1), dtype)
        rates = Rates(cores * one.multiply_adds_per_second, cores * one.elements_per_second, 0)
        is_tuned = dtype in (dtypes.FLOAT32, dtypes.FLOAT64)
    rate = rates.multiply_adds_per_second / (1 if is_tuned else backend.other_type_slowdown)
    bandwidth = backend.memory_speed * rates.elements_per_second
    return Rates(backend.product_speed * rate, bandwidth, backend.step_seconds)


def _follows(modes: Modes, order: Modes) -> bool:
    return modes == tuple([mode for mode in order if mode in modes])


class _Estimate:
    """Adds up the passes over memory and the matrix products that XLA makes of each pair."""

    def __init__(self, contraction: Contraction, layouts: Layouts, device: Device) -> None:
        self._backend, self._rates = _backend(device), _rates(contraction, layouts, device)
        self._extents = contraction.problem(layouts).expression.extents
        cores = planned_cores(contraction.request.options.threads)
        self._loop_seconds = _LOOP_SECONDS * dtypes.real_products(contraction.dtype) / cores
        is_tuned = not device.on_gpu and contraction.dtype in (dtypes.FLOAT32, dtypes.FLOAT64)
        self._long_line = _LONG_LINE if is_tuned else math.inf
        self.seconds = 0.0

    def pair(self, request: Request, values: list[_Value]) -> _Value:
        kept: Any = request.subscripts.output
        left = self.reduced(values[0], (*kept, *values[1].modes))
        right = self.reduced(values[1], (*kept, *left.modes))
        batch = tuple([m for m in left.modes if m in right.modes and m in kept])
        leader = max(left, right, key=self._order_weight)
        summed = tuple([m for m in leader.modes if m not in kept])
        rows = tuple([m for m in left.modes if m not in right.modes])
        columns = tuple([m for m in right.modes if m not in left.modes])
        modes = batch + rows + columns
        if (in_order := tuple([m for m in kept if m in modes])) == batch + columns + rows:
            modes = in_order
        moved = sum(map(self._size, (left.modes, right.modes, modes)))
        looped = moved - 2 * (left.fusable + right.fusable)
        if not summed:  # a loop that XLA fuses with its neighbours, in any order of axes
            is_streaming = all(_follows(x.modes, in_order) for x in (left, right))
            self._add(0, looped * (self._backend.streaming_passes if is_streaming else 1))
            return _Value(in_order, self._size(modes))
        if not (rows and columns):
            matrix, own = (left, rows) if rows else (right, columns)
            is_read_once = not matrix.fusable and any(
                matrix.modes == batch + slow + fast
                and self._size(slow) >= _LEAST_LINES
                and self._size(fast) >= self._long_line
                for slow, fast in ((own, summed), (summed, own))
            )
            backend = self._backend
            passes = backend.streaming_passes if is_read_once else backend.vector_product_passes
            self._add(0, passes * looped)
            return _Value(modes)
        for value, own in ((left, rows), (right, columns)):
            is_matrix = value.modes in (batch + own + summed, batch + summed + own)
            if not (is_matrix or value.fusable):
                self.transpose(value.modes, batch + own + summed)
        if max(map(self._size, (rows, columns, summed))) <= self._backend.longest_looped_side:
            looping = self._loop_seconds * self._size(modes + summed)
            self.seconds += max(looping, self._rates.seconds(0, moved))
            return _Value(modes)
        height, width = (self._size(x) + self._backend.half_speed_side for x in (rows, columns))
        multiply_adds = self._size(batch + summed) * height * width
        self._add(multiply_adds, self._backend.product_passes * moved)
        return _Value(modes)

    def reduced(self, value: _Value, kept: Modes) -> _Value:
        """After its diagonals, and its sums over the modes that nothing else has."""
        modes = tuple([mode for mode in dict.fromkeys(value.modes) if mode in kept])
        if modes == value.modes:
            return value
        has_diagonal = len(set(value.modes)) < len(value.modes)
        passes = self._backend.diagonal_passes if has_diagonal else self._backend.streaming_passes
        self._add(0, passes * self._size(value.modes) + self._size(modes))
        return _Value(modes)

    def transpose(self, given: Modes, wanted: Modes) -> None:
        unmoved = itertools.takewhile(lambda x: x[0] == x[1], zip(given[::-1], wanted[::-1]))
        is_copy = self._size(tuple([mode for mode, _ in unmoved])) >= _LONG_RUN
        passes = self._backend.streaming_passes if is_copy else self._backend.transpose_passes
        self._add(0, 2 * passes * self._size(given))

    def _order_weight(self, value: _Value) -> int:
        """The sum follows the heavier operand's order, or the left one's: see ``products.py``."""
        return self._size(value.modes) if self._backend is _CPU else 0

    def _add(self, multiply_adds: float, elements: float) -> None:
        self.seconds += self._rates.seconds(multiply_adds, elements)

    def _size(self, modes: Modes) -> int:
        return size_of(modes, self._extents)
