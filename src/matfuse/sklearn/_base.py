"""What every estimator adds to its namesake: refusing settings that the library lacks, and Dask arrays."""

from __future__ import annotations

import inspect
import warnings
from collections.abc import Callable, Collection, Mapping
from functools import cache, partial, wraps
from typing import Any, ClassVar

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.validation import check_is_fitted

from matfuse.api.exchange import is_dask

# Their results have a row for each row of X, which depends on no other.
ROW_WISE = ("apply", "decision_function", "predict", "predict_log_proba", "predict_proba", "score_samples",
            "transform")  # fmt: skip


class OnMatfuse(BaseEstimator):
    """Goes ahead of scikit-learn's class among the bases. The subclass replaces `fit`.

    A parameter that is in neither table below must keep its default. So one that a later scikit-learn adds
    is refused, and never ignored.
    """

    _takes: ClassVar[Collection[str]] = ()  # the parameters that may have any valid value
    _takes_only: ClassVar[Mapping[str, Collection[Any]]] = {}  # those with a few values beside the default

    def __init_subclass__(cls, **options: Any) -> None:
        plain = vars(cls).get("fit_transform")
        super().__init_subclass__(**options)  # which makes a transformer's methods obey `set_output`
        if inspect.isfunction(plain):
            cls.fit_transform = _no_table_for_dask(plain, vars(cls)["fit_transform"])
        for name in ROW_WISE:
            if inspect.isfunction(method := inspect.getattr_static(cls, name, None)):
                setattr(cls, name, _also_on_dask(method))

    def _check_parameters(self) -> None:
        self._validate_params()
        for name, default in self._defaults().items():
            allowed = (default, *self._takes_only.get(name, ()))
            if name not in self._takes and not _is_among(value := getattr(self, name), allowed):
                raise ValueError(
                    f"matfuse's {type(self).__name__} does not support {name}={value!r}; "
                    f"{name} must be {' or '.join(map(repr, allowed))}"
                )

    @classmethod
    @cache
    def _defaults(cls) -> dict[str, Any]:
        """Of the nearest class that is ours, since a user's subclass may add parameters for itself."""
        ours = next(base for base in cls.__mro__ if base.__module__.startswith(f"{__package__}."))
        return {name: parameter.default for name, parameter in inspect.signature(ours).parameters.items()}

    def _warn_unless(self, converged: bool, limit: str = "max_iter") -> None:
        if not converged:
            message = f"{type(self).__name__} did not converge within {limit}={getattr(self, limit)}"
            warnings.warn(message, ConvergenceWarning, stacklevel=3)


def _is_among(value: Any, allowed: Collection[Any]) -> bool:
    return any(value is each or (np.isscalar(value) and value == each) for each in allowed)


def _no_table_for_dask(plain: Callable[..., Any], as_table: Callable[..., Any]) -> Callable[..., Any]:
    """The table that `set_output` asks for would bring all of a Dask result to the driver."""

    @wraps(as_table)
    def on_any_array(self: OnMatfuse, X: Any, *arguments: Any, **named: Any) -> Any:
        return (plain if is_dask(X) else as_table)(self, X, *arguments, **named)

    return on_any_array


def _also_on_dask(method: Callable[..., Any]) -> Callable[..., Any]:
    """A Dask array gives a Dask array, whose blocks the workers compute when they are needed."""

    @wraps(method)
    def on_any_array(self: OnMatfuse, X: Any, *arguments: Any, **named: Any) -> Any:
        if not is_dask(X):
            return method(self, X, *arguments, **named)
        check_is_fitted(self)
        on_block = partial(_on_block, self, method.__name__, arguments, named)
        sample = on_block(np.ones((1, *X.shape[1:]), X.dtype))  # which also checks the number of columns
        X = X.rechunk({1: -1})
        chunks, dropped = (X.chunks[0], *sample.shape[1:]), [1] * (sample.ndim == 1)
        return X.map_blocks(on_block, chunks=chunks, drop_axis=dropped, meta=sample[:0])

    return on_any_array


def _on_block(model: OnMatfuse, name: str, arguments: Any, named: Any, block: Any) -> Any:
    rows = block if block.shape[0] else np.ones((1, block.shape[1]), block.dtype)  # no rows are an error
    return np.asarray(getattr(model, name)(rows, *arguments, **named))[: block.shape[0]]
