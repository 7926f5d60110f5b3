"""Chooses the path, the fused groups, the layouts and the routes that are predicted fastest."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from tensoralg.planning.orders import consumer_orders, producer_orders
from tensoralg.planning.paths.cost import path_cost
from tensoralg.planning.paths.network import Network, Path
from tensoralg.planning.paths.search import candidate_paths
from tensoralg.planning.problems import Problem
from tensoralg.planning.routing import Router
from tensoralg.planning.stages import Stage, access_of
from tensoralg.planning.steps import Access, Modes, Step
from tensoralg.planning.trees import Cut, Tree, network_of

_MOST_OPERANDS_CHAINED = 1000  # looking for chains triples the time of planning
_MOST_EXTRA_POINTS = 8  # for each element; a vector unit does so many while it waits for memory
_LAYOUTS_KEPT = 3  # for each intermediate, until its consumer has been routed
_SHARE_WORTH_A_SEARCH = 0.8  # of the best time, that another path's arithmetic alone may take
_LAUNCHES_WORTH_A_SEARCH = 8  # a step shorter than this many launches tries one layout


def lower(problem: Problem, router: Router) -> tuple[Stage, Path]:
    """The last stage of the fastest plan, and the path that it follows."""
    step = problem.step
    strategy, dtype = problem.request.strategy, step.formula.dtype
    if len(step.inputs) < 2 or not problem.request.operation.distributes:
        return _Search(problem, router).whole(), _left_to_right(len(problem.expression.inputs))
    network = network_of(step)
    if _could_overflow_early(step, network):
        return _without_early_overflow(problem, router, network), _left_to_right(2)
    if dtype.kind == "O" and strategy.steps is None:
        paths = [_left_to_right(len(step.inputs))]  # the product of objects may not commute
    else:
        paths = candidate_paths(network, strategy, router.rates(dtype))
    if len(step.inputs) > 2 and (simpler := router.on_general_kernels()) is not None:
        general, most = simpler
        if path_cost(network, paths[0], router.rates(dtype)).seconds < most:
            last, path = _fastest(problem, general, network, paths)
            if last.seconds < most:
                return last, path
    return _fastest(problem, router, network, paths)


def _fastest(
    problem: Problem, router: Router, network: Network, paths: Sequence[Path]
) -> tuple[Stage, Path]:
    """Rival paths are compared in their first layouts, and only the best one tries others."""
    rates, is_hasty = router.rates(problem.step.formula.dtype), problem.request.strategy.is_hasty
    path = paths[0]
    if len(paths) > 1 and not is_hasty:
        best = _Search(problem, router, tries_layouts=False).along(network, path).seconds
        for rival in paths[1:]:
            least = path_cost(network, rival, rates).multiply_adds / rates.multiply_adds_per_second
            if least < _SHARE_WORTH_A_SEARCH * best:
                last = _Search(problem, router, tries_layouts=False).along(network, rival)
                best, path = min((best, path), (last.seconds, rival), key=lambda plan: plan[0])
    return _Search(problem, router, tries_layouts=not is_hasty).along(network, path), path


def _could_overflow_early(step: Step, network: Network) -> bool:
    """Whether one of two operands has a sum of its own, which NumPy does after the product."""
    is_float = step.formula.is_sum_product and step.formula.dtype.kind in "fc"
    own_sums = [len(shared) < len(x.modes) for shared, x in zip(network.inputs, step.inputs)]
    return is_float and len(own_sums) == 2 and any(own_sums)


def _without_early_overflow(problem: Problem, router: Router, network: Network) -> Stage:
    """Multiply first as NumPy does, unless that is far more work. Else sum in double precision."""
    step = problem.step
    if step.points <= _MOST_EXTRA_POINTS * sum([tensor.size for tensor in step.tensors]):
        return _Search(problem, router).whole()
    wide = replace(step.formula, dtype=np.promote_types(step.formula.dtype, np.float64))
    search = _Search(replace(problem, step=replace(step, formula=wide)), router)
    return search.along(network, _left_to_right(2))


def _left_to_right(count: int) -> Path:
    return tuple((0 if right == 1 else count + right - 2, right) for right in range(1, count))


class _Search:
    """Goes up one tree, keeping for each node the fastest way to each of a few layouts."""

    def __init__(self, problem: Problem, router: Router, tries_layouts: bool = True) -> None:
        self._problem, self._router, self._tries_layouts = problem, router, tries_layouts
        self._step = problem.step
        self._rates = router.rates(problem.step.formula.dtype)
        self._kept: dict[int, list[Stage | int]] = {i: [i] for i in range(len(self._step.inputs))}
        self._refused: Step | None = None

    def whole(self) -> Stage:
        sources = tuple(range(len(self._step.inputs)))
        return self._ranked(list(self._last_stages(sources, ())))[0]

    def along(self, network: Network, path: Path) -> Stage:
        tree = Tree(self._step, network, path, self._rates)
        chains = self._router.chains_tiny_steps and tree.operand_count <= _MOST_OPERANDS_CHAINED
        is_hasty = self._problem.request.strategy.is_hasty

        def cuts(node: int) -> Iterator[Cut]:
            """A hasty plan fuses two pairs, or all."""
            for cut in tree.cuts(node, chains):
                if not (is_hasty and 3 < len(cut.inputs) < tree.operand_count):
                    yield cut

        for node in range(tree.operand_count, tree.root):
            stages = [stage for cut in cuts(node) for stage in self._stages(tree, node, cut)]
            self._kept[node] = list(self._ranked(stages))
        stages = [
            stage
            for cut in cuts(tree.root)
            for sources in self._sources(cut)
            for stage in self._last_stages(sources, cut.path)
        ]
        return self._ranked(stages)[0]

    def _sources(self, cut: Cut) -> Iterator[tuple[Stage | int, ...]]:
        """The fastest stage for each input, and then other layouts of one input at a time."""
        best = [self._kept[node][0] for node in cut.inputs]
        yield tuple(best)
        for position, node in enumerate(cut.inputs if len(cut.inputs) <= 2 else ()):
            for other in self._kept[node][1:]:
                yield (*best[:position], other, *best[position + 1 :])

    def _stages(self, tree: Tree, node: int, cut: Cut) -> Iterator[Stage]:
        step = self._step
        is_long = tree.seconds(node) > _LAUNCHES_WORTH_A_SEARCH * self._rates.step_seconds
        is_long &= self._tries_layouts
        for sources in self._sources(cut):
            inputs = tuple(map(self._access, sources))
            orders = producer_orders(inputs, tree.modes[node])
            if is_long:
                orders += self._consumer_orders(tree, node, orders[0])
            for order in dict.fromkeys(orders if is_long else orders[:1]):
                inner = Step(inputs, step.dense(order), step.formula.unfinished(), cut.path)
                yield from self._routed(inner, sources)

    def _consumer_orders(self, tree: Tree, node: int, order: Modes) -> list[Modes]:
        parent = tree.parents[node]
        (sibling,) = (child for child in tree.children[parent] if child != node)
        if sibling in self._kept:
            partner = self._access(self._kept[sibling][0]).memory_order()
        else:
            partner = tuple(mode for mode in order if mode in tree.modes[sibling])
        return consumer_orders(order, partner, tree.modes[parent])

    def _last_stages(self, sources: tuple[Stage | int, ...], path: Path) -> Iterator[Stage]:
        step = self._step
        inputs = tuple(map(self._access, sources))
        outputs = [step.output]
        if self._problem.free_layout:
            orders = producer_orders(inputs, frozenset(step.output.modes))
            outputs += [step.dense(order, step.output.dtype) for order in orders]
        for output in dict.fromkeys(outputs):
            yield from self._routed(replace(step, inputs=inputs, output=output, path=path), sources)

    def _access(self, source: Stage | int) -> Access:
        return access_of(source, self._step)

    def _routed(self, step: Step, sources: tuple[Stage | int, ...]) -> Iterator[Stage]:
        task = self._router.fastest(step)
        if task is None:
            self._refused = self._refused or step
        else:
            yield Stage.after(sources, step, task)

    def _ranked(self, stages: list[Stage]) -> list[Stage]:
        """The fastest stage for each layout, unless a copy of the very fastest would beat it."""
        refused, self._refused = self._refused, None
        if not stages:
            assert refused is not None
            raise self._refusal(refused)
        by_layout: dict[Modes, Stage] = {}
        for stage in sorted(stages, key=lambda stage: stage.seconds):
            by_layout.setdefault(stage.step.output.modes, stage)
        ranked = list(by_layout.values())[:_LAYOUTS_KEPT]
        copy = 2 * ranked[0].step.output.size / self._rates.elements_per_second
        return [stage for stage in ranked if stage.seconds <= ranked[0].seconds + 2 * copy]

    def _refusal(self, step: Step) -> Exception:
        subscripts = self._problem.expression.spell(
            [x.modes for x in step.inputs], step.output.modes
        )
        names = ", ".join(dict.fromkeys(str(tensor.dtype) for tensor in step.tensors))
        engine = self._router.options.engine
        if engine == "auto":
            return TypeError(f"this device cannot run the step {subscripts} on {names}")
        return ValueError(
            f"engine {engine!r} cannot run the {step.kind} step {subscripts} on {names}"
        )
