"""Maps a compiled kernel into memory without LLVM, which takes 30 ms and 75 MiB to load.

It reads only what the compiler writes for x86-64 Linux: sections that refer to each other by whole
addresses. The records are those of the System V ABI.
"""

import ctypes
import mmap
import struct
from typing import NamedTuple

from tensoralg.planning.rounding import round_up

_HEADER = struct.Struct("<6s12xH20xQ12xH")  # identity, machine, where the sections are, how many
_IDENTITY, _X86_64 = b"\x7fELF\x02\x01", 62
_SECTION = struct.Struct("<4xIQ8xQQIIQ8x")
_BITS, _SYMBOLS, _RELOCATIONS = 1, 2, 4  # kinds of section
_WRITTEN, _LOADED = 1, 2  # flags of a section
_SYMBOL = struct.Struct("<4xBxHQ8x")  # binding and kind, section, offset
_GLOBAL_FUNCTION = 0x12
_RELOCATION = struct.Struct("<QIIq")  # offset, kind, symbol, addend
_WHOLE_ADDRESS = 1


class _Section(NamedTuple):
    kind: int
    flags: int
    start: int
    nbytes: int
    link: int
    target: int  # the section that relocations change
    alignment: int


def mapped(code: bytes) -> tuple[int, mmap.mmap] | None:
    """The address of an object file's one function, and its memory. None if it needs a linker."""
    identity, machine, table, count = _HEADER.unpack_from(code)
    if (identity, machine) != (_IDENTITY, _X86_64):
        return None
    records = _SECTION.iter_unpack(code[table : table + count * _SECTION.size])
    sections = [_Section(*record) for record in records]
    contents = [code[x.start : x.start + x.nbytes] for x in sections]
    places, nbytes = {}, 0
    for number, section in enumerate(sections):
        if section.flags & _LOADED:
            if section.kind != _BITS or section.flags & _WRITTEN:
                return None
            places[number] = round_up(nbytes, max(section.alignment, 1))
            nbytes = places[number] + section.nbytes

    memory = mmap.mmap(-1, nbytes, mmap.MAP_PRIVATE)
    base = ctypes.addressof(ctypes.c_char.from_buffer(memory))
    for number, place in places.items():
        memory[place : place + len(contents[number])] = contents[number]
    [table_of_symbols] = [x for x, section in zip(contents, sections) if section.kind == _SYMBOLS]
    symbols = list(_SYMBOL.iter_unpack(table_of_symbols))
    addresses = [base + places[home] + at if home in places else None for _, home, at in symbols]
    for section, content in zip(sections, contents):
        if section.kind == _RELOCATIONS:
            for at, kind, symbol, addend in _RELOCATION.iter_unpack(content):
                if kind != _WHOLE_ADDRESS or (address := addresses[symbol]) is None:
                    return None  # as for a function of the C library
                struct.pack_into("<Q", memory, places[section.target] + at, address + addend)

    functions = [x for x, (kind, *_) in zip(addresses, symbols) if kind == _GLOBAL_FUNCTION and x]
    span = ctypes.c_void_p(base), ctypes.c_size_t(nbytes)
    if len(functions) != 1 or ctypes.CDLL(None).mprotect(*span, mmap.PROT_READ | mmap.PROT_EXEC):
        return None
    return functions[0], memory
