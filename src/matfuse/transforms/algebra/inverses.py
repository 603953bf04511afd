"""The factorisation through which an inverse is applied, and a determinant found.

Whether a matrix is triangular or positive definite is found when it is factorised. That it is a multiple, an
inverse, a product of triangular factors, or a simple matrix plus one of low rank, can only be seen here,
before it is formed.
"""

from __future__ import annotations

import math
from functools import partial, reduce

from matfuse.ir import Kind, Node, Operator
from matfuse.ops.core.arithmetic import DIVIDE, MULTIPLY, NEGATE
from matfuse.ops.core.basics import AS_SCALAR
from matfuse.ops.core.concat import CBIND, RBIND
from matfuse.ops.core.contract import MATMUL
from matfuse.ops.core.view import BROADCAST, TRANSPOSE
from matfuse.ops.library.diagonals import DIAG
from matfuse.ops.library.guards import Daring
from matfuse.ops.library.linalg.factored import (
    FACTORISE,
    FACTORISE_CHAIN,
    FACTORISE_INVERSE,
    FACTORISE_MULTIPLE,
    FACTORISE_UPDATE,
    INVERSE_OF,
)
from matfuse.ops.library.linalg.solvers import INVERSE
from matfuse.transforms.algebra import forms
from matfuse.transforms.algebra.building import UNIT, Building
from matfuse.transforms.algebra.checks import checked_factors
from matfuse.transforms.algebra.forms import Forms
from matfuse.transforms.algebra.long_way import CHECKED
from matfuse.transforms.algebra.planning import Infeasible, Planner
from matfuse.transforms.algebra.terms import Expansion, TooManyTerms
from matfuse.transforms.rewriter import Rewriter
from matfuse.transforms.traits import SUMS, Holds
from matfuse.values.structure import Structure

# A rank, as a share of the side. The lower is for a base that would cost less to form than to apply.
LARGEST_UPDATE, LARGEST_UPDATE_OF_DENSE = 1 / 2, 1 / 4
MOST_UPDATES = 8
DEEPEST = 6  # parts within parts

MENTIONS: dict[Operator, str] = {
    FACTORISE: "factorise once",
    FACTORISE_MULTIPLE: "take a scalar out of a factorisation",
    FACTORISE_INVERSE: "multiply rather than invert an inverse",
    FACTORISE_CHAIN: "solve with the triangular factors that are given",
    FACTORISE_UPDATE: "solve a small system (Woodbury)",
}
LETTERS = {Structure.LOWER: "L", Structure.UPPER: "U"}

Links = list[tuple[str, Node]]  # as `FACTORISE_CHAIN` takes them


def factorised(rewriter: Rewriter, A: Node) -> Node | None:
    """None where a plain solve is the better."""
    if A.shape[0] < forms.SMALLEST_FACTORISED:
        return None
    part = factors = _factors(rewriter, A, 0)
    while part.facts.kind is Kind.FACTORS:
        rewriter.mention(MENTIONS.get(part.op, CHECKED))
        part = part.inputs[0]
    return factors


def _factors(rewriter: Rewriter, A: Node, depth: int) -> Node:
    known = rewriter.traits.factorised
    if A not in known:
        ways = (_of_multiple, _of_inverse, _of_update, _of_chain) if depth < DEEPEST else ()
        found = next(filter(None, (way(rewriter, A, depth + 1) for way in ways)), None)
        known[A] = found or rewriter.plain(FACTORISE, A)
    return known[A]


def _of_multiple(rewriter: Rewriter, A: Node, depth: int) -> Node | None:
    """So `det(2 * pi * K)` shares the factors of `inv(K)`, and so do a loop's turns with other scalars."""
    written = rewriter.traits.written.get(A, A)
    if written.op not in (MULTIPLY, DIVIDE, NEGATE) or rewriter.traits.is_diagonal(A):
        return None
    matrix, c = (*written.inputs, rewriter.literal(-1.0))[:2]
    matrix, c = (c, matrix) if written.op is MULTIPLY and matrix.facts.cells == 1 else (matrix, c)
    if c.facts.cells != 1 or matrix.facts.dtype != A.facts.dtype:
        return None
    c = rewriter.make(AS_SCALAR, c) if c.facts.is_tensor else c
    divides = rewriter.literal(written.op is DIVIDE)
    return rewriter.plain(FACTORISE_MULTIPLE, _factors(rewriter, matrix, depth), c, divides)


def _of_inverse(rewriter: Rewriter, A: Node, depth: int) -> Node | None:
    if A.op is INVERSE_OF:
        return rewriter.plain(FACTORISE_INVERSE, *A.inputs)
    written = rewriter.traits.written.get(A, A)
    if written.op is not INVERSE or rewriter.traits.is_diagonal(A):
        return None
    return rewriter.plain(FACTORISE_INVERSE, _factors(rewriter, written.inputs[0], depth))


def _of_chain(rewriter: Rewriter, A: Node, depth: int) -> Node | None:
    """One triangle with its scales is triangular itself, which a factorisation finds."""
    links = _links(rewriter, A, depth) or []
    kinds = "".join([kind for kind, _ in links])
    if len(kinds) - kinds.count("d") < 2:
        return None
    return rewriter.plain(FACTORISE_CHAIN, rewriter.literal(kinds), *[link for _, link in links])


def _links(rewriter: Rewriter, A: Node, depth: int) -> Links | None:
    """None unless it is a product of dense triangular matrices and diagonal ones."""
    traits, make, side = rewriter.traits, rewriter.make, A.shape[0]
    if (structure := traits.structure.get(A)) in LETTERS:
        return None if A.facts.sparse else [(LETTERS[structure], A)]
    if traits.is_diagonal(A):
        return None if traits.divisors.get(A) else [("d", make(DIAG, A))]
    written = traits.written.get(A, A)
    squares = [source for source in written.inputs if source.shape == A.shape]
    if written.op not in (TRANSPOSE, MATMUL, MULTIPLY) or depth > DEEPEST:
        return None
    parts = [_links(rewriter, source, depth + 1) or [] for source in squares]
    if not all(parts) or len(parts) != (2 if written.op is MATMUL else 1):
        return None
    if written.op is MATMUL:
        return parts[0] + parts[1]
    if written.op is TRANSPOSE:
        return [
            (kind, link) if kind == "d" else ("UL"[kind == "U"], rewriter.transposed(link))
            for kind, link in reversed(parts[0])
        ]
    (scales,) = [source for source in written.inputs if source is not squares[0]]
    if scales.facts.cells == 1:
        return [("d", make(BROADCAST, scales, rewriter.literal(side), rewriter.literal(1))), *parts[0]]
    return [("d", scales), *parts[0]] if scales.shape[1] == 1 else [*parts[0], ("d", make(TRANSPOSE, scales))]


def _of_update(rewriter: Rewriter, A: Node, depth: int) -> Node | None:
    """Of `base + U %*% V`, if `U` is thin and `base` is sparse, loop-invariant, or needs no new factors."""
    root, estimator = rewriter.traits.written.get(A, A), rewriter.estimator
    may_be_thin = rewriter.traits.holds.get(root, 0) & (Holds.PRODUCT | Holds.ZEROS_OR_COPIES)
    if not (may_be_thin and (sums := _outer_sums(rewriter, A))):
        return None
    planner, side = Planner(Forms(rewriter, root, keeps_halves=True), daring=Daring.SAFE), A.shape[0]
    others, halves = [], []
    try:
        expansion = Expansion(rewriter, root, sums, opens_shared=True)
        for term in expansion.terms:
            pair = planner.halves(term, side)
            if pair and pair[0].facts.cells <= LARGEST_UPDATE * side * side:
                halves.append(pair)
            else:
                others.append(term)
        share = sum(U.facts.cells for U, _ in halves) / side**2
        if not (others and 0 < len(halves) <= MOST_UPDATES and share <= LARGEST_UPDATE):
            return None
        base = planner.plan(others, A.shape)
    except (TooManyTerms, Infeasible):
        return None
    is_cheap = base.facts.sparse or base.runs > estimator.unchanged_for(A)
    if base.price == math.inf or not (is_cheap or (len(others) == 1 and share <= LARGEST_UPDATE_OF_DENSE)):
        return None
    building = Building(rewriter, partial(factorised, rewriter))
    factors = _factors(rewriter, building.whole(base, A), depth)
    if not (is_cheap or _is_at_hand(rewriter, factors)):
        return None
    U = reduce(partial(rewriter.make, CBIND), [building.along(U, (0, _inner(U.axes))) for U, _ in halves])
    V = reduce(partial(rewriter.make, RBIND), [building.along(V, (_inner(V.axes), 1)) for _, V in halves])
    return checked_factors(expansion, A, rewriter.plain(FACTORISE_UPDATE, factors, U, V))


def _is_at_hand(rewriter: Rewriter, factors: Node) -> bool:
    """Whether they cost little more than the block spends in any case."""
    while factors.op is FACTORISE_MULTIPLE:
        factors = factors.inputs[0]
    return factors.op is not FACTORISE or rewriter.uses[factors] > 0


def _outer_sums(rewriter: Rewriter, A: Node) -> set[Node]:
    """Those that only scalars multiply. One that a loop keeps is best left whole, as the base."""
    sums, pending, runs = set[Node](), [A], rewriter.estimator.unchanged_for
    while pending and len(sums) <= MOST_UPDATES:
        written = rewriter.traits.written.get(node := pending.pop(), node)
        tensors = [source for source in written.inputs if source.facts.cells > 1]
        if written.op in SUMS or (written.op in (MULTIPLY, DIVIDE, NEGATE, TRANSPOSE) and len(tensors) == 1):
            sums.update([node] * (written.op in SUMS))
            pending += [source for source in tensors if source not in sums and runs(source) <= runs(A)]
    return sums


def _inner(axes: tuple[int, ...]) -> int:
    """A vector's has size 1, and no name."""
    return next((axis for axis in axes if axis > 1), UNIT)
