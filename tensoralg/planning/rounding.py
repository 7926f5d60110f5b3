"""Rounding of counts and sizes."""


def ceil_div(count: int, size: int) -> int:
    return -(-count // size)


def round_up(count: int, size: int) -> int:
    return ceil_div(count, size) * size


def power_below(count: float) -> int:
    """The largest power of two that is no more than `count`."""
    return 1 << (int(count).bit_length() - 1)


def power_above(count: int) -> int:
    """The smallest power of two that is no less than `count`."""
    return 1 << (count - 1).bit_length()
