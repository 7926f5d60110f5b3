"""``Tensor``: an array that sends NumPy's contractions and reductions to tensoralg."""

import copy
import operator
import sys
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any

import numpy as np

from tensoralg import settings
from tensoralg.api.tensor.handlers import HANDLERS, SMALL_CALLS, SMALL_DTYPES, matmul, reduce_with
from tensoralg.arrays.kinds import Wrapper, has_own_dispatch, is_plain, refuse_opaque
from tensoralg.runtime.dispatch import Arguments, dispatch, register

_NEVER_ARRAYS = frozenset({str, int, float, bool, complex, slice, type(None)})
_PLAIN_KEYWORDS = frozenset({"axis", "axes", "keepdims"})
_NO_KEYWORDS: dict[str, Any] = {}
_scoped, _new = settings.scoped.get, object.__new__


class Tensor(Wrapper):
    """Wraps a NumPy or CuPy array without a copy, so that NumPy's functions run on tensoralg.

    One `Tensor` among the arguments is enough. Array results come back wrapped, and `.array`
    unwraps. These functions and their methods run on tensoralg, with NumPy's dtype rules:

    - `einsum`, `einsum_path`, `tensordot`, `transpose`, `matmul` and `@`, `dot`, `inner`, `outer`,
      `vdot`, `kron` and `linalg.multi_dot`;
    - `sum`, `prod`, `max`, `min`, `trace`, and the `reduce` of `add`, `multiply`, `maximum` and
      `minimum`;
    - `linalg.eig` and `eigvals`, which are real wherever NumPy's are; `linalg.svd`, `qr` and
      `eigh`, unless asked for full factors, only one factor or the upper triangle.

    Everything else goes to the wrapped array. So does a product or reduction with:

    - `where`, `initial`, or a keyword of `matmul` other than `out`;
    - an `out` of another dtype or shape than the result, or `out` with `keepdims`;
    - an operand that is a list, a Python number or a subclass such as a masked array;
    - objects or dates, or complex numbers under `max` or `min`;
    - tiny host arrays, outside an `options` block.

    A `Tensor` is not an `ndarray`: `isinstance` fails, and NumPy's `shuffle` warns, though its
    order is right. `np.asarray` unwraps it, so code that starts with that runs on NumPy.

    Examples:
        >>> x = Tensor(np.arange(4).reshape(2, 2))
        >>> np.einsum("ij,jk->ik", x, x + 1).array
        array([[ 3,  4],
               [11, 16]])
    """

    __slots__ = ("__weakref__", "_last_read", "array")
    __hash__ = None  # type: ignore[assignment]

    array: Any
    _last_read: tuple[int, Any, Any, Any]  # an index, who read it, the item, and a copy of that

    def __init__(self, array: Any) -> None:
        if isinstance(array, Tensor):
            array = array.array
        if has_own_dispatch(array):
            raise TypeError(f"a Tensor wraps a NumPy or CuPy array, not a {type(array).__name__}")
        refuse_opaque("the array", array)
        self.array = array if is_plain(type(array)) else np.asanyarray(array)

    def __array_function__(
        self,
        function: Callable[..., Any],
        types: Collection[type],
        arguments: tuple[Any, ...],
        keywords: dict[str, Any],
    ) -> Any:
        if (
            function in SMALL_CALLS
            and (result := _in_numpy(function, arguments, keywords)) is not None
        ):
            return result
        plain = [x.array if type(x) is Tensor else unwrap(x) for x in arguments]
        named = {name: unwrap(value) for name, value in keywords.items()} if keywords else keywords
        handler = HANDLERS.get(function)
        result = NotImplemented if handler is None else handler(*plain, **named)
        if result is NotImplemented:
            # A function that came through like= has no such attribute, which NumPy 2.1 demands.
            is_like = isinstance(self.array, np.ndarray) and not hasattr(
                function, "_implementation"
            )
            if len(types) > 1 or is_like:
                result = function(*plain, **named)
            else:  # this way also serves Tensors in containers that unwrap leaves alone
                own = (type(self.array),)
                result = self.array.__array_function__(function, own, tuple(plain), named)
        if keywords and result is named.get("out"):
            return keywords.get("out")
        return wrap(result)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **keywords: Any) -> Any:
        plain = [x.array if type(x) is Tensor else unwrap(x) for x in inputs]
        named = {name: unwrap(value) for name, value in keywords.items()} if keywords else keywords
        result = NotImplemented
        if ufunc is np.matmul and method == "__call__" and named.keys() <= {"out"}:
            result = matmul(*plain, *named.get("out", ()))
        elif method == "reduce":
            result = reduce_with(ufunc, *plain, **named)
        if result is NotImplemented:
            result = getattr(ufunc, method)(*plain, **named)
        outs = keywords.get("out")
        if outs is None:
            return wrap(result)
        if len(outs) == 1:
            return outs[0]
        return tuple([wrap(x) if out is None else out for x, out in zip(result, outs)])

    def __matmul__(self, other: Any) -> Any:
        result = _in_numpy(np.matmul, (self, other), _NO_KEYWORDS)
        return _product(self.array, unwrap(other)) if result is None else result

    def __rmatmul__(self, other: Any) -> Any:
        return _product(unwrap(other), self.array)

    def __imatmul__(self, other: Any) -> "Tensor":
        if matmul(self.array, unwrap(other), self.array) is NotImplemented:
            self.array @= unwrap(other)
        return self

    def __getattr__(self, name: str) -> Any:
        # Protocols such as __array_interface__ would let other libraries go round the wrapper.
        if name.startswith("_") or name == "array":
            raise AttributeError(f"'Tensor' object has no attribute {name!r}")
        found = getattr(self.array, name)
        if not callable(found):
            return wrap(found)

        def method(*arguments: Any, **keywords: Any) -> Any:
            named = {name: unwrap(value) for name, value in keywords.items()}
            return wrap(found(*unwrap(arguments), **named))

        return method

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array(self.array, dtype, copy=copy)

    def __dlpack__(self, **keywords: Any) -> Any:
        return self.array.__dlpack__(**keywords)

    def __dlpack_device__(self) -> Any:
        return self.array.__dlpack_device__()

    def __getitem__(self, index: Any) -> Any:
        item = wrap(self.array[unwrap(index)])
        if type(index) is int:
            self._last_read = index, _calling_instruction(), item, None
        return item

    def __setitem__(self, index: Any, value: Any) -> None:
        """NumPy shuffles what is no ndarray by ``x[i], x[j] = x[j], x[i]``, and offers no hook.

        Rows are views, so the first assignment would destroy the source of the second. That one
        is given a copy, but only if a single instruction of Python led to the read and both
        writes, as a call of compiled code does. Python code sees the usual rules for views.
        """
        if type(index) is int and hasattr(self, "_last_read"):
            read, reader, item, saved = self._last_read
            # The item of a vector of objects is no view, whatever its type.
            if reader == _calling_instruction() and (self.array.ndim > 1 or self.dtype != object):
                if index == read:
                    self._last_read = read, reader, item, copy.copy(item)
                elif value is item and saved is not None:
                    value = saved
        self.array[unwrap(index)] = unwrap(value)

    def __iter__(self) -> Iterator[Any]:
        return map(wrap, self.array)

    def __copy__(self) -> "Tensor":
        return wrap(self.array.copy(order="K"))

    def __reduce__(self) -> tuple[Any, ...]:
        return Tensor, (self.array,)

    def __repr__(self) -> str:
        return "Tensor(" + repr(self.array).replace("\n ", "\n" + " " * 8) + ")"


def unwrap(value: Any) -> Any:
    """`value` with the arrays in place of its Tensors, also inside lists and tuples."""
    kind = type(value)
    if kind is np.ndarray or kind in _NEVER_ARRAYS:
        return value
    if kind is list or kind is tuple:
        return kind(map(unwrap, value))
    return value.array if isinstance(value, Tensor) else value


def wrap(value: Any) -> Any:
    """`value` with Tensors in place of its arrays. Scalars stay as they are."""
    if isinstance(value, np.ndarray) or is_plain(type(value)):
        tensor = object.__new__(Tensor)
        tensor.array = value
        return tensor
    if isinstance(value, tuple):
        return getattr(type(value), "_make", tuple)(map(wrap, value))
    # Only the first item is looked at, so that the result of tolist() is not walked.
    if type(value) is list and value and hasattr(value[0], "ndim"):
        return list(map(wrap, value))
    return value


def _dispatch_unwrapped(arguments: Arguments, operands: Sequence[Any], out: Any, *rest: Any) -> Any:
    """`dispatch` for a call with Tensors in it."""
    result = dispatch(arguments, [unwrap(operand) for operand in operands], unwrap(out), *rest)
    return wrap(result) if out is None or result is NotImplemented else out


def _calling_instruction() -> tuple[int, int] | None:
    """Where the Python code stands that called, perhaps indirectly, the method that calls this."""
    frame = sys._getframe(1).f_back
    return None if frame is None else (id(frame), frame.f_lasti)


def _in_numpy(function: Any, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
    """The result of a call that NumPy ends before a plan could be looked up, or else None."""
    run, count, most = SMALL_CALLS[function]
    if _scoped() is not None or not count <= len(arguments) <= 2:
        return None
    a = arguments[0]
    a = a.array if type(a) is Tensor else a
    if type(a) is not np.ndarray or a.dtype not in SMALL_DTYPES:
        return None
    if count == 1:
        if a.size > most or (keywords and not _PLAIN_KEYWORDS.issuperset(keywords)):
            return None
        result = run(a, *arguments[1:], **keywords)
    else:
        b = arguments[1]
        b = b.array if type(b) is Tensor else b
        is_small = type(b) is np.ndarray and b.dtype in SMALL_DTYPES and a.size * b.size <= most
        if not is_small or keywords:
            return None
        result = run(a, b)
    if type(result) is not np.ndarray:
        return result
    tensor = _new(Tensor)
    tensor.array = result
    return tensor


def _product(left: Any, right: Any) -> Any:
    result = matmul(left, right)
    return wrap(left @ right if result is NotImplemented else result)


def _forwarded(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda self, *others: wrap(function(self.array, *map(unwrap, others)))


def _reflected(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda self, other: wrap(function(unwrap(other), self.array))


def _in_place(function: Callable[..., Any]) -> Callable[..., Any]:
    def method(self: Tensor, other: Any) -> Tensor:
        function(self.array, unwrap(other))
        return self

    return method


def _as_method(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda self, *arguments, **keywords: function(self, *arguments, **keywords)


def _attribute(name: str) -> property:
    def assign(self: Tensor, value: Any) -> None:
        setattr(self.array, name, unwrap(value))

    read = operator.attrgetter(f"array.{name}")
    return property((lambda self: wrap(read(self))) if name in ("real", "imag") else read, assign)


def _add_array_behaviour() -> None:
    members: dict[str, Any] = {"__rdivmod__": _reflected(divmod), "wrap": staticmethod(wrap)}
    for name in "add sub mul truediv floordiv mod pow and or xor lshift rshift".split():  # noqa: SIM905
        function = getattr(operator, f"__{name}__")
        members[f"__{name}__"] = _forwarded(function)
        members[f"__r{name}__"] = _reflected(function)
        members[f"__i{name}__"] = _in_place(getattr(operator, f"__i{name}__"))
    for name in "lt le gt ge eq ne neg pos abs invert index contains".split():  # noqa: SIM905
        members[f"__{name}__"] = _forwarded(getattr(operator, name))
    for builtin in (bool, int, float, complex, str, bytes, len, format, divmod):
        members[f"__{builtin.__name__}__"] = _forwarded(builtin)
    for name in ("sum", "prod", "max", "min", "dot", "trace"):
        members[name] = _as_method(getattr(np, name))
    for name in ("shape", "dtype", "ndim", "size", "strides", "flat", "real", "imag"):
        members[name] = _attribute(name)
    for name, member in members.items():
        setattr(Tensor, name, member)


_add_array_behaviour()
register(lambda value: isinstance(value, Tensor), lambda: _dispatch_unwrapped)
