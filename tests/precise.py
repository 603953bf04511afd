"""Linear algebra in long doubles, which round 2,000 times more finely, and matrices to try it on."""

import numpy as np

EPSILON = 2.0**-52


def eliminated(A, B):
    """`inv(A) @ B`, and the pivots, whose product is the determinant."""
    n = len(A)
    M = np.hstack([A, B]).astype(np.longdouble)
    sizes = abs(M[:, :n]).max(axis=1)
    M /= sizes[:, None]
    for j in range(n):
        best = j + abs(M[j:, j]).argmax()
        if best != j:
            M[[j, best]], sizes[j] = M[[best, j]], -sizes[j]
        rows = j + 1 + np.flatnonzero(M[j + 1 :, j])
        M[rows, j:] -= np.outer(M[rows, j] / M[j, j], M[j, j:])
    X = M[:, n:]
    for j in reversed(range(n)):
        X[j] = (X[j] - M[j, j + 1 : n] @ X[j + 1 :]) / M[j, j]
    return X, M.diagonal() * sizes


def error_of(computed, exact):
    """Relative to the whole result, and never under one rounding."""
    return max(float(abs(np.asarray(computed) - exact).max() / abs(np.asarray(exact)).max()), EPSILON)


def orthogonal(random, n):
    return np.linalg.qr(random.normal(size=(n, n)))[0]


def general(random, n, condition):
    return orthogonal(random, n) * np.geomspace(1, 1 / condition, n) @ orthogonal(random, n)


def symmetric(random, n, condition, signs=1):
    Q = orthogonal(random, n)
    A = Q * (signs * np.geomspace(1, 1 / condition, n)) @ Q.T
    return (A + A.T) / 2


def indefinite(random, n, condition):
    """With a positive diagonal, so that only Cholesky's failure tells."""
    return symmetric(random, n, condition, np.where(np.arange(n) == n - 2, -1, 1))


def nearly_symmetric(random, n, condition, ulps=2):
    A = symmetric(random, n, condition)
    roots = np.sqrt(A.diagonal())
    return A + np.triu(random.uniform(-1, 1, (n, n)), 1) * ulps * EPSILON * np.outer(roots, roots)


def lower(random, n, condition):
    return np.linalg.qr(general(random, n, condition))[1].T.copy()


def banded(random, n, condition):
    """Shifted until an eigenvalue is near 0."""
    A = np.triu(np.tril(random.normal(size=(n, n)), 2), -2)
    values = np.linalg.eigvalsh(A := A + A.T)
    return A - (values[0] - (values[-1] - values[0]) / condition) * np.eye(n)


def gram_of_large_mean(random, n, condition):
    X = random.normal(size=(3 * n, n)) + np.sqrt(condition / n)
    return X.T @ X


def scales(random, n, spread):
    return random.permutation(np.geomspace(1, spread, n))[:, None]
