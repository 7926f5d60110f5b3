"""What the runtime needs from the CPU and from a GPU."""

from collections.abc import Callable, Hashable, Sequence
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np

from tensoralg.arrays.protocols import Array, Library, Runner
from tensoralg.engines.binders import Binder, Deferred
from tensoralg.planning import dtypes
from tensoralg.planning.programs import Program
from tensoralg.planning.requests import Layout
from tensoralg.planning.routing import Router
from tensoralg.settings import Options

if TYPE_CHECKING:
    from tensoralg.planning.functions.programs import FunctionProgram
    from tensoralg.planning.paths.cost import Rates


class Variants(Protocol):
    """Other ways to bind one call, which a device asks for as it learns more of the arrays."""

    def reloaded(self, index: int, alignments: Sequence[int], is_lean: bool) -> Runner:
        """For the GPU with this number, for such alignments, and perhaps with least workspace."""


class FamilyVariants(Variants, Protocol):
    @property
    def numbers(self) -> Sequence[int]:
        """The member's, as a binder takes them."""

    def name(self, *more: Any) -> tuple[Any, str | None]:
        """The family's on disk, with `more` added, and the device's identity."""

    def specialised(
        self, for_any_batch: bool
    ) -> "tuple[Program | FunctionProgram, Callable[[], Binder]]":
        """The program as `Route.specialised` gives it, and a function that loads it."""

    @property
    def expression(self) -> Hashable:
        """Equal for the calls that differ only in their shapes."""


class Device(Protocol):
    on_gpu: bool
    worth_guarding: int  # a call with smaller intermediates does not mind the free memory
    worth_planning: float  # a call of this many seconds is planned alone, and not in its family
    has_wide_classes: bool  # whether a call with many long extents takes them
    function_engine: str  # whose routes can all be part of one traced function
    side_by_side_bytes: int  # the terms of a smaller sum run at once, each into its own array
    serial_seconds: float  # that one thread takes for each operation of a long formula

    def identity(self, options: Options) -> str | None:
        """All that plans depend on besides the call and our source. None keeps them off disk."""

    def router(
        self, options: Options, without: frozenset[str] = frozenset(), for_family: bool = False
    ) -> Router: ...

    def load(
        self,
        program: Program,
        library: Library,
        layouts: Sequence[Layout],
        out: Layout | None,
        is_lean: bool = False,
    ) -> Deferred:
        """Compile and load a program. This and its deferred calls may raise RouteError."""

    def load_function(self, program: "FunctionProgram") -> Deferred:
        """As `load`. The runner takes the inputs and results, with the last as `out`."""

    def runner(self, loaded: Any, library: Library, call: Variants) -> Runner:
        """The bound call, from the value of what `load` gave."""

    def allocator(
        self, library: Library, shape: tuple[int, ...], dtype: np.dtype, axes: tuple[int, ...]
    ) -> Callable[[], Array]:
        """A function that makes a C-ordered array, and transposes it."""

    def free_bytes(self) -> float: ...

    def total_bytes(self) -> float:
        """The most that a result could take."""

    def active(self) -> AbstractContextManager[Any]:
        """A block in which new memory and work go to this device."""

    def pacer(self, library: Library) -> Callable[[], None]:
        """A function that waits until all the work before its last call is done."""


def rates_for(device: Device, options: Options, dtype: np.dtype) -> "Rates":
    """Those of the arithmetic that arrays of this dtype get."""
    return device.router(options).rates(dtypes.compute_dtype(dtype))
