"""A fast drop-in replacement for ``numpy.einsum``, on the CPU and the GPU."""

from tensoralg.api.eig import eig, eigvals
from tensoralg.api.einsum import einsum
from tensoralg.api.einsum_path import einsum_path
from tensoralg.api.plans import Plan, Spec, plan
from tensoralg.api.tensordot import tensordot, transpose
from tensoralg.caching import clear_caches
from tensoralg.settings import options

__all__ = [
    "Plan",
    "Spec",
    "clear_caches",
    "eig",
    "eigvals",
    "einsum",
    "einsum_path",
    "options",
    "plan",
    "tensordot",
    "transpose",
]
