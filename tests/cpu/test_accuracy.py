import numpy as np
import pytest

import tensoralg as ta

FUNCTIONS = ["exp", "log", "sin", "cos", "tan", "sinh", "cosh", "tanh"]
FUNCTIONS += ["asin", "acos", "atan", "asinh", "acosh", "atanh"]


def awkward_numbers(dtype):
    info, generator = np.finfo(dtype), np.random.default_rng(0)
    sizes = np.concatenate(
        [
            2 ** generator.uniform(info.minexp - info.nmant, info.maxexp - 1e-3, 3000),
            generator.uniform(0, 2, 3000),
            generator.uniform(0, 1.1 * np.log(info.max), 3000),
            np.arange(1, 1000) ** 2 * np.pi / 2,
            1 + info.eps * np.arange(-9, 10),
            [0, np.inf, np.nan, info.max, info.tiny, info.smallest_subnormal],
        ]
    ).astype(dtype)
    return np.concatenate([sizes, -sizes])


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("name", FUNCTIONS)
def test_math_functions_are_within_four_units_in_the_last_place(name, dtype):
    x = awkward_numbers(dtype)
    with np.errstate(all="ignore"):
        wanted = getattr(np, name)(x.astype(np.longdouble)).astype(dtype)
    result = ta.elementwise("i->i", x, unary=name, engine="generated")
    is_finite = np.isfinite(wanted)
    np.testing.assert_array_equal(result[~is_finite], wanted[~is_finite])
    np.testing.assert_array_max_ulp(result[is_finite], wanted[is_finite], 4)
    assert np.array_equal(np.signbit(result[is_finite]), np.signbit(wanted[is_finite]))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_the_size_and_angle_of_complex_numbers(dtype):
    parts = awkward_numbers(dtype)
    parts = parts[abs(parts) < np.finfo(dtype).max / 2]
    z = (parts + 1j * np.random.default_rng(1).permutation(parts)).astype(np.result_type(dtype, 1j))
    size = ta.elementwise("i->i", z, unary="abs", engine="generated")
    np.testing.assert_array_max_ulp(size.real, abs(z), 4)
    angle = ta.elementwise("i->i", z, unary="log", engine="generated").imag
    np.testing.assert_allclose(
        angle, np.angle(z), rtol=4 * np.finfo(dtype).eps, atol=np.finfo(dtype).tiny
    )


@pytest.mark.parametrize(
    ("subscripts", "shape"),
    [
        ("ij->", (2**12, 2**11)),
        ("ij->j", (2**21, 4)),
        ("ij->j", (2**15, 256)),
        ("ij,ik->jk", (2**20, 8)),
    ],
)
def test_long_float32_sums_of_one_sign_stay_accurate(subscripts, shape):
    x = np.full(shape, 0.1, np.float32)
    count = subscripts.count(",") + 1
    result = ta.einsum(subscripts, *[x] * count)
    terms = x.size if result.ndim == 0 else shape[0]
    np.testing.assert_allclose(result, terms * float(x[0, 0]) ** count, rtol=6e-6)
