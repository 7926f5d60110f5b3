"""The formula of the primitives in plain NumPy, with a bound on the rounding error."""

import functools
from dataclasses import dataclass

import numpy as np
import opt_einsum

BINARY = {"add": np.add, "mul": np.multiply, "max": np.maximum, "min": np.minimum}
SEMIRINGS = {
    "sum-product": (np.multiply, np.add),
    "max-plus": (np.add, np.maximum),
    "min-plus": (np.add, np.minimum),
    "max-product": (np.multiply, np.maximum),
    "or-and": (np.multiply, np.add),
    "log-sum-exp": (np.add, np.logaddexp),
}
ON_INTEGERS = {
    "conj": np.conj,
    "neg": np.negative,
    "abs": np.abs,
    "square": np.square,
    "relu": lambda x: np.maximum(x, 0),
    "ceil": np.ceil,
    "floor": np.floor,
}
UNARY = {
    None: lambda x: x,
    **ON_INTEGERS,
    **{name: getattr(np, name) for name in ("sqrt", "exp", "log")},
    **{name: getattr(np, name) for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh")},
    **{f"a{x}": getattr(np, f"arc{x}") for x in ("sin", "cos", "tan", "sinh", "cosh", "tanh")},
    "reciprocal": lambda x: 1 / x,
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "swish": lambda x: x / (1 + np.exp(-x)),
    "softplus": lambda x: np.logaddexp(0, x),
    "mish": lambda x: x * np.tanh(np.logaddexp(0, x)),
    "softsign": lambda x: x / (1 + np.abs(x)),
}
ON_COMPLEX = ("conj", "neg", "abs", "square", "reciprocal", "sqrt", "exp", "log")


@dataclass(frozen=True)
class Expected:
    values: np.ndarray
    tolerance: np.ndarray  # NaN where any value will do
    dtype: np.dtype
    any_non_finite: np.ndarray  # where infinities and NaN stand for each other

    def complaint(self, got):
        """None if `got` is right."""
        if (got.shape, got.dtype) != (self.values.shape, self.dtype):
            return f"got {got.dtype}{got.shape}, wanted {self.dtype}{self.values.shape}"
        with np.errstate(all="ignore"):
            wanted = self.values.astype(self.dtype)
            right = got == wanted
            if self.values.dtype.kind in "fc":
                got, wanted = got.astype(self.values.dtype), wanted.astype(self.values.dtype)
                rounding = _epsilon(self.dtype) * np.abs(wanted) + _smallest(self.dtype)
                close = np.abs(got - self.values) <= self.tolerance + rounding
                right |= (close & np.isfinite(wanted)) | np.isnan(self.tolerance)
                right |= np.isnan(got) & np.isnan(wanted)
                right |= self.any_non_finite & ~np.isfinite(got) & ~np.isfinite(wanted)
        if right.all():
            return None
        first = tuple(np.argwhere(~right)[0].tolist())
        return f"{np.sum(~right)} of {got.size} wrong; at {first} {got[first]} != {wanted[first]}"


def _epsilon(dtype):
    return 2.0**-7 if dtype.name == "bfloat16" else float(np.finfo(dtype).eps)


def _smallest(dtype):
    return 1e-7 if dtype == np.float16 else 1e-37


def dtype_after(name, dtype):
    if name == "abs":
        return np.zeros((), dtype).real.dtype
    needs_floats = name is not None and name not in ON_INTEGERS and dtype.kind in "biu"
    return np.sqrt(np.zeros((), dtype)).dtype if needs_floats else dtype


def dtypes_of(operand_dtypes, keywords):
    """The dtypes before and after `post`, with no `out`. A Python number stands for itself."""
    if keywords.get("semiring") == "or-and":
        return np.dtype(bool), np.dtype(bool)
    unary = keywords.get("unary") or [None] * len(operand_dtypes)
    terms = [
        dtype_after(name, x) if isinstance(x, np.dtype) else x
        for name, x in zip(unary, operand_dtypes)
    ]
    factors = [keywords.get("alpha", 1), *keywords.get("scales", ())]
    before = np.result_type(*terms, *[x for x in factors if repr(x) != "1"])
    if any(x == "bfloat16" for x in terms) and before.kind != "c":
        before = np.result_type(*[x for x in terms if isinstance(x, np.dtype)])
    if keywords.get("semiring") == "log-sum-exp":
        before = dtype_after("log", before)
    if keywords.get("post") != "abs":
        before = dtype_after(keywords.get("post"), before)
    after = dtype_after(keywords.get("post"), before)
    return (np.dtype(keywords["dtype"]),) * 2 if "dtype" in keywords else (before, after)


def _spread(expression, term, array):
    """`array` with an axis for every label, those of the output first."""
    labels = dict.fromkeys(expression.output + "".join(expression.terms))
    own = "".join(label for label in labels if label in term)
    diagonal = np.einsum(f"{term}->{own}", array)
    return diagonal.reshape([diagonal.shape[own.index(x)] if x in own else 1 for x in labels])


def _reduced(expression, terms, combine, reduce):
    dtype, points = terms[0].dtype, expression.size(expression.extents)
    if (combine, reduce) == (np.multiply, np.add) and points > 4096:
        shapes = [[expression.extents[label] for label in term] for term in expression.terms]
        wide = [
            np.broadcast_to(x.astype(float) if dtype.kind == "b" else x, shape)
            for x, shape in zip(terms, shapes)
        ]
        if dtype.kind in "iu":
            wide = [x.astype(np.uint64) for x in wide]
        elif dtype.kind in "fc" and points <= 2**21:  # NumPy's long sums of equal terms drift
            wide = [x.astype(np.promote_types(dtype, np.longdouble)) for x in wide]
        return np.asarray(opt_einsum.contract(expression.text, *wide)).astype(dtype)
    whole = functools.reduce(combine, map(_spread, [expression] * 99, expression.terms, terms))
    axes = tuple(range(len(expression.output), whole.ndim))
    if reduce is np.logaddexp:  # NumPy's takes one axis at a time
        for axis in reversed(axes):
            whole = reduce.reduce(whole, axis)
        return np.asarray(whole)
    return np.asarray(reduce.reduce(whole, axes, dtype) if axes else whole)


def expected(function, expression, operands, old, keywords):
    """What a call should give. `old` holds the values of `out` before it, or is None."""
    get = keywords.get
    given = [x.dtype if isinstance(x, np.ndarray) else x for x in operands]
    working, dtype = dtypes_of(given, keywords)
    if old is not None:
        dtype = old.dtype
        if "dtype" not in keywords and get("semiring") != "or-and" and working != dtype:
            working = np.result_type(working, dtype if get("beta") else old.real.dtype)
    exact = working.kind in "biu"
    wide = working if exact else np.result_type(working, np.float64)
    combine, reduce = SEMIRINGS[get("semiring", "sum-product")]
    if function == "reduce":
        reduce = BINARY[get("op", "add")]
    elif function == "elementwise":
        combine = BINARY[get("op", "add")]

    def term(array, name, scale):
        array = np.asarray(array)
        value = array.astype(complex if array.dtype.kind == "c" and name == "abs" else wide)
        value = np.asarray(UNARY[name](value)).astype(wide)
        return value if scale == 1 else np.asarray(np.array(scale).astype(wide) * value)

    count = len(operands)
    unary, scales = get("unary") or [None] * count, get("scales") or [1] * count
    with np.errstate(all="ignore"):
        terms = list(map(term, operands, unary, scales))
        total = term(_reduced(expression, terms, combine, reduce), None, get("alpha", 1))
        kept = term(old, get("out_unary"), get("beta")) if get("beta") else np.zeros((), wide)
        total = np.asarray(total + kept if get("beta") else total)
        values = np.asarray(UNARY[get("post")](total))
        if exact:
            return Expected(values, np.zeros(()), dtype, np.False_)

        # Operators such as log have an absolute error, also where their value is near zero.
        sizes = [
            np.nan_to_num(np.abs(x), nan=0, posinf=0) + (name is not None)
            for x, name in zip(terms, unary)
        ]
        bound = _reduced(expression, sizes, combine, np.maximum if reduce is np.minimum else reduce)
        if combine in (np.maximum, np.minimum):
            bound = _reduced(expression, sizes, np.add, reduce)
        if reduce is np.multiply:
            bound = np.abs(_reduced(expression, terms, combine, reduce))
        bound = abs(get("alpha", 1)) * bound + np.abs(kept) + (get("out_unary") is not None)
        summed = expression.size(set(expression.extents) - set(expression.output))
        growth = 16 + 4 * count + (summed**0.5 if reduce in (np.add, np.logaddexp) else 0)
        computed = [np.dtype(x) for x in (working, get("compute_dtype", working))]
        epsilon = min(max(map(_epsilon, computed)), 2.0**-23)
        if any(x.dtype == np.complex64 for x in map(np.asarray, operands)) and "abs" in unary:
            epsilon = 2.0**-23
        epsilon = 2.0**-12 if get("precision") == "fast" else epsilon
        tolerance = np.nan_to_num(growth * epsilon * bound, nan=0, posinf=0, neginf=0)
        # Reordering a sum of products can turn NaN into an infinity and back, and reordering
        # under another semiring can lose a NaN that came from infinities.
        loose = np.isnan(total) & (count > 1 and function != "elementwise")
        if wide.kind == "c" or (function != "elementwise" and reduce is np.add and count > 1):
            loose = ~np.isfinite(total)
        if get("post") is not None:
            shifts = [1, -1, 1j, -1j] if wide.kind == "c" else [1, -1]
            moved = [np.abs(UNARY[get("post")](total + x * tolerance) - values) for x in shifts]
            moved = np.where(np.isfinite(total), np.max(moved, axis=0), 0)
            tolerance = np.where(loose, np.nan, 2 * moved + 16 * epsilon * (np.abs(values) + 1))
            tolerance = np.where(np.isfinite(total) | loose | np.isfinite(values), tolerance, 0)
            tolerance = np.where(np.isinf(tolerance), np.nan, tolerance)
        return Expected(values.astype(np.result_type(values, dtype)), tolerance, dtype, loose)
