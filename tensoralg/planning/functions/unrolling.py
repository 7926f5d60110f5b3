"""Joins the work on small tensors at each point of a batch, such as a mesh's cells, into one step.

Call by call, each product and sum of 3 x 3 tensors is a pass over memory. With its short labels
unrolled, the whole chain is one formula, and its intermediates never leave the processor.
"""

import functools
import heapq
import itertools
from collections import Counter
from collections.abc import Sequence
from typing import Any

from tensoralg.planning import dtypes
from tensoralg.planning.families import LONGEST_EXACT
from tensoralg.planning.functions.builder import constant_of
from tensoralg.planning.functions.formulas import FormulaWriter
from tensoralg.planning.functions.products import RatesOf
from tensoralg.planning.functions.values import (
    Axes,
    Axis,
    Fused,
    Node,
    Scalar,
    Shape,
    Sum,
    Update,
    Use,
    axes_of,
    in_order,
    points,
    readers,
)
from tensoralg.planning.graphs import GraphBuilder
from tensoralg.planning.paths.cost import Rates
from tensoralg.planning.requests import Operation
from tensoralg.planning.steps import Place, Pointwise, Unrolled

# Real operations in a kernel's text. Each takes about 0.15 ms to compile.
_MOST_OPERATIONS, _WORTH_A_LOOP = 2048, 256
_MOST_NODES, _MOST_INPUTS, _MOST_SCALARS, _MOST_WRITES = 100, 24, 64, 1024
# Its arithmetic and its memory traffic take this many times as long as in a kernel for one step.
_ARITHMETIC_SLOWDOWN, _TRAFFIC_SLOWDOWN = 3, 1.6
_LINE = 8  # elements in a cache line


def unroll(
    results: Sequence[Use], updates: Sequence[Use], rates_of: RatesOf, serial_seconds: float
) -> int:
    """Gives the number of operations that became part of another's step.

    `updates` are the last values of arguments, which are cheaper to assign to in place.
    `serial_seconds` is the time that one thread takes for each operation.
    """
    nodes = in_order(results)
    counts, local = readers(nodes, results), dict[Node, int]()
    in_place = {use.node for use in updates}
    for node in reversed(nodes):
        if node in in_place and type(node.operation) is Update:
            in_place.add(node.uses[0].node)
    for position, node in enumerate(nodes):
        is_update = type(node.operation) is Update
        stays = is_update and (node in in_place or node.uses[0].node not in local)
        if _is_local(node) and not stays:
            local[node] = position
    absorbed, passed = 0, set[Node]()
    for root in reversed(local):
        most = 0 if root in passed else _MOST_NODES
        while most:
            group = _largest_group(root, local, counts, most)
            members = list(group.frames)
            if not group.pays(rates_of(root.dtype), serial_seconds):
                passed.update(members[: len(members) // 10])  # theirs would be nearly the same
                break
            if _Unroller(group).rewrite():
                absorbed += len(members) - 1
                passed.update(members)
                break
            most = len(members) // 2
    return absorbed


def _largest_group(
    root: Node, local: dict[Node, int], counts: Counter[Node], most: int
) -> "_Group":
    groups = [_Group(root, None, local, counts, most)]
    if groups[0].operations > _WORTH_A_LOOP:
        short = [x for x, n in enumerate(root.extents) if 1 < n <= LONGEST_EXACT]
        groups += [_Group(root, label, local, counts, most) for label in short]
    return max(groups, key=lambda group: (len(group.frames), group.rounds))


def _long(extents: Shape) -> list[int]:
    return [label for label, extent in enumerate(extents) if extent > LONGEST_EXACT]


def _short_points(extents: Shape) -> int:
    return points(extents) // points(extents, _long(extents))


def _is_local(node: Node) -> bool:
    """Whether each point along its long axes is made on its own, from a few numbers."""
    how, long = node.operation, _long(node.extents)
    if not long or long[-1] >= node.rank or node.dtype not in dtypes.BLAS_DTYPES:
        return False
    if any(use.node.dtype.kind == "c" != node.dtype.kind for use in node.uses):
        return False
    if type(how) is Update:
        own = [how.axes[axis] for axis in long]
        shape = [x.label is not None and x[1:] == (0, 1) and how.shape[x.label] for x in own]
        is_diagonal = len(set(own)) < len(own)
        return shape == [node.shape[axis] for axis in long] and not is_diagonal
    if type(how) is Operation:
        return not how.unary and how.reduce != "logaddexp"
    if type(how) is Sum:  # long products are better added into it, one after another
        return sum([x.node.is_contraction and not _is_local(x.node) for x in node.uses]) < 2
    return type(how) is str


def _uses(node: Node, labels: Sequence[Axis]) -> list[Use]:
    """What a node reads, for a reader who sees its labels like this."""
    if type(node.operation) is not Update:
        return [use.through(labels) for use in node.uses]
    window = {x.label: own for x, own in zip(node.operation.axes, labels) if x.label is not None}
    return [node.uses[0].through(labels), node.uses[1].through(window)]


def _is_number(use: Use) -> bool:
    return type(use.node.operation) is Scalar or constant_of(use) is not None


class _Group:
    """A node, and the local ones before it that nothing else reads, `most` in all.

    A short label that all of them have may stay a `loop`, which keeps the kernel short.
    """

    def __init__(
        self, root: Node, loop: int | None, local: dict[Node, int], counts: Counter[Node], most: int
    ) -> None:
        self.root, self.batch, self.loop = root, _long(root.extents), loop
        self.rounds = 1 if loop is None else root.extents[loop]
        self._shared = sorted(self.batch + ([] if loop is None else [loop]))
        self.frames: dict[Node, Axes] = {}  # how the root sees the axes of each member
        self.operations = 0  # at each point of the batch
        self._read: dict[Node, list[tuple[Node, Axes]]] = {root: []}  # each reader, and its frame
        waiting = [(0, root)]
        while waiting and len(self.frames) < most:
            _, node = heapq.heappop(waiting)  # its readers in the group all came before it
            if node is root or len(self._read[node]) == counts[node]:
                for use in self._take(node):
                    if use.node in local and use.node not in self._read:
                        heapq.heappush(waiting, (-local[use.node], use.node))
                    self._read.setdefault(use.node, []).append((node, self._frame(use.axes)))

    def _take(self, node: Node) -> list[Use]:
        """Make it a member if it fits, and give the arrays that it then reads."""
        seen = {frame for _, frame in self._read[node]} or {self._frame(axes_of(node.extents))}
        frame, *others = seen
        is_update = type(node.operation) is Update
        each = 0 if is_update else max(len(node.uses) - 1, 1) * dtypes.real_products(node.dtype)
        operations = self.operations + each * _short_points(node.extents)
        if (
            others
            or sorted([x.label for x in frame if x.label is not None]) != self._shared
            or node.dtype != self.root.dtype
            or operations > _MOST_OPERATIONS * self.rounds
            or (is_update and (self.loop is not None or _short_points(node.shape) > _MOST_WRITES))
        ):
            return []
        self.frames[node] = frame = (*frame, *[Axis(None)] * (len(node.extents) - len(frame)))
        self.operations = operations
        return [use for use in _uses(node, frame) if not _is_number(use)]

    def _frame(self, axes: Axes) -> Axes:
        """Only the labels that all members share are left."""
        return tuple([x if x.label in self._shared else Axis(None) for x in axes])

    def pays(self, rates: Rates, serial_seconds: float) -> bool:
        """Against the passes that remain where only products, or only elementwise work, fuse."""
        if all(_short_points(node.extents) == 1 for node in self.frames):
            return False
        count = points(self.root.extents, self.batch)
        stored = [
            count * self._traffic(node)
            for node in self.frames
            if node is not self.root and not self._fuses(node)
        ]
        moved = sum([points(x.shape) for x in self._read if x is self.root or x not in self.frames])
        apart = rates.seconds(count * self.operations, moved + sum(stored))
        work = _ARITHMETIC_SLOWDOWN * count * self.operations
        together = rates.seconds(int(work), int(_TRAFFIC_SLOWDOWN * moved))
        together = max(together, rates.step_seconds + self.operations * serial_seconds)
        return bool(stored) and together < apart + len(stored) * rates.step_seconds

    def _traffic(self, node: Node) -> int:
        """At each point, if it is stored. An update in place moves only the lines that it hits."""
        read = self._read[node]
        moved = [_short_points(node.shape) * (1 + len(read))]
        for reader, _ in read:
            if type(reader.operation) is Update and reader.uses[0].node is node:
                moved.append(2 * _LINE * len(read) * _short_points(reader.operation.shape))
        return min(moved)

    def _fuses(self, node: Node) -> bool:
        (reader, _), *others = self._read[node]
        if others or Update in (type(node.operation), type(reader.operation)):
            return False
        is_scaling = type(reader.operation) is Sum and len(reader.uses) == 1
        return is_scaling or node.is_contraction == reader.is_contraction


def _each(extent: int) -> list[Axis]:
    return [Axis(None, index) for index in range(extent)]


class _Unroller(FormulaWriter):
    """Here a use has an index for each short label, so it is one number at each point."""

    def __init__(self, group: _Group) -> None:
        super().__init__()
        self._group, self._terms = group, list[Use]()
        self._values: dict[Use, int] = {}

    def rewrite(self) -> bool:
        """Make the root the whole group's step, unless no kernel could take it."""
        root, batch, loop = self._group.root, self._group.batch, self._group.loop
        short = [label for label in root.whole().labels if label not in (*batch, loop)]
        outputs, writes = [], []
        for indices in itertools.product(*[_each(root.shape[label]) for label in short]):
            labels = dict(enumerate(axes_of(root.shape))) | dict(zip(short, indices))
            outputs.append(self._value(root.whole().through(labels)))
            writes.append(tuple([(label, x.start) for label, x in zip(short, indices)]))
        extents = list(root.extents)
        inputs, reads = self._inputs(extents)
        if not 0 < len(inputs) <= _MOST_INPUTS or len(self.scalars) > _MOST_SCALARS:
            return False
        if loop is not None and all(loop not in x.labels for x in (root.whole(), *inputs)):
            return False  # no tensor would give its extent
        graph = _eager(self._graph.finish(outputs))
        formula = Unrolled(0, graph.nodes, graph.outputs, (*batch,), loop, (*reads,), (*writes,))
        root.operation = Fused(formula, self.scalars, getattr(root.operation, "reduce", "add"))
        root.uses, root.extents = tuple(inputs), tuple(extents)
        return True

    def _inputs(self, extents: list[int]) -> tuple[list[Use], list[tuple[int, Place]]]:
        """Terms that differ along short axes are one input, which adds those to the labels."""
        sharing: dict[Any, list[int]] = {}
        for position, (node, axes) in enumerate(self._terms):
            is_index = [x.label is None and n <= LONGEST_EXACT for x, n in zip(axes, node.shape)]
            key = (node, *[None if is_own else x for x, is_own in zip(axes, is_index)])
            sharing.setdefault(key, []).append(position)
        inputs, reads = list[Use](), dict[int, tuple[int, Place]]()
        for (node, *_), positions in sharing.items():
            seen = [self._terms[position].axes for position in positions]
            varying = [axis for axis, column in enumerate(zip(*seen)) if len(set(column)) > 1]
            labels = dict(zip(varying, itertools.count(len(extents))))
            extents += [node.shape[axis] for axis in varying]
            for position, axes in zip(positions, seen):
                reads[position] = len(inputs), (*[(x, axes[n].start) for n, x in labels.items()],)
            whole = [Axis(labels[n]) if n in labels else x for n, x in enumerate(seen[0])]
            inputs.append(Use(node, tuple(whole)))
        return inputs, [reads[position] for position in sorted(reads)]

    def _value(self, use: Use) -> int:
        if use not in self._values:
            node, how = use.node, use.node.operation
            if _is_number(use) and node.dtype == self._group.root.dtype:
                value = self._computed(use)
            elif node not in self._group.frames:
                value = self._graph.add(("term", len(self._terms)), ())
                self._terms.append(use)
            elif type(how) is Update:
                value = self._value(_updated(use))
            else:
                value = self._reduced(use) if type(how) is Operation else self._computed(use)
            self._values[use] = value
        return self._values[use]

    def _reduced(self, use: Use) -> int:
        node, how, add = use.node, use.node.operation, self._graph.add
        combined = functools.partial(functools.reduce, lambda *pair: add(how.combine, pair))
        total, summed = None, zip(self._group.frames[node][node.rank :], node.extents[node.rank :])
        for indices in itertools.product(
            *[_each(n) if x.label is None else [x] for x, n in summed]
        ):
            values = list(map(self._value, _uses(node, (*use.axes, *indices))))
            if total is None:
                total = combined(values)
            elif len(values) > 1 and (how.combine, how.reduce) == ("mul", "add"):
                total = add("fma", [total, combined(values[:-1]), values[-1]])
            else:
                total = add(how.reduce, [total, combined(values)])
        assert total is not None
        return total


def _updated(use: Use) -> Use:
    """The element of an update's new part, if this one is in its window, or else of the old."""
    (old, new), how, window = use.node.uses, use.node.operation, {}
    for (label, start, step), own in zip(how.axes, use.axes):
        if label is not None and how.shape[label] > LONGEST_EXACT:
            window[label] = own
            continue
        index, rest = divmod(own.start - start, step)
        is_inside = not rest and 0 <= index < (1 if label is None else how.shape[label])
        if not is_inside or window.setdefault(label, Axis(None, index)).start != index:
            return old.through(use.axes)
    return new.through(window)


def _eager(graph: Pointwise) -> Pointwise:
    """Each operation follows the last term that it needs, so few values wait in registers."""
    ready: list[int] = []
    for number, node in enumerate(graph.nodes):
        ready.append(max([ready[source] for source in node.sources], default=number))
    builder, numbers = GraphBuilder[Any](0), dict[int, int]()
    for number in sorted(range(len(ready)), key=ready.__getitem__):
        node = graph.nodes[number]
        numbers[number] = builder.add(node.operation, [numbers[x] for x in node.sources])
    return builder.finish([numbers[output] for output in graph.outputs])
