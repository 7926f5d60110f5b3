"""The public functions. What they cannot run goes to ``jax.numpy``, which raises the errors."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from opt_einsum.parser import parse_einsum_input

from tensoralg import settings
from tensoralg.api.tensordot import TensordotArguments
from tensoralg.jax.contractions import Contraction, layouts_of, numbered
from tensoralg.jax.primitive import contract
from tensoralg.planning import dtypes
from tensoralg.planning.paths.strategy import Strategy, read_strategy
from tensoralg.planning.requests import Request
from tensoralg.planning.subscripts import Subscripts

_SCALARS = (np.generic, bool, int, float, complex)


def einsum(
    subscripts: Any,
    /,
    *operands: Any,
    out: None = None,
    optimize: Any = "auto",
    precision: Any = None,
    preferred_element_type: Any = None,
    _dot_general: Any = lax.dot_general,
    out_sharding: Any = None,
) -> jax.Array:
    """Evaluate an Einstein sum, with the signature, promotion and errors of `jax.numpy.einsum`.

    Of `tensoralg.options`, only `engine` and `threads` apply. They are read when a function is
    traced, and changing them does not trace it again. Any engine but "auto" replaces the choice
    between our kernels and XLA's by predicted time.

    Args:
        optimize: "auto", "optimal" and True use our search. Other values give JAX's path.
        precision: On a GPU, float32 and complex64 may be rounded to TF32 unless it is "highest",
            as in JAX. `jax.default_matmul_precision` sets the default.
        preferred_element_type: The dtype of the sums and the result. Our kernels sum half types
            in float32.

    Examples:
        >>> square = jax.grad(lambda x: einsum("i,i", x, x))
        >>> jax.jit(square)(jnp.arange(3.0)).tolist()
        [0.0, 2.0, 4.0]
    """
    arguments, call = (subscripts, *operands), None
    if out is None and out_sharding is None and _dot_general is lax.dot_general:
        try:
            inputs, output, arrays = parse_einsum_input(arguments)
            labels, strategy = numbered(inputs.split(","), output), _strategy(arguments, optimize)
            call = _read(labels, arrays, strategy, precision, preferred_element_type)
        except (LookupError, TypeError, ValueError):
            pass
    if call is not None:
        with jax.named_scope(subscripts if isinstance(subscripts, str) else "einsum"):
            return contract(*call)
    return jnp.einsum(
        *arguments,
        out=out,
        optimize=optimize,
        precision=precision,
        preferred_element_type=preferred_element_type,
        _dot_general=_dot_general,
        out_sharding=out_sharding,
    )


def tensordot(
    a: Any,
    b: Any,
    axes: Any = 2,
    *,
    precision: Any = None,
    preferred_element_type: Any = None,
    out_sharding: Any = None,
) -> jax.Array:
    """Sum products over the given axes, as `jax.numpy.tensordot` does. See `einsum` for options.

    Examples:
        >>> tensordot(jnp.array([[1, 2], [3, 4]]), jnp.array([5, 6]), axes=([0], [0])).tolist()
        [23, 34]
    """
    call = None
    if out_sharding is None:
        try:
            labels = _tensordot_labels(np.shape(a), np.shape(b), axes)
            call = _read(labels, (a, b), Strategy(), precision, preferred_element_type)
        except (TypeError, ValueError):
            pass
    if call is not None:
        return contract(*call)
    return jnp.tensordot(
        a,
        b,
        axes,
        precision=precision,
        preferred_element_type=preferred_element_type,
        out_sharding=out_sharding,
    )


def _tensordot_labels(left: Sequence[int], right: Sequence[int], axes: Any) -> Subscripts:
    """For operands of these shapes. JAX takes fewer forms of `axes` than NumPy."""
    if type(axes) is not int or axes < 0:
        if type(axes) not in (tuple, list):
            raise TypeError(axes)
        if all(type(side) is int for side in axes):
            axes = [[side] for side in axes]
        if len(axes) != 2 or any(type(side) not in (tuple, list) for side in axes):
            raise TypeError(axes)
    *inputs, output = TensordotArguments(axes, (len(left), len(right)), ()).labels()
    if any(label < len(left) and left[label] != size for label, size in zip(inputs[1], right)):
        raise ValueError("tensordot does not broadcast")
    return numbered(inputs, output)


def _strategy(arguments: Sequence[Any], optimize: Any) -> Strategy:
    """Our search serves a request for a good path. Any other gives the path that JAX would take."""
    if optimize is True or (isinstance(optimize, str) and optimize in ("auto", "optimal")):
        return Strategy(thorough=optimize != "auto")
    steps, _ = jnp.einsum_path(*arguments, optimize=optimize)
    if any(len(step) > 2 for step in steps):
        raise ValueError("JAX contracts at most two operands at once")
    return read_strategy(list(steps))


def _read(
    labels: Subscripts, operands: Sequence[Any], strategy: Strategy, precision: Any, preferred: Any
) -> tuple[Contraction, list[jax.Array]] | None:
    """The contraction and its arrays, or None for operands and types that only JAX handles."""
    if not all(isinstance(x, (jax.Array, *_SCALARS)) or type(x) is np.ndarray for x in operands):
        return None
    types = [jax.typeof(operand) for operand in operands]
    if not all(map(_is_ordinary, types)):
        return None
    if preferred is None:
        dtype, is_weak = jax.dtypes.result_type(*operands, return_weak_type_flag=True)
        if is_weak:
            return None
    elif not _may_accumulate_in(dtype := np.dtype(preferred), types):
        return None
    # XLA owns the memory and the placement, so the options that concern those do not apply.
    scoped = settings.current()
    options = settings.Options(engine=scoped.engine, threads=scoped.threads)
    request = Request(labels, options, strategy, dtype, order="C", casting="unsafe")
    contraction = Contraction(request, _read_precision(precision))
    arrays = [x if isinstance(x, jax.Array) else jnp.asarray(x) for x in operands]
    # JAX promotes to types that may lose digits, such as float16 for int32 times float16.
    arrays = [x if np.can_cast(x.dtype, dtype) else x.astype(dtype) for x in arrays]
    contraction.problem(layouts_of(arrays))
    return contraction, arrays


def _is_ordinary(kind: Any) -> bool:
    """False for symbolic sizes, random keys, 8-bit floats and integers of under 8 bits."""
    is_number = isinstance(kind.dtype, np.dtype) and dtypes.is_machine_number(kind.dtype)
    # ml_dtypes gives one of its 8-bit types the kind of NumPy's floats.
    is_narrow = is_number and kind.dtype.kind == "f" and kind.dtype.itemsize == 1
    return is_number and not is_narrow and all(type(size) is int for size in kind.shape)


def _may_accumulate_in(dtype: np.dtype, types: Sequence[Any]) -> bool:
    """Whether it is an enabled type that only widens the operands. JAX has rules for the rest."""
    kinds = (jnp.floating, jnp.complexfloating, jnp.signedinteger, jnp.unsignedinteger, jnp.bool_)
    same = next((kind for kind in kinds if jnp.issubdtype(dtype, kind)), None)
    return (
        same is not None
        and dtype == jax.dtypes.canonicalize_dtype(dtype)
        and all(jnp.issubdtype(x.dtype, same) and np.can_cast(x.dtype, dtype) for x in types)
    )


def _read_precision(precision: Any) -> Any:
    """JAX's default is read now, since it may have changed by the time of compiling."""
    if precision is None:
        precision = jax.config.jax_default_matmul_precision
    if isinstance(precision, str) and precision in lax.DotAlgorithmPreset.__members__:
        return lax.DotAlgorithmPreset[precision]
    if isinstance(precision, lax.DotAlgorithm | lax.DotAlgorithmPreset | None):
        return precision
    first, second = precision if isinstance(precision, tuple | list) else (precision, precision)
    if type(first) is not type(second) or type(first) not in (str, lax.Precision):
        raise TypeError(precision)
    return lax.Precision(first), lax.Precision(second)
