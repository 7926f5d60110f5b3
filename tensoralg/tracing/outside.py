"""Finds the arrays from outside a function that its constants are, or were computed from.

An array that the function made has gone when it returns, so any other is from outside. NumPy does
not say what it computed a constant from, so each array that the code has named by then counts.
"""

import dis
import gc
import inspect
import sys
import weakref
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from types import CodeType, FrameType, FunctionType, MemberDescriptorType
from typing import Any

import numpy as np

from tensoralg.arrays.kinds import Placeholder, is_device_array, type_name, unwrapped
from tensoralg.tracing.errors import TraceError, is_library_code, users_line
from tensoralg.tracing.trees import flattened

_PASS_IT = "It would be fixed at the first call: pass it as an argument"
_NO_VALUES = frozenset({"shape", "ndim", "size", "dtype", "itemsize", "nbytes"})
_VARIABLES = ("LOAD_FAST", "LOAD_DEREF", "LOAD_GLOBAL", "STORE_FAST_LOAD_FAST")
_ATTRIBUTES, _KEYS = ("LOAD_ATTR", "LOAD_METHOD"), ("LOAD_CONST", "LOAD_SMALL_INT")

# A variable, and the instructions after it that may take an attribute or item of it.
_Mention = tuple[int, str, list[dis.Instruction]]  # with its offset in the code


class Outside:
    def __init__(self, caller: FrameType) -> None:
        """`caller` is the frame from which the function is going to be called."""
        self._caller = id(caller)
        self._suspects: list[tuple[weakref.ref[Any], str, str]] = []
        self._unread: dict[CodeType, deque[_Mention]] = {}

    def note_constant(self, given: Any) -> None:
        """An array, a NumPy scalar or a nested list has reached a traced operation."""
        for array in _arrays_in(given):
            owner = _owner(array)
            if not _is_array(owner) and type(owner) is not bytes:
                raise TraceError(f"an array in the memory of a {type_name(owner)}", _PASS_IT)
            self._suspect(array, "an array from outside the function")
        frame: Any = sys._getframe(1)
        while frame is not None and id(frame) != self._caller:
            if not is_library_code(frame.f_code):
                variables = frame.f_locals
                self._read(frame.f_code, frame.f_lasti, variables, frame.f_globals)
                if type(variables) is dict and frame.f_code.co_flags & inspect.CO_OPTIMIZED:
                    variables.clear()  # a copy, whose references `+=` would take for aliases
            frame = frame.f_back

    def note_function(self, function: Any) -> None:
        """For one that may have returned a constant. Only its outer variables are still known."""
        if type(function) is FunctionType:
            variables = {}
            for name, cell in zip(function.__code__.co_freevars, function.__closure__ or ()):
                try:
                    variables[name] = cell.cell_contents
                except ValueError:  # it has no value yet
                    continue
            self._read(function.__code__, sys.maxsize, variables, function.__globals__)

    def check(self) -> None:
        """Call it once the function has returned."""
        if any(array() is not None for array, *_ in self._suspects):
            gc.collect()
        for array, what, place in self._suspects:
            if array() is not None:
                raise TraceError(what, _PASS_IT, place)

    def _suspect(self, array: Any, what: str) -> None:
        if _is_array(owner := _owner(array)):
            self._suspects.append((weakref.ref(owner), what, users_line()))
        elif type(owner) is not bytes:
            self._suspects.append((weakref.ref(array), what, users_line()))

    def _read(
        self, code: CodeType, end: int, variables: Mapping[str, Any], module: dict[str, Any]
    ) -> None:
        """Each mention is looked at once, so that long functions take linear time."""
        if code not in self._unread:
            self._unread[code] = deque(_mentions(code))
        unread, own = self._unread[code], {*code.co_varnames, *code.co_cellvars, *code.co_freevars}
        while unread and unread[0][0] <= end:
            _, name, rest = unread.popleft()
            value = _followed((variables if name in own else module).get(name), rest)
            if type(value) is FunctionType and value.__globals__ is module:
                self.note_function(value)
            for array in _arrays_in(value):
                self._suspect(array, f"a constant made after reading {name!r}, from outside it")


def _mentions(code: CodeType) -> Iterator[_Mention]:
    instructions = [x for x in dis.get_instructions(code) if x.opname != "EXTENDED_ARG"]
    for position, each in enumerate(instructions):
        if each.opname.startswith(_VARIABLES) and each.opname != "LOAD_FAST_AND_CLEAR":
            *others, last = each.argval if type(each.argval) is tuple else (each.argval,)
            if each.opname.startswith("LOAD"):
                yield from [(each.offset, name, []) for name in others]
            if instructions[position - 1].argval != "len":
                yield each.offset, last, instructions[position + 1 : position + 9]


def _followed(value: Any, instructions: Sequence[dis.Instruction]) -> Any:
    """What ``value.attribute["key"]`` is, as far as that can be told without running any code."""
    for each in instructions:
        if each.opname in _ATTRIBUTES:
            if _is_array(unwrapped(value)):
                return None if each.argval in _NO_VALUES else value
            if type(value) is dict:  # a method, such as `values`
                break
            found = inspect.getattr_static(value, each.argval, None)
            if type(found) is MemberDescriptorType or hasattr(type(value), "_fields"):
                found = getattr(value, each.argval, None)
            value = found
        elif each.opname in _KEYS and type(value) is dict:
            value = value.get(each.argval)
        elif each.opname in _KEYS and type(value) in (list, tuple) and type(each.argval) is int:
            value = value[each.argval] if -len(value) <= each.argval < len(value) else None
        elif each.opname != "BINARY_SUBSCR" and each.argrepr != "[]":
            break
    return value


def _is_array(value: Any) -> bool:
    return isinstance(value, np.ndarray) or (
        not isinstance(value, Placeholder | type) and is_device_array(value)
    )


def _arrays_in(value: Any) -> list[Any]:
    leaves: list[Any] = []
    try:
        flattened(value, leaves)
    except RecursionError:  # a list that holds itself
        return []
    return list(filter(_is_array, map(unwrapped, leaves)))


def _owner(array: Any) -> Any:
    """Of its memory. Windows and buffers put other objects between a view and its array."""
    while True:
        base = array.obj if type(array) is memoryview else getattr(array, "base", None)
        if base is None:
            return array
        array = base
