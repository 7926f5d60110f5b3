"""``patch_numpy``, and the functions that it puts in NumPy's place.

They differ from tensoralg's own in that code which calls NumPy expects NumPy's types: an ndarray
for a JAX array or a tensor, for example. A call on which the two might disagree stays with NumPy.
"""

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from tensoralg.api.einsum import einsum
from tensoralg.api.tensordot import tensordot
from tensoralg.arrays.host import numpy_einsum, numpy_einsum_path, numpy_tensordot
from tensoralg.arrays.kinds import is_plain
from tensoralg.caching import CALLS
from tensoralg.locks import fork_safe_lock
from tensoralg.planning.subscripts import split_arguments

_ARRAY_FUNCTION = np.ndarray.__array_function__

_lock = fork_safe_lock()
# What each open block found in NumPy. Blocks of different threads may end in any order, so it is
# always the newest entry that is put back.
_replaced: list[dict[str, Any]] = []


@contextlib.contextmanager
def patch_numpy() -> Iterator[None]:
    """Run `numpy.einsum` and `numpy.tensordot` on tensoralg, in all threads, inside the block.

    Results have NumPy's types and dtypes, so JAX arrays and PyTorch tensors are read as NumPy
    arrays. CuPy arrays stay on their GPU. Blocks nest. `from numpy import einsum` keeps the
    function that was there when it ran, so import such a module inside the block.

    NumPy still runs calls with:

    - another type that has its own `__array_function__`, such as a Dask array;
    - both host and CuPy arrays;
    - objects, bfloat16 or another dtype that is not one of NumPy's numbers;
    - `optimize` and either `ndarray` subclasses or more than two dtypes, since NumPy's result
      then depends on its path.

    Examples:
        >>> with patch_numpy():  # NumPy's own sums would stop at 2048
        ...     np.einsum("ij->j", np.ones((5000, 2), "float16")).tolist()
        [5000.0, 5000.0]
    """
    ours = {"einsum": patched_einsum, "tensordot": patched_tensordot}
    with _lock:
        _replaced.append({name: getattr(np, name) for name in ours})
        vars(np).update(ours)
    try:
        yield
    finally:
        with _lock:
            vars(np).update(_replaced.pop())


def patched_einsum(*arguments: Any, **keywords: Any) -> Any:
    """``numpy.einsum``, run by tensoralg."""
    given, operands = split_arguments(arguments)
    out, optimize = keywords.get("out"), keywords.get("optimize", False)
    arrays = _asnumpy_reads(operands, out)
    if arrays is None or (optimize is not False and _depends_on_path(operands, arrays)):
        return numpy_einsum(*arguments, **keywords)
    if type(arrays[0]) is not np.ndarray and "dtype" in keywords:
        keywords.setdefault("casting", "unsafe")  # as in cupy.einsum
    result = einsum(*_arguments(given, arrays), **keywords)
    if optimize is False or out is not None or not isinstance(result, np.generic):
        return result
    shapes = tuple([array.shape for array in arrays])
    path = tuple(optimize) if isinstance(optimize, list) else optimize
    try:
        return np.asarray(result) if _optimizes_to_array(given, shapes, path) else result
    except (TypeError, ValueError, KeyError, IndexError):  # a form that only tensoralg takes
        return result


def patched_tensordot(a: Any, b: Any, axes: Any = 2, **options: Any) -> Any:
    """``numpy.tensordot``, run by tensoralg."""
    arrays = _asnumpy_reads((a, b), None)
    if arrays is None:
        return numpy_tensordot(a, b, axes, **options)
    return tensordot(arrays[0], arrays[1], axes, **options)


def _asnumpy_reads(operands: Sequence[Any], out: Any) -> Sequence[Any] | None:
    """Arrays of NumPy's own numbers, all on the host or all CuPy's. Otherwise None."""
    kinds = set(map(type, operands))
    if out is not None:
        kinds.add(type(out))
    if len(kinds) > 1 or not is_plain(type(operands[0])):
        for kind in kinds:
            if getattr(kind, "__array_function__", _ARRAY_FUNCTION) is not _ARRAY_FUNCTION:
                return None
        if out is not None and not isinstance(out, np.ndarray):
            return None
        operands = [np.asarray(operand) for operand in operands]
    for array in operands:
        if array.dtype.kind not in "biufc" or array.dtype.isbuiltin == 2:  # 2: from a package
            return None
    return operands


def _depends_on_path(operands: Sequence[Any], arrays: Sequence[Any]) -> bool:
    """Asked to optimize, NumPy keeps some subclasses, and promotes dtypes pair by pair."""
    has_subclass = any(isinstance(x, np.ndarray) and type(x) is not np.ndarray for x in operands)
    return has_subclass or len({array.dtype for array in arrays}) > 2


def _arguments(given: Any, arrays: Sequence[Any]) -> list[Any]:
    """The reverse of `split_arguments`."""
    if not isinstance(given, tuple):
        return [given, *arrays]
    inputs, output = given
    interleaved = [item for pair in zip(arrays, inputs) for item in pair]
    return interleaved if output is None else [*interleaved, output]


@CALLS.memoize(2000)
def _optimizes_to_array(given: Any, shapes: tuple[tuple[int, ...], ...], optimize: Any) -> bool:
    """Whether NumPy gives a 0-d array in place of a scalar, which depends on its last step.

    That differs between versions, so NumPy runs its path on operands cut to a length of two.
    """
    whole: list[Any] = [np.broadcast_to(np.float32(0), shape) for shape in shapes]
    path, _ = numpy_einsum_path(*_arguments(given, whole), optimize=optimize)
    short = [array[(*[slice(2)] * array.ndim, ...)] for array in whole]
    return isinstance(numpy_einsum(*_arguments(given, short), optimize=path), np.ndarray)
