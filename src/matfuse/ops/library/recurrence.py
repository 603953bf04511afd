"""Columns in which each value follows from the one above it."""

from itertools import accumulate

import numpy as np

from matfuse.ir import Facts
from matfuse.ops.checks import require_shape
from matfuse.ops.definition import operator
from matfuse.values import Dense

SHORTEST_FOR_BLAS = 200_000  # a shorter recurrence ends before SciPy is imported


@operator(facts=lambda first, step, count: Facts.matrix(count.value, 1), distributed="sources.progression")
def PROGRESSION(first: float, step: float, count: int) -> Dense:
    """`first`, and below each value that value plus `step`, rounded."""
    values = np.full((count, 1), step)
    values[0] = first
    return np.cumsum(values, axis=0, out=values)


def _cumsumprod_facts(X: Facts) -> Facts:
    require_shape("cumsumprod", "X", X, X.rows, 2)
    return Facts.matrix(X.rows, 1)


@operator("cumsumprod", facts=_cumsumprod_facts, distributed="scans.cumulative")
def CUMSUMPROD(X: Dense) -> Dense:
    """For the two columns `y` and `w`: `out[i] = y[i] + w[i] * out[i - 1]`, starting from 0."""
    if len(X) < SHORTEST_FOR_BLAS or not np.isfinite(X).all():
        out = accumulate(X.tolist(), lambda before, row: row[0] + row[1] * before, initial=0.0)
        return np.array(list(out)[1:]).reshape(-1, 1)
    from scipy.linalg.blas import dtbsv

    # The recurrence is a triangular system with ones on its diagonal and -w below.
    band = np.zeros((2, len(X)), order="F")
    band[1, :-1] = -X[1:, 1]
    solution: Dense = dtbsv(1, band, X[:, 0], lower=1, diag=1)
    return solution.reshape(-1, 1)
