"""Squared differences, expanded so that neither a large product nor a dense difference is formed.

Expanding a square can cancel its leading digits. Each result is therefore checked against the size of its
terms, and whatever is under 1e-6 of them is computed again the long way, a tile at a time.
"""

from collections.abc import Iterator

from matfuse.ir import Node
from matfuse.ops.core.contract import MATMUL
from matfuse.ops.core.reduce import COL_SUMS, ROW_SUMS, SUM, Reduce
from matfuse.ops.library.guards import SQUARED_DISTANCE, UNLESS_GRAM_CANCELLED
from matfuse.plan import cost
from matfuse.transforms.patterns import Apply, Bindings, Computed, Term, computed
from matfuse.transforms.rewriter import Rewriter
from matfuse.transforms.rule import Rewrite, rule
from matfuse.transforms.rules.vocabulary import (
    IF_CHEAPER,
    Matrix,
    Operand,
    Row,
    col_sums,
    diag,
    has_shape_of_product,
    is_sparse,
    is_wide_and_tall,
    ncol,
    nrow,
    row_sums,
    spread_sum,
    t,
    total,
)


class Guarded(Apply):
    """A check of its first operand for cancellation. Ints lose no digits, so they need none."""

    def build(self, rewriter: Rewriter, bound: Bindings) -> Node:
        quick = self.operands[0].build(rewriter, bound)
        if quick.facts.dtype.kind == "i":
            return quick
        return rewriter.make(self.op, quick, *[term.build(rewriter, bound) for term in self.operands[1:]])


def checked(quick: Term, terms: Term, X: Term | float, U: Term, H: Term | None, like: Term) -> Apply:
    return Guarded(SQUARED_DISTANCE, quick, terms, X, U, H, nrow(like), ncol(like))


def spread(op: Reduce, operand: Term, like: Term) -> Computed:
    def compute(rewriter: Rewriter, operand: Node, like: Node) -> Node:
        return spread_sum(rewriter, op, operand, like.shape)

    return Computed(op.name + "({0} spread over {1})", compute, (operand, like))


@computed("`{1}` broadcasts over `{0}`")
def broadcasts(_: Rewriter, X: Node, c: Node) -> bool:
    return min(X.shape) > 1 and 1 in c.shape and not c.facts.sparse


@computed("the Gram matrices of `{0}` and `{1}` cost less than their product")
def has_cheap_grams(rewriter: Rewriter, U: Node, H: Node) -> bool:
    estimator, rank = rewriter.estimator, U.shape[1]
    work = sum(n.facts.stored * rank / estimator.unchanged_for(n) for n in (U, H))
    return (
        cost.seconds(0, work)
        < cost.operation_seconds(MATMUL, MATMUL.facts(U.facts, H.facts), U.facts, H.facts) / 2
    )


def _squares_of_product(U: Term, H: Term) -> Iterator[tuple[Reduce, Term, Term]]:
    """Each sum of `(U %*% H) ^ 2` by way of the small Gram matrices, with the size of its terms."""
    left, right = t(U) @ U, H @ t(H)
    yield SUM, total(left * right), total(diag(left) * diag(right))
    yield ROW_SUMS, row_sums((U @ right) * U), U**2 @ diag(right)
    yield COL_SUMS, col_sums((left @ H) * H), t(diag(left)) @ H**2


@rule(IF_CHEAPER, example="R = A * sum((S - U %*% t(V)) ^ 2)")
def distance_to_product(X: Matrix, U: Matrix, H: Matrix) -> Iterator[Rewrite]:
    """The squared loss of a low-rank model takes one pass over `X`, or over its non-zeros."""
    when = [has_shape_of_product(X, U, H), has_cheap_grams(U, H)]
    for op, squares, size in _squares_of_product(U, H):
        own, cross = Apply(op, X**2), Apply(op, X * (U @ H))
        result = checked(own - 2 * cross + squares, own + size, X, U, H, like=X)
        for difference in (X - U @ H, U @ H - X):
            yield Rewrite(Apply(op, difference**2), becomes=result, when=when)


@rule(IF_CHEAPER, example="R = rowSums((U %*% t(V)) ^ 2)")
def norm_of_product(U: Matrix, H: Matrix) -> Iterator[Rewrite]:
    """The squared norm of a low-rank product comes from its factors."""
    for op, squares, size in _squares_of_product(U, H):
        result = Guarded(SQUARED_DISTANCE, squares, size, 0.0, U, H, nrow(U), ncol(H))
        yield Rewrite(Apply(op, (U @ H) ** 2), becomes=result, when=[has_cheap_grams(U, H)])


@rule(IF_CHEAPER, example="R = colSums((S - colMeans(S)) ^ 2)")
def distance_to_vector(X: Matrix, c: Operand) -> Iterator[Rewrite]:
    """Variances of sparse columns, and distances of sparse rows from a centre, read only the non-zeros."""
    for op in (SUM, ROW_SUMS, COL_SUMS):
        terms = Apply(op, X**2) + spread(op, c**2, X)
        result = checked(terms - 2 * Apply(op, X * c), terms, X, c, None, like=X)
        for difference in (X - c, c - X):
            yield Rewrite(Apply(op, difference**2), becomes=result, when=[is_sparse(X), broadcasts(X, c)])


@rule(IF_CHEAPER, example="D = S - colMeans(S); R = t(D) %*% D")
def centred_gram(X: Matrix, r: Row) -> Rewrite:
    """The covariance of sparse columns comes from a sparse product."""
    gram, sums = t(X) @ X, col_sums(X)
    quick = gram - t(sums) * r - t(r) * (sums - r * nrow(X))
    result = Guarded(UNLESS_GRAM_CANCELLED, quick, diag(gram) + t(r**2) * nrow(X), X, r)
    return Rewrite(t(X - r) @ (X - r), becomes=result, when=[is_sparse(X), is_wide_and_tall(X)])
