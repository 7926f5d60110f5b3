"""A fast drop-in replacement for ``numpy.einsum``, on the CPU and the GPU."""

import importlib
from typing import TYPE_CHECKING, Any

from tensoralg.api.einsum import einsum
from tensoralg.api.tensordot import tensordot, transpose
from tensoralg.caching import cache_info, clear_caches
from tensoralg.interop import registry as _registry  # noqa: F401
from tensoralg.interop.backend import abs as abs
from tensoralg.interop.backend import array as array
from tensoralg.interop.backend import log10 as log10
from tensoralg.interop.backend import max as max
from tensoralg.interop.backend import stack as stack
from tensoralg.settings import options

if TYPE_CHECKING:
    from tensoralg.api.decompositions import eigh, qr, svd
    from tensoralg.api.eig import eig, eigvals
    from tensoralg.api.einsum_path import einsum_path
    from tensoralg.api.plans import Plan, Spec, load_plan, plan
    from tensoralg.api.primitives import contract, elementwise, permute, reduce
    from tensoralg.api.tensor import Tensor, patch_numpy
    from tensoralg.blocks.tensor import BlockTensor
    from tensoralg.torch import patch_torch as patch_torch
    from tensoralg.tracing import jit

# These modules are imported when one of their names is first used.
_LATE = {
    "api.decompositions": ("eigh", "qr", "svd"),
    "api.eig": ("eig", "eigvals"),
    "api.einsum_path": ("einsum_path",),
    "api.plans": ("Plan", "Spec", "load_plan", "plan"),
    "api.primitives": ("contract", "elementwise", "permute", "reduce"),
    "api.tensor": ("Tensor", "patch_numpy"),
    "blocks.tensor": ("BlockTensor",),
    "torch": ("patch_torch",),
    "tracing": ("jit",),
}

__all__ = [
    "BlockTensor",
    "Plan",
    "Spec",
    "Tensor",
    "cache_info",
    "clear_caches",
    "contract",
    "eig",
    "eigh",
    "eigvals",
    "einsum",
    "einsum_path",
    "elementwise",
    "jit",
    "load_plan",
    "options",
    "patch_numpy",
    "permute",
    "plan",
    "qr",
    "reduce",
    "svd",
    "tensordot",
    "transpose",
]


def __getattr__(name: str) -> Any:
    for module, names in _LATE.items():
        if name in names:
            globals()[name] = getattr(importlib.import_module(f"tensoralg.{module}"), name)
            return globals()[name]
    raise AttributeError(f"module 'tensoralg' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
