"""A product of two blocks as a loop nest: for tiny blocks, and those with little to reuse."""

from collections.abc import Sequence

from tensoralg.kernels import numbers
from tensoralg.kernels.cpu.vectors import HostBuilder, first_lanes, word
from tensoralg.kernels.grouped.host_loops import LOOP_WORDS, Loops
from tensoralg.kernels.numbers import Elements, Number, new_total, update
from tensoralg.kernels.values import FLOAT64, Value, as_value, constant, select, shuffle

# Cycles to start the inner loop, and for each of its vectors or single elements, on Zen 4.
_START_CYCLES, PASS_CYCLES = 12.0, 2.0


def _has_vectors(strides: Sequence[Value]) -> Value:
    return (strides[0] | strides[1] | strides[2]).equals(1)


def best_inner_loop(kernel: HostBuilder, loops: Loops, lanes: int) -> tuple[Value, Value]:
    """With the cycles for each point of the nest."""
    inner = kernel.variable(word(0), "inner")
    best = kernel.variable(constant(_START_CYCLES + PASS_CYCLES, FLOAT64), "cycles")
    with kernel.loop(loops.end, loops.start, LOOP_WORDS) as loop:
        extent, *strides = loops.fields(loop)
        passing = select(_has_vectors(strides), constant(1 / lanes, FLOAT64), 1.0) * PASS_CYCLES
        cycles = kernel.let(_START_CYCLES / extent.to(FLOAT64) + passing)
        kernel.assign(inner, select(cycles <= best, loop, inner))
        kernel.assign(best, select(cycles <= best, cycles, best))
    return inner, best


def multiply_by_nest(
    kernel: HostBuilder,
    loops: Loops,
    inner: Value,
    depth: Value,
    tensors: Sequence[Elements],
    adds: Value,
    lanes: int,
) -> None:
    """`depth` is the first summed loop. Unless it `adds`, the output starts from zero."""
    extent, *strides = loops.take(inner)
    is_sum, has_vectors = kernel.let(strides[2].equals(0)), kernel.let(_has_vectors(strides))
    with loops.each() as (offsets, moved):
        run = _Run(kernel, [x.advance(at) for x, at in zip(tensors, offsets)], extent)
        continues = kernel.let(adds | (moved >= depth))
        with kernel.when(has_vectors):
            for moves in ((True, True), (True, False), (False, True)):
                with kernel.when(strides[0].equals(moves[0]) & strides[1].equals(moves[1])):
                    if moves[0]:  # every summed mode is in the left operand
                        with kernel.when(is_sum):
                            run.sum_vectors(moves, continues, lanes)
                    with kernel.when(is_sum.equals(False)):
                        run.add_vectors(moves, continues, lanes)
        with kernel.when(has_vectors.equals(False)):
            with kernel.when(is_sum):
                run.sum_elements(strides, continues)
            with kernel.when(is_sum.equals(False)):
                run.add_elements(strides, continues)


def broadcast(tensor: Elements, offset: Value, lanes: int) -> Number:
    """One number in every lane. Each part has its own load, so that none needs a shuffle."""
    count = numbers.parts(tensor.dtype)
    loaded = [tensor.kernel.load(tensor.buffer, offset * count + part) for part in range(count)]
    return numbers.hold(tensor.kernel, tuple(as_value(x, x.type.times(lanes)) for x in loaded))


def write_sum(
    kernel: HostBuilder,
    output: Elements,
    offset: Value,
    value: Number,
    adds: Value,
    valid: Value | None = None,
) -> None:
    """Memory that is not added to is not read either, which would fault a new page twice."""
    total = tuple(map(kernel.variable, value))
    with kernel.when(adds):
        old = output.read(offset, value[0].type.lanes, valid)
        update(kernel, total, numbers.binary(kernel, "add", old, total))
    output.write(offset, total, valid)


class _Run:
    """The inner loop. Its vectors are of consecutive elements, or of one that does not move."""

    def __init__(self, kernel: HostBuilder, tensors: Sequence[Elements], extent: Value) -> None:
        self._kernel, self._extent = kernel, extent
        *self._inputs, self._output = tensors

    def add_vectors(self, moves: Sequence[bool], continues: Value, lanes: int) -> None:
        kernel, fixed = self._kernel, self._fixed(moves, lanes)
        zero = numbers.number(0, self._output.dtype, lanes)

        def add(index: Value, valid: Value | None) -> None:
            product = numbers.multiply_add(kernel, zero, *self._read(fixed, index, lanes, valid))
            write_sum(kernel, self._output, index, product, continues, valid)

        whole = kernel.let((self._extent - 1) & -lanes)
        with kernel.loop(whole, 0, lanes) as index:
            add(index, None)
        add(whole, kernel.let(first_lanes(self._extent - whole, lanes)))

    def sum_vectors(self, moves: Sequence[bool], continues: Value, lanes: int) -> None:
        kernel, fixed = self._kernel, self._fixed(moves, lanes)
        totals = [new_total(kernel, self._output.dtype, lanes) for _ in range(2)]
        whole = kernel.let(self._extent & (-2 * lanes))
        with kernel.loop(whole, 0, 2 * lanes) as index:
            for half, total in enumerate(totals):
                factors = self._read(fixed, index + half * lanes, lanes, None)
                update(kernel, total, numbers.multiply_add(kernel, total, *factors))
        total = totals[0]
        with kernel.loop(self._extent, whole, lanes) as index:
            valid = kernel.let(first_lanes(self._extent - index, lanes))
            more = numbers.multiply_add(kernel, total, *self._read(fixed, index, lanes, valid))
            update(kernel, total, numbers.choose(valid, more, total))
        total = numbers.hold(kernel, numbers.binary(kernel, "add", *totals))
        while (lanes := lanes // 2) >= 1:
            halves = [
                tuple(shuffle(part, part, range(start, start + lanes)) for part in total)
                for start in (0, lanes)
            ]
            total = numbers.hold(kernel, numbers.binary(kernel, "add", *halves))
        write_sum(kernel, self._output, word(0), total, continues)

    def add_elements(self, strides: Sequence[Value], continues: Value) -> None:
        kernel, zero = self._kernel, numbers.number(0, self._output.dtype)
        with kernel.loop(self._extent) as index:
            factors = [x.read(index * stride) for x, stride in zip(self._inputs, strides)]
            product = numbers.multiply_add(kernel, zero, *factors)
            write_sum(kernel, self._output, kernel.let(index * strides[2]), product, continues)

    def sum_elements(self, strides: Sequence[Value], continues: Value) -> None:
        kernel = self._kernel
        total = new_total(kernel, self._output.dtype, 1)
        with kernel.loop(self._extent) as index:
            factors = [x.read(index * stride) for x, stride in zip(self._inputs, strides)]
            update(kernel, total, numbers.multiply_add(kernel, total, *factors))
        write_sum(kernel, self._output, word(0), total, continues)

    def _fixed(self, moves: Sequence[bool], lanes: int) -> list[Number]:
        return [() if own else broadcast(x, word(0), lanes) for x, own in zip(self._inputs, moves)]

    def _read(
        self, fixed: Sequence[Number], index: Value, lanes: int, valid: Value | None
    ) -> list[Number]:
        return [own or x.read(index, lanes, valid) for x, own in zip(self._inputs, fixed)]
