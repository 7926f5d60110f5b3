"""Any step on any dtype, from NumPy's ufuncs, a block of the loop nest at a time."""

import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from math import prod
from typing import Any

import numpy as np

from tensoralg.engines.cpu.recipes import Array, Recipe
from tensoralg.engines.cpu.routes import BYTES_PER_SECOND, CALL_SECONDS
from tensoralg.planning import dtypes
from tensoralg.planning.expressions import MAX_AXES
from tensoralg.planning.operators import identity
from tensoralg.planning.routing import Task
from tensoralg.planning.steps import Access, Step

_BLOCK = 2**16  # points, so that temporaries stay in the cache

_BINARY: dict[str, np.ufunc] = {
    "add": np.add,
    "mul": np.multiply,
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


def tasks(step: Step) -> Iterator[Task]:
    if step.kind == "permute" and step.is_plain and _casts_once(step):
        yield Task.direct(step, Copy(step))
    elif len(step.extents) <= MAX_AXES:
        yield Task.direct(step, Ufuncs(step))


def _casts_once(step: Step) -> bool:
    """Whether an assignment gives what going through the compute type would, with no warning."""
    source, target = (dtypes.compute_dtype(tensor.dtype) for tensor in step.tensors)
    return step.formula.dtype in (source, target) and (source.kind != "c" or target.kind == "c")


@dataclass(frozen=True)
class Copy:
    step: Step

    @property
    def seconds(self) -> float:
        step = self.step
        keeps_fastest = step.inputs[0].memory_order()[-1:] == step.output.modes[-1:]
        return CALL_SECONDS + step.nbytes / BYTES_PER_SECOND * (1 if keeps_fastest else 3)

    def describe(self) -> str:
        return "NumPy copy"

    def write(self, recipe: Recipe, inputs: Sequence[Array], target: Array | None) -> Array:
        source, output = self.step.tensors
        turned = recipe.transposed(
            recipe.axes(inputs[0]), list(map(source.modes.index, output.modes))
        )
        recipe.may_warn |= source.dtype != output.dtype
        if target is None and source.dtype == output.dtype:
            return Array(recipe.let(f"{turned}.copy()"), output, output.shape)
        target = target or recipe.empty(output)
        recipe.lines.append(f"{recipe.axes(target)}[...] = {turned}")
        return target


@dataclass(frozen=True)
class Ufuncs:
    step: Step

    @property
    def seconds(self) -> float:
        passes = len(self.step.inputs) + 1
        return passes * (8 * CALL_SECONDS + self.step.points * 1.5e-9)

    def describe(self) -> str:
        return "NumPy ufuncs"

    def write(self, recipe: Recipe, inputs: Sequence[Array], target: Array | None) -> Array:
        target = target or recipe.empty(self.step.output)
        arrays = f"[{', '.join(map(recipe.axes, inputs))}]"
        recipe.lines.append(
            recipe.call(_Blocks(self.step).run, arrays, recipe.axes(target), "scalars")
        )
        recipe.may_warn = True
        return target


class _Blocks:
    """Gives every input the axes (output modes..., summed modes...), and walks them in blocks."""

    def __init__(self, step: Step) -> None:
        self._step = step
        modes = (*step.output.modes, *step.summed)
        self._kept = len(step.output.modes)
        self._shape = [step.extents[mode] for mode in modes]
        self._axes = [[x.modes.index(m) for m in modes if m in x.modes] for x in step.inputs]
        self._shapes = [
            [step.extents[m] if m in x.modes else 1 for m in modes] for x in step.inputs
        ]
        self._block = [1] * len(modes)
        largest = max(step.tensors, key=lambda tensor: tensor.size).memory_order()
        for mode in dict.fromkeys((*reversed(largest), *reversed(modes))):
            self._block[modes.index(mode)] = min(step.extents[mode], _BLOCK // prod(self._block))

    def run(self, inputs: Sequence[np.ndarray], out: np.ndarray, scalars: tuple[Any, ...]) -> None:
        step, formula = self._step, self._step.formula
        factors = np.array(scalars, formula.dtype)
        views = [
            array.transpose(axes).reshape(shape)
            for array, axes, shape in zip(inputs, self._axes, self._shapes)
        ]
        reduce = _BINARY[formula.reduce]
        for place in self._places(0, self._kept):
            if views:
                parts = self._places(self._kept, len(self._shape))
                sums = (self._reduced(views, place + part, factors) for part in parts)
                total = functools.reduce(reduce, sums)
            else:
                total = np.array(identity(formula.reduce, formula.dtype), formula.dtype)
            if formula.alpha is not None:
                total = factors[formula.alpha] * total
            index: Any = (*place, ...)
            if step.output.scale is not None:
                total = total + self._term(step.output, out[index], factors)
            out[index] = _cast(self._unary(formula.post, total), out.dtype)

    def _places(self, start: int, stop: int) -> Iterator[tuple[slice, ...]]:
        sides = zip(self._shape[start:stop], self._block[start:stop])
        return itertools.product(
            *[[slice(i, i + n) for i in range(0, size, n)] for size, n in sides]
        )

    def _reduced(
        self, views: list[np.ndarray], place: tuple[slice, ...], factors: np.ndarray
    ) -> Any:
        step = self._step
        terms = []
        for tensor, view in zip(step.inputs, views):
            parts = [part if size > 1 else slice(None) for part, size in zip(place, view.shape)]
            index: Any = (*parts, ...)
            terms.append(self._term(tensor, view[index], factors))
        combined = functools.reduce(_BINARY[step.formula.combine], terms)
        if not step.summed:
            return combined
        axes = tuple(range(self._kept, len(place)))
        return _BINARY[step.formula.reduce].reduce(combined, axes, step.formula.dtype)

    def _term(self, tensor: Access, block: np.ndarray, factors: np.ndarray) -> Any:
        dtype = self._step.formula.dtype
        # The absolute value of a complex number is taken before its imaginary part is dropped.
        stays_complex = tensor.unary is not None and block.dtype.kind == "c" != dtype.kind
        value = _cast(
            self._unary(tensor.unary, block if stays_complex else _cast(block, dtype)), dtype
        )
        return value if tensor.scale is None else factors[tensor.scale] * value

    def _unary(self, name: str | None, value: Any) -> Any:
        if name is None:
            return value
        return (_UNARY.get(name) or getattr(np, name))(np.asarray(value))


def _cast(value: Any, dtype: np.dtype) -> np.ndarray:
    array = np.asarray(value, object if dtype.kind == "O" else None)
    drops_imaginary = array.dtype.kind == "c" and dtype.kind not in "cbO"
    return (array.real if drops_imaginary else array).astype(dtype, copy=False)
