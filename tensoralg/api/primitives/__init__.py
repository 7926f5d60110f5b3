"""``contract``, ``reduce``, ``permute`` and ``elementwise``: four views of one formula."""

from tensoralg.api.primitives.functions import contract, elementwise, permute, reduce

__all__ = ["contract", "elementwise", "permute", "reduce"]
