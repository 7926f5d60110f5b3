"""Hypothesis strategies for expressions and for the ways an operand can lie in memory."""

from dataclasses import dataclass

import numpy as np
from hypothesis import strategies as st

INTEGERS = ["int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "uint64"]
FLOATS = ["float32", "float64", "complex64", "complex128"]
DTYPES = ["bool", *INTEGERS, "float16", *FLOATS]

seeds = st.integers(0, 2**16)


@dataclass(frozen=True)
class Expression:
    subscripts: str
    shapes: list


@st.composite
def expressions(draw, labels="abcdE", operands=(1, 4), extents=(2, 3, 4, 1, 2, 3, 0), plain=False):
    """Unless `plain`, with diagonals, ellipses, broadcasting and implicit outputs."""

    def sometimes():
        return not plain and draw(st.integers(0, 4)) == 4

    sizes = {label: draw(st.sampled_from(extents)) for label in labels}
    covered = draw(st.lists(st.integers(1, 3), max_size=2)) if sometimes() else None
    terms, shapes = [], []
    for _ in range(draw(st.integers(*operands))):
        rank = draw(st.sampled_from([2, 3, 1, 4, 2, 0]))
        if sometimes():
            term = [draw(st.sampled_from(labels)) for _ in range(rank)]
        else:
            term = list(draw(st.permutations(labels))[:rank])
        stretched = draw(st.sampled_from(labels)) if sometimes() else None
        shape = [1 if label == stretched else sizes[label] for label in term]
        if covered is not None and not sometimes():
            position = draw(st.integers(0, len(term)))
            own = covered[draw(st.integers(0, len(covered))) :]
            term.insert(position, "...")
            shape[position:position] = [1 if sometimes() else extent for extent in own]
        terms.append(term)
        shapes.append(tuple(shape))
    text = ",".join(map("".join, terms))
    if not sometimes():
        used = draw(st.permutations(sorted({label for term in terms for label in term})))
        text += "->" + "".join(x for x in used if x == "..." or draw(st.booleans()))
    return Expression(text, shapes)


@dataclass(frozen=True)
class Layout:
    """The order of the axes in memory, each axis's step, and the margin before its start."""

    order: list
    steps: list
    margin: int

    def embed(self, xp, values):
        """A view that holds `values` (their first slice, where the step is 0), and its storage."""
        extents = [self.margin + max(1, n * abs(step)) for n, step in zip(values.shape, self.steps)]
        storage = np.full([extents[axis] for axis in self.order], 77).astype(values.dtype)
        first = tuple(slice(None if step else 1) for step in self.steps)
        self._select(storage, values.shape)[...] = values[first]
        storage = xp.asarray(storage)
        view = self._select(storage, values.shape)
        return (view if all(self.steps) else xp.broadcast_to(view, values.shape)), storage

    def _select(self, storage, shape):
        if not shape:
            return storage
        view = storage.transpose([self.order.index(axis) for axis in range(len(shape))])
        spans = [n * abs(step) if step else min(n, 1) for n, step in zip(shape, self.steps)]
        view = view[tuple(slice(self.margin, self.margin + span) for span in spans)]
        return view[tuple(slice(None, None, step or 1) for step in self.steps)]


@st.composite
def layouts(draw, rank, steps=(1, 1, 1, 2, -1, -2, 0)):
    order = list(draw(st.permutations(range(rank))))
    if draw(st.booleans()):
        return Layout(order, [1] * rank, 0)
    return Layout(order, [draw(st.sampled_from(steps)) for _ in order], draw(st.integers(0, 1)))


def strided(data, xp, operands, **choices):
    """Equal views of the operands, on the host and on the device."""
    chosen = [data.draw(layouts(operand.ndim, **choices)) for operand in operands]
    return [[x.embed(module, y)[0] for x, y in zip(chosen, operands)] for module in (np, xp)]
