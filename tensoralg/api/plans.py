"""``plan``: do the checking and the search once, and call the result often."""

import math
import operator
import os
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any, cast

import numpy as np
from numpy.typing import DTypeLike

from tensoralg import disk_cache, settings
from tensoralg.api.einsum import EinsumArguments
from tensoralg.api.primitives import planned
from tensoralg.arrays.kinds import (
    is_device_array,
    is_tensor,
    library_of,
    numpy_dtype,
    refuse_unreadable,
    split_call,
    unwrapped,
)
from tensoralg.arrays.protocols import Array, DeviceLibrary, Library
from tensoralg.planning import plan_files, reports
from tensoralg.planning.constants import Folding, fold
from tensoralg.planning.paths.network import numbered, positional
from tensoralg.planning.plan_files import PlanRecord
from tensoralg.planning.problems import build_problem
from tensoralg.planning.requests import Layout
from tensoralg.planning.slices.schedules import Schedule
from tensoralg.runtime.dispatch import Fixed, dispatch
from tensoralg.runtime.plan_paths import decision_for, make_record

_ROWS_SHOWN = 100  # unless the plan is printed


@dataclass(frozen=True, init=False)
class Spec:
    """The shape and dtype of an operand that does not exist yet."""

    shape: tuple[int, ...]
    dtype: np.dtype

    def __init__(self, shape: int | Iterable[int], dtype: DTypeLike = "float64") -> None:
        extents = tuple(map(operator.index, shape if isinstance(shape, Iterable) else [shape]))
        if min(extents, default=0) < 0:
            raise ValueError(f"a shape cannot have a negative size: {extents}")
        if math.prod(filter(None, extents)) >= 2**63:
            raise ValueError("a shape must have fewer than 2**63 elements, as an array does")
        object.__setattr__(self, "shape", extents)
        object.__setattr__(self, "dtype", np.dtype(dtype))

    def layout(self) -> Layout:
        return Layout.dense(self.shape, self.dtype)


class Plan:
    """A planned einsum, from `plan` or `load_plan`.

    Printing it shows each step's route, flops, bytes and predicted time, the slices and the peak
    memory. These are for the GPU if an operand is there or `device` sends the call there, and
    otherwise for the CPU. A pickled plan includes its constants and leaves out its `client`.
    """

    def __init__(
        self, record: PlanRecord, constants: Sequence[Array], folded: Sequence[Array] = ()
    ) -> None:
        self._constants = dict(zip(record.constants, constants))
        self._folded = tuple(folded)
        self._bind(record)

    def _bind(self, record: PlanRecord) -> None:
        self._record = record
        self._whole = Fixed(record.request, keeps_calls=True)
        vars(self).pop("_schedule", None)
        layouts = record.layouts
        self._varying = [x for position, x in enumerate(layouts) if position not in self._constants]
        self._contraction = planned.PlannedContraction(record)
        request = self._contraction.request() if record.keywords else record.request
        self._called = request, list(layouts)
        self._keep_for_graph = _keeper(list(self._constants.values()))
        folding = _folding(record)
        if folding is None:
            return
        graph = folding.graph
        kept = [self._constants[value] for value in graph.outputs if value < len(layouts)]
        if not self._folded:
            given = map(self._constants.get, range(len(layouts)))
            self._folded = tuple(graph.evaluate(given, dispatch)[len(kept) :])
        self._fixed = (*kept, *self._folded)
        self._keep_for_graph = _keeper([*self._constants.values(), *self._folded])
        called = self._varying + list(map(_layout, self._fixed))
        expects = tuple([(layout.shape, layout.dtype) for layout in called])
        self._called = replace(folding.request, expects=expects), called
        self._rest = Fixed(self._called[0], keeps_calls=True)

    def __call__(self, *operands: Any, out: Any = None, alpha: Any = None, beta: Any = None) -> Any:
        """Run on the operands that are not constants.

        They are NumPy, CuPy or PyTorch arrays of the planned shapes and dtypes, in any strides.
        `alpha` and `beta` are as in `contract`, and replace the planned ones.
        """
        if self._record.keywords or alpha is not None or beta is not None:
            return self._contraction(self._with_constants(operands), out, alpha, beta)
        if self._constants:
            result = self._call_with_constants(operands, out)
        else:
            result = dispatch(self._whole, operands, out)
        if result is NotImplemented:
            for position, operand in enumerate(operands):
                refuse_unreadable(f"operand {position}", unwrapped(operand))
            raise TypeError(f"a plan takes plain arrays, but out is a {type(out).__name__}")
        return result

    def _call_with_constants(self, operands: Sequence[Any], out: Any) -> Any:
        given = self._with_constants(operands)
        # An `out` of another dtype may change the working dtype, and with it the folded values.
        if self._folded and (
            out is None
            or (hasattr(out, "dtype") and numpy_dtype(out.dtype) == self._called[0].dtype)
        ):
            return dispatch(self._rest, (*operands, *self._fixed), out)
        return dispatch(self._whole, given, out)

    def _with_constants(self, operands: Sequence[Any]) -> list[Any]:
        if self._constants and len(operands) != len(self._varying):
            raise TypeError(
                f"the plan takes {len(self._varying)} operands beside its constants, "
                f"but got {len(operands)}"
            )
        if self._keep_for_graph is not None:
            self._keep_for_graph()
        given = list(operands)
        for position, constant in self._constants.items():
            given.insert(position, constant)
        return given

    @cached_property
    def _schedule(self) -> Schedule:
        return decision_for(*self._called, self._record.place == "cuda").schedule

    @property
    def path(self) -> list[tuple[int, ...]]:
        """The order of contraction, as from ``numpy.einsum_path`` but with no leading string."""
        steps, count = self._record.request.strategy.steps, len(self._record.layouts)
        if steps is not None:
            return list(steps)
        if self._schedule.path or count == 1:
            return positional(self._schedule.path, count)
        return [(0, 1)] * (count - 1)  # the result is empty

    @property
    def flops(self) -> int:
        """The real operations of one call: all slices, and no work on constants alone."""
        return self._schedule.flops

    @property
    def peak_bytes(self) -> int:
        """The memory for intermediates, beside the operands and the result."""
        return self._schedule.peak_bytes

    def tune(self) -> "Plan":
        """Set the option `tune` for later calls. Printing still shows the predicted routes."""
        self._bind(self._record.with_options(tune=True))
        return self

    def save(self, file: str | os.PathLike[str]) -> None:
        """Write the plan as JSON, replacing the file atomically.

        The file holds subscripts, shapes, dtypes, the path, options and `contract`'s keywords. It
        holds no array values, routes or `client`, so `load_plan` reads it on any machine.
        """
        target = Path(file).resolve()
        if not target.parent.is_dir():
            raise FileNotFoundError(f"cannot save the plan: there is no folder {target.parent}")
        if target.exists() and not target.is_file():
            raise OSError(f"cannot save the plan: {target} is not a regular file")
        disk_cache.replace_file(target, plan_files.to_json(self._record))

    def __reduce__(self) -> tuple[Any, ...]:
        record = self._record.with_options(client=None)
        return Plan, (record, list(self._constants.values()), self._folded)

    def __str__(self) -> str:
        return reports.as_text(self._summary(), reports.rows(self._schedule))

    def __repr__(self) -> str:
        return reports.as_text(*self._abridged())

    def _repr_html_(self) -> str:
        return reports.as_html(*self._abridged())

    def _abridged(self) -> tuple[list[str], list[reports.Row]]:
        lines = [x if len(x) < 1000 else f"{x[:500]} ... {x[-400:]}" for x in self._summary()]
        return lines, reports.abridged(reports.rows(self._schedule), _ROWS_SHOWN)

    def _summary(self) -> list[str]:
        first, second = reports.summary(self._schedule)
        if not self._folded:
            return [first, second]
        whole = build_problem(self._record.request, self._record.layouts, None)
        positions = ", ".join(map(str, self._constants))
        called = first.rpartition("  gives ")[0]
        return [
            reports.title(whole),
            f"constants {positions} are contracted beforehand, which leaves {called}",
            second,
        ]


def plan(
    *arguments: Any,
    constants: Iterable[int] = (),
    dtype: DTypeLike | None = None,
    order: str | None = "K",
    casting: str = "safe",
    optimize: Any = None,
    **options: Any,
) -> Plan:
    """Check an einsum and search for its path once, for these exact shapes.

    The options are those in force now. Planning for a GPU does not need one.

    Args:
        *arguments: As for `einsum`, and so are `dtype`, `order`, `casting` and `optimize`. A
            `Spec` can stand for an operand.
        constants: Positions of operands that the plan copies, and that calls leave out. They stay
            on their device and get no gradients. Where it makes calls faster, constants are
            contracted now and kept in the compute type. One such product may take `memory_limit`,
            or with no limit the larger of 1 GiB and the constants' size. A call whose `out` has
            another dtype than the result starts from the original constants.
        **options: Any of `options`, and `contract`'s `semiring`, `alpha`, `beta`, `unary`,
            `out_unary` and `post`. A plan with one of those six contracts no constants beforehand.

    Examples:
        >>> product = plan("ij,jk->ik", np.eye(2), Spec((2, 3)), constants=[0])
        >>> product(np.ones((2, 3))).shape, product.flops
        ((2, 3), 24)
    """
    given, operands = split_call(arguments)
    if keywords := planned.taken_from(options):
        if casting != "safe":
            raise TypeError(f"casting cannot be given with {keywords[0][0]}")
        casting = "unsafe"  # `contract` has rules of its own
    read = EinsumArguments(given, dtype, order, casting, optimize, tuple(options.items()))
    request = read.request(settings.current())
    copies = {}
    for position in constants:
        if position not in range(len(operands)) or isinstance(operands[position], Spec):
            raise ValueError(
                f"constants must be positions of operands that are arrays: {position!r}"
            )
        copies[operator.index(position)] = _copy(operands[operator.index(position)])
    layouts = [_layout(copies.get(position, x)) for position, x in enumerate(operands)]
    arrays = [operand for operand in operands if not isinstance(operand, Spec)]
    on_gpu = any(map(is_device_array, arrays))
    if on_gpu:
        library_of(arrays, None, request.options.device)  # refuses a mixture of devices
    on_gpu |= request.options.device == "cuda" and not arrays  # specs stand for arrays there
    record = replace(make_record(request, layouts, sorted(copies), on_gpu), keywords=keywords)
    return _checked(Plan(record, [copies[position] for position in record.constants]))


def load_plan(file: str | os.PathLike[str], constants: Iterable[Any] = (), **options: Any) -> Plan:
    """Read what `Plan.save` wrote, with no new search for a path.

    Args:
        constants: The constant arrays, in the order of their positions.
        **options: Replace the saved ones.

    Raises:
        ValueError: The file is not a whole plan, exceeds 64 MiB, has a format version above 2, or
            has an edited value. Spacing, key order and line endings may change. Constants of
            another number, shape or dtype raise this or `TypeError`.

    Examples:
        >>> import tempfile
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     plan("i,i", np.ones(3), Spec(3), constants=[0]).save(Path(folder, "dot.json"))
        ...     dot = load_plan(Path(folder, "dot.json"), constants=[np.arange(3.0)])
        >>> float(dot(np.ones(3)))
        3.0
    """
    with Path(file).open("rb") as stream:
        text = stream.read(plan_files.MOST_BYTES + 1)
    try:
        record = plan_files.from_json(text)
    except ValueError as error:
        raise ValueError(f"{os.fspath(file)} {error}") from None
    if hasattr(constants, "shape"):
        raise TypeError("constants must be a list of arrays, not one array")
    copies = list(map(_copy, constants))
    if len(copies) != len(record.constants):
        raise ValueError(
            f"{os.fspath(file)} needs an array in constants= for each of the operands "
            f"{list(record.constants)}, but got {len(copies)}"
        )
    layouts = list(record.layouts)
    for position, copy in zip(record.constants, copies):
        layouts[position] = _layout(copy)
    record.request.check_expected(layouts)
    record = replace(record, layouts=tuple(layouts))
    return _checked(Plan(record.with_options(**options), copies))


def _checked(made: Plan) -> Plan:
    """A step that no engine takes, or a limit that nothing fits, is reported before any call."""
    _ = made.flops
    return made


def _folding(record: PlanRecord) -> Folding | None:
    steps = record.request.strategy.steps
    if not record.constants or steps is None or record.keywords:
        return None
    path = numbered(steps, len(record.layouts))
    if any(len(group) != 2 for group in path):
        return None
    problem = build_problem(record.request, record.layouts, None)
    return fold(problem, tuple([(left, right) for left, right in path]), record.constants)


def _keeper(constants: Sequence[Array]) -> Callable[[], None] | None:
    """A graph that captures a call goes on reading the plan's constants when the plan is gone."""
    on_gpu = list(filter(is_device_array, constants))
    if not on_gpu:
        return None
    return partial(cast(DeviceLibrary, _library(on_gpu[0])).keep_for_graph, on_gpu)


def _library(value: Any) -> Library:
    return library_of([value], None, None)


def _layout(value: Any) -> Layout:
    """Datasets on disk and lazy arrays are not read for the sake of their layout."""
    if isinstance(value, Spec):
        return value.layout()
    is_in_memory = isinstance(value, np.ndarray) or is_tensor(value) or is_device_array(value)
    if not is_in_memory and isinstance(getattr(value, "dtype", None), np.dtype):
        return Spec(np.shape(value), value.dtype).layout()
    refuse_unreadable("an operand", unwrapped(value))
    return _library(value).layout(_library(value).convert(value))


def _copy(value: Any) -> Array:
    refuse_unreadable("a constant", unwrapped(value))
    library = _library(value)
    return library.copy(library.convert(value.detach() if is_tensor(value) else value))
