"""Calls on arrays that are neither NumPy's nor CuPy's. Each module loads when first needed."""
