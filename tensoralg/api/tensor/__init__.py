"""Ways for unchanged NumPy code to reach tensoralg."""

from tensoralg.api.tensor.patching import patch_numpy
from tensoralg.api.tensor.wrapper import Tensor

__all__ = ["Tensor", "patch_numpy"]
