"""C's math functions on whole vectors, as range reductions and power series.

They are within a few units in the last place, and give C's results for infinities and NaN.
"""

import math
from collections.abc import Callable, Sequence
from fractions import Fraction

import numpy as np

from tensoralg.kernels.values import Type, Value, call, constant, select

_LN2 = Fraction("0.693147180559945309417232121458176568075500134360255254120680")
_HALF_PI = Fraction("1.570796326794896619231321691639751442098584699687552910487472")


def exp(x: Value, halvings: int = 0) -> Value:
    power, rest = _exp_parts(_clamp(x, _pick(x, 105, 747)))
    # Two factors, so that neither leaves the normal range before the result does.
    power = power - halvings
    return (rest + 1) * _two_to(power >> 1, x) * _two_to(power - (power >> 1), x)


def log(x: Value) -> Value:
    info = np.finfo(x.type.name)
    is_subnormal = x < float(info.tiny)
    bits = select(is_subnormal, x * 2.0**info.nmant, x).bits_as(_integer(x))
    # Counted from the square root of a half, the mantissa lies within that factor of 1.
    power = (bits - int(info.dtype.type(0.5**0.5).view(_integer(x).name))) >> info.nmant
    excess = (bits - (power << info.nmant)).bits_as(x.type) - 1
    exponent = power.to(Type("int32")).to(x.type)
    exponent = select(is_subnormal, exponent - info.nmant, exponent)
    ratio = excess / (excess + 2)
    square = ratio * ratio
    tail = square * _series(square, [2 / (2 * n + 3) for n in range(_pick(x, 4, 10))])
    high, low = _split(_LN2, x, 2)
    result = _fma(exponent, high, excess + _fma(ratio, tail - excess, exponent * low))
    special = select(x.equals(0), constant(-math.inf, x.type), select(x < 0, math.nan, x))
    return select((x > 0) & (x < math.inf), result, special)


def log1p(x: Value) -> Value:
    rounded = x + 1
    lost = (x - (rounded - 1)) / rounded
    return log(rounded) + select((rounded > 0) & (rounded < math.inf), lost, 0.0)


def tanh(x: Value) -> Value:
    power, rest = _exp_parts(2 * _clamp(call("fabs", x), 20))
    scale = _two_to(power, x)
    less_one = _fma(scale, rest, scale - 1)
    return call("copysign", less_one / (less_one + 2), x)


def cosh(x: Value) -> Value:
    half = exp(call("fabs", x), halvings=1)
    return half + 0.25 / half


def sinh(x: Value) -> Value:
    size = call("fabs", x)
    half = exp(size, halvings=1)
    near_zero = x * _series(x * x, [1 / math.factorial(2 * n + 1) for n in range(_pick(x, 6, 10))])
    return select(size < 1, near_zero, call("copysign", half - 0.25 / half, x))


def asinh(x: Value) -> Value:
    size, square = call("fabs", x), x * x
    excess = size + square / (1 + call("sqrt", square + 1))
    return call("copysign", _log_of_excess(size, excess), x)


def acosh(x: Value) -> Value:
    above = x - 1
    excess = above + call("sqrt", above * (x + 1))
    return select(x < 1, math.nan, _log_of_excess(x, excess))


def atanh(x: Value) -> Value:
    size = call("fabs", x)
    return call("copysign", 0.5 * log1p(2 * size / (1 - size)), x)


def atan2(y: Value, x: Value) -> Value:
    across, up = call("fabs", x), call("fabs", y)
    is_steep = up > across
    small, large = select(is_steep, across, up), select(is_steep, up, across)
    # Scaled so that their sum is finite. Two infinities point along the diagonal.
    scale = select(large > 1, constant(0.25, x.type), 1.0)
    small, large = small * scale, large * scale
    is_wide = (small > large * math.tan(math.pi / 8)) | small.equals(math.inf)
    ratio = select(is_wide, small - large, small) / select(is_wide, small + large, large)
    ratio = select(small.equals(large), 0.0, ratio)
    terms = [(-1) ** n / (2 * n + 1) for n in range(1, _pick(x, 9, 20))]
    square = ratio * ratio
    angle = _fma(ratio * square, _series(square, terms), ratio)
    angle = select(is_wide, angle + math.pi / 4, angle)
    angle = select(is_steep, math.pi / 2 - angle, angle)
    angle = select(x.bits_as(_integer(x)) < 0, math.pi - angle, angle)
    return call("copysign", angle, y)


def asin(x: Value) -> Value:
    is_large, angle = _arcsine_parts(x)
    return call("copysign", select(is_large, _fma(angle, -2, math.pi / 2), angle), x)


def acos(x: Value) -> Value:
    is_large, angle = _arcsine_parts(x)
    near_an_end = select(x < 0, _fma(angle, -2, math.pi), 2 * angle)
    return select(is_large, near_an_end, math.pi / 2 - call("copysign", angle, x))


def hypot(x: Value, y: Value) -> Value:
    across, up = call("fabs", x), call("fabs", y)
    factor = 2.0 ** _pick(x, 90, 600)
    is_huge, is_tiny = across + up > factor**0.5, across + up < factor**-0.5
    scale, back = (
        select(is_huge, first, select(is_tiny, constant(1 / first, x.type), 1.0))
        for first in (1 / factor, factor)
    )
    a, b = across * scale, up * scale
    size = call("sqrt", _fma(a, a, b * b)) * back
    return select(across.equals(math.inf) | up.equals(math.inf), math.inf, size)


def _circular(name: str) -> Callable[[Value], Value]:
    def function(x: Value) -> Value:
        quarters, turns = _nearest(x, 2 / math.pi)
        rest = x
        for part in _split(_HALF_PI, x, 3):
            rest = _fma(turns, -part, rest)
        square, count = rest * rest, _pick(x, 5, 9)
        odd = [(-1) ** n / math.factorial(2 * n + 1) for n in range(1, count)]
        sine = _fma(rest * square, _series(square, odd), rest)
        cosine = _series(square, [(-1) ** n / math.factorial(2 * n) for n in range(count + 1)])
        quarters = quarters + int(name == "cos")
        is_odd = (quarters & 1).differs(0)
        result = select(is_odd, cosine, sine)
        if name == "tan":
            result = result / select(is_odd, -sine, cosine)
        else:
            result = select((quarters & 2).differs(0), -result, result)
        if name != "cos":
            result = select(x.equals(0), x, result)
        # Beyond this, three parts of pi are too few.
        is_far = call("fabs", x) > _pick(x, 10**5, 10**9)
        return Value("library_if_any", x.type, (is_far, name, x, result))

    return function


def _log_of_excess(x: Value, excess: Value) -> Value:
    """``log(1 + excess)``, which is ``log(2 * x)`` wherever the excess may have overflowed."""
    is_large = x > 2.0**28
    doubling = select(is_large, constant(math.log(2), x.type), 0.0)
    return log1p(select(is_large, x - 1, excess)) + doubling


def _arcsine_parts(x: Value) -> tuple[Value, Value]:
    """Whether ``|x|`` is over a half, and ``asin(|x|)`` or else half of ``acos(|x|)``."""
    size = call("fabs", x)
    is_large = size > 0.5
    square = select(is_large, 0.5 - 0.5 * size, x * x)
    root = select(is_large, call("sqrt", square), size)
    terms = [math.comb(2 * n, n) / 4**n / (2 * n + 1) for n in range(1, _pick(x, 10, 23))]
    return is_large, _fma(root * square, _series(square, terms), root)


def _exp_parts(x: Value) -> tuple[Value, Value]:
    """`power` and `rest` such that ``exp(x) = 2**power * (1 + rest)``."""
    power, steps = _nearest(x, 1 / math.log(2))
    for part in _split(_LN2, x, 2):
        x = _fma(steps, -part, x)
    terms = [1 / math.factorial(n) for n in range(2, _pick(x, 8, 14))]
    return power, _fma(x * x, _series(x, terms), x)


def _nearest(x: Value, factor: float) -> tuple[Value, Value]:
    """``x * factor`` rounded, as an integer and as a float. Adding a large number does both."""
    large = constant(1.5 * 2.0 ** np.finfo(x.type.name).nmant, x.type)
    shifted = _fma(x, factor, large)
    return shifted.bits_as(_integer(x)) - large.bits_as(_integer(x)), shifted - large


def _two_to(power: Value, like: Value) -> Value:
    info = np.finfo(like.type.name)
    return ((power + (info.maxexp - 1)) << info.nmant).bits_as(like.type)


def _split(number: Fraction, like: Value, count: int) -> list[float]:
    """Floats of this type whose sum is as close as can be to an exact number."""
    parts: list[float] = []
    for _ in range(count):
        parts.append(float(np.dtype(like.type.name).type(number - sum(map(Fraction, parts)))))
    return parts


def _series(x: Value, coefficients: Sequence[float]) -> Value:
    if len(coefficients) > 5:  # two chains, which overlap in time
        square = x * x
        return _fma(_series(square, coefficients[1::2]), x, _series(square, coefficients[::2]))
    total = constant(coefficients[-1], x.type)
    for coefficient in reversed(coefficients[:-1]):
        total = _fma(total, x, coefficient)
    return total


def _clamp(x: Value, limit: int) -> Value:
    x = select(x > limit, limit, x)
    return select(x < -limit, -limit, x)


def _fma(a: Value, b: Value | float, c: Value | float) -> Value:
    return call("fma", a, b, c)


def _pick(like: Value, single: int, double: int) -> int:
    return single if like.type.bits == 32 else double


def _integer(like: Value) -> Type:
    return Type(f"int{like.type.bits}", like.type.lanes)


EXPANSIONS: dict[str, Callable[..., Value]] = {
    **{f.__name__: f for f in (exp, log, log1p, tanh, sinh, cosh, asinh, acosh, atanh)},
    **{name: _circular(name) for name in ("sin", "cos", "tan")},
    "atan2": atan2,
    "hypot": hypot,
    "atan": lambda x: atan2(x, constant(1, x.type)),
    "asin": asin,
    "acos": acos,
}
