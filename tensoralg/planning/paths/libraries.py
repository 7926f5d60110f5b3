"""The path searches of opt_einsum, cotengra and cuTensorNet."""

from collections.abc import Callable
from typing import Any


def named_optimizer(name: str) -> Callable[..., Any]:
    import opt_einsum

    return opt_einsum.paths.get_path_fn(name)
