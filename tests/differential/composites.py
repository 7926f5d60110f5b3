"""Random cases for the functions that are built on einsum, by the checks of their own tests."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from blocks.support import check_einsum
from blocks.test_contractions import EXPRESSIONS, operands_for
from decompositions import matrices
from einsum.support import host
from families.test_members import check_family
from jit.test_programs import check_program

import tensoralg as ta


@dataclass
class Case:
    """`run` takes the array module and a generator of values, and asserts."""

    text: str
    run: Callable

    def __str__(self):
        return self.text

    def check(self, xp, generator):
        try:
            self.run(xp, generator)
        except AssertionError as error:
            return " ".join(str(error).split())[:300] or "an assertion failed"
        return None


def draw_jit(rng, largest):
    seed = rng.randrange(2**30)

    def run(xp, generator):
        extents = (3, int(generator.integers(9, 17)), int(generator.integers(17, 33)))
        check_program(xp, seed, [extents], spoils=seed % 3 == 0)

    return Case(f"the program of seed {seed} under jit", run)


def draw_family(rng, largest):
    seed = rng.randrange(2**30)
    return Case(f"the family of seed {seed}", lambda xp, _: check_family(xp, seed, largest, 4))


def draw_decomposition(rng, largest):
    kind, dtype = rng.choice(["svd", "qr", "eigh"]), rng.choice(matrices.DTYPES)
    sides = [n for n in (2, 3, 4, 7, 12, 16, 23, 40, 75, 140) if n * n <= largest]
    rows = rng.choice(sides)
    shape = (rows, rows if kind == "eigh" else rng.choice(sides))
    count = rng.choice([1, 1, 3, 80 if max(shape) <= 16 else 2])
    name, spectrum = rng.choice(list(matrices.spectra(min(shape)).items()))
    scale = 10.0 ** rng.choice([0, 0, -12, 12])
    cut = {"max_rank": rng.randint(1, min(shape))} if kind != "qr" and rng.random() < 0.5 else {}

    def run(xp, generator):
        seeds = generator.integers(2**30, size=min(count, 2)).tolist()
        few = [
            matrices.with_spectrum(scale * spectrum, shape, dtype, kind == "eigh", seed)
            for seed in seeds
        ]
        stack = np.resize(few, (count, *shape))
        factors = [host(x) for x in getattr(ta, kind)(xp.asarray(stack), **cut)]
        for place in {0, count - 1}:
            matrices.check(kind, stack[place], [x[place] for x in factors], "the factors are off")

    return Case(f"{kind}({dtype}{[count, *shape]}, {name}, scaled by {scale}, {cut})", run)


def draw_blocks(rng, largest):
    subscripts, keep = rng.choice(EXPRESSIONS.split()), rng.choice([0.15, 0.6, 1])
    dtype = rng.choice(["float32", "float64", "complex64", "complex128", "int32"])
    is_roomy = 80 ** max(map(len, subscripts.replace("->", ",").split(","))) <= largest
    sizes = rng.choice([(1, 2, 3, 5), (1, 7, 18, 27) if is_roomy else (1, 4)])

    def run(xp, generator):
        check_einsum(subscripts, *operands_for(generator, subscripts, xp, dtype, keep, sizes=sizes))

    return Case(f"einsum({subscripts!r}) on {dtype} blocks of sides {sizes}, {keep} of them", run)


DRAWS = {
    "blocks": draw_blocks,
    "jit": draw_jit,
    "family": draw_family,
    "decomposition": draw_decomposition,
}
