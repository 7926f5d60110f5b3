"""One amplitude of a random quantum circuit, as a single einsum of all its gates."""

import numpy as np
import opt_einsum
from common import array_module, choose, compare

import tensoralg as ta

qubits, depth = choose((6, 4), (30, 20))
xp = array_module()
generator = np.random.default_rng(0)
zero = xp.asarray([1, 0j])

# A label is a stretch of one qubit's wire. Gates lie on neighbours, like bricks in a wall.
wires = list(range(qubits))
network = [item for wire in wires for item in (zero, [wire])]
for layer in range(depth):
    for left in range(layer % 2, qubits - 1, 2):
        unitary = np.linalg.qr(generator.normal(size=(4, 4, 2)) @ [1, 1j]).Q
        after = [max(wires) + 1, max(wires) + 2]
        network += [xp.asarray(unitary.reshape(2, 2, 2, 2)), after + wires[left : left + 2]]
        wires[left : left + 2] = after
network += [item for wire in wires for item in (zero, [wire])]

compare(
    "amplitude",
    {
        "tensoralg": lambda: complex(ta.einsum(*network, [])),
        "opt_einsum": lambda: complex(opt_einsum.contract(*network, [])),
    },
)
