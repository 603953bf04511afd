import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.sparse import csgraph


def graph(n, degree):
    return sparse.random_array((n, n), density=degree / n, format="csr", random_state=0)


def test_page_rank_solves_its_linear_system(lib):
    links = graph(80, 12).toarray()
    G, jumps = links / links.sum(axis=0), np.arange(80.0)[:, None] / 3160
    ranks = lib.pageRank(sparse.csr_array(G), p=np.full((80, 1), 1 / 80), e=jumps, alpha=0.7, max_iter=100)
    assert_allclose(ranks, np.linalg.solve(np.eye(80) - 0.7 * G, 0.3 * jumps))


def test_page_rank_defaults_to_ones(lib):
    G, p = np.array([[0, 0.5, 1], [0.5, 0, 0], [0.5, 0.5, 0]]), np.array([[0.2], [0.3], [0.5]])
    assert_allclose(lib.pageRank(G, p, max_iter=1), 0.85 * G @ p + 0.15)
    u = np.array([[1.0, 0, 2]])
    assert_allclose(lib.pageRank(G, p, u=u, max_iter=1), 0.85 * G @ p + 0.15 * 1.2)


@pytest.mark.parametrize("degree", [0, 0.4, 1])
def test_components(lib, degree):
    G = -graph(400, degree)
    _, labels = csgraph.connected_components(G, directed=False)
    highest = [np.flatnonzero(labels == label).max() + 1 for label in labels]
    assert_array_equal(lib.components(G, verbose=False).ravel(), highest)


def test_components_crosses_a_long_chain_in_few_iterations(lib):
    order = np.random.default_rng(0).permutation(5000)
    chain = sparse.csr_array((np.ones(4999), (order[:-1], order[1:])), shape=(5000, 5000))
    assert set(lib.components(chain, maxi=40, verbose=False).ravel()) == {5000}


@pytest.mark.parametrize("spread", [0, 30])
def test_shortest_path(lib, spread):
    G = graph(300, 3)
    G.data *= 10.0 ** (spread * np.random.default_rng(0).integers(0, 2, G.nnz))
    expected = csgraph.dijkstra(sparse.csr_array(G.toarray()), indices=6)  # SciPy 1.13 needs 32-bit indices
    assert 100 < np.isfinite(expected).sum() < 300
    assert_allclose(lib.shortestPath(G, sourceNode=7).ravel(), expected, rtol=1e-14)


def test_shortest_path_stops_at_maxi_edges(lib):
    lengths = lib.shortestPath(np.eye(4, k=1), maxi=2, sourceNode=1)
    assert lengths.ravel().tolist() == [0, 1, 2, np.inf]


@pytest.mark.parametrize("degree", [0, 0.6, 3])
def test_components_of_a_graph_that_is_contracted_first(lib, degree):
    n = 60_000
    ends = np.random.default_rng(0).integers(n, size=(2, int(degree * n)))
    G = sparse.csr_array((np.ones(ends.shape[1]), tuple(ends)), shape=(n, n))
    _, labels = csgraph.connected_components(G, directed=False)
    highest = np.zeros(n)
    highest[labels] = np.arange(1, n + 1)
    assert_array_equal(lib.components(G, verbose=False).ravel(), highest[labels])


@pytest.mark.parametrize("length", [0.1, None], ids=["equal", "varied"])
def test_shortest_paths_of_a_large_graph_are_dijkstras(lib, length):
    n, rng = 40_000, np.random.default_rng(0)
    G = sparse.csr_array((rng.random(5 * n), tuple(rng.integers(n, size=(2, 5 * n), dtype=np.int32))), (n, n))
    G.data[:] = length or G.data
    assert_array_equal(lib.shortestPath(G, sourceNode=9).ravel(), csgraph.dijkstra(G, indices=8))


@pytest.mark.parametrize("stored", [np.array, sparse.csr_array])
def test_counting_iterations_changes_no_answer(lib, stored):
    G = stored(graph(60, 1.5).toarray())
    assert_array_equal(lib.components(G, maxi=60, verbose=False), lib.components(G, verbose=False))
    for source in (1, 2, 3):
        assert_array_equal(lib.shortestPath(G, 61, sourceNode=source), lib.shortestPath(G, sourceNode=source))
