"""The unary operators, and the kinds of number that each takes."""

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
