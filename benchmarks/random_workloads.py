"""Writes a workload file of random contractions, which nobody has tuned to.

    python benchmarks/random_workloads.py --device cuda --seed 7 > random.json
    tensoralg bench --workloads random.json

They have one to four operands, shuffled axes, and both short and long extents. With --odd,
no long extent is a multiple of a vector or a tile.
"""

import argparse
import json
import math
import random
import string

import opt_einsum

# The most elements in the operands and the result together, and the most flops.
LIMITS = {"cpu": (1.2e7, 3e9), "cuda": (1.5e8, 1e11)}
OPERANDS = [1, 2, 2, 2, 2, 2, 2, 3, 3, 3, 4]
DTYPES = ["float32"] * 4 + ["float64"] * 4 + ["complex64", "complex128"]
SHORT_EXTENTS = [2, 3, 3, 4, 5, 6, 8, 9, 12, 16]
POWERS = [0, 0, 0.5, 1, 1, 1, 1, 2]  # of the scale, that an extent grows with


def draw_terms(generator):
    """The labels of each operand, and then of the result."""
    count, labels = generator.choice(OPERANDS), iter(string.ascii_lowercase)
    terms = [[] for _ in range(count + 1)]

    def add(holders, times):
        for _ in range(times):
            label = next(labels)
            for holder in holders:
                terms[holder].append(label)

    for position in range(count):
        add([position, count], generator.randint(0, 3 if count <= 2 else 2))
        partners = [generator.randrange(position)] if position else []
        if partners or count == 1:
            add([position, *partners], generator.choice([0, 1, 1, 1, 2, 2]))
    if count > 1:
        batched = generator.sample(range(count), generator.randint(2, count))
        add([*batched, count], generator.choice([0, 0, 0, 1, 1, 2]))
    for term in terms:
        if generator.random() < 0.7:
            generator.shuffle(term)
    return ["".join(term) for term in terms]


def largest_sizes(subscripts, generator, elements, flops):
    """Extents in random proportions, grown to the limits. None if they stay small."""
    terms = subscripts.replace("->", ",").split(",")
    growth = {
        label: (
            generator.choice(SHORT_EXTENTS),
            generator.uniform(0.6, 1.6),
            generator.choice(POWERS),
        )
        for label in sorted(set("".join(terms)))
    }
    unit, found = generator.choice([1, 1, 4, 8]), None
    for step in range(5, 130):
        sizes = {}
        for label, (short, share, power) in growth.items():
            size = max(2, int(share * 1.15 ** (step * power))) if power else short
            sizes[label] = size if size < 24 else size - size % unit
        *shapes, result = [[sizes[label] for label in term] for term in terms]
        total = sum(map(math.prod, [*shapes, result]))
        path = opt_einsum.contract_path(subscripts, *shapes, shapes=True)[1]
        if total > elements or path.opt_cost > flops or path.largest_intermediate > 2 * elements:
            break
        found = sizes if total > elements / 100 else None
    return found


def workloads(seed, elements, flops, odd=False):
    generator = random.Random(seed)
    while True:
        *inputs, output = draw_terms(generator)
        subscripts = f"{','.join(inputs)}->{output}"
        room = elements * 10 ** generator.uniform(-1.3, 0)
        is_work = all(inputs) and inputs != [output]
        if is_work and (sizes := largest_sizes(subscripts, generator, room, flops)):
            dtype = generator.choice(DTYPES + ["float16"] * (len(inputs) < 3))
            if odd:
                sizes = {label: size | (size > 8) for label, size in sizes.items()}
            yield {"subscripts": subscripts, "sizes": sizes, "dtype": dtype}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--device", choices=LIMITS, default="cpu")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--count", type=int, default=100)
    parser.add_argument("--odd", action="store_true", help="make the extents above 8 odd")
    given = parser.parse_args()
    drawn = workloads(given.seed, *LIMITS[given.device], given.odd)
    print(json.dumps([next(drawn) for _ in range(given.count)]))
