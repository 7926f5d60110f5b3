"""Times every public function through every interface, beside what a user would otherwise call.

    python benchmarks/interfaces.py [--device cuda] [--seed N] [--only WORD ...]

Extents and dtypes are drawn from the seed. A first call is the first with its shapes, in a process
that has loaded its libraries. Each result is compared with the stock library's.
"""

import argparse
import collections
import functools
import importlib.util
import math
import random
import statistics
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

import tensoralg as ta
from tensoralg.cli.bench.devices import Device, Gpu
from tensoralg.cli.bench.timing import warm_seconds

# Elements in all operands and the result, on the CPU and on the GPU.
SIZES = {"small": (200, 200), "medium": (10**5, 10**6), "large": (10**7, 10**8)}
MOST_POINTS = 300  # for each of those elements, so that a product takes well under a second
DTYPES = ["float32", "float64", "float32", "float64", "complex64"]
WORST_SHOWN = 12


@dataclass(frozen=True)
class Function:
    """`stock` takes the array module first. Without `ours`, it is also what a Tensor is given."""

    subscripts: str  # the labels of the arguments and of the result
    stock: Callable
    ours: Callable | None = None
    in_torch: Callable | None = None  # where PyTorch spells `stock` otherwise
    on_tensors: bool = False
    is_einsum: bool = False
    is_real: bool = False
    on_torch: bool = True
    shrink: int = 1  # of the medium and large sizes, for work that takes long on each element


def einsum(subscripts):
    keywords = {"optimize": True} if subscripts.count(",") else {}
    return Function(
        subscripts,
        lambda xp, *x: xp.einsum(subscripts, *x, **keywords),
        lambda *x, **options: ta.einsum(subscripts, *x, **options),
        lambda torch, *x: torch.einsum(subscripts, *x),
        on_tensors=True,
        is_einsum=True,
    )


def shifted_product(xp, a, b):
    rows, columns = a.max(1, keepdims=True), b.max(0, keepdims=True)
    return xp.log(xp.exp(a - rows) @ xp.exp(b - columns)) + rows + columns


def residual(a, b):
    return np.tanh(a @ b) @ b.T - 0.5 * a * a.sum(0)


def own(subscripts, stock, ours, **keywords):
    """A function that is only timed on the device's own arrays."""
    return Function(subscripts, stock, ours, on_torch=False, **keywords)


EXPRESSIONS = "bij,bjk->bik aic,cjb->abij ij,jk,kl->il bi,ijk,bj->bk ij,ij->ij ijk->j ij,ij->"
FUNCTIONS = {
    **{f"einsum {subscripts}": einsum(subscripts) for subscripts in EXPRESSIONS.split()},
    "tensordot": Function(
        "iak,kjb->iajb",
        lambda xp, a, b: xp.tensordot(a, b, 1),
        lambda a, b, **options: ta.tensordot(a, b, 1, **options),
        on_tensors=True,
    ),
    "transpose": Function(
        "ijk->jki",
        lambda xp, a: xp.transpose(a, (1, 2, 0)),
        lambda a: ta.transpose(a, (1, 2, 0)),
        lambda torch, a: a.permute(1, 2, 0),
        on_tensors=True,
    ),
    "contract": Function(
        "ij,kj->ik",
        lambda xp, a, b: xp.tanh(0.5 * (a @ b.T)),
        lambda a, b: ta.contract("ij,kj->ik", a, b, alpha=0.5, post="tanh"),
        is_real=True,
    ),
    "reduce": Function(
        "ijk->ik",
        lambda xp, a: xp.amin(a, 1),
        lambda a: ta.reduce("ijk->ik", a, op="min"),
        is_real=True,
    ),
    "permute": Function(
        "ijk->kji",
        lambda xp, a: a.T.copy(),
        lambda a: ta.permute("ijk->kji", a),
        lambda torch, a: a.permute(2, 1, 0).contiguous(),
    ),
    "elementwise": Function(
        "ij,i->ij",
        lambda xp, a, b: a + b[:, None],
        lambda a, b: ta.elementwise("ij,i->ij", a, b, op="add"),
    ),
    "log-sum-exp": own(
        "ij,jk->ik",
        shifted_product,
        lambda a, b: ta.contract("ij,jk->ik", a, b, semiring="log-sum-exp"),
        is_real=True,
    ),
    "max-plus": own(
        "i,ij->j",
        lambda xp, a, b: (a[:, None] + b).max(0),
        lambda a, b: ta.contract("i,ij->j", a, b, semiring="max-plus"),
        is_real=True,
    ),
    "jit": own("ij,jk->ij", lambda xp, a, b: residual(a, b), ta.jit(residual), is_real=True),
    # Signs and orders are each solver's choice, so only what does not depend on them is compared.
    "svd": own(
        "ij->",
        lambda xp, a: xp.linalg.svd(a, full_matrices=False)[1],
        lambda a: ta.svd(a).S,
        shrink=30,
    ),
    "qr": own("ij->", lambda xp, a: abs(xp.linalg.qr(a)[1]), lambda a: abs(ta.qr(a).R), shrink=30),
    "eigh": own("bii->", lambda xp, a: xp.linalg.eigh(a)[0], lambda a: ta.eigh(a)[0], shrink=100),
    "eig": own(
        "bii->",
        lambda xp, a: abs(xp.linalg.eig(a)[0]).sum(1),
        lambda a: abs(ta.eig(a)[0]).sum(1),
        shrink=100,
    ),
    "matmul": Function("ij,jk->ik", lambda xp, a, b: a @ b),
    "dot": Function("ij,j->i", lambda xp, a, b: xp.dot(a, b)),
    "inner": Function("ij,kj->ik", lambda xp, a, b: xp.inner(a, b)),
    "outer": Function("i,j->ij", lambda xp, a, b: xp.outer(a, b)),
    "vdot": Function("i,i->", lambda xp, a, b: xp.vdot(a, b)),
    "kron": Function("ij,kl->ikjl", lambda xp, a, b: xp.kron(a, b)),
    "sum": Function("ijk->ik", lambda xp, a: xp.sum(a, 1)),
    "prod": Function("ij->j", lambda xp, a: xp.prod(a, 0), is_real=True),
    "max": Function("ij->i", lambda xp, a: xp.max(a, 1), is_real=True),
    "trace": Function("iij->j", lambda xp, a: xp.trace(a)),
}


def draw_shapes(subscripts, elements, generator):
    """Extents in random proportions, grown until the arrays or the work are large enough."""
    terms = subscripts.replace("->", ",").split(",")
    shares = {label: 2 ** generator.uniform(-1.5, 1.5) for label in "".join(terms)}
    scale = 1.0
    while True:
        extents = {label: max(2, round(share * scale)) for label, share in shares.items()}
        shapes = [tuple(extents[label] for label in term) for term in terms]
        points = math.prod(extents.values()) if len(terms) < 4 else 0
        if sum(map(math.prod, shapes)) >= elements or points >= MOST_POINTS * elements:
            return shapes[:-1]
        scale *= 1.03


# Each interface gives tensoralg's call and the stock call, or None if it lacks the function.


def direct(function, arrays, xp):
    if function.ours is None:
        return None
    return functools.partial(function.ours, *arrays), functools.partial(function.stock, xp, *arrays)


def plan(function, arrays, xp):
    if not function.is_einsum:
        return None
    planned = functools.cache(lambda: ta.plan(function.subscripts, *arrays))
    return lambda: planned()(*arrays), functools.partial(function.stock, xp, *arrays)


def tensor(function, arrays, xp):
    if function.ours is not None and not function.on_tensors:
        return None
    wrapped = map(ta.Tensor, arrays)
    return (
        functools.partial(function.stock, np, *wrapped),
        functools.partial(function.stock, xp, *arrays),
    )


def pytorch(function, arrays, xp):
    import torch

    if function.ours is None or not function.on_torch:
        return None
    tensors = list(map(torch.from_dlpack, arrays))
    stock = functools.partial(function.in_torch or function.stock, torch, *tensors)
    return functools.partial(function.ours, *tensors), stock


def autograd(function, arrays, xp):
    import torch

    if not function.is_einsum:
        return None
    tensors = [torch.from_dlpack(array).requires_grad_() for array in arrays]
    seed = torch.ones_like(function.in_torch(torch, *tensors)).contiguous()

    def gradient(*call):
        return lambda: torch.autograd.grad(call[0](*call[1:], *tensors), tensors, seed)[0]

    return gradient(function.ours), gradient(function.in_torch, torch)


def host_arrays(function, arrays, xp):
    """NumPy arrays that go to the GPU and back."""
    if xp is np or not function.is_einsum:
        return None
    arrays = [array.get() for array in arrays]
    return (
        functools.partial(function.ours, *arrays, device="cuda"),
        lambda: function.stock(xp, *map(xp.asarray, arrays)).get(),
    )


def seconds_and_result(call, device):
    device.release()
    start = time.perf_counter()
    result = call()
    device.wait()
    first = time.perf_counter() - start
    return first, warm_seconds(call, device.wait, device.batch_seconds, patience=0.3), result


def agree(ours, stock, xp):
    def sample(result):
        result = result.array if isinstance(result, ta.Tensor) else result
        if hasattr(result, "resolve_conj"):
            result = xp.from_dlpack(result.resolve_conj())
        flat = result.reshape(-1)
        return xp.asarray(flat[:: 1 + len(flat) // 9973])

    wanted = sample(stock)
    return bool(abs(sample(ours) - wanted).max() <= 2e-3 * abs(wanted).max())


def measure(device, interfaces, names, sizes, seed):
    """Yields (interface, size, description, first times, warm times, whether results agree)."""
    for name in names:
        function = FUNCTIONS[name]
        for interface in interfaces:
            for size in sizes:
                generator = random.Random(f"{seed} {name} {interface.__name__} {size}")
                elements = SIZES[size][device.name == "cuda"]
                elements //= 1 if size == "small" else function.shrink
                shapes = draw_shapes(function.subscripts, elements, generator)
                dtype = generator.choice(DTYPES[: -1 if function.is_real else None])
                arrays = [device.random(shape, dtype, n) for n, shape in enumerate(shapes)]
                calls = interface(function, arrays, device.xp)
                if calls is None:
                    break
                first, warm, results = zip(*[seconds_and_result(call, device) for call in calls])
                text = f"{name} {dtype} " + " ".join("x".join(map(str, x)) for x in shapes)
                yield interface.__name__, size, text, first, warm, agree(*results, device.xp)


def line(interface, size, text, first, warm, is_right):
    return (
        f"{interface:<12}{size:<7}first {first[0] * 1e3:7.2f} {first[1] * 1e3:7.2f} ms  "
        f"warm {warm[0] * 1e6:9.1f} {warm[1] * 1e6:9.1f} us {warm[1] / warm[0]:6.2f}x  {text}"
    ) + ("" if is_right else "  WRONG")


def summarise(rows):
    groups = collections.defaultdict(list)
    for row in rows:
        groups[row[:2]].append(row)
    print("\ninterface   size    calls  warm speed-up  slowest  median first call, ms")
    for (interface, size), members in groups.items():
        gains = [row[4][1] / row[4][0] for row in members]
        ours, stock = (1e3 * statistics.median(row[3][n] for row in members) for n in (0, 1))
        print(
            f"{interface:<12}{size:<8}{len(members):5} {statistics.geometric_mean(gains):14.2f} "
            f"{min(gains):8.2f}  {ours:.2f} against {stock:.2f}"
        )
    print("\nThe slowest warm calls:")
    for row in sorted(rows, key=lambda row: row[4][1] / row[4][0])[:WORST_SHOWN]:
        print(line(*row))


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--only", nargs="*", default=[], help="interfaces, sizes or functions")
    given = parser.parse_args()
    sys.stdout.reconfigure(line_buffering=True)
    device = Gpu() if given.device == "cuda" else Device()
    interfaces = [direct, plan, tensor, host_arrays]
    if importlib.util.find_spec("torch"):
        interfaces += [pytorch, autograd]
    interfaces = [x for x in interfaces if x.__name__ in given.only] or interfaces
    sizes = [size for size in SIZES if size in given.only] or list(SIZES)
    names = [x for x in FUNCTIONS if {x, *x.split()} & set(given.only)] or list(FUNCTIONS)
    list(measure(device, interfaces, list(FUNCTIONS)[:1], ["small", "medium"], "loading"))
    rows = []
    for row in measure(device, interfaces, names, sizes, given.seed):
        rows.append(row)
        print(line(*row))
    summarise(rows)
    return not all(row[-1] for row in rows)


if __name__ == "__main__":
    sys.exit(main())
