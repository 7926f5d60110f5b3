"""Chooses the tile and the results in registers of the fused kernel, and predicts its time."""

import itertools
from collections.abc import Sequence
from math import prod

from tensoralg.caching import PLANS
from tensoralg.kernels.gpu.arguments import MOST_ARGUMENT_BYTES
from tensoralg.kernels.gpu.fitted import Fused
from tensoralg.kernels.gpu.fused import FusedKernel, Phase
from tensoralg.kernels.gpu.grids import grid_arguments
from tensoralg.kernels.gpu.hardware import Hardware
from tensoralg.kernels.gpu.intrinsics import WARP
from tensoralg.kernels.gpu.tiles import Tile
from tensoralg.kernels.gpu.traffic import overlapped, side_ladder, streams_of, traffic_seconds
from tensoralg.planning.rounding import ceil_div
from tensoralg.planning.steps import Modes, Step, pair_steps

_MOST_RESULTS = 2**14  # in one tile
_REGISTER_BYTES = 160  # of results that one thread holds
_STORE_RUN_BYTES = 96  # that the threads of a warp should write side by side
# The most that it can reach of the peak of plain arithmetic. cuBLAS itself reaches about 0.9.
_PEAK_SHARE = 0.8


@PLANS.memoize(2**12)
def fused_schedule(
    step: Step, hardware: Hardware, room: int, threads: int
) -> tuple[FusedKernel, float] | None:
    """A kernel for a simplified step with about `room` bytes of panels, and its predicted time."""
    if grid_arguments(step).nbytes > MOST_ARGUMENT_BYTES:
        return None
    model = _Model(step, hardware, threads)
    tile = {mode: 1 if mode in step.output.modes else n for mode, n in step.extents.items()}
    least = model.shared_bytes(tile)
    if least > hardware.shared_bytes // 3:
        return None
    if 8 * least > 2 * room:  # few such blocks fit on a multiprocessor, so each needs more threads
        model.threads = threads = max(threads, 256)
    tile = model.grown(tile, min(max(room, 8 * least), hardware.shared_bytes // 3))
    phases, cycles = [], 0.0
    for number, (members, looped, kept) in enumerate(model.operations, start=1):
        is_last = number == len(model.operations)
        summed = tuple(sorted(looped - kept))
        phase, cost = _Tiler(model, tile, members, kept, summed, is_last, threads).best(cycles)
        phases.append(phase)
        cycles += cost
    spec = FusedKernel(step, tuple(tile[mode] for mode in range(len(tile))), tuple(phases), threads)
    if spec.blocks >= 2**31:
        return None
    return spec, max(model.seconds(tile, cycles, phases[-1]), model.least_seconds(spec))


def fused_seconds(spec: FusedKernel, hardware: Hardware) -> float:
    """The predicted time of a kernel that is already laid out."""
    model, cycles = _Model(spec.step, hardware, spec.threads), 0.0
    for phase, (members, _, kept) in zip(spec.phases, model.operations):
        tiler = _Tiler(
            model, spec.tile, members, kept, phase.summed, phase is spec.phases[-1], spec.threads
        )
        cycles += tiler.cycles(dict(zip(phase.kept, phase.repeats)))
    return max(model.seconds(spec.tile, cycles, spec.phases[-1]), model.least_seconds(spec))


def arithmetic_seconds(step: Step, hardware: Hardware) -> float:
    """No fused kernel for this step is predicted to be quicker."""
    points = sum([step.size(looped) for _, looped, _ in pair_steps(step)])
    return points / hardware.scalar_rate(step.formula.dtype) * hardware.cycle / _PEAK_SHARE


class _Model:
    def __init__(self, step: Step, hardware: Hardware, threads: int) -> None:
        self.step, self.hardware, self.threads = step, hardware, threads
        self.operations = pair_steps(step)
        self.streams = streams_of(step)
        self.modes = [frozenset(x.modes) for x in step.inputs] + [x[2] for x in self.operations]
        self.product_cycles = 1 / hardware.scalar_rate(step.formula.dtype)
        self.load_cycles = max(step.formula.dtype.itemsize, 4) / 128

    def shared_bytes(self, tile: Tile) -> int:
        """Inputs are counted as if they stayed to the end."""
        sizes = (
            [0] + [prod([tile[mode] for mode in kept]) for _, _, kept in self.operations[:-1]] + [0]
        )
        made = max(map(sum, itertools.pairwise(sizes))) * self.step.formula.dtype.itemsize
        return made + sum([stream.tile_bytes(tile) for stream in self.streams[:-1]])

    def seconds(
        self, tile: Tile, phase_cycles: float | None = None, last: Phase | None = None
    ) -> float:
        hardware, extents = self.hardware, self.step.extents
        if phase_cycles is None:
            points = sum(
                [prod([tile[mode] for mode in looped]) for _, looped, _ in self.operations]
            )
            phase_cycles = points * (self.product_cycles + self.load_cycles / 2)
        counts = {mode: ceil_div(extent, tile[mode]) for mode, extent in extents.items()}
        blocks, shared = prod(counts.values()), self.shared_bytes(tile)
        cycles = phase_cycles * Fused.PHASE_SHARE + shared * Fused.FILL_CYCLES + Fused.BLOCK_CYCLES
        working = max(blocks, hardware.multiprocessors) * cycles * hardware.cycle
        visits = [blocks // prod([counts[mode] for mode in x.modes]) for x in self.streams]
        spans = tile if last is None else {**tile, **dict(zip(last.kept, last.spans))}
        store_waste = self.streams[-1].store_waste(spans)
        moving = traffic_seconds(self.streams, tile, visits, store_waste, hardware)
        resident = min(
            hardware.resident_threads // self.threads, hardware.shared_bytes // (shared + 1024)
        )
        own = (
            Fused.BLOCK_SECONDS
            + Fused.OWN_SHARE * cycles / hardware.cycles_per_second * 256 / self.threads
        )
        return overlapped(
            Fused.OVERLAP,
            working,
            moving,
            max(blocks / resident / hardware.multiprocessors, 1) * own,
        )

    def least_seconds(self, spec: FusedKernel) -> float:
        """The time of the arithmetic alone.

        The fitted constants describe kernels that wait for memory. Where arithmetic is slow, as
        float64 is on most GPUs, they would promise more than the GPU can do.
        """
        points = [prod([spec.tile[mode] for mode in looped]) for _, looped, _ in self.operations]
        return spec.blocks * sum(points) * self.product_cycles * self.hardware.cycle / _PEAK_SHARE

    def grown(self, tile: dict[int, int], room: int) -> dict[int, int]:
        """Keep lengthening the side that gains most for its growth; return the best tile seen."""
        output, extents = self.step.output, self.step.extents
        best = (self.seconds(tile), tile)
        while True:
            current, rivals = self.seconds(tile), []
            for mode in self._growing(tile):
                side = next(side for side in side_ladder(extents[mode]) if side > tile[mode])
                larger = {**tile, mode: side}
                results = prod([larger[mode] for mode in output.modes])
                if results <= _MOST_RESULTS and self.shared_bytes(larger) <= room:
                    seconds = self.seconds(larger)
                    rivals.append(
                        ((seconds - current) * tile[mode] / (side - tile[mode]), seconds, larger)
                    )
            if not rivals:
                return best[1]
            _, seconds, tile = min(rivals, key=lambda rival: rival[0])
            if seconds < best[0]:
                best = (seconds, tile)

    def _growing(self, tile: Tile) -> list[int]:
        """Each tensor's fastest unfinished mode, and the first one that it can be reused along."""
        extents = self.step.extents
        open_modes = [
            m for m in self.streams[-1].fastest_first if tile[m] < side_ladder(extents[m])[-1]
        ]
        found = []
        for stream in reversed(self.streams):
            found += [mode for mode in stream.fastest_first if mode in open_modes][:1]
            found += [mode for mode in open_modes if mode not in stream.modes][:1]
        return list(dict.fromkeys(found))


class _Tiler:
    """Finds the results that each thread should hold so that a phase reads the least."""

    def __init__(
        self,
        model: _Model,
        tile: Tile,
        members: tuple[int, ...],
        kept: frozenset[int],
        summed: Modes,
        is_last: bool,
        threads: int,
    ) -> None:
        self.model, self.tile, self.members, self.summed = model, tile, members, summed
        self.is_last, self.threads = is_last, threads
        self.kept = [
            mode for mode in model.streams[-1].fastest_first if mode in kept and tile[mode] > 1
        ]
        self.kept += sorted(mode for mode in kept if mode not in model.step.output.modes)
        self.depth = prod([tile[mode] for mode in summed])
        self.results = prod([tile[mode] for mode in self.kept])

    def best(self, earlier: float) -> tuple[Phase, float]:
        """The phase and its cycles. `earlier` has those of the phases before it."""
        most = _REGISTER_BYTES // max(self.model.step.formula.dtype.itemsize, 4)
        repeats = dict.fromkeys(self.kept, 1)
        best = (self._price(repeats, earlier), repeats)
        while True:
            rivals = [
                {**repeats, mode: count}
                for mode in self.kept
                for count in self._next_counts(
                    mode, repeats[mode], most * repeats[mode] // prod(repeats.values())
                )
            ]
            priced = [(self._price(x, earlier), x) for x in rivals if self._stores_well(x)]
            if not priced:
                break
            price, repeats = min(priced, key=lambda pair: pair[0])
            if price < best[0]:
                best = (price, repeats)
        repeats = best[1]
        spans = {mode: self.tile[mode] // repeats[mode] for mode in self.kept}
        order: Sequence[int] = self.kept if self.is_last else sorted(spans, key=lambda m: -spans[m])
        phase = Phase(
            self.members,
            tuple(order),
            tuple(spans[mode] for mode in order),
            tuple(repeats[mode] for mode in order),
            self.summed,
        )
        return phase, self.cycles(repeats)

    def _next_counts(self, mode: int, count: int, most: int) -> list[int]:
        return [n for n in range(count + 1, most + 1) if self.tile[mode] % n == 0][:1]

    def _stores_well(self, repeats: Tile) -> bool:
        if not self.is_last:
            return True
        stream = self.model.streams[-1]
        run = stream.run_bytes(self._spans(repeats))
        return run >= min(_STORE_RUN_BYTES, stream.run_bytes(self.tile))

    def _spans(self, repeats: Tile) -> Tile:
        return {mode: side // repeats.get(mode, 1) for mode, side in self.tile.items()}

    def _price(self, repeats: Tile, earlier: float) -> float:
        """The last phase's arithmetic also has to be weighed against the time of its stores."""
        if not self.is_last:
            return self.cycles(repeats)
        model, output = self.model, self.model.streams[-1]
        moved = sum([stream.nbytes for stream in model.streams]) / output.nbytes
        moved = (moved + output.store_waste(self._spans(repeats))) * output.tile_bytes(self.tile)
        moving = moved / model.hardware.bytes_per_second / model.hardware.cycle
        return overlapped(
            Fused.OVERLAP, Fused.PHASE_SHARE * (earlier + self.cycles(repeats)), moving
        )

    def cycles(self, repeats: Tile) -> float:
        model = self.model
        held = prod(repeats.values())
        loads = sum(
            [prod([n for m, n in repeats.items() if m in model.modes[x]]) for x in self.members]
        )
        products = held * max(len(self.members) - 1, 1)
        each_term = max(
            loads * model.load_cycles, products * model.product_cycles, (loads + products) / 128
        )
        indexing = (6 * len(self.kept) + 4) / 128
        items = self.results // held
        cycles = (
            ceil_div(items, WARP)
            * WARP
            * (self.depth * each_term + held * model.load_cycles + indexing)
        )
        return cycles * max(1.0, self.threads / items) ** 0.5  # idle warps hide no latency
