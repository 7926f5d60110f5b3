"""The ground state of a Heisenberg chain by two-site DMRG, on tensors that conserve total Sz.

The key of a site is twice its Sz. A bond's keys are the sectors that `svd` finds, so no charge is
ever added up here: the operator's blocks and the first state's decide which blocks there are.
"""

import argparse
import time

import numpy as np

import tensoralg as ta

UP, DOWN = 1, -1


def heisenberg_operator():
    """Its axes are left bond, right bond, bra and ket. A bond's key says what is still to come."""
    entries = {}
    for spin in (UP, DOWN):
        entries["start", "start", spin, spin] = entries["done", "done", spin, spin] = 1.0
        entries["start", "z", spin, spin] = entries["z", "done", spin, spin] = spin / 2
        flip = "raised" if spin == UP else "lowered"
        entries["start", flip, spin, -spin], entries[flip, "done", -spin, spin] = 0.5, 1.0
    bond = dict.fromkeys(["start", "z", "raised", "lowered", "done"], 1)
    site = {UP: 1, DOWN: 1}
    blocks = {keys: np.full((1, 1, 1, 1), value) for keys, value in entries.items()}
    return ta.BlockTensor(blocks, axes=[bond, bond, site, site])


def single(*keys):
    return ta.BlockTensor({keys: np.ones((1,) * len(keys))})


def lowest_state(apply, start, steps):
    """The least eigenvalue and its vector, after a few of Lanczos's steps."""
    basis, tridiagonal = [start / np.linalg.norm(start)], np.zeros((steps, steps))
    for step in range(steps):
        image = apply(basis[step])
        tridiagonal[step, step] = np.vdot(basis[step], image)
        if step == steps - 1:
            break
        image = image - tridiagonal[step, step] * basis[step]
        if step:
            image = image - tridiagonal[step, step - 1] * basis[step - 1]
        tridiagonal[step + 1, step] = length = np.linalg.norm(image)
        if length < 1e-9:
            break
        basis.append(image / length)
    values, vectors = np.linalg.eigh(tridiagonal[: len(basis), : len(basis)])
    return values[0], sum(weight * vector for weight, vector in zip(vectors[:, 0].tolist(), basis))


def ground_energy(sites, bond, sweeps, cutoff=1e-8, lanczos_steps=6):
    w = heisenberg_operator()
    pair = ta.einsum("wxus,xyvt->wyuvst", w, w)
    state = [single(0, UP if site % 2 == 0 else DOWN, 0) for site in range(sites)]
    # What lies to the left and to the right of each site.
    lefts, rights = [single(0, "start", 0)] * sites, [single(0, "done", 0)] * sites

    def extend_left(site):
        m = state[site]
        lefts[site + 1] = ta.einsum("awc,asb,wxus,cud->bxd", lefts[site], m, w, m)

    def extend_right(site):
        m = state[site]
        rights[site - 1] = ta.einsum("bxd,asb,wxus,cud->awc", rights[site], m, w, m)

    def optimize(site, absorb):
        left, right = lefts[site], rights[site + 1]
        energy, theta = lowest_state(
            lambda x: ta.einsum("awc,astb,wyuvst,byd->cuvd", left, x, pair, right),
            ta.einsum("asb,btc->astc", state[site], state[site + 1]),
            lanczos_steps,
        )
        state[site], _, state[site + 1] = ta.svd(
            "astb->ask,ktb", theta, max_rank=bond, cutoff=cutoff, absorb=absorb
        )
        return energy

    for site in range(sites - 1, 1, -1):
        extend_right(site)
    for _ in range(sweeps):
        for site in range(sites - 2):
            optimize(site, "right")
            extend_left(site)
        for site in range(sites - 2, 0, -1):
            energy = optimize(site, "left")
            extend_right(site + 1)
    return energy


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sites", type=int, default=24, help="at least 3")
    parser.add_argument("--bond", type=int, default=96, help="the most states that a bond keeps")
    parser.add_argument("--sweeps", type=int, default=4)
    parser.add_argument("--cutoff", type=float, default=1e-8, help="of the singular values")
    begun = time.perf_counter()
    energy = ground_energy(**vars(parser.parse_args()))
    print(f"energy {energy:.9f}  {time.perf_counter() - begun:.3g} s")
