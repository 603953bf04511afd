"""Matrix products with a factor that has structure."""

from collections.abc import Iterator

from matfuse.ir import Node
from matfuse.ops.core.arithmetic import ADD, MULTIPLY, SUBTRACT
from matfuse.ops.core.concat import CBIND, RBIND
from matfuse.ops.core.contract import MATMUL
from matfuse.ops.core.reduce import COL_SUMS, ROW_SUMS
from matfuse.ops.core.view import TRANSPOSE
from matfuse.transforms.patterns import Apply, computed
from matfuse.transforms.rewriter import Rewriter
from matfuse.transforms.rule import Rewrite, rule
from matfuse.transforms.rules.vocabulary import (
    ALWAYS,
    IF_CHEAPER,
    UNLESS_DEARER,
    Column,
    Matrix,
    Number,
    Operand,
    Row,
    any_structured,
    col_sums,
    diag,
    fill,
    gives_vector,
    has_structure,
    inv,
    is_column,
    is_dense,
    is_invariant,
    is_smaller,
    is_wide_and_tall,
    ncol,
    row_sums,
    rows,
    same_shape,
    solve,
    spans_columns,
    spans_rows,
    t,
    total,
)

PLUS_OR_MINUS = (ADD, SUBTRACT)
FAR_LARGER = 16


@computed("{0} %*% {1}")
def broadcast_times(rewriter: Rewriter, a: Node, B: Node) -> Node:
    """`a %*% B` for an `a` that stands for its copies; the result may stand for its copies in turn."""
    if a.facts.is_matrix and a.shape[1] == B.shape[0]:
        return rewriter.make(MATMUL, a, B)
    return rewriter.make(MULTIPLY, a, rewriter.make(COL_SUMS, B))


@computed("{0} %*% {1}")
def times_broadcast(rewriter: Rewriter, A: Node, b: Node) -> Node:
    if b.facts.is_matrix and b.shape[0] == A.shape[1]:
        return rewriter.make(MATMUL, A, b)
    return rewriter.make(MULTIPLY, rewriter.make(ROW_SUMS, A), b)


@computed("`{0}` is not the other factor's own term")
def is_no_square(_: Rewriter, term: Node, other: Node) -> bool:
    """Expanding `t(X - m) %*% (X - m)` can lose every digit, so only `centred_gram` may, under its guard."""
    own = _without_transpose(term)
    other = _without_transpose(other)
    return not (other.op in PLUS_OR_MINUS and own in map(_without_transpose, other.inputs))


@computed("`{0}` has structure or is far larger than `{1}`")
def is_worth_unscaling(rewriter: Rewriter, scaled: Node, other: Node) -> bool:
    return scaled.facts.cells > FAR_LARGER * other.facts.cells or has_structure(rewriter, scaled)


@computed("`{0}` or `{1}` has structure, or they are a column and a row")
def is_worth_splitting(rewriter: Rewriter, a: Node, b: Node) -> bool:
    is_outer = (a.shape[0] - b.shape[0]) * (a.shape[1] - b.shape[1]) < 0
    return is_outer or has_structure(rewriter, a) or has_structure(rewriter, b)


@rule(ALWAYS, example="R = diag(x) %*% A %*% diag(y)")
def diagonal_scaling(v: Column, A: Matrix) -> Iterator[Rewrite]:
    """A diagonal matrix scales rows from the left, and columns from the right."""
    yield Rewrite(diag(v) @ A, becomes=A * v)
    yield Rewrite(A @ diag(v), becomes=A * t(v))


@rule(ALWAYS, example="R = A %*% matrix(1, ncol(A), 1)")
def product_with_ones(A: Matrix, n: Number) -> Iterator[Rewrite]:
    """A product with a vector of ones adds up rows or columns."""
    yield Rewrite(A @ fill(1, n, 1), becomes=row_sums(A))
    yield Rewrite(fill(1, 1, n) @ A, becomes=col_sums(A))
    yield Rewrite(t(fill(1, n, 1)) @ A, becomes=col_sums(A))


@rule(IF_CHEAPER, example="R = matrix(0.5, nrow(A), nrow(A)) %*% A")
def product_with_constant(A: Matrix, s: Number, m: Number, n: Number) -> Iterator[Rewrite]:
    """A constant matrix has rank one."""
    yield Rewrite(fill(s, m, n) @ A, becomes=fill(1, m, 1) @ (col_sums(A) * s), when=[is_wide_and_tall(A)])
    yield Rewrite(A @ fill(s, m, n), becomes=(row_sums(A) * s) @ fill(1, 1, n), when=[is_wide_and_tall(A)])
    yield Rewrite(fill(s, m, n) @ A, becomes=fill(total(A) * s, m, 1), when=[is_column(A)])


@rule(ALWAYS, example="R = t(x) %*% t(A)")
def two_transposed_factors(A: Matrix, B: Matrix) -> Rewrite:
    """Transposing a vector is free, and the plain product can share a scan over the rows of `B`."""
    return Rewrite(t(A) @ t(B), becomes=t(B @ A), when=[gives_vector(A, B)])


@rule(IF_CHEAPER, example="R = inv(A) %*% x")
def inverse_as_solve(A: Matrix, B: Matrix) -> Iterator[Rewrite]:
    """Solving takes a quarter of the work of inverting, and is more accurate."""
    yield Rewrite(inv(A) @ B, becomes=solve(A, B))
    yield Rewrite(t(inv(A)) @ B, becomes=solve(t(A), B))
    yield Rewrite(B @ inv(A), becomes=t(solve(t(A), t(B))))


@rule(IF_CHEAPER, example="R = solve(A, B) %*% x")
def product_into_solve(A: Matrix, B: Matrix, C: Matrix) -> Rewrite:
    """There are fewer right-hand sides to solve for."""
    return Rewrite(solve(A, B) @ C, becomes=solve(A, B @ C))


@rule(IF_CHEAPER, example="R = A %*% B + A %*% C")
def common_factor(A: Matrix, B: Matrix, C: Matrix, D: Matrix) -> Iterator[Rewrite]:
    """One product instead of two, also where a third term stands between them."""
    for op in PLUS_OR_MINUS:
        yield Rewrite(Apply(op, A @ B, A @ C), becomes=A @ Apply(op, B, C), when=[same_shape(B, C)])
        yield Rewrite(Apply(op, B @ A, C @ A), becomes=Apply(op, B, C) @ A, when=[same_shape(B, C)])
        yield Rewrite(Apply(op, D + A @ B, A @ C), becomes=D + A @ Apply(op, B, C), when=[same_shape(B, C)])
        yield Rewrite(Apply(op, D + B @ A, C @ A), becomes=D + Apply(op, B, C) @ A, when=[same_shape(B, C)])


@rule(IF_CHEAPER, example="R = (S - U %*% t(V)) %*% x")
def distribute(a: Operand, b: Operand, C: Matrix) -> Iterator[Rewrite]:
    """Each term is multiplied in its own cheap way: sparse, of low rank, diagonal or loop-invariant.

    A term that broadcasts is never spread out: `(X - r) %*% V` is `X %*% V - r %*% V`, and for a column `v`,
    `v %*% C` stands for `v * colSums(C)`.
    """
    when = [is_worth_splitting(a, b), is_no_square(a, C), is_no_square(b, C)]
    for op in PLUS_OR_MINUS:
        yield Rewrite(Apply(op, a, b) @ C, Apply(op, broadcast_times(a, C), broadcast_times(b, C)), when)
        yield Rewrite(C @ Apply(op, a, b), Apply(op, times_broadcast(C, a), times_broadcast(C, b)), when)


@rule(UNLESS_DEARER, example="R = (A %*% B / 3) %*% x")
def scalar_out_of_product(A: Matrix, B: Matrix, s: Number) -> Iterator[Rewrite]:
    """It lets the factors on either side of the scalar meet."""
    for scaled, result in ((A * s, (A @ B) * s), (A / s, (A @ B) / s), (-A, -(A @ B))):
        yield Rewrite(scaled @ B, becomes=result, when=[is_worth_unscaling(A, B)])
    for scaled, result in ((B * s, (A @ B) * s), (B / s, (A @ B) / s), (-B, -(A @ B))):
        yield Rewrite(A @ scaled, becomes=result, when=[is_worth_unscaling(B, A)])


@rule(UNLESS_DEARER, example="R = ((A %*% B) * x) %*% y")
def vector_out_of_product(A: Matrix, B: Matrix, v: Column, r: Row) -> Iterator[Rewrite]:
    """Scaling by a vector is a product with a diagonal matrix, and regroups like one.

    A divisor never leaves a sparse matrix for the other factor, where its zeros would hide a `0 / 0`.
    """
    left = [is_wide_and_tall(A), is_worth_unscaling(A, B)]
    right = [is_wide_and_tall(B), is_worth_unscaling(B, A)]
    yield Rewrite((A * v) @ B, becomes=(A @ B) * v, when=left)
    yield Rewrite((A / v) @ B, becomes=(A @ B) / v, when=left)
    yield Rewrite((A * r) @ B, becomes=A @ (B * t(r)), when=left)
    yield Rewrite((A / r) @ B, becomes=A @ (B / t(r)), when=[*left, is_dense(A)])
    yield Rewrite(A @ (B * r), becomes=(A @ B) * r, when=right)
    yield Rewrite(A @ (B / r), becomes=(A @ B) / r, when=right)
    yield Rewrite(A @ (B * v), becomes=(A * t(v)) @ B, when=[*right, is_smaller(A, B)])
    yield Rewrite(A @ (B / v), becomes=(A / t(v)) @ B, when=[*right, is_smaller(A, B), is_dense(B)])


@rule(
    IF_CHEAPER, example="R = t(V[1, ]); for (i in 1:50) R = t(U) %*% (x * (U %*% R)) / sum(x * (U %*% R + 9))"
)
def invariant_weights(X: Matrix, B: Matrix, v: Column, c: Column) -> Iterator[Rewrite]:
    """Weights that a loop never changes join the other invariant factor, so that a Hessian is formed once."""
    when = [is_invariant(v), any_structured(B), spans_rows(v, B)]
    yield Rewrite(t(X) @ (B * v), becomes=t(X * v) @ B, when=[is_invariant(X), *when])
    when = [is_invariant(v), any_structured(c), same_shape(v, c)]
    yield Rewrite(col_sums(c * v), becomes=t(v) @ c, when=when)
    yield Rewrite(total(c * v), becomes=total(t(v) @ c), when=when)


@rule(IF_CHEAPER, example='R = outer(x, t(y), "*") %*% A')
def outer_as_factors(v: Column, r: Row, A: Matrix) -> Iterator[Rewrite]:
    """An outer product has rank one."""
    yield Rewrite((v * r) @ A, becomes=v * (r @ A))
    yield Rewrite(A @ (v * r), becomes=(A @ v) * r)


@rule(IF_CHEAPER, example="R = cbind(A, matrix(1, nrow(A), 1)) %*% rbind(x, y[1, ])")
def product_by_blocks(A: Matrix, B: Matrix, C: Matrix) -> Iterator[Rewrite]:
    """Matrices are not copied side by side, as for an intercept, only to be multiplied."""
    beside, below, split = Apply(CBIND, A, B), Apply(RBIND, A, B), ncol(A)
    yield Rewrite(beside @ C, becomes=A @ rows(C, 0, split) + B @ rows(C, split, ncol(B)))
    yield Rewrite(t(beside) @ C, becomes=Apply(RBIND, t(A) @ C, t(B) @ C), when=[is_smaller(C, A)])
    yield Rewrite(below @ C, becomes=Apply(RBIND, A @ C, B @ C), when=[is_smaller(C, A)])


@rule(UNLESS_DEARER, example="R = rowSums(A * t(x))")
def scaled_sums_as_product(X: Matrix, v: Column, r: Row) -> Iterator[Rewrite]:
    """Weighted sums of rows or columns are products with a vector, which join chains of products."""
    yield Rewrite(row_sums(X * r), becomes=X @ t(r), when=[is_wide_and_tall(X), spans_columns(r, X)])
    yield Rewrite(col_sums(X * v), becomes=t(v) @ X, when=[is_wide_and_tall(X), spans_rows(v, X)])


def _without_transpose(node: Node) -> Node:
    return node.inputs[0] if node.op is TRANSPOSE else node
