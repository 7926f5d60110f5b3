"""Kernels laid out for the vector registers and caches of a CPU."""
