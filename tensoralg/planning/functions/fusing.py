"""Turns each chain of elementwise work, and a reduction after it, into one pass over memory."""

from collections import Counter
from collections.abc import Container, Sequence

from tensoralg.planning.functions.builder import Builder, Term, constant_of
from tensoralg.planning.functions.formulas import FormulaWriter
from tensoralg.planning.functions.sums import set_terms, terms_of
from tensoralg.planning.functions.values import (
    Fused,
    Input,
    Node,
    Scalar,
    Sum,
    Use,
    axes_of,
    in_order,
    points,
    readers,
)
from tensoralg.planning.requests import EINSUM, Operation

MOST_TERMS = 12  # that one pass reads
_MOST_OPERANDS = (
    64  # of all operations in one pass. Each may be a scalar, of which kernels take 70.
)
_FEW_POINTS = 2**12  # so few take less time than a pass of their own, even if they are repeated


def accumulate_sums(
    results: Sequence[Use], builder: Builder, least_bytes: int, updated: Container[int]
) -> None:
    """Leaves as `Sum` only those whose terms are to be added into the result, one after another.

    The products of a smaller sum than `least_bytes` get arrays of their own, to run side by side.
    `updated` are the positions of the inputs that the function changes.
    """
    nodes = in_order(results)
    counts = readers(nodes, results)

    def is_overwritten(use: Use) -> bool:
        how = use.node.operation
        return type(how) is Input and how.position in updated and counts[use.node] == 1

    def part(kind: type[Sum], terms: Sequence[Term], node: Node) -> Term:
        factors, uses = zip(*terms)
        builder.forget()  # it belongs to this sum alone
        return 1, builder.add(kind(factors), uses, node.shape, node.rank, node.dtype)

    for node in nodes:
        if type(node.operation) is not Sum:
            continue
        products, others = list[Term](), list[Term]()
        for term in terms_of(node):
            inner = term[1].node
            is_own = counts[inner] == 1 and inner.dtype == node.dtype and inner.is_contraction
            (products if is_own and term[1].covers(node.shape) else others).append(term)
        if len(products) > 2 and points(node.shape) * node.dtype.itemsize < least_bytes:
            products, others = [], terms_of(node)
        if (
            products
            and 0 < len(others) < MOST_TERMS
            and not any(is_overwritten(x) for _, x in others)
        ):
            # The elementwise terms come last, where they can join the pass of the sum's reader.
            first = products[0] if len(products) == 1 else part(Sum, products, node)
            products, others = [], [first, *others]
        if products or len(others) > MOST_TERMS:
            starts = range(0, len(others), MOST_TERMS)
            set_terms(
                node, [part(_Added, others[x : x + MOST_TERMS], node) for x in starts] + products
            )
        else:
            set_terms(node, others)
            node.operation = _Added(node.operation.factors)


class _Added(Sum):
    """A sum that is elementwise work."""


def fuse(results: Sequence[Use], into_reductions: bool) -> int:
    """Gives the number of operations that became part of another's pass."""
    nodes = in_order(results)
    counts = Counter([use.node for node in nodes for use in set(node.uses)])
    counts.update([use.node for use in results])
    needed, fused = {use.node for use in results}, 0
    for node in reversed(nodes):
        if node in needed:
            if _is_elementwise(node) or (
                into_reductions and _reduces_elementwise_work(node, counts)
            ):
                one_pass = _Pass(node, counts)
                node.operation, node.uses = one_pass.operation(), tuple(one_pass.terms)
                fused += one_pass.absorbed
            needed.update([use.node for use in node.uses])
    return fused


def _is_elementwise(node: Node) -> bool:
    if node.operation is EINSUM:
        return not node.is_contraction and len(node.uses) <= MOST_TERMS
    return type(node.operation) in (str, Scalar, _Added)


def _reduces_elementwise_work(node: Node, counts: Counter[Node]) -> bool:
    """A contraction qualifies only if no element of that work would be needed twice."""
    operation = node.operation
    if type(operation) is not Operation or operation.unary or len(node.uses) > MOST_TERMS:
        return False
    return (operation is EINSUM or len(node.uses) == 1) and any(
        _is_elementwise(use.node)
        and (counts[use.node], use.node.dtype) == (1, node.dtype)
        and points(node.extents, use.labels) == points(node.extents)
        for use in node.uses
    )


def _operand_count(node: Node) -> int:
    factors = node.operation.factors if type(node.operation) is _Added else ()
    return len(node.uses) + sum([bool(factor != 1 and factor != -1) for factor in factors])


class _Pass(FormulaWriter):
    """Takes in what only its root reads, for as long as there is room."""

    def __init__(self, root: Node, counts: Counter[Node]) -> None:
        super().__init__()
        self._root, self._counts = root, counts
        self._values: dict[Use, int] = {}
        self._reserved = len(root.uses)  # terms that are read, or may yet be
        self._operands = _operand_count(root)
        self.terms: list[Use] = []
        self.absorbed = 0

    def operation(self) -> Fused:
        root = self._root
        formula = self._graph.finish([self._computed(Use(root, axes_of(root.extents)))])
        return Fused(formula, self.scalars, getattr(root.operation, "reduce", "add"))

    def _value(self, use: Use) -> int:
        if use not in self._values:
            node = use.node
            if self._takes_in(use):
                self._reserved += len(node.uses) - 1
                self._operands += _operand_count(node) * (constant_of(use) is None)
                self.absorbed += type(node.operation) is not Scalar
                self._values[use] = self._computed(use)
            else:
                self._values[use] = self._graph.add(("term", len(self.terms)), ())
                self.terms.append(use)
        return self._values[use]

    def _takes_in(self, use: Use) -> bool:
        node, root = use.node, self._root
        if not _is_elementwise(node) or node.dtype != root.dtype:
            return False
        if type(node.operation) is Scalar or constant_of(use) is not None:
            return True
        total = points(root.extents)
        return (
            self._counts[node] == 1
            and (points(root.extents, use.labels) == total or total <= _FEW_POINTS)
            and self._reserved + len(node.uses) - 1 <= MOST_TERMS
            and self._operands + _operand_count(node) <= _MOST_OPERANDS
        )
