"""The ``tensoralg`` command. Each subcommand's module is loaded only when it runs."""

import argparse
import io
import os
import pkgutil
import signal
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NoReturn

from tensoralg.cli.terminal import UsageError, one_line

_SHAPES_HELP = "a shape for each operand (64x32 or 64,32), or a size for each label (i=64)"
_SUITES = {
    "traces": "replay the calls recorded from CCSD, DMRG and TensorLy jobs",
    "primitives": "time contract, reduce, permute, elementwise, eig and Tensor",
    "gradients": "time forward plus backward on PyTorch tensors",
    "functions": "time whole functions under jit",
    "decompositions": "time svd, qr and eigh",
    "blocks": "time contractions of block-sparse tensors",
    "changing": "time streams of calls whose shapes keep changing",
    "jobs": "time whole programs, each as a new process",
}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message} (see '{self.prog} --help')")


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command. Returns 0, 1 if tensoralg failed on a workload, or 2 for bad input."""
    previous = signal.signal(signal.SIGTERM, signal.default_int_handler)  # End the workers too.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # Labels may be any letter.
    try:
        arguments = _parse(sys.argv[1:] if argv is None else argv)
        status = pkgutil.resolve_name(f"tensoralg.cli.{arguments.handler}")(arguments)
        sys.stdout.flush()  # At exit, a closed pipe could no longer be handled.
        return status
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except (UsageError, OSError) as error:
        message = one_line(error)
        if isinstance(error, OSError) and error.filename:
            message = f"{error.filename}: {error.strerror}"
        print(f"tensoralg: error: {message}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        print("tensoralg: interrupted", file=sys.stderr)
        return 130
    finally:
        signal.signal(signal.SIGTERM, previous)


def _parse(argv: Sequence[str]) -> argparse.Namespace:
    parser = _Parser(prog="tensoralg", description="Benchmark and inspect tensoralg.")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    def command(name: str, handler: str, summary: str) -> argparse.ArgumentParser:
        added = commands.add_parser(name, help=summary, description=summary)
        added.set_defaults(handler=handler)
        return added

    _add_bench(command("bench", "bench.command:bench", "time tensoralg beside other libraries"))
    report = command("report", "bench.command:show", "print, export or plot a saved run")
    report.add_argument("run", type=Path, help="a file written by 'bench --json'")
    _add_presentation(report)
    compare = command("compare", "bench.command:compare", "compare two saved runs")
    compare.add_argument("before", type=Path)
    compare.add_argument("after", type=Path)
    explain = command("explain", "explain:explain", "print the plan of an expression")
    explain.add_argument("expression", help="subscripts in quotes, such as 'ij,jk->ik'")
    explain.add_argument("shapes", nargs="*", help=_SHAPES_HELP)
    _add_call(explain, "default: cpu; planning for cuda needs no GPU")
    explain.add_argument("--tree", action="store_true", help="print the contraction tree too")
    explain.add_argument(
        "--plot", type=Path, metavar="FILE", help="draw the tree: .png, .svg, .pdf"
    )
    command("info", "info:info", "show devices, library versions, engines and the cache folder")
    add = command("precompile", "precompile:precompile", "fill the cache with kernels").add_argument
    add("--device", type=_device, choices=["cpu", "cuda"], default="cpu", help="default: cpu")
    add("--dtype", **_LISTED, help="default: float32, float64, complex64 and complex128")
    add("--workloads", type=Path, metavar="FILE", help="the kernels of your own workloads")
    if argv and argv[0] in commands.choices:  # Options may stand between the shapes.
        return commands.choices[argv[0]].parse_intermixed_args(argv[1:])
    return parser.parse_args(argv)


def _add_bench(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("expression", nargs="?", help="subscripts in quotes; default: a sample of the workloads")
    add("shapes", nargs="*", help=f"{_SHAPES_HELP}, or a .npy file for each operand")
    _add_call(parser, "default: cuda if a GPU is usable, else cpu")
    add("--workloads", type=Path, metavar="FILE", help="a JSON file of your own workloads")
    suites = parser.add_mutually_exclusive_group()
    for name, summary in _SUITES.items():
        suites.add_argument(
            f"--{name}", dest="suite", action="store_const", const=name, help=summary
        )
    parser.set_defaults(suite="einsum")
    add("--full", action="store_true", help="run all the shipped workloads, which takes minutes")
    add("--family", **_LISTED, help="only these families")
    add("--name", **_LISTED, help="only workloads whose name holds or matches one of these")
    add("--peers", **_LISTED, help="only these peers, or 'none'; default: all that are installed")
    add("--after-blas", action="store_true", help="an untimed matrix product before each warm call")
    add("--list", action="store_true", help="list the workloads and their sources; time nothing")
    add("--timeout", type=_seconds, metavar="SECONDS", help="for one peer on one workload")
    add("--json", type=Path, metavar="FILE", help="save the run, after every workload")
    _add_presentation(parser)


def _add_call(parser: argparse.ArgumentParser, device_help: str) -> None:
    add = parser.add_argument
    add("--dtype", help="of the expression's operands; default: float64")
    add("--device", type=_device, choices=["cpu", "cuda"], help=device_help)
    add("--option", action="append", default=[], metavar="NAME=VALUE", help="a tensoralg option")


def _add_presentation(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--csv", type=Path, metavar="FILE", help="write a row for each workload and library")
    add("--plot", type=Path, metavar="FILE", help="draw speed-ups by family: .png, .svg, .pdf")
    add("-v", "--verbose", action="store_true", help="print every library; plot a roofline too")


def _comma_separated(text: str) -> list[str]:
    return [word.strip() for word in text.split(",") if word.strip()]


_LISTED: Any = {"type": _comma_separated, "action": "extend", "default": [], "metavar": "A,B"}


def _device(text: str) -> str:
    return "cuda" if text.lower() == "gpu" else text.lower()


def _seconds(text: str) -> float:
    if not text.replace(".", "", 1).isdecimal() or not 0 < float(text) <= 86400:
        raise argparse.ArgumentTypeError(f"expected seconds, above 0 and up to 86400: {text!r}")
    return float(text)
