"""``tensoralg explain``: the plan of an expression, with no arrays and no GPU."""

import dataclasses
from argparse import Namespace
from collections.abc import Sequence
from pathlib import Path

import numpy as np

import tensoralg as ta
from tensoralg.cli.arguments import check_outputs, read_options
from tensoralg.cli.bench import workloads
from tensoralg.cli.expression import Expression, read_dtype
from tensoralg.cli.terminal import UsageError, one_line
from tensoralg.planning.requests import Layout

# A picture of more operands than this has no room for their labels.
_MOST_LABELLED_OPERANDS = 24


@dataclasses.dataclass(frozen=True)
class _Node:
    title: str
    labels: str
    children: tuple["_Node", ...] = ()


class _FortranSpec(ta.Spec):
    def layout(self) -> Layout:
        return Layout(
            self.shape, Layout.dense(self.shape[::-1], self.dtype).strides[::-1], self.dtype
        )


def explain(arguments: Namespace) -> int:
    options = read_options(arguments.option)
    if arguments.device == "cuda":
        options["device"] = "cuda"
    check_outputs([], arguments.plot)
    named = {case.name: case for case in workloads.shipped(options.get("device") or "cpu")}
    if arguments.expression in named and not arguments.shapes:
        case = named[arguments.expression]
    else:
        case = workloads.typed_case(arguments.expression, arguments.shapes, arguments.dtype)
    if case.files:
        specs = [_spec_of(workloads.open_array(file)) for file in case.files]
    else:
        specs = [ta.Spec(shape, read_dtype(arguments.dtype or case.dtype)) for shape in case.shapes]
    try:
        plan = ta.plan(case.subscripts, *specs, **options)
    except (ValueError, TypeError, RuntimeError, MemoryError, ImportError) as error:
        raise UsageError(one_line(error)) from None
    print(plan)
    if arguments.tree or arguments.plot:
        root = _tree(case.expression, plan.path)
        if arguments.tree:
            _print_tree(root, case.expression)
        if arguments.plot:
            _draw_tree(root, case.expression, arguments.plot)
    return 0


def _spec_of(array: np.ndarray) -> ta.Spec:
    return (ta.Spec if array.flags.c_contiguous else _FortranSpec)(array.shape, array.dtype)


def _tree(expression: Expression, path: Sequence[Sequence[int]]) -> _Node:
    live = [_Node(f"operand {n}", labels) for n, labels in enumerate(expression.inputs)]
    for positions, (_, labels) in zip(path, expression.steps(path)):
        children = tuple(live[position] for position in sorted(positions))
        live = [node for position, node in enumerate(live) if position not in positions]
        live.append(_Node("partial" if live else "result", labels, children))
    return live[0]


def _caption(node: _Node, expression: Expression) -> list[str]:
    shape = "x".join(map(str, expression.shape(node.labels))) or "scalar"
    return [part for part in (node.title, node.labels, shape) if part]


def _print_tree(root: _Node, expression: Expression) -> None:
    print()
    pending = [(root, "", "")]
    while pending:
        node, branch, indent = pending.pop()
        print(branch + "  ".join(_caption(node, expression)))
        for place, child in enumerate(reversed(node.children)):
            ends = ("|- ", "|  ") if place else ("`- ", "   ")
            pending.append((child, indent + ends[0], indent + ends[1]))


def _draw_tree(root: _Node, expression: Expression, path: Path) -> None:
    """Operands lie along the bottom. A line's width grows with the size of its tensor."""
    from matplotlib.figure import Figure

    count = len(expression.inputs)
    figure = Figure(figsize=(min(3 + 1.3 * count, 24), min(3 + 0.6 * count, 12)))
    axes = figure.subplots()
    nodes, pending = [], [root]
    while pending:
        nodes.append(pending.pop())
        pending += nodes[-1].children
    places: dict[int, tuple[float, float]] = {}
    leaves = iter(range(count))
    for node in reversed(nodes):  # Children come before their parent, from left to right.
        below = [places[id(child)] for child in node.children]
        x = sum(x for x, _ in below) / len(below) if below else next(leaves)
        y = max((y + 1 for _, y in below), default=0)
        places[id(node)] = x, y
        for child, (child_x, child_y) in zip(node.children, below):
            width = 0.5 + expression.elements(child.labels).bit_length() / 6
            axes.plot([child_x, child_x, x], [child_y, y, y], color="C0", linewidth=width)
        if count <= _MOST_LABELLED_OPERANDS:
            frame = {"boxstyle": "round", "facecolor": "white", "edgecolor": "grey"}
            caption = "\n".join(_caption(node, expression))
            axes.text(x, y, caption, ha="center", va="center", bbox=frame, parse_math=False)
    axes.set_axis_off()
    figure.savefig(path, dpi=130, bbox_inches="tight")
