"""The operators of a step: the kinds of number that each takes, and their identities."""

import math

import numpy as np

# These map integers to integers. The others need floating-point numbers.
EXACT = frozenset({"conj", "neg", "abs", "square", "relu", "ceil", "floor"})

COMPLEX = frozenset({"conj", "neg", "abs", "square", "reciprocal", "sqrt", "exp", "log"})

UNARY = (
    EXACT
    | COMPLEX
    | {"sin", "cos", "tan", "sinh", "cosh", "tanh"}
    | {"asin", "acos", "atan", "asinh", "acosh", "atanh"}
    | {"sigmoid", "swish", "mish", "softplus", "softsign"}
)

# On real numbers, these give no negative value.
NON_NEGATIVE = frozenset({"abs", "square", "relu", "sqrt", "exp", "cosh", "sigmoid", "softplus"})


def on_integer(name: str | None, x: float) -> float:
    """The value of an operator in EXACT, before any wrapping."""
    return {"neg": -x, "abs": abs(x), "square": x * x, "relu": max(x, 0)}.get(name or "", x)


def identity(operation: str, dtype: np.dtype) -> float:
    """The number that leaves every other unchanged under a binary operation."""
    if operation in ("add", "mul"):
        return int(operation == "mul")
    if dtype.kind in "iu":
        return np.iinfo(dtype).max if operation == "min" else np.iinfo(dtype).min
    if dtype.kind == "b":
        return operation == "min"
    return math.inf if operation == "min" else -math.inf
