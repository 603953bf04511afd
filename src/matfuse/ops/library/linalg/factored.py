"""Operators that only the optimiser introduces: a matrix is factorised once, and the factors are applied.

`written` is "solve" or "inv", as the program spelt it. A matrix that is singular, ill-conditioned or not
finite goes through that function, and so gives and raises what it did before.
"""

import numpy as np

from matfuse.ir import Facts, Kind
from matfuse.ir.facts import known_unequal
from matfuse.ops.checks import dense_like, require_square
from matfuse.ops.core.contract import inner_mismatch
from matfuse.ops.definition import operator
from matfuse.ops.library.linalg.derived import Chained, Inverted, Scaled
from matfuse.ops.library.linalg.factors import Factors
from matfuse.ops.library.linalg.lapack import by_rows
from matfuse.ops.library.linalg.solvers import SPARSE_LU_WORK, singular, solve_facts, stays_sparse
from matfuse.ops.library.linalg.updates import Updated
from matfuse.support.errors import ShapeError
from matfuse.values import Dense, Matrix

FILL = 10  # cells in sparse factors for each in the matrix, as a guess
# Work is counted in the operations that a dense product would do in the same time.
CALL = 1.5e6  # the tests and calls around LAPACK, however small the matrix
SPARSE_SLOWDOWN = 12


def _factors(n: int | None, stored: float) -> Facts:
    """Factors that are far smaller than their matrix count as sparse."""
    density = stored / n**2 if n else 1.0
    return Facts(Kind.FACTORS, (n, n), sparse=density < 0.5, density=density if density < 0.5 else 1.0)


def _factorise_facts(A: Facts) -> Facts:
    n = require_square("solve", A)
    if A.sparse and A.stored <= 1.01 * A.shape[0]:  # diagonal
        return _factors(n, A.stored)
    return _factors(n, FILL * A.stored if stays_sparse(A) else A.cells)


def _factorise_work(result: Facts, A: Facts) -> float:
    """Of a dense matrix, between that of Cholesky and that of LU."""
    if not result.sparse:
        return CALL + 0.5 * A.cells * A.shape[0]
    return CALL + A.stored * (SPARSE_LU_WORK if result.stored > A.stored else 200)


@operator(facts=_factorise_facts, work=_factorise_work, is_dense_algebra=True, working_copies=0)
def FACTORISE(A: Matrix) -> Factors:
    """The cheapest factorisation that a square matrix allows."""
    return Factors(A)


@operator(facts=lambda F, *_: F, work=lambda *_: CALL / 10, is_dense_algebra=True, working_copies=0)
def FACTORISE_MULTIPLE(F: Factors, c: float, divides: bool) -> Factors:
    """A factorisation of `A * c` or `A / c`, given one of `A`."""
    return F if c == 1 else Scaled(F, c, divides)


@operator(facts=lambda F: F, work=lambda *_: CALL / 10, is_dense_algebra=True, working_copies=0)
def FACTORISE_INVERSE(F: Factors) -> Factors:
    """A factorisation of `inv(A)`, given one of `A`."""
    return Inverted(F)


@operator(
    facts=lambda _, *links: _factors(links[0].rows, links[0].shape[0] ** 2),
    work=lambda result, _, *links: CALL + 15 * sum(link.cells for link in links),
    is_dense_algebra=True,
    reads_strides=True,
)
def FACTORISE_CHAIN(kinds: str, *links: Dense) -> Factors:
    """A factorisation of a product of triangular ("L", "U") and diagonal ("d") matrices."""
    return Chained(kinds, *links)


def _update_facts(F: Facts, U: Facts, V: Facts) -> Facts:
    if known_unequal(U.cols, V.rows):
        raise inner_mismatch(U, V)
    if known_unequal(F.rows, U.rows) or known_unequal(F.cols, V.cols):
        raise ShapeError(f"cannot add the product of {U.size_text} and {V.size_text} to {F.size_text}")
    return _factors(F.rows, F.stored + U.stored + V.stored + U.shape[1] ** 2)


def _update_work(result: Facts, F: Facts, U: Facts, V: Facts) -> float:
    """The small matrix and its factors, and a probe that reads `U` and `V` four times."""
    k, slowdown = U.shape[1], SPARSE_SLOWDOWN if U.sparse or V.sparse else 1
    product = 1.5 * slowdown * V.stored * U.density * k
    return (
        8 * CALL + _solving_work(U, F, U) * (F.stored > F.shape[0]) + product + k**3 / 2 + 60 * result.stored
    )


@operator(facts=_update_facts, work=_update_work, is_dense_algebra=True, reads_strides=True)
def FACTORISE_UPDATE(F: Factors, U: Matrix, V: Matrix) -> Factors:
    """A factorisation of `A + U %*% V`, given one of `A`."""
    return Updated(F, U, V)


def _solving_work(result: Facts, F: Facts, B: Facts, *_: Facts) -> float:
    """Sparse factors and updates take several slow passes for each of the first few columns."""
    columns = B.shape[1]
    passes = 2 * columns + (SPARSE_SLOWDOWN * 2 * min(columns, 4) + 4 * columns if F.sparse else 0)
    return CALL + F.stored * passes + 60 * B.cells


@operator(
    facts=lambda F, B, *_: solve_facts(F, B), work=_solving_work, is_dense_algebra=True, reads_strides=True
)
def SOLVE_WITH(F: Factors, B: Dense, transposed: bool, written: str) -> Dense:
    """`inv(A) %*% B`, or `t(inv(A)) %*% B`."""
    return by_rows(F.solve(B, transposed, written))


def _form_facts(F: Facts, B: Facts, written: Facts) -> Facts:
    return Facts.matrix(solve_facts(F, B).cols, B.cols)


@operator(
    facts=_form_facts,
    work=lambda result, F, B, _: 0.6 * (_solving_work(result, F, B) + 2 * B.cells * B.shape[1]),
    reads_strides=True,
    is_quadratic=True,
    is_dense_algebra=True,
)
def INVERSE_FORM(F: Factors, B: Dense, written: str) -> Dense:
    """`t(B) %*% inv(A) %*% B`."""
    return by_rows(F.form(B, written))


@operator(
    facts=lambda F, B, _: Facts.matrix(solve_facts(F, B).cols, 1),
    work=lambda result, F, B, _: 0.6 * _solving_work(result, F, B) + 30 * B.cells,
    is_dense_algebra=True,
    reads_strides=True,
)
def INVERSE_DIAGONAL(F: Factors, B: Dense, written: str) -> Dense:
    """The diagonal of `t(B) %*% inv(A) %*% B`, as a column."""
    return F.form_diagonal(B, written).reshape(-1, 1)


@operator(
    facts=dense_like,
    work=lambda result, F: _solving_work(result, F, result),
    is_dense_algebra=True,
    working_copies=2,
)
def INVERSE_OF(F: Factors) -> Dense:
    """`inv(A)`."""
    return F.inverse()


@operator(
    facts=lambda F: Facts.matrix(F.rows, 1),
    work=lambda result, F: 0.4 * INVERSE_OF.work(dense_like(F), F),
    is_dense_algebra=True,
)
def DIAGONAL_OF_INVERSE(F: Factors) -> Dense:
    """The diagonal of `inv(A)`, as a column."""
    return F.inverse_diagonal().reshape(-1, 1)


@operator(work=lambda result, F: F.shape[0], reads_part=True)
def DETERMINANT_OF(F: Factors) -> float:
    """`det(A)`."""
    return F.determinant()


@operator(work=lambda result, F: F.shape[0], reads_part=True)
def LOG_DETERMINANT_OF(F: Factors) -> tuple[float, float]:
    """The sign of `det(A)`, and the logarithm of its magnitude."""
    return F.log_determinant()


@operator(facts=dense_like)
def RECIPROCALS(v: Dense, written: str) -> Dense:
    """`1 / v`, for the diagonal of a diagonal matrix, which must not be singular."""
    with np.errstate(all="ignore"):
        reciprocals = 1 / v
    if not v.all() or (written == "inv" and np.isinf(reciprocals).any()):
        raise singular(written)
    return reciprocals
