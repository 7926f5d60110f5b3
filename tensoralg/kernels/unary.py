"""The unary operators inside a kernel. ``planning/operators.py`` says which dtypes each takes."""

import math

from tensoralg.kernels.ir import Builder
from tensoralg.kernels.numbers import Number, binary, hold
from tensoralg.kernels.values import UINT64, Value, call, constant, select


def apply(kernel: Builder, name: str | None, value: Number) -> Number:
    if name is None:
        return value
    value = hold(kernel, value)
    if name == "square":
        return binary(kernel, "mul", value, value)
    if len(value) == 2:
        return _complex(kernel, name, *value)
    if name == "conj":
        return value
    if name == "relu":
        return binary(kernel, "max", value, (constant(0, value[0].type),))
    return (_real(kernel, name, value[0]) if value[0].type.is_float else _integer(name, value[0]),)


def _integer(name: str, x: Value) -> Value:
    negated = (0 - x.to(UINT64)).to(x.type)
    if name == "neg":
        return negated
    return select(x < 0, negated, x) if name == "abs" and x.type.is_signed else x


def _real(kernel: Builder, name: str, x: Value) -> Value:
    match name:
        case "neg":
            return -x
        case "abs":
            return call("fabs", x)
        case "reciprocal":
            return 1 / x
        case "sigmoid":
            return 1 / (1 + call("exp", -x))
        case "swish":
            return x * _real(kernel, "sigmoid", x)
        case "softplus":
            return binary(kernel, "logaddexp", (x,), (constant(0, x.type),))[0]
        case "mish":
            return x * call("tanh", _real(kernel, "softplus", x))
        case "softsign":
            return x / (1 + call("fabs", x))
    return call(name, x)


def _complex(kernel: Builder, name: str, x: Value, y: Value) -> Number:
    if name == "conj":
        return (x, -y)
    if name == "neg":
        return (-x, -y)
    if name == "exp":
        size = kernel.let(call("exp", x), "size")
        return (size * call("cos", y), select(y.equals(0), y, size * call("sin", y)))
    size = kernel.let(call("hypot", x, y), "size")
    match name:
        case "abs":
            return (size, constant(0, x.type))
        case "log":
            return (call("log", size), call("atan2", y, x))
        case "reciprocal":
            infinite = size.equals(math.inf)
            return (select(infinite, 0.0, x / size / size), select(infinite, 0.0, -y / size / size))
        case "sqrt":
            # The larger part has no cancellation, and the smaller one follows from it.
            larger = kernel.let(call("sqrt", 0.5 * size + 0.5 * call("fabs", x)), "larger")
            height = kernel.let(call("fabs", y), "height")
            on_edge = size.equals(0) | height.equals(math.inf)
            smaller = kernel.let(select(on_edge, height, height / (2 * larger)))
            return (
                select(x < 0, smaller, larger),
                call("copysign", select(x < 0, larger, smaller), y),
            )
    raise ValueError(f"{name} is not defined for complex numbers")
