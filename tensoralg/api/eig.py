"""``eig`` and ``eigvals``: eigenvalues and right eigenvectors of stacks of general matrices."""

from typing import Any, NamedTuple

import numpy as np

from tensoralg import settings
from tensoralg.arrays.kinds import has_own_dispatch
from tensoralg.linalg.calls import decompose
from tensoralg.linalg.eig.method import Eig
from tensoralg.linalg.host.small import small_matrix_results


class EigArguments(NamedTuple):
    wants_vectors: bool
    options: tuple[tuple[str, Any], ...]

    def request(self, scoped: settings.Options) -> Eig:
        return Eig(scoped.updated(dict(self.options)), self.wants_vectors)


class EigResult(NamedTuple):
    eigenvalues: Any
    eigenvectors: Any


def eig(a: Any, **options: Any) -> EigResult:
    """The `eigenvalues` and right `eigenvectors` of each matrix in a stack `(..., n, n)`.

    Like `numpy.linalg.eig`, but both are always complex, so their dtype never depends on the data.
    Column `[..., :, i]` belongs to eigenvalue `[..., i]`, has length 1, and its largest entry is
    real. Eigenvalues are not sorted. For a real matrix, a real eigenvalue has an imaginary part of
    exactly 0. The others come in adjacent, exactly conjugate pairs, the positive imaginary part
    first, with conjugate vectors.

    Examples:
        >>> values, vectors = eig([[2.0, 0.0], [0.0, 3.0]])
        >>> values
        array([2.+0.j, 3.+0.j])
        >>> vectors
        array([[1.+0.j, 0.+0.j],
               [0.+0.j, 1.+0.j]])
    """
    return EigResult(*_decompose(a, True, options))


def eigvals(a: Any, **options: Any) -> Any:
    """The eigenvalues alone, which takes less time than `eig`.

    Examples:
        >>> eigvals([[0, -1], [1, 0]])
        array([0.+1.j, 0.-1.j])
    """
    return _decompose(a, False, options)[0]


def _decompose(a: Any, wants_vectors: bool, options: dict[str, Any]) -> list[Any]:
    read = EigArguments(wants_vectors, tuple(options.items()))
    if type(a) is np.ndarray:
        return small_matrix_results(read, a, is_square=True) or decompose(read, a)
    if not has_own_dispatch(a):
        return decompose(read, a)
    with settings.options(**options):
        results = np.linalg.eig(a) if wants_vectors else [np.linalg.eigvals(a)]
    return [x if x.dtype.kind == "c" else x + 0j for x in results]
