"""The factorisation through which an inverse is applied, and a determinant found.

Whether a matrix is triangular or positive definite is found when it is factorised. That it is a simple matrix
plus one of low rank, or a product of triangular factors, can only be seen here, before it is formed.
"""

from __future__ import annotations

from functools import partial, reduce

from matfuse.ir import Node, Operator
from matfuse.ops.core.arithmetic import DIVIDE, MULTIPLY, NEGATE
from matfuse.ops.core.concat import CBIND, RBIND
from matfuse.ops.core.contract import MATMUL
from matfuse.ops.core.view import TRANSPOSE
from matfuse.ops.library.guards import Daring
from matfuse.ops.library.linalg.factored import FACTORISE, FACTORISE_FROM_ROOT, FACTORISE_UPDATE
from matfuse.transforms.algebra import forms
from matfuse.transforms.algebra.building import UNIT, Building
from matfuse.transforms.algebra.forms import Forms
from matfuse.transforms.algebra.planning import Infeasible, Planner
from matfuse.transforms.algebra.terms import Expansion, TooManyTerms
from matfuse.transforms.rewriter import Rewriter
from matfuse.transforms.traits import SUMS, Holds
from matfuse.values.structure import Structure

LARGEST_UPDATE = 1 / 2  # a rank, as a share of the side
MOST_UPDATES = 8

MENTIONS: dict[Operator, str] = {
    FACTORISE: "factorise once",
    FACTORISE_FROM_ROOT: "solve with the triangular factor that is given",
    FACTORISE_UPDATE: "solve a small system (Woodbury)",
}


def factorised(rewriter: Rewriter, A: Node) -> Node | None:
    """None where a plain solve is the better."""
    if A.shape[0] < forms.SMALLEST_FACTORISED:
        return None
    if A not in rewriter.traits.factorised:
        try:
            update = _as_update(rewriter, A)
        except (TooManyTerms, Infeasible):
            update = None
        rewriter.traits.factorised[A] = update or _from_root(rewriter, A) or rewriter.plain(FACTORISE, A)
    factors = rewriter.traits.factorised[A]
    rewriter.mention(MENTIONS[factors.op])
    return factors


def _from_root(rewriter: Rewriter, A: Node) -> Node | None:
    """Of a matrix that is written as the product of its Cholesky factors."""
    product = rewriter.traits.written.get(A, A)
    if product.op is not MATMUL or product.inputs[0] is not rewriter.transposed(product.inputs[1]):
        return None
    is_upper = product.inputs[0].op is TRANSPOSE
    root = product.inputs[is_upper]
    structure = Structure.UPPER if is_upper else Structure.LOWER
    if root.facts.sparse or rewriter.traits.structure.get(root) is not structure:
        return None
    return rewriter.plain(FACTORISE_FROM_ROOT, root, rewriter.literal(is_upper))


def _as_update(rewriter: Rewriter, A: Node) -> Node | None:
    """Of `base + U %*% V`, if `U` is thin and `base` is sparse, diagonal or loop-invariant."""
    root, estimator = rewriter.traits.written.get(A, A), rewriter.estimator
    if not ((sums := _outer_sums(rewriter, A)) and rewriter.traits.holds.get(root, 0) & Holds.PRODUCT):
        return None
    planner, side = Planner(Forms(rewriter, root), daring=Daring.SAFE), A.shape[0]
    others, halves = [], []
    for term in Expansion(rewriter, root, sums, opens_shared=True).terms:
        pair = planner.halves(term, side)
        if pair and pair[0].facts.cells <= LARGEST_UPDATE * side * side:
            halves.append(pair)
        else:
            others.append(term)
    cells = sum(U.facts.cells for U, _ in halves)
    if not (others and 0 < len(halves) <= MOST_UPDATES and cells <= LARGEST_UPDATE * side * side):
        return None
    base = planner.plan(others, A.shape)
    if not (base.facts.sparse or base.runs > estimator.unchanged_for(A)):
        return None
    building = Building(rewriter, partial(factorised, rewriter))
    U = reduce(partial(rewriter.make, CBIND), [building.along(U, (0, _inner(U.axes))) for U, _ in halves])
    V = reduce(partial(rewriter.make, RBIND), [building.along(V, (_inner(V.axes), 1)) for _, V in halves])
    return rewriter.plain(FACTORISE_UPDATE, rewriter.plain(FACTORISE, building.whole(base, A)), U, V)


def _outer_sums(rewriter: Rewriter, A: Node) -> set[Node]:
    """Those that only scalars multiply."""
    sums, pending = set[Node](), [A]
    while pending and len(sums) <= MOST_UPDATES:
        written = rewriter.traits.written.get(node := pending.pop(), node)
        tensors = [source for source in written.inputs if source.facts.cells > 1]
        if written.op in SUMS or (written.op in (MULTIPLY, DIVIDE, NEGATE, TRANSPOSE) and len(tensors) == 1):
            sums.update([node] * (written.op in SUMS))
            pending += [source for source in tensors if source not in sums]
    return sums


def _inner(axes: tuple[int, ...]) -> int:
    """A vector's has size 1, and no name."""
    return next((axis for axis in axes if axis > 1), UNIT)
