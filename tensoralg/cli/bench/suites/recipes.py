"""Each primitive operation, as written with tensoralg, with NumPy or CuPy, and with cuTENSOR."""

import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np

import tensoralg as ta


@dataclasses.dataclass(frozen=True)
class Recipe:
    family: str
    # The labels of the arrays that the functions below take, and of their result.
    subscripts: str
    dtype: str
    # The label sizes of the small case, then of the large one on the CPU and on the GPU.
    sizes: tuple[str, str, str]
    ours: Callable[..., Any]
    # Takes NumPy or CuPy first.
    plain: Callable[..., Any] | None = None
    # Takes a `Cutensor` first.
    cutensor: Callable[..., Any] | None = None
    # Whether the last array is updated, so that repeated calls give different results.
    in_place: bool = False


class Cutensor:
    """``cupyx.cutensor``, with the modes and operators that the recipes use made beforehand."""

    def __init__(self) -> None:
        import cupy
        from cupyx import cutensor
        from nvmath.bindings.cutensor import Operator

        self.empty = cupy.empty
        self.contraction, self.reduction = cutensor.contraction, cutensor.reduction
        self.binary, self.trinary = cutensor.elementwise_binary, cutensor.elementwise_trinary
        self.op = {member.name.removeprefix("OP_"): int(member) for member in Operator}
        terms = "i j ij ji ik jk ijk bij bjk bik nchw nhwc".split()  # noqa: SIM905
        self.mode = {term: cutensor.create_mode(*term) for term in terms}

    def reduce(self, alpha: float, a: Any, kept: str, axis: int, **operators: int) -> Any:
        out = self.empty(a.shape[axis], a.dtype)
        return self.reduction(alpha, a, self.mode["ijk"], 0, out, self.mode[kept], **operators)

    def permute(self, alpha: float, a: Any, labels: str, wanted: str, shape: Any) -> Any:
        out = self.empty(shape, a.dtype)
        return self.binary(alpha, a, self.mode[labels], 0, out, self.mode[wanted], out)


def _accumulate(xp: Any, a: Any, b: Any, c: Any) -> Any:
    c *= 0.5
    c += 2 * (a @ b)
    return c


def _max_plus(xp: Any, a: Any, b: Any) -> Any:
    """The broadcast sum, in blocks of rows that suit the cache of a CPU or fill a GPU."""
    result = xp.empty((len(a), b.shape[1]), a.dtype)
    rows = max((2**18 if xp is np else 2**26) // b.size, 1)
    for start in range(0, len(a), rows):
        (a[start : start + rows, :, None] + b).max(axis=1, out=result[start : start + rows])
    return result


def _conjugate_with_cutensor(cu: Cutensor, a: Any, b: Any) -> Any:
    out, mode = cu.empty((*a.shape[:2], b.shape[2]), a.dtype), cu.mode
    return cu.contraction(1, a, mode["bij"], b, mode["bjk"], 0, out, mode["bik"], cu.op["CONJ"])


def _three_with_cutensor(cu: Cutensor, a: Any, b: Any, c: Any) -> Any:
    mode, times = cu.mode, cu.op["MUL"]
    operands = (1, a, mode["ji"], 1, b, mode["j"], 1, c, mode["ij"])
    return cu.trinary(*operands, op_A=cu.op["ABS"], op_AB=times, op_ABC=times)


_PRODUCT = ("i=16 j=16 k=16", "i=4000 j=32 k=2000", "i=16000 j=32 k=8000")
_CUBE = ("i=8 j=8 k=8", "i=300 j=200 k=200", "i=1000 j=400 k=400")
_MATRIX = ("i=16 j=24", "i=3000 j=2500", "i=12000 j=10000")

RECIPES = {
    "contract_alpha_beta": Recipe(
        "contract", "ij,jk,ik->ik", "float32", _PRODUCT,
        lambda a, b, c: ta.contract("ij,jk->ik", a, b, out=c, alpha=2, beta=0.5),
        _accumulate,
        lambda cu, a, b, c: cu.contraction(
            2, a, cu.mode["ij"], b, cu.mode["jk"], 0.5, c, cu.mode["ik"]
        ),
        in_place=True,
    ),
    "contract_conj": Recipe(
        "contract", "bij,bjk->bik", "complex64",
        ("b=4 i=8 j=8 k=8", "b=64 i=256 j=256 k=8", "b=1024 i=256 j=256 k=8"),
        lambda a, b: ta.contract("bij,bjk->bik", a, b, unary=("conj", None)),
        lambda xp, a, b: a.conj() @ b,
        _conjugate_with_cutensor,
    ),
    "contract_relu": Recipe(
        "contract", "ij,jk->ik", "float32", _PRODUCT,
        lambda a, b: ta.contract("ij,jk->ik", a, b, post="relu"),
        lambda xp, a, b: xp.maximum(a @ b, 0),
    ),
    "reduce_sum": Recipe(
        "reduce", "ijk->j", "float64", _CUBE,
        lambda a: ta.reduce("ijk->j", a),
        lambda xp, a: a.sum(axis=(0, 2)),
        lambda cu, a: cu.reduce(1, a, "j", 1),
    ),
    "reduce_max_abs": Recipe(
        "reduce", "ijk->i", "float32", _CUBE,
        lambda a: ta.reduce("ijk->i", a, op="max", unary="abs"),
        lambda xp, a: xp.abs(a).max(axis=(1, 2)),
        lambda cu, a: cu.reduce(1, a, "i", 0, op_A=cu.op["ABS"], op_reduce=cu.op["MAX"]),
    ),
    "permute_nchw": Recipe(
        "permute", "nchw->nhwc", "float32",
        ("n=2 c=3 h=8 w=8", "n=32 c=64 h=56 w=56", "n=256 c=128 h=56 w=56"),
        lambda a: ta.permute("nchw->nhwc", a),
        lambda xp, a: a.transpose(0, 2, 3, 1).copy(),
        lambda cu, a: cu.permute(1, a, "nchw", "nhwc", (len(a), *a.shape[2:], a.shape[1])),
    ),
    "permute_scaled": Recipe(
        "permute", "ij->ji", "float64", _MATRIX,
        lambda a: ta.permute("ij->ji", a, alpha=0.5),
        lambda xp, a: xp.multiply(a.T, 0.5, out=xp.empty(a.shape[::-1], a.dtype)),
        lambda cu, a: cu.permute(0.5, a, "ij", "ji", a.shape[::-1]),
    ),
    "elementwise_scale_add": Recipe(
        "elementwise", "ij,j->ij", "float32", _MATRIX,
        lambda a, b: ta.elementwise("ij,j->ij", a, b, op="add", scales=(0.9, -0.1)),
        lambda xp, a, b: 0.9 * a - 0.1 * b,
        lambda cu, a, b: cu.binary(-0.1, b, cu.mode["j"], 0.9, a, cu.mode["ij"]),
    ),
    "elementwise_three": Recipe(
        "elementwise", "ji,j,ij->ij", "float32", _MATRIX,
        lambda a, b, c: ta.elementwise("ji,j,ij->ij", a, b, c, op="mul", unary=("abs", None, None)),
        lambda xp, a, b, c: xp.abs(a.T) * b * c,
        _three_with_cutensor,
    ),
    "max_plus": Recipe(
        "max-plus", "ij,jk->ik", "float32", (_PRODUCT[0], *("i=2048 j=2048 k=2048",) * 2),
        lambda a, b: ta.contract("ij,jk->ik", a, b, semiring="max-plus"),
        _max_plus,
    ),
}  # fmt: skip
