"""Runs a function once on tracers, and keeps the graph of what it did."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from tensoralg import settings
from tensoralg.api.primitives.factors import NUMBER_TYPES
from tensoralg.api.tensor.handlers import HANDLERS, matmul, reduce_with
from tensoralg.arrays.kinds import is_device_array, is_plain, type_name, unwrapped
from tensoralg.planning import dtypes
from tensoralg.planning.expressions import bind_shapes
from tensoralg.planning.functions.builder import Builder
from tensoralg.planning.functions.values import Input, RunTime, Shape, axes_of
from tensoralg.planning.problems import build_problem, view_layout
from tensoralg.planning.requests import Layout, Request
from tensoralg.planning.steps import dense_strides
from tensoralg.runtime.dispatch import Arguments, dispatch, register, request_of
from tensoralg.tracing import operations, statistics
from tensoralg.tracing.errors import TraceError
from tensoralg.tracing.numbers import Formula, Number
from tensoralg.tracing.operations import Value
from tensoralg.tracing.outside import Outside
from tensoralg.tracing.tracers import Cell, Tracer
from tensoralg.tracing.views import View

_LIKE = "Make the array with numpy.zeros_like, or with like= a traced array"
# The first two would answer our error with False. The others' handlers would call NumPy again.
_REFUSED = (np.array_equal, np.array_equiv, np.linalg.eig, np.linalg.eigvals)


class Trace:
    def __init__(self, layouts: Sequence[Layout], number_count: int, outside: Outside) -> None:
        self._builder: Builder | None = Builder()
        self.options, self.is_in_users_code = settings.current(), True
        self.layouts = list(layouts)  # of the arguments, and then of the constants
        self.constants: list[np.ndarray] = []
        self.formulas: list[Formula] = []
        self._number_count = number_count
        self._known: dict[Any, Value] = {}
        self.outside = outside
        self.arguments = [
            Tracer(self, Cell(self._input(n), n), [s // x.dtype.itemsize for s in x.strides])
            for n, x in enumerate(layouts)
        ]

    @property
    def builder(self) -> Builder:
        if self._builder is None:
            raise TraceError("an array that is left over from an earlier trace")
        return self._builder

    def close(self) -> None:
        self._builder = None

    def new_number(self, example: Any, formula: Formula) -> Number:
        self.formulas.append(formula)
        return Number(example, self._number_count + len(self.formulas) - 1, self)

    def array(self, value: Value, is_c_ordered: bool = False, is_scalar: bool = False) -> Tracer:
        strides = dense_strides(value.shape) if is_c_ordered else None
        return Tracer(self, Cell(value), strides, (), is_scalar)

    def value(self, operand: Any, dtype: np.dtype | None = None) -> Value:
        """A number is given `dtype`, or else its own."""
        if isinstance(operand, Tracer | Number) and operand.owner is not self:
            raise TraceError("an array or number from another trace")
        if type(operand) is Tracer:
            return operand.read()
        if type(operand) is Number:
            own = np.asarray(operand.example).dtype if dtype is None else dtype
            return Value(self.builder.scalar(RunTime(operand.position), own), ())
        if type(operand) in NUMBER_TYPES or isinstance(operand, np.generic):
            if isinstance(operand, np.generic):
                self.outside.note_constant(operand)
            own = np.asarray(operand).dtype if dtype is None else dtype
            return Value(self.builder.scalar(operand, own), ())
        return self._constant(unwrapped(operand))

    def _constant(self, given: Any) -> Value:
        if not is_plain(type(given)) and not isinstance(given, list | tuple | range):
            raise TraceError(f"an operand that is a {type_name(given)}")
        self.outside.note_constant(given)
        array = np.array(given.get() if is_device_array(given) else given, order="C")
        if not dtypes.is_number(array.dtype):
            raise TraceError(f"a constant of dtype {array.dtype}")
        key = (array.shape, array.dtype, array.tobytes())
        if key not in self._known:
            self.constants.append(array)
            self.layouts.append(Layout.dense(array.shape, array.dtype))
            self._known[key] = self._input(len(self.layouts) - 1)
        return self._known[key]

    def _input(self, position: int) -> Value:
        shape, dtype = self.layouts[position].shape, self.layouts[position].dtype
        return Value(self.builder.add(Input(position), (), shape, len(shape), dtype), shape)

    def power(self, base: Tracer, exponent: Any) -> Any:
        """An array's ``**`` runs other ufuncs for some exponents, and their dtypes may differ."""
        is_ufunc = base.is_scalar or type(exponent) is Number
        return self.ufunc(np.power, "__call__", (base, exponent), {}, None if is_ufunc else pow)

    def ufunc(
        self, ufunc: np.ufunc, method: str, inputs: Any, keywords: dict[str, Any], like: Any = None
    ) -> Any:
        """`like` is the function whose dtype the result has, if that is not the ufunc itself."""
        name = f"numpy.{ufunc.__name__}" + f".{method}" * (method != "__call__")
        (out,) = keywords.get("out", (None,))[:1]
        if out is not None and type(out) is not Tracer:
            raise TraceError(f"{name} into an array that is not traced", _LIKE)
        if method == "reduce":
            return self._inside(name, reduce_with, (ufunc, *inputs), keywords)
        if method != "__call__" or keywords.keys() - {"out"}:
            raise TraceError(" with ".join([name, *[f"{x}=" for x in keywords if x != "out"][:1]]))
        if ufunc is np.matmul:
            result = self._inside(name, matmul, list(map(self._as_array, inputs)), {})
            inputs, ufunc = (result,), np.positive
            if out is None:
                return result
        operation = operations.name_of(ufunc)
        # NumPy decides the dtype, and raises its own errors, on arrays of one element.
        probes = list(map(_probe, inputs))
        with np.errstate(all="ignore"):
            dtype = (like or ufunc)(*probes).dtype
            if out is not None:
                ufunc(*probes, out=_probe(out))
        values = [self.value(operand, dtype) for operand in inputs]
        shape = operations.common_shape([value.shape for value in values])
        uses = [value.broadcast_to(shape) for value in values]
        result = Value(operations.elementwise(self.builder, operation, uses, shape, dtype), shape)
        if out is None:
            is_c_ordered = all(x.is_c_ordered for x in inputs if type(x) is Tracer)
            return self.array(result, is_c_ordered, not shape)
        if len(shape) > out.ndim:
            raise ValueError(f"could not broadcast shape {shape} to shape {out.extents}")
        out.write(result)
        return out

    def request(self, arguments: Arguments, operands: Sequence[Any], out: Any, scalars: Any) -> Any:
        """What `dispatch` does, for a call with a tracer in it."""
        request: Any = request_of(arguments)
        if type(request) is not Request:
            raise TraceError("a decomposition")
        if replace(request.options, compute_dtype=self.options.compute_dtype) != self.options:
            raise TraceError("a call with options of its own", "Give them to jit")
        if out is not None and type(out) is not Tracer:
            raise TraceError("a call into an array that is not traced", _LIKE)
        values = list(map(self.value, operands))
        layouts = [Layout.dense(value.shape, value.dtype) for value in values]
        request.check_expected(layouts)
        if out is None and view_layout(request, layouts) is not None:
            return self._einsum_view(arguments, request, operands[0])
        target = None if out is None else Layout.dense(out.extents, out.dtype)
        problem = build_problem(request, layouts, target)
        if not dtypes.is_number(problem.step.formula.dtype):
            raise TraceError(f"a call on {problem.step.formula.dtype} arrays")
        if (beta := request.operation.beta) is not None and type(scalars[beta]) is Number:
            scalars[beta].assume(bool)  # at 0, `out` is not read
        use = operations.requested(
            self.builder,
            problem,
            values,
            None if out is None else out.read().use,
            lambda position, dtype: self.value(scalars[position], dtype).use,
        )
        result = Value(use, problem.expression.shape)
        if out is None:
            return self.array(
                result, request.order == "C", request.gives_scalar and not result.shape
            )
        out.write(result)
        return out

    def _einsum_view(self, arguments: Arguments, request: Request, operand: Tracer) -> Tracer:
        expression = bind_shapes(request.subscripts, [operand.extents])
        axes = axes_of(operand.extents, map(expression.output.index, expression.inputs[0]))
        view = operand.viewed(View(axes, expression.shape, lambda x: dispatch(arguments, [x])))
        return view if view.ndim else view[()]

    def handled(self, function: Any, arguments: Any, keywords: dict[str, Any]) -> Any:
        if function in (np.dot, np.vdot, np.inner, np.outer, np.kron):
            arguments = [*map(self._as_array, arguments[:2]), *arguments[2:]]
        elif function in (np.sum, np.prod, np.max, np.min):  # the handlers want an int as the axis
            arguments = list(map(_as_int, arguments))
            keywords = {name: _as_int(value) for name, value in keywords.items()}
        return self._inside(_public_name(function), HANDLERS[function], arguments, keywords)

    def _as_array(self, operand: Any) -> Tracer:
        """The handlers leave lists and numbers to NumPy, which cannot be done here."""
        return operand if type(operand) is Tracer else self.array(self.value(operand), True)

    def _inside(self, name: str, handler: Any, arguments: Any, keywords: dict[str, Any]) -> Any:
        with self._in_users_code(False):
            result = handler(*arguments, **keywords)
        if result is NotImplemented:
            shapes = [x.extents if type(x) is Tracer else x for x in arguments]
            given = [*map(str, shapes), *[f"{key}=" for key in keywords]]
            raise TraceError(f"{name} with these shapes and arguments: {', '.join(given)[:200]}")
        return result

    @contextlib.contextmanager
    def _in_users_code(self, is_in: bool) -> Iterator[None]:
        """Our own handlers compute with extents that vary, where the user's code could not."""
        before, self.is_in_users_code = self.is_in_users_code, is_in
        try:
            yield
        finally:
            self.is_in_users_code = before

    def function_of_numpy(self, function: Any, arguments: Any, keywords: dict[str, Any]) -> Any:
        if function in _REFUSED:
            raise TraceError(_public_name(function))
        if function in HANDLERS and not (arguments and getattr(arguments[0], "ndim", 1) == 0):
            return self.handled(function, arguments, keywords)
        if (own := _OWN.get(function)) is not None:
            return own(self, *arguments, **keywords)
        # Many, such as moveaxis, only call an array's methods.
        try:
            return function._implementation(*arguments, **keywords)
        except (TraceError, AttributeError):
            if function in HANDLERS:
                return self.handled(function, arguments, keywords)
            raise TraceError(_public_name(function)) from None

    def filled(
        self, shape: Any, value: Any, dtype: Any = None, order: Any = "C", device: Any = None
    ) -> Tracer:
        shape = tuple(shape) if np.iterable(shape) else (shape,)
        given = self.value(value, None if dtype is None else np.dtype(dtype))
        use = self.builder.fitted(given.broadcast_to(shape), shape, np.dtype(dtype or given.dtype))
        return self.array(Value(use, shape), order == "C")

    def filled_like(
        self,
        like: Any,
        fill_value: Any,
        dtype: Any = None,
        order: str = "K",
        subok: bool = True,
        shape: Shape | None = None,
        device: Any = None,
    ) -> Tracer:
        is_c_ordered = order == "C" or (order != "F" and like.is_c_ordered)
        shape = like.extents if shape is None else shape
        return self.filled(shape, fill_value, dtype or like.dtype, "C" if is_c_ordered else "K")


def _public_name(function: Any) -> str:
    return f"{function.__module__}.{function.__name__}"


def _probe(operand: Any) -> Any:
    if type(operand) is Number:
        return operand.example
    if type(operand) in NUMBER_TYPES:
        return operand
    return np.ones(1, operand.dtype if hasattr(operand, "dtype") else np.asarray(operand).dtype)


def _as_int(value: Any) -> Any:
    return int(value) if isinstance(value, np.integer) else value


def _filling(value: int) -> Callable[..., Tracer]:
    return lambda trace, shape, dtype=None, order="C", device=None: trace.filled(
        shape, value, np.dtype(dtype), order
    )


def _filling_like(value: int) -> Callable[..., Tracer]:
    return lambda trace, like, *others, **named: trace.filled_like(like, value, *others, **named)


def _expand_dims(trace: Trace, array: Tracer, axis: Any) -> Tracer:
    marked = np.expand_dims(np.empty((0,) * array.ndim), axis).shape
    return array[tuple([None if extent else slice(None) for extent in marked])]


def _copyto(trace: Trace, dst: Any, src: Any, casting: Any = "same_kind", **others: Any) -> None:
    if type(dst) is not Tracer or others:
        raise TraceError("numpy.copyto with where=, or into an array that is not traced", _LIKE)
    np.copyto(_probe(dst), _probe(src), casting)  # raises NumPy's own errors
    dst[...] = src


# The functions that make arrays, and those that NumPy would begin with a conversion.
_OWN: dict[Any, Callable[..., Any]] = {
    **{x: _filling(value) for x, value in ((np.zeros, 0), (np.empty, 0), (np.ones, 1))},
    **{x: _filling_like(n) for x, n in ((np.zeros_like, 0), (np.empty_like, 0), (np.ones_like, 1))},
    np.full: Trace.filled,
    np.full_like: Trace.filled_like,
    np.copy: lambda trace, array, order="K": array[...].copy(order),
    np.astype: lambda trace, array, dtype, copy=True: array.astype(dtype, copy=copy),
    np.ravel: lambda trace, array, order="C": array.ravel(order),
    np.expand_dims: _expand_dims,
    np.copyto: _copyto,
    np.mean: statistics.mean,
    np.linalg.norm: statistics.norm,
    np.result_type: lambda trace, *given: np.result_type(
        *[_probe(x) if type(x) in (Tracer, Number) else x for x in given]
    ),
    np.diagonal: lambda trace, array, *others, **named: array.diagonal(*others, **named),
}


def _dispatch_traced(arguments: Arguments, operands: Sequence[Any], out: Any, scalars: Any) -> Any:
    trace = next(x.owner for x in (*operands, out) if type(x) is Tracer)
    return trace.request(arguments, operands, out, scalars)


register(lambda value: type(value) is Tracer, lambda: _dispatch_traced)
