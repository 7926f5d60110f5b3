"""Sets of modes as the bits of an integer, for the searches' inner loops."""

from collections.abc import Iterable, Sequence

from tensoralg.planning.paths.cost import HUGE

_MOST_REMEMBERED = 1 << 18
_HUGE = float(HUGE)


def mask_of(modes: Iterable[int]) -> int:
    mask = 0
    for mode in modes:
        mask |= 1 << mode
    return mask


class Sizes(dict[int, float]):
    """The number of elements for each mask, computed when it is first asked for."""

    def __init__(self, extents: Sequence[int]) -> None:
        self._extents = extents

    def __missing__(self, mask: int) -> float:
        extents, size, rest = self._extents, 1.0, mask
        while rest:
            mode = rest.bit_length() - 1
            size *= extents[mode]
            rest ^= 1 << mode
        if size > _HUGE:
            size = _HUGE
        if len(self) > _MOST_REMEMBERED:
            self.clear()
        self[mask] = size
        return size
