"""Keeps the outcome of a long search for layouts and fused groups on disk.

Only the choices are stored. Each stage is routed again, which gives the plan that a search would.
"""

import json
from dataclasses import replace

from tensoralg import disk_cache
from tensoralg.planning.paths import Path
from tensoralg.planning.problems import Problem
from tensoralg.planning.routing import Router
from tensoralg.planning.stages import Stage, access_of, depth_first
from tensoralg.planning.steps import Step

_LEAST_POINTS = 2**22  # smaller expressions are searched faster than a file is read


def disk_key(problem: Problem, router: Router) -> str | None:
    step, strategy = problem.step, problem.request.strategy
    if len(step.inputs) < 3 or step.points < _LEAST_POINTS or callable(strategy.optimizer):
        return None
    identity = router.identity()
    return identity and repr((identity, step, problem.free_layout, strategy))


def remember(key: str, last: Stage, path: Path) -> None:
    """A source is an operand's position, or the complement of a stage's."""
    numbers = {stage: number for number, stage in enumerate(depth_first(last))}
    choices = [
        (
            [~numbers[source] if isinstance(source, Stage) else source for source in stage.sources],
            stage.step.output.modes,
            stage.step.path,
        )
        for stage in numbers
    ]
    disk_cache.write("stages", key, json.dumps([path, choices]).encode())


def recall(key: str, problem: Problem, router: Router) -> tuple[Stage, Path] | None:
    stored = disk_cache.read("stages", key)
    if stored is None:
        return None
    path, choices = json.loads(stored)
    whole = problem.step
    stages: list[Stage] = []
    for numbers, modes, pairs in choices:
        sources = tuple(number if number >= 0 else stages[~number] for number in numbers)
        inputs = tuple(access_of(source, whole) for source in sources)
        step = Step(
            inputs, whole.dense(modes), whole.formula.unfinished(), tuple(map(tuple, pairs))
        )
        if len(stages) + 1 == len(choices):
            output = whole.dense(modes, whole.output.dtype) if problem.free_layout else whole.output
            step = replace(step, output=output, formula=whole.formula)
        task = router.fastest(step)
        if task is None:
            return None
        stages.append(Stage.after(sources, step, task))
    return stages[-1], tuple(map(tuple, path))
