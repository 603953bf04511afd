"""Density-based clusters and graph searches. The loss is the share of the answer that is wrong."""

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph
from sklearn import cluster, datasets

import matfuse as mf
import matfuse.sklearn as ours
from fits import Race


def blobs(columns, eps_at_10_000):
    """With the eps that keeps the neighbours of a point about as many at every size."""

    def data(rows):
        X = datasets.make_blobs(rows, columns, centers=10, random_state=0)[0]
        return X, eps_at_10_000 * (10_000 / rows) ** (1 / columns)

    return data


def their_clusters(X, eps):
    return cluster.DBSCAN(eps, n_jobs=-1).fit(X)


def unlike_partition(labels, truth):
    pairs = np.unique(np.column_stack([labels, truth]), axis=0)
    return 1 - min(len(np.unique(labels)), len(np.unique(truth))) / len(pairs)


def unlike_cores(result, X, eps):
    truth = their_clusters(X, eps)
    cores = truth.core_sample_indices_
    return unlike_partition(result[0].ravel()[cores], truth.labels_[cores])


def estimator_race(name, columns, rows, eps):
    return Race(
        name,
        f"{columns} dimensions",
        rows,
        blobs(columns, eps),
        lambda X, eps: ours.DBSCAN(eps).fit(X),
        their_clusters,
        lambda model, X, eps: np.mean(model.labels_ != their_clusters(X, eps).labels_),
        lambda *_: 0,
    )


def random_graph(rows):
    rng = np.random.default_rng(0)
    ends = rng.integers(rows, size=(2, 5 * rows), dtype=np.int32)
    return (sparse.csr_array((rng.random(5 * rows) + 0.01, tuple(ends)), shape=(rows, rows)),)


def lattice(rows):
    side = sparse.diags_array([np.ones(int(rows**0.5) - 1)] * 2, offsets=[1, -1])
    G = sparse.csr_array(sparse.kronsum(side, side))
    G.data = np.random.default_rng(0).random(G.nnz) + 0.01
    return (G,)


def their_components(G):
    return csgraph.connected_components(G, directed=False)[1]


def their_paths(G):
    return csgraph.dijkstra(G, indices=0)


def path_race(name, about, rows, graph):
    return Race(
        name,
        about,
        rows,
        graph,
        lambda G: mf.lib.shortestPath(G, sourceNode=1),
        their_paths,
        lambda lengths, G: np.mean(lengths.ravel() != their_paths(G)),
        lambda *_: 0,
    )


def components_race(name, about, rows, graph):
    return Race(
        name,
        about,
        rows,
        graph,
        lambda G: mf.lib.components(G, verbose=False),
        their_components,
        lambda labels, G: unlike_partition(labels.ravel(), their_components(G)),
        lambda *_: 0,
    )


RACES = [
    Race(
        "dbscan",
        "3 dimensions",
        300_000,
        blobs(3, 0.45),
        mf.lib.dbscan,
        their_clusters,
        unlike_cores,
        lambda *_: 0,
    ),
    estimator_race("DBSCAN", 2, 400_000, 0.2),
    estimator_race("DBSCAN (wide)", 30, 40_000, 5.5),
    components_race("components", "5 random edges a vertex", 4_000_000, random_graph),
    components_race("components (lattice)", "a square lattice", 16_000_000, lattice),
    path_race("shortestPath", "5 random edges a vertex", 3_000_000, random_graph),
    path_race("shortestPath (lattice)", "a square lattice", 9_000_000, lattice),
]
