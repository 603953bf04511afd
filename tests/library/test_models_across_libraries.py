"""A model that our library or Apache's fitted scores the same in the other, or is refused."""

import re
from pathlib import Path

import numpy as np
import pytest
from cases import apache_jar

import matfuse as mf

PATHS = {"ours": [], "apache": [apache_jar()]}
STORED = Path(__file__).with_name("stored")  # written by matfuse 0.2.0

RANDOM = np.random.default_rng(3)
X = RANDOM.normal(size=(120, 3)) + 4 * np.eye(3)[np.arange(120) % 3]
CODES = RANDOM.integers(1, 6, (120, 3)).astype(float)
DATA = {
    "X": X,
    "N": np.where(RANDOM.random(X.shape) < 0.1, np.nan, CODES),
    "K": CODES,
    "y": X @ [1, -2, 0] + 3 + RANDOM.normal(size=120),
    "c": 1.0 + (np.arange(120) + (RANDOM.random(120) < 0.2)) % 3,
    "k": 1.0 + (CODES[:, 0] > 2) + (CODES[:, 1] == 3),
}
GROWN = "min_leaf=2, min_split=4, max_depth=5, seed=1"
GLMS = {
    "c": ["dfam=1, vpow=1.0", "dfam=1, vpow=2.0, link=1, lpow=0.0"],
    "(c > 1)": ["dfam=2", *(f"dfam=2, link={link}" for link in (2, 3, 4, 5))],
}

# What is fitted, as A, B, ..., and how it scores, as R.
PAIRS = {
    **{
        f"{name}, icpt={icpt}": (
            f"A = {name}(X=X, y=y, icpt={icpt}, verbose=FALSE)",
            f"R = lmPredict(X=X, B=A[, 1], icpt={icpt})",
        )
        for name in ("lmDS", "lmCG", "steplm")
        for icpt in (0, 1, 2)
    },
    "lasso": ("A = lasso(X=X, y=y, verbose=FALSE)", "R = lmPredict(X=X, B=A)"),
    **{
        f"glm, {family}": (
            f"A = glm(X=X, Y={response}, {family}, icpt=1, reg=1, verbose=FALSE)",
            f"R = glmPredict(X=X, B=A, {family}, intercept=TRUE, verbose=FALSE)",
        )
        for response, families in GLMS.items()
        for family in families
    },
    **{
        f"multiLogReg, icpt={icpt}, {labels}": (
            f"A = multiLogReg(X=X, Y={labels}, icpt={icpt}, verbose=FALSE)",
            f"[P, L, a] = multiLogRegPredict(X=X, B=A, Y={labels}); R = cbind(P, L) + a",
        )
        for icpt, labels in ((0, "c"), (1, "c"), (2, "c - 1"))
    },
    **{
        f"{name}, {intercept}": (
            f"A = {name}(X=X, Y={labels}, intercept={intercept})",
            f"[R, L] = {name}Predict(X=X, W=A)" + "; R = cbind(R, L)" * (name == "msvm"),
        )
        for name, labels in (("l2svm", "2 * (c > 1) - 1"), ("msvm", "c"))
        for intercept in ("TRUE", "FALSE")
    },
    "naiveBayes": (
        "[A, B] = naiveBayes(D=K, C=k, verbose=FALSE)",
        "[R, L] = naiveBayesPredict(X=K, P=A, C=B); R = cbind(R, L)",
    ),
    "kmeans": ("[A, B] = kmeans(X=X, k=3, runs=2, seed=1)", "R = kmeansPredict(X=X, C=A)"),
    **{
        f"gmm, {model}": (
            f'[L, P, df, bic, A, B, C] = gmm(X=X, model="{model}", seed=1)',
            f'[L, P] = gmmPredict(X=X, weight=C, mu=A, precisions_cholesky=B, model="{model}")\n'
            "R = cbind(L, P)",
        )
        for model in ("VVV", "EEE", "VVI", "VII")
    },
    "als": (
        "[A, B] = als(X=K * (X > 1), rank=2, maxi=5, verbose=FALSE)",
        "R = alsPredict(userIDs=seq(2, 9), I=K * (X > 1), L=A, R=B)",
    ),
    **{
        f"pca, {center}, {scale}": (
            f"[Y, A, B, C] = pca(X=X, center={center}, scale={scale})",
            "Y = pcaTransform(X, A, B, C); Z = pcaInverse(Y, A, B, C); R = cbind(Y, Z)",
        )
        for center in ("TRUE", "FALSE")
        for scale in ("TRUE", "FALSE")
    },
    **{
        f"scale, {center}, {scale}": (
            f"[Y, A, B] = scale(cbind(X, K[, 1] * 0 + 2), {center}, {scale})",
            "R = scaleApply(cbind(X, K[, 1]), A, B)",
        )
        for center in ("TRUE", "FALSE")
        for scale in ("TRUE", "FALSE")
    },
    "normalize": (
        "[Y, A, B] = normalize(cbind(X, K[, 1] * 0 + 2))",
        "R = normalizeApply(cbind(X, K[, 1]), A, B)",
    ),
    **{
        f"{name}, {kinds}": (
            f'A = {name}(X={features}, y=k, ctypes=matrix("{kinds}", 1, 4), {GROWN}{more})',
            f'R = {name}Predict(X={features}, ctypes=matrix("{kinds}", 1, 4), M=A)',
        )
        for name, more in (("decisionTree", ""), ("randomForest", ", num_trees=4, sample_frac=0.8"))
        for kinds, features in (("1 1 1 2", "K"), ("1 1 1 1", "K"), ("2 2 2 2", "1 + (K > 2)"))
    },
}

# Fits of which only Apache's library has the other half. R is the fit's own result, and S the second half's.
APPLIED = [
    "[R, A] = imputeByMean(N, matrix('0 1 0', 1, 3)); S = imputeByMeanApply(N, A)",
    "[R, A] = imputeByMedian(N, matrix('0 1 0', 1, 3)); S = imputeByMedianApply(N, A)",
    "[R, A] = imputeByMode(N); S = imputeByModeApply(N, A)",
    "[R, A, B] = winsorize(X=X, verbose=FALSE); S = winsorizeApply(X, A, B)",
    "[R, A, B, C, D, E] = outlierByIQR(X, 0.3, 1, 1, FALSE); S = outlierByIQRApply(X, A, B, C, D, E)",
    "[R, A] = dbscan(X, 1.5, 4); [found, S] = dbscanApply(X, A, 1.5); R = R > 0",
]


def fitted(script, side, data=DATA):
    targets = re.findall(r"\b[A-ER]\b", script.partition("=")[0])
    return mf.run(script, data, targets, path=PATHS[side])


def scores(script, side, given):
    return mf.run(script, DATA | given, "R", path=PATHS[side])["R"]


@pytest.mark.filterwarnings("ignore:.*(did not converge|labels of 0 or less)")
@pytest.mark.parametrize("side", PATHS)
@pytest.mark.parametrize("name", PAIRS)
def test_a_model_scores_the_same_in_both(name, side):
    fit, predict = PAIRS[name]
    model = fitted(fit, side)
    np.testing.assert_allclose(scores(predict, "ours", model), scores(predict, "apache", model), 1e-6, 1e-7)


@pytest.mark.parametrize("script", APPLIED)
def test_apache_applies_what_we_fitted(script):
    fit, rest = script.split("; ", 1)
    out = mf.run(rest, DATA | fitted(fit, "ours"), ["R", "S"], path=PATHS["apache"])
    np.testing.assert_allclose(out["S"], out["R"])


THREE = {"K": np.tile([1.0, 2, 3], 40), "k": np.tile([1.0, 2, 1], 40), "kinds": np.full((1, 2), 2.0)}
TREES = {"decisionTree": "", "randomForest": ", num_trees=3, sample_frac=1.0"}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", TREES)
def test_apache_refuses_our_split_by_equality(name):
    model = THREE | fitted(f"A = {name}(X=K, y=k, ctypes=kinds, {GROWN}{TREES[name]})", "ours", THREE)
    predict = f"R = {name}Predict(X=K, ctypes=kinds, M=A)"
    assert scores(predict, "ours", model).ravel().tolist() == THREE["k"].tolist()
    with pytest.raises(mf.Error, match="table"):
        scores(predict, "apache", model)


@pytest.mark.parametrize("name", TREES)
def test_we_read_apaches_splits_by_order(name, recwarn):
    given = {"kinds": np.full((1, 4), 2.0), "k": 1.0 + np.isin(CODES[:, 0], [1, 3])}
    fit = f"A = {name}(X=K, y=k, ctypes=kinds, {GROWN}, max_features=1.0{TREES[name]})"
    model = given | fitted(fit, "apache", DATA | given)
    predict = f"R = {name}Predict(X=K, ctypes=kinds, M=A)"
    np.testing.assert_array_equal(scores(predict, "ours", model), scores(predict, "apache", model))
    assert not recwarn


@pytest.mark.parametrize(("name", "guess"), [("decisionTree", "equality"), ("randomForest", "order")])
def test_a_model_that_either_could_have_fitted_is_warned_of(name, guess):
    given = THREE | {"k": np.tile([1.0, 1, 2], 40)}
    model = given | fitted(f"A = {name}(X=K, y=k, ctypes=kinds, {GROWN}{TREES[name]})", "apache", given)
    predict = f"R = {name}Predict(X=K, ctypes=kinds, M=A"
    with pytest.warns(UserWarning, match=f"is read by {guess}") as caught:
        scores(f"for (i in 1:2) {predict})", "ours", model)
        told = scores(f'{predict}, categories="order")', "ours", model)
    assert len(caught) == 1 and told.ravel().tolist() == given["k"].tolist()


@pytest.mark.parametrize(("name", "file"), [("decisionTree", "tree.csv"), ("randomForest", "forest.csv")])
def test_a_model_that_the_release_saved(name, file):
    given = {"K": np.column_stack([np.tile([1, 2, 3, 4], 3), np.repeat([1, 2, 3], 4)]), "at": STORED / file}
    predict = f"R = {name}Predict(X=K, ctypes=matrix(2, 1, 3), M=read(at)"
    expected = [1, 2, 1, 1, 1, 2, 3, 1, 1, 2, 1, 1]
    with pytest.warns(UserWarning, match="is read by equality") as caught:
        for end in (")", ', categories="equality")'):
            assert scores(predict + end, "ours", given).ravel().tolist() == expected
    assert len(caught) == 1


def test_a_leaf_that_predicts_zero():
    given = THREE | {"k": np.tile([0.0, 5, -1], 40), "kinds": np.ones((1, 2))}
    model = given | fitted(f"A = decisionTree(X=K, y=k, ctypes=kinds, {GROWN})", "ours", given)
    predict = "R = decisionTreePredict(X=K, ctypes=kinds, M=A)"
    for side in PATHS:
        np.testing.assert_allclose(scores(predict, side, model).ravel(), given["k"], atol=1e-15)
