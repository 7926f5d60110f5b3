"""From a traced function to its calls, and from those to launches on one device."""

import copy
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from tensoralg.planning.functions import fusing, products, sums, unrolling
from tensoralg.planning.functions.builder import Builder
from tensoralg.planning.functions.calls import Call, Calls, Window, make_calls
from tensoralg.planning.functions.values import Node, RunTime, Shape, Use, in_order, points
from tensoralg.planning.problems import build_problem
from tensoralg.planning.programs import Lifetime, Program, make_program
from tensoralg.planning.requests import Layout, Request
from tensoralg.planning.routing import Route, Router, Task
from tensoralg.planning.sizes import is_fixed
from tensoralg.planning.steps import FULL_ALIGNMENT, Formula, Step, Unrolled, alignment_of
from tensoralg.planning.subscripts import Subscripts
from tensoralg.planning.symbolic import resized, typical_problem
from tensoralg.settings import Options

_FACTORING_ROUNDS = 4  # a new sum may have common factors of its own


@dataclass(frozen=True)
class Function:
    """What tracing found."""

    inputs: Sequence[Layout]
    results: Sequence[tuple[Use, Shape]]
    updates: dict[int, Use]  # the last value of each input that it changes
    asked: Sequence[Node]  # each operation that it ran

    @property
    def ends(self) -> list[Use]:
        return [*[use for use, _ in self.results], *self.updates.values()]

    def describe(self) -> str:
        """Equal only for functions that have the same plan."""
        nodes = [(x, x.operation, x.uses, x.extents, x.rank, x.dtype) for x in in_order(self.ends)]
        return repr((self.inputs, nodes, self.results, self.updates))


def plan_calls(
    function: Function,
    rates_of: products.RatesOf,
    side_by_side_bytes: int,
    shares: bool,
    joins: bool = True,
    serial_seconds: float | None = None,
) -> tuple[Calls, Counter[str]]:
    """The calls, and what was done to them. Sharing and factoring may take more memory.

    Unless it `joins`, no other work becomes part of a contraction, so a library can still run that.
    Work on small tensors is unrolled only if there are `serial_seconds`, as `unroll` takes them.
    """
    builder, done = Builder(), Counter[str]()
    builder.asked += function.asked  # so that new nodes get new numbers
    ends = _copied(function.ends)
    if all(points(node.extents) for node in in_order(ends)):
        if joins:
            products.merge_products(ends)
        if shares:
            ends = products.split_into_pairs(ends, builder, rates_of)
            for _ in range(_FACTORING_ROUNDS):
                sums.flatten_sums(ends)
                done["factored"] += (saved := sums.factor_sums(ends, builder, rates_of))
                if not saved:
                    break
            if serial_seconds is not None:
                done["fused"] = unrolling.unroll(
                    ends, ends[len(function.results) :], rates_of, serial_seconds
                )
            if joins:
                products.merge_products(ends)
    sums.flatten_sums(ends)
    nodes = in_order(ends)
    counts = Counter([use.node for node in nodes for use in node.uses])
    done["shared"] = sum([node.is_contraction and counts[node] > 1 for node in nodes])
    fusing.accumulate_sums(ends, builder, side_by_side_bytes, function.updates)
    done["fused"] += fusing.fuse(ends, joins)
    results = [(use, shape) for use, (_, shape) in zip(ends, function.results)]
    calls = make_calls(function.inputs, results, dict(zip(function.updates, ends[len(results) :])))
    done["accumulated"] = sum([call.operation.beta is not None for call in calls.calls])
    return calls, done


def _copied(ends: Sequence[Use]) -> list[Use]:
    """Rewrites change nodes, and a function may be planned again."""
    new: dict[Node, Node] = {}
    for node in in_order(ends):
        new[node] = copy.copy(node)
        new[node].uses = tuple([Use(new[use.node], use.axes) for use in node.uses])
    return [Use(new[use.node], use.axes) for use in ends]


def request_of(call: Call, options: Options) -> tuple[Request, list[Layout], Layout]:
    *inputs, output = [window.tensor for window in (*call.inputs, call.output)]
    request = Request(
        Subscripts(tuple([tensor.modes for tensor in inputs]), output.modes),
        options,
        dtype=output.dtype,
        casting="unsafe",
        operation=call.operation,
    )
    return request, list(map(Layout.of, inputs)), Layout.of(output)


def resolved(scalars: Sequence[Any], numbers: Sequence[Any]) -> tuple[Any, ...]:
    return tuple([numbers[x.position] if type(x) is RunTime else x for x in scalars])


class Launch(NamedTuple):
    step: Step
    route: Route
    places: tuple[tuple[int, int], ...]  # for each tensor, an array and a number of bytes into it
    scalars: tuple[Any, ...]


@dataclass(frozen=True)
class FunctionProgram:
    """Arrays are numbered: the inputs, the results, and then the intermediates."""

    instructions: Sequence[Launch]
    inputs: int
    given: int  # the inputs and results
    sizes: Sequence[int]  # in bytes, of the intermediates
    alignments: Sequence[int]  # that the given arrays must have
    spans: Sequence[int | None]  # the bytes of each given array, if they follow its address closely
    options: Options

    @property
    def seconds(self) -> float:
        return sum([launch.route.seconds for launch in self.instructions])

    def lifetimes(self) -> list[Lifetime]:
        times: dict[int, list[int]] = {}
        for time, launch in enumerate(self.instructions):
            for array, _ in launch.places:
                times.setdefault(array - self.given, [time, time])[1] = time
        return [Lifetime(size, *times.get(n, (0, 0))) for n, size in enumerate(self.sizes)]


def route_calls(
    calls: Calls,
    inputs: Sequence[Layout],
    options: Options,
    new_router: Callable[[], Router],
    task_of: Callable[[Route, Step], Task] | None,
    alignments: Sequence[int] = (),
) -> FunctionProgram:
    """`task_of` carries a route over to a family. It is None if all sizes are fixed."""
    order = [*range(len(inputs)), *[buffer for buffer, *_ in calls.results]]
    arrays = {x: n for n, x in enumerate(dict.fromkeys([*order, *calls.buffers]))}
    alignments = [*alignments, *[FULL_ALIGNMENT] * (len(arrays) - len(alignments))]
    nbytes = {arrays[x]: count * dtype.itemsize for x, (count, dtype) in calls.buffers.items()}
    sizes = [nbytes[array] for array in range(len(order), len(arrays))]
    programs: dict[Any, Program] = {}
    launches = []

    def place_of(window: Window) -> tuple[int, int]:
        return arrays[window.buffer], window.offset * window.tensor.dtype.itemsize

    for call in calls.calls:
        windows = (*call.inputs, call.output)
        *places, last = both = list(map(place_of, windows))
        aligned = [
            min(alignments[array], alignment_of(at) if is_fixed(at) else x.tensor.dtype.itemsize)
            for (array, at), x in zip(both, windows)
        ]
        if isinstance(how := call.operation.combine, Unrolled):
            *given, made = (window.tensor for window in windows)
            formula = Formula(made.dtype, how, call.operation.reduce)
            step = Step(tuple(given), made, formula).aligned(aligned)
            launches.append(Launch(step, new_router().unrolled(step), tuple(both), call.scalars))
            continue
        problem = build_problem(*request_of(call, options)).aligned(aligned)
        if (program := programs.get(problem)) is None:
            program = make_program(typical_problem(problem), new_router())
            programs[problem] = program = resized(program, problem, task_of) if task_of else program
        for each in program.instructions:
            if each is program.instructions[-1]:
                places.append(last)
            else:
                places.append((len(order) + len(sizes), 0))
                sizes.append(each.step.output.nbytes)
            own = (*[places[slot] for slot in each.sources], places[-1])
            launches.append(Launch(each.step, each.route, own, call.scalars))
    spans = [*map(_span, inputs), *[nbytes[array] for array in range(len(inputs), len(order))]]
    counts = len(inputs), len(order)
    return FunctionProgram(launches, *counts, sizes, alignments[: len(order)], spans, options)


def _span(layout: Layout) -> int | None:
    axes = sorted(zip(layout.squeezed().strides, layout.squeezed().shape))
    nbytes = layout.dtype.itemsize
    for stride, extent in axes:
        if stride != nbytes:
            return None
        nbytes = nbytes * extent
    return nbytes
