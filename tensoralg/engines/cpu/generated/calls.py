"""A kernel with the tensors that it is called on, and the table that tells it their offsets."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np

from tensoralg.engines.cpu import processor
from tensoralg.engines.cpu.fitted import Kernels
from tensoralg.engines.cpu.generated.costs import is_costly, skips_columns
from tensoralg.engines.cpu.generated.tables import Column, Lists
from tensoralg.engines.cpu.generated.views import (
    LONG_RUN_BYTES,
    Extents,
    View,
    modes_of,
    size,
    unbroken,
)
from tensoralg.kernels.cpu import interleave, nest, product, records, transpose
from tensoralg.kernels.cpu.vectors import VectorUnit
from tensoralg.kernels.cpu.words import LINE_BYTES
from tensoralg.kernels.ir import KernelSpec
from tensoralg.planning import dtypes, operators
from tensoralg.planning.rounding import ceil_div, round_up
from tensoralg.planning.sizes import is_fixed, typical
from tensoralg.planning.steps import Access, Formula, Modes, role_of

_MOST_SCATTERED_LANES = 16
_DEPTHS_AHEAD = 6
BAND_ROWS = 4
_FOLDED_VECTORS = 32
# A tile of singles is three times as deep as one of doubles. Summed in one go, it had twice the
# error of OpenBLAS.
_PRODUCT_PIECE = 176
_SMALL_TILE_BYTES = 2**16
_BYTES_AHEAD = 2048  # of a stream, which is what arrives while one line is on its way


class Call(Protocol):
    """The last view is written."""

    @property
    def views(self) -> tuple[View, ...]: ...

    def kernel(self, unit: VectorUnit, tile: Extents) -> KernelSpec: ...

    def table(self, lists: Lists, extents: Extents, tile: Extents) -> list[int]:
        """For a tile of these extents, which at an edge differ from those of `tile`."""


@dataclass(frozen=True, eq=False)
class NestCall:
    views: tuple[View, ...]
    formula: Formula
    run: Modes
    has_depth: bool

    def kernel(self, unit: VectorUnit, tile: Extents) -> KernelSpec:
        formula, roles = _as_bits(self.formula, self.views, self.has_depth)
        walks = self._walks(tile)
        lanes = unit.working_lanes(formula.dtype)
        band, strips = self._band(tile), self.views[-1].strips
        if strips:
            lanes, unroll = strips.lanes, 1
        elif nest.SCATTERED in walks or max(walks) > nest.CONTIGUOUS:
            lanes, unroll = min(lanes, _MOST_SCATTERED_LANES), 0
        elif band > 1 or self._is_long():
            unroll = 2
        else:
            unroll = 4 if self.has_depth else 1
        folds = walks[-1] == nest.CONSTANT and size(self.run, tile) >= _FOLDED_VECTORS * lanes
        summed = [m for m in modes_of(self.views, tile) if m not in self.views[-1].strides]
        depth = size([mode for mode in summed if mode not in self.run], tile)
        rounds = formula.reduce == "add" and formula.dtype.kind in "fc"
        folds_depth = rounds and depth > 2 * nest.PIECE_DEPTHS
        *inputs, output = self.views
        rows = modes_of([output], tile)
        shared = [n for n, x in enumerate(inputs) if band > 1 and not x.moves_along((*rows,))]
        return nest.NestKernel(
            formula,
            roles,
            walks,
            self.has_depth,
            lanes,
            unroll,
            folds,
            folds_depth,
            band,
            (*shared,),
            strips is not None,
        )

    def table(self, lists: Lists, extents: Extents, tile: Extents) -> list[int]:
        *inputs, output = views = self.views
        run = unbroken(self.run, extents, tile)
        guides = sorted(views, key=lambda x: x.is_temporary or x.size(tile) < output.size(tile))
        modes = [mode for mode in modes_of(guides, tile) if mode not in run]
        rows = [mode for mode in modes if mode in output.strides]
        depth = [mode for mode in modes if mode not in output.strides]
        length, band, hints = typical(size(run, tile)), self._band(tile), []
        for view, walk in zip(views, self._walks(tile)):
            if view.strips:
                hints.append(view.strips.step)
            elif walk == nest.SCATTERED:
                hints.append(lists.offsets(run, extents, [view], _MOST_SCATTERED_LANES)[0])
            elif output.moves_along(run):
                hints.append(_next_rows(view, length, rows, typical(size(depth, tile))))
            else:
                hints.append(_next_rows(view, length, [*depth, *rows], min(band, 2)))
        depths = lists.offsets(depth, extents, inputs)
        return [size(run, extents), *lists.offsets(rows, extents, views, band), *depths, *hints]

    def _is_long(self) -> bool:
        """Whether a term takes many instructions."""
        names = [self.formula.post, *[view.unary for view in self.views]]
        return is_costly(self.formula) or not operators.EXACT.issuperset(filter(None, names))

    def _band(self, tile: Extents) -> int:
        """How many rows are summed side by side."""
        *walks, last = self._walks(tile)
        rows = typical(self.views[-1].size(tile))
        is_simple = {nest.CONSTANT, nest.CONTIGUOUS}.issuperset(walks) and 0 < len(walks) <= 2
        is_filled = 4 * rows >= 3 * round_up(rows, BAND_ROWS)
        suits = last == nest.CONSTANT and is_simple and is_filled and not self._is_long()
        return BAND_ROWS if suits else 1

    def _walks(self, tile: Extents) -> tuple[int, ...]:
        return tuple([walk_of(x, self.run, tile, x is not self.views[-1]) for x in self.views])


def _next_rows(view: View, length: int, rows: Sequence[int], streams: int) -> int:
    """How far ahead to prefetch: some rows on, or along long rows that are read side by side."""
    nbytes, ahead = length * view.dtype.itemsize, max(_BYTES_AHEAD // streams, 4 * LINE_BYTES)
    stride = next(filter(None, map(view.strides.get, rows)), 0) * view.dtype.itemsize
    if view.is_temporary:
        return 0
    if nbytes >= LONG_RUN_BYTES:  # Zen 5 gains from it, whereas Zen 4 does better alone
        return ahead if streams > 2 and processor.is_zen5() else 0
    return stride * ceil_div(ahead, nbytes) if stride else ahead


def walk_of(view: View, run: Modes, tile: Extents, may_step: bool = False) -> int:
    if view.follows(run, tile):
        return nest.CONTIGUOUS
    step = view.strides.get(run[0], 0)
    if (
        may_step
        and is_fixed(step)
        and 1 < step <= nest.LONGEST_STEP
        and view.follows(run, tile, step)
    ):
        return step
    return nest.SCATTERED if view.moves_along(run) else nest.CONSTANT


@dataclass(frozen=True, eq=False)
class TransposeCall:
    views: tuple[View, ...]
    formula: Formula
    runs: tuple[Modes, Modes]  # of the source and of the target
    lanes: tuple[int, int]

    def kernel(self, unit: VectorUnit, tile: Extents) -> KernelSpec:
        formula, (source, target) = _as_bits(self.formula, self.views, False)
        in_strips = self.views[1].strips is not None
        return transpose.TransposeKernel(formula, source, target, *self.lanes, in_strips)

    def table(self, lists: Lists, extents: Extents, tile: Extents) -> list[int]:
        source, target = self.views
        across, down = (unbroken(run, extents, tile) for run in self.runs)
        guides = self.views if target.is_temporary else self.views[::-1]
        rows = [m for m in modes_of(guides, tile) if m not in across and m not in down]
        return [
            size(across, extents),
            size(down, extents),
            lists.offsets(across, extents, [target])[0],
            lists.offsets(down, extents, [source], self.lanes[1])[0],
            *lists.offsets(rows, extents, self.views),
            _distance_ahead(source, tile, across, down, self.lanes[1]),
            target.strips.step
            if target.strips
            else _distance_ahead(target, tile, down, across, self.lanes[0]),
        ]


@dataclass(frozen=True, eq=False)
class InterleaveCall(TransposeCall):
    writes_records: bool

    def kernel(self, unit: VectorUnit, tile: Extents) -> KernelSpec:
        formula, (source, target) = _as_bits(self.formula, self.views, False)
        planes, lanes = self.lanes[::-1] if self.writes_records else self.lanes
        return interleave.InterleaveKernel(
            formula, source, target, planes, lanes, self.writes_records
        )


def _distance_ahead(view: View, tile: Extents, run: Modes, across: Modes, lanes: int) -> int:
    """Further along a long run. After a short one come those of the next microtiles.

    A small tile that lies in one piece is followed by the next.
    """
    if view.is_temporary:
        return 0
    if size(run, tile) * view.dtype.itemsize > 4 * LINE_BYTES:
        is_one_piece = size(view.run(tile), tile) == view.size(tile)
        is_small = is_one_piece and view.nbytes(tile) <= _SMALL_TILE_BYTES
        return view.nbytes(tile) if is_small else 2 * LINE_BYTES
    stride = view.strides.get(across[0], 0) * view.dtype.itemsize
    return stride * max(2 * lanes, _BYTES_AHEAD // max(abs(typical(stride)), 1))


@dataclass(frozen=True, eq=False)
class RecordsCall:
    views: tuple[View, ...]
    formula: Formula
    record: Modes  # all summed modes
    run: Modes  # along which the results lie
    shape: tuple[int, int, int, int]  # the kernel's lanes, width, pieces and full pieces

    def kernel(self, unit: VectorUnit, tile: Extents) -> KernelSpec:
        moves = tuple([view.moves_along(self.run) for view in self.views[:-1]])
        roles = tuple([role_of(view) for view in self.views])
        return records.RecordsKernel(self.formula, roles, moves, *self.shape)

    def table(self, lists: Lists, extents: Extents, tile: Extents) -> list[int]:
        run = unbroken(self.run, extents, tile)
        rows = [mode for mode in modes_of(self.views[-1:], tile) if mode not in run]
        return [
            size(self.record, extents),
            size(run, extents),
            lists.offsets(run, extents, self.views[:-1], self.shape[0])[0],
            *lists.offsets(rows, extents, self.views),
            _BYTES_AHEAD,
        ]


@dataclass(frozen=True, eq=False)
class ProductCall:
    views: tuple[View, ...]
    formula: Formula
    run: Modes
    lanes: int
    microtile: tuple[int, int]

    def kernel(self, unit: VectorUnit, tile: Extents) -> KernelSpec:
        left, right, _ = self.views
        in_left = left.moves_along(self.run)
        # Temporaries are padded, so a vector may overhang their rows. On x86 that saves too little
        # to repay compiling another kernel.
        is_padded = right.is_temporary and (left.is_temporary or not in_left)
        masks = right.strips is None and not (is_padded and unit.family == "neon")
        skips = skips_columns(unit, self.formula, self.microtile, in_left)
        return product.ProductKernel(
            self.formula,
            right.dtype,
            *self.microtile,
            self.lanes,
            in_left,
            masks,
            skips,
            right.strips is None,
            unit.has_masks,
        )

    def streams_right(self, tile: Extents) -> bool:
        """Whether the factor with the lanes is the larger one, and is read where it lies."""
        left, right, _ = self.views
        return not right.is_temporary and right.size(tile) > left.size(tile)

    def reads_in_bursts(self, tile: Extents) -> bool:
        """Whether one of several microtiles fetches the next strip, which overflows the cache."""
        (left, right, output), (height, width) = self.views, self.microtile
        if left.moves_along(self.run) or not self.streams_right(tile):
            return False
        _, rows, columns, depth = grouped(left, right, output, tile, self.run)
        strip = width * self.lanes
        return (
            size(rows, tile) > height
            and size((*columns, *self.run), tile) > strip
            and size(depth, tile) * strip * right.dtype.itemsize > Kernels.FIRST_CACHE_BYTES
        )

    def table(self, lists: Lists, extents: Extents, tile: Extents) -> list[int]:
        left, right, output = self.views
        (height, width), run = self.microtile, unbroken(self.run, extents, tile)
        batch, rows, columns, depth = grouped(left, right, output, tile, run)
        runs = (run, ()) if left.moves_along(self.run) else ((), run)
        batches = self._vectors(runs[0], batch, extents, self.views)
        row_list = [Column.of(view, rows, extents) for view in (left, output)]
        column_list = self._vectors(runs[1], columns, extents, [right, output])
        row_microtiles, column_microtiles = (
            ceil_div(row_list[0].length, height),
            ceil_div(column_list[0].length, width),
        )
        streams_right = self.streams_right(tile)
        if streams_right:
            order = [column_microtiles, row_microtiles, 0, 2 * height, 3 * width, 0]
        else:
            order = [row_microtiles, column_microtiles, 2 * height, 0, 0, 3 * width]
        is_single = dtypes.real_dtype(self.formula.dtype) == dtypes.FLOAT32
        pieces = ceil_div(typical(size(depth, tile)), _PRODUCT_PIECE) if is_single else 1
        return [
            *lists.add(batches[0].length, [(column, 1) for column in batches]),
            *lists.add(size(depth, extents), self._depths(extents, tile, streams_right)),
            lists.tiled(row_list, height)[0],
            lists.tiled(column_list, width)[0],
            *order,
            ceil_div(size(depth, tile), pieces) * product.depth_words(right.strips is None),
        ]

    def _depths(
        self, extents: Extents, tile: Extents, streams_right: bool
    ) -> list[tuple[Column, int]]:
        """The offsets in both factors, and those to prefetch, which are as in a whole tile."""
        (left, right, output), (height, width) = self.views, self.microtile
        batch, rows, columns, depth = grouped(left, right, output, tile, self.run)
        runs = (self.run, ()) if left.moves_along(self.run) else ((), self.run)
        in_left, in_right = (Column.of(view, depth, extents) for view in (left, right))
        if right.strips:
            return [(in_left, 1), (in_right, 1)]
        row_offsets = Column.of(left, rows, tile)
        row_microtiles = ceil_div(typical(row_offsets.length), height)
        batches = self._vectors(runs[0], batch, tile, [left, right])
        nbytes = typical(size(depth, tile)) * row_microtiles * height * left.dtype.itemsize
        nearby = min(_BYTES_AHEAD // nbytes + 1, typical(batches[0].length) - 1)
        later_left, later_right = (column.near(nearby) for column in batches[:2])

        column_offsets = self._vectors(runs[1], columns, tile, [right])[0]
        if streams_right and column_offsets.length > width:
            ahead = column_offsets.near(width)
        elif not right.is_temporary and later_right and row_microtiles <= 4:
            ahead = later_right
        else:
            ahead = Column.of(right, depth, tile).near(_DEPTHS_AHEAD)
        start = row_offsets.near(height) if row_microtiles > 1 else later_left
        lines = _lines(row_offsets, height, in_left, left.dtype)
        slots = product.left_lines(height, left.dtype)
        wrapped = Column((*lines.axes, (in_left.length * slots, 0)), lines.first + start)
        found = [(in_left, 1), (in_right, 1), (Column(in_right.axes, ahead), 1), (wrapped, slots)]
        return found + [(Column(()), 1)] * (2 - slots)

    def _vectors(
        self, run: Modes, others: Sequence[int], extents: Extents, views: Sequence[View]
    ) -> list[Column]:
        """For each vector its offset in each view, and how many elements its run has left."""
        length = size(run, extents)
        count = ceil_div(length, self.lanes)
        steps = [x.strips.step if x.strips else x.dtype.itemsize for x in views]
        columns = [
            Column(((count, self.lanes * step), *Column.of(x, others, extents).axes))
            for x, step in zip(views, steps)
        ]
        remaining = Column(((count, -self.lanes), *[(extents[m], 0) for m in others]), length)
        return [*columns, remaining]


def _lines(rows: Column, height: int, steps: Column, dtype: np.dtype) -> Column:
    """About one offset for each cache line of a microtile's rows."""
    per_line, (first, *others) = LINE_BYTES // dtype.itemsize, steps.axes or [(1, 0)]
    if first[1] != dtype.itemsize:
        last, back = rows.near(height - 1), rows.near(max(height - 1 - per_line, 0))
        return Column(((ceil_div(height, per_line), back - last), *steps.axes), last)
    microtile = []
    for extent, step in rows.axes:
        microtile.append((min(typical(extent), height), step))
        height = ceil_div(height, microtile[-1][0])
    return Column((*microtile, (ceil_div(first[0], per_line), LINE_BYTES), *others))


def grouped(
    left: View, right: View, output: View, extents: Extents, run: Modes = ()
) -> tuple[list[int], ...]:
    """The batch, row, column and depth modes, apart from the run's, in the largest view's order."""
    batch, rows, columns, depth = groups = [], [], [], []  # type: ignore[var-annotated]
    guides = sorted(
        (left, right, output), key=lambda view: (view.is_temporary, -view.size(extents))
    )
    for mode in modes_of(guides, extents):
        if mode in run:
            continue
        if mode not in output.strides:
            depth.append(mode)
        elif mode not in left.strides:
            columns.append(mode)
        else:
            (batch if mode in right.strides else rows).append(mode)
    return groups


def bits_dtype(formula: Formula, source: View, target: View) -> np.dtype | None:
    """For a copy that changes nothing, the type that stands for all of this size."""
    dtype = source.dtype
    if (
        formula.alpha is None
        and formula.post is None
        and source.is_bare(dtype)
        and target.is_bare(dtype)
        and formula.dtype == dtypes.compute_dtype(dtype)
    ):
        return dtype if dtype.itemsize > 8 else np.dtype(f"u{dtype.itemsize}")
    return None


def _as_bits(
    formula: Formula, views: Sequence[View], has_depth: bool
) -> tuple[Formula, tuple[Access, ...]]:
    """A kernel's formula and roles, without what makes no difference to its code."""
    if len(views) == 2 and not has_depth:
        dtype = bits_dtype(formula, *views)
        if dtype is not None:
            return Formula(dtype), (Access((), (), (), dtype),) * 2
        formula = replace(formula, reduce="add")
    if len(views) == 2:
        formula = replace(formula, combine="mul")
    return formula, tuple([role_of(view) for view in views])
