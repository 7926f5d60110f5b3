"""Random labels and shapes, in families that between them reach every route."""

import math
import string
from dataclasses import dataclass


@dataclass(frozen=True)
class Expression:
    terms: tuple
    output: str
    extents: dict
    shapes: tuple  # an axis may have size 1 in place of its label's extent

    @property
    def shape(self):
        return tuple(self.extents[label] for label in self.output)

    @property
    def text(self):
        return ",".join(self.terms) + "->" + self.output

    def size(self, labels):
        return math.prod(self.extents[label] for label in set(labels))


_EXTENTS = {
    "tiny": [0, 1, 1, *[2, 3, 4] * 6],
    "small": range(1, 10),
    "short": [2, 2, 2, 3, 4],
    "square": [16, 24, 31, 32, 33, 48, 64, 65, 100, 128, 200, 256, 300, 512],
    "skinny": [2, 3, 4, 5, 8, 16, 257, 1000, 4096, 30_001],
    "long": [2, 3, 3, 4, 6, 8],  # and one very long mode
}


def draw_expression(rng, count, largest, most_terms, reduces=True, style=None):
    """No tensor has more than `largest` elements, nor the whole loop nest over `most_terms`.

    With the style "pairs", each label is in exactly two tensors, as in tensordot.
    """
    family = rng.choice(["tiny"] * 3 + ["small"] * 2 + ["short", "square", "skinny", "long"])
    least = {"tiny": 0, "small": 1, "skinny": 2}.get(family, min(count + 1, 3))
    size = rng.randint(8, 20) if family == "short" else rng.randint(least, 3 + count)
    labels = rng.sample(string.ascii_letters, size)
    tensors = [[] for _ in range(count + 1)]
    for label in labels:
        for member in _members(rng, count, reduces, style):
            tensors[member].append(label)
    for tensor in tensors:
        if rng.random() < 0.6:
            rng.shuffle(tensor)
    for term in tensors[:-1]:
        if term and style is None and rng.random() < 0.08:
            term.insert(rng.randint(0, len(term)), rng.choice(term))
    extents = {label: rng.choice(_EXTENTS[family]) for label in labels}
    if family == "long":
        extents[max(labels, key=lambda x: sum(x in tensor for tensor in tensors))] = largest
    for group, limit in [*[(tensor, largest) for tensor in tensors], (labels, most_terms)]:
        while math.prod(extents[label] or 1 for label in group) > limit:
            longest = max(group, key=extents.get)
            extents[longest] = extents[longest] * rng.choice([2, 3]) // 4
    shapes, seen = [], set()
    for term in tensors[:-1]:
        thin = {x for x in term if x in seen and style is None and rng.random() < 0.04}
        shapes.append(tuple(1 if label in thin else extents[label] for label in term))
        seen.update(term)
    *terms, output = map("".join, tensors)
    return Expression(tuple(terms), output, extents, tuple(shapes))


def _members(rng, count, reduces, style):
    """The tensors that have a label. The output is number `count`."""
    if style == "pairs":
        return rng.sample(range(count + 1), 2)
    if not reduces:
        return [count, *rng.sample(range(count), rng.choice([count, rng.randint(1, count)]))]
    if count > 1 and rng.random() < 0.2:
        return rng.sample(range(count), 2)
    members = rng.sample(range(count + 1), min(rng.choice([1, 2, 2, 2, 2, 3, 9]), count + 1))
    if count == 1 and rng.random() < 0.3:
        return [0]
    return [0, count] if members == [count] else members
