"""Lays out a tiled product on the general kernel, with its terms in the same order."""

from dataclasses import dataclass, replace
from math import prod

from tensoralg.kernels.gpu.arguments import KernelCall
from tensoralg.kernels.gpu.axes import Boxes, fitted_sides, joined_table, leading_run
from tensoralg.kernels.gpu.banks import panel_bytes
from tensoralg.kernels.gpu.fragments import FRAGMENT_COLUMNS, FRAGMENT_DEPTH, FRAGMENT_ROWS
from tensoralg.kernels.gpu.general_product import COLUMNS, DEPTH, ROWS, Field, GeneralProduct
from tensoralg.kernels.gpu.hardware import Hardware
from tensoralg.kernels.gpu.product_layout import ProductLayout, Side
from tensoralg.kernels.gpu.product_schedules import with_stages
from tensoralg.kernels.numbers import parts
from tensoralg.planning.rounding import ceil_div, power_above, round_up
from tensoralg.planning.sizes import greatest, is_fixed, least, typical
from tensoralg.planning.steps import Access, Modes, Step

_ROUND_BYTES = 128  # of the compute type, along the depth


@dataclass(frozen=True)
class _Tile:
    """Warps along the rows and columns, and the fragments that each holds."""

    rows: tuple[int, int]
    columns: tuple[int, int]
    speed: float  # on a large product, against the largest tile

    @property
    def sides(self) -> tuple[int, int]:
        return prod(self.rows) * FRAGMENT_ROWS, prod(self.columns) * FRAGMENT_COLUMNS


# From 125 products on an H100. Blocks of four warps with two stages fit a multiprocessor several at
# a time, so that one's start and end overlap the others' arithmetic.
_TILES = (
    _Tile((2, 1), (2, 2), 0.55),
    _Tile((4, 2), (1, 2), 0.6),
    _Tile((4, 1), (1, 4), 0.78),
    _Tile((2, 2), (2, 4), 1.0),
)
_HALF_TILE = _Tile((4, 2), (2, 8), 1.2)  # copies of half types wait, so fewer of them pay
_WARPGROUP_TILES = (_Tile((8, 1), (1, 8), 0.7), _Tile((8, 1), (1, 16), 1.0))


def depth_sides(spec: ProductLayout, step: Step) -> tuple[int, ...]:
    """The box of the summed modes for each member of a family. It fixes the order of the terms."""
    cut = [mode for mode in spec.depth if spec.sides[mode] > 1]
    extents, sides = [step.extents[mode] for mode in cut], [spec.sides[mode] for mode in cut]
    if all(map(is_fixed, extents)):
        return tuple(sides)
    room = round_up(prod(sides), FRAGMENT_DEPTH) if prod(sides) > 64 else power_above(prod(sides))
    if spec.method == "warpgroup":
        room = _round_levels(step)
    most = [n if is_fixed(x) else power_above(n) for x, n in zip(extents, sides)]
    return tuple(fitted_sides(extents, [*most[:-1], room], room, 4 if cut[1:] else FRAGMENT_DEPTH))


def general_call(
    spec: ProductLayout, step: Step, sides: tuple[int, ...], hardware: Hardware
) -> KernelCall:
    """`step` is `spec`'s own for a whole family, and `sides` are its `depth_sides`."""
    output, left, right = step.output, spec.rows.inputs, spec.columns.inputs
    lines = [typical(step.size(side.modes)) for side in (spec.rows, spec.columns)]
    batches = spec.parts * typical(output.size) // prod(lines)

    def cost(tile: _Tile) -> float:
        blocks = batches * prod(map(ceil_div, lines, tile.sides))
        return (ceil_div(blocks, hardware.multiprocessors) + 1) * prod(tile.sides) / tile.speed

    tile = min(_tiles_for(spec), key=cost)
    (rows, row_run), (columns, column_run) = (
        _side_boxes(step, side, room) for side, room in zip((spec.rows, spec.columns), tile.sides)
    )
    tiles = [ceil_div(x.count, room // x.size) for x, room in zip((rows, columns), tile.sides)]
    depth = Boxes(step, spec.depth, sides)
    kept = output.memory_order()[::-1]
    shared = tuple([mode for mode in kept if mode not in rows.modes + columns.modes])
    by_columns = next((mode for mode in kept if mode not in shared), None) in columns.modes
    unit = _round_levels(step) if spec.method == "warpgroup" else FRAGMENT_DEPTH
    box_levels = depth.size if spec.method == "scalar" else round_up(depth.size, unit)
    header = {
        Field.ROW_TILES: tiles[0],
        Field.COLUMN_TILES: tiles[1],
        Field.BATCHES: step.size(shared),
        Field.BOX_LEVELS: box_levels,
        Field.LEVELS: depth.count * box_levels,
        Field.PART_LEVELS: ceil_div(depth.count, spec.parts) * box_levels,
        Field.ALONG_DEPTH: sum([_is_along_depth(spec, n) << n for n in left + right]),
        Field.OUTPUT_SIDE: COLUMNS if by_columns else ROWS,
        Field.OUTPUT_RUN: column_run if by_columns else row_run,
    }
    batch = _with_parts(step, shared, spec.parts)
    arguments, words = joined_table(step, [header[x] for x in Field], rows, columns, depth, batch)

    kernel = _kernel(spec, tile, arguments.table_bytes, hardware)
    streaming = kernel.streaming_bytes
    if spec.method != "warpgroup":  # a short sum leaves room for more blocks
        rounds = ceil_div(header[Field.PART_LEVELS], kernel.sides[DEPTH])
        streaming = least(rounds, kernel.stages) * kernel.stage_bytes
    shared_bytes = kernel.first_byte + greatest(streaming, panel_bytes(kernel.result_panel))
    blocks = prod(tiles) * batch.count
    return KernelCall(kernel, arguments, blocks, kernel.threads, shared_bytes, words)


def siblings(kernel: GeneralProduct, hardware: Hardware) -> list[GeneralProduct]:
    """The kernels that the same product takes at other extents."""
    return [_kernel(kernel, tile, kernel.table_bytes, hardware) for tile in _tiles_for(kernel)]


def _tiles_for(spec: ProductLayout) -> list[_Tile]:
    if spec.method == "warpgroup":
        count = parts(spec.step.formula.dtype)
        return [replace(x, columns=(1, x.columns[1] // count)) for x in _WARPGROUP_TILES]
    streamed = len(spec.rows.inputs + spec.columns.inputs)
    tiles = [x for x in _TILES if x.columns[1] * (streamed - 1) <= 8]
    return [*tiles, _HALF_TILE] if spec.method == "tensor" and all(spec.exact) else tiles


def _round_levels(step: Step) -> int:
    return min(_ROUND_BYTES // step.formula.dtype.itemsize, 32)


def _is_along_depth(spec: ProductLayout, number: int) -> bool:
    own = spec.rows.modes + spec.columns.modes + spec.depth
    order = [mode for mode in spec.step.inputs[number].memory_order() if mode in own]
    return order[-1] in spec.depth


def _side_boxes(step: Step, side: Side, room: int) -> tuple[Boxes, int]:
    """The rows or columns, and how many positions of their box lie together in the output.

    Where the input and the output run along different modes, a box has a short run of each.
    """
    source, output = step.inputs[side.inputs[0]], step.output
    read = leading_run(source, side.modes, min(16, room // 4))
    written = leading_run(output, side.modes, room // prod(read.values()) if read else room)
    guides = [source, output] if read or (not written and source.size > output.size) else [output]
    order = [mode for x in guides for mode in reversed(x.memory_order()) if mode in side.modes]
    others = {mode: n for mode, n in written.items() if mode not in read}
    follows = order[: len(written)] == list(written)
    if not (read and others) or follows or 16 * min(source.size, output.size) < source.size:
        return Boxes(step, tuple(dict.fromkeys([*order, *side.modes]))), 1
    modes = tuple(dict.fromkeys([*read, *others, *order, *side.modes]))
    return Boxes(step, modes, (*read.values(), *others.values())), prod(others.values())


def _with_parts(step: Step, modes: Modes, count: int) -> Boxes:
    """The batch, with a slowest mode along which the parts' results follow each other."""
    if count == 1:
        return Boxes(step, modes)
    output, part = step.output, len(step.extents)
    stacked = Access(
        (part, *output.modes), (count, *output.shape), (output.size, *output.strides), output.dtype
    )
    return Boxes(replace(step, output=stacked), (*modes, part))


def _kernel(
    spec: ProductLayout, tile: _Tile, table_bytes: int, hardware: Hardware
) -> GeneralProduct:
    sides = (*tile.sides, _round_levels(spec.step))

    def matrix(tensor: Access, modes: Modes) -> Access:
        dense = Access.dense(modes, dict(enumerate(sides)), tensor.dtype)
        return replace(dense, unary=tensor.unary, scale=tensor.scale)

    modes = dict.fromkeys(spec.rows.inputs, (ROWS, DEPTH))
    modes |= dict.fromkeys(spec.columns.inputs, (COLUMNS, DEPTH))
    *inputs, output = (
        matrix(tensor, modes.get(number, (ROWS, COLUMNS)))
        for number, tensor in enumerate(spec.step.tensors)
    )
    kernel = GeneralProduct(
        Step(tuple(inputs), output, spec.step.formula),
        sides,
        Side(spec.rows.inputs, (ROWS,), *tile.rows),
        Side(spec.columns.inputs, (COLUMNS,), *tile.columns),
        (DEPTH,),
        spec.method,
        table_bytes=table_bytes,
    )
    return with_stages(kernel, hardware, most=4 if spec.method == "warpgroup" else 2)
