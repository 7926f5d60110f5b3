"""A fast drop-in replacement for ``numpy.einsum``, on the CPU and the GPU."""
