"""A program that is ready for one GPU: its launches, and their places in one block of memory."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from tensoralg.engines.cuda.routes import Prepared
from tensoralg.planning.rounding import round_up
from tensoralg.planning.steps import FULL_ALIGNMENT

# Small buffers are not reused, up to a total, so that branches of a tree can run side by side.
SMALL_BYTES, UNSHARED_BYTES = 2**22, 2**26

Span = tuple[int, int]
# The place of an array's copy in the block, its bytes, and whether it is copied in and back out.
Copy = tuple[int, int, bool, bool]


class Wiring(NamedTuple):
    """What does not depend on the extents."""

    device: int
    alignments: Sequence[int]  # that the operands and `out` must have
    slots: Sequence[Sequence[int]]  # of each launch: the operands, the result, the intermediates
    dtype: np.dtype
    axes: tuple[int, ...]  # the transpose of a new C-ordered result that the caller gets
    seconds: float
    gain: float  # the seconds that kernels with the extents compiled in would save
    is_lean: bool  # whether it has the least workspace
    is_roomy: bool  # whether memory may be spent so that more launches can run side by side


class LoadedProgram:
    """The block holds the intermediates, and after them the workspaces.

    Members of a family that have equal `constants` can share kernels with those compiled in.
    """

    __slots__ = (
        "constants", "launches", "nbytes", "offsets", "shape", "sizes", "wiring", "workspace_bytes",
    )  # fmt: skip
    copies: Sequence[Copy] = ()  # of the given arrays, on which a graph can run wherever those lie

    def __init__(
        self,
        wiring: Wiring,
        prepared: Sequence[Prepared],
        offsets: Sequence[int],
        sizes: Sequence[int],
        nbytes: int,
        shape: tuple[int, ...],
        constants: tuple[int, ...],
    ) -> None:
        self.wiring, self.offsets, self.sizes, self.shape = wiring, offsets, sizes, shape
        self.constants, self.launches = constants, []
        start = end = nbytes
        for (launch, room), slots in zip(prepared, wiring.slots):
            self.launches.append((launch, slots, start, room))
            if room:
                room = round_up(room, FULL_ALIGNMENT)
                end = max(end, start + room)
                if wiring.is_roomy and room <= SMALL_BYTES and start - nbytes < UNSHARED_BYTES:
                    start += room
        self.nbytes, self.workspace_bytes = end, end - nbytes

    def addresses(self, given: Sequence[int], block: int) -> Sequence[int]:
        """That of each slot, from those of the operands and the result."""
        return [*given, *[block + offset for offset in self.offsets]] if self.offsets else given

    def launch(
        self, addresses: Sequence[int], block: int, scalars: tuple[Any, ...], stream: int
    ) -> None:
        address = self.addresses(addresses, block).__getitem__
        for launch, slots, workspace, _ in self.launches:
            launch([*map(address, slots)], block + workspace, scalars, stream)

    def slot_spans(self) -> Sequence[Span]:
        """Parts of the block. Those of the given arrays are made up, and lie before it."""
        given = [(-n - 1, -n) for n in range(len(self.wiring.alignments))]
        return given + [(at, at + size) for at, size in zip(self.offsets, self.sizes)]

    def spans(self) -> list[tuple[list[Span], list[Span]]]:
        """For each launch, the memory that it reads, and the memory that it writes."""
        own = self.slot_spans()
        return [
            ([own[slot] for slot in slots[:-1]], [own[slots[-1]]] + [(at, at + room)] * bool(room))
            for _, slots, at, room in self.launches
        ]
