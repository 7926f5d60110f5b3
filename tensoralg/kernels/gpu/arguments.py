"""Where a GPU kernel finds its arguments: each tensor's address, the scalars, then a table."""

from dataclasses import dataclass
from typing import Protocol

from tensoralg.kernels.formulas import SCALAR_BYTES
from tensoralg.kernels.ir import KernelSpec
from tensoralg.planning.rounding import round_up
from tensoralg.planning.steps import Step, scalar_count

MOST_ARGUMENT_BYTES = 4096  # CUDA's limit


@dataclass(frozen=True)
class Arguments:
    addresses: int
    scalars: int
    table_bytes: int = 0

    @staticmethod
    def of(step: Step) -> "Arguments":
        return Arguments(len(step.tensors), scalar_count(step))

    @property
    def scalars_at(self) -> int:
        return round_up(8 * self.addresses, SCALAR_BYTES)

    @property
    def table_at(self) -> int:
        return self.scalars_at + SCALAR_BYTES * self.scalars

    @property
    def nbytes(self) -> int:
        return round_up(self.table_at + self.table_bytes, 16)


@dataclass(frozen=True)
class KernelCall:
    """A kernel, and all that a launch needs apart from addresses and scalars."""

    spec: KernelSpec
    arguments: Arguments
    blocks: int
    threads: int
    shared_bytes: int = 0
    table: bytes = b""


class Schedule(Protocol):
    """A way to lay a step out over the GPU."""

    def call(self) -> KernelCall: ...

    def describe(self) -> str: ...
