"""The workers of PyTorch's OpenMP, which spin for milliseconds after each of its operators."""

import ctypes
from typing import Any

from tensoralg.engines.cpu.generated.permanent import address_of, permanent_code, permanent_words
from tensoralg.kernels.cpu.words import Loan

_FORKED_WITHOUT_EXEC = 0x40  # Linux's PF_FORKNOEXEC


class Caller:
    """Each call on tensors sets `library` to the path of one that is linked with OpenMP."""

    library: str | None = None


class OpenMpLender:
    def __init__(self, path: str) -> None:
        """Raises AttributeError if that library does not use OpenMP."""
        library = ctypes.PyDLL(path)
        self._threads, parallel = library.omp_get_max_threads, library.GOMP_parallel
        self.loan: Any = permanent_words(len(Loan))
        self.loan[Loan.RUN] = permanent_code("RunOnOpenMp")
        self.loan[Loan.PARALLEL] = address_of(parallel)
        self.loan[Loan.MEMBER] = permanent_code("OpenMpMember")
        self.loan[Loan.THREAD_NUMBER] = address_of(library.omp_get_thread_num)

    def has_workers(self) -> bool:
        threads = self.loan[Loan.THREADS] = self._threads()
        return threads > 1


def is_forked() -> bool:
    """In such a process, GNU's OpenMP waits for ever for the workers that the parent had."""
    with open("/proc/self/stat", "rb") as file:
        flags = file.read().rpartition(b")")[2].split()[6]
    return bool(int(flags) & _FORKED_WITHOUT_EXEC)
