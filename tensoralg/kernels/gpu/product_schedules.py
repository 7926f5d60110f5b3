"""Chooses the sides, boxes and warps of the tiled product, and predicts its time."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from math import prod

from tensoralg.caching import memoize
from tensoralg.kernels.gpu.boxes import Box
from tensoralg.kernels.gpu.fragments import TILE_COLUMNS, TILE_DEPTH, TILE_ROWS
from tensoralg.kernels.gpu.hardware import Hardware
from tensoralg.kernels.gpu.product import ProductKernel, Side
from tensoralg.kernels.gpu.traffic import Stream, even_side, side_ladder, traffic_seconds
from tensoralg.kernels.indexing import ceil_div, round_up
from tensoralg.planning import dtypes
from tensoralg.planning.steps import Modes, Step

_MOST_INPUTS = 5
_LEAST_RUN_BYTES = 64
_WHOLE_DEPTH_BYTES = 400  # a sum this short is fetched in one go
_REGISTERS = 2**16  # of one multiprocessor

# Multiply-adds in a cycle of one multiprocessor, and other costs in its cycles.
_FLOAT64_TENSOR_RATE = 120
_TF32_RATE = 600
_ROUND_CYCLES = 30
_BLOCK_CYCLES = 200
_FETCH_SECONDS = 1e-6  # from asking for a box to having it


@dataclass(frozen=True)
class Grouping:
    """A step seen as a product. The rows are the longer side."""

    left: tuple[int, ...]  # inputs, the largest first
    right: tuple[int, ...]
    rows: Modes
    columns: Modes


def grouping_of(step: Step) -> Grouping | None:
    """The division of the inputs into two sides that reuses each factor most."""
    numbers = sorted(range(len(step.inputs)), key=lambda number: -step.inputs[number].size)
    early = [n for n in numbers if not set(step.summed).isdisjoint(step.inputs[n].modes)]
    if not 2 <= len(early) <= _MOST_INPUTS:
        return None
    if len(step.inputs) > 2 and not (step.formula.is_sum_product and step.path):
        return None
    found = []
    for chosen in itertools.product((True, False), repeat=len(early) - 1):
        left = (early[0], *itertools.compress(early[1:], chosen))
        right = tuple(number for number in early if number not in left)
        a, b = ({m for number in side for m in step.inputs[number].modes} for side in (left, right))
        if right and set(step.output.modes) <= a | b:
            rows = tuple(m for m in step.output.modes if m in a and m not in b)
            columns = tuple(m for m in step.output.modes if m in b and m not in a)
            found += [Grouping(left, right, rows, columns), Grouping(right, left, columns, rows)]

    def reads(grouping: Grouping) -> tuple[float, int]:
        rows, columns = step.size(grouping.rows), step.size(grouping.columns)
        return len(grouping.left) / min(columns, 64) + len(grouping.right) / min(rows, 64), columns

    return min(
        (x for x in found if step.size(x.rows) >= step.size(x.columns)), key=reads, default=None
    )


@memoize(4096)
def product_schedules(
    step: Step, hardware: Hardware, fast: bool
) -> list[tuple[ProductKernel, float]]:
    """Kernels for a simplified step with their predicted times, the fastest first."""
    grouping = grouping_of(step)
    if grouping is None or step.size(grouping.rows) < 4:
        return []
    return sorted(_Planner(step, grouping, hardware, fast).schedules(), key=lambda pair: pair[1])


class _Planner:
    def __init__(self, step: Step, grouping: Grouping, hardware: Hardware, fast: bool) -> None:
        self.step, self.grouping, self.hardware = step, grouping, hardware
        self.dtype = dtype = step.formula.dtype
        self.streams = [Stream(tensor) for tensor in step.tensors]
        self.all_half = len(step.inputs) == 2 and all(
            dtypes.is_half(x.dtype) and x.is_plain for x in step.inputs
        )
        if not (step.formula.is_sum_product and hardware.has_tensor_cores(dtype)):
            self.method = "scalar"
        elif fast or self.all_half or dtypes.real_dtype(dtype) == dtypes.FLOAT64:
            self.method = "tensor"
        else:
            self.method = "split"
        self.words = max(dtype.itemsize // 4, 1)
        self.most_tiles = 4 if dtype.kind == "c" else 8  # of columns, in one warp

    def schedules(self) -> Iterator[tuple[ProductKernel, float]]:
        step, grouping = self.step, self.grouping
        itemsize = max(step.inputs[number].dtype.itemsize for number in grouping.left)
        depth, widest = step.size(step.summed), 2 * self.most_tiles * TILE_COLUMNS
        depths = [depth] if depth * itemsize <= _WHOLE_DEPTH_BYTES else []
        depths += [
            n
            for n in (128 // itemsize, 256 // itemsize)
            if TILE_DEPTH <= n <= depth / 1.5 and n <= 64
        ]
        heights = (64, 128, 256) if step.size(grouping.columns) * self.words <= 32 else (64, 128)
        choices = [
            {tuple(box.items()): box for box in (self._box(modes, n) for n in sizes)}.values()
            for modes, sizes in (
                (grouping.rows, heights),
                (grouping.columns, (widest // 2, widest)),
                (step.summed, depths or [64]),
            )
        ]
        for rows, columns, summed in itertools.product(*choices):
            schedule = self._schedule(
                {**dict.fromkeys(step.extents, 1), **rows, **columns, **summed}
            )
            if schedule is not None:
                yield schedule

    def _box(self, modes: Modes, capacity: int) -> dict[int, int]:
        """At most `capacity` points of some modes, with long runs in memory and little waste."""
        extents = self.step.extents
        if self.step.size(modes) <= capacity:
            return {mode: extents[mode] for mode in modes}
        holders = sorted(
            (x for x in self.streams if not set(modes).isdisjoint(x.modes)), key=lambda x: -x.nbytes
        )
        led = [
            x for x in holders if x.fastest_first[0] in modes and 64 * x.nbytes > holders[0].nbytes
        ]
        box = {mode: 1 if mode in modes else extent for mode, extent in extents.items()}
        for run in (_LEAST_RUN_BYTES // 2, _LEAST_RUN_BYTES):
            for stream in led:
                self._lengthen(box, modes, stream, run, capacity)
        rivals = []
        for guide in led or holders[:1]:
            order = list(
                dict.fromkeys(m for x in (guide, *holders) for m in x.fastest_first if m in modes)
            )
            first = next((m for m in order if box[m] < extents[m]), order[0])
            sides = [n for n in side_ladder(extents[first]) if box[first] <= n <= capacity]
            rivals += [self._filled({**box, first: n}, order, first, capacity) for n in sides[-4:]]
            rivals.append(self._filled(box, order, None, capacity))

        def cost(rival: Box) -> float:
            boxes = prod([ceil_div(extents[mode], rival[mode]) for mode in modes])
            waste = [x.waste(rival) * x.nbytes / holders[0].nbytes for x in led]
            return boxes * (1 + sum(waste))

        best = min((x for x in rivals if prod([x[mode] for mode in modes]) <= capacity), key=cost)
        return {mode: best[mode] for mode in modes}

    def _lengthen(
        self, box: dict[int, int], modes: Modes, stream: Stream, run: int, capacity: int
    ) -> None:
        for mode in itertools.takewhile(modes.__contains__, stream.fastest_first):
            for side in side_ladder(self.step.extents[mode]):
                if side > box[mode]:
                    size = prod([box[other] for other in modes]) // box[mode] * side
                    if stream.run_bytes(box) >= run or size > capacity:
                        return
                    box[mode] = side

    def _filled(self, box: Box, order: Sequence[int], fixed: int | None, capacity: int) -> Box:
        filled = dict(box)
        for mode in order:
            most = capacity * filled[mode] // prod([filled[other] for other in order])
            if mode != fixed and most > filled[mode]:
                filled[mode] = max(filled[mode], even_side(self.step.extents[mode], most))
        return filled

    def _order(self, modes: Modes, inputs: Sequence[int], box: Box) -> Modes:
        ranked = dict.fromkeys(m for number in inputs for m in self.streams[number].fastest_first)
        return tuple(sorted((m for m in ranked if m in modes), key=lambda mode: box[mode] == 1))

    def _schedule(self, box: Box) -> tuple[ProductKernel, float] | None:
        step, grouping, hardware = self.step, self.grouping, self.hardware
        row_tiles = ceil_div(prod([box[mode] for mode in grouping.rows]), TILE_ROWS)
        column_tiles = ceil_div(prod([box[mode] for mode in grouping.columns]), TILE_COLUMNS)
        column_warps = ceil_div(column_tiles, self.most_tiles)
        if row_tiles * column_warps <= 4 and column_tiles >= 2 * column_warps + 2:
            column_warps *= 2
        tall = 2 if row_tiles * column_warps >= 8 and row_tiles != 5 else 1
        wide = ceil_div(column_tiles, column_warps)
        by_size = sorted(
            grouping.left + grouping.right, key=lambda number: -step.inputs[number].size
        )
        spec = ProductKernel(
            step,
            tuple(box[mode] for mode in range(len(box))),
            Side(
                grouping.left,
                self._order(grouping.rows, grouping.left, box),
                ceil_div(row_tiles, tall),
                tall,
            ),
            Side(
                grouping.right,
                self._order(grouping.columns, grouping.right, box),
                column_warps,
                wide,
            ),
            self._order(step.summed, by_size, box),
            self.method,
            stages=1,
            parts=1,
            resident_blocks=1,
        )
        rounds, boxes, stage_bytes = (
            spec.count(spec.depth),
            spec.count(step.output.modes),
            spec.stage_bytes,
        )
        registers = min(
            255,
            (4 * tall * wide + 4 * tall + 8) * self.words + (64 if self.method == "split" else 44),
        )
        by_registers = _REGISTERS // (spec.threads * round_up(registers, 8))
        stages = min(
            rounds, 3 if 3 * stage_bytes * min(by_registers, 2) <= hardware.shared_bytes else 2
        )
        if by_registers == 1 and 4 * stage_bytes <= hardware.shared_bytes:
            stages = min(rounds, 4)
        result_bytes = int(1.27 * spec.size(step.output.modes) * self.dtype.itemsize)
        resident = min(
            by_registers,
            8,
            hardware.shared_bytes // (max(stages * stage_bytes, result_bytes) + 1024),
        )
        if resident == 0 or boxes >= 2**31 or rounds >= 2**31:
            return None
        spec = replace(spec, stages=stages, resident_blocks=resident)
        slots = resident * hardware.multiprocessors
        options = {1}
        if boxes < 4 * slots and not spec.late_inputs:
            options |= {max(1, min(waves * slots // boxes, rounds // 4)) for waves in (1, 2, 4)}
        options = {ceil_div(rounds, ceil_div(rounds, parts)) for parts in options}
        seconds, parts = min((self._seconds(spec, stage_bytes, parts), parts) for parts in options)
        return replace(spec, parts=parts), seconds - self._summing_seconds(parts)

    def _summing_seconds(self, parts: int) -> float:
        partial = parts * self.step.output.size * self.dtype.itemsize
        return 0 if parts == 1 else 4e-6 + partial / self.hardware.bytes_per_second

    def _seconds(self, spec: ProductKernel, stage_bytes: int, parts: int) -> float:
        step, hardware = self.step, self.hardware
        rounds = ceil_div(spec.count(spec.depth), parts)
        blocks = spec.count(step.output.modes) * parts
        warps = spec.rows.warps * spec.columns.warps
        together = min(spec.resident_blocks, ceil_div(blocks, hardware.multiprocessors))
        finishing = _BLOCK_CYCLES + spec.size(step.output.modes) * self.words * 3 / 32
        cycles = rounds * (self._round_cycles(spec, stage_bytes) + _ROUND_CYCLES) + finishing
        cycles *= 1 + 1.2 / (warps * together)  # few warps leave gaps between instructions
        working = ceil_div(blocks, hardware.multiprocessors) * cycles / hardware.cycles_per_second
        visits = [
            spec.count(tuple(m for m in step.output.modes if m not in x.modes)) for x in step.inputs
        ]
        moving = traffic_seconds(self.streams, spec.box, step.extents, hardware, [*visits, parts])
        waves = ceil_div(blocks, together * hardware.multiprocessors)
        waiting = waves * _FETCH_SECONDS * (1 + rounds / max(spec.stages - 1, 1))
        return (working**3 + moving**3 + waiting**3) ** (1 / 3) + self._summing_seconds(parts)

    def _round_cycles(self, spec: ProductKernel, stage_bytes: int) -> float:
        """The larger of the times for the arithmetic and for feeding it from shared memory."""
        rows, columns = spec.rows, spec.columns
        depth, warps = spec.size(spec.depth), rows.warps * columns.warps
        results = rows.tiles * columns.tiles * TILE_ROWS * TILE_COLUMNS
        if self.method == "scalar":
            reads = 2 * (rows.tiles * len(rows.inputs) + columns.tiles * len(columns.inputs))
            rate = self.hardware.scalar_rate(self.dtype) / (
                1 if self.step.formula.is_sum_product else 3
            )
            return warps * depth * (results / rate + reads / 2) + stage_bytes / 128
        reads = 4 * rows.tiles * len(rows.inputs) + 2 * columns.tiles * len(columns.inputs)
        is_double = dtypes.real_dtype(self.dtype) == dtypes.FLOAT64
        rate = (
            _FLOAT64_TENSOR_RATE if is_double else _TF32_RATE / (3 if self.method == "split" else 1)
        )
        arithmetic = results * TILE_DEPTH * dtypes.real_products(self.dtype) / rate
        if self.method == "split":
            arithmetic += reads * self.words * 0.75
        feeding = reads * self.words * warps * ceil_div(depth, TILE_DEPTH) + stage_bytes / 128
        return max(arithmetic * warps * ceil_div(depth, TILE_DEPTH), feeding)
