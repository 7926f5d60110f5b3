"""The tiled product: a matrix product over tiles of tensors, read and written where they lie.

Each side of the product may be several inputs, multiplied as they are read, and inputs with no
summed mode are multiplied into the result. Tiles of the summed modes stream through shared
memory. ``product_schedules.py`` chooses the sizes, and ``fragments.py`` has the arithmetic.
"""

from dataclasses import dataclass

from tensoralg.kernels.gpu import intrinsics, warpgroups
from tensoralg.kernels.gpu.arguments import KernelCall
from tensoralg.kernels.gpu.banks import panel_bytes
from tensoralg.kernels.gpu.grids import grid_table
from tensoralg.kernels.gpu.product_layout import ProductLayout
from tensoralg.kernels.gpu.product_writer import ProductWriter
from tensoralg.kernels.gpu.tile_writer import TileColumns, TileWriter
from tensoralg.kernels.ir import Kernel
from tensoralg.planning.rounding import ceil_div


@dataclass(frozen=True)
class ProductKernel(ProductLayout):
    def grid(self) -> tuple[int, list[int]]:
        """The blocks, and the table that places them."""
        table = grid_table(self.step, self.tile, ceil_div(self.count(self.depth), self.parts))
        return self.count(self.step.output.modes) * self.parts, table

    def call(self) -> KernelCall:
        blocks, table = self.grid()
        shared_bytes = max(self.streaming_bytes, panel_bytes(self.result_panel))
        return KernelCall(self, self.arguments, blocks, self.threads, shared_bytes, table, "I")

    def describe(self) -> str:
        sizes = "x".join(
            str(self.size(x)) for x in (self.rows.modes, self.columns.modes, self.depth)
        )
        parts = f" in {self.parts} parts" if self.parts > 1 else ""
        return f"tiled {self.method} product, tiles of {sizes}{parts}"

    def build(self) -> Kernel:
        return product_kernel(TileWriter(self), TileColumns)


def product_kernel(writer: ProductWriter, columns: type[warpgroups.Columns]) -> Kernel:
    kernel, spec = writer.kernel, writer.spec
    if spec.method == "warpgroup":
        warpgroups.multiply(writer, columns)
    else:
        _multiply_in_warps(writer)
    intrinsics.barrier(kernel)
    writer.write_results()
    return Kernel("product", kernel.body, spec.arguments.nbytes, spec.threads, spec.resident_blocks)


def _multiply_in_warps(writer: ProductWriter) -> None:
    kernel, spec = writer.kernel, writer.spec
    ahead = max(spec.stages - 1, 1)
    with kernel.loop(ahead, unroll=1, hint="stage") as index:
        writer.fetch(index)
    with kernel.loop(writer.rounds, unroll=1, hint="round") as index:
        intrinsics.await_copies(kernel, ahead - 1)
        intrinsics.barrier(kernel)
        if spec.stages > 1:
            writer.fetch(kernel.let(index + ahead, "next"))
        left, right = (writer.reader(side, index) for side in (spec.rows, spec.columns))
        inside, is_one_axis = (
            writer.depth_test(index),
            sum(spec.sides[m] > 1 for m in spec.depth) == 1,
        )
        writer.warp.multiply(writer.levels_in(index), left, right, inside, is_one_axis)
