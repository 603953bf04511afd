"""Random forests. The library grows the trees. They are held as scikit-learn's, for its tools to read."""

from __future__ import annotations

import math
import warnings
from collections.abc import Collection, Mapping
from numbers import Integral
from typing import Any, ClassVar, Self

import numpy as np
from joblib import effective_n_jobs
from sklearn import ensemble
from sklearn.base import clone, is_classifier
from sklearn.metrics import accuracy_score, r2_score
from sklearn.utils import check_random_state, compute_sample_weight
from sklearn.utils.multiclass import check_classification_targets

from matfuse.api import options
from matfuse.api.exchange import is_dask
from matfuse.sklearn._base import OnMatfuse
from matfuse.sklearn._forest_growth import Bag, as_tree, grown, grown_on_workers
from matfuse.sklearn._inputs import features, targets, weights

MOST_LEVELS = 2**31


class _Forest(OnMatfuse):
    _takes: ClassVar[Collection[str]] = (
        "bootstrap", "class_weight", "max_depth", "max_features", "max_samples", "min_impurity_decrease",
        "min_samples_leaf", "min_samples_split", "min_weight_fraction_leaf", "n_estimators", "n_jobs",
        "oob_score", "random_state", "warm_start",
    )  # fmt: skip

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Grow the trees. With `warm_start`, only those that `n_estimators` adds."""
        self._check_parameters()
        if not self.bootstrap and (self.oob_score or self.max_samples is not None):
            raise ValueError(f"{'oob_score' if self.oob_score else 'max_samples'} needs bootstrap=True")
        if self.oob_score and is_dask(X):
            raise ValueError("oob_score is not supported for a Dask array")
        kept = getattr(self, "estimators_", []) if self.warm_start else []
        if len(kept) > self.n_estimators:
            raise ValueError(
                f"n_estimators={self.n_estimators} is below the {len(kept)} trees of the warm start"
            )
        may_be_missing = "allow-nan" if not hasattr(X, "tocsr") else True
        X = features(self, X, reset=not kept, dtype=np.float32, ensure_all_finite=may_be_missing)
        y = targets(self, y, X, several=True, dtype=None if is_classifier(self) else np.float64)
        if y.shape[1:] == (1,):
            y = targets(self, y, X, dtype=None)  # which warns of the shape
        self.n_outputs_ = y.size // len(y)
        Y, classes = self._encoded(y.reshape(len(y), -1), bool(kept))
        bag = self._bag(y, weights(sample_weight, X))

        seeds = check_random_state(self.random_state).randint(2**31 - 1, size=self.n_estimators)[len(kept) :]
        self.estimator_ = clone(self.estimator)
        if not len(seeds):
            warnings.warn("a warm start adds no trees unless n_estimators is raised", stacklevel=2)
        else:
            trees, bags = self._grow(X, Y, classes, bag, seeds)
            self.estimators_: list[Any] = [*kept, *trees]
            self._bags: list[Bag] = [*(self._bags[: len(kept)] if kept else ()), *bags]
        if self.oob_score:
            self._score_out_of_bag(X, y)
        return self

    @property
    def estimators_samples_(self) -> list[Any]:
        """For each tree, the rows that it drew."""
        return [bag.rows[bag.sample(tree.random_state)] for tree, bag in zip(self.estimators_, self._bags)]

    def _encoded(self, y: Any, is_warm: bool) -> tuple[Any, list[int]]:
        """The targets for DML, and how many of their columns each output has."""
        return y, [1] * y.shape[1]

    def _bag(self, y: Any, weight: Any) -> Bag:
        class_weight = getattr(self, "class_weight", None)
        balances = self.bootstrap and class_weight == "balanced_subsample"
        if class_weight is not None and not balances:
            by_class = compute_sample_weight("balanced" if isinstance(class_weight, str) else class_weight, y)
            weight = by_class if weight is None else by_class * weight
        if weight is not None and not (weight.min() >= 0 and weight.sum() > 0):
            raise ValueError("weights must not be negative, and at least one must be above zero")
        draws = len(y) if self.max_samples is None else self.max_samples
        if not isinstance(draws, Integral):
            draws = max(int(draws * (len(y) if weight is None else weight.sum())), 1)
        return Bag(np.arange(len(y)), weight, int(draws) if self.bootstrap else None, balances)

    def _grow(self, X: Any, Y: Any, classes: list[int], bag: Bag, seeds: Any) -> tuple[list[Any], list[Bag]]:
        rows, columns = X.shape
        entropy = self.criterion in ("entropy", "log_loss")
        impurity_unit = self.n_outputs_ * (math.log(2) if entropy else 1)  # a mean over the outputs, in bits
        limits = {
            "entropy": entropy,
            "levels": min((self.max_depth or MOST_LEVELS) + 1, MOST_LEVELS),
            "min_leaf": _count(self.min_samples_leaf, rows),
            "min_split": _count(self.min_samples_split, rows),
            "min_weight": self.min_weight_fraction_leaf,
            "min_gain": self.min_impurity_decrease * impurity_unit,
            "wanted": _features_wanted(self.max_features, columns),
            "threads": options.chosen().threads if self.n_jobs is None else effective_n_jobs(self.n_jobs),
        }
        if is_dask(X):
            tables, bags = grown_on_workers(X, Y, classes, bag, seeds, limits)
            weighted = rows if bag.weight is None else np.count_nonzero(bag.weight)
            if (seen := len(bags[0].rows)) < min(bag.draws or rows, weighted):
                message = f"a worker holds {seen} of the {rows} rows, so each tree sees only so many"
                warnings.warn(f"{message}; raise the memory budget, or lower max_samples", stacklevel=3)
        else:
            tables, bags = grown(X, Y, classes, bag, seeds, limits), [bag] * len(seeds)

        shared = {name: getattr(self, name) for name in self.estimator_params}
        trees = [type(self.estimator_)(**shared | {"random_state": int(seed)}) for seed in seeds]
        for tree in trees:
            tree.tree_ = as_tree(tables.pop(0), columns, classes, impurity_unit)
            tree.n_features_in_, tree.n_outputs_, tree.max_features_ = columns, len(classes), limits["wanted"]
            if is_classifier(self):
                tree.classes_ = _one_or_all([np.arange(float(count)) for count in classes])
                tree.n_classes_ = _one_or_all(np.array(classes))
        return trees, bags

    def _mean_out_of_bag(self, X: Any, method: str) -> Any:
        """Of each row's predictions by the trees that did not draw it."""
        X, totals, counts = X.tocsr() if hasattr(X, "tocsr") else X, None, np.zeros(X.shape[0])
        if any(len(bag.rows) != len(counts) for bag in self._bags):
            raise ValueError("oob_score needs every tree of a warm start to have been grown on these rows")
        for tree, drawn in zip(self.estimators_, self.estimators_samples_):
            is_out = np.bincount(drawn, minlength=len(counts)) == 0
            if is_out.any():
                found = getattr(tree, method)(X[is_out])
                found = np.stack(found, axis=-1) if isinstance(found, list) else found
                totals = np.zeros((len(counts), *found.shape[1:])) if totals is None else totals
                totals[is_out] += found
                counts += is_out
        if totals is None:
            raise ValueError("oob_score needs more rows or trees: every tree drew every row")
        if not counts.all():
            warnings.warn("some rows are in every sample, so oob_score_ needs more trees", stacklevel=4)
        return (totals.T / np.maximum(counts, 1)).T


class RandomForestClassifier(_Forest, ensemble.RandomForestClassifier):
    """scikit-learn's `RandomForestClassifier`, grown from histograms.

    A node of over 32 rows tries at most 256 thresholds of a feature, spaced evenly by rank. `n_jobs=None`
    fits on all of matfuse's threads. Of a Dask array that is too large for a worker, a tree sees some rows.
    """

    _takes_only: ClassVar[Mapping[str, Collection[Any]]] = {"criterion": ("entropy", "log_loss")}

    def _encoded(self, y: Any, is_warm: bool) -> tuple[Any, list[int]]:
        check_classification_targets(y)
        labels, places = zip(*[np.unique(column, return_inverse=True) for column in y.T])
        if is_warm and not all(
            map(np.array_equal, labels, self.classes_ if y.shape[1] > 1 else [self.classes_])
        ):
            raise ValueError("a warm start needs the same classes as the trees that it keeps")
        classes = [*map(len, labels)]
        if self.oob_score and len(set(classes)) > 1:
            raise ValueError("oob_score needs every output to have the same number of classes")
        self.classes_: Any = _one_or_all(list(labels))
        self.n_classes_ = _one_or_all(classes)
        members = [place[:, None] == np.arange(count) for place, count in zip(places, classes)]
        return np.hstack(members, dtype=float), classes

    def _score_out_of_bag(self, X: Any, y: Any) -> None:
        self.oob_decision_function_ = self._mean_out_of_bag(X, "predict_proba")
        places = np.apply_along_axis(lambda column: np.unique(column, return_inverse=True)[1], 0, y)
        score = self.oob_score if callable(self.oob_score) else accuracy_score
        self.oob_score_ = score(places, self.oob_decision_function_.argmax(axis=1))


class RandomForestRegressor(_Forest, ensemble.RandomForestRegressor):
    """scikit-learn's `RandomForestRegressor` for squared error. It differs as our classifier does."""

    def _score_out_of_bag(self, X: Any, y: Any) -> None:
        self.oob_prediction_ = self._mean_out_of_bag(X, "predict")
        self.oob_score_ = (self.oob_score if callable(self.oob_score) else r2_score)(y, self.oob_prediction_)


def _one_or_all(outputs: Any) -> Any:
    return outputs[0] if len(outputs) == 1 else outputs


def _count(given: float, rows: int) -> int:
    return int(given) if isinstance(given, Integral) else math.ceil(given * rows)


def _features_wanted(given: Any, columns: int) -> int:
    if isinstance(given, str):
        return max(int({"sqrt": math.sqrt, "log2": math.log2}[given](columns)), 1)
    return min(int(given), columns) if isinstance(given, Integral) else max(int((given or 1) * columns), 1)
