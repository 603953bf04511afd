"""What every function promises: clear refusals, warnings, silence, repeatability and sparsity."""

import re
import runpy
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from support import run_dml

import matfuse as mf
from matfuse import library

DATA = """
X = rand(rows=40, cols=3, min=1, max=5, seed=1)
y = rowSums(X ^ 2)
c = 1 + (y > mean(y))
N = X
N[2, 2] = NaN
ones = matrix(1, 40, 1)
Z = round(X)
kinds = matrix("1 1 1 2", 1, 4)
G = table(seq(1, 9), seq(2, 10), 10, 10)
"""

REFUSALS = {
    "lm(X=X, y=y[1:5, ])": "y has 5 rows, but X has 40",
    "lm(X=N, y=y)": "X contains NaN",
    "lmDS(X=N, y=y, icpt=1)": "X contains NaN",
    "lmDS(X=X, y=N[, 2])": "y contains NaN",
    "lmDS(X=X, y=X)": "y must be 40 x 1",
    "lmCG(X=N, y=y, icpt=2)": "X contains NaN",
    "lmCG(X=X, y=y, icpt=3)": "icpt must be from 0 to 2",
    "lmCG(X=X, y=y, reg=-1)": "reg must be at least 0",
    "lmPredict(X=X, B=y)": "B has 40 rows, but X has 3 columns",
    "lmPredict(X=N, B=y[1:3, ])": "X contains NaN",
    "lasso(X=N, y=y)": "X contains NaN",
    "steplm(X=X, y=y[1:5, ])": "y has 5 rows",
    "glm(X=X, Y=-y, vpow=1.0)": "Y contains a negative value",
    "glm(X=X, Y=c - 1, vpow=2.0)": "Y must be positive",
    "glm(X=X, Y=ones, dfam=2)": "Y holds only one class",
    "glm(X=X, Y=c, dfam=2)": "Y must hold two labels",
    "glm(X=X, Y=Z[, 1] - 1, dfam=2)": "Y must hold two labels",
    "glm(X=X, Y=Z[, 1] - 2, dfam=2)": "Y must hold two labels",
    "glm(X=X, Y=cbind(c, -c), dfam=2)": "Y contains a negative value",
    "glm(X=X, Y=y, link=2)": "link must be 0 or 1",
    "glm(X=X - 3, Y=y, vpow=2.0)": "no starting point",
    "glmPredict(X=X, B=y[1:3, ], intercept=TRUE)": "B must be 4 x 1",
    "multiLogReg(X=X, Y=ones)": "Y holds only one class",
    "multiLogReg(X=X, Y=y)": "Y must hold whole numbers",
    "multiLogReg(X=N, Y=c)": "X contains NaN",
    "l2svm(X=X, Y=ones)": "Y holds only one class",
    "l2svm(X=X, Y=Z[, 1])": "Y holds more than two classes",
    "l2svm(X=N, Y=c, columnId=4)": r"l2svm \(class 4\): X contains NaN",
    "msvm(X=X, Y=c - 1)": "Y must hold whole numbers from 1 up",
    "naiveBayes(D=-X, C=c)": "D contains a negative value",
    "naiveBayes(D=X, C=c[1:5, ])": "C has 5 rows, but D has 40",
    "decisionTree(X=X, y=c, ctypes=kinds * 0 + 2)": "X must hold whole numbers from 1 up in its categorical",
    "decisionTree(X=X, y=c, ctypes=kinds, max_values=0.5)": "max_values must be 1",
    'decisionTreePredict(X=Z, ctypes=kinds, M=matrix("1 2 1 1 1 3", 1, 6))': "a split with no nodes below it",
    "decisionTree(X=Z, y=c, ctypes=kinds[, 1:3])": "ctypes must be 1 x 4",
    'decisionTree(X=Z, y=c, ctypes=kinds, impurity="gain")': "impurity must be",
    'decisionTreePredict(X=Z, ctypes=kinds, M=matrix("9 1 0 1 0 2", 1, 6))': "M uses a feature",
    "randomForest(X=Z, y=ones, ctypes=kinds)": "y holds only one class",
    "randomForest(X=Z, y=c, ctypes=kinds, sample_frac=0)": "sample_frac must be",
    "kmeans(X=X, k=41)": "k is 41, but X has only 40 rows",
    "kmeans(X=N, k=2)": "X contains NaN",
    "kmeansPredict(X=X, C=G)": "C must be 10 x 3",
    "gmm(X=X, n_components=41)": "n_components is 41",
    'gmm(X=X, model="full")': "model must be",
    "gmm(X=cbind(X, ones), reg_covar=0)": "raise reg_covar",
    "dbscan(X=N)": "X contains NaN",
    "dist(N)": "X contains NaN",
    "pca(X=X, K=4)": "K must be from 1 to 3",
    "pca(X=N)": "X contains NaN",
    "als(X=N)": "X contains NaN",
    'alsCG(X=X, regType="L1")': "regType must be",
    "alsDS(X=X, rank=0)": "rank must be at least 1",
    "alsPredict(userIDs=as.matrix(41), I=X, L=y, R=X[1, ])": "userIDs goes beyond",
    "pnmf(X=-X, rnk=2)": "X contains a negative value",
    "gnmf(X=N, rnk=2)": "X contains NaN",
    "pageRank(G=X)": "G must be square",
    "pageRank(G=G, p=y)": "p has 40 rows, but G has 10",
    "components(G=X)": "G must be square",
    "shortestPath(G=-G, sourceNode=1)": "G contains a negative value",
    "shortestPath(G=G, sourceNode=11)": "sourceNode must be from 1 to 10",
    "scaleApply(X=X, Centering=kinds, ScaleFactor=kinds)": "Centering must be 1 x 3",
    "normalize(N)": "X contains NaN",
    "imputeByMean(X=X, mask=kinds)": "mask must be 1 x 3",
    "imputeByMode(cbind(X, ones * NaN))": "column 4 of X has no known value",
    "winsorize(X=X, ql=0.9, qu=0.1)": "ql must not be above qu",
    "outlierByIQR(X=X, repairMethod=3, max_iterations=1)": "repairMethod must be from 0 to 2",
    "toOneHot(c, 1)": "X has a label above numClasses",
    "split(X=X, Y=y, f=1)": "f must leave at least one",
    "confusionMatrix(P=c - 1, Y=c)": "P must hold whole numbers from 1 up",
    "auc(Y=ones, P=y)": "Y holds only one class",
    "f1Score(P=c, Y=c + 1)": "Y must hold the labels 1 and 2",
    "mse(X=X, Y=y)": "Y must be 40 x 3",
    "cor(N)": "X contains NaN",
    "univar(X=X, types=kinds[, 2:4])": "column 3 of X must hold whole numbers",
    'logSumExp(X, "all")': "margin must be",
    "lasso(X=X * 1e200, y=y)": "X holds values too large to square",
    "lasso(X=X, y=y, tol=NaN)": "tol is NaN",
    "kmeans(X=X * 1e200, k=2)": "X holds values too large to square",
    "als(X=X * 1e200)": "X holds values too large to square",
    "gnmf(X=X * 1e200, rnk=2)": "X holds values too large to square",
    "lm(X=X, y=y, reg=Inf)": "reg must be finite",
    "msvm(X=X, Y=c, reg=Inf)": "reg must be finite",
    "glmPredict(X=X, B=matrix(0, 3, 0))": "B is empty",
    "naiveBayesPredict(X=X, P=y[1:2, ], C=N[1:2, ])": "C contains NaN",
    'gmmPredict(X, t(y[1:2, ]), N[1:2, ], X[1:2, ], "VVI")': "give no probabilities",
    "randomForestPredict(X=Z, ctypes=kinds, M=matrix(0, 0, 5))": "M is not a forest",
}

# Each call is left open for the arguments that the tests add.
ITERATIVE = {
    "lmCG(X=X, y=y": "maxi",
    "lasso(X=X, y=y": "maxi",
    "glm(X=X, Y=y, vpow=1.0": "moi",
    "multiLogReg(X=X, Y=c": "maxi",
    "l2svm(X=X, Y=c": "maxIterations",
    "msvm(X=X, Y=c": "maxIterations",
    "kmeans(X=X, k=3, runs=2, seed=1": "max_iter",
    "gmm(X=X, n_components=2, tol=1e-3, seed=1": "iter",
    "als(X=X, rank=1": "maxi",
    "alsDS(X=X, rank=1, check=TRUE": "maxi",
    "pnmf(X=X, rnk=1, seed=1": "maxi",
    "components(G=G": "maxi",
    "shortestPath(G=G, sourceNode=1": "maxi",
}

TALKATIVE = [
    *ITERATIVE,
    "lm(X=X, y=y",
    "lmPredict(X=X, B=y[1:3, ], ytest=y",
    "steplm(X=X, y=y",
    "glmPredict(X=X, B=y[1:3, ], ytest=y",
    "multiLogRegPredict(X=X, B=y[1:3, ], Y=c",
    "l2svmPredict(X=X, W=y[1:3, ]",
    "naiveBayes(D=X, C=c",
    "decisionTree(X=Z, y=c, ctypes=kinds",
    'decisionTreePredict(X=Z, y=c, ctypes=kinds, M=matrix("1 2 0 1 0 2", 1, 6)',
    "randomForest(X=Z, y=c, ctypes=kinds, num_trees=2",
    'randomForestPredict(X=Z, y=c, ctypes=kinds, M=matrix("1 1 1 0 2", 1, 5)',
    "winsorize(X=X",
    "outlierByIQR(X=X, max_iterations=1",
]

SEEDED = [
    "kmeans(X=X, k=8, runs=1, avg_sample_size_per_centroid=2",
    'gmm(X=X, n_components=9, init_params="random", model="VII", iter=2',
    "als(X=X, rank=2, maxi=2, verbose=FALSE",
    "alsDS(X=X, rank=2, maxi=2, verbose=FALSE",
    "pnmf(X=X, rnk=2, verbose=FALSE",
    "gnmf(X=X, rnk=2",
    "pageRank(G=G",
    "split(X=X, Y=y, cont=FALSE",
    "randomForest(X=Z, y=c, ctypes=kinds, num_trees=2, sample_frac=0.5, min_leaf=1, min_split=2",
]

# A dense copy of S would take 3.2 GB, and one of T 320 MB.
SPARSE_DATA = """
S = rand(rows=20000, cols=20000, sparsity=0.0002, min=1, max=2, seed=1)
T = rand(rows=100000, cols=400, sparsity=0.002, min=1, max=2, seed=1)
y = rowSums(S)
c = 1 + (y > mean(y))
"""
SPARSE_CALLS = [
    "lm(X=S, y=y, icpt=2, maxi=3)",
    "lm(X=T, y=rowSums(T), icpt=2)",
    "lasso(X=S, y=y, maxi=3)",
    "steplm(X=T, y=T[, 7], icpt=1)",
    "glm(X=S, Y=y, vpow=1.0, icpt=2, moi=2, mii=3)",
    "multiLogReg(X=S, Y=c, maxi=2, maxii=3)",
    "msvm(X=S, Y=c, intercept=TRUE, maxIterations=2)",
    "naiveBayes(D=S, C=c)",
    "kmeans(X=S, k=3, runs=1, max_iter=3, seed=1)",
    'gmm(X=S, model="VVI", init_params="random", iter=2, seed=1)',
    "pca(X=T)",
    "cor(T)",
    "als(X=S, rank=3, maxi=2)",
    "alsDS(X=S, rank=3, maxi=2)",
    "pnmf(X=S, rnk=3, maxi=2)",
    "gnmf(X=S, rnk=3, maxi=2)",
    "pageRank(G=S)",
    "components(G=S)",
    "shortestPath(G=S, sourceNode=1, maxi=4)",
    "scale(X=S, center=FALSE)",
    "normalize(S)",
    "imputeByMean(X=T, mask=matrix(0, 1, 400))",
    "split(X=S, Y=y, cont=FALSE)",
    "mse(X=S, Y=2 * S)",
]


def name_of(call):
    return call.partition("(")[0]


def result(call, data=DATA):
    return mf.run(f"{data}\nresult = {call}", outputs=["result"])["result"]


@pytest.mark.parametrize("call, complaint", REFUSALS.items(), ids=REFUSALS)
def test_bad_input_is_named(call, complaint):
    with pytest.raises(mf.Error) as refusal:
        result(call)
    assert re.search(complaint, refusal.value.message)
    assert refusal.value.span.source_line == f"result = {call}"


@pytest.mark.parametrize("level", [0, 2])
def test_errors_are_placed_at_the_line_that_called_the_library(level):
    X = np.eye(3)
    with mf.configure(level=level), pytest.raises(mf.Stopped) as refusal:
        mf.lib.lm(X, X[0, :2])
    assert refusal.value.span.source_line.strip() == "mf.lib.lm(X, X[0, :2])"
    assert refusal.value.calls == []

    own = mf.load("fit = function(Matrix[Double] X) { print(sum(msvm(X, X[, 1] * 1e15 + 1))) }")
    with mf.configure(level=level), pytest.raises(mf.LimitError) as refusal:
        own.fit(X)
    assert refusal.value.span.source.name == "<script>"
    assert [(call.function, call.span.source.name) for call in refusal.value.calls] == [("fit", __file__)]
    assert "inside `msvm`" in str(refusal.value)


@pytest.mark.parametrize("call, limit", ITERATIVE.items(), ids=map(name_of, ITERATIVE))
def test_running_out_of_iterations_warns(call, limit, capsys):
    message = f"{name_of(call)} did not converge within {limit}=1"
    with pytest.warns(UserWarning, match=message) as caught:
        result(f"{call}, {limit}=1)")
    assert (caught[0].filename, capsys.readouterr().err) == (__file__, "")
    run_dml(f"{DATA}\nresult = {call}, {limit}=1)")
    assert message in capsys.readouterr().err


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("call", TALKATIVE, ids=name_of)
def test_only_verbose_calls_print(call, capsys):
    switch = "is_verbose" if name_of(call) == "kmeans" else "verbose"
    result(f"{call}, {switch}=FALSE)")
    assert tuple(capsys.readouterr()) == ("", "")
    result(f"{call}, {switch}=TRUE)")
    assert capsys.readouterr().out != ""


@pytest.mark.parametrize("call", SEEDED, ids=name_of)
def test_a_seed_decides_the_result(call):
    first, again, other = (
        run_dml(f"{DATA}\nM = {call}, seed={seed})\nprint(toString(M, decimal=9))") for seed in [1, 1, 2]
    )
    assert first == again != other


@pytest.mark.parametrize("call", SPARSE_CALLS, ids=name_of)
def test_sparse_input_stays_sparse(call):
    tracemalloc.start()
    try:
        result(call, SPARSE_DATA)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < 200e6


@pytest.mark.parametrize("name", library.names())
def test_help_describes_every_parameter_and_result(name):
    signature, comment = library.help_text(name).split("\n\n", 1)
    declared = re.findall(r"(?:\]|Integer|Double|Boolean|String) (\w+)", signature)
    assert re.findall(r"^  (\w+)", comment, re.M) == declared


def test_help_of_an_unknown_name():
    with pytest.raises(KeyError):
        library.help_text("shared/checks")


def test_the_reference_page_is_current_and_complete():
    tool = runpy.run_path(str(Path(__file__).parents[2] / "tools" / "library_docs.py"))
    assert sorted(" ".join(tool["FAMILIES"].values()).split()) == sorted(library.names())
    assert tool["PAGE"].read_text(encoding="utf-8") == tool["page"](), "run tools/library_docs.py"
