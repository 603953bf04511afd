"""`scipy.linalg`'s solvers, each as NumPy's on the part of the matrix that it reads."""

from __future__ import annotations

from typing import Any

import numpy as np
import scipy.linalg

from matfuse.frontends.numpy.definitions import solvers
from matfuse.transforms.gradients.library.linear_algebra import mirrored, on_diagonal
from matfuse.transforms.gradients.library.notation import equivalent
from matfuse.transforms.gradients.rules import no_rule

SYMMETRIC = ("sym", "symmetric", "her", "hermitian", "pos", "positive definite")


def _as_read(A: Any, assume_a: str | None, lower: bool) -> Any:
    if assume_a in (None, "gen", "general"):
        return A
    if assume_a in SYMMETRIC:
        return mirrored(A, lower)
    raise no_rule(f"a solver with `assume_a={assume_a!r}`")


def _triangle(A: Any, lower: bool) -> Any:
    return np.tril(A) if lower else np.triu(A)


@equivalent(scipy.linalg.solve)
def solve(
    A: Any, b: Any, lower: bool = False, assume_a: str | None = None, transposed: bool = False, **_: Any
) -> Any:
    A = _as_read(A, assume_a, lower)
    return np.linalg.solve(A.T if transposed else A, b)


@equivalent(scipy.linalg.inv)
def inv(A: Any, assume_a: str | None = None, lower: bool = False, **_: Any) -> Any:
    return np.linalg.inv(_as_read(A, assume_a, lower))


@equivalent(scipy.linalg.det)
def det(A: Any, **_: Any) -> Any:
    return np.linalg.det(A)


@equivalent(scipy.linalg.solve_triangular)
def solve_triangular(
    A: Any, b: Any, trans: int | str = 0, lower: bool = False, unit_diagonal: bool = False, **_: Any
) -> Any:
    A = _triangle(np.where(on_diagonal(len(A)), 1, A) if unit_diagonal else A, lower)
    return np.linalg.solve(A if trans in (0, "N") else A.T, b)


@equivalent(scipy.linalg.cholesky)
def cholesky(A: Any, lower: bool = False, **_: Any) -> Any:
    return np.linalg.cholesky(A, upper=not lower)


@equivalent(solvers.solve_by_cholesky)
def cho_solve(factor: Any, b: Any, lower: bool, **_: Any) -> Any:
    L = np.tril(factor if lower else factor.T)
    return np.linalg.solve(L.T, np.linalg.solve(L, b))
