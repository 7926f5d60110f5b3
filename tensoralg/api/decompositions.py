"""``svd``, ``qr`` and ``eigh``: of a tensor split by subscripts, or of a stack of matrices."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from tensoralg import settings
from tensoralg.api.einsum import einsum
from tensoralg.arrays.kinds import (
    TORCH_MARK,
    Blocked,
    Wrapper,
    is_dask_array,
    is_plain,
    refuse_unreadable,
    unwrapped,
)
from tensoralg.linalg.calls import decompose
from tensoralg.linalg.factorization import Factorization
from tensoralg.linalg.host.small import small_matrix_results
from tensoralg.linalg.splits import contraction_of, matricization_of
from tensoralg.linalg.truncation import Truncation
from tensoralg.runtime.dispatch import block_splitters

_quickly: Any = tuple.__new__  # makes a named tuple in a third of the time


class FactorizationArguments(NamedTuple):
    kind: str
    options: tuple[tuple[str, Any], ...]
    max_rank: Any = None
    cutoff: Any = None
    max_discarded: Any = None
    absorb: Any = None
    normalize: Any = False

    def request(self, scoped: settings.Options) -> Factorization:
        truncation = Truncation.read(self.max_rank, self.cutoff, self.max_discarded)
        options = scoped.updated(dict(self.options))
        return Factorization(options, self.kind, truncation, self.absorb, bool(self.normalize))


class _Truncated:
    """A result that knows what was dropped, but unpacks to its factors alone."""

    _discarded: Any = None
    _values: Any

    @property
    def discarded(self) -> Any:
        """The fraction of the sum of the squared values that was dropped, for each matrix."""
        if self._discarded is None:
            return self._values[..., :0].sum(-1)  # zeros, of the right shape and library
        return self._discarded[()]


class _SVDFactors(NamedTuple):
    U: Any
    S: Any
    Vh: Any


class _Eigenpairs(NamedTuple):
    eigenvalues: Any
    eigenvectors: Any


class SVDResult(_SVDFactors, _Truncated):
    _values = _SVDFactors.S


class EighResult(_Eigenpairs, _Truncated):
    _values = _Eigenpairs.eigenvalues


class QRResult(NamedTuple):
    Q: Any
    R: Any


def svd(
    *arguments: Any,
    max_rank: int | None = None,
    cutoff: float | None = None,
    max_discarded: float | None = None,
    absorb: str | None = None,
    normalize: bool = False,
    **options: Any,
) -> SVDResult:
    """The reduced singular value decomposition `(U, S, Vh)`, with `S` in descending order.

    The strictest of the three limits holds. At least one value is kept, and a batch keeps its
    largest rank. The result's `discarded` is the fraction of the sum of squares that was dropped,
    for each matrix.

    Args:
        *arguments: A stack of matrices `(..., m, n)`; or subscripts with two outputs and then the
            operands, which are contracted first. The one new label, in both outputs, is the bond.
            Any other label in both, or `...`, is a batch label. The rest of the first output are
            the rows, the rest of the second the columns, and labels in neither are summed. `S` has
            the batch labels in the first output's order, and then the bond.
        max_rank: Bounds the bond.
        cutoff: Drops values below this fraction of the largest.
        max_discarded: Drops values while their squares sum to under this fraction of the total.
        absorb: Multiplies `S` into the "left" or "right" factor, or its root into "both". `S` is
            still returned.
        normalize: Scales the kept `S` to length 1.

    Examples:
        >>> a = np.diag([4.0, 3, 0, 0]).reshape(2, 2, 4)
        >>> u, s, vh = result = svd("asb->ask,kb", a, max_rank=1)
        >>> u.shape, s, vh.shape, float(result.discarded)
        ((2, 2, 1), array([4.]), (1, 4), 0.36)
    """
    given = ("svd", tuple(options.items()), max_rank, cutoff, max_discarded, absorb, normalize)
    return _with_discarded(SVDResult, _factors(given, arguments), 3)


def qr(*arguments: Any, **options: Any) -> QRResult:
    """The reduced factorisation `(Q, R)`, with LAPACK's signs. Arguments are as for `svd`.

    Examples:
        >>> q, r = qr("asb->ask,kb", np.ones((2, 3, 4)))
        >>> q.shape, r.shape
        ((2, 3, 4), (4, 4))
    """
    given = ("qr", tuple(options.items()), None, None, None, None, False)
    return _quickly(QRResult, _factors(given, arguments))


def eigh(
    *arguments: Any,
    max_rank: int | None = None,
    cutoff: float | None = None,
    max_discarded: float | None = None,
    **options: Any,
) -> EighResult:
    """Ascending `eigenvalues` and the `eigenvectors` of Hermitian matrices, from lower triangles.

    Arguments and `discarded` are as for `svd`, and truncation keeps the largest magnitudes. The
    vectors have the labels of the first output. Rows pair with columns in the order written:
    "abcd->abk,kcd" pairs `a` with `c`.

    Examples:
        >>> w, v = eigh("ab->ak,kb", np.diag([-3.0, 1.0, 2.0]), max_rank=2)
        >>> w, v.shape
        (array([-3.,  2.]), (3, 2))
    """
    given = ("eigh", tuple(options.items()), max_rank, cutoff, max_discarded, None, False)
    return _with_discarded(EighResult, _factors(given, arguments), 2)


def _with_discarded(kind: type, results: Sequence[Any], factor_count: int) -> Any:
    if len(results) == factor_count:
        return _quickly(kind, results)
    result = _quickly(kind, results[:-1])
    result._discarded = results[-1]
    return result


def _factors(given: tuple[Any, ...], arguments: Sequence[Any]) -> list[Any]:
    read = _quickly(FactorizationArguments, given)
    if len(arguments) == 1 and type(arguments[0]) is np.ndarray:
        return of_stack(read, arguments[0])
    for argument in arguments:
        if isinstance(argument, Wrapper):
            return [*map(type(argument).wrap, _factors(given, [*map(unwrapped, arguments)]))]
    has_subscripts = bool(arguments) and isinstance(arguments[0], str)
    if not (len(arguments) > 1 if has_subscripts else len(arguments) == 1):
        raise TypeError(f"{read.kind} takes one stack of matrices, or subscripts and operands")
    for position, operand in enumerate(arguments[has_subscripts:]):
        if not is_plain(type(operand)):
            if isinstance(operand, Blocked):
                text = arguments[0] if has_subscripts else None
                return block_splitters[0](read, text, arguments[has_subscripts:])
            refuse_unreadable(f"operand {position}", operand)
    return _of_split(read, *arguments) if has_subscripts else of_stack(read, arguments[0])


def of_stack(read: FactorizationArguments, a: Any) -> list[Any]:
    if type(a) is np.ndarray:
        if (results := small_matrix_results(read, a, read.kind == "eigh")) is not None:
            return results
    elif hasattr(a, TORCH_MARK):
        from tensoralg.linalg import autograd

        if autograd.needs_derivatives(a):
            return autograd.factorize(read.request(settings.current()), a)
    return decompose(read, a)


def _of_split(read: FactorizationArguments, text: str, *operands: Any) -> list[Any]:
    # Their solvers read whole columns. An SVD takes a matrix in C order for its transpose.
    is_transposed = read.kind != "svd" and len(operands) > 1
    subscripts, order = contraction_of(text, is_transposed)
    first = operands[0]
    if order and len(operands) == 1 and is_plain(type(first)) and first.ndim == len(order):
        tensor = first.transpose(order)
    else:
        # The engines of a contraction are not those of a factorisation.
        options = {name: value for name, value in read.options if name != "engine"}
        tensor = einsum(subscripts, *operands, order="C", **options)
        tensor = np.asarray(tensor) if is_dask_array(tensor) else tensor
    shape = tuple(tensor.shape)
    split = matricization_of(text, is_transposed, len(shape))
    results = of_stack(read, split.matrices(tensor))
    left, right = {"svd": (0, 2), "qr": (0, 1), "eigh": (1, None)}[read.kind]
    results[left] = split.left(results[left], shape)
    if right is not None:
        results[right] = split.right(results[right], shape)
    return results
