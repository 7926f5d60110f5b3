"""A small contraction of two arrays as one `dot` of their reshaped views, for any extents."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from tensoralg.arrays.protocols import Runner
from tensoralg.engines.binders import evaluated
from tensoralg.engines.cpu.functions import Writer
from tensoralg.engines.cpu.numpy_einsum import TINY_TERMS
from tensoralg.engines.cpu.quiet import quiet
from tensoralg.planning import dtypes
from tensoralg.planning.problems import Problem, build_problem
from tensoralg.planning.requests import EINSUM, Layout
from tensoralg.planning.steps import Modes

# Below these, a plan could save only some microseconds, and BLAS does not wake its threads.
_MOST_ELEMENTS, _MOST_PRODUCTS, _LONGEST_SUM = 2**16, 2**19, 10**4
# A matrix that lies ready for BLAS, times a vector, is worth no kernel until it leaves the caches.
# BLAS is slow on a narrow one.
_MOST_IN_CACHE, _NARROWEST = 2**20, 32
_MOST_ORDERS = 256


def suits(problem: Problem) -> bool:
    """Whether this is such a contraction, with no batch, diagonal or sum of one operand."""
    request, step, expression = problem.request, problem.step, problem.expression
    options, uses = request.options, [*expression.inputs, expression.output]
    return (
        len(step.inputs) == 2
        and (request.operation, options.engine) == (EINSUM, "auto")
        and request.order != "A"
        and request.strategy.steps in (None, ((0, 1),))
        and all(x is None for x in (options.threads, options.memory_limit, options.compute_dtype))
        and all(x.dtype in dtypes.BLAS_DTYPES for x in step.tensors)
        and step.output.dtype == np.result_type(*[x.dtype for x in step.inputs])
        and all(len(set(modes)) == len(modes) for modes in uses)
        and all(sum(mode in modes for modes in uses) == 2 for mode in step.extents)
    )


class Products:
    """The runners of one contraction. `problem` has any extents above 1."""

    def __init__(self, problem: Problem) -> None:
        self._problem = problem
        self.known: dict[Any, tuple[Runner, bool]] = {}  # with whether it beats a tiny loop nest
        self._by_order: dict[Modes, tuple[Runner, bool]] = {}

    def choice(self, wakes_blas: bool) -> list[str]:
        """Lines of a chooser, which has `points`, `products`, the arrays and their extents."""
        problem, expression = self._problem, self._problem.expression
        sizes = " + ".join(map(times, [*expression.inputs, expression.output]))
        most = _MOST_PRODUCTS // dtypes.real_products(problem.step.formula.dtype)
        is_small = f"{sizes} < {_MOST_ELEMENTS} and {times(problem.step.summed)} <= {_LONGEST_SUM}"
        key = "0"
        if problem.request.order == "K" and len(expression.output) > 1:
            # The result's layout follows from the order of the strides, apart from axes of 1.
            ones = "".join([f"n{mode} == 1, " for mode in range(len(expression.extents))])
            dense = f"{self._is_dense(0)} and {self._is_dense(1)}"
            key = f"({ones}) if {dense} else products.orders(x0, x1)"
        tests = [f"points <= {_LONGEST_SUM}", f"points < {most} and {is_small}"]
        tests += self._is_ready_with_vector() if wakes_blas else []
        return [
            f"if points and ({' or '.join(tests)}):",
            f" key = {key}",
            " runner, is_quick = products.known.get(key) or products.made(key, x0, x1)",
            f" if is_quick or points >= {TINY_TERMS // 2} or nest is None: return runner",
        ]

    def _is_dense(self, number: int) -> str:
        own, tensor = self._problem.expression.inputs[number], self._problem.step.inputs[number]
        strides = [f"{tensor.dtype.itemsize} * {times(own[n + 1 :])}, " for n in range(len(own))]
        return f"x{number}.strides == ({''.join(strides)})"

    def _is_ready_with_vector(self) -> list[str]:
        """The test for a dot or a matrix-vector product that needs no copy, if it can be one."""
        expression, step = self._problem.expression, self._problem.step
        depth, matrix = sorted(expression.inputs, key=len)
        kept = expression.output
        if matrix not in (kept + depth, depth + kept) or len({x.dtype for x in step.tensors}) > 1:
            return []
        sides = [f"{times(modes)} >= {_NARROWEST}" for modes in (kept, depth) if modes]
        tests = [f"points <= {_MOST_IN_CACHE}", *sides, self._is_dense(0), self._is_dense(1)]
        return [" and ".join(tests)] * bool(depth)

    def orders(self, *arrays: Any) -> tuple[tuple[int, ...], ...]:
        return tuple(map(_ranks, arrays))

    def made(self, key: Any, *arrays: Any) -> tuple[Runner, bool]:
        problem = self._problem
        if len(self.known) >= _MOST_ORDERS:
            self.known, self._by_order = {}, {}
        if key != 0:
            layouts = [Layout(x.shape, x.strides, x.dtype) for x in arrays]
            problem = build_problem(problem.request, layouts, None)
        stored = problem.step.output.modes
        if stored not in self._by_order:
            runner, is_bare = _runner(self._problem, stored)
            # NumPy's einsum gives arrays that own their data, and its tensordot gives views.
            self._by_order[stored] = runner, is_bare or not problem.request.may_view
        return self.known.setdefault(key, self._by_order[stored])


def times(modes: Iterable[int]) -> str:
    return " * ".join([f"n{mode}" for mode in modes]) or "1"


def _ranks(array: Any) -> tuple[int, ...]:
    """The order of the strides. Axes along which it does not move have -1."""
    sizes = [*map(abs, array.strides)]
    rank = sorted(sizes).index
    return tuple([rank(size) if size and n != 1 else -1 for size, n in zip(sizes, array.shape)])


def _runner(problem: Problem, stored: Modes) -> tuple[Runner, bool]:
    """Also whether it is a bare `dot`. `stored` is the result's order, and may lack axes of 1."""
    expression, writer = problem.expression, Writer()
    (first, second), output, names = expression.inputs, expression.output, "ab"
    writer.lines += ["a, b = operands"]
    if stored and stored[0] in second:
        first, second, names = second, first, "ba"
    order = (*stored, *[mode for mode in output if mode not in stored])
    rows, columns = ([mode for mode in order if mode in own] for own in (first, second))
    depth = [mode for mode in max(first, second, key=len) if mode not in output]

    def matrix(name: str, own: Modes, *groups: Sequence[int]) -> str:
        turned = writer.transposed(name, [own.index(mode) for group in groups for mode in group])
        is_matrix = all(len(group) == 1 for group in groups)
        return turned if is_matrix else f"{turned}.reshape({', '.join(map(times, groups))})"

    # A vector keeps its one axis, since BLAS has a routine for that.
    left = matrix(names[0], first, *[rows] * bool(rows or not columns), depth)
    right = matrix(names[1], second, depth, *[columns] * bool(columns))
    made = (*rows, *columns)
    is_bare = len(rows) <= 1 and len(columns) <= 1 and bool(made)
    for name, own in zip(names, (first, second)):
        if not is_bare or len(depth) != 1:
            writer.lines.append(f"[{', '.join([f'n{mode}' for mode in own])}] = {name}.shape")
    # With a sum of one term `dot` lets a zero hide a NaN.
    writer.lines.append(f"a, b = {left}, {right}")
    run, outer = writer.constant(quiet), writer.constant(_outer)
    result = writer.let(f"{run}().run(a.dot, b) if len(b) > 1 else {run}().run({outer}, a, b)")
    if not is_bare:
        result += f".reshape(({''.join([f'n{mode}, ' for mode in made])}))"
    if [mode for mode in made if mode in stored] != list(stored):
        result, made = f"{writer.transposed(result, [*map(made.index, order)])}.copy()", order
    result = writer.transposed(result, [*map(made.index, output)])
    gives_scalar = not output and problem.request.gives_scalar
    writer.lines.append(f"return {result}{'[()]' * gives_scalar}")
    return evaluated(writer.function()), is_bare and made == output and len(depth) == 1


def _outer(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return np.multiply.outer(a[..., 0], b[0], order="C")
