"""Random calls and their plain references, for the tests and ``benchmarks/differential.py``."""
