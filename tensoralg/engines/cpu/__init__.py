"""Routes for NumPy arrays."""
