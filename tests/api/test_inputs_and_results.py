import subprocess
import sys

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import scipy.sparse as sp

import matfuse as mf


def arrays_in(value):
    return [value.data, value.indices, value.indptr] if sp.issparse(value) else [value]


@pytest.mark.parametrize("layout", [np.ascontiguousarray, np.asfortranarray, sp.csr_array, sp.csc_array])
def test_usual_layouts_are_used_in_place(layout, rng, peak_bytes):
    X, w = layout(rng.random((1000, 500)) + 1), np.ones(500)
    f = mf.jit(lambda X, w: X @ w)
    assert peak_bytes(lambda: f(X, w)) < 1000 * 500


@pytest.mark.parametrize("dtype", [bool, np.uint8, np.int16, np.uint64, np.float16, np.longdouble, ">f4"])
def test_any_real_type_is_widened(dtype):
    result = mf.jit(lambda X: X * 200 + 100)(np.ones((2, 2), dtype))
    assert result.tolist() == [[300, 300]] * 2
    assert result.dtype == (np.float64 if np.dtype(dtype).kind == "f" else np.int64)


def test_unaligned_arrays_tables_and_sparse_vectors_are_accepted(level):
    unaligned = np.zeros(8 * 6 + 1, np.uint8)[1:].view(np.float64).reshape(3, 2)
    unaligned[:] = [[1, 0], [2, 1], [3, 1]]
    table = pd.DataFrame({"a": [1, 2, 3], "b": [False, True, True]})
    for X in (unaligned, table, pa.table(table), table.to_numpy(float).view(np.matrix)):
        assert mf.jit(lambda X: (X * X).sum(0))(X).tolist() == [14, 2]
    assert (mf.matrix(table["a"]) @ sp.coo_array(np.array([1.0, 0, 2]))).compute() == 7


@pytest.mark.parametrize("storage", [np.array, sp.csr_array, lambda X: mf.matrix(sp.csr_array(X), copy=True)])
def test_results_have_memory_of_their_own(storage, level, rng):
    X = storage(rng.random((60, 40)) * (rng.random((60, 40)) < 0.1))
    f = mf.jit(
        lambda X: (
            X,
            X,
            X[:50],
            X.T.T,
            X * 1,
            X * 2,
            X * 2,
            X != 0,
            X.T,
            X.reshape(40, 60),
            np.ones(2),
            np.ones_like(X),
        )
    )
    first = f(X)
    expected = [result.copy() for result in first]
    for position, result in enumerate(first):
        assert (result != expected[position]).sum() == 0
        for array in arrays_in(result):
            array[...] = 0
    assert all((again != before).sum() == 0 for again, before in zip(f(X), expected))


def test_a_result_is_not_overwritten_by_later_calls(level):
    f = mf.jit(lambda X, a: np.exp(X * 0) * a)
    results = [f(np.ones((600, 600)), float(a)) for a in range(4)]
    assert [result.mean() for result in results] == [0, 1, 2, 3]


def test_an_untidy_sparse_input_is_not_tidied():
    X = sp.csr_array(([1.0, 0, 2, 3], [2, 1, 0, 2], [0, 4]), shape=(1, 3))
    assert mf.jit(lambda X: X**2)(X).toarray().tolist() == [[4, 0, 16]]
    assert (X.data.tolist(), X.indices.tolist()) == ([1, 0, 2, 3], [2, 1, 0, 2])


@pytest.mark.parametrize("storage", [np.array, lambda X: np.array(X, np.float32), sp.csr_array, sp.csc_array])
def test_borrowed_data_is_read_afresh_and_owned_data_is_not(storage, level):
    X = storage(np.eye(40))
    f = mf.jit(lambda X: (X.T @ np.arange(40.0)).sum() + np.count_nonzero(X))
    borrowed, owned = mf.matrix(X), mf.matrix(X, copy=True)
    lazy = borrowed.sum()
    assert (f(X), f(borrowed), f(owned), lazy.compute()) == (820, 820, 820, 40)
    X[39, 39] = 0
    assert (f(X), f(borrowed), f(owned), lazy.compute()) == (780, 780, 820, 39)


@pytest.mark.filterwarnings("ignore::scipy.sparse.SparseEfficiencyWarning")
@pytest.mark.parametrize("storage", [sp.csr_array, sp.csc_array, sp.lil_array])
def test_a_borrowed_sparse_array_may_gain_cells(storage):
    X = storage(np.eye(3))
    total = mf.matrix(X).sum(axis=0)
    X[0, 2] = 5
    assert total.tolist() == [1, 1, 6]


@pytest.mark.parametrize("density", [0, 0.01, 1])
@pytest.mark.parametrize("t", [0.0, -1.0, 2.0])
def test_the_type_of_a_result_does_not_depend_on_the_data(density, t, level, rng):
    X, D = sp.random_array((50, 50), density=density, random_state=rng), np.zeros((50, 50))
    sparse = mf.jit(
        lambda X, D, t: (X * D, X / D, X * t, t < X, X + X, np.sqrt(X), X.T, X[:2], X @ X, D.tocsr())
    )
    dense = mf.jit(
        lambda X, D, t: (X + t, X + D, X == 0, np.exp(X), X @ D, X.sum(0), X[0], D * t, X.toarray())
    )
    assert {type(result) for result in sparse(X, D, t)} == {sp.csr_array}
    assert {type(result) for result in dense(X, D, t)} == {np.ndarray}
    np.testing.assert_array_equal(sparse(X, D, t)[3].toarray(), X.toarray() > t)


@pytest.mark.parametrize("density", [0.01, 1])
def test_nor_does_that_of_an_einsum(density, rng):
    X, D = sp.random_array((50, 50), density=density, random_state=rng), np.ones((50, 50))
    sparse, dense = ["ij,kj", "ij,ij->ij", "ij,ij,jk->ik"], ["ij,kl->ik", "ij,jk->i"]
    kinds = [type(mf.jit(np.einsum)(text, *[X] * (text.count(",") + 1))) for text in sparse + dense]
    assert kinds == [sp.csr_array] * 3 + [np.ndarray] * 2
    assert [type(mf.jit(np.einsum)(text, X, D)) for text in sparse[:2]] == [np.ndarray, sp.csr_array]


def test_settings_are_restored_and_checked():
    before = repr(mf.configure())
    with mf.configure(threads=1, memory="1.5GB"):
        assert "threads=1, memory=1500000000" in repr(mf.configure())
    for name, value in {
        "level": 1,
        "threads": 0,
        "memory": "plenty",
        "block_size": -1,
        "mode": "gpu",
    }.items():
        with pytest.raises(mf.ArgumentError, match=name):
            mf.configure(**{name: value})
    with pytest.raises(mf.ArgumentError, match="memory"):
        mf.configure(memory=float("inf"))
    assert repr(mf.configure()) == before


def test_importing_costs_nothing_and_small_dense_work_needs_neither_scipy_nor_llvm():
    code = """if True:
        import sys, matfuse as mf
        assert "numpy" not in sys.modules
        assert mf.matrix([1.0, 2]).sum().compute() == 3
        assert not {"scipy", "llvmlite", "pandas", "pyarrow"} & set(sys.modules)"""
    subprocess.run([sys.executable, "-c", code], check=True)


VIEWS = [lambda T: T[:, ::2, 0], lambda T: T[::-1, 3:, 1], lambda T: T.swapaxes(0, 1), lambda T: T.T]


@pytest.mark.parametrize("view", VIEWS)
def test_a_strided_argument_is_not_copied(view, rng, peak_bytes):
    X = view(rng.random((500, 400, 4)))
    f = mf.jit(lambda X: (X * X + 1).sum())
    with mf.configure(level=3):
        assert peak_bytes(lambda: f(X)) < X.nbytes / 4
        assert f(X) == pytest.approx((X * X + 1).sum())


def test_strided_and_compact_arguments_of_one_shape_may_alternate(level, rng):
    traces, base = [], rng.random((12, 8))
    f = mf.jit(lambda X: traces.append(1) or (X, X.T @ X, X[1:] * 2, np.sort(X, 0)))
    for X in (base[:6, :4].copy(), base[::2, ::2], base[::-2, 4:], np.broadcast_to(base[0, :4], (6, 4))) * 2:
        for ours, expected in zip(f(X), (X, X.T @ X, X[1:] * 2, np.sort(X, 0))):
            np.testing.assert_allclose(ours, expected)
            assert ours.flags.c_contiguous and not np.shares_memory(ours, base)
    assert len(traces) == 2
