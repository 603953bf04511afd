"""Clustering, mixtures and factorisations. ALS has no peer in scikit-learn or SciPy."""

import numpy as np
from scipy import sparse, special
from sklearn import cluster, decomposition, metrics, mixture
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import matfuse as mf
import matfuse.sklearn as ours
from fits import Race


def groups(rows, columns, count):
    """Gaussian groups of unequal sizes and shapes, which overlap."""
    rng = np.random.default_rng(0)
    member = rng.choice(count, rows, p=rng.dirichlet(np.full(count, 5)))
    X = rng.standard_normal((rows, columns))
    for j in range(count):
        shape = np.eye(columns) + rng.normal(0, columns**-0.5, (columns, columns))
        X[member == j] = X[member == j] @ shape + rng.normal(0, 1, columns)
    return X


def correlated(rows, columns):
    """The variances of the principal components fall as 1, 1/2, 1/3, ..."""
    rng = np.random.default_rng(0)
    axes = np.linalg.qr(rng.standard_normal((columns, columns)))[0]
    return rng.standard_normal((rows, columns)) @ (axes / np.sqrt(np.arange(1, columns + 1))[:, None]) + 1


def parts(rows, columns=100):
    """Noisy sums of 15 non-negative parts."""
    rng = np.random.default_rng(0)
    return rng.gamma(0.5, 1, (rows, 15)) @ rng.gamma(0.5, 1, (15, columns)) + rng.random((rows, columns))


def documents(rows, words=5000, length=60):
    """Counts of words, with two of 15 topics in each document."""
    rng = np.random.default_rng(0)
    topic = np.take_along_axis(rng.integers(15, size=(rows, 2)), rng.integers(2, size=(rows, length)), axis=1)
    rank = (words ** rng.random((rows, length))).astype(int) - 1  # by Zipf's law
    word = np.array([rng.permutation(words) for _ in range(15)])[topic, rank]
    cells = (np.repeat(np.arange(rows, dtype=np.int32), length), word.ravel().astype(np.int32))
    return sparse.csr_array((np.ones(rows * length), cells), shape=(rows, words))


def inertia(centres, X):
    return (metrics.pairwise_distances_argmin_min(X, centres)[1] ** 2).sum()


def unexplained(scores, X):
    return X.var(axis=0).sum() - scores.var(axis=0).sum()


def squared_error(factors, X):
    W, H = factors
    return (X * X).sum() - 2 * (W * (X @ H.T)).sum() + (W.T @ W * (H @ H.T)).sum()


def divergence(factors, X):
    (W, H), cells = factors, X.tocoo()
    fitted = sum(W[cells.row, j] * H[j, cells.col] for j in range(len(H)))
    return special.rel_entr(cells.data, fitted + 1e-12).sum() - X.sum() + W.sum(axis=0) @ H.sum(axis=1)


def factors_of(model, X):
    return model.fit_transform(X), model.components_


def updates(beta, iterations):
    model = decomposition.NMF(10, init="random", solver="mu", beta_loss=beta, max_iter=iterations, tol=0)
    return model.set_params(random_state=0)


def with_models(data, model):
    """Adds scikit-learn's model of the first rows, and ours with the same fitted attributes."""

    def make(rows):
        X = data(rows)
        theirs = model.fit(X[:5000])
        twin = getattr(ours, type(model).__name__)()
        vars(twin).update(vars(theirs))
        return X, theirs, twin

    return make


def method_race(name, method, about, rows, data):
    def error(result, X, theirs, _):
        return np.abs(result[:1000] - getattr(theirs, method)(X[:1000])).max()

    return Race(f"{name}.{method}", about, rows, data, lambda X, _, twin: getattr(twin, method)(X),
                lambda X, theirs, _: getattr(theirs, method)(X), error, unit=1)  # fmt: skip


def wrong_labels(labels, X, theirs, _, first=0):
    return np.mean(labels.ravel()[:10_000] - first != theirs.predict(X[:10_000]))


def wrong_cells(found, expected):
    return np.abs(found[:1000] - expected).max()


def scores_of(rows):
    _, theirs, twin = PRINCIPAL(5000)
    return np.random.default_rng(1).standard_normal((rows, 10)), theirs, twin


CENTRES = with_models(lambda rows: groups(rows, 20, 20), cluster.KMeans(100, random_state=0))
MIXTURE = with_models(lambda rows: groups(rows, 20, 8), mixture.GaussianMixture(8, random_state=0))
PRINCIPAL = with_models(lambda rows: correlated(rows, 100), decomposition.PCA(10))
FACTORS = with_models(parts, decomposition.NMF(10, random_state=0))
SEEDS = 0.01  # the allowance where the result depends on the start: scikit-learn's own seeds differ by more

RACES = [
    Race("KMeans", "50 columns, 20 clusters", 800_000, lambda rows: (groups(rows, 50, 20),),
         lambda X: ours.KMeans(20, random_state=0).fit(X).cluster_centers_,
         lambda X: cluster.KMeans(20, random_state=0).fit(X).cluster_centers_, inertia, allowance=SEEDS),
    Race("kmeans", "20 columns, 10 clusters, best of 10 runs", 300_000, lambda rows: (groups(rows, 20, 10),),
         lambda X: mf.lib.kmeans(X, seed=1)[0],
         lambda X: cluster.KMeans(10, n_init=10, random_state=0).fit(X).cluster_centers_, inertia,
         allowance=SEEDS),
    Race("kmeansPredict", "20 columns, 100 centres", 12_000_000, CENTRES,
         lambda X, theirs, _: mf.lib.kmeansPredict(X, theirs.cluster_centers_),
         lambda X, theirs, _: theirs.predict(X), lambda *given: wrong_labels(*given, first=1), wrong_labels),
    method_race("KMeans", "predict", "20 columns, 100 centres", 12_000_000, CENTRES),
    method_race("KMeans", "transform", "20 columns, 100 centres", 2_000_000, CENTRES),
    Race("GaussianMixture", "20 columns, 8 full covariances", 200_000, lambda rows: (groups(rows, 20, 8),),
         lambda X: ours.GaussianMixture(8, random_state=0).fit(X),
         lambda X: mixture.GaussianMixture(8, random_state=0).fit(X),
         lambda model, X: -model.score(X), allowance=SEEDS),
    Race("gmm", "20 columns, 8 full covariances, 20 iterations", 70_000, lambda rows: (groups(rows, 20, 8),),
         lambda X: mf.lib.gmm(X, 8, iter=20, tol=0, seed=1)[3],
         lambda X: mixture.GaussianMixture(8, max_iter=20, tol=0, random_state=0).fit(X),
         lambda bic, X: bic, lambda model, X: model.bic(X), allowance=SEEDS),
    Race("gmmPredict", "20 columns, 8 full covariances", 1_500_000, MIXTURE,
         lambda X, m, _: mf.lib.gmmPredict(X, m.weights_, m.means_, np.vstack(m.precisions_cholesky_))[1],
         lambda X, m, _: m.predict_proba(X),
         lambda found, X, m, _: wrong_cells(found, m.predict_proba(X[:1000])), unit=1),
    method_race("GaussianMixture", "predict_proba", "20 columns, 8 full covariances", 1_500_000, MIXTURE),
    Race("PCA", "10 components of 500 columns", 400_000, lambda rows: (correlated(rows, 500),),
         lambda X: ours.PCA(10).fit_transform(X), lambda X: decomposition.PCA(10).fit_transform(X),
         unexplained),
    Race("pca", "10 components of 200 columns, scaled", 600_000, lambda rows: (correlated(rows, 200),),
         lambda X: mf.lib.pca(X, K=10)[0],
         lambda X: make_pipeline(StandardScaler(), decomposition.PCA(10)).fit_transform(X),
         lambda scores, X: -scores.var(axis=0, ddof=1).sum(), lambda scores, X: -scores.var(axis=0).sum()),
    Race("pcaTransform", "100 columns to 10", 2_000_000, PRINCIPAL,
         lambda X, m, _: mf.lib.pcaTransform(X, m.components_.T, m.mean_[None]),
         lambda X, m, _: m.transform(X), lambda found, X, m, _: wrong_cells(found, m.transform(X[:1000])),
         unit=1),
    method_race("PCA", "transform", "100 columns to 10", 2_000_000, PRINCIPAL),
    Race("pcaInverse", "10 columns to 100", 2_000_000, scores_of,
         lambda Y, m, _: mf.lib.pcaInverse(Y, m.components_.T, m.mean_[None]),
         lambda Y, m, _: m.inverse_transform(Y),
         lambda found, Y, m, _: wrong_cells(found, m.inverse_transform(Y[:1000])), unit=1),
    Race("NMF", "100 dense columns, 10 components", 100_000, lambda rows: (parts(rows),),
         lambda X: factors_of(ours.NMF(10, random_state=0), X),
         lambda X: factors_of(decomposition.NMF(10, random_state=0), X), squared_error, allowance=SEEDS),
    Race("NMF.transform", "100 dense columns, 10 components", 400_000, FACTORS,
         lambda X, _, twin: twin.transform(X), lambda X, theirs, _: theirs.transform(X),
         lambda W, X, theirs, _: squared_error((W, theirs.components_), X)),
    Race("gnmf", "100 dense columns, 10 factors, 100 updates", 100_000, lambda rows: (parts(rows),),
         lambda X: mf.lib.gnmf(X, 10, maxi=100, seed=1), lambda X: factors_of(updates(2, 100), X),
         squared_error, allowance=SEEDS),
    Race("pnmf", "counts of 5,000 words, 10 factors, 20 updates", 25_000, lambda rows: (documents(rows),),
         lambda X: mf.lib.pnmf(X, 10, maxi=20, verbose=False, seed=1),
         lambda X: factors_of(updates(1, 20), X), divergence, allowance=SEEDS),
]  # fmt: skip
