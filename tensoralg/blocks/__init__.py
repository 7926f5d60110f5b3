"""Block-sparse tensors. Read ``structures.py``, ``matching.py`` and ``contractions.py`` first."""
