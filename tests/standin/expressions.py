"""Evaluates the loop description's values with C's semantics, for many threads at once.

A value is a NumPy scalar, or an array that broadcasts to (blocks, threads). A vector is a tuple.
"""

import operator

import numpy as np


def evaluate(value, names):
    operation, arguments = value.operation, value.arguments
    if operation == "name":
        return names[arguments[0]]
    if operation == "constant":
        return _constant(arguments[0], value.type.name)
    if operation in _OPERATIONS:
        return _OPERATIONS[operation](*[evaluate(x, names) for x in arguments])
    if operation == "call":
        function = _FUNCTIONS.get(arguments[0]) or getattr(np, arguments[0])
        return function(*[evaluate(x, names) for x in arguments[1:]])
    source = evaluate(arguments[0], names)
    if operation == "lane":
        return source[arguments[1]]
    if operation == "bitcast":
        return source.view(value.type.name)
    return _cast(source, np.dtype(value.type.name))


def _constant(number, name):
    kind = getattr(np, name)
    try:
        return kind(number)
    except OverflowError:
        return np.uint64(number % 2**64).astype(kind)


def _cast(source, dtype):
    if source.dtype.kind != "f" or dtype.kind not in "iu":
        return source.astype(dtype)
    limits = np.iinfo(dtype)  # a GPU saturates
    low = np.where(source <= limits.min, dtype.type(limits.min), source.astype(dtype))
    return np.where(source >= limits.max, dtype.type(limits.max), low)


def _divide(left, right):
    if left.dtype.kind == "f":
        return left / right
    return left // right if left.dtype.kind == "u" else (left - np.fmod(left, right)) // right


def _fused_multiply_add(a, b, c):
    if a.dtype == np.float32:
        return (a.astype(np.float64) * b + c).astype(np.float32)
    return a * b + c


def truncate_to_tf32(value):
    return (value.view(np.uint32) & np.uint32(0xFFFFE000)).view(np.float32)


def _round_to_tf32(value):
    largest = np.uint32(0x7F7FE000).view(np.float32)
    finite = np.fmin(np.fmax(value, -largest), largest)
    return truncate_to_tf32(finite.view(np.uint32) + np.uint32(0x1000))


_OPERATIONS = {
    **{
        name: getattr(operator, name)
        for name in ["add", "sub", "mul", "xor", "lt", "le", "eq", "ne", "neg"]
    },
    "div": _divide,
    "rem": np.fmod,
    "and": operator.and_,
    "or": operator.or_,
    "shl": np.left_shift,
    "shr": np.right_shift,
    "select": np.where,
    "pack": lambda *lanes: lanes,
}
_FUNCTIONS = {"fma": _fused_multiply_add, "round_to_tf32": _round_to_tf32}
