"""The way of every call: build a key, look up the bound call, run it.

A miss goes through `_runner` to `bind`. The rest of `dispatch` is shortcuts for the commonest
calls, and the way to other libraries' handlers.
"""

import itertools
import sys
from collections.abc import Callable, Hashable, Sequence
from typing import Any, Protocol

import numpy as np

from tensoralg import settings
from tensoralg.arrays.host import HOST, has_whole_strides
from tensoralg.arrays.kinds import (
    TORCH_MARK,
    gpu_library,
    has_own_dispatch,
    is_device_array,
    is_symmray_array,
    making_temporaries,
    refuse_opaque,
)
from tensoralg.arrays.protocols import Array, Library, Runner
from tensoralg.caching import CALLS, Cache, Probation
from tensoralg.planning.problems import view_layout
from tensoralg.planning.requests import Request
from tensoralg.planning.subscripts import check_operand_count
from tensoralg.runtime.binding import SMALL_BYTES, Bound, BoundMember, bind
from tensoralg.runtime.small_calls import Chooser, chooser_for, refuse
from tensoralg.runtime.transfers import library_for, run_converted


class Arguments(Protocol):
    """What a caller passed beside the arrays. It is quick to make and hash, and is read once."""

    def request(self, scoped: settings.Options) -> Any:
        """A `Request`, or for other work than a contraction, a value with `options` and `bind`."""


class Fixed:
    """Arguments for a request that is already made, whatever options are in scope."""

    def __init__(self, request: Request, keeps_calls: bool = False) -> None:
        """Calls that it keeps stay bound when the shared cache drops them."""
        self._request = request
        self.calls: Cache[Bound] | None = Cache(CALLS.limit) if keeps_calls else None

    def request(self, scoped: settings.Options) -> Request:
        return self._request


Scalars = tuple[Any, ...]
Handler = Callable[[Any, Sequence[Any], Any, Scalars], Any]  # takes what `dispatch` does

_scoped, _recent = settings.scoped.get, CALLS.recent.get
# The arrays that bound calls take as they are. CuPy's join when the first one arrives.
_native: dict[type, Library] = {np.ndarray: HOST}
_registered: list[tuple[Callable[[Any], bool], Callable[[], Handler]]] = []
_new_calls: Probation[Bound] = Probation()
_tracers: list[Handler] = []
# For `linalg`: runs a call on one array that speaks DLPack, and answers in kind.
borrowers: list[Callable[[Arguments, Any], list[Any]]] = []
# For `api`: factorizes the product of operands, some of which are block tensors.
block_splitters: list[Callable[..., list[Any]]] = []
# A small call's runner is found almost as soon without its shapes, and storing them takes longer.
_is_time_to_store = itertools.cycle([True] + [False] * 22).__next__


def register(is_own: Callable[[Any], bool], load: Callable[[], Handler]) -> None:
    """Calls with such an operand go to the handler that `load` gives. The first one wins."""
    _registered.append((is_own, load))


def register_tracer(tracer: Handler) -> None:
    """It sees each call with a PyTorch tensor first, and returns None unless that is traced."""
    _tracers.append(tracer)


def dispatch(
    arguments: Arguments, operands: Sequence[Any], out: Any = None, scalars: Scalars = ()
) -> Any:
    """Run a call, or return NotImplemented if an operand has its own ``__array_function__``."""
    if operands and (kind := type(operands[0])) in _native and type(operands[-1]) is kind:
        try:
            if out is None and len(operands) == 2:  # `_key`, written out for the commonest call
                a, b = operands
                key: Any = (
                    arguments, _scoped(),
                    kind, a.shape, a.strides, a.dtype,
                    kind, b.shape, b.strides, b.dtype,
                )  # fmt: skip
            else:
                key = _key(arguments, operands, out)
            entry = _recent(key)
        except (AttributeError, TypeError):
            pass
        else:
            if entry is not None:
                CALLS.hits += 1
                return entry[0](operands, out, scalars)
            if out is None and len(operands) == 2 and kind is np.ndarray:
                form: Any = (arguments, key[1], a.ndim, key[5], b.ndim, key[9])
                runner = (_recent(form) or _stored_chooser(form))[0](a, b)
                if runner is not None:  # what `bind` would find, in a fifth of the time
                    if _is_time_to_store():
                        CALLS.store(key, runner, 3 * SMALL_BYTES)
                    return runner(operands, None, scalars)
            if _are_ready(kind, operands, out):
                return _runner(key, arguments, _native[kind], operands, out)(operands, out, scalars)
    # torch.compile traces this, so it comes before any look at a cache or at sys.modules.
    if operands and (hasattr(operands[0], TORCH_MARK) or hasattr(operands[-1], TORCH_MARK)):
        traced = _tracers[0](arguments, operands, out, scalars)
        if traced is not None:
            return traced
    types = (type(out), *map(type, operands))
    handler = CALLS.get(types) or CALLS.store(types, _handler(operands, out), 200 + 8 * len(types))
    try:
        return handler(arguments, operands, out, scalars)
    except TypeError:
        if (usable := hashable(arguments)) is arguments:
            raise
    return handler(usable, operands, out, scalars)


def kept_call(arguments: Arguments, operands: Sequence[Any], out: Any) -> tuple[Runner, int] | None:
    """The runner that `dispatch` keeps for this call, and its bytes, for a caller's shorter key."""
    return _recent(_key(arguments, operands, out))


def _stored_chooser(form: Any) -> tuple[Chooser]:
    request = request_of(form[0])
    chooser = chooser_for(request, False, True, *form[2:]) if request.expects is None else refuse
    return (CALLS.store(form, chooser, SMALL_BYTES),)


def request_of(arguments: Arguments) -> Request:
    key: Any = (arguments, _scoped())
    request = CALLS.get(key)
    if request is None:
        request = arguments.request(settings.current())
        count = len(request.subscripts.inputs) if type(request) is Request else 1
        CALLS.store(key, request, 1000 + 200 * count)
    return request


def hashable(arguments: Arguments) -> Arguments:
    """For keywords such as lists: reading them names the bad one, or gives values fit for a key."""
    try:
        hash(arguments)
    except TypeError:
        return arguments.request(settings.current())
    return arguments


def stored(key: Hashable, arguments: Arguments, make: Callable[[], Bound]) -> Runner:
    """The bound call under a key, made and stored first if there is none."""
    runner = CALLS.get(key)
    if runner is not None:
        return runner
    own = arguments.calls if type(arguments) is Fixed else None
    bound = (own and own.get(key)) or _new_calls.take(key, None)
    if bound is None:
        bound = make()
        if type(bound) is BoundMember and _new_calls.holds_back(key, bound):
            return bound.run
    if own is not None and key not in own.recent:
        own.store(key, bound, bound.nbytes)
    return CALLS.store(key, bound.run, bound.nbytes)


def _runner(
    key: Hashable, arguments: Arguments, library: Library, arrays: Sequence[Array], out: Array
) -> Runner:
    def make() -> Bound:
        layout = None if out is None else library.layout(out)
        request: Any = request_of(arguments)
        bind_call = bind if type(request) is Request else type(request).bind
        return bind_call(request, library, [*map(library.layout, arrays)], layout)

    return stored(key, arguments, make)


def _are_ready(kind: Any, operands: Sequence[Any], out: Any) -> bool:
    """Whether all arrays are of this type, and need no conversion."""
    for array in operands if out is None else (*operands, out):
        if type(array) is not kind or (kind is np.ndarray and not has_whole_strides(array)):
            return False
    return True


def _key(arguments: Arguments, operands: Sequence[Any], out: Any) -> Hashable:
    """Keys are only stored for converted arrays, so any other type of operand misses."""
    key: tuple[Any, ...] = (arguments, _scoped())
    if len(operands) < 8:
        for array in operands:
            key += (type(array), array.shape, array.strides, array.dtype)
    else:
        check_operand_count(len(operands))
        key += tuple([(type(x), x.shape, x.strides, x.dtype) for x in operands])
    return key if out is None else (key, type(out), out.shape, out.strides, out.dtype)


def _handler(operands: Sequence[Any], out: Any) -> Handler:
    check_operand_count(len(operands))
    values = list({type(value): value for value in (*operands, out)}.values())
    self_dispatching = list(filter(has_own_dispatch, values))
    if not self_dispatching and not any(map(is_symmray_array, values)):
        for position, operand in enumerate(operands):
            refuse_opaque(f"operand {position}", operand)
    for is_own, load in _registered:
        if any(map(is_own, self_dispatching or values)):
            return load()
    if self_dispatching:
        return lambda *call: NotImplemented
    if any(map(is_device_array, values)):
        if "cupy" in sys.modules:
            _native[sys.modules["cupy"].ndarray] = gpu_library()
    elif out is None or type(out) is np.ndarray:
        return _call_on_host
    return _call_converted


def _call_on_host(arguments: Arguments, operands: Sequence[Any], out: Any, scalars: Scalars) -> Any:
    """A short cut for scalars, lists and subclasses of ndarray."""
    arrays = [*map(np.asarray, operands)]
    entry = _recent(_key(arguments, arrays, out))
    if entry is None:
        return _call_converted(arguments, arrays, out, scalars)
    CALLS.hits += 1
    return entry[0](arrays, out, scalars)


def _call_converted(
    arguments: Arguments, operands: Sequence[Any], out: Any, scalars: Scalars
) -> Any:
    request = request_of(arguments)
    library = library_for(request.options, operands, out)

    def run(arrays: Sequence[Array], target: Array | None) -> Array:
        key = _key(arguments, arrays, target)
        return _runner(key, arguments, library, arrays, target)(arrays, target, scalars)

    if out is None and _is_view_of_packed(request, operands):
        return run(operands, None)
    with making_temporaries((*operands, out)):
        return run_converted(run, library, operands, out)


def _is_view_of_packed(request: Request, operands: Sequence[Any]) -> bool:
    """Such an operand is usually copied, but a view has to be of the caller's memory."""
    if len(operands) != 1 or type(operands[0]) is not np.ndarray or has_whole_strides(operands[0]):
        return False
    return type(request) is Request and view_layout(request, [HOST.layout(operands[0])]) is not None
