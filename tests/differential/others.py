"""Random calls of the functions that take no labels: those of a Tensor, transpose and eig."""

import operator
from dataclasses import dataclass

import numpy as np
from einsum.support import host

import tensoralg as ta
from differential.views import View, random_values

FUNCTIONS = {
    "@": operator.matmul,
    "multi_dot": lambda *arrays: np.linalg.multi_dot(arrays),
    **{name: getattr(np, name) for name in ("matmul", "dot", "inner", "outer", "vdot", "kron")},
    **{name: getattr(np, name) for name in ("sum", "prod", "max", "min", "trace", "transpose")},
    "tensordot": np.tensordot,
}


@dataclass(frozen=True)
class TensorCase:
    """Values are small whole numbers, so NumPy's answer is exact and must be met exactly."""

    name: str
    dtypes: tuple
    views: tuple
    keywords: dict

    def __str__(self):
        operands = [f"Tensor({dtype}{list(x.shape)})" for dtype, x in zip(self.dtypes, self.views)]
        return f"{self.name}({', '.join(operands)}, **{self.keywords})"

    def check(self, xp, generator):
        style = "unit" if self.name == "prod" else "fine"
        buffers = [
            np.round(x) if x.dtype.kind in "fc" else x
            for view, dtype in zip(self.views, self.dtypes)
            for x in [random_values(generator, (view.buffer_size,), dtype, style)]
        ]
        function = FUNCTIONS[self.name]
        tensors = [ta.Tensor(view.of(xp, xp.array(x))) for view, x in zip(self.views, buffers)]
        try:
            wanted = function(*map(View.of, self.views, [np] * 9, buffers), **self.keywords)
        except (ValueError, IndexError) as error:
            try:
                function(*tensors, **self.keywords)
            except (ValueError, IndexError):
                return None
            return f"NumPy raises {error!r}"
        result = function(*tensors, **self.keywords)
        if not isinstance(result, ta.Tensor if np.ndim(wanted) else ta.Tensor | np.generic):
            return f"the result is a {type(result).__name__}"
        got = host(getattr(result, "array", result))
        if (got.shape, got.dtype) != (wanted.shape, wanted.dtype):
            return f"got {got.dtype}{got.shape}, wanted {wanted.dtype}{wanted.shape}"
        return None if np.array_equal(got, wanted) else "the values differ"


def draw_tensor_case(rng, name):
    def shape(least=0, most=3):
        return [rng.choice([0, 1, 1, *[2, 3, 4, 5] * 4]) for _ in range(rng.randint(least, most))]

    shapes, keywords = [shape(), shape()], {}
    if name in ("sum", "prod", "max", "min"):
        shapes = [shape(most=4)]
        axes = rng.sample(range(len(shapes[0])), rng.randint(0, len(shapes[0])))
        keywords = {"axis": rng.choice([None, tuple(axes), *axes, -1, 3])}
        keywords["keepdims"] = rng.random() < 0.3
    elif name == "trace":
        shapes = [shape(2, 4)]
        first, second = rng.sample(range(len(shapes[0])), 2)
        keywords = {"offset": rng.randint(-2, 2), "axis1": first, "axis2": second}
    elif name == "transpose":
        shapes = shapes[:1]
        keywords = {"axes": rng.choice([None, rng.sample(range(len(shapes[0])), len(shapes[0]))])}
    elif name == "multi_dot":
        sizes = shape(3, 6)
        shapes = [sizes[start : start + 2] for start in range(len(sizes) - 1)]
        shapes[0], shapes[-1] = shapes[0][rng.randint(0, 1) :], shapes[-1][: rng.randint(1, 2)]
    elif name == "vdot":
        shapes[1] = rng.sample(shapes[0], len(shapes[0]))
    elif name not in ("outer", "kron") and all(shapes) and rng.random() < 0.9:
        axis = {"inner": -1, "tensordot": 0}.get(name, -min(len(shapes[1]), 2))
        shapes[1][axis] = shapes[0][-1]
    if name == "tensordot":
        keywords = {"axes": int(all(shapes))}
    dtypes = [np.dtype(rng.choice("fdFD?bBil"))] * len(shapes)
    if rng.random() < 0.25:
        dtypes[0] = np.dtype(rng.choice("fdFbl"))
    if name in ("max", "min") and dtypes[0].kind == "c":
        dtypes[0] = np.dtype("e")  # CuPy and NumPy order complex numbers themselves
    if name in ("sum", "prod", "trace") and dtypes[0].kind in "ib" and rng.random() < 0.3:
        keywords["dtype"] = rng.choice(["int8", "int32"])
    return TensorCase(name, tuple(dtypes), tuple(View.draw(rng, x) for x in shapes), keywords)


@dataclass(frozen=True)
class EigCase:
    dtype: np.dtype
    view: View

    def __str__(self):
        return f"eig and eigvals({self.dtype}{list(self.view.shape)})"

    def check(self, xp, generator):
        buffer = random_values(generator, (self.view.buffer_size,), self.dtype, "fine")
        on_device = xp.array(buffer)
        a, matrices = self.view.of(xp, on_device), self.view.of(np, buffer).astype(complex)
        values, vectors = map(host, ta.eig(a))
        alone = host(ta.eigvals(a))
        if host(on_device).tobytes() != buffer.tobytes():
            return "the input has changed"
        if (alone.shape, vectors.shape) != (a.shape[:-1], a.shape) or values.dtype.kind != "c":
            return f"got {values.dtype}{alone.shape} and {vectors.shape}"
        tolerance = 100 * (a.shape[-1] + 1) ** 1.5 * np.finfo(self.dtype).eps
        errors = {
            "residual": matrices @ vectors - vectors * values[..., None, :],
            "norm": np.linalg.norm(vectors, axis=-2) - 1,
            "trace": values.sum(-1) - np.trace(matrices, axis1=-2, axis2=-1),
            "trace of eigvals": alone.sum(-1) - np.trace(matrices, axis1=-2, axis2=-1),
        }
        for name, error in errors.items():
            if not np.all(np.abs(error) <= tolerance):
                return f"the {name} is off by {np.abs(error).max():.3g}"
        return None


def draw_eig_case(rng, largest):
    n = rng.choice([n for n in (0, 1, 2, 3, 4, 5, 8, 13, 32, 33, 70, 130) if n * n <= largest])
    batch = rng.choice([(), (0,), (3,), (2, 2), (min(300, largest // (n**3 + 1)),)])
    return EigCase(np.dtype(rng.choice("fdFD")), View.draw(rng, (*batch, n, n)))
