"""Grouped products and copies of a few elements, by NumPy's index arrays. They need no compiler."""

import numpy as np

from tensoralg.engines.cpu.quiet import quiet
from tensoralg.engines.grouped import Copies, Launch, Products, records_of, sizes_of, strides_of
from tensoralg.kernels.grouped.words import MODE_WORDS, OFFSET, Step


def _offsets(shapes: np.ndarray, starts: np.ndarray, strides: np.ndarray) -> np.ndarray:
    """Of every point of every box, for each of the tensors along the first axis."""
    boxes, size = records_of(shapes)
    box = np.arange(len(boxes)).repeat(sizes_of(boxes))
    boxes = boxes.take(box, 0)
    indices = (np.arange(size) - boxes[:, OFFSET])[:, None] // strides_of(boxes)
    indices %= shapes.take(box, 0)
    return starts.take(box, 1) + np.add.reduce(strides.take(box, 1) * indices, 2)


def products_launch(products: Products) -> Launch:
    columns = products.step.words[len(Step) :].reshape(-1, MODE_WORDS).T
    blocks = (*products.factors(), np.arange(len(products.depths)).repeat(products.counts()))
    records = [table.take(own, 0) for table, own in zip(products.records, blocks)]
    depth = products.step.extents[-1]
    kept = columns[0, : columns.shape[1] - len(depth)]
    left, right, output = _offsets(
        np.concatenate([records[2].take(kept, 1), records[0].take(depth, 1)], 1),
        np.array([own[:, OFFSET] for own in records]),
        np.array([own.take(strides, 1) for own, strides in zip(records, columns[1:])]),
    )
    order = output.argsort(kind="stable")
    left, right = left.take(order), right.take(order)
    starts = output.take(order).searchsorted(np.arange(products.size))

    def run(a: np.ndarray, b: np.ndarray, out: np.ndarray) -> None:
        np.add.reduceat(a[left] * b[right], starts, 0, None, out)

    return Launch(lambda *arrays: quiet().run(run, *arrays), 3 * left.nbytes)


def copies_launch(copies: Copies) -> Launch:
    strides = np.array([copies.columns(1), copies.columns(2)])
    taken, placed = _offsets(copies.columns(0), copies.table[:, :2].T, strides)

    def run(source: np.ndarray, target: np.ndarray) -> None:
        target[placed] = source[taken]

    return Launch(run, 2 * taken.nbytes)
