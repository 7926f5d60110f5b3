"""What both forms of the tiled product share: reading factors from panels, and their totals."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence

from tensoralg.kernels.formulas import Arithmetic
from tensoralg.kernels.gpu import intrinsics
from tensoralg.kernels.gpu.arguments import Arguments
from tensoralg.kernels.gpu.fragments import FRAGMENT_COLUMNS, FRAGMENT_ROWS, Reader, WarpTile
from tensoralg.kernels.gpu.product_layout import ProductLayout, Side
from tensoralg.kernels.indexing import digits, offset, offset_type
from tensoralg.kernels.ir import THREAD, Builder
from tensoralg.kernels.numbers import Elements, Number, hold
from tensoralg.kernels.values import INT32, TRUE, Value, select
from tensoralg.planning.steps import Access, Modes, contiguous_runs

BAND = 10  # tiles along the rows


class ProductWriter(ABC):
    """A subclass says where the tensors' elements are. A round adds one tile of the depth."""

    rounds: Value

    def __init__(self, spec: ProductLayout) -> None:
        self.spec, self.kernel, self.step = spec, Builder(), spec.step
        kernel, step = self.kernel, self.step
        self.arithmetic = Arithmetic(kernel, step.formula, Arguments.of(step).scalars_at)
        self.locate()
        member, group, row_warp, column_warp = digits(kernel, THREAD, [4, 8, spec.rows.warps, 1])
        if spec.columns.warps == 1:
            column_warp = column_warp * 0
        self.first_row = kernel.let(row_warp * (spec.rows.fragments * FRAGMENT_ROWS), "row")
        self.first_column = kernel.let(
            column_warp * (spec.columns.fragments * FRAGMENT_COLUMNS), "column"
        )
        self.warp = WarpTile(
            self.arithmetic,
            spec.method,
            (spec.rows.fragments, spec.columns.fragments),
            (group, member),
            spec.exact,
        )
        self.prepare_warp()

    @abstractmethod
    def locate(self) -> None:
        """Find this block's part of the work, and set `rounds`."""

    @abstractmethod
    def source(self, number: int) -> Elements: ...

    @abstractmethod
    def fetch(self, index: Value) -> None:
        """Start the copies for a round, as one group, which is empty after the last round."""

    @abstractmethod
    def panel_offset(self, number: int, side: Side) -> Callable[[Value, Value], Value]:
        """From a position along the side and a level of the depth to a place in a panel."""

    @abstractmethod
    def depth_test(self, index: Value) -> Callable[[Value], Value]:
        """Tells the levels of a round that must count. The others need not be zero."""

    @abstractmethod
    def copy_out(self, totals: Elements) -> None:
        """Finish the totals, which lie as in the spec's `result_panel`, and store them."""

    def prepare_warp(self) -> None:  # noqa: B027
        """Once `first_row` and `first_column` are known."""

    def levels_in(self, index: Value) -> int | Value:
        """How many levels of the depth a round has to multiply."""
        return self.spec.size(self.spec.depth)

    def stage(self, index: Value) -> dict[int, Elements]:
        """The panel of each streamed input for a round."""
        spec, panels, at = self.spec, {}, self.spec.first_byte
        start = self.kernel.let((index % spec.stages).to(INT32) * spec.stage_bytes, "stage")
        for number, (panel, nbytes) in spec.panels.items():
            panels[number] = Elements.shared(self.kernel, start + at, panel.dtype, "panel")
            at += nbytes
        return panels

    def reader(self, side: Side, index: Value) -> Reader:
        """Reads one side's factors for a round, at positions within this warp's tile."""
        stage = self.stage(index)
        first = self.first_row if side is self.spec.rows else self.first_column
        places = {number: self.panel_offset(number, side) for number in side.inputs}

        def read(position: Value, level: Value) -> Number:
            terms = [
                self.arithmetic.term(
                    self.step.inputs[n], stage[n].read(at(first + position, level))
                )
                for n, at in places.items()
            ]
            return hold(self.kernel, self.arithmetic.combine(terms), "factor")

        return read

    def offset(self, panel: Access, modes: Modes, position: Value) -> Value:
        """Where a position along some modes lies. Beyond the tile it is padding, or wraps round."""
        modes = tuple(mode for mode in modes if self.spec.sides[mode] > 1)
        if not set(modes) <= set(panel.modes):
            position = position % self.spec.size(modes)
        runs = contiguous_runs(reversed(modes), [panel], self.spec.tile)[::-1]
        found = digits(self.kernel, position, [self.spec.size(run) for run in runs])
        strides = [panel.stride(run[-1]) for run in runs]
        return offset(found, strides, offset_type(map(self.spec.size, runs), strides))

    def write_results(self) -> None:
        kernel, spec = self.kernel, self.spec
        panel = spec.result_panel
        totals = Elements.shared(kernel, spec.first_byte, panel.dtype, "totals")
        rows = self._result_places(spec.rows, FRAGMENT_ROWS, self.first_row, self.warp.rows())
        columns = self._result_places(
            spec.columns, FRAGMENT_COLUMNS, self.first_column, self.warp.columns()
        )
        for (row, row_inside), line in zip(rows, self.warp.totals):
            for (column, column_inside), total in zip(columns, line):
                totals.write(row + column, total, row_inside & column_inside)
        intrinsics.barrier(kernel)

        self.copy_out(totals)

    def _result_places(
        self, side: Side, unit: int, first: Value, positions: Sequence[Value]
    ) -> list[tuple[Value, Value]]:
        size = self.spec.size(side.modes)
        panel, full = self.spec.result_panel, size == side.warps * side.fragments * unit
        return [
            (
                self.offset(panel, side.modes, first + position),
                TRUE if full else self.kernel.let(first + position < size, "inside"),
            )
            for position in positions
        ]


def in_bands(kernel: Builder, index: Value, across: Value, down: Value) -> Value:
    """Reorder the tiles so that those running together form a square and share the cache."""
    place, band = digits(kernel, index, [BAND * across, 1])
    below = kernel.let(down - band * BAND, "below")
    height = kernel.let(select(below < BAND, below, BAND), "height")
    return kernel.let((band * BAND + place % height) * across + place // height, "tile")


def keeps_zeros(tensor: Access) -> bool:
    return tensor.unary in (None, "conj") and tensor.scale is None
