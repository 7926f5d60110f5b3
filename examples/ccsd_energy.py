"""The CCSD correlation energy of water, in PySCF."""

from common import choose, compare
from pyscf import cc, gto, lib, scf

import tensoralg as ta

atoms = "O 0 0 0; H 0 0.757 0.587; H 0 -0.757 0.587"
field = scf.RHF(gto.M(atom=atoms, basis=choose("sto-3g", "cc-pvtz"), verbose=0)).run()
stock_einsum = lib.einsum


def energy(einsum):
    lib.einsum = einsum
    return cc.CCSD(field).run().e_corr


with ta.options(device="auto"):
    compare(
        "energy", {"tensoralg": lambda: energy(ta.einsum), "PySCF": lambda: energy(stock_einsum)}
    )
