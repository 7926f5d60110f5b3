"""What cuTENSOR's operations compute."""

from dataclasses import dataclass

import numpy as np
from numpy import einsum  # bound now, because some tests replace numpy.einsum

from standin import libraries, memory
from standin.objects import Fault

Operator = libraries.enumeration(
    "Operator",
    """OP_IDENTITY=1 OP_SQRT=2 OP_ADD=3 OP_MUL=5 OP_MAX=6 OP_MIN=7 OP_RELU=8 OP_CONJ=9 OP_RCP=10
    OP_SIGMOID=11 OP_TANH=12 OP_EXP=22 OP_LOG=23 OP_ABS=24 OP_NEG=25 OP_SIN=26 OP_COS=27 OP_TAN=28
    OP_SINH=29 OP_COSH=30 OP_ASIN=31 OP_ACOS=32 OP_ATAN=33 OP_ASINH=34 OP_ACOSH=35 OP_ATANH=36
    OP_CEIL=37 OP_FLOOR=38 OP_MISH=39 OP_SWISH=40 OP_SOFT_PLUS=41 OP_SOFT_SIGN=42""",
)
BINARY = {
    Operator.OP_ADD: np.add,
    Operator.OP_MUL: np.multiply,
    Operator.OP_MAX: np.maximum,
    Operator.OP_MIN: np.minimum,
}
_UNARY = {
    "identity": lambda x: x,
    "relu": lambda x: np.maximum(x, 0),
    "rcp": np.reciprocal,
    "neg": np.negative,
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "mish": lambda x: x * np.tanh(np.logaddexp(x, 0)),
    "swish": lambda x: x / (1 + np.exp(-x)),
    "soft_plus": lambda x: np.logaddexp(x, 0),
    "soft_sign": lambda x: x / (1 + abs(x)),
}


@dataclass(frozen=True)
class Descriptor:
    extents: tuple
    strides: tuple
    dtype: np.dtype
    alignment: int


@dataclass(frozen=True)
class Tensor:
    descriptor: Descriptor
    modes: tuple
    operator: int = Operator.OP_IDENTITY

    @property
    def dtype(self):
        return self.descriptor.dtype

    @property
    def long_modes(self):
        """Modes of extent 1 are left out of views, since NumPy allows only 64 axes."""
        return [mode for mode, extent in zip(self.modes, self.descriptor.extents) if extent > 1]

    def view(self, address):
        described = self.descriptor
        if address % described.alignment:
            raise Fault(f"a tensor is not aligned to the stated {described.alignment} bytes")
        axes = [axis for axis in zip(described.extents, described.strides) if axis[0] > 1]
        shape, strides = zip(*axes) if axes else ((), ())
        return memory.view(address, shape, strides, self.dtype, "a cuTENSOR operand")

    def read(self, address, tf32=False):
        name = Operator(self.operator).name[3:].lower()
        function = _UNARY.get(name) or getattr(np, name)
        return np.asarray(function(libraries.widened(self.view(address), tf32)))

    def aligned(self, address, modes):
        """The values, with one axis for each of `modes`."""
        own = self.long_modes
        values = self.read(address).transpose([own.index(mode) for mode in modes if mode in own])
        return np.expand_dims(values, [axis for axis, mode in enumerate(modes) if mode not in own])


def scaled(scalar, values):
    return 0.0 if scalar == 0 else values if scalar == 1 else scalar * values


def contraction(a, b, output, addresses, tf32):
    numbers = {}
    left, right, kept = (
        [numbers.setdefault(mode, len(numbers)) for mode in x.long_modes] for x in (a, b, output)
    )
    first, second = a.read(addresses[0], tf32), b.read(addresses[1], tf32)
    return einsum(first, left, second, right, kept, optimize=first.size * second.size > 10**6)


def reduction(a, output, address, operator):
    kept = output.long_modes
    modes = kept + [mode for mode in a.long_modes if mode not in kept]
    return BINARY[operator].reduce(a.aligned(address, modes), tuple(range(len(kept), len(modes))))


def elementwise(inputs, output, scalars, addresses, operators):
    terms = [
        scaled(scalar, tensor.aligned(address, output.long_modes))
        for tensor, scalar, address in zip(inputs, scalars, addresses)
    ]
    result = terms[0]
    for operator, term in zip(operators, terms[1:]):
        result = BINARY[operator](result, term)
    return result


def block_contraction(tensors, pointers):
    """Each tensor is a dtype, modes, sections and coordinates. Only listed blocks are written."""
    viewed = []
    for (dtype, modes, sections, blocks), addresses in zip(tensors, pointers):
        viewed.append([])
        for block, address in zip(blocks, addresses):
            shape = [own[x] for own, x in zip(sections, block)]
            strides = np.cumprod([1, *shape[:-1]]).tolist()
            view = memory.view(address, shape, strides, dtype, "a block")
            viewed[-1].append((dict(zip(modes, block)), view))
    numbers = {m: n for n, m in enumerate({mode for tensor in tensors for mode in tensor[1]})}
    left, right, output = ([numbers[mode] for mode in tensor[1]] for tensor in tensors)
    for wanted, target in viewed[2]:
        target[...] = 0
        for first, a in viewed[0]:
            for second, b in viewed[1]:
                keys = first | second | wanted
                if first.items() <= keys.items() >= second.items():
                    target += einsum(a, left, b, right, output)
