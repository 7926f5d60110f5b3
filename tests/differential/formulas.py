"""Random calls of the functions that take labels."""

from dataclasses import dataclass

import ml_dtypes
import numpy as np
from einsum.support import host

import tensoralg as ta
from differential import reference
from differential.expressions import Expression, draw_expression
from differential.views import View, random_values

PRIMITIVES = ("contract", "reduce", "permute", "elementwise")
FUNCTIONS = ("einsum", "plan", "einsum_path", "tensordot", *PRIMITIVES)

_BFLOAT16 = np.dtype(ml_dtypes.bfloat16)
_DTYPES = [*map(np.dtype, "ffffddddFFDDee?bBhiIlL"), _BFLOAT16]


@dataclass(frozen=True)
class FormulaCase:
    function: str
    expression: Expression
    dtypes: tuple  # a number in place of a dtype is itself the operand
    views: tuple
    keywords: dict
    out: View | None
    out_dtype: np.dtype | None
    aliased: bool  # whether out lies in the first operand's buffer
    spelling: str  # "text", "lists", "ellipsis" or "inverse"
    wrapped: bool

    @property
    def factors(self):
        """The GPU's libraries, if they are named, do not read an operand whose factor is 0."""
        return _factors(self.dtypes, self.keywords)

    def __str__(self):
        operands = [f"{dtype}{list(view.shape)}" for dtype, view in zip(self.dtypes, self.views)]
        out = [f"out={self.out_dtype}{' aliased' * self.aliased}"] * (self.out is not None)
        keywords = [f"{name}={value!r}" for name, value in self.keywords.items()]
        return f"{self.function}({', '.join([self.expression.text, *operands, *out, *keywords])})"

    def check(self, xp, generator):
        """Run on new values, and return a complaint or None."""
        views = [*self.views, self.out] if self.out else self.views
        buffers = self._buffers(views, generator)
        on_device = {id(x): xp.array(x) for x in buffers if isinstance(x, np.ndarray)}

        def arrays(module, locate):
            cut = [
                view.of(module, locate(x)) if isinstance(x, np.ndarray) else x
                for view, x in zip(views, buffers)
            ]
            return cut[: len(self.views)], cut[-1] if self.out else None

        operands, out = arrays(xp, lambda buffer: on_device[id(buffer)])
        values, old = arrays(np, lambda buffer: buffer)
        try:
            wanted = reference.expected(self.function, self.expression, values, old, self.keywords)
        except ValueError as error:
            if "no identity" not in str(error):
                raise
            try:
                self._call(operands, out)
            except ValueError:
                return None
            return "an empty max or min did not raise"
        result = self._call(operands, out)
        if out is not None and result is not out:
            return "the result is not out"
        if not isinstance(result, xp.ndarray | np.generic if xp is np else xp.ndarray):
            return f"the result is a {type(result).__name__}"
        complaint = wanted.complaint(host(result))
        if out is not None:
            old[...] = host(out)
        for buffer in buffers:
            if (
                id(buffer) in on_device
                and host(on_device[id(buffer)]).tobytes() != buffer.tobytes()
            ):
                return "memory outside out has changed"
        return complaint

    def _buffers(self, views, generator):
        keywords = self.keywords
        style = str(generator.choice(["fine", "fine", "coarse", "positive", "wide"]))
        is_rounded = any(name in keywords for name in ("dtype", "compute_dtype"))
        has_operator = any(name in keywords for name in ("unary", "out_unary", "post"))
        working = reference.dtypes_of(self.dtypes, keywords)[0]
        stays_exact = working.kind in "iu" and (self.out is None or self.out_dtype.kind in "iu")
        if self.function == "reduce" and keywords.get("op") == "mul":
            style = "unit"
        elif style != "positive" and (is_rounded or (style == "wide" and not stays_exact)):
            style = "coarse"
        spoiled = generator.random() < 0.15 and not (has_operator and working.kind == "c")
        buffers = []
        for view, dtype in zip(views, (*self.dtypes, self.out_dtype)):
            if not isinstance(dtype, np.dtype):
                buffers.append(dtype)
                continue
            size = max(view.buffer_size, self.out.buffer_size if self.aliased else 0)
            buffer = random_values(generator, (size,), dtype, style)
            stored = view.stored(buffer)
            is_unread = len(buffers) == len(self.views) and not keywords.get("beta")
            if dtype.kind not in "biu" and is_unread:
                stored[...] = np.nan
            elif dtype.kind not in "biu" and spoiled and stored.size:
                place = tuple(generator.integers(stored.shape)) if stored.ndim else ()
                stored[place] = generator.choice([np.nan, np.inf, -np.inf])
            buffers.append(buffer)
        return [*buffers[:-1], buffers[0]] if self.aliased else buffers

    def _call(self, operands, out):
        keywords = dict(self.keywords, **({} if out is None else {"out": out}))
        terms, output = self.expression.terms, self.expression.output
        if self.wrapped:
            operands = [ta.Tensor(operands[0]), *operands[1:]]
        if self.function == "tensordot":
            axes = [[term.index(x) for x in terms[0] if x in terms[1]] for term in terms]
            return _bare(ta.tensordot(*operands, axes, **keywords))
        arguments = [self.expression.text, *operands]
        if self.spelling == "lists":
            lists = [[ord(label) for label in term] for term in (*terms, output)]
            arguments = [*[x for pair in zip(operands, lists) for x in pair], lists[-1]]
        elif self.spelling == "inverse":
            arguments[0], keywords["inverse"] = f"{output}->{terms[0]}", True
        elif self.spelling == "ellipsis":
            arguments[0] = arguments[0].replace(output[0], "...")
        if self.function == "plan":
            keywords.pop("out", None)
            return ta.plan(*arguments, **keywords)(*operands, out=out)
        if self.function == "einsum_path":
            return ta.einsum(*arguments, **keywords, optimize=ta.einsum_path(*arguments)[0])
        return _bare(getattr(ta, self.function)(*arguments, **keywords))


def _factors(dtypes, keywords):
    numbers = [x for x in dtypes if not isinstance(x, np.dtype)]
    return [keywords.get("alpha"), *keywords.get("scales", ()), *numbers]


def _bare(result):
    return result.array if isinstance(result, ta.Tensor) else result


def draw_case(rng, function, largest, engines):
    keywords = {}
    count = rng.choice([1, 2, 2, 2, 2, 3, 3, 4, 6])
    count = {"reduce": 1, "permute": 1, "tensordot": 2}.get(function, count)
    if function == "contract" and rng.random() < 0.5:
        keywords["semiring"] = rng.choice(list(reference.SEMIRINGS))
    if function in ("reduce", "elementwise"):
        keywords["op"] = rng.choice(list(reference.BINARY))
    allowed = _DTYPES
    if {"max", "min"} & set(keywords.values()) or keywords.get("semiring", "or-and") != "or-and":
        allowed = [dtype for dtype in _DTYPES if dtype.kind != "c"]
    dtypes = [rng.choice(allowed)] * count
    if dtypes[0] != _BFLOAT16 and rng.random() < 0.15:
        dtypes = [rng.choice(allowed[:-1]) for _ in dtypes]

    uses_blas = "semiring" not in keywords and all(dtype.kind in "fc" for dtype in dtypes)
    expression = draw_expression(
        rng,
        count,
        largest,
        largest * (256 if uses_blas else 4),
        reduces=function not in ("permute", "elementwise"),
        style={"tensordot": "pairs", "permute": "distinct"}.get(function),
    )
    terms, output = expression.terms, expression.output
    if function == "tensordot":
        output = "".join(label for label in "".join(terms) if label in output)
        expression = Expression(terms, output, expression.extents, expression.shapes)
    if function in PRIMITIVES and keywords.get("semiring") != "or-and":
        _draw_operators(rng, function, dtypes, terms, keywords, allowed is _DTYPES)
    views = [View.draw(rng, shape) for shape in expression.shapes]
    result = reference.dtypes_of(dtypes, keywords)[1]

    out = out_dtype = None
    aliased = False
    is_view = function not in PRIMITIVES and count == 1 and set(terms[0]) == set(output)
    if function != "tensordot" and (rng.random() < 0.4 or (is_view and rng.random() < 0.7)):
        out, out_dtype = View.draw(rng, expression.shape, writable=True), result
        if rng.random() < 0.15 and result != _BFLOAT16:
            out_dtype = np.result_type(result, rng.choice("ld"))
            if function not in PRIMITIVES or "semiring" in keywords:
                out_dtype = np.result_type(result, "d") if result.kind in "fc" else result
        aliased = isinstance(dtypes[0], np.dtype) and out_dtype == dtypes[0] and rng.random() < 0.3
        if aliased and out.shape == views[0].shape and 0 not in views[0].steps:
            out = rng.choice([out, views[0], views[0]])
        if function in PRIMITIVES and out_dtype.kind != "b" and rng.random() < 0.6:
            keywords["beta"] = _draw_factor(rng, result)
            if rng.random() < 0.3:
                keywords["out_unary"] = rng.choice(["neg", "square", "conj", "abs"])
    elif function != "tensordot" and not is_view and rng.random() < 0.2:
        keywords["order"] = rng.choice("CF")
        if result.kind == "f" and function in PRIMITIVES:
            keywords["dtype"] = rng.choice(["float32", "float64"])
            if any(np.result_type(x).kind == "c" for x in dtypes):
                del keywords["dtype"]
    _draw_options(rng, keywords, engines, result, largest, _factors(dtypes, keywords))

    spellings = ["text", "text", "lists", *["inverse"] * (function == "permute")]
    if output and all(term.count(output[0]) < 2 for term in terms):
        spellings.append("ellipsis")
    wrapped = function in PRIMITIVES and isinstance(dtypes[0], np.dtype) and rng.random() < 0.05
    return FormulaCase(
        function,
        expression,
        tuple(dtypes),
        tuple(views),
        keywords,
        out,
        out_dtype,
        aliased,
        rng.choice(spellings),
        wrapped,
    )


def _draw_factor(rng, dtype):
    choices = [1, 2, 3, 0]
    choices += [-1, -2] * (dtype.kind == "i") + [0.5, -1.25, -1.0] * (dtype.kind not in "biu")
    return rng.choice(choices + [0.5 - 1j] * 3 * (dtype.kind == "c"))


def _draw_operators(rng, function, dtypes, terms, keywords, may_be_complex):
    common = np.result_type(*dtypes)
    names = [name for name in reference.UNARY if name is not None]
    if common.kind == "c":
        names = [*reference.ON_COMPLEX, "conj", "conj"]
    elif common.kind in "iu" and rng.random() < 0.7:
        names = list(reference.ON_INTEGERS)
    if function == "reduce" and keywords["op"] == "mul":
        names = ["neg", "abs", "conj"]
    # A real operand beside a complex one would sit on the branch cuts.
    if all(dtype.kind != "b" and (dtype.kind == "c") == (common.kind == "c") for dtype in dtypes):
        if rng.random() < 0.4:
            keywords["unary"] = tuple(rng.choice([None, *rng.sample(names, 2)]) for _ in dtypes)
        if rng.random() < 0.25:
            # These have no poles or short periods, so a small error stays small.
            tame = {"abs", "neg", "conj", "square", "relu", "sqrt", "tanh", "sigmoid", "softsign"}
            keywords["post"] = rng.choice(sorted(tame & set(names)))
    promotes = common != _BFLOAT16 and rng.random() < 0.1
    factor_dtype = np.dtype(rng.choice("dD" if may_be_complex else "d")) if promotes else common
    if factor_dtype.kind == "c" != common.kind and ("unary" in keywords or "post" in keywords):
        factor_dtype = common
    if rng.random() < 0.5:
        keywords["alpha"] = _draw_factor(rng, factor_dtype)
    if function == "elementwise":
        if rng.random() < 0.5:
            keywords["scales"] = tuple(_draw_factor(rng, factor_dtype) for _ in dtypes)
        for position, term in enumerate(terms):
            if position and not term and "unary" not in keywords and rng.random() < 0.7:
                number = _draw_factor(rng, factor_dtype)
                others = np.result_type(*dtypes[:position], *dtypes[position + 1 :])
                if others.kind != "u" or common.kind == "u":  # or negative factors would overflow
                    dtypes[position] = number


def _draw_options(rng, keywords, engines, result, largest, factors):
    if rng.random() < 0.35 and 0 not in factors:
        keywords["engine"] = rng.choice(engines)
    choices = {
        "threads": [1, 2, 3],
        "precision": ["fast"],
        "workspace": ["min", "max"],
        "memory_limit": [largest // 4, largest * 4],
        "tune": [True],
    }
    if result.kind in "fc" and keywords.get("semiring") != "or-and":
        choices["compute_dtype"] = ["float64"]
    for name, values in choices.items():
        if rng.random() < (0.01 if name == "tune" else 0.04):
            keywords[name] = rng.choice(values)
