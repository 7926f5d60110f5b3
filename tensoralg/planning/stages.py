"""A plan as a tree of routed steps."""

from collections.abc import Callable
from dataclasses import dataclass

from tensoralg.planning.routing import Task
from tensoralg.planning.steps import Access, Step


@dataclass(frozen=True, eq=False)
class Stage:
    """A step, the task that runs it, and where its inputs come from. Integers are operands."""

    step: Step
    task: Task
    sources: tuple["Stage | int", ...]
    seconds: float  # including the stages before it

    @staticmethod
    def after(sources: tuple["Stage | int", ...], step: Step, task: Task) -> "Stage":
        before = sum([source.seconds for source in sources if isinstance(source, Stage)])
        return Stage(step, task, sources, before + task.seconds)


def access_of(source: Stage | int, whole: Step) -> Access:
    return source.step.output if isinstance(source, Stage) else whole.inputs[source]


def depth_first(last: Stage) -> list[Stage]:
    """Sources before their reader, and among them the one that needs the most room first."""

    def walk(rank: Callable[[Stage], int]) -> list[Stage]:
        order, pending = [], [last]
        while pending:
            order.append(pending.pop())
            pending += sorted((x for x in order[-1].sources if isinstance(x, Stage)), key=rank)
        return order[::-1]

    peaks: dict[Stage, int] = {}
    for stage in walk(lambda _: 0):
        before = [x for x in stage.sources if isinstance(x, Stage)]
        own = sum(x.step.output.nbytes for x in (stage, *before))
        peaks[stage] = max([own, *[peaks[x] for x in before]])
    return walk(lambda stage: stage.step.output.nbytes - peaks[stage])
