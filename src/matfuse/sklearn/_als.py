"""Ratings completed by alternating least squares, by the library's `shared/completion.dml`."""

from __future__ import annotations

from numbers import Integral, Real
from typing import Any, ClassVar

import numpy as np
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import Tags, check_array
from sklearn.utils._param_validation import Interval
from sklearn.utils.validation import check_is_fitted

from matfuse.api.exchange import is_dask
from matfuse.sklearn._base import OnMatfuse
from matfuse.sklearn._dml import collected, dml, float_dtype, seed_from
from matfuse.sklearn._inputs import features, weights

FILE = "shared/completion"


class ALS(OnMatfuse, ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):
    """Predicts missing ratings from a few factors for each user and item, by alternating least squares.

    X has a row for each user and a column for each item, and may be dense or sparse. Zeros and NaN are
    unknown, so a scale that includes 0 must be shifted first. The fit minimises

        sum of (X - U @ components_) ** 2 over the known cells + alpha * (sum(U ** 2) + sum(components_ ** 2))

    where U holds the users' factors. An iteration takes time in proportion to the known cells. A user or an
    item with no rating gets factors of zero, and so predictions of zero.

    Parameters
    ----------
    n_components : int, default=10
        The number of factors.
    alpha : float, default=1.0
        The weight of the penalty. Choose it, with `n_components`, by cross-validation.
    max_iter : int, default=200
        The most iterations. Each improves all users' factors, and then all items'.
    tol : float, default=1e-4
        The fit ends when an iteration lowers the objective by less than this share.
    random_state : int, RandomState instance or None, default=None
        Decides the items' first factors.

    Attributes
    ----------
    components_ : ndarray of shape (n_components, n_features)
        The items' factors, a column for each.
    n_iter_ : int
        The number of iterations that ran.
    n_features_in_ : int
        The number of items.
    feature_names_in_ : ndarray of shape (n_features_in_,)
        The items' names, if X was a table whose columns are named by strings.

    Examples
    --------
    >>> from matfuse.sklearn import ALS
    >>> ratings = [[1, 2, 2], [2, 4, 0], [0, 3, 3]]
    >>> model = ALS(n_components=1, alpha=0.01, tol=0.01, random_state=0)
    >>> model.inverse_transform(model.fit_transform(ratings)).round(1)
    array([[1. , 2. , 2. ],
           [2. , 4. , 4. ],
           [1.5, 3. , 3. ]])
    """

    _parameter_constraints: ClassVar = {
        "n_components": [Interval(Integral, 1, None, closed="left")],
        "alpha": [Interval(Real, 0, None, closed="left")],
        "max_iter": [Interval(Integral, 1, None, closed="left")],
        "tol": [Interval(Real, 0, None, closed="left")],
        "random_state": ["random_state"],
    }
    _takes = tuple(_parameter_constraints)

    def __init__(
        self,
        n_components: int = 10,
        *,
        alpha: float = 1.0,
        max_iter: int = 200,
        tol: float = 1e-4,
        random_state: Any = None,
    ) -> None:
        self.n_components, self.alpha = n_components, alpha
        self.max_iter, self.tol, self.random_state = max_iter, tol, random_state

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> ALS:
        """Learn the items' factors. A user whose `sample_weight` is 2 counts as two such users."""
        self._check_parameters()
        X = features(self, X, ensure_all_finite=False)
        factors, self.n_iter_, converged = dml(FILE, "fit")(
            "ALS", X, self.n_components, self.alpha, self.max_iter, self.tol, seed_from(self.random_state),
            weights(sample_weight, X),
        )  # fmt: skip
        self.components_ = collected(factors).T.astype(float_dtype(X), order="C")
        self._n_features_out = self.n_components
        self._warn_unless(converged or self.tol == 0)
        return self

    def fit_transform(self, X: Any, y: Any = None, sample_weight: Any = None) -> Any:
        return self.fit(X, sample_weight=sample_weight).transform(X)

    def transform(self, X: Any) -> Any:
        """The factors that best explain each row's known ratings. The users need not be those of the fit."""
        X = self._new_rows(X)
        factors = dml(FILE, "foldIn")("ALS", X, self.components_.T, self.alpha)
        return collected(factors).astype(float_dtype(X), copy=False)

    def inverse_transform(self, X: Any) -> Any:
        """A predicted rating of every item, for each row of users' factors."""
        check_is_fitted(self)
        X = X if is_dask(X) else check_array(X, dtype=(np.float64, np.float32))
        if X.shape[1] != len(self.components_):
            raise ValueError(f"X has {X.shape[1]} columns, but ALS has {len(self.components_)} components")
        return X @ self.components_

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """R squared on the known ratings, each predicted without being seen. Higher is better, and 1 is best.

        Every fifth item in turn is hidden from `transform`, and then predicted. Ratings that it had seen
        would always favour more factors and a smaller `alpha`.
        """
        X = self._new_rows(X)
        errors, spread = dml(FILE, "heldOutSquares")(
            "ALS", X, self.components_.T, self.alpha, weights(sample_weight, X)
        )
        return float(1 - errors / spread if spread else errors == 0)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = tags.input_tags.allow_nan = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

    def _new_rows(self, X: Any) -> Any:
        check_is_fitted(self)
        return features(self, X, reset=False, ensure_all_finite=False)
