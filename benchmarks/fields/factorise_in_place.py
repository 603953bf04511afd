"""Dense algebra: Doolittle's LU factorisation, in dot products of rows with columns."""

import numpy as np


def make(rng):
    return (rng.random((450, 450)) + 450 * np.eye(450),)


def run(A):
    n = len(A)
    for k in range(n):
        for column in range(k, n):
            A[k, column] -= A[k, :k] @ A[:k, column]
        for row in range(k + 1, n):
            A[row, k] = (A[row, k] - A[row, :k] @ A[:k, k]) / A[k, k]
