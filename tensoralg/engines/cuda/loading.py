"""A program made ready for one device: its launches, and their places in one block of memory."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, cast

from tensoralg.engines.cuda import compiler
from tensoralg.engines.cuda.generated import Generated
from tensoralg.engines.cuda.routes import DeviceRoute, Launch, Target
from tensoralg.planning.programs import Lifetime, Program, place
from tensoralg.planning.rounding import round_up
from tensoralg.planning.steps import FULL_ALIGNMENT

# Small buffers are not reused, up to a total, so that branches of a tree can run side by side.
_SMALL_BYTES = 2**22
_UNSHARED_BYTES = 2**26

Span = tuple[int, int]


@dataclass(frozen=True)
class Command:
    """A launch on some slots: the operands, then the result, then the intermediates."""

    launch: Launch
    slots: tuple[int, ...]
    workspace: int  # offset in the block
    reads: tuple[Span, ...]  # of the block
    writes: tuple[Span, ...]


class LoadedProgram:
    def __init__(self, program: Program, target: Target) -> None:
        self.program = program
        routes = [cast(DeviceRoute, instruction.route) for instruction in program.instructions]
        compile_ahead([program], target.architecture)
        prepared = [route.prepare(target) for route in routes]
        self.workspace_bytes = max([each.workspace_bytes for each in prepared], default=0)
        made = program.lifetimes(range(len(routes)))
        workspaces = [
            Lifetime(each.workspace_bytes, time, time) for time, each in enumerate(prepared)
        ]
        spans, self.nbytes = _placed([*made, *workspaces], is_roomy=target.most_workspace is None)
        self._offsets = [start for start, _ in spans[: len(made)]]
        count = program.operand_count
        self.commands = []
        for number, (instruction, each) in enumerate(zip(program.instructions, prepared)):
            is_last, workspace = number == len(made), spans[len(made) + number]
            sources = [slot + (slot >= count) for slot in instruction.sources]
            self.commands.append(
                Command(
                    each.launch,
                    (*sources, count if is_last else count + 1 + number),
                    workspace[0],
                    tuple(spans[slot - count] for slot in instruction.sources if slot >= count),
                    (workspace,) if is_last else (workspace, spans[number]),
                )
            )

    def slots(self, addresses: Sequence[int], block: int) -> list[int]:
        """`addresses` are those of the operands and the result."""
        return [*addresses, *[block + offset for offset in self._offsets]]

    def launch(
        self, addresses: Sequence[int], block: int, scalars: tuple[Any, ...], stream: int
    ) -> None:
        slots = self.slots(addresses, block)
        for command in self.commands:
            chosen = [slots[slot] for slot in command.slots]
            command.launch(chosen, block + command.workspace, scalars, stream)


def compile_ahead(programs: Sequence[Program], architecture: str) -> None:
    routes = [instruction.route for program in programs for instruction in program.instructions]
    specs = [route.call.spec for route in routes if isinstance(route, Generated)]
    compiler.compile_together(specs, architecture)


def _placed(lifetimes: Sequence[Lifetime], is_roomy: bool) -> tuple[list[Span], int]:
    starts: dict[int, int] = {}
    unshared = 0
    for number in sorted(range(len(lifetimes)), key=lambda number: lifetimes[number].nbytes):
        nbytes = round_up(lifetimes[number].nbytes, FULL_ALIGNMENT)
        if nbytes and not (
            is_roomy and nbytes <= _SMALL_BYTES and unshared + nbytes <= _UNSHARED_BYTES
        ):
            break
        starts[number] = unshared
        unshared += nbytes
    others = [number for number in range(len(lifetimes)) if number not in starts]
    offsets, total = place([lifetimes[number] for number in others])
    starts |= {number: unshared + offset for number, offset in zip(others, offsets)}
    return [(starts[n], starts[n] + x.nbytes) for n, x in enumerate(lifetimes)], unshared + total
