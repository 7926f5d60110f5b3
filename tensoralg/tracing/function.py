"""``jit``, and the call of a function that it has wrapped."""

import functools
import operator
import sys
import types
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tensoralg import settings
from tensoralg.api.tensor.wrapper import wrap
from tensoralg.arrays.host import has_whole_strides
from tensoralg.arrays.kinds import (
    Placeholder,
    Wrapper,
    is_plain,
    library_of,
    making_temporaries,
    type_name,
    unwrapped,
)
from tensoralg.arrays.protocols import Library
from tensoralg.caching import CALLS
from tensoralg.planning import dtypes
from tensoralg.planning.functions.reports import FunctionPlan
from tensoralg.planning.requests import Layout
from tensoralg.runtime.devices import device_of
from tensoralg.runtime.functions.families import BoundFunction, bind_function
from tensoralg.tracing.numbers import Number, UntracedCaseError, all_numbers
from tensoralg.tracing.recordings import RUN_TIME_TYPES, Recording
from tensoralg.tracing.trees import flattened, rebuilt

_Runner = Callable[[Sequence[Any], tuple[Any, ...]], Any]  # takes the arrays and the numbers

_RUN_PLAIN = object()  # a runner's answer to a call that its trace does not describe
_LAYOUT = ("shape", "strides", "dtype")
# For each type of array, what of it is in the key of a call. CuPy's joins when the first arrives.
_describers: dict[type, Callable[[Any], Any]] = {np.ndarray: operator.attrgetter(*_LAYOUT)}
_scoped, _recent = settings.scoped.get, CALLS.recent.get


def jit(function: Callable[..., Any] | None = None, /, **options: Any) -> Any:
    """Plan a function of NumPy code as one, and run it on NumPy or CuPy arrays.

    The result is the plain function's, dtypes included, up to rounding. Threads may share the
    jitted function, and it pickles wherever the plain one does. Its `plan(*arguments)` gives a
    report to print, with `flops` and `peak_bytes` as for a `Plan`.

    Its arguments are of three kinds:

    - Arrays or `Tensor`s, also in tuples, lists and dicts, are traced once for each family of
      shapes. If the function reads an extent, as with `len` or `.shape`, each value of that extent
      is traced and planned anew.
    - Floats and complex numbers come with each call. Arithmetic and NumPy's ufuncs work on them;
      comparisons and `math` do not. On a GPU, a call with new values is launched step by step.
    - Anything else must be hashable or a slice, and each value gets its own trace.

    Args:
        **options: Any of `options`. Under `memory_limit`, a contraction that does not fit is
            sliced. If the function's own arrays do not fit, the call raises `MemoryError`.

    Examples:
        >>> @jit
        ... def commutator(a, b):
        ...     return a @ b - np.einsum("ij,jk->ik", b, a)
        >>> commutator(np.array([[0, 1], [0, 0]]), np.array([[0, 0], [1, 0]]))
        array([[ 1,  0],
               [ 0, -1]])
    """
    settings.DEFAULTS.updated(options)  # raises for a bad one
    if function is None:
        return functools.partial(jit, **options)
    if not callable(function):
        raise TypeError(f"jit takes a function, not a {type(function).__name__}")
    return Jitted(function, options)


class Jitted:
    def __init__(self, function: Callable[..., Any], options: dict[str, Any]) -> None:
        functools.update_wrapper(self, function, updated=())
        self._function, self._options = function, options

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        return self if instance is None else types.MethodType(self, instance)

    def __reduce__(self) -> Any:
        """By name where it has taken the name of its function, which `pickle` then cannot find."""
        name = getattr(self, "__qualname__", "")
        found: Any = sys.modules.get(self.__module__)
        for part in name.split("."):
            found = getattr(found, part, None)
        return name if found is self else (Jitted, (self._function, self._options))

    def __call__(self, /, *arguments: Any, **keywords: Any) -> Any:
        kinds = set(map(type, arguments))
        if keywords or len(kinds) != 1 or (describe := _describers.get(kinds.pop())) is None:
            return self._call(arguments, keywords)
        key: Any = (self, _scoped(), *map(describe, arguments))  # there are only arrays
        if (entry := _recent(key)) is not None:
            CALLS.hits += 1
            if (result := entry[0](arguments, ())) is not _RUN_PLAIN:
                return result
        return self._call(arguments, keywords, key)

    def _call(self, arguments: Any, keywords: dict[str, Any], key: Any = None) -> Any:
        leaves: list[Any] = []
        structure = flattened((arguments, keywords), leaves)
        described, arrays, numbers = _sorted_out(leaves)
        key = key or (self, _scoped(), structure, *described)
        try:
            run = CALLS.get(key)
        except TypeError:
            run = None
        if run is None:
            if any(isinstance(x, Wrapper) or type(x) is np.memmap for x in leaves):
                return self._on_plain_arrays(structure, leaves)
            if not _can_trace(leaves, arrays):
                return self._function(*arguments, **keywords)
            bound, library = self._bound(structure, leaves, arrays)
            nbytes = bound.nbytes + 300 * len(leaves)
            run = CALLS.store(key, _runner(bound, library, arrays), nbytes)
        result = run(arrays, tuple(numbers))
        if result is not _RUN_PLAIN:
            return result
        with settings.options(**self._options):
            return self._function(*arguments, **keywords)

    def plan(self, /, *arguments: Any, **keywords: Any) -> FunctionPlan:
        """What a call with these arguments runs. Print it, or read `flops` and `peak_bytes`."""
        leaves: list[Any] = []
        structure = flattened((arguments, keywords), leaves)
        leaves = list(map(_plain, leaves))
        arrays = _sorted_out(leaves)[1]
        if not _can_trace(leaves, arrays):
            raise TypeError("only a call with arrays of numbers has a plan")
        return self._bound(structure, leaves, arrays)[0].plan(getattr(self, "__name__", "function"))

    def _on_plain_arrays(self, structure: Any, leaves: Sequence[Any]) -> Any:
        arguments, keywords = rebuilt(structure, map(_plain, leaves))
        result = self(*arguments, **keywords)
        if not any(isinstance(leaf, Wrapper) for leaf in leaves):
            return result
        results: list[Any] = []
        return rebuilt(flattened(result, results), map(wrap, results))

    def _bound(
        self, structure: Any, leaves: Sequence[Any], arrays: Sequence[Any]
    ) -> tuple[BoundFunction, Library]:
        library, options = library_of(arrays, None, None), settings.current().updated(self._options)
        device = device_of(library, arrays[0])
        others = [
            None
            if is_plain(type(x))
            else type(x)
            if isinstance(x, RUN_TIME_TYPES)
            else (type(x), x)
            for x in leaves
        ]

        def trace(layouts: Sequence[Layout]) -> Recording:
            return Recording(self._function, structure, leaves, layouts, options)

        name: Any = (self, structure, *others)
        layouts = list(map(library.layout, arrays))
        with device.active():
            return bind_function(name, trace, layouts, device, library, options), library


def _sorted_out(leaves: Sequence[Any]) -> tuple[list[Any], list[Any], list[Any]]:
    """What of each leaf is in the key of a call, the arrays, and the run-time numbers."""
    described, arrays, numbers = list[Any](), [], []
    for leaf in leaves:
        kind = type(leaf)
        if kind not in _describers and is_plain(kind) and not isinstance(leaf, Placeholder):
            _describers[kind] = operator.attrgetter(*_LAYOUT, "data.device_id")
        if kind in _describers:
            arrays.append(leaf)
            described.append(_describers[kind](leaf))
        elif isinstance(leaf, RUN_TIME_TYPES):
            numbers.append(leaf)
            described.append(kind)
        else:
            described.append((kind, leaf))
    return described, arrays, numbers


def _runner(bound: BoundFunction, library: Any, given: Sequence[Any]) -> _Runner:
    recording, run = bound.trace, bound.run
    formulas, results = recording.formulas, recording.results
    with making_temporaries(given):
        constants = list(map(library.convert, recording.constants))

    def call(arrays: Sequence[Any], numbers: tuple[Any, ...]) -> Any:
        if formulas:
            try:
                numbers = all_numbers(numbers, formulas)
            except UntracedCaseError:
                return _RUN_PLAIN
        return results(run([*arrays, *constants], numbers), numbers)

    updated = recording.written
    runner = _updating(call, updated, library, given) if updated else call
    return _on_their_gpu(runner, constants, library, given[0]) if library.on_gpu else runner


def _updating(run: _Runner, updated: list[int], library: Library, given: Sequence[Any]) -> _Runner:
    """Where an update would reach other elements too, the plain function has to run."""
    layouts = list(map(library.layout, given))
    if any(_may_overlap_itself(layouts[position]) for position in updated):
        return lambda arrays, numbers: _RUN_PLAIN
    tests = [
        (first, second, library.overlap_test(layouts[first], layouts[second]))
        for first in updated
        for second in range(len(given))
        if second != first
    ]

    def checking(arrays: Sequence[Any], numbers: tuple[Any, ...]) -> Any:
        if not library.on_gpu and not all(arrays[x].flags.writeable for x in updated):
            raise ValueError("the function updates an argument that is read-only")
        if any(overlaps(arrays[first], arrays[second]) for first, second, overlaps in tests):
            return _RUN_PLAIN
        return run(arrays, numbers)

    return checking


def _may_overlap_itself(layout: Layout) -> bool:
    """False if each axis steps over all the memory of the faster ones."""
    spanned = layout.dtype.itemsize
    for stride, extent in sorted(zip(map(abs, layout.strides), layout.shape)):
        if extent > 1 and stride < spanned:
            return True
        spanned += stride * (extent - 1)
    return False


def _on_their_gpu(run: _Runner, constants: list[Any], library: Any, first: Any) -> _Runner:
    device, index = device_of(library, first), library.device(first)
    if constants:
        with device.active():
            wait = device.pacer(library)
            for _ in range(2):  # until the constants have arrived, as any stream may read them
                wait()

    def placed(arrays: Sequence[Any], numbers: tuple[Any, ...]) -> Any:
        if library.current_device() != index:
            with device.active():
                return placed(arrays, numbers)
        if constants:
            library.keep_for_graph(constants)
        return run(arrays, numbers)

    return placed


def _plain(leaf: Any) -> Any:
    leaf = unwrapped(leaf)
    return np.asarray(leaf) if type(leaf) is np.memmap else leaf


def _can_trace(leaves: Sequence[Any], arrays: Sequence[Any]) -> bool:
    """False inside another trace, and for arrays that only NumPy can read. Raises for others."""
    if any(isinstance(leaf, Placeholder | Number) for leaf in leaves):
        return False
    for leaf in leaves:
        if is_plain(type(leaf)) or isinstance(leaf, (*RUN_TIME_TYPES, np.generic, type)):
            continue
        if hasattr(type(leaf), "__array__") or hasattr(type(leaf), "__dlpack__"):
            raise TypeError(f"jit takes NumPy and CuPy arrays, not a {type_name(leaf)}")
        if type(leaf).__module__.startswith("numpy.random"):
            raise TypeError(
                f"a {type_name(leaf)} would draw only once, when the function is traced: "
                "pass the random numbers as an array"
            )
        try:
            hash(leaf)
        except TypeError:
            raise TypeError(
                f"an argument of type {type_name(leaf)} selects a trace, so it must be hashable; "
                "pass arrays in a tuple, list or dict"
            ) from None
    return bool(arrays) and all(
        dtypes.is_number(x.dtype) and (type(x) is not np.ndarray or has_whole_strides(x))
        for x in arrays
    )
