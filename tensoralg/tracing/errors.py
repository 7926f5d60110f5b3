"""Says what cannot be traced, and where the user's code asked for it."""

import linecache
import os
import sys
from pathlib import Path
from types import CodeType

import numpy as np

_LIBRARIES = (f"{Path(__file__).parents[1]}{os.sep}", f"{Path(np.__file__).parent}{os.sep}")


class TraceError(TypeError):
    """`what` is the operation."""

    def __init__(self, what: str, advice: str = "", place: str | None = None) -> None:
        self.place = place or users_line()
        super().__init__(f"jit cannot trace {what}{advice and '. '}{advice}\n{self.place}")


def is_library_code(code: CodeType) -> bool:
    return code.co_filename.startswith(_LIBRARIES)


def users_line() -> str:
    frame = sys._getframe(1)
    while frame.f_back is not None and is_library_code(frame.f_code):
        frame = frame.f_back
    file, line = frame.f_code.co_filename, frame.f_lineno
    return f'  File "{file}", line {line}\n    {linecache.getline(file, line).strip()}'.rstrip()
