"""Linear models of classes."""

from __future__ import annotations

from typing import Any, ClassVar, NoReturn, Self

import numpy as np
from sklearn import linear_model, svm
from sklearn.utils.class_weight import compute_class_weight

from matfuse.sklearn import _inputs
from matfuse.sklearn._dml import collected, dml
from matfuse.sklearn._linear import LinearOnMatfuse, weighted_rows

_scoring, _svm = dml("shared/scoring", "fit"), dml("shared/svm", "fit")


class _Classifier(LinearOnMatfuse):
    def _data(self, X: Any, y: Any, sample_weight: Any) -> tuple[Any, Any, Any, Any]:
        """X, each row's place in `classes_`, the rows' weights, and the classes' weights."""
        self._check_parameters()
        X = self._features(X)
        self.classes_, codes = _inputs.labels(self, y, X)
        if len(self.classes_) < 2:
            raise ValueError(f"{type(self).__name__} needs 2 classes, but y holds only one class")
        weights, by_class = _inputs.weights(sample_weight, X), np.ones(len(self.classes_))
        if self.class_weight is not None:
            by_class = compute_class_weight(
                self.class_weight, classes=self.classes_, y=self.classes_[codes], sample_weight=weights
            )
        X, codes, weights = weighted_rows(X, codes, weights)
        if np.any(by_class < 0):
            raise ValueError(f"class_weight must not be negative, but is {self.class_weight}")
        return X, codes, weights, np.where(np.isfinite(by_class), by_class, 0)  # a class of no weight


class LogisticRegression(_Classifier, linear_model.LogisticRegression):
    """Logistic regression with an L2 penalty or none.

    It stops when the objective seems to be within the share `tol ** 2` of its least and, under a penalty,
    no slope of its mean over the rows is above `tol`.
    """

    _takes = (
        "C", "tol", "fit_intercept", "class_weight", "random_state", "max_iter", "verbose", "warm_start",
    )  # fmt: skip
    _takes_only: ClassVar = {"penalty": ("l2", None), "n_jobs": (-1,)}

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        X, codes, weights, by_class = self._data(X, y, sample_weight)
        X, codes, weights = weighted_rows(X, codes, weights * by_class[codes])
        k = len(self.classes_)
        start = self._start(X.shape[1], columns := k if k > 2 else 1)
        model, iterations, converged, *_ = _scoring(
            type(self).__name__, X, codes + 1.0 if k > 2 else 2.0 - codes, weights,
            np.zeros((X.shape[1] + 1, columns)) if start is None else start, int(self.fit_intercept),
            reg=0.0 if getattr(self, "penalty", "l2") is None else 1 / self.C, dfam=3, classes=k,
            gap=self.tol**2, steepest=self.tol, maxi=self.max_iter, verbose=bool(self.verbose),
        )  # fmt: skip
        self._warn_unless(converged)
        model = collected(model)
        self._keep(model - model.mean(axis=1, keepdims=True) if k > 2 else model, X.dtype)
        self.n_iter_ = np.array([iterations], np.int32)
        return self

    def set_callbacks(self, *callbacks: Any) -> NoReturn:
        raise NotImplementedError("matfuse's LogisticRegression does not support callbacks")


class LinearSVC(_Classifier, svm.LinearSVC):
    """Support vector machines with the squared hinge loss and an L2 penalty, each class against the rest.

    It solves the primal problem by conjugate gradients, until an iteration gains less than the share
    `tol ** 2 / 100` of the objective. With over 1,000 nearly dependent features it may need a larger
    `max_iter`, since these iterations are cheaper than scikit-learn's.
    """

    _takes = (
        "tol", "C", "fit_intercept", "intercept_scaling", "class_weight", "verbose", "random_state",
        "max_iter",
    )  # fmt: skip
    _takes_only: ClassVar = {"dual": (False,)}

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        X, codes, weights, by_class = self._data(X, y, sample_weight)
        # A row's sides are the roots of its weights, negated where it is not of the machine's class.
        if len(by_class) == 2:
            sides = np.sqrt(by_class)[:, None] * [[-1], [1]]
        else:
            sides = np.diag(np.sqrt(by_class) + 1) - 1
        model, self.n_iter_, converged = _svm(
            type(self).__name__, X, sides[codes] * np.sqrt(weights)[:, None], int(self.fit_intercept),
            reg=0.5 / self.C, interceptReg=0.5 / self.C / self.intercept_scaling**2, ofFirst=0.0,
            ofLast=self.tol**2 / 100, maxIterations=self.max_iter, maxii=20, verbose=bool(self.verbose),
        )  # fmt: skip
        self._warn_unless(converged)
        self._keep(model, np.float64)
        if not self.fit_intercept:
            self.intercept_ = 0.0
        return self
