"""Compare every public function with a plain NumPy reference on random calls.

    python benchmarks/differential.py --device cpu --cases 200000 --workers 8

Each seed gives one call, which runs on several sets of values, and each of those is a case.
The calls and the references are in tests/differential.
"""

import argparse
import collections
import functools
import itertools
import multiprocessing
import multiprocessing.connection
import random
import sys
import time
import traceback
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

ROOT = Path(__file__).resolve().parents[1]
# This script's own folder would hide the package of the same name in tests/.
sys.path[:0] = [str(ROOT / "tests"), str(ROOT)]

from differential import composites, formulas, others  # noqa: E402

from tensoralg.planning import programs  # noqa: E402

FUNCTIONS = (*formulas.FUNCTIONS, "Tensor", "eig", *composites.DRAWS)
WEIGHTS = {"einsum": 8, "contract": 6, "elementwise": 3, "reduce": 3, "permute": 2, "Tensor": 2}
LARGEST = {"cpu": 2**19, "cuda": 2**21, "standin": 2**12}
MOST_MISMATCHES = 30  # more than this have a common cause
UNPLANNED = "(no new plan: a view, a tiny loop nest, eig or a repeat)"


@dataclass
class Outcome:
    function: str
    cases: int = 0
    refused: bool = False
    complaint: str | None = None
    routes: set[str] = field(default_factory=set)


def draw(seed, settings):
    rng = random.Random(seed)
    names = settings.function or FUNCTIONS
    (function,) = rng.choices(names, [WEIGHTS.get(name, 1) for name in names])
    if function in composites.DRAWS:
        return function, composites.DRAWS[function](rng, settings.largest)
    if function == "Tensor":
        return function, others.draw_tensor_case(rng, rng.choice(list(others.FUNCTIONS)))
    if function == "eig":
        # The stand-in has no eigenvalue solver.
        if settings.device == "standin":
            return "Tensor", others.draw_tensor_case(rng, "transpose")
        return function, others.draw_eig_case(rng, settings.largest)
    engines = ["blas", "generated"] + ["cutensor"] * (settings.device != "cpu")
    case = formulas.draw_case(rng, function, settings.largest, engines)
    if settings.engine and 0 not in case.factors:
        case.keywords["engine"] = settings.engine
    return function, case


def is_refusal(error, case):
    """Whether a forced engine or a memory limit turned the call down, as each may."""
    keywords = getattr(case, "keywords", {})
    if isinstance(error, MemoryError):
        return "memory_limit" in keywords
    return isinstance(error, ValueError) and "engine" in keywords and "cannot run" in str(error)


def run_seed(seed, settings, xp, routes):
    function, case = draw(seed, settings)
    outcome, generator = Outcome(function), np.random.default_rng(seed)
    routes.clear()
    while outcome.cases < settings.data_sets and outcome.complaint is None:
        try:
            complaint = case.check(xp, generator)
        except Exception as error:
            if is_refusal(error, case):
                return Outcome(function, refused=True)
            if settings.traceback:
                traceback.print_exc()
            place = traceback.extract_tb(error.__traceback__)[-1]
            complaint = f"{error!r:.300} at {Path(place.filename).name}:{place.lineno}"
        outcome.cases += 1
        outcome.complaint = complaint and f"{case}: {complaint}"
    outcome.routes = set(routes) or {UNPLANNED}
    return outcome


def route_names(route):
    """The route's class. Generated routes also count once for each kind of kernel in them."""
    name = f"{type(route).__module__.split('.')[2]} {type(route).__name__}"
    kernels = [route.schedule] if hasattr(route, "schedule") else []
    kernels += route.tiling.code.calls if hasattr(route, "tiling") else []
    return [name, *[f"{name}: {type(kernel).__name__}" for kernel in kernels]]


def record_routes():
    """A set that gains the class of each route in each program that is made from now on."""
    routes, original = set(), programs.make_program

    @functools.wraps(original)
    def recording(*arguments, **keywords):
        program = original(*arguments, **keywords)
        for instruction in program.instructions:
            routes.update(route_names(instruction.route))
        return program

    for name, module in list(sys.modules.items()):
        if name.startswith("tensoralg") and vars(module).get("make_program") is original:
            module.make_program = recording
    return routes


def serve(connection, settings):
    xp = np
    if settings.device != "cpu":
        import standin

        if standin.has_real_gpu() != (settings.device == "cuda"):
            sys.exit("use --device cuda on a machine with a GPU, and standin on one without")
        xp = standin.install()
    routes = record_routes()
    connection.send(None)
    for seed in iter(connection.recv, None):
        connection.send(run_seed(seed, settings, xp, routes))


def outcomes(settings, wants_more):
    """Each seed with its outcome. Calls run in other processes, so a crash is one more outcome."""
    context, seeds = multiprocessing.get_context("spawn"), itertools.count(settings.seed)
    running = {}  # each worker's seed, or None while it starts

    def start():
        ours, theirs = context.Pipe()
        context.Process(target=serve, args=(theirs, settings), daemon=True).start()
        theirs.close()
        running[ours] = None

    for _ in range(settings.workers):
        start()
    while running:
        for connection in multiprocessing.connection.wait(list(running)):
            seed = running.pop(connection)
            try:
                outcome = connection.recv()
            except (EOFError, ConnectionError):
                if seed is None:
                    sys.exit("a worker could not start")
                function, case = draw(seed, settings)
                yield seed, Outcome(function, 1, complaint=f"{case}: the process crashed")
                start()
                continue
            if seed is not None:
                yield seed, outcome
                if outcome.complaint:  # a fault can spoil a GPU context for good
                    connection.send(None)
                    start()
                    continue
            if wants_more():
                running[connection] = next(seeds)
            connection.send(running.get(connection))


def read_settings():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--device", choices=list(LARGEST), default="cpu")
    parser.add_argument("--cases", type=int, help="stop after this many (default: 2000)")
    parser.add_argument("--seconds", type=float, help="start no call after this long")
    parser.add_argument("--seed", type=int, default=0, help="that of the first call")
    parser.add_argument("--workers", type=int, default=1)
    parser.add_argument("--data-sets", type=int, default=5, help="cases for each call")
    parser.add_argument("--largest", type=int, help="the most elements in one array")
    parser.add_argument("--function", choices=FUNCTIONS, action="append", help="only these")
    parser.add_argument("--engine", help="force this engine on every call that takes one")
    parser.add_argument("--traceback", action="store_true", help="show where errors come from")
    settings = parser.parse_args()
    settings.largest = settings.largest or LARGEST[settings.device]
    settings.cases = settings.cases or (2000 if settings.seconds is None else sys.maxsize)
    return settings


def reproducer(seed, settings):
    only = "".join(f" --function {name}" for name in settings.function or ())
    only += f" --engine {settings.engine}" if settings.engine else ""
    return (
        f"python benchmarks/differential.py --device {settings.device} --seed {seed} --cases 1 "
        f"--data-sets {settings.data_sets} --largest {settings.largest}{only}"
    )


def main():
    settings, started = read_settings(), time.monotonic()
    functions, routes = collections.Counter(), collections.Counter()
    mismatches = refusals = 0

    def wants_more():
        in_time = settings.seconds is None or time.monotonic() - started < settings.seconds
        return in_time and functions.total() < settings.cases and mismatches < MOST_MISMATCHES

    for seed, outcome in outcomes(settings, wants_more):
        functions[outcome.function] += outcome.cases
        routes.update(dict.fromkeys(outcome.routes, outcome.cases))
        refusals += outcome.refused
        if outcome.complaint:
            mismatches += 1
            print(f"{reproducer(seed, settings)}  # {outcome.complaint}", flush=True)
    for title, counts in (("function", functions), ("route", routes)):
        print(f"\n{'cases':>8}  {title}")
        for name, count in counts.most_common():
            print(f"{count:8}  {name}")
    print(
        f"\n{functions.total()} cases on {settings.device} in {time.monotonic() - started:.0f} s: "
        f"{mismatches} mismatches; a forced engine or memory limit refused {refusals} more calls"
    )
    return int(mismatches > 0)


if __name__ == "__main__":
    sys.exit(main())
