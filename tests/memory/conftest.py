from memory.support import slices, unfused  # noqa: F401
