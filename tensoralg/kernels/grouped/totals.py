"""Running sums in a kernel's variables."""

import numpy as np

from tensoralg.kernels import numbers
from tensoralg.kernels.ir import Builder
from tensoralg.kernels.numbers import Number


def new_total(kernel: Builder, dtype: np.dtype, lanes: int = 1) -> Number:
    return tuple(map(kernel.variable, numbers.number(0, dtype, lanes)))


def update(kernel: Builder, total: Number, value: Number) -> None:
    for variable, part in zip(total, numbers.hold(kernel, value)):
        kernel.assign(variable, part)
