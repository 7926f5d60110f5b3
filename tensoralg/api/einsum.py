"""``einsum``."""

from typing import Any, NamedTuple

from numpy.typing import DTypeLike

from tensoralg import settings
from tensoralg.arrays.host import numpy_einsum
from tensoralg.arrays.kinds import numpy_dtype, split_call
from tensoralg.planning import subscripts
from tensoralg.planning.paths.strategy import read_strategy
from tensoralg.planning.requests import Request, read_casting, read_order
from tensoralg.runtime.dispatch import dispatch

_LISTS = frozenset({list, tuple})
_quickly = tuple.__new__  # makes a named tuple in a third of the time


class EinsumArguments(NamedTuple):
    subscripts: Any  # text, or the lists of labels
    dtype: Any = None
    order: str | None = "K"
    casting: str = "safe"
    optimize: Any = None
    options: tuple[tuple[str, Any], ...] = ()

    def request(self, scoped: settings.Options) -> Request:
        labels, is_optimized = (
            subscripts.read(self.subscripts),
            self.optimize is not None and self.optimize is not False,
        )
        return Request(
            labels.summing_ellipsis() if is_optimized else labels,
            scoped.updated(dict(self.options)),
            read_strategy(self.optimize),
            None if self.dtype is None else numpy_dtype(self.dtype),
            read_order(self.order),
            read_casting(self.casting),
            may_view=True,
        )


def einsum(
    *arguments: Any,
    out: Any = None,
    dtype: DTypeLike | None = None,
    order: str | None = "K",
    casting: str = "safe",
    optimize: Any = None,
    **options: Any,
) -> Any:
    """Evaluate an Einstein sum, as `numpy.einsum` does, in the operands' library and device.

    With no output labels, the result is a NumPy scalar on the host and a 0-d array on a GPU. One
    operand with nothing summed and no `out` gives a view, whatever `order` says. There, `dtype`
    gives a converted copy from NumPy 2.6 on, and is ignored with an earlier NumPy.

    Args:
        *arguments: Subscripts and then the operands; or each operand followed by a list of its
            labels, and last the output's list. In a string, a label is a letter or any character
            from U+00C0 up, as opt_einsum and cotengra use. In a list it is any integer or a name;
            names need the output's list. Objects and long doubles run on the CPU only.
        out: Receives the result and is returned. It may be any view with no zero stride, and may
            overlap an operand.
        dtype: The working dtype. The default is the common dtype of the operands and `out`, with
            Python scalars counted as arrays.
        order: As in NumPy, except that under "K" a result of 32,768 elements or more is C- or
            F-contiguous where NumPy's is, and otherwise has the dense layout that is fastest.
        casting: As in NumPy.
        optimize: How the order of contraction, the path, is found. With any value but None and
            False, a `...` that the output lacks is summed.

            - None, True, False, "auto" or "greedy": the built-in search, for the least time.
            - "optimal", "dp" or "auto-hq": the same with more effort, exact up to 12 operands.
            - "cuquantum", a name that opt_einsum or cotengra knows, one of their optimizers, or a
              cotengra tree: that library's path.
            - A list of tuples, with or without "einsum_path" first: these groups. A group of
              three or more operands is itself planned.
            - `(name, cap)`: that search, sliced so that no intermediate has over `cap` elements.
              A cap below 16,384 counts as 16,384.
        **options: Any of `options`. With PySCF's `alpha` or `beta`, the call runs as `contract`
            and gives `alpha * result + beta * out`.

    Examples:
        >>> einsum("ij,jk->ik", [[1, 2], [3, 4]], [[5, 6], [7, 8]])
        array([[19, 22],
               [43, 50]])
        >>> einsum([[1, 2], [3, 4]], ["row", "column"], ["row"])
        array([3, 7])
    """
    if len(arguments) > 1 and type(arguments[0]) is str and type(arguments[1]) not in _LISTS:
        given, operands = arguments[0], arguments[1:]
    else:
        given, operands = split_call(arguments)  # type: ignore[assignment]
    if optimize is None and not options:
        read = _quickly(EinsumArguments, (given, dtype, order, casting, None, ()))
    else:
        if "alpha" in options or "beta" in options:
            return _scaled(arguments, out, dtype, order, casting, optimize, **options)
        if isinstance(optimize, str) and dtype is None and getattr(out, "ndim", None) == 0:
            casting = "unsafe"  # asked to optimize, NumPy assigns a scalar result to any `out`
        path = optimize if optimize is None or type(optimize) is bool else read_strategy(optimize)
        read = EinsumArguments(given, dtype, order, casting, path, tuple(options.items()))
    result = dispatch(read, operands, out)
    if result is not NotImplemented:
        return result
    keywords = {
        "out": out,
        "dtype": dtype,
        "order": None if order == "K" else order,
        "casting": None if casting == "safe" else casting,
    }
    changed = {name: value for name, value in keywords.items() if value is not None}
    optimize = True if optimize is None else optimize
    return numpy_einsum(*arguments, optimize=optimize, **changed)  # type: ignore[call-overload]


def _scaled(
    arguments: tuple[Any, ...],
    out: Any,
    dtype: DTypeLike | None,
    order: str | None,
    casting: str,
    optimize: Any,
    alpha: Any = 1,
    beta: Any = 0,
    **options: Any,
) -> Any:
    """`contract`, except that `beta` with no `out` is ignored, as it is in PySCF."""
    from tensoralg.api.primitives import contract

    if casting != "safe":
        raise TypeError("casting cannot be given with alpha or beta")
    options |= {"dtype": dtype, "order": order, "optimize": optimize}
    return contract(*arguments, out=out, alpha=alpha, beta=0 if out is None else beta, **options)
