"""What a traced function gets in place of an array.

Arrays that share memory share a `Cell`, which holds their latest value. An update in place puts a
new value there, so every view sees it, as in NumPy.
"""

import dis
import functools
import operator
import sys
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field
from math import prod
from typing import Any, cast

import numpy as np

from tensoralg.arrays.kinds import Placeholder
from tensoralg.planning.functions.values import (
    Axis,
    Reshape,
    Shape,
    Update,
    Use,
    axes_of,
    is_permutation,
)
from tensoralg.planning.sizes import is_fixed, least
from tensoralg.planning.steps import dense_strides
from tensoralg.runtime.functions.families import ExtentRead
from tensoralg.tracing import views
from tensoralg.tracing.errors import TraceError
from tensoralg.tracing.operations import Value
from tensoralg.tracing.views import View

_UNSURE = "Whether NumPy shares their memory depends on its layouts: make one of them a copy()"


@dataclass(eq=False)
class Cell:
    value: Value
    argument: int | None = None
    # Cells whose memory NumPy may or may not share with this one. A write leaves them stale.
    twins: list["Cell"] = field(default_factory=list)
    is_stale: bool = False
    is_written: bool = False


class Tracer(Placeholder):
    __hash__ = None  # type: ignore[assignment]

    owner: Any
    cell: Cell
    path: tuple[View, ...]
    is_scalar: bool
    extents: Shape
    dtype: np.dtype
    ndim: int
    _strides: Sequence[int] | None

    def __init__(
        self,
        trace: Any,
        cell: Cell,
        strides: Sequence[int] | None,
        path: tuple[View, ...] = (),
        is_scalar: bool = False,
    ) -> None:
        """`strides` are those of NumPy's own array, in elements, if they are certain."""
        extents = (path[-1] if path else cell.value).shape
        vars(self).update(owner=trace, cell=cell, path=path, is_scalar=is_scalar, extents=extents)
        vars(self).update(dtype=cell.value.dtype, ndim=len(extents), _strides=strides)

    def read(self) -> Value:
        return self._values()[-1]

    def _values(self) -> list[Value]:
        """The cell's, and then that of each view on the way to this one."""
        if self.cell.is_stale:
            raise TraceError("a read of an array after a write to its reshape", _UNSURE)
        values = [self.cell.value]
        for view in self.path:
            use = values[-1].use
            values.append(Value(self._viewed(use, values[-1].shape, view), view.shape))
        return values

    def _viewed(self, use: Use, source: Shape, view: View) -> Use:
        builder = self.owner.builder
        if 0 in view.shape:  # its empty axis may be one that the node does not have
            return builder.fitted(builder.scalar(0, self.dtype), view.shape, self.dtype)
        if view.axes is not None:
            return use.through(view.axes)
        return builder.add(Reshape(source), [use], view.shape, len(view.shape), self.dtype)

    def write(self, value: Value) -> None:
        if not all(view.is_writable for view in self.path):
            raise ValueError("assignment destination is read-only")
        builder = self.owner.builder
        use = builder.fitted(value.broadcast_to(self.extents), self.extents, self.dtype)
        *sources, old = self._values()
        if use == old.use or 0 in self.extents:
            return
        self.cell.is_written = True
        for view, (whole, shape) in zip(self.path[::-1], sources[::-1]):
            if view.axes is None:
                use = self._viewed(use, view.shape, view._replace(shape=shape))
            elif is_permutation(view.axes, shape, view.shape):
                use = use.through({x.label: Axis(axis) for axis, x in enumerate(view.axes)})  # type: ignore[misc]
            else:
                update = Update(view.axes, view.shape)
                use = builder.add(update, [whole, use], shape, len(shape), self.dtype)
        self.cell.value = self.cell.value._replace(use=use)
        for twin in self.cell.twins:
            if twin is not self.cell:
                if twin.argument is not None:
                    raise TraceError("a write to a reshape of an argument", _UNSURE)
                twin.is_stale = True

    def viewed(self, view: View) -> "Tracer":
        if self.is_scalar:
            made = self.owner.array(self.read()).viewed(view)
            return made if made.ndim else self
        strides: Any = None
        if view.axes is None:
            strides = dense_strides(view.shape)
        elif self._strides is not None:
            strides = [0] * len(view.shape)
            for axis, stride in zip(view.axes, self._strides):
                if axis.label is not None:
                    strides[axis.label] += axis.step * stride
        return Tracer(self.owner, self.cell, strides, (*self.path, view))

    def _twin(self, value: Value) -> "Tracer":
        made = self.owner.array(value)
        made.cell.twins = self.cell.twins = self.cell.twins or [self.cell]
        self.cell.twins.append(made.cell)
        return made

    @property
    def is_c_ordered(self) -> bool:
        if self._strides is None:
            return sum([extent != 1 for extent in self.extents]) == 0
        axes = zip(self.extents, self._strides, dense_strides(self.extents))
        return all(extent == 1 or stride == dense for extent, stride, dense in axes)

    def _known(self, *extents: Any) -> Any:
        if self.owner.is_in_users_code and not all(map(is_fixed, extents)):
            raise ExtentRead(*extents)
        return extents

    @property
    def shape(self) -> Shape:
        return self._known(*self.extents)

    @property
    def size(self) -> int:
        return prod(self.shape)

    def __len__(self) -> int:
        if not self.extents:
            raise TypeError("len() of unsized object")
        return self._known(self.extents[0])[0]

    def __iter__(self) -> Iterator["Tracer"]:
        return map(self.__getitem__, range(len(self)))

    def __getitem__(self, index: Any) -> "Tracer":
        array = self.owner.array(self.read()) if self.is_scalar else self
        made = array.viewed(views.indexed(self.extents, index))
        items = index if type(index) is tuple else (index,)
        is_scalar = not made.ndim and not any(item is ... for item in items)
        return self.owner.array(made.read(), is_scalar=True) if is_scalar else made

    def __setitem__(self, index: Any, value: Any) -> None:
        if self.is_scalar:
            raise TypeError("a scalar does not support item assignment")
        self.viewed(views.indexed(self.extents, index)).write(self.owner.value(value, self.dtype))

    def transpose(self, *axes: Any) -> "Tracer":
        return self.viewed(views.transposed(self.extents, axes))

    def swapaxes(self, first: int, second: int) -> "Tracer":
        order = list(range(self.ndim))
        order[first], order[second] = order[second], order[first]
        return self.transpose(order)

    @property
    def T(self) -> "Tracer":
        return self.transpose()

    @property
    def mT(self) -> "Tracer":
        return self.swapaxes(-1, -2)

    def reshape(self, *shape: Any, order: str = "C", copy: None = None) -> "Tracer":
        if order != "C" or copy is not None:
            raise TraceError("reshape with order= or copy=")
        given = shape[0] if len(shape) == 1 and np.iterable(shape[0]) else shape
        view = views.reshaped(self.extents, given)
        if (view.axes is not None or self.is_c_ordered) and all(map(is_fixed, given)):
            return self.viewed(view)
        return self._twin(Value(self._viewed(self.read().use, self.extents, view), view.shape))

    def ravel(self, order: str = "C") -> "Tracer":
        if self.is_c_ordered:
            return self.reshape(-1, order=order)
        flat = self.flatten(order)
        is_copy = self._strides is not None and all(map(is_fixed, (*self._strides, *self.extents)))
        return flat if is_copy else self._twin(flat.read())

    def flatten(self, order: str = "C") -> "Tracer":
        return self.copy().reshape(-1, order=order)

    def squeeze(self, axis: Any = None) -> "Tracer":
        probe = np.empty([1 if extent == 1 else 0 for extent in self.extents]).squeeze(axis)
        long = (extent for extent in self.extents if extent != 1)
        shape = [1 if extent else next(long) for extent in probe.shape]
        replay = operator.methodcaller("squeeze", axis)
        return self.viewed(views.reshaped(self.extents, shape, replay))

    def diagonal(self, offset: int = 0, axis1: int = 0, axis2: int = 1) -> "Tracer":
        moved = np.moveaxis(cast(Any, self), (axis1, axis2), (-2, -1))
        corner = moved[..., max(-offset, 0) :, max(offset, 0) :]
        *others, rows, columns = corner.extents
        if rows != columns:
            self._known(rows, columns)
        shape = (*others, least(rows, columns))
        axes = axes_of((*shape, shape[-1]), (*range(len(shape)), len(others)))
        replay = operator.methodcaller("diagonal", 0, -2, -1)
        return corner.viewed(View(axes, shape, replay, is_writable=False))

    def copy(self, order: str = "C") -> "Tracer":
        is_c_ordered = order == "C" or (order != "F" and self.is_c_ordered)
        return self.owner.array(self.read(), is_c_ordered, self.is_scalar)

    def astype(self, dtype: Any, order: str = "K", *, copy: bool = True) -> "Tracer":
        if order != "K":
            raise TraceError("astype with order=", "Give it to copy()")
        if not copy and np.dtype(dtype) == self.dtype:
            return self
        use = self.owner.builder.fitted(self.read().use, self.extents, np.dtype(dtype))
        return self.owner.array(Value(use, self.extents), self.is_c_ordered, self.is_scalar)

    @property
    def real(self) -> "Tracer":
        if self.dtype.kind != "c":
            return self
        part = self.astype(np.empty(0, self.dtype).real.dtype)
        return part if self.is_scalar else self._twin(part.read())

    def conj(self) -> "Tracer":
        return np.conjugate(cast(Any, self)) if self.dtype.kind == "c" else self

    conjugate = conj

    def mean(self, *arguments: Any, **keywords: Any) -> "Tracer":
        return np.mean(cast(Any, self), *arguments, **keywords)

    def fill(self, value: Any) -> None:
        self[...] = value

    def __array_function__(
        self, function: Any, types: Collection[type], arguments: Any, keywords: dict[str, Any]
    ) -> Any:
        return self.owner.function_of_numpy(function, arguments, keywords)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **keywords: Any) -> Any:
        if sys.getrefcount(inputs[0]) <= _references_to_a_variable() and _rebinds(inputs, keywords):
            target = self.owner.array(self.owner.value(inputs[0]), inputs[0].flags.c_contiguous)
            return self.owner.ufunc(ufunc, method, (target, *inputs[1:]), {"out": (target,)})
        return self.owner.ufunc(ufunc, method, inputs, keywords)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(np.ndarray, name):
            raise AttributeError(f"an array has no attribute {name!r}")
        raise TraceError(f"the array attribute {name}")

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "real" and self.dtype.kind != "c" and not self.is_scalar:
            self[...] = value
        elif hasattr(np.ndarray, name):
            advice = "Use reshape, astype or an assignment to a slice"
            raise TraceError(f"an assignment to the array attribute {name}", advice)
        else:
            raise AttributeError(f"an array has no attribute {name!r}")

    def __repr__(self) -> str:
        return f"<a traced {self.dtype} array with {self.ndim} axes>"


def _rebinds(inputs: tuple[Any, ...], keywords: dict[str, Any]) -> bool:
    """Whether this is ``variable += tracer`` on an array that NumPy made, and that has no views.

    Python then stores our result in the variable, which goes on as a traced array.
    """
    array, frame = inputs[0], sys._getframe(2)
    if type(array) is not np.ndarray or keywords.get("out", (None,))[0] is not array:
        return False
    code = dis.get_instructions(frame.f_code)
    rest = [x for x in code if x.offset >= frame.f_lasti and x.opname != "EXTENDED_ARG"]
    if array.base is not None or rest[0].opname != "BINARY_OP":
        return False
    if rest[1].opname == "STORE_DEREF":  # a local one, which an inner function reads too
        return rest[1].argval in frame.f_code.co_cellvars
    return rest[1].opname.startswith("STORE_FAST")


@functools.cache
def _references_to_a_variable() -> int:
    """How many `__array_ufunc__` counts in such a statement, if nothing else holds the array."""

    class Counting:
        def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **keywords: Any) -> int:
            return sys.getrefcount(inputs[0])

    variable: Any = np.zeros(1)
    variable += Counting()
    return variable


def _add_operators() -> None:
    def forwarded(ufunc: Any) -> Callable[..., Any]:
        return lambda self, *others: self.owner.ufunc(ufunc, "__call__", (self, *others), {})

    def reflected(ufunc: Any) -> Callable[..., Any]:
        return lambda self, other: self.owner.ufunc(ufunc, "__call__", (other, self), {})

    def in_place(ufunc: Any) -> Callable[..., Any]:
        return lambda self, other: self.owner.ufunc(
            ufunc, "__call__", (self, other), {} if self.is_scalar else {"out": (self,)}
        )

    def handled(function: Any) -> Callable[..., Any]:
        def method(self: Tracer, *arguments: Any, **keywords: Any) -> Any:
            if self.ndim or function is np.dot:
                return self.owner.handled(function, (self, *arguments), keywords)
            keywords.pop("keepdims", None)
            return self.owner.handled(function, (self.reshape(1), *arguments), keywords)

        return method

    def refused(what: str, advice: str = "") -> Callable[..., Any]:
        def refuse(self: Tracer, *arguments: Any, **keywords: Any) -> Any:
            raise TraceError(what, f"Its values are not known while tracing{advice}")

        return refuse

    binary: dict[str, Any] = dict(add=np.add, sub=np.subtract, mul=np.multiply, pow=np.power)
    binary |= dict(truediv=np.divide, floordiv=np.floor_divide, mod=np.remainder, matmul=np.matmul)
    members: dict[str, Any] = {"__copy__": lambda self: self.copy("K")}
    members["__deepcopy__"] = lambda self, memo: self.copy("K")
    for name, ufunc in binary.items():
        members[f"__{name}__"], members[f"__r{name}__"] = forwarded(ufunc), reflected(ufunc)
        members[f"__i{name}__"] = in_place(ufunc)
    members["__pow__"] = lambda self, exponent: self.owner.power(self, exponent)
    for name, unary in dict(neg=np.negative, pos=np.positive, abs=np.absolute).items():
        members[f"__{name}__"] = forwarded(unary)
    for name in ("sum", "prod", "max", "min", "dot", "trace"):
        members[name] = handled(getattr(np, name))
    for name in ("lt", "le", "gt", "ge", "eq", "ne"):
        members[f"__{name}__"] = refused("a comparison of arrays")
    for name in ("and", "or", "xor", "invert", "lshift", "rshift"):
        members[f"__{name}__"] = refused("a bitwise operator")
    storing = ". An array that is to hold them must come from numpy.zeros_like, or have like="
    for name in ("float", "complex", "int", "index", "round"):
        members[f"__{name}__"] = refused("the conversion of an array to a number", storing)
    members["__bool__"] = refused("a branch on an array")
    members["__array__"] = refused("the conversion to a NumPy array", storing)
    for name, member in members.items():
        setattr(Tracer, name, member)


_add_operators()
