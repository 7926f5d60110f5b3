"""The path searches of opt_einsum, cotengra and cuTensorNet. Each is imported on first use."""

import random
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tensoralg.planning.paths.network import Network, Path

Steps = Sequence[Sequence[int]]


def opt_einsum_greedy(network: Network) -> Path:
    """opt_einsum's greedy path for two or more operands."""
    import opt_einsum.paths

    # Integer modes make its sets iterate in one order, whatever PYTHONHASHSEED is.
    search: Callable[..., Any] = opt_einsum.paths.ssa_greedy_optimize
    return tuple(search(network.inputs, network.output, network.extents))


def cotengra_greedy(network: Network, seed: int, trials: int) -> Path:
    """The best of cotengra's randomised greedy paths. The network has no private modes.

    This is its Python search. cotengrust's draws other random numbers, so the path, and with it
    the rounding, would depend on what is installed.
    """
    from cotengra.pathfinders.path_basic import optimize_random_greedy_track_flops

    steps, _ = optimize_random_greedy_track_flops(
        network.inputs,
        network.output,
        dict(enumerate(network.extents)),
        ntrials=trials,
        seed=random.Random(seed),
        simplify=False,
        use_ssa=True,
    )
    return tuple((left, right) for left, right in steps)


def named_optimizer(name: str) -> Callable[..., Steps]:
    """The search that another library knows by `name`, with opt_einsum's signature."""
    if name == "cuquantum":
        return _cuquantum
    import opt_einsum.paths

    try:
        return opt_einsum.paths.get_path_fn(name)
    except KeyError:
        import cotengra.interface
    try:
        return cotengra.interface.preset_to_optimizer(name)
    except KeyError:
        raise KeyError(
            f"unknown path search {name!r:.80}: use 'auto', 'greedy', 'optimal', 'cuquantum', "
            "or a name from opt_einsum or cotengra"
        ) from None


def optimizer_steps(network: Network, optimizer: str | Callable[..., Steps]) -> Steps:
    """The steps, by position, that another library's search finds.

    It is given no memory limit: opt_einsum's searches would answer with one step over all
    operands, and cotengra's ignore it. Slicing meets the limit afterwards.
    """
    from opt_einsum import get_symbol

    search = named_optimizer(optimizer) if isinstance(optimizer, str) else optimizer
    inputs = [frozenset(map(get_symbol, term)) for term in network.inputs]
    output = frozenset(map(get_symbol, network.output))
    sizes = {get_symbol(mode): network.extents[mode] for term in network.inputs for mode in term}
    return search(inputs, output, sizes)


def _cuquantum(
    inputs: list[frozenset[str]], output: frozenset[str], sizes: dict[str, int]
) -> Steps:
    try:
        from cuquantum import tensornet
    except ImportError as error:
        raise ImportError(
            "optimize='cuquantum' needs cuQuantum: install tensoralg[cuda12] or tensoralg[cuda13]"
        ) from error
    # Its search reads only shapes, but its interface takes arrays.
    arguments: list[Any] = []
    for operand, term in enumerate(inputs):
        # It refuses a scalar, so that gets a short mode of its own.
        labels = sorted(term) or [f"scalar {operand}"]
        arguments += [np.empty([sizes.get(label, 2) for label in labels], np.float32), labels]
    options = {"samples": 16, "seed": 0, "threads": 1, "slicing": {"disable_slicing": 1}}
    steps, _ = tensornet.contract_path(*arguments, sorted(output), optimize=options)
    return steps
