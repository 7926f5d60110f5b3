"""A fast drop-in replacement for ``numpy.einsum``, on the CPU and the GPU."""

from tensoralg.api.eig import eig, eigvals
from tensoralg.api.einsum import einsum
from tensoralg.api.einsum_path import einsum_path
from tensoralg.api.foreign.backend import abs as abs
from tensoralg.api.foreign.backend import array as array
from tensoralg.api.foreign.backend import log10 as log10
from tensoralg.api.foreign.backend import max as max
from tensoralg.api.foreign.backend import stack as stack
from tensoralg.api.plans import Plan, Spec, load_plan, plan
from tensoralg.api.primitives import contract, elementwise, permute, reduce
from tensoralg.api.tensor import Tensor, patch_numpy
from tensoralg.api.tensordot import tensordot, transpose
from tensoralg.caching import clear_caches
from tensoralg.settings import options

__all__ = [
    "Plan",
    "Spec",
    "Tensor",
    "clear_caches",
    "contract",
    "eig",
    "eigvals",
    "einsum",
    "einsum_path",
    "elementwise",
    "load_plan",
    "options",
    "patch_numpy",
    "permute",
    "plan",
    "reduce",
    "tensordot",
    "transpose",
]
