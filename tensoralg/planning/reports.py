"""A program as a table for people to read."""

from tensoralg.planning.programs import Program
from tensoralg.planning.steps import flops

COLUMNS = ("step", "kind", "subscripts", "route", "flops", "bytes", "predicted")


def summary(program: Program) -> list[str]:
    expression = program.problem.expression
    return [
        f"{expression.spell(expression.inputs, expression.output)}"
        f"  gives {program.output.dtype} {expression.shape}",
        f"{program.flops:.3g} flops, {format_bytes(program.peak_bytes)} of intermediates, "
        f"{format_seconds(program.seconds)} predicted",
    ]


def rows(program: Program) -> list[tuple[str, ...]]:
    """One row of `COLUMNS` for each instruction. Subscripts leave out axes of size 1."""
    spell = program.problem.expression.spell
    return [
        (
            str(number),
            instruction.step.kind,
            spell([x.modes for x in instruction.step.inputs], instruction.step.output.modes),
            instruction.route.describe(),
            f"{flops(instruction.step):.3g}",
            format_bytes(instruction.step.nbytes),
            format_seconds(instruction.route.seconds),
        )
        for number, instruction in enumerate(program.instructions)
    ]


def aligned(table: list[tuple[str, ...]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*table)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in table]


def format_bytes(count: float) -> str:
    """
    >>> format_bytes(3 * 2**20)
    '3 MiB'
    """
    for unit in ("B", "KiB", "MiB", "GiB"):
        if count < 1000:
            return f"{count:.3g} {unit}"
        count /= 1024
    return f"{count:.3g} TiB"


def format_seconds(seconds: float) -> str:
    for unit, size in (("us", 1e-6), ("ms", 1e-3)):
        if seconds < 999.5 * size:
            return f"{seconds / size:.3g} {unit}"
    return f"{seconds:.3g} s"
