"""A Kronecker product is worked with through its factors, and formed only where it is the result."""

import numpy as np
import pytest
import scipy.sparse as sp
from clusters import inline_cluster
from traced_examples import largest_dense, same_as_numpy, under_jit

from matfuse.ops.library.linalg.kronecker import KRONECKER
from matfuse.values import as_dense, as_sparse

RANDOM = np.random.default_rng(3)
INPUTS = {
    "A": RANDOM.normal(size=(20, 20)) / 9 + np.eye(20),
    "B": RANDOM.normal(size=(31, 31)) / 9 - np.eye(31),
    "P": RANDOM.normal(size=(50, 20)),
    "Q": RANDOM.normal(size=(7, 31)),
    "x": RANDOM.normal(size=620),
    "X": RANDOM.normal(size=(620, 3)),
    "Y": RANDOM.normal(size=(4, 350)),
    "S": sp.random_array((62, 62), density=0.05, rng=RANDOM).tocsr(),
    "N": RANDOM.integers(-9, 9, (20, 20)),
    "s": 1.5,
}
NEVER_FORMED = [
    "np.kron(A, B) @ x",
    "x @ np.kron(A, B)",
    "x @ np.kron(A, B) @ x",
    "np.kron(P, Q) @ X",
    "np.kron(Q, P) @ X",
    "Y @ np.kron(P, Q)",
    "Y @ np.kron(Q, P)",
    "np.kron(P, Q).T @ Y.T",
    "X.T @ np.kron(P, Q).T",
    "(s * np.kron(A, B)) @ x",
    "(-np.kron(A, B) / s).T @ X",
    "(np.kron(A, B) + 2 * np.kron(B, A)) @ x",
    "x @ (np.kron(A, B) - np.kron(B, A).T)",
    "np.kron(np.kron(A[:4, :4], A[:5, :5]), B) @ X",
    "np.kron(S, A[:10, :10]) @ X",
    "x @ np.kron(A[:10, :10], S)",
    "np.kron(P, Q) @ (s * np.kron(A, B)) @ x",
    "(np.kron(P, Q).T @ np.kron(P, Q)).sum(1)",
    "(np.kron(P, Q) @ np.kron(P, Q).T).sum(1)",
    "np.kron(N, N) @ np.arange(400)",
    "np.linalg.inv(np.kron(A, B)) @ x",
    "np.linalg.solve(np.kron(A, B), x)",
    "np.linalg.solve(s * np.kron(A, B).T, X)",
    "np.linalg.det(np.kron(A, B))",
    "np.linalg.det(np.kron(A * 1e9, B / 1e9))",
    "np.stack(np.linalg.slogdet(np.kron(B, B[:11, :11])))",
    "np.trace(np.kron(A, B))",
    "np.diag(np.kron(A, B))",
    "np.kron(P, Q).sum() + np.kron(P, Q).mean(0)",
    "np.kron(P, Q).sum(1)",
    "np.linalg.norm(np.kron(P, Q))",
    "np.kron(x, x).sum()",
]


@pytest.mark.parametrize("text", NEVER_FORMED)
def test_the_product_is_not_formed(text):
    recorder = same_as_numpy(f"R = {text}", INPUTS)
    assert largest_dense(recorder) < 10_000
    assert not [node for node in recorder.nodes if node.op is KRONECKER and node.facts.cells > 10_000]


def test_singles_stay_singles():
    singles = {name: INPUTS[name].astype(np.float32) for name in "ABx"}
    assert "kronecker_applied" in same_as_numpy("R = (2 * np.kron(A, B)) @ x", singles, 1e-5).rules


@pytest.mark.parametrize(
    "text",
    [
        "np.kron(x[:9], Q)",
        "np.kron(P, x[:9])",
        "np.kron(N > 0, N < 3)",
        "np.kron(N, Q)",
        "np.kron(S, Q)",
        "np.kron(P * 1j, Q) @ x",
        "np.kron(P[:0], Q) @ x",
        "np.trace(np.kron(Q, Q.T))",
        "np.kron(Q, Q.T) @ np.kron(Q, Q.T)",
        "np.kron(x[:9], x[:5]) @ x[:45]",
        "np.diag(np.kron(x[:9], x[:5]))",
    ],
)
def test_other_uses_mean_what_they_do_in_numpy(text):
    same_as_numpy(f"R = {text}", INPUTS)


@pytest.mark.parametrize("text", ["np.linalg.inv(K)", "np.linalg.solve(K, x)"])
def test_a_singular_factor_is_an_error(text):
    singular = INPUTS["B"].copy()
    singular[3] = singular[5] + singular[7]
    with pytest.raises(np.linalg.LinAlgError, match=f"`{text[10:].partition('(')[0]}` was given a singular"):
        under_jit(f"K = np.kron(A, B); R = {text}", {"A": INPUTS["A"], "B": singular, "x": INPUTS["x"]})


@pytest.mark.parametrize("left", [(1, 1), (9, 1), (2, 3), (1, 12)])
@pytest.mark.parametrize("right", [(1, 1), (9, 1), (3, 2), (2, 12)])
def test_the_operator_in_every_storage(left, right):
    A, B = (RANDOM.normal(size=shape) * (RANDOM.random(shape) < 0.6) for shape in (left, right))
    for a, b in (A, B), (as_sparse(A), B), (A, as_sparse(B)), (as_sparse(A), as_sparse(B)):
        product = KRONECKER.reference(a, b)
        np.testing.assert_array_equal(as_dense(product), np.kron(A, B))
        assert isinstance(product, np.ndarray) or (np.diff(product.positions()) > 0).all()


@pytest.mark.parametrize("text", ["np.exp(np.kron(Q, P[:9]))", "np.kron(S, Q[:2, :3])", "np.kron(A, B) @ x"])
def test_on_partitions(text):
    with inline_cluster():
        same_as_numpy(f"R = {text}", INPUTS, mode="dask")
