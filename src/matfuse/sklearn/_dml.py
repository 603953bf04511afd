"""Calling the library's DML for an estimator."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
from sklearn.utils import check_random_state

from matfuse import library
from matfuse.api.scripts import Module, load
from matfuse.support.errors import Stopped


def dml(file: str, name: str) -> Callable[..., Any]:
    """A function in a file of the library, as in `dml("shared/svm", "fit")`. The first call reads it."""

    def call(*arguments: Any, **named: Any) -> Any:
        try:
            return getattr(_functions_of(file), name)(*arguments, **named)
        except Stopped as refusal:  # scikit-learn's callers expect a ValueError for bad data
            raise ValueError(refusal.message) from None

    return call


@cache
def _functions_of(file: str) -> Module:
    return load(library.FOLDER / f"{file}.dml", path=[library.FOLDER])


def seed_from(random_state: Any) -> int:
    """A seed for DML, drawn from a `random_state`."""
    return int(check_random_state(random_state).randint(np.iinfo(np.int32).max))


def collected(result: Any) -> Any:
    """A result as an ndarray, whether DML left it dense, sparse or on the workers."""
    return np.asarray(result.toarray() if hasattr(result, "toarray") else result)


def float_dtype(X: Any) -> np.dtype[Any]:
    """That of what is computed from X. DML works in doubles, but scikit-learn keeps singles."""
    return np.dtype(np.float32 if X.dtype == np.float32 else np.float64)
