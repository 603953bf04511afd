"""Linear models of numbers."""

from __future__ import annotations

from typing import Any, ClassVar, NoReturn, Self

import numpy as np
import sklearn
from scipy import sparse
from sklearn import linear_model

from matfuse.api.exchange import is_dask
from matfuse.sklearn import _inputs
from matfuse.sklearn._dml import collected, dml
from matfuse.sklearn._linear import LinearOnMatfuse, weighted_rows

_direct, _shortest = dml("shared/squares", "direct"), dml("shared/squares", "shortest")
_wide, _iterative = dml("shared/squares", "wide"), dml("shared/squares", "iterative")
_shrinkage, _scoring = dml("shared/shrinkage", "fit"), dml("shared/scoring", "fit")

MOST_SPARSE_FEATURES_SOLVED = 200  # beyond, conjugate gradients take less time than the normal equations
MOST_DASK_FEATURES_SOLVED = 2048
TOL_CUTS_SINGULAR_VALUES = tuple(map(int, sklearn.__version__.split(".")[:2])) >= (1, 9)
ROUNDING = 1e-15
FINEST = 1e-12  # asked for more, conjugate gradients drift off along dependent features


class _LeastSquares(LinearOnMatfuse):
    def _data(self, X: Any, y: Any, sample_weight: Any) -> tuple[Any, Any, Any]:
        self._check_parameters()
        X = self._features(X)
        y = _inputs.targets(self, y, X, several=True)
        return weighted_rows(X, y, _inputs.weights(sample_weight, X))

    def _keep(self, model: Any, dtype: Any, *, flat: bool = False) -> None:
        super()._keep(model, dtype, flat=flat)
        if not self.fit_intercept:
            self.intercept_ = 0.0

    def _shrunk(self, X: Any, y: Any, w: Any, start: Any = None, **settings: Any) -> Any:
        """The model of one target, its iterations, whether it converged, and its duality gap."""
        slopes = np.zeros(X.shape[1]) if start is None else start
        usual = {"tau": 0.0, "reg": 0.0, "tol": ROUNDING, "gapTol": 0.0, "M": 5, "verbose": False}
        icpt, positive = int(self.fit_intercept), self.positive
        return _shrinkage(type(self).__name__, X, y, w, slopes, icpt, positive=positive, **usual | settings)


def _columns(y: Any) -> Any:
    return y.reshape(len(y), -1).T


def _side_by_side(fits: list[Any]) -> list[Any]:
    """The models of several targets as one, and a list for each other result."""
    models, *others = zip(*fits)
    return [np.hstack(list(map(collected, models))), *map(list, others)]


def _needs_iterations(X: Any) -> bool:
    if is_dask(X):
        return bool(X.shape[1] > MOST_DASK_FEATURES_SOLVED)
    return bool(sparse.issparse(X) and X.shape[1] > MOST_SPARSE_FEATURES_SOLVED)


def _is_wide(X: Any) -> bool:
    return isinstance(X, np.ndarray) and X.shape[1] > X.shape[0]


class LinearRegression(_LeastSquares, linear_model.LinearRegression):
    """Least squares. Of equally good coefficients, it finds the shortest.

    It computes in double precision, and `positive` also works on a sparse X.
    """

    _takes = ("fit_intercept", "copy_X", "tol", "positive")
    _takes_only: ClassVar = {"n_jobs": (-1,)}

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        X, y, w = self._data(X, y, sample_weight)
        who, icpt = type(self).__name__, int(self.fit_intercept)
        for stale in ("rank_", "singular_"):
            self.__dict__.pop(stale, None)
        if self.positive or _needs_iterations(X):
            fits = [
                self._shrunk(X, each, w, maxi=10_000)
                if self.positive
                else _iterative(who, X, each, w, icpt, 0.0, max(self.tol / 1000, FINEST), 0, scaled=False)
                for each in _columns(y)
            ]
            model, _, converged, *_ = _side_by_side(fits)
            self._warn_unless(all(converged), "tol")
        else:
            is_dense = not sparse.issparse(X)
            noise = np.finfo(X.dtype if X.dtype.kind == "f" else float).eps * max(X.shape)
            cutoff = float(self.tol if TOL_CUTS_SINGULAR_VALUES else noise) if is_dense else ROUNDING
            model, singular = (
                _wide(who, X, y, w, icpt, 0.0, cutoff)
                if _is_wide(X)
                else _shortest(who, X, y, w, icpt, cutoff)
            )
            if is_dense:
                singular = np.sort(collected(singular).ravel())[::-1][: min(X.shape)]
                self.rank_ = int(np.sum(singular > cutoff * singular[0]))
                self.singular_ = singular.astype(np.float32 if X.dtype == np.float32 else np.float64)
        self._keep(model, X.dtype, flat=y.ndim == 1)
        return self


class Ridge(_LeastSquares, linear_model.Ridge):
    """Least squares with an L2 penalty.

    `solver_` is "cholesky" for the normal equations, "sparse_cg" for conjugate gradients, and "active_set"
    under `positive`. `tol` and `max_iter` are for the last two. Conjugate gradients run until the residual
    has shrunk by `tol / 100`, and the active set until a step promises the share `tol ** 3` of the objective.
    `n_iter_` is never None: a direct solution counts as 1.
    """

    _takes = ("alpha", "fit_intercept", "copy_X", "max_iter", "tol", "positive", "random_state")

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        X, y, w = self._data(X, y, sample_weight)
        who, icpt, targets = type(self).__name__, int(self.fit_intercept), _columns(y)
        alphas = np.asarray(self.alpha, np.float64).ravel()
        if len(alphas) not in (1, len(targets)):
            raise ValueError(f"alpha has {len(alphas)} values, but y has {len(targets)} targets")
        if not np.all((alphas >= 0) & (alphas < np.inf)):
            raise ValueError(f"alpha must be finite and at least 0, but is {self.alpha}")
        pairs = list(zip(targets, np.broadcast_to(alphas, len(targets))))

        if self.positive or _needs_iterations(X):
            fits = [
                self._shrunk(X, each, w, reg=alpha, tol=self.tol**3, maxi=self.max_iter or 15_000)
                if self.positive
                else _iterative(
                    who, X, each, w, icpt, alpha, max(self.tol / 100, FINEST), self.max_iter or 0, alpha > 0
                )
                for each, alpha in pairs
            ]
            model, iterations, converged, *_ = _side_by_side(fits)
            self._warn_unless(all(converged))
            self.solver_ = "active_set" if self.positive else "sparse_cg"
        else:
            groups = pairs if len(alphas) > 1 else [(y, alphas[0])]
            model = np.hstack([collected(self._solved(X, each, w, alpha)) for each, alpha in groups])
            self.solver_, iterations = "cholesky", [1] * len(targets)
        self.n_iter_ = np.array(iterations, np.int32)
        self._keep(model, X.dtype, flat=y.ndim == 1)
        if len(targets) == 1:
            self.coef_ = self.coef_.ravel()
        return self

    def _solved(self, X: Any, y: Any, w: Any, alpha: float) -> Any:
        data = type(self).__name__, X, y, w, int(self.fit_intercept)
        return _wide(*data, alpha, ROUNDING)[0] if _is_wide(X) else _direct(*data, alpha, ROUNDING)


class Lasso(_LeastSquares, linear_model.Lasso):
    """Least squares with an L1 penalty.

    It stops when the duality gap is under the share `tol / 100` of the objective. An iteration solves for up
    to 1,024 features at once, so `n_iter_` is small. There is no `path`.
    """

    _takes = (
        "alpha", "fit_intercept", "copy_X", "max_iter", "tol", "warm_start", "positive", "random_state",
    )  # fmt: skip

    def fit(self, X: Any, y: Any, sample_weight: Any = None, check_input: bool = True) -> Self:
        X, y, w = self._data(X, y, sample_weight)
        targets, rows = _columns(y), w.sum()
        start = self._start(X.shape[1], len(targets))
        settings = {"tau": self.alpha * rows, "gapTol": self.tol / 100, "maxi": self.max_iter}
        fits = [
            self._shrunk(X, each, w, None if start is None else start[:-1, at], **settings)
            for at, each in enumerate(targets)
        ]
        model, iterations, converged, gaps = _side_by_side(fits)
        self._warn_unless(all(converged))
        self._keep(model, X.dtype, flat=y.ndim == 1)
        self.n_iter_, self.dual_gap_ = iterations, (np.array(gaps) / rows).astype(self.coef_.dtype)
        if len(targets) == 1:
            self.coef_, self.n_iter_, self.dual_gap_ = self.coef_.ravel(), iterations[0], self.dual_gap_[0]
        return self

    @staticmethod
    def path(*arguments: Any, **named: Any) -> NoReturn:
        raise NotImplementedError("matfuse's Lasso has no path; fit each alpha with warm_start=True")


class PoissonRegressor(LinearOnMatfuse, linear_model.PoissonRegressor):
    """A generalised linear model of counts.

    It stops when the objective seems to be within the share `tol ** 2` of its least and, under a penalty,
    none of its slopes is above `tol`.
    """

    _takes = ("alpha", "fit_intercept", "max_iter", "tol", "warm_start", "verbose")

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        self._check_parameters()
        X = self._features(X)
        y = _inputs.targets(self, y, X)
        if y.min() < 0:
            raise ValueError("Some value(s) of y are out of the valid range: a count cannot be negative")
        X, y, w = weighted_rows(X, y, _inputs.weights(sample_weight, X))
        start = self._start(X.shape[1], 1)
        model, self.n_iter_, converged, *_ = _scoring(
            type(self).__name__, X, y, w, np.zeros((0, 1)) if start is None else start,
            dfam=1, vpow=1.0, link=1, lpow=0.0, icpt=int(self.fit_intercept), reg=self.alpha * w.sum(),
            gap=self.tol**2, steepest=self.tol, maxi=self.max_iter, verbose=bool(self.verbose),
        )  # fmt: skip
        self._warn_unless(converged)
        self._keep(model, X.dtype, flat=True)
        self._base_loss = self._get_loss()  # the inherited `predict` and `score` read it
        return self
