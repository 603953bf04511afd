"""Matrix products of transposes, and products and sums of matrices that are joined."""

from collections.abc import Iterator

from matfuse.ops.core.concat import CBIND, RBIND
from matfuse.transforms.patterns import Apply
from matfuse.transforms.rule import Rewrite, rule
from matfuse.transforms.rules.vocabulary import (
    ALWAYS,
    IF_CHEAPER,
    Matrix,
    col_sums,
    gives_vector,
    is_smaller,
    ncol,
    row_sums,
    rows,
    t,
    total,
)


@rule(ALWAYS, example="R = t(x) %*% t(A)")
def two_transposed_factors(A: Matrix, B: Matrix) -> Rewrite:
    """Transposing a vector is free, and the plain product can share a scan over the rows of `B`."""
    return Rewrite(t(A) @ t(B), becomes=t(B @ A), when=[gives_vector(A, B)])


@rule(IF_CHEAPER, example="R = cbind(A, matrix(1, nrow(A), 1)) %*% rbind(x, y[1, ])")
def product_by_blocks(A: Matrix, B: Matrix, C: Matrix) -> Iterator[Rewrite]:
    """Matrices are not copied side by side, as for an intercept, only to be multiplied."""
    beside, below, split = Apply(CBIND, A, B), Apply(RBIND, A, B), ncol(A)
    yield Rewrite(beside @ C, becomes=A @ rows(C, 0, split) + B @ rows(C, split, ncol(B)))
    yield Rewrite(t(beside) @ C, becomes=Apply(RBIND, t(A) @ C, t(B) @ C), when=[is_smaller(C, A)])
    yield Rewrite(below @ C, becomes=Apply(RBIND, A @ C, B @ C), when=[is_smaller(C, A)])


@rule(IF_CHEAPER, example="R = colSums(rbind(A %*% B, C %*% B))")
def sum_by_blocks(A: Matrix, B: Matrix) -> Iterator[Rewrite]:
    """Nor are they copied only to be added up, and each may then have a cheaper sum."""
    for join, along, across in ((CBIND, row_sums, col_sums), (RBIND, col_sums, row_sums)):
        yield Rewrite(across(Apply(join, A, B)), becomes=Apply(join, across(A), across(B)))
        for add in (along, total):
            yield Rewrite(add(Apply(join, A, B)), becomes=add(A) + add(B))
