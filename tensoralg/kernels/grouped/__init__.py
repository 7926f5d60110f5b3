"""Kernels that multiply or copy many blocks in one call. Ranks and extents come from tables."""
