"""Memory orders worth trying for the result of a step."""

from collections.abc import Sequence

from tensoralg.planning.steps import Access, Modes


def producer_orders(inputs: Sequence[Access], modes: frozenset[int]) -> list[Modes]:
    """Orders that are cheap to write. The first is that of a plain matrix product."""
    largest, *others = sorted(inputs, key=lambda tensor: -tensor.size)
    followed = largest.memory_order()
    elsewhere = dict.fromkeys(m for x in others for m in x.memory_order() if m in modes)
    shared = tuple([m for m in followed if m in elsewhere])
    own = tuple([m for m in followed if m in modes and m not in elsewhere])
    new = tuple([m for m in elsewhere if m not in followed])
    # The new modes can also take the place of the summed ones, as a gate does on a state vector.
    place = max((i for i, mode in enumerate(followed) if mode not in modes), default=len(followed))
    in_place = tuple([m for m in (*followed[:place], *new, *followed[place:]) if m in modes])
    return [shared + own + new, shared + new + own, in_place]


def consumer_orders(order: Modes, partner: Modes, result: frozenset[int]) -> list[Modes]:
    """`order` regrouped into matrices for a product with `partner`, which keeps `result`."""
    shared = tuple([m for m in partner if m in order and m in result])
    summed = tuple([m for m in partner if m in order and m not in result])
    own = tuple([m for m in order if m not in partner])
    return [shared + own + summed, shared + summed + own]
