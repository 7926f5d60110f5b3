"""Finds the tiles and kernel calls that are predicted to run a step fastest."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

from tensoralg.caching import PLANS
from tensoralg.engines.cpu.generated import costs, nests, products, tiles
from tensoralg.engines.cpu.generated.tile_code import TileCode
from tensoralg.engines.cpu.generated.tiles import Demands, Tile
from tensoralg.engines.cpu.generated.tiling import TASK_CYCLES, Machine, Tiling
from tensoralg.engines.cpu.generated.views import View, modes_of, size
from tensoralg.kernels.cpu.words import MOST_BUFFERS
from tensoralg.planning.rounding import ceil_div, round_up
from tensoralg.planning.sizes import NoFamilyError, for_member, greatest, is_fixed, least, typical
from tensoralg.planning.steps import Access, Formula, Modes, Step, pair_steps

_TASKS_PER_CORE = 8
_WORTH_RARE_KERNELS_CYCLES = 2e6  # a shorter step tries few ways, on common kernels
_SWEEPS_PER_TOTAL = 32  # more additions to one total would cost accuracy
_WRITES_PER_PACKED = 12  # with more for each element, packing it again hardly shows
_PARTIAL_PANELS = 8  # the room for partial results


@PLANS.memoize(2**13)
def best_tiling(step: Step, machine: Machine) -> Tiling | None:
    """`step` is simplified. None if it has a path that no tiles suit."""
    return min(filter(None, _Search(step, machine).tilings()), key=lambda x: x.cycles, default=None)


def resized(step: Step, machine: Machine) -> Tiling:
    """For a family's step: the method and about the tiles that suit its typical member."""
    model = best_tiling(for_member(step), machine)
    found = model and _Search(step, machine).like(model)
    if found is None:
        raise NoFamilyError("the typical member's kernels do not suit all members")
    return replace(found, typical=model)


class _Search:
    def __init__(self, step: Step, machine: Machine) -> None:
        unit, cores = machine.unit, machine.cores
        self._step, self._machine = step, machine
        self._extents, self._formula = step.extents, step.formula
        self._views = [View.of(tensor, number) for number, tensor in enumerate(step.tensors)]
        self._operations = pair_steps(step) if step.path else []
        lanes = unit.working_lanes(step.formula.dtype)
        self._points = sum([step.size(looped) for _, looped, _ in self._operations]) or step.points
        cycles = self._points * costs.term_cycles(step.formula) / lanes + step.nbytes / 16
        self._cycles = cycles
        self._common_only = cycles < _WORTH_RARE_KERNELS_CYCLES
        tasks = min(_TASKS_PER_CORE * cores, int(cycles / TASK_CYCLES)) if cores > 1 else 1
        tasks = round_up(tasks, cores) if tasks > cores else max(tasks, 1)
        self._demands = Demands(
            lanes, step.formula.dtype, cores, tasks, machine.panel_bytes, unit.family == "avx2"
        )

    def tilings(self) -> Iterator[Tiling | None]:
        *inputs, output = self._views
        whole = self._code(self._extents)
        is_product = False
        if self._operations and self._is_worth_chaining():
            yield from self._chains()
        elif len(inputs) == 2 and products.may_be_product(whole, inputs[0], inputs[1], output):
            choices = products.product_lanes(whole, inputs[0], inputs[1], output)
            for lanes in choices[: 1 if self._common_only else 3]:
                if lanes.cycles < 1.5 * choices[0].cycles:
                    tile = tiles.product_tile(self._views, self._extents, lanes, self._demands)
                    yield self._built(tile, "product", lanes.run)
            is_product = bool(choices) and self._points > 4 * max(
                [x.size for x in self._step.tensors]
            )
        if not is_product and self._step.points <= 3 * self._points:
            run = nests.nest_run(whole, inputs, output)[1]
            tile = tiles.nest_tile(self._views, self._extents, run, self._demands)
            yield self._built(tile, "nest")
            if tile.count(self._step.summed) == 1:
                yield self._built(tile, "records")

    def like(self, model: Tiling) -> Tiling | None:
        tile = model.tile.resized(self._extents, self._step.summed, self._machine.cores)
        splits, sweeps = model.splits, tile.count(self._step.summed)
        if splits > 1:
            each = max(ceil_div(model.sweeps, splits), _SWEEPS_PER_TOTAL)
            needed = round_up(ceil_div(sweeps, each), math.gcd(splits, self._machine.cores))
            splits = least(greatest(splits, needed), sweeps)
        splits = splits if splits > 1 else 1
        if model.method[0] != "records":
            return self._built(tile, *model.method, splits)
        return self._built(tile, "records", (), 1) or self._built(tile, "nest", (), 1)

    def _built(
        self, tile: Tile, method: str, run: Modes = (), splits: int | None = None
    ) -> Tiling | None:
        step, code, inputs = self._step, self._code(tile), self._views[:-1]
        splits = splits or self._splits(tile)
        if splits != 1:
            partial = step.dense(step.output.memory_order())
            step = replace(step, output=partial, formula=step.formula.unfinished())
        output, accumulates = View.of(step.output, len(inputs)), tile.count(step.summed) != 1
        if method == "nest":
            lanes = nests.nest_run(code, inputs, output)[1]
            nests.nest(code, inputs, output, step.formula, lanes, accumulates)
        elif method == "product":
            self._add_product(code, output, step.formula, run)
        elif method == "chain":
            self._add_chain(code, output, step.formula, run, accumulates)
        elif accumulates or not nests.records(code, inputs, output, step.formula):
            return None
        if len(code.temporaries) + len(self._views) > MOST_BUFFERS:
            return None
        loops = self._loops(code, accumulates)
        finish = None if splits == 1 else self._finish(step, splits)
        return Tiling(step, tile, code, loops, splits, self._machine, (method, run), finish)

    def _code(self, tile: dict[int, int]) -> TileCode:
        return TileCode(
            self._machine.unit, self._step, tile, self._common_only, self._machine.for_family
        )

    def _add_product(self, code: TileCode, output: View, formula: Formula, run: Modes) -> None:
        tile, (first, second, _) = code.tile, self._views
        run = tuple([mode for mode in run if tile[mode] > 1]) or run[:1]
        choices = [products.lanes_along(code, first, second, output, run, False)]
        if any(tile[mode] != self._extents[mode] for mode in run[:-1]):
            choices += products.product_lanes(code, first, second, output)
        elif not is_fixed(size(run, tile)):
            # The typical member's run fills whole vectors. The others may want a longer one.
            holders = {mode: (mode in first.strides, mode in second.strides) for mode in tile}
            alike = [mode for mode in tile if holders[mode] == holders[run[0]]]
            longer = output.run(tile, alike)
            if len(longer) > len(run) and longer[: len(run)] == run:
                choices.append(products.lanes_along(code, first, second, output, longer, False))
        products.product(code, first, second, output, formula, min(choices, key=lambda x: x.cycles))

    def _splits(self, tile: Tile) -> int:
        """Share out the depth, if the outputs are too few for the threads or the sums too long."""
        step, cores = self._step, self._machine.cores
        sweeps, tasks = tile.count(step.summed), tile.count(step.output.modes)
        splits = ceil_div(sweeps, _SWEEPS_PER_TOTAL)
        if tasks < self._demands.tasks and (tasks % cores or sweeps >= 32):
            splits = max(splits, round_up(ceil_div(self._demands.tasks, tasks), cores))
        partial_bytes = step.output.size * step.formula.dtype.itemsize
        most = max(
            _PARTIAL_PANELS * self._machine.panel_bytes // partial_bytes, ceil_div(cores, tasks)
        )
        return max(min(splits, sweeps, most - most % cores if most > cores else most), 1)

    def _loops(self, code: TileCode, accumulates: bool) -> Modes:
        """What is packed once and used often should change least often.

        But a little packing costs less than threads that write to the same lines.
        """
        tile, extents = code.tile, self._extents
        output, guides = self._views[-1], sorted(self._views, key=lambda x: x.nbytes(extents))[::-1]
        packed = [
            x.views[0] for x in code.calls if len(x.views) == 2 and not x.views[0].is_temporary
        ]
        packed = [x for x in packed if _WRITES_PER_PACKED * x.size(tile) > output.size(tile)]
        if accumulates:  # each tile packs anew, and writes the output again
            packed, guides = [], [output, *guides]

        def rank(mode: int) -> tuple[bool, int]:
            sizes = [typical(x.size(tile)) for x in packed if mode in x.strides]
            return mode in self._step.output.modes, sum(sizes)

        cut = [mode for mode in modes_of(guides, extents) if tile[mode] != extents[mode]]
        return tuple(sorted(cut, key=rank))

    def _finish(self, step: Step, splits: int) -> Tiling | None:
        """The sum of the partial results."""
        partial = step.output
        stacked = Access(
            (len(self._extents), *partial.modes),
            (splits, *partial.shape),
            (partial.size, *partial.strides),
            partial.dtype,
        )
        last = Step((stacked,), self._step.output, self._formula).simplified
        return (best_tiling if for_member(last) is last else resized)(last, self._machine)

    def _is_worth_chaining(self) -> bool:
        """Whether the intermediates would leave the cache, at a cost that shows beside the rest."""
        sizes = [self._step.size(kept) for _, _, kept in self._operations[:-1]]
        nbytes = sum(sizes) * self._formula.dtype.itemsize
        return nbytes > self._demands.panel_bytes and 2 * nbytes > self._cycles

    def _chains(self) -> Iterator[Tiling | None]:
        """All operations of the path on one tile, with intermediates as temporaries."""
        step, extents, dtype = self._step, self._extents, self._formula.dtype
        between = [
            View(-1, dict.fromkeys(kept, 0), dtype, is_temporary=True)
            for _, _, kept in self._operations[:-1]
        ]
        views = [*self._views, *between]
        # A cut mode must reach the last operation, and an operation without it is repeated.
        heavy = [
            looped for _, looped, _ in self._operations if step.size(looped) * 20 > self._points
        ]
        cuttable = self._operations[-1][1].intersection(*heavy)
        guides = sorted(self._views, key=lambda view: -view.nbytes(extents))
        modes = [mode for mode in modes_of(guides, extents) if mode in cuttable][::-1]
        lacking = {m: sum([x.size(extents) for x in views if m not in x.strides]) for m in modes}
        total = sum([view.size(extents) for view in views])
        modes.sort(
            key=lambda m: (lacking[m] * 50 > total and lacking[m], m not in step.output.modes)
        )
        batch = tuple(
            [m for m in modes if lacking[m] * 50 <= total and m in step.output.modes][::-1]
        )
        seen = []
        for nbytes in (self._demands.first_cache_bytes, self._demands.panel_bytes // 2):
            tile = tiles.chain_tile(views, extents, modes, nbytes, self._demands)
            if tile is None or tile in seen:
                continue
            seen.append(tile)
            runs = [(), batch, tuple(self._views[-1].strides)[:1]]
            for run in dict.fromkeys([tuple([m for m in run if tile[m] > 1]) for run in runs]):
                if not run or size(run, tile) * 2 >= self._demands.lanes:
                    yield self._built(tile, "chain", run)

    def _add_chain(
        self, code: TileCode, result: View, finished: Formula, preferred: Modes, accumulates: bool
    ) -> None:
        views = self._views[:-1]
        for number, (group, _, kept) in enumerate(self._operations, start=1):
            inputs, is_last = [views[member] for member in group], number == len(self._operations)
            modes = [m for view in inputs for m in view.strides if m in kept]
            between = View(-1, dict.fromkeys(modes, 0), finished.dtype, is_temporary=True)
            output, formula = (result, finished) if is_last else (between, code.formula)
            views.append(
                _operate(code, inputs, output, formula, preferred, is_last and accumulates)
            )


def _operate(
    code: TileCode,
    inputs: Sequence[View],
    output: View,
    formula: Formula,
    preferred: Modes,
    accumulates: bool,
) -> View:
    """Add one operation of a chain. An output that is a temporary is first given its layout."""
    first, second = inputs
    is_free = output.is_temporary
    run = preferred if preferred and all(mode in output.strides for mode in preferred) else None
    choices = []
    if products.may_be_product(code, first, second, output):
        choices = (
            [products.lanes_along(code, first, second, output, run, is_free)]
            if run
            else products.product_lanes(code, first, second, output, is_free)
        )
    if choices:
        if is_free:
            output = code.temporary(list(output.strides), choices[0].run)
        products.product(code, first, second, output, formula, choices[0])
        return output
    if is_free:
        guide = max(inputs, key=lambda view: view.size(code.tile))
        inner = run or guide.run(code.tile, output.strides)
        output = code.temporary(
            [m for m in (*guide.strides, *output.strides) if m in output.strides], inner
        )
    nests.nest(
        code, inputs, output, formula, run or nests.nest_run(code, inputs, output)[1], accumulates
    )
    return output
