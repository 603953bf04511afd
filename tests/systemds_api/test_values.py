"""Values cross exactly, without copies, and without surprises for the caller's own data."""

import math
import pickle

import dask.array
import h5py
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from clusters import inline_cluster

import matfuse as mf
from matfuse.systemds.operator import Matrix, Scalar
from matfuse.systemds.utils import converters

A = np.arange(12.0).reshape(4, 3)


@pytest.mark.parametrize(
    "value", [0.1 + 0.2, 5e-324, -1.7976931348623157e308, math.inf, -math.inf, 2**63 - 1, -(2**63), False]
)
def test_a_scalar_comes_back_exactly(sds, value):
    result = sds.scalar(value).compute()
    assert (type(result), result) == (type(value), value)


def test_nan_and_vast_ints_are_operands(sds):
    assert sds.from_numpy(np.array([math.nan, 1])).replace(math.nan, 7).compute().tolist() == [[7], [1]]
    assert (sds.scalar(1) * 10**30).compute() == 1e30


@pytest.mark.parametrize(
    "text", ["", 'say "x"', '"a" + "b"', "it's", "two\nlines\r", "C:\\Users\\x", "\\", "é·{}", "1 # x", "V0"]
)
def test_text_that_is_no_dml_literal_comes_back_as_it_was(sds, text):
    assert sds.scalar(text).compute() == text


def test_a_plain_string_is_text_where_it_would_be_an_error(sds):
    assert sds.from_numpy(A[:1]).to_string(sep="|", decimal="0").compute() == "0|1|2\n"
    assert (sds.scalar("a") + "b) + (c").compute() == "ab) + (c"


def test_a_path_is_always_text(sds, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in "2024-01", 'a "b" \\ c':
        sds.from_numpy(A).write(name).compute()
        assert (tmp_path / name).is_file()
        assert np.array_equal(sds.read(tmp_path / name, data_type=None).compute(), A)


@pytest.mark.parametrize(
    "array",
    [np.asfortranarray(A), A[::-1, ::2], A.astype("i2"), A.astype(">f8"), A > 3, A.tolist(), pd.DataFrame(A)]
    + [kind(A) for kind in (scipy.sparse.csr_matrix, scipy.sparse.csc_array, scipy.sparse.coo_array)],
)
def test_any_layout_gives_a_dense_array_of_doubles(sds, array):
    result = (sds.from_numpy(array) * 2).compute()
    dense = array.toarray() if scipy.sparse.issparse(array) else np.asarray(array)
    assert type(result) is np.ndarray and result.dtype == np.float64
    assert np.array_equal(result, 2 * dense)


def test_a_sparse_input_is_never_made_dense(sds):
    identity = sds.from_numpy(scipy.sparse.eye_array(300_000, format="csr"))
    assert (identity * 2).sum().compute() == 600_000


def test_an_input_is_not_copied(sds, peak_bytes):
    X = np.ones((1000, 1000))
    assert peak_bytes(sds.from_numpy(X).sum().compute) < X.nbytes / 4


def test_results_share_no_memory_with_inputs_or_each_other(sds):
    X = sds.from_numpy(A)
    Y = X + 1
    results = sds.list(X, X[1:3], X.reshape(12), X.t().t(), Y, Y, Y[0:2]).compute()
    for at, result in enumerate(results):
        assert result.flags.writeable
        assert not any(np.shares_memory(result, other) for other in [A, *results[:at]])


def test_a_function_that_writes_its_argument_leaves_the_callers_array(sds, tmp_path):
    (tmp_path / "f.dml").write_text(
        "f = function(matrix[double] X) return (matrix[double] X) { for (i in 1:4) X[i, 1] = -1 }"
    )
    mine = A.copy()
    assert sds.source(tmp_path / "f.dml", "f").f(sds.from_numpy(mine)).sum(0).compute()[0, 0] == -4
    assert np.array_equal(mine, A)


def test_cells_are_read_at_each_compute(sds):
    mine = np.eye(2)
    X = sds.from_numpy(mine)
    gram = (X.t() @ X).sum()
    assert gram.compute() == 2
    mine[0, 0] = 3
    assert gram.compute() == 10
    assert X.compute() is mine


def test_a_frame_keeps_its_types_and_nulls(sds):
    table = pd.DataFrame(
        {
            "text": ["a", None, ""],
            "double": [0.1, np.nan, np.inf],
            "int": pd.array([2**62 + 1, None, 3], "Int64"),
            "flag": pd.array([True, None, False], "boolean"),
            "single": np.array([0.1, 2, 3], "f4"),
        }
    )
    result = sds.from_pandas(table)[0:3].compute()
    pd.testing.assert_frame_equal(result, table)
    result.loc[0, ["double", "int", "single"]] = 7
    assert table.loc[0, "double"] == 0.1 and table.loc[0, "int"] == 2**62 + 1


def test_other_columns_become_text(sds):
    table = pd.DataFrame({"mixed": [1, "x", None], "kind": pd.Categorical(["u", "v", "u"])})
    result = sds.from_pandas(table)[0:3].compute()
    assert result.fillna("-").to_dict("list") == {"mixed": ["1", "x", "-"], "kind": ["u", "v", "u"]}
    assert table["mixed"].tolist() == [1, "x", None]


def test_a_series_is_a_frame_of_one_column(sds):
    assert sds.from_py(pd.Series([4, 5], name="n"))[1].compute().to_dict("list") == {"n": [5]}


def test_metadata_can_pass_through_pandas(sds):
    F = sds.from_pandas(pd.DataFrame({"s": list("abab"), "x": [0.0, 1, 9, 10]}))
    spec = '{"recode": ["s"], "bin": [{"name": "x", "method": "equi-width", "numbins": 2}]}'
    X, meta = F.transform_encode(spec).compute()
    assert X.tolist() == [[1, 1], [2, 1], [1, 2], [2, 2]]
    assert np.array_equal(F.transform_apply(spec, sds.from_pandas(meta)).compute(), X)


def test_lists_are_computed(sds):
    named = sds.dict(rate=0.5, inner=sds.list(sds.scalar("s"), 2))
    assert named.compute() == {"rate": 0.5, "inner": ["s", 2]}
    assert named["rate"] == 0.5 and named["inner"][sds.scalar(2)].compute() == 2


def test_an_operator_with_a_matrix_gives_a_matrix(sds):
    X, two = sds.from_numpy(A), sds.scalar(2)
    assert [type(node) for node in (two * X, two + A, A @ X.t(), two < two)] == [Matrix] * 3 + [Scalar]
    assert np.array_equal((A @ X.t()).compute(), A @ A.T)
    assert np.array_equal(((X - 6) // 4).compute(), (A - 6) // 4)


def test_a_scalar_in_a_condition_is_computed(sds):
    total = sds.from_numpy(A).sum()
    assert (bool(total > 65), bool(total > 66)) == (True, False)


def test_subscripts_beyond_those_of_systemds(sds):
    X = sds.from_numpy(A)
    assert np.array_equal(X[sds.scalar(1) : X.nRow() - 1].compute(), A[1:-1])
    assert np.array_equal(X[np.array([0, 3]), 1:3].compute(), A[[0, 3], 1:3])
    assert X[[]].compute().shape == (0, 3)
    with pytest.raises(RuntimeError, match="outside the 4 rows"):
        X[[0, 4]].compute()
    with pytest.raises(TypeError, match="not a bool"):
        X[[True, False, True, True]]
    with pytest.raises(ValueError, match="negative"):
        X[0:-1]
    with pytest.raises(TypeError, match="not iterable"):
        list(X)


def test_moments_are_scalars(sds):
    assert sds.from_numpy(np.array([1, 2, 6])).moment(2).compute() == pytest.approx(np.var([1, 2, 6]))


def test_converters_go_there_and_back(sds):
    for array in A, scipy.sparse.csr_array(A):
        back = converters.matrix_block_to_numpy(sds, converters.numpy_to_matrix_block(sds, array))
        assert np.array_equal(back, A) and not np.shares_memory(back, A)
    table = pd.DataFrame({"s": ["a", "b"], "n": [1, 2]})
    assert converters.frame_block_to_pandas(sds, converters.pandas_to_frame_block(sds, table)).equals(table)


@pytest.mark.parametrize("text", ["2020-01-02", "007", "1.50", "TRUE", "1e3", '"a"', "pi"])
def test_a_frame_replaces_text_that_looks_like_dml(sds, text):
    others = ["2017", "7", "1.5", "true", "1000.0", "a"]
    frame = sds.from_pandas(pd.DataFrame({"cell": [text, "old", *others]}))
    assert list(frame.replace(text, "new").replace("old", text).compute().cell) == ["new", text, *others]


@pytest.mark.parametrize("matrix", [[[1, 0.3], [0.3, 0.09]], [[2, 1], [1, 2]], [[1, -3], [0, 2]], A.T @ A])
def test_eigenvectors_have_the_signs_that_dml_gives_them(sds, matrix):
    values, vectors = sds.from_numpy(np.array(matrix)).eigen().compute()
    np.testing.assert_allclose(matrix @ vectors, vectors * values.T, atol=1e-9)
    in_dml = mf.run("[values, V] = eigen(A)", inputs={"A": np.array(matrix)}, outputs=["V"])
    np.testing.assert_array_equal(vectors, in_dml["V"])


@pytest.mark.parametrize("words", [("true", "false"), ("TRUE", "FALSE"), (True, False)])
def test_a_frame_replaces_booleans_by_their_text(sds, words):
    table = pd.DataFrame({"flag": [True, False], "count": [1, 0]})
    result = sds.from_pandas(table).replace(*words).compute()
    pd.testing.assert_frame_equal(result, table.assign(flag=False))


@pytest.mark.parametrize(
    ("column", "cells"),
    [
        (pd.PeriodIndex(["2020-01", None], freq="M"), ["2020-01", "missing"]),
        (pd.to_timedelta([1, None], "D"), ["1 days 00:00:00", "missing"]),
        (pd.cut([1.5, 9], [1, 2, 3]), ["(1, 2]", "missing"]),
        (pd.Categorical([3, None]), ["3", "missing"]),
        (pd.arrays.SparseArray([0.0, 2.0], fill_value=0), [0, 2]),
    ],
)
def test_columns_of_pandas_own_types_keep_their_meaning(sds, column, cells):
    table = sds.from_pandas(pd.DataFrame({"a": column}))[0:2].compute()
    assert list(table.a.fillna("missing")) == cells


def test_metadata_that_went_through_pandas_still_imputes(sds):
    spec = '{"recode": ["c"], "impute": [{"name": "n", "method": "global_mean"}]}'
    F = sds.from_pandas(pd.DataFrame({"c": ["a", "b", "a"], "n": [1.0, None, 3.0]}))
    meta = pickle.loads(pickle.dumps(F.transform_encode(spec=spec)[1].compute()))
    assert F.transform_apply(spec=spec, meta=sds.from_pandas(meta)).compute()[:, 1].tolist() == [1, 2, 3]
    assert not sds.get_stderr()
    meta.attrs.clear()
    assert np.isnan(F.transform_apply(spec=spec, meta=sds.from_pandas(meta)).compute()[1, 1])
    assert "missing cells of `n` stay missing" in sds.get_stderr()[0]


def test_a_comparison_of_matrices_is_a_condition_where_its_cells_agree(sds):
    X = sds.from_numpy(A)
    assert [bool(each) for each in (X[0, 1] > 0, X[0, 1] > 1, X >= 0, X < 0, X * 0)] == [1, 0, 1, 0, 1]
    with pytest.raises(ValueError, match="only some cells"):
        bool(X > 5)


@pytest.mark.parametrize("name", ["2020/01", "001", "TRUE"])
def test_the_name_of_a_dataset_is_text(sds, tmp_path, name):
    sds.from_numpy(A).write(tmp_path / "a.h5", format="hdf5", dataset=name).compute()
    with h5py.File(tmp_path / "a.h5") as file:
        np.testing.assert_array_equal(file[name], A)
    np.testing.assert_array_equal(sds.read(tmp_path / "a.h5", dataset=name).compute(), A)


@pytest.mark.parametrize("missing", ["-999", '"-999"', 'list("x", "-999")', ["-999"]])
def test_the_words_for_missing_cells_are_text_or_a_list(sds, tmp_path, missing):
    (tmp_path / "a.csv").write_text("1,-999\n2,3\n")
    X = sds.read(tmp_path / "a.csv", format="csv", header="FALSE", naStrings=missing)
    np.testing.assert_array_equal(X.compute(), [[1, math.nan], [2, 3]])


def test_a_result_that_stays_on_workers_for_mf_comes_as_an_array(sds, tmp_path):
    X = dask.array.from_array(np.tile(A, (500, 1)), chunks=(750, 3))
    with inline_cluster(tmp_path), mf.configure(mode="dask"):
        assert isinstance(mf.run("Y = X + 1", {"X": X}, "Y")["Y"], dask.array.Array)
        result = (sds.from_numpy(X) + 1).compute()
    assert type(result) is np.ndarray
    np.testing.assert_array_equal(result, np.tile(A + 1, (500, 1)))
