"""The stiffness matrices of Laplace's equation on a distorted mesh of trilinear hexahedra."""

import functools
import itertools

import numpy as np
from common import array_module, choose, compare

import tensoralg as ta

cells = choose(3, 48)  # along each side of the unit cube
xp = array_module()

# The gradient of each corner's shape function at each Gauss point: (point, corner, direction).
corners = np.array(list(itertools.product([-1, 1], repeat=3)))
factors = 1 + corners[:, None] * corners / np.sqrt(3)
gradients = xp.asarray(corners * factors.prod(2, keepdims=True) / factors / 8)

nodes = np.stack(np.mgrid[: cells + 1, : cells + 1, : cells + 1], axis=-1) / cells
inside = nodes[1:-1, 1:-1, 1:-1]
inside += np.random.default_rng(0).uniform(-0.2, 0.2, inside.shape) / cells
indices = np.indices([cells] * 3).reshape(3, -1, 1) + (corners.T[:, None] + 1) // 2
positions = xp.asarray(nodes[tuple(indices)])  # (element, corner, direction)

jacobians = ta.einsum("eai,qaj->eqij", positions, gradients)
inverses, volumes = xp.linalg.inv(jacobians), xp.linalg.det(jacobians)


def energy(einsum):
    """The integral of |grad u|^2 for u = x + 2y + 3z, which is 14 on any mesh."""
    stiffness = einsum(
        "eq,qaj,eqji,qbk,eqki->eab", volumes, gradients, inverses, gradients, inverses
    )
    u = positions @ xp.asarray([1.0, 2.0, 3.0])
    return float(einsum("ea,eab,eb->", u, stiffness, u))


# Without a size cap, an optimized einsum allows no intermediate larger than an operand.
stock_einsum = functools.partial(xp.einsum, optimize=("optimal", 2**31))
compare(
    "energy", {"tensoralg": lambda: energy(ta.einsum), xp.__name__: lambda: energy(stock_einsum)}
)
