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
    """Eigenvalues and right eigenvectors of each matrix in a stack of shape (..., n, n).

    Like ``numpy.linalg.eig``, but both results are always complex. They lie where `a` lies, and
    column ``[..., :, i]`` of the vectors belongs to eigenvalue ``[..., i]``. A matrix that is not
    square, is not finite or does not converge raises ``numpy.linalg.LinAlgError``.

    >>> values, vectors = eig([[2.0, 0.0], [0.0, 3.0]])
    >>> values
    array([2.+0.j, 3.+0.j])
    >>> vectors
    array([[1.+0.j, 0.+0.j],
           [0.+0.j, 1.+0.j]])
    """
    return EigResult(*_decompose(a, True, options))


def eigvals(a: Any, **options: Any) -> Any:
    """The eigenvalues alone, which takes less time than ``eig``.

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
