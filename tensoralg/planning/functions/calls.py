"""Puts a function's nodes in an order, and gives each its place in memory.

Each array is made just before its first reader needs it, which keeps few alive at once.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from math import prod
from typing import Any, NamedTuple

import numpy as np

from tensoralg.planning.functions.values import (
    Axes,
    Fused,
    Input,
    Node,
    Reshape,
    Shape,
    Sum,
    Update,
    Use,
    axes_of,
    in_order,
    points,
    readers,
)
from tensoralg.planning.orders import producer_orders
from tensoralg.planning.requests import EINSUM, Layout, Operation
from tensoralg.planning.sizes import typical
from tensoralg.planning.steps import Access, Unrolled, dense_strides


class Window(NamedTuple):
    """A tensor in one of the buffers. The offset is in elements."""

    buffer: int
    offset: int
    tensor: Access


class Call(NamedTuple):
    operation: Operation
    inputs: tuple[Window, ...]
    output: Window
    scalars: tuple[Any, ...]  # numbers, and `RunTime`s


class _Stored(NamedTuple):
    buffer: int
    offset: int
    shape: Shape
    strides: tuple[int, ...]
    dtype: np.dtype
    order: tuple[int, ...] | None = None  # its axes from slow to fast, if it fills a new buffer

    def window(self, axes: Axes, extents: Shape) -> Window:
        offset, strides = self.offset, dict[int, int]()
        for (label, start, step), stride in zip(axes, self.strides):
            offset = offset + start * stride
            if label is not None:
                strides[label] = strides.get(label, 0) + step * stride
        modes = tuple(sorted(strides, key=lambda label: -abs(typical(strides[label]))))
        shape, ordered = (tuple([each[x] for x in modes]) for each in (extents, strides))
        return Window(self.buffer, offset, Access(modes, shape, ordered, self.dtype))

    def whole(self) -> Window:
        return self.window(axes_of(self.shape), self.shape)


@dataclass
class Calls:
    """Buffers number the inputs first. Some of the others are the results."""

    calls: list[Call] = field(default_factory=list)
    buffers: dict[int, tuple[int, np.dtype]] = field(default_factory=dict)  # elements of the others
    # A buffer, its shape, and the transpose that the caller gets.
    results: list[tuple[int, Shape, tuple[int, ...]]] = field(default_factory=list)


def make_calls(
    inputs: Sequence[Layout], results: Sequence[tuple[Use, Shape]], updates: dict[int, Use]
) -> Calls:
    """`updates` has the last value of each input that the function changes."""
    return _Writer(inputs, results, updates).made


class _Writer:
    def __init__(
        self,
        inputs: Sequence[Layout],
        results: Sequence[tuple[Use, Shape]],
        updates: dict[int, Use],
    ) -> None:
        ends = [*[use for use, _ in results], *updates.values()]
        nodes = in_order(ends)
        self.made, self._readers = Calls(), readers(nodes, ends)
        self._inputs = [
            _Stored(n, 0, x.shape, tuple([s // x.dtype.itemsize for s in x.strides]), x.dtype)
            for n, x in enumerate(inputs)
        ]
        self._stored: dict[Node, _Stored] = {}
        self._unread: Counter[int] = Counter()  # the reads of each buffer that are still to come
        self._orders: dict[Node, tuple[int, ...]] = {}  # that readers would like
        self._homes = {
            use.node: self._inputs[position]
            for position, use in updates.items()
            if use == use.node.whole() and use.node.shape == inputs[position].shape
        }
        for node in nodes:
            if type(node.operation) is Input:
                self._keep(node, self._inputs[node.operation.position])
        for use, shape in results:
            self._wish_c_order(use, shape)
        for use in ends:
            self._store(use.node)
        for use, shape in results:
            self._give(use, shape)
        self._write_back(updates)

    def _store(self, last: Node) -> None:
        """Without recursion, since a function may have thousands of terms."""
        waiting = [iter([last])]
        while waiting:
            node = next(waiting[-1], None)
            if node is None:
                waiting.pop()
            elif node not in self._stored:
                kind = type(node.operation)
                make = {Reshape: self._reshape, Update: self._update}.get(kind, self._compute)
                waiting.append(make(node))

    def _compute(self, node: Node) -> Iterator[Node]:
        """Like the next two, it yields each node that must be stored before it can go on."""
        is_sum, target = type(node.operation) is Sum, None
        parts = list(zip(node.operation.factors, node.uses)) if is_sum else [(1, node.whole())]
        for factor, (part, axes) in parts:
            yield from [use.node for use in part.uses]
            # The part's labels become the node's, and those that it reduces follow them.
            reduced = part.extents[part.rank :]
            extents = (*node.shape, *reduced)
            outer = (*axes, *axes_of(reduced, range(node.rank, len(extents))))
            inputs = [self._read(use.through(outer), extents) for use in part.uses]
            is_first = target is None
            if target is None:
                target = None if reduced else self._reusable(node, part.uses, inputs)
                target = target or self._new_for(node, inputs)
            self._call(part.operation, inputs, target.whole(), extents, factor, not is_first)
        assert target is not None
        self._keep(node, target)

    def _reshape(self, node: Node) -> Iterator[Node]:
        (use,), shape = node.uses, node.operation.source
        self._wish_c_order(use, shape)
        yield use.node
        source, order = self._read(use, shape), tuple(range(node.rank))
        modes = tuple([label for label, extent in enumerate(shape) if extent != 1])
        if source.tensor != Access.dense(modes, dict(enumerate(shape)), node.dtype):
            source = self._copied(source, shape).whole()
        elif self._stored[use.node].order is None or not use.covers(shape):
            order = None  # type: ignore[assignment]
        strides = dense_strides(node.shape)
        self._keep(node, _Stored(*source[:2], node.shape, strides, node.dtype, order))

    def _update(self, node: Node) -> Iterator[Node]:
        old, new = node.uses
        if old == old.node.whole() and old.node.shape == node.shape:
            if node in self._orders:
                self._orders.setdefault(old.node, self._orders[node])
            if node in self._homes:
                self._homes.setdefault(old.node, self._homes[node])
        yield from (old.node, new.node)
        source = self._read(old, node.shape)
        target = self._reusable(node, [old], [source]) or self._new_for(node, [source])
        self._call(EINSUM, [source], target.whole(), node.shape)
        shape = node.operation.shape
        self._call(
            EINSUM, [self._read(new, shape)], target.window(node.operation.axes, shape), shape
        )
        self._keep(node, target)

    def _give(self, use: Use, shape: Shape) -> None:
        stored = self._stored[use.node]
        is_given = any(buffer == stored.buffer for buffer, *_ in self.made.results)
        if stored.order is None or is_given or not use.covers(shape):
            stored = self._copied(stored.window(use.axes, shape), shape)
            use = Use(use.node, axes_of(shape))
        order = [use.axes[axis].label for axis in stored.order or ()]
        labels = [label for label in order if label is not None]
        for label in sorted(set(range(len(shape))).difference(labels)):
            labels.insert(label, label)
        turn = tuple([labels.index(label) for label in range(len(shape))])
        self.made.results.append((stored.buffer, tuple([shape[x] for x in labels]), turn))

    def _write_back(self, updates: dict[int, Use]) -> None:
        """One input's last value may be another's first, so all are read before any is written."""
        copies = []
        for position, use in updates.items():
            target = self._inputs[position]
            source = self._stored[use.node].window(use.axes, target.shape)
            if source.buffer in updates and source != target.whole():
                source = self._copied(source, target.shape).whole()
            copies.append((source, target))
        for source, target in copies:
            self._call(EINSUM, [source], target.whole(), target.shape)

    def _read(self, use: Use, extents: Shape) -> Window:
        stored = self._stored[use.node]
        self._unread[stored.buffer] -= 1
        return stored.window(use.axes, extents)

    def _keep(self, node: Node, stored: _Stored) -> None:
        self._stored[node] = stored
        self._unread[stored.buffer] += self._readers[node]

    def _wish_c_order(self, use: Use, shape: Shape) -> None:
        if use.covers(shape):
            order = sorted(range(use.node.rank), key=lambda axis: use.axes[axis].label or 0)
            self._orders.setdefault(use.node, tuple(order))

    def _reusable(
        self, node: Node, uses: Sequence[Use], inputs: Sequence[Window]
    ) -> _Stored | None:
        """Memory that an elementwise pass may overwrite, as nothing later reads it."""
        choices = [self._homes[node]] if node in self._homes else []
        for use, window in zip(uses, inputs):
            if self._stored[use.node].order is not None and use.node.dtype == node.dtype:
                own = self._new_layout(node, window.tensor.modes, window.buffer)
                is_liked = node not in self._orders or own.strides == self._liked(node).strides
                is_whole = prod(node.shape) == self.made.buffers[window.buffer][0]
                choices += [own] if is_liked and is_whole and own.whole() == window else []
        for stored in choices:
            reads = {window for window in inputs if window.buffer == stored.buffer}
            if not self._unread[stored.buffer] and reads <= {stored.whole()}:
                return stored
        return None

    def _liked(self, node: Node) -> _Stored:
        return self._new_layout(node, self._orders[node], 0)

    def _new_for(self, node: Node, inputs: Sequence[Window]) -> _Stored:
        """Unless a reader has a wish, the layout follows the inputs of the first part."""
        tensors, kept = [window.tensor for window in inputs], frozenset(range(node.rank))
        order = self._orders.get(node) or (producer_orders(tensors, kept)[-1] if tensors else ())
        return self._new(self._new_layout(node, order, len(self._inputs) + len(self.made.buffers)))

    @staticmethod
    def _new_layout(node: Node, order: Sequence[int], buffer: int) -> _Stored:
        return _dense(buffer, node.shape, order, node.dtype)

    def _new(self, stored: _Stored) -> _Stored:
        self.made.buffers[stored.buffer] = prod(stored.shape), stored.dtype
        return stored

    def _copied(self, source: Window, shape: Shape) -> _Stored:
        """In C order."""
        buffer = len(self._inputs) + len(self.made.buffers)
        target = self._new(_dense(buffer, shape, (), source.tensor.dtype))
        self._call(EINSUM, [source], target.whole(), shape)
        return target

    def _call(
        self,
        how: Operation | Fused,
        inputs: Sequence[Window],
        output: Window,
        extents: Shape,
        factor: Any = 1,
        adds: bool = False,
    ) -> None:
        if isinstance(how, Fused) and isinstance(how.formula, Unrolled):
            operation = Operation(how.formula, how.reduce)
            self.made.calls.append(Call(operation, (*inputs,), output, how.scalars))
            return
        operation, scalars, inputs = _as_operation(how, inputs, output)
        if factor != 1:
            operation, scalars = replace(operation, alpha=len(scalars)), (*scalars, factor)
        if adds:
            operation, scalars = replace(operation, beta=len(scalars)), (*scalars, 1)
        present = {mode for window in inputs for mode in window.tensor.modes}
        for label, extent in enumerate(extents):
            if extent != 1 and label not in present:  # every input is the same along it
                buffer, offset, x = inputs[0]
                wider = Access((label, *x.modes), (extent, *x.shape), (0, *x.strides), x.dtype)
                inputs[0] = Window(buffer, offset, wider)
        if (operation, inputs) != (EINSUM, [output]):
            self.made.calls.append(Call(operation, tuple(inputs), output, scalars))


def _dense(buffer: int, shape: Shape, order: Sequence[int], dtype: np.dtype) -> _Stored:
    """Axes that `order` lacks come first."""
    order = [axis for axis in order if shape[axis] != 1]
    order = (*[axis for axis in range(len(shape)) if axis not in order], *order)
    strides = dict(zip(order, dense_strides([shape[axis] for axis in order])))
    own = tuple([0 if extent == 1 else strides[axis] for axis, extent in enumerate(shape)])
    return _Stored(buffer, 0, shape, own, dtype, order)


def _as_operation(
    how: Operation | Fused, inputs: Sequence[Window], output: Window
) -> tuple[Operation, tuple[Any, ...], list[Window]]:
    """A pass that only copies or multiplies is stated as that, since more routes take it."""
    if isinstance(how, Operation):
        return how, (), list(inputs)
    names = [node.operation for node in how.formula.nodes]
    if names in ([("term", 0)], [("term", 0), ("term", 1), "mul"]):
        return Operation(reduce=how.reduce, distributes=how.reduce == "add"), (), list(inputs)
    # A formula applies to two terms or more. The extra ones are read, and not used.
    buffer, offset, _ = first = inputs[0] if inputs and points(inputs[0].tensor.shape) else output
    spare = Window(buffer, offset, Access((), (), (), first.tensor.dtype))
    operation = Operation(how.formula, how.reduce, distributes=False)
    return operation, how.scalars, [*inputs, *[spare] * (2 - len(inputs))]
