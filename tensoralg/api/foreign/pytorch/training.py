"""Plans a forward pass together with its backward pass."""

from collections.abc import Sequence
from dataclasses import dataclass

from tensoralg.api.foreign.pairs import Pair, split_into_pairs
from tensoralg.api.foreign.pytorch.gradients import Gradient, without
from tensoralg.api.operands import require_gpu_packages
from tensoralg.api.slicing.executors import router_for
from tensoralg.planning.problems import Problem, build_problem
from tensoralg.planning.programs import Program, make_program
from tensoralg.planning.requests import Layout
from tensoralg.planning.routing import Router
from tensoralg.planning.trees import MOST_FUSED_INPUTS

# What Python and autograd add to each contraction: a third of a 4 x 4 product with its gradients.
_CALL_SECONDS = 1e-5
_LEAST_COMPILED_POINTS = 2**22  # a GPU runs a smaller pair on kernels that serve all shapes


@dataclass(frozen=True)
class Training:
    """Autograd keeps the results of `pairs`. With none, the whole call is one node."""

    pairs: Sequence[Pair] = ()
    programs: Sequence[Program] = ()  # those expected to run, if they were planned

    @property
    def seconds(self) -> float:
        return sum(_CALL_SECONDS + program.seconds for program in self.programs)


def plan_training(
    problem: Problem, layouts: Sequence[Layout], needed: Sequence[bool], on_gpu: bool
) -> Training:
    """Keeping intermediates loses where a fused kernel makes one faster than memory delivers it."""
    if len(layouts) < 3 and not (on_gpu and problem.step.points >= _LEAST_COMPILED_POINTS):
        return Training()
    if on_gpu:
        require_gpu_packages()
    router = router_for(problem.request.options, on_gpu)
    if len(layouts) < 3:
        return Training((), _programs(problem, layouts, needed, router))
    shapes = [layout.shape for layout in layouts]
    pairs = split_into_pairs(problem, shapes, router.rates(problem.step.formula.dtype))
    if len(layouts) > MOST_FUSED_INPUTS:
        return Training(pairs)
    whole = Training((), _programs(problem, layouts, needed, router))
    return min(whole, _in_pairs(pairs, layouts, needed, router), key=lambda way: way.seconds)


def _in_pairs(
    pairs: Sequence[Pair], layouts: Sequence[Layout], needed: Sequence[bool], router: Router
) -> Training:
    layouts, needed, programs = list(layouts), list(needed), []
    for pair in pairs:
        members = [layouts[member] for member in pair.members]
        wanted = [needed[member] for member in pair.members]
        inner = build_problem(pair.request, members, None)
        programs += _programs(inner, members, wanted, router)
        layouts.append(Layout.dense(inner.expression.shape, inner.step.output.dtype))
        needed.append(any(wanted))
    return Training(pairs, programs)


def _programs(
    problem: Problem, layouts: Sequence[Layout], needed: Sequence[bool], router: Router
) -> list[Program]:
    result = Layout.dense(problem.expression.shape, problem.step.output.dtype)
    problems = [problem] + [
        build_problem(
            Gradient.of(problem, layouts, position).request,
            [result, *without(layouts, position)],
            None,
        )
        for position in range(len(layouts))
        if needed[position]
    ]
    return [make_program(each, router) for each in problems]
