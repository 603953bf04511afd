"""Kronecker products, which are worked with through their factors and so need not be formed."""

from collections.abc import Callable, Iterator
from functools import partial

from matfuse.ir import Node, Operator
from matfuse.ir.facts import FLOAT64
from matfuse.ops.core.arithmetic import ABS, ADD, SIN, SQUARE, SUBTRACT
from matfuse.ops.core.contract import MATMUL
from matfuse.ops.core.iota import Iota
from matfuse.ops.core.map import Cast
from matfuse.ops.core.reshape import RESHAPE
from matfuse.ops.core.view import TRANSPOSE
from matfuse.ops.library.diagonals import TRACE
from matfuse.ops.library.guards import Daring
from matfuse.ops.library.linalg.kronecker import KRONECKER, KRONECKER_DETERMINANT, KRONECKER_LOG_DETERMINANT
from matfuse.ops.library.linalg.solvers import DETERMINANT, LOG_DETERMINANT, SOLVE
from matfuse.transforms.algebra.checks import checked_sum
from matfuse.transforms.patterns import Apply, computed
from matfuse.transforms.rewriter import Candidate, Rewriter
from matfuse.transforms.rule import Rewrite, procedure, rule
from matfuse.transforms.rules.vocabulary import (
    ALWAYS,
    IF_CHEAPER,
    Matrix,
    Number,
    col_sums,
    diag,
    inv,
    row_sums,
    t,
    total,
)

DEEPEST_SUM = 4

kron = partial(Apply, KRONECKER)
trace = partial(Apply, TRACE)


@computed("`{0}` and `{1}` are square")
def are_square(_: Rewriter, A: Node, B: Node) -> bool:
    return _is_square(A) and _is_square(B)


@computed("`{0} %*% {1}` is defined")
def conform(_: Rewriter, A: Node, B: Node) -> bool:
    return A.shape[1] == B.shape[0]


@computed("`{0}` and `{1}` hold floats")
def are_floats(_: Rewriter, A: Node, B: Node) -> bool:
    return A.facts.dtype.kind == "f"


def _is_square(A: Node) -> bool:
    return A.shape[0] == A.shape[1]


@rule(ALWAYS, example="R = np.kron(U, V[:9]).T")
def kronecker_transposed(A: Matrix, B: Matrix) -> Rewrite:
    """Transposing the factors is less work than transposing their product."""
    return Rewrite(t(kron(A, B)), becomes=kron(t(A), t(B)))


@rule(IF_CHEAPER, example="R = abs(-2 * np.kron(U, V) / 3) ** 2")
def kronecker_cellwise(A: Matrix, B: Matrix, s: Number) -> Iterator[Rewrite]:
    """What distributes over a product of two cells is done to the factors."""
    yield Rewrite(s * kron(A, B), becomes=kron(s * A, B))
    yield Rewrite(kron(A, B) / s, becomes=kron(A / s, B))
    yield Rewrite(-kron(A, B), becomes=kron(-A, B))
    yield Rewrite(kron(A, B) ** 2, becomes=kron(A**2, B**2))
    yield Rewrite(Apply(ABS, kron(A, B)), becomes=kron(Apply(ABS, A), Apply(ABS, B)), when=[are_floats(A, B)])


@rule(IF_CHEAPER, example="R = np.kron(A[:30, :30], B[:9, :9]) @ np.kron(B[:30, :20], C[:9, :9])")
def kronecker_by_kronecker(A: Matrix, B: Matrix, C: Matrix, D: Matrix) -> Rewrite:
    """The factors are multiplied in pairs."""
    return Rewrite(kron(A, B) @ kron(C, D), becomes=kron(A @ C, B @ D), when=[conform(A, C)])


@rule(ALWAYS, example="R = np.linalg.inv(np.kron(A[:9, :9], B[:7, :7]))")
def kronecker_inverse(A: Matrix, B: Matrix) -> Rewrite:
    """Only the factors are inverted, so the product counts as singular just if one of them does."""
    return Rewrite(inv(kron(A, B)), becomes=kron(inv(A), inv(B)), when=[are_square(A, B)])


@rule(ALWAYS, example="R = np.linalg.slogdet(np.kron(A[:9, :9], B[:7, :7]))[1]")
def kronecker_determinant(A: Matrix, B: Matrix) -> Iterator[Rewrite]:
    """It is `det(A) ^ nrow(B) * det(B) ^ nrow(A)`."""
    for of_one, of_two in (DETERMINANT, KRONECKER_DETERMINANT), (LOG_DETERMINANT, KRONECKER_LOG_DETERMINANT):
        yield Rewrite(Apply(of_one, kron(A, B)), becomes=Apply(of_two, A, B), when=[are_square(A, B)])


@rule(ALWAYS, example="R = np.trace(np.kron(A[:9, :9], B[:7, :7])) + np.kron(U, V).sum(0)")
def kronecker_sums(A: Matrix, B: Matrix) -> Iterator[Rewrite]:
    """Sums, the diagonal and the trace follow from those of the factors."""
    yield Rewrite(total(kron(A, B)), becomes=total(A) * total(B))
    yield Rewrite(row_sums(kron(A, B)), becomes=kron(row_sums(A), row_sums(B)))
    yield Rewrite(col_sums(kron(A, B)), becomes=kron(col_sums(A), col_sums(B)))
    yield Rewrite(diag(kron(A, B)), becomes=kron(diag(A), diag(B)), when=[are_square(A, B)])
    yield Rewrite(trace(kron(A, B)), becomes=trace(A) * trace(B), when=[are_square(A, B)])


@procedure(
    IF_CHEAPER,
    MATMUL,
    over=[KRONECKER, TRANSPOSE, ADD, SUBTRACT],
    example="R = np.kron(A[:16, :16], B[:15, :15]) @ U + (V.T @ np.kron(B[:12, :12], C[:20, :20])).T",
)
def kronecker_applied(rewriter: Rewriter, node: Node) -> Iterator[Candidate]:
    """`kron(A, B) %*% x` is `A %*% X %*% t(B)`, where `X` holds the cells of `x` row by row.

    The same holds for each column of a matrix, for a product from the other side, and for each term of a sum.
    """
    left, right = node.inputs
    if _kronecker_nodes(left):
        yield from _products(rewriter, left, right)
    if _kronecker_nodes(right):
        for product in _products(rewriter, rewriter.transposed(right), rewriter.transposed(left)):
            yield partial(lambda product: rewriter.make(TRANSPOSE, product()), product)


@procedure(
    IF_CHEAPER, SOLVE, over=[KRONECKER], example="R = np.linalg.solve(np.kron(A[:16, :16], B[:15, :15]), U)"
)
def kronecker_solved(rewriter: Rewriter, node: Node) -> Iterator[Candidate]:
    """A system is solved with one factor and then with the other."""
    K, X = node.inputs
    if K.op is KRONECKER and all(map(_is_square, K.inputs)) and X.facts.cells:
        yield lambda: _first_to_last(rewriter, partial(rewriter.make, SOLVE), K.inputs, X)


def _kronecker_nodes(node: Node, depth: int = DEEPEST_SUM) -> set[Node]:
    """The Kronecker products that it is a sum of, with the sums and transposes that hold them."""
    if node.op is KRONECKER:
        return {node} if node.facts.cells else set()
    is_sum = node.op in (ADD, SUBTRACT) and all(each.facts.sizes == node.facts.sizes for each in node.inputs)
    if not (depth and (is_sum or node.op is TRANSPOSE)):
        return set()
    below = {each for source in node.inputs for each in _kronecker_nodes(source, depth - 1)}
    return below and below | {node}


def _products(rewriter: Rewriter, K: Node, X: Node) -> Iterator[Candidate]:
    """The ways to `K %*% X`. Which factor goes first matters where they are not square."""
    is_transposed = K.op is TRANSPOSE
    whole = K.inputs[0] if is_transposed else K
    parts = tuple(map(rewriter.transposed, whole.inputs)) if is_transposed else whole.inputs
    multiply = partial(rewriter.make, MATMUL)
    if whole.op in (ADD, SUBTRACT):
        if rewriter.daring > Daring.SAFE or X.facts.dtype.kind != "f":
            yield lambda: _distributed(rewriter, K, whole.op, parts, X)
    elif whole.op is KRONECKER and X.facts.cells:
        yield lambda: _first_to_last(rewriter, multiply, parts, X)
        if not all(map(_is_square, parts)):
            yield lambda: _last_to_first(rewriter, multiply, parts, X)
        if TRANSPOSE in (K.op, X.op) and (X.inputs[0] if X.op is TRANSPOSE else X).op is KRONECKER:
            yield lambda: multiply(*[_plain_kronecker(rewriter, each) for each in (K, X)])


def _distributed(rewriter: Rewriter, K: Node, op: Operator, terms: tuple[Node, ...], X: Node) -> Node:
    """`kron(I, A) - kron(B, I)` is exact as written, and so keeps the digits of a shift that both have.

    The terms' products with `X` also cancel if `X` is nearly a null vector. So before the sum is formed,
    it is judged again by a column with no pattern.
    """
    make = rewriter.make
    products = [make(MATMUL, term, X) for term in terms]
    quick = make(op, *products)
    if X.facts.dtype.kind != "f":
        return quick
    if rewriter.daring < Daring.BOLD:
        counted = rewriter.plain(Iota(FLOAT64), *map(rewriter.literal, (1, 1, X.shape[0])))
        probe = make(Cast(X.facts.dtype), make(SIN, make(SQUARE, counted)))
        products = [make(MATMUL, term, probe) for term in terms]
    summands = list(zip((1, 1 if op is ADD else -1), products))
    return checked_sum(rewriter, rewriter.plain(MATMUL, K, X), _kronecker_nodes(K), quick, summands)


def _plain_kronecker(rewriter: Rewriter, K: Node) -> Node:
    """Factors of a product keep their transposes, which no equation would see through."""
    if K.op is KRONECKER:
        return K
    return rewriter.plain(KRONECKER, *map(rewriter.transposed, K.inputs[0].inputs))


def _first_to_last(
    rewriter: Rewriter, apply: Callable[..., Node], factors: tuple[Node, ...], X: Node
) -> Node:
    """`X` has an axis for each factor, and one for its columns. A step uses the first, and puts it last."""
    columns = X.shape[1]
    for factor in factors:
        X = rewriter.make(TRANSPOSE, apply(factor, _with_rows(rewriter, X, factor.shape[1])))
    return rewriter.make(TRANSPOSE, _with_rows(rewriter, X, columns))


def _last_to_first(
    rewriter: Rewriter, apply: Callable[..., Node], factors: tuple[Node, ...], X: Node
) -> Node:
    """Likewise from `t(X)`: each step uses the last axis, and puts it first."""
    columns, X = X.shape[1], rewriter.make(TRANSPOSE, X)
    for factor in reversed(factors):
        X = apply(factor, rewriter.transposed(_with_rows(rewriter, X, X.facts.cells // factor.shape[1])))
    return _with_rows(rewriter, X, X.facts.cells // columns)


def _with_rows(rewriter: Rewriter, X: Node, rows: int) -> Node:
    inputs = X, rewriter.literal(rows), rewriter.literal(X.facts.cells // rows)
    return RESHAPE.expand(rewriter, *inputs) or rewriter.make(RESHAPE, *inputs)
