"""Turns a kernel's writer into machine code in this process, by way of the cache on disk."""

import sys
from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from tensoralg import disk_cache
from tensoralg.caching import KERNELS, counts, once
from tensoralg.engines.cpu import processor
from tensoralg.engines.cpu.generated import elf
from tensoralg.engines.errors import RouteError
from tensoralg.kernels.fingerprint import fingerprint
from tensoralg.locks import fork_safe_lock

if TYPE_CHECKING:
    from tensoralg.kernels.cpu.vectors import VectorUnit
    from tensoralg.kernels.ir import KernelSpec

_ENTRY = "tensoralg_kernel"
_FUNCTION_BYTES = 2**17
_compiling = fork_safe_lock()  # a fork must not copy llvmlite's own lock while it is held


class Function:
    """The code stays at its address for as long as its owner lives. It pickles as its name."""

    def __init__(self, address: int, owner: Any, name: tuple[str, str | None, int]) -> None:
        self.address, self._owner, self._name = address, owner, name

    def __reduce__(self) -> tuple[Any, ...]:
        return stored, self._name


def compiled(spec: "KernelSpec", unit: "VectorUnit", level: int = 2) -> Function:
    """Level 0 compiles several times sooner, for code whose speed does not matter."""

    def emit() -> bytes:
        machine = _machine(level)
        return machine.emit_object(module_of(spec, unit, machine))

    return _function((repr(spec), unit.family, level), emit)


def stored(spec: str, family: str | None, level: int) -> Function:
    """What `compiled` gave for a spec with this text. Raises LookupError if it is not on disk."""

    def missing() -> bytes:
        raise LookupError(spec)

    return _function((spec, family, level), missing)


def _function(name: tuple[str, str | None, int], emit: Callable[[], bytes]) -> Function:
    function = KERNELS.get(name)
    if function is None:
        with _compiling:
            function = KERNELS.store(name, _loaded(name, emit), _FUNCTION_BYTES)
    return function


def _loaded(name: tuple[str, str | None, int], emit: Callable[[], bytes]) -> Function:
    try:
        code = disk_cache.remembered("host-kernels", repr((name, _target(), fingerprint())), emit)
        address, owner = (sys.platform == "linux" and elf.mapped(code)) or _linked(code)
    except (ImportError, OSError, RuntimeError) as error:
        raise RouteError(
            "generated", f"cannot compile a kernel for this processor: {error}"
        ) from error
    if not address:
        raise RouteError("generated", "cannot load a compiled kernel")
    return Function(address, owner, name)


def _linked(code: bytes) -> tuple[int, Any]:
    llvm, _ = _llvm()
    engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), _machine(0))
    engine.add_object_file(llvm.ObjectFileRef.from_data(code))
    engine.finalize_object()
    return engine.get_function_address(_ENTRY), engine


def _machine(level: int) -> Any:
    """The default code model for a JIT is the large one: constants may land far from the code."""
    return _llvm()[1].create_target_machine(*_host(), opt=level, jit=True)


@once
def _target() -> tuple[str, ...]:
    """All else that machine code depends on. Where the system says, LLVM need not be loaded."""
    import llvmlite

    return llvmlite.__version__, *(processor.described() or (*_host(), _llvm()[1].triple))


def module_of(spec: "KernelSpec", unit: "VectorUnit", machine: Any) -> Any:
    from tensoralg.kernels.llvm import source

    llvm, _ = _llvm()
    counts["kernels compiled"] += 1
    # Threads may compile at once, and a context of its own frees the module's types with it.
    module = llvm.parse_assembly(
        source(replace(spec.build(), name=_ENTRY), unit, machine.triple), llvm.create_context()
    )
    module.triple, module.data_layout = machine.triple, str(machine.target_data)
    module.verify()
    return module


@once
def _llvm() -> tuple[Any, Any]:
    import llvmlite.binding as llvm

    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    llvm.initialize_native_asmparser()
    llvm.check_jit_execution()
    return llvm, llvm.Target.from_triple(llvm.get_process_triple())


@once
def _host() -> tuple[str, str]:
    llvm, _ = _llvm()
    return llvm.get_host_cpu_name(), llvm.get_host_cpu_features().flatten()
