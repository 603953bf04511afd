"""Every use of a factorisation, beside the expression that it replaces."""

from functools import partial

import numpy as np
import precise
from precise import error_of

from matfuse.ops.checks import FactorisationError
from matfuse.ops.library.linalg import factored as ops
from matfuse.ops.library.linalg.solvers import DETERMINANT, INVERSE, LOG_DETERMINANT, SOLVE
from matfuse.values import Sparse, as_dense, as_sparse

N = 40
WRITTEN = "as written"
factorise = ops.FACTORISE.reference


def uses(F, A, B):
    """Each operator, beside the expression that it replaces."""
    B, sparse_B = np.asfortranarray(B), as_sparse(B)
    dense, transposed = as_dense(A), Sparse.from_scipy(A.scipy().T) if isinstance(A, Sparse) else A.T
    solve, form = partial(ops.SOLVE_WITH.reference, F), partial(ops.INVERSE_FORM.reference, F)
    diagonal = partial(ops.INVERSE_DIAGONAL.reference, F)
    return {
        "solve": (lambda: solve(B, False, "solve"), lambda: SOLVE(A, B)),
        "solve t": (lambda: solve(sparse_B, True, "solve"), lambda: SOLVE(transposed, B)),
        "inv": (lambda: solve(B[:, :1], False, "inv"), lambda: INVERSE(dense) @ B[:, :1]),
        "inv t": (lambda: solve(B, True, "inv"), lambda: INVERSE(dense).T @ B),
        "form": (lambda: form(B, "solve"), lambda: B.T @ SOLVE(A, B)),
        "diagonal": (lambda: diagonal(B, "inv")[:, 0], lambda: np.diag(B.T @ INVERSE(dense) @ B)),
        "inverse": (lambda: ops.INVERSE_OF.reference(F), lambda: INVERSE(dense)),
        "its diagonal": (lambda: ops.DIAGONAL_OF_INVERSE.reference(F)[:, 0], lambda: np.diag(INVERSE(dense))),
        "det": (lambda: ops.DETERMINANT_OF.reference(F), lambda: DETERMINANT(dense)),
        "slogdet": (lambda: ops.LOG_DETERMINANT_OF.reference(F), lambda: LOG_DETERMINANT(dense)),
    }


def exactly(A, B):
    inverse, pivots = precise.eliminated(A, np.eye(len(A)))
    X, Y = inverse @ B, inverse.T @ B
    both = np.sign(pivots).prod(), np.log(abs(pivots)).sum()
    return [
        X,
        Y,
        X[:, :1],
        Y,
        B.T @ X,
        np.diag(B.T @ X),
        inverse,
        np.diag(inverse),
        pivots.prod(),
        np.array(both),
    ]


def outcome(compute):
    try:
        with np.errstate(all="ignore"):
            return compute()
    except FactorisationError as error:
        return error.message


def assert_as_accurate(make, names, seeds=4):
    """`make` gives the factors, their matrix as a program has it and exactly, and a right-hand side.

    Either error may be tiny by luck, so the worst of a few draws are compared.
    """
    worst = {}
    for seed in range(seeds):
        F, A, exact_A, B = make(np.random.default_rng(seed))
        assert F.name in names
        for (use, both), exact in zip(uses(F, A, B).items(), exactly(exact_A, B), strict=True):
            ours, written = map(outcome, both)
            if isinstance(ours, str) or isinstance(written, str):
                assert ours == written
            elif use != "det" or 1e-300 < abs(exact) < 1e300:
                worst[use] = np.maximum(worst.get(use, 0), [error_of(ours, exact), error_of(written, exact)])
    assert worst and not {use: errors for use, errors in worst.items() if not errors[0] <= 100 * errors[1]}
