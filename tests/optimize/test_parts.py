"""Only the part of a result that is read is computed."""

import itertools
import subprocess
import sys

import numpy as np
import pytest
import scipy.sparse as sp
from clusters import inline_cluster
from optimising import same_at_both_levels
from traced_examples import largest_dense, same_as_numpy, under_jit

import matfuse as mf
from matfuse.ops.core.view import Slice
from matfuse.values import as_dense, as_sparse

RANDOM = np.random.default_rng(4)
INPUTS = {
    "U": RANDOM.normal(size=(400, 5)),
    "V": RANDOM.normal(size=(300, 5)),
    "u": RANDOM.normal(size=400),
    "v": RANDOM.normal(size=300),
    "A": RANDOM.normal(size=(300, 300)) / 40 + np.eye(300),
    "T": RANDOM.normal(size=(300, 20, 20)),
    "S": sp.random_array((400, 300), density=0.02, rng=RANDOM).tocsr(),
    "rows": RANDOM.integers(-400, 400, 9),
    "cols": RANDOM.integers(-300, 300, 9),
    "picks": RANDOM.integers(0, 300, (400, 2)),
}
PARTS = [
    "(U @ V.T)[rows]",
    "(U @ V.T)[:, cols]",
    "(U @ V.T)[np.ix_(rows, cols)]",
    "(U @ V.T)[rows, cols]",
    "(U @ V.T)[rows[:, None], cols]",
    "(U @ V.T)[rows.reshape(3, 3), cols.reshape(3, 3)]",
    "(U @ V.T)[rows, 7]",
    "(U @ V.T)[10:200][rows % 100, cols]",
    "(U @ V.T).T[cols, rows]",
    "(U @ V.T).T[cols]",
    "np.exp(U @ V.T + u[:, None] - v + 1)[rows, cols]",
    "np.exp(U @ V.T + u[:, None] - v)[rows]",
    "np.exp(U @ V.T + u[:, None] - v)[:, cols]",
    "((U @ V.T > 0) * (S + 1))[rows, cols]",
    "np.exp(U @ V.T).sum(1)[rows]",
    "np.cumsum(U @ V.T, 1)[rows]",
    "np.take_along_axis(np.tanh(U @ V.T + v), picks, 1)",
    "np.take_along_axis((U @ V.T).T, picks.T, 0)",
    "(S @ A)[rows, cols]",
    "(S @ A)[rows]",
    "np.exp(T).sum(2)[cols]",
    "np.linalg.inv(A)[:, 3]",
    "np.linalg.inv(A)[9:2:-3]",
    "np.linalg.inv(A)[4:9, 100:200]",
    "np.linalg.inv(A)[4, 7]",
    "np.linalg.inv(A)[cols]",
    "np.linalg.inv(A)[:, cols]",
    "np.linalg.inv(A)[cols, cols[::-1]]",
    "np.linalg.inv(A)[np.ix_(cols, cols[:3])]",
    "(2 * np.linalg.inv(A)).T[cols]",
    "np.broadcast_to(np.exp(v), (400, 300))[3:9, ::-7]",
    "np.full_like(A, v.sum())[3:9, 2] + 1",
]


@pytest.mark.parametrize("text", PARTS)
def test_the_whole_is_not_formed(text):
    assert largest_dense(same_as_numpy(f"R = {text}", INPUTS)) <= 4000


@pytest.mark.parametrize(
    "key", ["3:9, 3:9", "40:0:-1, 40:0:-1", "3:9, 5:20", "5, 5", "5, 6", "cols, cols[::-1]"]
)
def test_a_part_of_a_diagonal_matrix(key):
    v = INPUTS["v"].copy()
    v[5] = np.nan
    recorder = same_as_numpy(f"R = np.diag(np.exp(v))[{key}]", INPUTS | {"v": v})
    assert not [node for node in recorder.nodes if node.shape == (300, 300)]


@pytest.mark.parametrize("dtype", [np.float32, np.int32, np.complex128])
def test_cells_of_a_product_keep_their_dtype(dtype):
    inputs = INPUTS | {name: (9 * INPUTS[name]).astype(dtype) for name in "UV"}
    assert "cells_inwards" in same_as_numpy("R = (U @ V.T)[rows, cols]", inputs, 1e-5).rules


@pytest.mark.parametrize("text", [text for text in PARTS if "cols" in text])
def test_a_bad_index_is_the_same_error(text):
    inputs = INPUTS | {"cols": np.array([0, 1, 300, 3, 4, 5, 6, 7, 8])}
    with pytest.raises(IndexError, match="index 300 is out of bounds for an axis of size 300"):
        under_jit(f"R = {text}", inputs)


@pytest.mark.parametrize("whole", ["np.linalg.inv(A)", "np.diag(A[0])", "np.broadcast_to(A[0], A.shape)"])
@pytest.mark.parametrize("key", ["k", "k, k", "3, k"])
def test_a_single_index_is_checked_too(whole, key):
    with pytest.raises(IndexError, match="index 300 is out of bounds"):
        under_jit(f"R = {whole}[{key}]", {"A": INPUTS["A"], "k": 300})


def test_indices_that_no_cell_of_the_result_uses_are_still_checked():
    with pytest.raises(IndexError, match="index 300 is out of bounds"):
        under_jit("R = A[bad][np.array([0])]", {"A": INPUTS["A"], "bad": np.arange(301)})


def test_a_column_of_a_singular_inverse_is_the_error_of_inv():
    A = INPUTS["A"].copy()
    A[7] = A[8] - A[9]
    with pytest.raises(np.linalg.LinAlgError, match="`inv` was given a singular matrix"):
        under_jit("R = np.linalg.inv(A)[:, 3]", {"A": A})


@pytest.mark.parametrize("text", ["np.exp(U @ V.T + v)[rows, cols]", "np.linalg.inv(A)[:, cols]"])
def test_on_partitions(text):
    with inline_cluster():
        assert largest_dense(same_as_numpy(f"R = {text}", INPUTS, mode="dask")) <= 4000


@pytest.mark.parametrize(("loop", "mode"), [("for", "hybrid"), ("parfor", "hybrid"), ("for", "dask")])
def test_factors_are_hoisted_out_of_a_loop(loop, mode):
    text = f"C = matrix(0, 300, 3); {loop} (i in 1:3) {{ P = inv(A); C[, i] = P[, i] * i }}; R = sum(C)"
    with inline_cluster():
        recorder = same_at_both_levels(text, {"A": INPUTS["A"]}, mode=mode)
    assert "FACTORISE" in [node.op.name for node in recorder.hoisted]


def test_factors_appear_in_explanations():
    with mf.configure(level=3):
        assert "300 x 300 factorisation" in mf.jit(lambda A: np.linalg.inv(A)[:, 3]).explain(INPUTS["A"])


def test_a_sparse_matrix_is_sliced_with_any_steps():
    X = RANDOM.normal(size=(90, 80)) * (RANDOM.random((90, 80)) < 0.1)
    keys = [np.s_[:], np.s_[::-1], np.s_[3:70], np.s_[5::2], np.s_[70:2:-3], np.s_[4:5:99], np.s_[4:4:-2]]
    for key in itertools.product(keys, keys):
        runs = [range(size)[part] for size, part in zip(X.shape, key)]
        window = [number for run in runs for number in (run.start, len(run))]
        part = Slice((runs[0].step, runs[1].step)).reference(as_sparse(X), *window)
        np.testing.assert_array_equal(as_dense(part), X[key])
        assert isinstance(part, np.ndarray) or (np.diff(part.positions()) > 0).all()


def test_that_needs_no_scipy():
    code = (
        "import sys, numpy as np; from matfuse.ops.core.view import Slice;"
        "from matfuse.values import as_sparse;"
        "print(Slice((2, -2)).reference(as_sparse(np.eye(99)), 0, 50, 98, 50).nnz, 'scipy' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).split() == ["50", "False"]
