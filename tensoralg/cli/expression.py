"""An einsum expression with shapes, read as people type it, and the work that it stands for."""

import dataclasses
import math
import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import opt_einsum

from tensoralg.cli.terminal import UsageError, one_line

Shape = tuple[int, ...]

_SIZE = r"\d[\d_]{0,30}"
_NAMED_SIZE = rf"([^\s,;=]+)\s*=\s*({_SIZE})"


@dataclasses.dataclass(frozen=True)
class Expression:
    """Explicit labels for every operand and for the result, and each label's size."""

    inputs: tuple[str, ...]
    output: str
    sizes: Mapping[str, int]

    @classmethod
    def parse(cls, subscripts: str, shapes: Sequence[Shape]) -> "Expression":
        terms = _terms(subscripts)
        if len(terms) != len(shapes):
            raise UsageError(f"the expression has {len(terms)} operands but {len(shapes)} shapes")
        for position, (term, shape) in enumerate(zip(terms, shapes)):
            labels = len(term.replace("...", ""))
            if labels > len(shape) or (labels < len(shape) and "..." not in term):
                raise UsageError(f"operand {position} has labels {term!r} but shape {shape}")
        try:
            inputs, output, _ = opt_einsum.parser.parse_einsum_input(
                ("".join(subscripts.split()), *shapes), shapes=True
            )
        except ValueError as error:
            raise UsageError(f"cannot read {subscripts!r}: {one_line(error)}") from None
        sizes: dict[str, int] = {}
        owners: dict[str, int] = {}
        for position, (term, shape) in enumerate(zip(inputs.split(","), shapes)):
            for label, size in zip(term, shape):
                if sizes.get(label, 1) == 1:
                    sizes[label], owners[label] = size, position
                elif size not in (1, sizes[label]):
                    name = f"label {label!r}" if label in subscripts else "an axis of '...'"
                    raise UsageError(
                        f"{name} has size {sizes[label]} in operand {owners[label]} "
                        f"but size {size} in operand {position}"
                    )
        if repeated := [label for label in output if output.count(label) > 1]:
            raise UsageError(f"label {repeated[0]!r} appears twice in the output")
        if max(map(math.prod, [*shapes, [sizes[label] for label in output]])) >= 2**63:
            raise UsageError("an operand or the result would have 2**63 elements or more")
        return cls(tuple(inputs.split(",")), output, sizes)

    @property
    def subscripts(self) -> str:
        return f"{','.join(self.inputs)}->{self.output}"

    def shape(self, labels: str) -> Shape:
        return tuple(self.sizes[label] for label in labels)

    def elements(self, labels: str) -> int:
        """The number of index combinations: a repeated label counts once."""
        return math.prod(self.sizes[label] for label in set(labels))

    def steps(self, path: Sequence[Sequence[int]]) -> list[tuple[tuple[str, ...], str]]:
        """The labels that go into and come out of each step of a path."""
        live, steps = list(self.inputs), []
        for positions in path:
            taken = tuple(live[position] for position in positions)
            live = [term for position, term in enumerate(live) if position not in positions]
            needed = set(self.output).union(*live)
            kept = "".join(label for label in dict.fromkeys("".join(taken)) if label in needed)
            live.append(kept if live else self.output)
            steps.append((taken, live[-1]))
        return steps

    def flops(self) -> float:
        """Real arithmetic along opt_einsum's default path: one yardstick for every library."""
        if len(self.inputs) == 1:
            return float(max(self.elements(self.inputs[0]) - self.elements(self.output), 0))
        shapes = map(self.shape, self.inputs)
        return float(opt_einsum.contract_path(self.subscripts, *shapes, shapes=True)[1].opt_cost)


def read_shapes(subscripts: str, words: Sequence[str]) -> tuple[Shape, ...]:
    """One shape for each operand, or one size for each label.

    >>> read_shapes("ij,j", ["64x32", "(32,)"])
    ((64, 32), (32,))
    >>> read_shapes("ij,j", ["i=64,", "j=32"])
    ((64, 32), (32,))
    """
    text = " ".join(words)
    if "=" not in text:
        # Spaces separate operands, except beside a separator or inside brackets.
        shape = r"\([^()]*\)|\[[^\[\]]*\]|[^\s;()\[\]]+"
        parts = re.findall(shape, re.sub(r"\s*([xX×*])\s*", r"\1", text))
        return tuple(_read_shape(part) for part in parts if part.strip(",[]") or part == "[]")
    if rest := re.sub(_NAMED_SIZE, "", text).strip(" ,;"):
        raise UsageError(f"cannot read {rest!r} as a size: write each as i=64, or give only shapes")
    sizes: dict[str, int] = {}
    for label, digits in re.findall(_NAMED_SIZE, text):
        size = int(digits.replace("_", ""))
        if sizes.setdefault(label, size) != size:
            raise UsageError(f"label {label!r} is given two sizes, {sizes[label]} and {size}")
    return shapes_from_sizes(subscripts, sizes)


def shapes_from_sizes(subscripts: str, sizes: Mapping[str, int]) -> tuple[Shape, ...]:
    if "..." in subscripts:
        raise UsageError("an expression with '...' needs one shape for each operand")
    terms = _terms(subscripts)
    labels = dict.fromkeys("".join(terms))
    if unknown := [label for label in sizes if label not in labels]:
        raise UsageError(f"the expression has no label {unknown[0]!r}")
    if missing := [label for label in labels if label not in sizes]:
        raise UsageError(f"no size is given for label {', '.join(map(repr, missing))}")
    return tuple(tuple(sizes[label] for label in term) for term in terms)


def read_dtype(name: Any) -> str:
    try:
        dtype = np.dtype(name)
    except (TypeError, ValueError, SyntaxError):
        dtype = None
    if dtype is None or dtype.kind not in "biufc":
        raise UsageError(f"{name!r} is not a numeric dtype, such as float32 or complex128")
    return dtype.name


def _terms(subscripts: str) -> list[str]:
    inputs, _, output = "".join(subscripts.split()).partition("->")
    for character in (inputs.replace(",", "") + output).replace("...", ""):
        if character.isascii() and not character.isalpha():
            hint = "; put the expression in quotes" if inputs.endswith("-") else ""
            raise UsageError(f"{character!r} in {subscripts!r} is not a label{hint}")
    return inputs.split(",")


def _read_shape(word: str) -> Shape:
    inside = word.strip("()[], ")
    sizes = re.split(r"\s*[xX×*,\s]\s*", inside) if inside else []
    if not all(re.fullmatch(_SIZE, size) for size in sizes):
        raise UsageError(f"cannot read {word!r} as a shape: write 64x32, 64,32 or i=64 j=32")
    return tuple(int(size.replace("_", "")) for size in sizes)
