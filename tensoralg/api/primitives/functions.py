"""The signatures of the primitives. All compute the formula in ``planning/steps.py``."""

from collections.abc import Sequence
from typing import Any

from numpy.typing import DTypeLike

from tensoralg.api.primitives.calls import run, split
from tensoralg.api.primitives.constants import with_constants_as_scales
from tensoralg.api.primitives.factors import read_scales
from tensoralg.planning.paths.strategy import read_strategy
from tensoralg.runtime.dispatch import dispatch
from tensoralg.runtime.semirings import dispatch_semiring

Unary = str | Sequence[str | None] | None


def contract(
    *arguments: Any,
    semiring: str = "sum-product",
    out: Any = None,
    alpha: Any = 1,
    beta: Any = 0,
    unary: Unary = None,
    out_unary: str | None = None,
    post: str | None = None,
    dtype: DTypeLike | None = None,
    order: str = "K",
    optimize: Any = None,
    **options: Any,
) -> Any:
    """An einsum that also scales, accumulates and applies operators.

    It computes `post(alpha * SUM(PRODUCT(unary_i(x_i))) + beta * out_unary(out))`.

    Args:
        *arguments: Labels and operands, as for `einsum`. So are `order` and `optimize`.
        semiring: Replaces the sum and the product: "max-plus", "min-plus", "max-product",
            "log-sum-exp" or "or-and".
        out: Any writable view. It may overlap an operand.
        alpha: A Python or NumPy number. A new value needs no new plan.
        beta: Likewise, and it needs `out`. At 0, `out` is not read.
        unary: An operator's name for all operands, or a sequence with a name or None for each.
        out_unary: An operator for the old values of `out`.
        post: An operator for the result.
        dtype: Of the result and the arithmetic.
        **options: Any of `options`.

    Examples:
        >>> contract("ij,j->i", [[1, -2], [3, 4]], [1, 1], alpha=2, post="relu")
        array([ 0, 14])
        >>> contract("ij,j->i", [[1, -2], [3, 4]], [1, 1], semiring="min-plus")
        array([-1,  4])
    """
    given, operands = split(arguments)
    strategy = None if optimize is None or optimize is False else read_strategy(optimize)
    form = ("contract", semiring, given, out_unary, post, dtype, order, strategy, False)
    execute = dispatch if semiring == "sum-product" else dispatch_semiring
    return run(execute, form, unary, options, operands, out, alpha, beta)


def reduce(
    *arguments: Any,
    op: str = "add",
    out: Any = None,
    alpha: Any = 1,
    beta: Any = 0,
    unary: Unary = None,
    out_unary: str | None = None,
    post: str | None = None,
    dtype: DTypeLike | None = None,
    order: str = "K",
    **options: Any,
) -> Any:
    """Reduce one operand over the labels that the output lacks.

    `op` is "add", "mul", "max" or "min". The other keywords are as for `contract`.

    Examples:
        >>> reduce("ij->i", [[1, -5], [3, 4]], op="max", unary="abs")
        array([5, 4])
    """
    given, operands = split(arguments)
    form = ("reduce", op, given, out_unary, post, dtype, order, None, False)
    execute = dispatch_semiring if op in ("max", "min") else dispatch
    return run(execute, form, unary, options, operands, out, alpha, beta)


def permute(
    *arguments: Any,
    inverse: bool = False,
    out: Any = None,
    alpha: Any = 1,
    beta: Any = 0,
    unary: Unary = None,
    out_unary: str | None = None,
    post: str | None = None,
    dtype: DTypeLike | None = None,
    order: str = "C",
    **options: Any,
) -> Any:
    """Copy one operand with its axes in another order.

    `inverse` swaps the two sides' labels. The other keywords are as for `contract`. For samples
    that lie a padded leading dimension apart, pass a view as `out`.

    Examples:
        >>> permute("ij->ji", [[1, 2, 3]], alpha=0.5)
        array([[0.5],
               [1. ],
               [1.5]])
    """
    given, operands = split(arguments)
    form = ("permute", "add", given, out_unary, post, dtype, order, None, inverse)
    return run(dispatch, form, unary, options, operands, out, alpha, beta)


def elementwise(
    *arguments: Any,
    op: str = "add",
    scales: Sequence[Any] | None = None,
    out: Any = None,
    alpha: Any = 1,
    beta: Any = 0,
    unary: Unary = None,
    out_unary: str | None = None,
    post: str | None = None,
    dtype: DTypeLike | None = None,
    order: str = "K",
    **options: Any,
) -> Any:
    """Combine `scales[i] * unary_i(x_i)` with `op`, in one pass and with no reduction.

    `op` is "add", "mul", "max" or "min". Operands broadcast and transpose by label. A number is an
    operand with no labels, and reaches a GPU as a kernel argument. If `out` is an operand, the
    work is in place. The other keywords are as for `contract`.

    Examples:
        >>> elementwise("ij,j,->ij", [[1, 2], [3, 4]], [10, 20], 100, scales=(1, -1, 1))
        array([[91, 82],
               [93, 84]])
    """
    given, operands = split(arguments)
    factors = ((), ()) if scales is None else read_scales(scales, len(operands))
    for operand in operands:
        if not getattr(operand, "ndim", 0):
            operands, unary, factors = with_constants_as_scales(operands, unary, factors, permute)
            break
    form = ("elementwise", op, given, out_unary, post, dtype, order, None, False)
    return run(dispatch, form, unary, options, operands, out, alpha, beta, factors)
