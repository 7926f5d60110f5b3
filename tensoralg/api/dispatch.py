"""The path of every public call: build a key, look up the bound call, run it."""

from collections.abc import Hashable, Sequence
from typing import Any

from tensoralg import settings
from tensoralg.api.binding import bind
from tensoralg.api.operands import has_own_dispatch, library_of
from tensoralg.api.transfers import run_converted
from tensoralg.arrays.protocols import Array, Runner
from tensoralg.caching import BoundedCache, global_cache, memoize
from tensoralg.planning.requests import Request

# A function that makes a request, followed by its hashable arguments. It is called with the
# options in scope and then those arguments, and only when the call has not been seen before.
Recipe = tuple[Any, ...]

_runners: BoundedCache[Runner] = global_cache(4096)
_scoped = settings.scoped.get


def dispatch(
    recipe: Recipe,
    operands: Sequence[Any],
    out: Any = None,
    scalars: tuple[Any, ...] = (),
    runners: BoundedCache[Runner] = _runners,
) -> Any:
    """Run a call, or return NotImplemented if an operand has its own ``__array_function__``."""
    try:
        runner = runners[_key(recipe, operands, out)]
    except (KeyError, AttributeError, TypeError):
        pass
    else:
        return runner(operands, out, scalars)
    if any(map(has_own_dispatch, (*operands, out))):
        return NotImplemented
    request = _request(recipe, settings.current())
    library = library_of(operands, out, request.options.device)

    def run(arrays: Sequence[Array], target: Array | None) -> Array:
        key = _key(recipe, arrays, target)
        runner = runners.get(key)
        if runner is None:
            layout = None if target is None else library.layout(target)
            runner = bind(request, library, [library.layout(array) for array in arrays], layout)
            runners.store(key, runner)
        return runner(arrays, target, scalars)

    return run_converted(run, library, operands, out)


def _key(recipe: Recipe, operands: Sequence[Any], out: Any) -> Hashable:
    """Keys are only stored for converted arrays, so any other type of operand misses."""
    key: tuple[Any, ...] = (recipe, _scoped())
    if len(operands) < 8:
        for array in operands:
            key += (type(array), array.shape, array.strides, array.dtype)
    else:
        key += tuple([(type(x), x.shape, x.strides, x.dtype) for x in operands])
    return key if out is None else (key, type(out), out.shape, out.strides, out.dtype)


@memoize(1024)
def _request(recipe: Recipe, options: settings.Options) -> Request:
    return recipe[0](options, *recipe[1:])
