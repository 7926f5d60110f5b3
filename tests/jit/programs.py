"""Random functions of array code. Each is a list of lines, which a failure prints."""

import numpy as np

import tensoralg as ta

DTYPES = ["float64", "float64", "complex128", "float32", "int64", "complex64", "int8", "mixed"]


def view_of(rng, array):
    """Text that follows an array's name."""
    kind = rng.integers(6)
    if kind == 0 and array.ndim > 1:
        return f".transpose{tuple(rng.permutation(array.ndim).tolist())}"
    if kind == 1 and array.ndim:
        items = ["1:", ":-1", "::-1", "::2", ":", ":", "0", "-1", "None, :", "1:2", "-2::-2"]
        return f"[{', '.join(rng.choice(items, rng.integers(1, array.ndim + 1)))}]"
    return ""


class Writer:
    """Runs each line as it is written, so that the next one can fit the shapes."""

    def __init__(self, rng, arguments):
        self.rng, self.lines = rng, []
        self.scope = {f"x{n}": x.copy() for n, x in enumerate(arguments)}
        self.names = list(self.scope)
        self.scope |= {"np": np, "ta": ta, "dt": 0.5}

    def array(self, shape=None):
        """The text and value of a view, if possible one that broadcasts to `shape`."""
        for _ in range(40):
            name = self.names[-1 - min(int(self.rng.exponential(3)), len(self.names) - 1)]
            name = str(self.rng.choice(self.names)) if self.rng.random() < 0.4 else name
            try:
                text = name + view_of(self.rng, self.scope[name])
                value = eval(text, self.scope)
                if shape is None or np.broadcast_shapes(shape, value.shape) == shape:
                    return text, value
            except (ValueError, IndexError):
                pass
        raise ValueError("nothing fits")

    def product(self, shape=None):
        """With `shape`, one whose result has that shape."""
        rng, sizes, terms, texts = self.rng, {}, [], []
        for _ in range(rng.choice([1, 2, 2, 2, 3, 3, 4])):
            text, value = self.array()
            term = ""
            for extent in value.shape:
                fits = [
                    x for x in sizes if sizes[x] == extent and (x not in term or rng.random() < 0.1)
                ]
                is_old = fits and rng.random() < 0.75
                label = str(rng.choice(fits)) if is_old else chr(97 + len(sizes))
                sizes[label], term = extent, term + label
            terms.append(term)
            texts.append(text)
        output = [str(x) for x in rng.permutation(list(sizes))[: rng.integers(4)]]
        if shape is not None:
            output = []
            for extent in shape:
                fits = [x for x in sizes if sizes[x] == extent and x not in output]
                output.append(str(rng.choice(fits)))
        if np.prod(list(sizes.values()), dtype=float) > 2e5:
            raise ValueError("too large")
        return f"np.einsum('{','.join(terms)}->{''.join(output)}', {', '.join(texts)})"

    def expression(self):
        rng = self.rng
        text, value = self.array()
        other, kind = self.array(value.shape)[0], rng.integers(13)
        factor = rng.choice(
            ["2", "-3", "0.5", "dt", "(dt * 2 + 1)", "np.complex64(1j)", "np.float32(2)"]
        )
        if kind < 3:
            return self.product()
        if kind < 5:
            first = self.product()
            shape = np.shape(eval(first, self.scope))
            again = first.replace(rng.choice(self.names), rng.choice(self.names), 1)
            return f"{first} - 2 * {rng.choice([again, first, self.product(shape)])}"
        axis = rng.choice([None, 0, -1])
        choices = [
            f"{text} {rng.choice(['+', '-', '*'])} {other}",
            f"{factor} * {text} + {other}",
            f"{text} / (2 + abs({other}) ** 2)",
            f"{text}.conj() * {text} ** {rng.integers(4)}",
            f"np.sum({text} * {other}, axis={axis})",
            f"np.{rng.choice(['max', 'min'])}(({text} * {other}).real, axis={axis})",
            f"np.maximum({text}.real, {other}.real) - np.tanh({text}.real)",
            f"{text} @ {self.array()[0]}",
            f"np.tensordot({text}, {self.array()[0]}, 1)",
            f"{text}.copy().reshape(-1){rng.choice(['', '[1:]'])}",
            f"np.zeros_like({text})",
            f"{text}.copy()",
            f"{text} * np.arange(3)[1:2]",
            f"ta.contract('...i,...i->...', {text}, {other}, alpha={factor}, unary=('neg', None))",
            text,
        ]
        return str(rng.choice(choices))

    def line(self):
        rng = self.rng
        if rng.random() < 0.7:
            return f"x{len(self.names)} = {self.expression()}"
        text, value = self.array()
        if not isinstance(value, np.ndarray) or not value.ndim:
            raise ValueError("a scalar")
        source = self.product(value.shape) if rng.random() < 0.5 else self.array(value.shape)[0]
        np.add(value, eval(source, self.scope), out=value.copy())  # raises for a lossy cast
        return (
            f"y = {text}; "
            + str(rng.choice(["y += ", "y -= 2 * ", "y *= ", "y[...] = 1 * "]))
            + source
        )

    def add_line(self):
        while True:
            try:
                line = self.line()
                exec(line, self.scope)
            except Exception:  # most often, shapes that do not fit
                continue
            self.lines.append(line)
            self.names += [line.split()[0]] * line.startswith("x")
            return


def draw_program(seed, extents=(3, 10, 20), length=8):
    """The function, its text, and a function from three such extents to its arguments."""
    rng = np.random.default_rng(seed)
    kind = DTYPES[seed % len(DTYPES)]
    terms = [rng.integers(3, size=rng.integers(1, 4)) for _ in range(rng.integers(2, 5))]
    dtypes = [rng.choice(DTYPES[:-1]) if kind == "mixed" else kind for _ in terms]

    def arguments(extents):
        values = np.random.default_rng(seed)
        arrays = [values.integers(-2, 3, [extents[x] for x in term]) for term in terms]
        arrays = [x.astype(dtype) for x, dtype in zip(arrays, dtypes)]
        return [x + 1j * np.roll(x, 1) if x.dtype.kind == "c" else x for x in arrays]

    writer = Writer(rng, arguments(extents))
    for _ in range(length):
        writer.add_line()
    given = ", ".join(writer.names[: len(terms)])
    results = ", ".join([*writer.names[-2:], str(rng.choice(writer.names))])
    text = "\n    ".join([f"def program(dt, {given}):", *writer.lines, f"return {results}"])
    scope = {"np": np, "ta": ta}
    exec(text, scope)
    return scope["program"], text, arguments
