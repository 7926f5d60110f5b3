"""Reading and checking ``optimize=``."""

import math
import numbers
import operator
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any

# These names ask for a quality, so the built-in search serves them: it is never worse than a
# greedy search, and never stalls as an exhaustive one does.
_USUAL = frozenset({"auto", "greedy", "eager", "opportunistic", "branch-1", "branch-2"})
_THOROUGH = frozenset(
    {"optimal", "optimal-outer", "dp", "dynamic-programming", "branch-all", "auto-hq"}
)


@dataclass(frozen=True)
class Strategy:
    """How to find a path. At most one of `thorough`, `steps` and `optimizer` is set."""

    thorough: bool = False
    # An explicit path, by position as in numpy.einsum_path.
    steps: tuple[tuple[int, ...], ...] | None = None
    # Another library's search: its name there, or a callable with opt_einsum's signature.
    optimizer: str | Callable[..., Any] | None = None
    # The most elements that an intermediate should have.
    size_cap: int | None = None
    # Whether to try one path and one layout for each step, as for a plan that may serve few calls.
    is_hasty: bool = False


_DEFAULT = Strategy()


def read_strategy(optimize: object) -> Strategy:
    """The checked form of ``optimize=``.

    >>> read_strategy(False) == read_strategy("greedy") == Strategy()
    True
    >>> read_strategy(("optimal", 1e6)).size_cap
    1000000
    """
    if optimize is None or optimize is True or optimize is False:
        return _DEFAULT
    if isinstance(optimize, Strategy):
        return optimize
    if isinstance(optimize, str):
        return _named(optimize, None)
    if isinstance(optimize, list | tuple):
        return _listed(optimize)
    if hasattr(optimize, "get_path"):  # a finished cotengra ContractionTree
        return _explicit(optimize.get_path())
    if callable(optimize) and not isinstance(optimize, type):
        return Strategy(
            optimizer=optimize if isinstance(optimize, Hashable) else _ByIdentity(optimize)
        )
    raise _not_understood(optimize)


class _ByIdentity:
    """Lets an unhashable optimizer be part of a cache key."""

    def __init__(self, optimizer: Callable[..., Any]) -> None:
        self._optimizer = optimizer

    def __call__(self, *arguments: Any) -> Any:
        return self._optimizer(*arguments)

    def __hash__(self) -> int:
        return id(self._optimizer)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _ByIdentity) and other._optimizer is self._optimizer


def _listed(items: Sequence[Any]) -> Strategy:
    if not items:
        raise _not_understood(items)
    if not isinstance(items[0], str):
        return _explicit(items)
    if items[0] == "einsum_path":
        return _explicit(items[1:])
    if len(items) != 2 or not isinstance(items[1], numbers.Real):
        raise _not_understood(items)
    cap: Any = items[1]
    # opt_einsum spells "no limit" as -1.
    return _named(items[0], None if cap < 0 or cap == math.inf else max(int(cap), 1))


def _explicit(steps: Sequence[Any]) -> Strategy:
    try:
        checked = tuple(tuple(map(operator.index, step)) for step in steps)
    except TypeError:
        raise TypeError("each step of a path must be a tuple of operand positions") from None
    if () in checked:
        raise ValueError(f"step {checked.index(())} of the path names no operand")
    return Strategy(steps=checked)


def _named(name: str, size_cap: int | None) -> Strategy:
    if name in _USUAL or name in _THOROUGH:
        return Strategy(thorough=name in _THOROUGH, size_cap=size_cap)
    from tensoralg.planning.paths.libraries import named_optimizer

    named_optimizer(name)
    return Strategy(optimizer=name, size_cap=size_cap)


def _not_understood(optimize: object) -> TypeError:
    return TypeError(
        "optimize must be a bool, a name, (name, size cap), a path or a path optimizer, "
        f"not {optimize!r:.200}"
    )
