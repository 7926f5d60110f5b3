"""The ground state of a Heisenberg chain by DMRG, in quimb."""

import quimb.tensor as qtn
from common import choose, compare

import tensoralg as ta

sites, bond = choose((6, 8), (40, 96))


def energy(backend):
    qtn.set_contract_backend(backend)
    qtn.set_tensor_linop_backend(backend)  # the eigensolver's products
    start = qtn.MPS_rand_state(sites, 4, seed=0)
    solver = qtn.DMRG2(qtn.MPO_ham_heis(sites), bond_dims=bond, cutoffs=1e-12, p0=start)
    solver.solve(tol=1e-8, max_sweeps=6)
    return solver.energy.real


with ta.options(device="auto"):
    compare("energy", {"tensoralg": lambda: energy("tensoralg"), "quimb": lambda: energy(None)})
