"""``einsum_path``: the order of contraction, in NumPy's form."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from tensoralg import settings
from tensoralg.api.einsum import EinsumArguments
from tensoralg.api.plans import Spec
from tensoralg.arrays.kinds import is_device_array, numpy_dtype, split_call, unwrapped
from tensoralg.caching import CALLS
from tensoralg.engines.cpu.device import CPU
from tensoralg.engines.cpu.numpy_einsum import LETTERS
from tensoralg.engines.device import Device, rates_for
from tensoralg.planning import dtypes, reports
from tensoralg.planning.expressions import Expression, bind_shapes
from tensoralg.planning.paths.cost import Rates, path_cost
from tensoralg.planning.paths.network import Network, Path, positional, step_modes
from tensoralg.planning.paths.search import candidate_paths
from tensoralg.planning.paths.strategy import read_strategy
from tensoralg.planning.requests import Request
from tensoralg.runtime.devices import current_gpu
from tensoralg.runtime.dispatch import request_of

_LETTERS: dict[Any, str] = dict(enumerate(LETTERS))


def einsum_path(*arguments: Any, optimize: Any = True) -> tuple[list[Any], str]:
    """A path that `numpy.einsum` takes too, and a description.

    No values are read, so a `Spec` can stand for an operand. The path suits their dtype and device,
    and ignores a cap in `optimize`. To see what a call will really do, print its `plan`.

    Examples:
        >>> path, text = einsum_path("ij,jk,k->i", Spec((90, 90)), Spec((90, 90)), Spec(90))
        >>> path
        ['einsum_path', (1, 2), (0, 1)]
    """
    given, operands = split_call(arguments)
    if optimize is not True:
        optimize = optimize if optimize is None or optimize is False else read_strategy(optimize)
    read = EinsumArguments(given, optimize=optimize)
    key: Any = (einsum_path, read, settings.scoped.get(), *map(_described, operands))
    if (found := CALLS.get(key)) is None:
        request, shapes = request_of(read), [shape for shape, *_ in key[3:]]
        on_gpu = request.options.device == "cuda" or any(on_gpu for *_, on_gpu in key[3:])
        stored = {dtype for _, dtype, _ in key[3:]}
        rates = _rates(current_gpu() if on_gpu else CPU, request.options, *stored)
        found = _path_and_text(request, shapes, rates)
        if request.strategy.optimizer is None:  # the caller's own may give another answer
            CALLS.store(key, found, 500 + 300 * len(shapes) + len(found[1]))
    return ["einsum_path", *found[0]], found[1]


def _described(operand: Any) -> tuple[tuple[int, ...], np.dtype, bool]:
    """Its shape and dtype, and whether it is on a GPU. A dtype that is not NumPy's is float64."""
    if type(operand) is np.ndarray or type(operand) is Spec:
        return operand.shape, operand.dtype, False
    operand = unwrapped(operand) if hasattr(operand, "shape") else np.asarray(operand)
    try:
        dtype = numpy_dtype(getattr(operand, "dtype", None))
    except (TypeError, ImportError):
        dtype = dtypes.FLOAT64
    return Spec(operand.shape).shape, dtype, is_device_array(operand)


@CALLS.memoize(1000)
def _rates(device: Device, options: settings.Options, *stored: np.dtype) -> Rates:
    numbers = [dtypes.compute_dtype(x) for x in stored if dtypes.is_machine_number(x)]
    return rates_for(device, options, np.result_type(*numbers or [dtypes.FLOAT64]))


def _path_and_text(
    request: Request, shapes: Sequence[tuple[int, ...]], rates: Rates
) -> tuple[Sequence[tuple[int, ...]], str]:
    expression, count = _with_letters(bind_shapes(request.subscripts, shapes)), len(shapes)
    network = _network(expression, shapes)
    path = candidate_paths(network, request.strategy, rates)[0]
    cost = path_cost(network, path, rates)
    text = [
        f"Complete contraction: {expression.spell(expression.inputs, expression.output)}",
        f"Multiply-adds: {cost.multiply_adds:.3g}",
        f"Largest intermediate: {cost.largest:.3g} elements",
        *reports.aligned([("step", "subscripts"), *_table(expression, network, path)]),
    ]
    return request.strategy.steps or positional(path, count), "\n".join(text)


def _network(expression: Expression, shapes: Sequence[tuple[int, ...]]) -> Network:
    """Without the modes of extent 1, and those that one operand sums alone."""
    extents = expression.extents
    if 0 in extents:  # any path will do
        return Network(((),) * len(shapes), (), ())
    terms = [*expression.full_modes(shapes), expression.output]
    uses = Counter([mode for modes in terms for mode in modes if extents[mode] != 1])
    *inputs, output = [tuple([mode for mode in modes if uses[mode] > 1]) for modes in terms]
    return Network(tuple(inputs), output, extents)


def _table(expression: Expression, network: Network, path: Path) -> list[tuple[str, str]]:
    count = len(expression.inputs)
    between = step_modes(network, path)[count:-1] if count > 2 else []
    modes = [*expression.inputs, *[tuple(sorted(x)) for x in between], expression.output]
    return [
        (str(number), expression.spell([modes[member] for member in group], modes[count + number]))
        for number, group in enumerate(path or [(0,)])
    ]


def _with_letters(expression: Expression) -> Expression:
    """NumPy shows the integers 0 to 51 as letters."""
    if not all(map(_LETTERS.__contains__, expression.labels)):
        return expression
    return replace(expression, labels=tuple(_LETTERS[label] for label in expression.labels))
