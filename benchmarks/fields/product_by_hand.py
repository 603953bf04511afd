"""Dense algebra: a matrix product as three loops."""

import numpy as np


def make(rng):
    return rng.random((110, 120)), rng.random((120, 130))


def run(A, B):
    C = np.zeros((A.shape[0], B.shape[1]))
    for i in range(A.shape[0]):
        for j in range(B.shape[1]):
            for k in range(A.shape[1]):
                C[i, j] += A[i, k] * B[k, j]
    return C
