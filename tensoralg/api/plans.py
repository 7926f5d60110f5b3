"""``plan``: do the checking and the search once, and call the result often."""

import operator
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from tensoralg import settings
from tensoralg.api.dispatch import dispatch
from tensoralg.api.einsum import einsum_request
from tensoralg.api.operands import is_device_array, library_of
from tensoralg.arrays.host import HOST
from tensoralg.arrays.protocols import Runner
from tensoralg.caching import BoundedCache
from tensoralg.engines.cpu.router import HostRouter
from tensoralg.planning import reports, subscripts
from tensoralg.planning.paths import Strategy, positional
from tensoralg.planning.problems import build_problem
from tensoralg.planning.programs import make_program
from tensoralg.planning.requests import Layout, Request
from tensoralg.planning.routing import Router
from tensoralg.planning.steps import dense_strides

_LAYOUTS_REMEMBERED = 64


@dataclass(frozen=True, init=False)
class Spec:
    """Stands for an operand that does not exist yet."""

    shape: tuple[int, ...]
    dtype: np.dtype

    def __init__(self, shape: int | Iterable[int], dtype: DTypeLike = "float64") -> None:
        extents = tuple(map(operator.index, shape if isinstance(shape, Iterable) else [shape]))
        if min(extents, default=0) < 0:
            raise ValueError(f"a shape cannot have a negative size: {extents}")
        object.__setattr__(self, "shape", extents)
        object.__setattr__(self, "dtype", np.dtype(dtype))

    def layout(self) -> Layout:
        strides = tuple(stride * self.dtype.itemsize for stride in dense_strides(self.shape))
        return Layout(self.shape, strides, self.dtype)


class Plan:
    """A planned einsum. Call it with the operands that are not constants, in any strides."""

    def __init__(
        self,
        request: Request,
        layouts: Sequence[Layout],
        constants: Mapping[int, Any],
        on_gpu: bool,
    ) -> None:
        self._program = make_program(
            build_problem(request, layouts, None), _router(request, on_gpu)
        )
        self._request = replace(
            request,
            strategy=replace(Strategy(steps=tuple(self.path)), size_cap=request.strategy.size_cap),
            expects=tuple((layout.shape, layout.dtype) for layout in layouts),
            may_view=request.may_view and not constants,
        )
        self._constants = sorted(constants.items(), key=lambda item: item[0])
        self._recipe = (lambda scoped: self._request,)
        self._runners: BoundedCache[Runner] = BoundedCache(_LAYOUTS_REMEMBERED)

    def __call__(self, *operands: Any, out: Any = None) -> Any:
        given: Sequence[Any] = operands
        if self._constants:
            given = list(operands)
            for position, constant in self._constants:
                given.insert(position, constant)
        result = dispatch(self._recipe, given, out, (), self._runners)
        if result is NotImplemented:
            raise TypeError("a plan takes plain arrays; pass other array types to einsum")
        return result

    @cached_property
    def path(self) -> list[tuple[int, ...]]:
        """The order of contraction, as from ``numpy.einsum_path`` but with no leading string."""
        return positional(self._program.path, self._program.operand_count)

    @property
    def flops(self) -> int:
        return self._program.flops

    @property
    def peak_bytes(self) -> int:
        """The memory for intermediates, beside the operands and the result."""
        return self._program.peak_bytes

    def __str__(self) -> str:
        table = reports.aligned([reports.COLUMNS, *reports.rows(self._program)])
        return "\n".join([*reports.summary(self._program), *table])

    __repr__ = __str__


def plan(
    *arguments: Any,
    constants: Iterable[int] = (),
    dtype: DTypeLike | None = None,
    order: str | None = "K",
    casting: str = "safe",
    optimize: Any = True,
    **options: Any,
) -> Plan:
    """Plan an einsum for arrays or `Spec`s. Operands listed in `constants` are copied into it.

    >>> product = plan("ij,jk->ik", np.eye(2), Spec((2, 3)), constants=[0])
    >>> product(np.ones((2, 3))).shape, product.flops
    ((2, 3), 24)
    """
    given, operands = subscripts.split_arguments(arguments)
    request = einsum_request(
        settings.current(), given, dtype, order, casting, optimize, *options.items()
    )
    arrays = [operand for operand in operands if not isinstance(operand, Spec)]
    on_gpu = request.options.device == "cuda" or any(map(is_device_array, arrays))
    library = library_of(arrays, None, request.options.device) if arrays else HOST
    operands = [x if isinstance(x, Spec) else library.convert(x) for x in operands]
    copies = {}
    for position in constants:
        if position not in range(len(operands)) or isinstance(operands[position], Spec):
            raise ValueError(
                f"constants must be positions of operands that are arrays: {position!r}"
            )
        operands[position] = copies[position] = library.copy(operands[position])
    layouts = [x.layout() if isinstance(x, Spec) else library.layout(x) for x in operands]
    return Plan(request, layouts, copies, on_gpu)


def _router(request: Request, on_gpu: bool) -> Router:
    if not on_gpu:
        return HostRouter(request.options)
    from tensoralg.engines.cuda.devices import current_hardware
    from tensoralg.engines.cuda.router import DeviceRouter

    return DeviceRouter(request.options, current_hardware())
