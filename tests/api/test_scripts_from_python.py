import inspect
import pickle
import pydoc

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import scipy.sparse as sp

import matfuse as mf
from matfuse import library

MODEL = """
print("never printed")
fit = function(Matrix[Double] X, Double lambda = 0.5, Integer max.iter = 2 * 3, Boolean shift)
    return (Matrix[Double] Y, Integer n) {
  if (lambda < 0) stop("lambda is negative")
  Y = X * lambda + as.double(shift)
  n = max.iter
}
"""


def test_run_exchanges_scalars_matrices_and_lists(level):
    inputs = {"v": np.arange(3), "n": np.int32(2), "s": "a", "L": {"w": np.ones((2, 2)), "on": np.True_}}
    script = 'Y = v * n; text = s + n + $k; total = sum(as.matrix(L["w"])); M = list(n, L)'
    out = mf.run(script, inputs, ["Y", "text", "total", "M"], arguments={"k": 7})
    assert (out["Y"].tolist(), out["text"], out["total"]) == ([[0], [2], [4]], "a27", 4)
    assert (out["M"][0], out["M"][1]["on"]) == (2, True)
    assert not np.shares_memory(out["M"][1]["w"], inputs["L"]["w"])


@pytest.mark.parametrize("X", [np.zeros((3, 3)), np.zeros(3), np.zeros((3, 3)).T])
def test_a_script_never_writes_to_its_input(X, level):
    assert mf.run("for (i in 1:3) X[i, 1] = i", {"X": X}, "X")["X"].sum() == 6
    assert not X.any()


def test_a_script_never_writes_to_an_owned_array(level):
    owned = mf.matrix(np.zeros((3, 3)), copy=True)
    mf.run("X[1, 1] = 1", {"X": owned}, "X")
    assert not owned.any()


def test_sparse_results_go_to_callers_who_gave_sparse_inputs():
    script = "D = diag(matrix(1, 100, 1)) * X"
    assert type(mf.run(script, {"X": np.ones((100, 100))}, "D")["D"]) is np.ndarray
    assert type(mf.run(script, {"X": sp.eye_array(100)}, "D")["D"]) is sp.csr_array
    assert mf.run("D = diag(matrix(1, 100000, 1))", outputs="D")["D"].nnz == 100_000


@pytest.mark.parametrize("table", [pd.DataFrame, pa.table, pa.record_batch])
def test_tables_are_frames(table):
    F = table({"name": ["a", None, "c"], "size": [1.5, 2.5, 4]})
    out = mf.run("total = sum(as.matrix(F[, 2])); G = F[1:2, ]", {"F": F}, ["total", "G"])
    assert out["total"] == 8
    assert out["G"].to_pydict() == {"name": ["a", None], "size": [1.5, 2.5]}


def test_periods_and_intervals_are_text_and_sparse_columns_are_numbers():
    months, sparse = pd.PeriodIndex(["2020-01", None], freq="M"), pd.arrays.SparseArray([0, 2])
    F = pd.DataFrame({"month": months, "bin": pd.cut([1.5, 9], [1, 2]), "count": sparse})
    cells = mf.run("G = F", {"F": F}, "G")["G"].to_pydict()
    assert cells == {"month": ["2020-01", None], "bin": ["(1, 2]", None], "count": [0, 2]}


def test_run_names_what_is_missing(tmp_path):
    with pytest.raises(mf.ArgumentError, match="give each value its name"):
        mf.run("total = 1", [np.eye(2)])
    with pytest.raises(mf.ArgumentError, match="did you mean `total`"):
        mf.run("total = 1", outputs=["totals"])
    with pytest.raises(mf.FileError, match=r"absent\.dml"):
        mf.run(tmp_path / "absent.dml")
    (tmp_path / "bad.dml").write_text("x = 1\ny = X %*% X")
    with pytest.raises(mf.ShapeError, match=r"bad\.dml:2"):
        mf.run(tmp_path / "bad.dml", {"X": np.ones((2, 3))})


def test_load_gives_functions_with_signatures(tmp_path, capsys):
    (tmp_path / "model.dml").write_text(MODEL)
    fit = mf.load(str(tmp_path / "model.dml")).fit
    assert str(inspect.signature(fit)) == "(X, lambda_=0.5, max_iter=6, *, shift)"
    Y, n = fit([[2, 4]], shift=True)
    assert (Y.tolist(), n) == ([[2, 3]], 6)
    assert fit(pd.DataFrame({"a": [1, 2]}), 3, max_iter=1, shift=False)[0].tolist() == [[3], [6]]
    assert capsys.readouterr().out == ""


def test_a_loaded_function_is_planned_once(compilations):
    double = mf.load("f = function(Matrix[Double] X, Double a) return (Double s) { s = sum(X * a) }").f
    assert double(np.ones((9, 9)), 1.0) == 81
    planned = len(compilations)
    assert [double(np.ones((9, 9)), a) for a in (2.0, 3.0)] == [162, 243]
    assert len(compilations) == planned > 0


def test_a_bad_call_of_a_loaded_function_says_why():
    model, X = mf.load(MODEL), np.ones(2)
    for call, kind, words in [
        (lambda: model.fit(X), mf.ArgumentError, "needs the argument `shift`"),
        (lambda: model.fit(X, shifts=True), mf.ArgumentError, "did you mean `shift`"),
        (lambda: model.fit(X, X=X), mf.ArgumentError, "given twice"),
        (lambda: model.fit(X, 1, 2, 3, 4), mf.ArgumentError, "at most 4"),
        (lambda: model.fit(X, -1, shift=True), mf.Stopped, "lambda is negative"),
        (lambda: model.fits, AttributeError, "did you mean `fit`"),
    ]:
        with pytest.raises(kind, match=words):
            call()


def test_the_library_is_callable_and_has_help(rng):
    X = rng.random((30, 3))
    np.testing.assert_allclose(mf.lib.lm(X, X @ [1, 2, 3], reg=0, verbose=False), [[1], [2], [3]])
    assert pickle.loads(pickle.dumps(mf.lib.lm)) is mf.lib.lm
    assert dir(mf.lib) == sorted(library.names())
    assert list(inspect.signature(mf.lib.lm).parameters)[:3] == ["X", "y", "icpt"]
    assert "Linear regression" in pydoc.render_doc(mf.lib.lm)
    with pytest.raises(AttributeError, match="did you mean `kmeans`"):
        _ = mf.lib.kMeans


def test_the_cell_magic_reports_mistakes_briefly(shell, capsys):
    assert isinstance(shell.run_cell("%%dml -i absent\nprint(1)").error_in_exec, mf.ArgumentError)
    capsys.readouterr()
    shell.run_cell("%%dml\nprint(1)\nx = nothing + 1")
    shown = capsys.readouterr().out
    assert "x = nothing + 1" in shown
    assert "Traceback" not in shown
