"""A fast drop-in replacement for ``numpy.einsum``, on the CPU and the GPU."""

from tensoralg.api.eig import eig as eig
from tensoralg.api.eig import eigvals as eigvals
