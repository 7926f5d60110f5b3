"""What the planner asks of an engine: ways to run a step, each with a predicted time."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, ClassVar, Union

import numpy as np

from tensoralg.planning.paths.cost import Rates
from tensoralg.planning.steps import Step
from tensoralg.settings import Options


class Route(ABC):
    """One call of a library or kernel. Each device adds a method that makes it runnable."""

    engine: ClassVar[str]  # as the option names it, or "numpy"
    needs_compiler: ClassVar[bool] = False
    works_in_place: ClassVar[bool] = False  # an elementwise result may overwrite an input like it

    if TYPE_CHECKING:  # a field of some routes, and a property of others

        @property
        def seconds(self) -> float:
            """The predicted time."""

    @property
    def workspace_bytes(self) -> int:
        """What it cannot do without. GPU libraries make do with what a limit leaves."""
        return 0

    @abstractmethod
    def describe(self) -> str: ...

    def resized(self, step: Step) -> "Task":
        """This route for a whole family. `step` is the route's own, with the family's sizes."""
        return Task.direct(step, replace(self, step=step))  # type: ignore[type-var]

    def specialised(self, step: Step, numbers: Sequence[int], for_any_batch: bool) -> "Task":
        """As `resized`, with the same bits, for the one member whose variables are `numbers`.

        With `for_any_batch`, also for those that differ from it only in the length of a batch.
        """
        return self.resized(step)


Source = Union["Task", int]


@dataclass(frozen=True, eq=False)
class Task:
    """A route with the tasks that stage its inputs. An integer source is an input as given."""

    step: Step
    route: Route
    sources: tuple[Source, ...]

    @staticmethod
    def direct(step: Step, route: Route) -> "Task":
        return Task(step, route, tuple(range(len(step.inputs))))

    @property
    def seconds(self) -> float:
        return self.route.seconds + sum([x.seconds for x in self.sources if isinstance(x, Task)])

    def describe(self) -> str:
        staging = [source.describe() for source in self.sources if isinstance(source, Task)]
        return " + ".join([*staging, self.route.describe()])

    def reading(self, sources: Sequence[Source]) -> "Task":
        """This task with input `i` taken from `sources[i]`."""
        replaced = [x.reading(sources) if isinstance(x, Task) else sources[x] for x in self.sources]
        return Task(self.step, self.route, tuple(replaced))


class Router(ABC):
    """Offers one device's routes. It lives for the making of one plan."""

    chains_tiny_steps = False  # whether one launch can run several tiny steps

    def __init__(
        self, options: Options, without: frozenset[str] = frozenset(), for_family: bool = False
    ) -> None:
        """`without` names the engines that have failed. A family's routes must be `resized`."""
        self.options, self.without, self.for_family = options, without, for_family
        self._fastest: dict[tuple[Step, str], Task | None] = {}

    def on_general_kernels(self) -> tuple["Router", float] | None:
        """A router whose kernels serve all shapes, and the time up to which its plan will do."""
        return None

    @abstractmethod
    def rates(self, dtype: np.dtype) -> Rates:
        """Round figures for the path search, which does not know about layouts."""

    @abstractmethod
    def tasks(self, step: Step, engine: str) -> Iterable[Task]:
        """The ways in which `engine` can run a step. "auto" runs all of at most two inputs."""

    @abstractmethod
    def unrolled(self, step: Step) -> Route:
        """The route for an `Unrolled` formula. The step may hold a family's sizes."""

    def fastest(self, step: Step, engine: str | None = None) -> Task | None:
        key = (step, engine or self.options.engine)
        task = self._fastest.get(key)
        if task is None:
            task = min(self.tasks(*key), key=lambda task: task.seconds, default=None)
            self._fastest[key] = task
        return task

    def helper(self, step: Step) -> Task:
        """A copy or final sum for another route, on the chosen engine if that can do it."""
        task = self.fastest(step) or self.fastest(step, "auto")
        if task is None:
            raise TypeError(f"this device has no route for {step.inputs[0].dtype} data")
        return task

    def staged(self, step: Step, inner: Step, route: Route) -> Task:
        """Run `step` on a route that only takes `inner`, copying each tensor that differs."""
        return self.around(step, inner, Task.direct(inner, route))

    def around(self, step: Step, inner: Step, task: Task) -> Task:
        """As `staged`, for a whole task that runs `inner`."""
        sources: list[Source] = []
        for position, (given, wanted) in enumerate(zip(step.inputs, inner.inputs)):
            if given == wanted:
                sources.append(position)
            else:
                copy = Step((given,), wanted, step.formula.unfinished())
                sources.append(self.helper(copy).reading([position]))
        task = task.reading(sources)
        if inner.output == step.output and inner.formula == step.formula:
            return task
        return self.helper(Step((inner.output,), step.output, step.formula)).reading([task])
