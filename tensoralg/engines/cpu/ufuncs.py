"""Any step on any dtype, from NumPy's ufuncs, a block of the loop nest at a time."""

import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from math import prod
from typing import Any

import numpy as np

from tensoralg.engines.binders import Deferred, evaluated
from tensoralg.engines.cpu.fitted import NumPy
from tensoralg.engines.cpu.functions import Array, Writer
from tensoralg.engines.cpu.routes import NumPyRoute
from tensoralg.planning import dtypes
from tensoralg.planning.operators import identity
from tensoralg.planning.routing import Task
from tensoralg.planning.steps import Access, Step
from tensoralg.planning.subscripts import MAX_AXES

_BLOCK = 2**16  # points, so that temporaries stay in the cache
_LEAST_BLOCK, _LIMIT_SHARE = 2**7, 1 / 8  # under a memory limit, of which they get this share

_BINARY: dict[str, np.ufunc] = {
    "add": np.add,
    "mul": np.multiply,
    "div": np.divide,
    "pow": np.power,
    "max": np.maximum,
    "min": np.minimum,
    "logaddexp": np.logaddexp,
}


def _sigmoid(x: np.ndarray) -> np.ndarray:
    return 1 / (1 + np.exp(-x))


# The others have the same name in NumPy.
_UNARY: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "neg": np.negative,
    "relu": lambda x: np.maximum(x, np.zeros((), x.dtype)),
    "sigmoid": _sigmoid,
    "swish": lambda x: x * _sigmoid(x),
    "softplus": lambda x: np.logaddexp(x, 0),
    "mish": lambda x: x * np.tanh(np.logaddexp(x, 0)),
    "softsign": lambda x: x / (1 + np.abs(x)),
}


def _unary(name: str, values: Any) -> np.ndarray:
    return (_UNARY.get(name) or getattr(np, name))(np.asarray(values))


def tasks(step: Step, memory_limit: int | None) -> Iterator[Task]:
    if step.kind == "permute" and step.is_plain and _casts_once(step):
        yield Task.direct(step, Copy(step))
    elif len(step.extents) <= MAX_AXES:
        yield Task.direct(step, Ufuncs(step, _block(step, memory_limit)))


def inner_loops(step: Step) -> int:
    """How many runs NumPy walks to reduce a step's one input."""
    simple = step.simplified
    return simple.points // simple.size(simple.inputs[0].memory_order()[-1:])


def _block(step: Step, memory_limit: int | None) -> int:
    if memory_limit is None:
        return _BLOCK
    temporaries = len(step.tensors) + len(step.formula.operations) + 2
    fitting = int(_LIMIT_SHARE * memory_limit) // (temporaries * step.formula.dtype.itemsize)
    return min(max(fitting, _LEAST_BLOCK), _BLOCK)


def _casts_once(step: Step) -> bool:
    """Whether an assignment gives what going through the compute type would, with no warning."""
    source, target = (dtypes.compute_dtype(tensor.dtype) for tensor in step.tensors)
    return step.formula.dtype in (source, target) and (source.kind != "c" or target.kind == "c")


@dataclass(frozen=True)
class Copy(NumPyRoute):
    step: Step

    @property
    def seconds(self) -> float:
        step = self.step
        keeps_fastest = step.inputs[0].memory_order()[-1:] == step.output.modes[-1:]
        return NumPy.CALL_SECONDS + step.nbytes / NumPy.BYTES_PER_SECOND * (
            1 if keeps_fastest else 3
        )

    def describe(self) -> str:
        return "NumPy copy"

    def write(self, writer: Writer, inputs: Sequence[Array], target: Array | None) -> Array:
        source, output = self.step.tensors
        turned = writer.transposed(
            writer.axes(inputs[0]), list(map(source.modes.index, output.modes))
        )
        writer.may_warn |= source.dtype != output.dtype
        if target is None and source.dtype == output.dtype:
            return Array(writer.let(f"{turned}.copy()"), output, output.shape)
        target = target or writer.empty(output)
        writer.lines.append(f"{writer.axes(target)}[...] = {turned}")
        return target


@dataclass(frozen=True)
class Ufuncs(NumPyRoute):
    step: Step
    block: int = _BLOCK

    @property
    def _is_one_call(self) -> bool:
        """Whether one ufunc on the operands as they are gives the result."""
        step = self.step
        return (
            len(step.inputs) == 2
            and bool(step.output.modes)
            and not step.summed
            and step.formula.commutes
            and step.formula == step.formula.unfinished()
            and step.formula.dtype.kind in "fc"
            and all(x.is_plain and x.dtype == step.formula.dtype for x in step.tensors)
        )

    @property
    def seconds(self) -> float:
        if self._is_one_call:
            return 2 * NumPy.CALL_SECONDS + self.step.points * 1.5e-9
        passes = len(self.step.inputs) + 1
        return passes * (3 * NumPy.CALL_SECONDS + self.step.points * 1.5e-9)

    def describe(self) -> str:
        return "NumPy ufuncs"

    def write(self, writer: Writer, inputs: Sequence[Array], target: Array | None) -> Array:
        """Every input gets the axes (output modes..., summed modes...)."""
        step = self.step
        modes = (*step.output.modes, *step.summed)
        views = [writer.grouped(x, [(m,) * (m in x.tensor.modes) for m in modes]) for x in inputs]
        writer.may_warn = True
        if target is None and self._is_one_call:
            combine = _BINARY[str(step.formula.combine)]
            return Array(
                writer.let(writer.call(combine, *views, "order='C'")),
                step.output,
                step.output.shape,
            )
        target = target or writer.empty(step.output)
        if step.points > self.block and inputs:
            arguments = f"[{', '.join(views)}]", writer.axes(target), "scalars"
            writer.lines.append(
                writer.method(Deferred(_Blocks, step, self.block), "run", *arguments)
            )
        else:
            formula = _Formula(writer, step)
            formula.finish(formula.reduced(views), writer.axes(target))
        return target


class _Formula:
    """Writes a step's arithmetic on whole arrays into a writer."""

    def __init__(self, writer: Writer, step: Step) -> None:
        self._writer, self._step, self._dtype = writer, step, step.formula.dtype
        self._factors = ""

    def reduced(self, views: Sequence[str]) -> str:
        writer, step, formula = self._writer, self._step, self._step.formula
        if not views:
            return writer.constant(np.array(identity(formula.reduce, self._dtype), self._dtype))
        terms = list(map(self._term, step.inputs, views))
        if isinstance(formula.combine, str) or len(terms) == 1:
            combined = functools.reduce(lambda *pair: self._applied(formula.combine, pair), terms)
        else:
            (combined,) = formula.combine.evaluate(
                (), functools.partial(self._applied, terms=terms)
            )
            if step.summed:  # a term that is not used may be the only one to have a mode
                shapes = [f"{view}.shape" for view in views]
                shape = writer.call(np.broadcast_shapes, *shapes)
                combined = writer.call(np.broadcast_to, combined, shape)
        if not step.summed:
            return combined
        axes = tuple(range(len(step.output.modes), len(step.extents)))
        return writer.call(
            _BINARY[formula.reduce].reduce, combined, *map(writer.constant, (axes, self._dtype))
        )

    def _applied(self, operation: Any, values: Sequence[str], terms: Sequence[str] = ()) -> str:
        if isinstance(operation, tuple):
            kind, position = operation
            return terms[position] if kind == "term" else self._scalar(position)
        if len(values) == 1:
            return self._writer.let(self._unary(operation, values[0]))
        return self._writer.let(self._writer.call(_BINARY[operation], *values))

    def finish(self, total: str, out: str) -> None:
        formula, output = self._step.formula, self._step.output
        total = self._scaled(formula.alpha, total)
        if output.scale is not None:
            total = f"{total} + {self._term(output, out)}"
        total = self._cast(self._unary(formula.post, total), self._dtype, output.dtype)
        self._writer.lines.append(f"{out}[...] = {total}")

    def _term(self, tensor: Access, text: str) -> str:
        dtype = self._dtype
        # The absolute value of a complex number is taken before its imaginary part is dropped.
        stays_complex = tensor.unary is not None and tensor.dtype.kind == "c" != dtype.kind
        if not stays_complex:
            text = self._cast(text, tensor.dtype, dtype)
        text = self._unary(tensor.unary, text)
        if tensor.unary is not None and (stays_complex or dtype.kind != "f"):
            text = self._writer.call(_cast, text, self._writer.constant(dtype))
        return self._scaled(tensor.scale, text)

    def _scaled(self, position: int | None, text: str) -> str:
        return text if position is None else f"({self._scalar(position)} * {text})"

    def _scalar(self, position: int) -> str:
        writer = self._writer
        if not self._factors:
            self._factors = writer.let(
                writer.call(np.array, "scalars", writer.constant(self._dtype))
            )
        return f"{self._factors}[{position}]"

    def _unary(self, name: str | None, text: str) -> str:
        if name is None:
            return text
        return self._writer.call(_unary, self._writer.constant(name), text)

    def _cast(self, text: str, source: np.dtype, target: np.dtype) -> str:
        if source == target and target.kind != "O":
            return text
        return self._writer.call(_cast, text, self._writer.constant(target))


class _Blocks:
    """Walks a step in blocks, with one function for a block's total and one that stores it."""

    def __init__(self, step: Step, points: int) -> None:
        modes = (*step.output.modes, *step.summed)
        self._kept, self._reduce = len(step.output.modes), _BINARY[step.formula.reduce]
        self._shape = [step.extents[mode] for mode in modes]
        self._block = [1] * len(modes)
        largest = max(step.tensors, key=lambda tensor: tensor.size).memory_order()
        for mode in dict.fromkeys((*reversed(largest), *reversed(modes))):
            self._block[modes.index(mode)] = min(step.extents[mode], points // prod(self._block))
        reducing, finishing = Writer(), Writer()
        total = _Formula(reducing, step).reduced(
            [f"operands[{n}]" for n in range(len(step.inputs))]
        )
        reducing.lines.append(f"return {total}")
        _Formula(finishing, step).finish("operands[0]", "out")
        self._reduced, self._finish = evaluated((reducing.function(), finishing.function()))

    def run(self, views: Sequence[np.ndarray], out: np.ndarray, scalars: tuple[Any, ...]) -> None:
        for place in self._places(0, self._kept):
            parts = (place + part for part in self._places(self._kept, len(self._shape)))
            sums = (self._reduced([_cut(x, part) for x in views], None, scalars) for part in parts)
            self._finish([functools.reduce(self._reduce, sums)], _cut(out, place), scalars)

    def _places(self, start: int, stop: int) -> Iterator[tuple[slice, ...]]:
        sides = zip(self._shape[start:stop], self._block[start:stop])
        return itertools.product(
            *[[slice(i, i + n) for i in range(0, size, n)] for size, n in sides]
        )


def _cut(array: np.ndarray, place: Sequence[slice]) -> np.ndarray:
    parts = [part if size > 1 else slice(None) for part, size in zip(place, array.shape)]
    index: Any = (*parts, ...)
    return array[index]


def _cast(value: Any, dtype: np.dtype) -> np.ndarray:
    array = np.asarray(value, object if dtype.kind == "O" else None)
    drops_imaginary = array.dtype.kind == "c" and dtype.kind not in "cbO"
    return (array.real if drops_imaginary else array).astype(dtype, copy=False)
