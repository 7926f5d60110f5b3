"""Runs an `Unrolled` formula: each tile is turned so that the batch lies along the lanes."""

from dataclasses import dataclass, replace
from typing import cast

from tensoralg.engines.cpu.generated.tables import Lists
from tensoralg.engines.cpu.generated.tile_code import TileCode
from tensoralg.engines.cpu.generated.tiles import Tile
from tensoralg.engines.cpu.generated.tiling import Machine, Tiling
from tensoralg.engines.cpu.generated.views import Extents, View
from tensoralg.kernels.cpu.unrolled import UnrolledKernel
from tensoralg.kernels.cpu.vectors import VectorUnit
from tensoralg.kernels.ir import KernelSpec
from tensoralg.planning import dtypes
from tensoralg.planning.rounding import power_below
from tensoralg.planning.sizes import for_member
from tensoralg.planning.steps import Access, Formula, Step, Unrolled

_TILE_SHARE = 1 / 16  # of a panel, so that all the temporaries stay in the first cache
_MOST_VECTORS = 16


@dataclass(frozen=True, eq=False)
class UnrolledCall:
    views: tuple[View, ...]
    formula: Formula
    run: int
    rounds: int
    has_depth = True  # even with one input it is no copy

    def kernel(self, unit: VectorUnit, tile: Extents) -> KernelSpec:
        tensors = [Access((*x.strides,), (), (*x.strides.values(),), x.dtype) for x in self.views]
        lanes = unit.working_lanes(self.formula.dtype)
        return UnrolledKernel(self.formula, tuple(tensors), self.run, lanes, self.rounds)

    def table(self, lists: Lists, extents: Extents, tile: Extents) -> list[int]:
        return [extents[self.run]]


def unrolled_tiling(step: Step, machine: Machine) -> Tiling:
    """`step` may hold a family's sizes."""
    return replace(_tiling(step, machine), typical=_tiling(for_member(step), machine))


def _tiling(given: Step, machine: Machine) -> Tiling:
    step, batch = given.with_batch_joined()
    how, dtype, run = cast(Unrolled, step.formula.combine), step.formula.dtype, batch[-1]
    tile = Tile(step.extents)
    tile.update({mode: extent for mode, extent in step.extents.items() if mode not in batch})
    *inputs, output = views = [View.of(tensor, n) for n, tensor in enumerate(step.tensors)]
    lanes = machine.unit.working_lanes(dtype)
    nbytes = lanes * dtype.itemsize * sum([view.size(tile) for view in views])
    vectors = power_below(max(_TILE_SHARE * machine.panel_bytes / nbytes, 2))
    tile[run] = lanes * min(vectors, _MOST_VECTORS)

    plain = replace(step, formula=Formula(dtype))
    code = TileCode(machine.unit, plain, tile, common_only=False, is_typical=False)
    staged = [code.staged(view, (run,) if run in view.strides else ()) for view in inputs]
    result = code.temporary(list(output.strides), (run,))
    cycles = len(how.nodes) * step.rounds * dtypes.real_products(dtype) * tile[run] / lanes
    code.add(cycles, UnrolledCall((*staged, result), step.formula, run, step.rounds))
    code.copy(result, output, code.formula)
    return Tiling(step, tile, code, batch[::-1], 1, machine, ("unrolled", (run,)))
