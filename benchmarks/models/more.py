"""Further models for gradients.py, which spend their time in BLAS, LAPACK and gathers."""

import numpy as np
import scipy.linalg
import scipy.optimize
import scipy.sparse as sp
from scipy.special import expit


def least_squares(rng):
    def loss(np, w, X, y):
        return ((X @ w - y) ** 2).mean()

    def by_hand(w, X, y):
        r = X @ w - y
        return r @ r / len(y), 2 * r @ X / len(y)

    return loss, by_hand, rng.normal(size=500), (rng.normal(size=(50_000, 500)), rng.normal(size=50_000))


def sparse_logistic(rng):
    def loss(np, w, X, y):
        return np.logaddexp(0, -y * (X @ w)).sum() + w @ w

    def by_hand(w, X, y):
        z = -y * (X @ w)
        return np.logaddexp(0, z).sum() + w @ w, (-y * expit(z)) @ X + 2 * w

    X = sp.random_array((500_000, 100_000), density=1e-4, format="csr", rng=rng)
    return loss, by_hand, rng.normal(size=X.shape[1]), (X, rng.choice([-1.0, 1], X.shape[0]))


def zeros_count_too(rng):
    def loss(np, factors, X):
        U, V = factors
        return ((X - U @ V.T) ** 2).sum()

    def by_hand(factors, X):
        U, V = factors
        XV, A, B = X @ V, U.T @ U, V.T @ V
        return X.data @ X.data - 2 * np.vdot(XV, U) + np.vdot(A, B), (2 * (U @ B - XV), 2 * (V @ A - X.T @ U))

    X = sp.random_array((60_000, 20_000), density=1e-3, format="csr", rng=rng)
    return loss, by_hand, tuple(rng.random((size, 16)) / 9 for size in X.shape), (X,)


def embeddings(rng):
    def loss(np, factors, users, items, stars):
        U, V = factors
        return (((U[users] * V[items]).sum(1) - stars) ** 2).sum()

    def by_hand(factors, users, items, stars):
        U, V = factors
        e = np.einsum("ij,ij->i", U[users], V[items]) - stars
        E = sp.csr_array((2 * e, (users, items)), shape=(len(U), len(V)))
        return e @ e, (E @ V, E.T @ U)

    sizes, n = (60_000, 20_000), 1_000_000
    data = *[rng.integers(size, size=n) for size in sizes], rng.random(n)
    return loss, by_hand, tuple(rng.random((size, 16)) for size in sizes), data


def gaussian_process(rng):
    def loss(np, logs, X, y):
        distances = ((X[:, None] - X) ** 2).sum(-1)
        K = np.exp(logs[0] - distances * np.exp(logs[1])) + np.exp(logs[2]) * np.eye(len(X))
        L = np.linalg.cholesky(K)
        z = np.linalg.solve(L, y)
        return z @ z + 2 * np.log(np.diag(L)).sum()

    def by_hand(logs, X, y):
        scaled, noise = ((X[:, None] - X) ** 2).sum(-1) * np.exp(logs[1]), np.exp(logs[2])
        E, identity = np.exp(logs[0] - scaled), np.eye(len(X))
        factor = scipy.linalg.cho_factor(E + noise * identity)
        a = scipy.linalg.cho_solve(factor, y)
        W = scipy.linalg.cho_solve(factor, identity) - np.outer(a, a)
        slopes = np.vdot(W, E), -np.vdot(W, E * scaled), noise * np.trace(W)
        return y @ a + 2 * np.log(np.diag(factor[0])).sum(), np.array(slopes)

    return loss, by_hand, np.array([0.0, 0, -1]), (rng.normal(size=(1200, 3)), rng.normal(size=1200))


def wide_network(rng):
    def loss(np, layers, X, Y):
        return ((np.maximum(np.maximum(X @ layers[0], 0) @ layers[1], 0) @ layers[2] - Y) ** 2).mean()

    def by_hand(layers, X, Y):
        first = np.maximum(X @ layers[0], 0)
        second = np.maximum(first @ layers[1], 0)
        R = second @ layers[2] - Y
        by_out = 2 * R / R.size
        by_second = (by_out @ layers[2].T) * (second > 0)
        by_first = (by_second @ layers[1].T) * (first > 0)
        return (R**2).mean(), [X.T @ by_first, first.T @ by_second, second.T @ by_out]

    layers = [rng.normal(size=shape) / 20 for shape in ((784, 512), (512, 512), (512, 10))]
    return loss, by_hand, layers, (rng.normal(size=(2000, 784)), rng.normal(size=(2000, 10)))


def k_means(rng):
    def loss(np, C, X):
        return ((X[:, None] - C) ** 2).sum(-1).min(1).sum()

    def by_hand(C, X):
        nearest = ((C**2).sum(1) - 2 * X @ C.T).argmin(1)
        R = C[nearest] - X
        members = sp.csr_array((np.ones(len(X)), nearest, np.arange(len(X) + 1)), shape=(len(X), len(C)))
        return np.vdot(R, R), 2 * members.T @ R

    return loss, by_hand, rng.normal(size=(20, 16)), (rng.normal(size=(200_000, 16)),)


def mixture(rng):
    def loss(np, means, X):
        L = -0.5 * ((X[:, None] - means) ** 2).sum(-1)
        peak = L.max(1, keepdims=True)
        return (np.log(np.exp(L - peak).sum(1)) + peak[:, 0]).sum()

    def by_hand(means, X):
        L = X @ means.T - 0.5 * (means**2).sum(1)
        peak = L.max(1, keepdims=True)
        P = np.exp(L - peak)
        totals = P.sum(1, keepdims=True)
        P /= totals
        return (np.log(totals) + peak).sum() - 0.5 * np.vdot(X, X), P.T @ X - P.sum(0)[:, None] * means

    return loss, by_hand, rng.normal(size=(16, 8)), (rng.normal(size=(300_000, 8)),)


def recurrent(rng):
    def loss(np, W, X):
        state = X[0]
        for t in range(1, len(X)):
            state = np.tanh(state @ W + X[t])
        return (state**2).sum()

    def by_hand(W, X):
        states = [X[0]]
        for step in X[1:]:
            states.append(np.tanh(states[-1] @ W + step))
        adjoint, total = 2 * states[-1], np.zeros_like(W)
        for t in reversed(range(1, len(X))):
            adjoint = adjoint * (1 - states[t] ** 2)
            total += states[t - 1].T @ adjoint
            adjoint = adjoint @ W.T
        return (states[-1] ** 2).sum(), total

    return loss, by_hand, rng.normal(size=(64, 64)) / 8, (rng.normal(size=(200, 256, 64)),)


def rosenbrock(rng):
    def loss(np, x):
        return (100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2).sum()

    return loss, lambda x: (scipy.optimize.rosen(x), scipy.optimize.rosen_der(x)), rng.random(4_000_000), ()


MODELS = [
    least_squares, sparse_logistic, zeros_count_too, embeddings, gaussian_process, wide_network, k_means,
    mixture, recurrent, rosenbrock,
]  # fmt: skip
