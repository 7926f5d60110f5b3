"""Kernels laid out for the threads, shared memory and tensor cores of a GPU."""
