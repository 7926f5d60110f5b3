"""The path of every call of a primitive, from its arguments to `dispatch`."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tensoralg import settings
from tensoralg.api.primitives.factors import NUMBER_TYPES, Scales, kind_of, read_number
from tensoralg.api.primitives.requests import PrimitiveArguments
from tensoralg.arrays.kinds import (
    Wrapper,
    is_device_array,
    refuse_unreadable,
    split_call,
    unwrapped,
)
from tensoralg.caching import CALLS
from tensoralg.planning.promotion import ABSENT, Kind
from tensoralg.planning.subscripts import MAX_OPERANDS
from tensoralg.runtime.dispatch import dispatch, kept_call
from tensoralg.runtime.semirings import dispatch_semiring, kept_semiring_call

_ONE, _ZERO = 1, 0  # the defaults of alpha and beta; a test for these objects is only a shortcut
_NO_FACTORS = (ABSENT, ABSENT)
_quickly = tuple.__new__
_LISTS = frozenset({list, tuple})
_FEW_OPERANDS = 8
_KEPT_CALLS: dict[Any, Any] = {dispatch: kept_call, dispatch_semiring: kept_semiring_call}
_scoped, _recent = settings.scoped.get, CALLS.recent.get


def split(arguments: tuple[Any, ...]) -> tuple[Any, Sequence[Any]]:
    if (
        1 < len(arguments) <= MAX_OPERANDS
        and type(arguments[0]) is str
        and type(arguments[1]) not in _LISTS
    ):
        return arguments[0], arguments[1:]
    return split_call(arguments)


def run(
    execute: Callable[..., Any],
    form: tuple[Any, ...],
    unary: Any,
    options: dict[str, Any],
    operands: Sequence[Any],
    out: Any,
    alpha: Any,
    beta: Any,
    scales: Scales = ((), ()),
) -> Any:
    """`form` holds the first fields of `PrimitiveArguments`, and `execute` is like `dispatch`."""
    kinds: tuple[Kind, ...] = _NO_FACTORS
    factors = (alpha, beta, *scales[1])
    if alpha is not _ONE or beta is not _ZERO or scales[1]:
        if type(alpha) not in NUMBER_TYPES or type(beta) not in NUMBER_TYPES:
            alpha, beta = read_number("alpha", alpha), read_number("beta", beta)
        kinds = (kind_of(alpha, 1), ABSENT if (kind := kind_of(beta, 0))[1] else kind)
        factors = (alpha, 0 if kind[1] else beta, *scales[1])
        for factor in (alpha, *scales[1]):
            if type(factor) in NUMBER_TYPES and not factor:
                options = _reading_every_operand(options, operands)
                break
    if type(unary) is list:
        unary = tuple(unary)
    key: Any = None
    if (
        0 < len(operands) <= _FEW_OPERANDS
        and type(operands[0]) is np.ndarray
        and execute in _KEPT_CALLS
    ):
        # A tiny call would spend most of its time on the keys of the layers below.
        try:
            key = (form, unary, kinds, scales[0], _scoped(), out is None, *options.items())
            for x in operands if out is None else (*operands, out):
                key += (type(x), x.shape, x.strides, x.dtype)
            entry = _recent(key)
        except (AttributeError, TypeError):
            key = None
        else:
            if entry is not None:
                CALLS.hits += 1
                return entry[0](operands, out, factors)
    try:
        out_dtype = None if out is None else out.dtype
        rest = (unary, tuple(options.items()), kinds + scales[0], out_dtype)
        read = _quickly(PrimitiveArguments, (*form, *rest, tuple([x.dtype for x in operands])))
    except AttributeError:
        pass
    else:
        result = execute(read, operands, out, factors)
        if result is not NotImplemented:
            if key is not None and (entry := _KEPT_CALLS[execute](read, operands, out)):
                CALLS.store(key, *entry)
            return result

    arrays = [_plain(f"operand {position}", x) for position, x in enumerate(operands)]
    if out is not None and not hasattr(out, "dtype"):
        raise TypeError(f"out must be an array, not {type(out).__name__}")
    target = None if out is None else _plain("out", out)
    result = run(execute, form, unary, options, arrays, target, alpha, beta, scales)
    if out is not None:
        return out
    return next((type(x).wrap(result) for x in operands if isinstance(x, Wrapper)), result)


def _reading_every_operand(options: dict[str, Any], operands: Sequence[Any]) -> dict[str, Any]:
    """cuBLAS and cuTENSOR skip an operand whose factor is 0, and so would lose its NaNs."""
    chosen = settings.current().updated(options)
    if chosen.engine != "auto":
        return options
    if chosen.device == "cuda" or any(is_device_array(unwrapped(x)) for x in operands):
        return {**options, "engine": "generated"}
    return {**options, "device": None} if chosen.device == "auto" else options


def _plain(name: str, value: Any) -> Any:
    value = unwrapped(value)
    refuse_unreadable(name, value)
    if hasattr(value, "dtype"):
        return value
    array = np.asarray(value)
    return array if array.dtype.hasobject else array[()]  # a scalar goes with any device
