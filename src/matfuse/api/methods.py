"""The methods of ndarrays and of SciPy's sparse arrays, each in terms of NumPy's functions."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from matfuse.api import lookalikes
from matfuse.api.places import is_the_users


def method_for(function: Any) -> Callable[..., Any]:
    def method(self: Any, *arguments: Any, **named: Any) -> Any:
        if hasattr(type(self), "_term") and self._term.origins and is_the_users(sys._getframe(1)):
            lookalikes.review_method(function.__name__, self, arguments, named)
        return function(self, *arguments, **named)

    method.__name__, method.__doc__ = function.__name__, f"`np.{function.__name__}` of this array."
    return method


class NdarrayMethods:
    __slots__ = ()

    all, any, argmax, argmin = map(method_for, (np.all, np.any, np.argmax, np.argmin))
    argpartition, argsort, conj, copy = map(method_for, (np.argpartition, np.argsort, np.conj, np.copy))
    cumprod, cumsum, diagonal, dot = map(method_for, (np.cumprod, np.cumsum, np.diagonal, np.dot))
    max, mean, min, nonzero, prod = map(method_for, (np.max, np.mean, np.min, np.nonzero, np.prod))
    ravel, repeat, round, squeeze = map(method_for, (np.ravel, np.repeat, np.round, np.squeeze))
    std, sum, swapaxes, take = map(method_for, (np.std, np.sum, np.swapaxes, np.take))
    searchsorted, trace, var = map(method_for, (np.searchsorted, np.trace, np.var))
    T = mT = property(method_for(np.transpose))
    real = property(method_for(np.real))

    def astype(self: Any, dtype: Any, *, copy: bool = True) -> Any:
        """Each cell as NumPy would convert it, though held as a bool, an int64 or a float64."""
        return np.astype(self, dtype)

    def clip(self: Any, min: Any = None, max: Any = None, **named: Any) -> Any:
        return np.clip(self, min, max, **named)

    def fill(self: Any, value: Any) -> None:
        self[...] = value

    def flatten(self: Any, order: str = "C") -> Any:
        return self.ravel(order).copy()

    def reshape(self: Any, *shape: Any, order: Any = "C") -> Any:
        return np.reshape(self, shape[0] if len(shape) == 1 else shape, order=order)

    def sort(self: Any, axis: int = -1, **named: Any) -> None:
        self[...] = np.sort(self, axis, **named)

    def tolist(self) -> Any:
        return np.asarray(self).tolist()

    def transpose(self: Any, *axes: Any) -> Any:
        return np.transpose(self, axes[0] if len(axes) == 1 else axes or None)


class SparseMethods:
    """They act on the dense equal, in which no cell is stored twice or stored as a zero."""

    __slots__ = ()

    maximum, minimum, multiply, power = map(method_for, (np.maximum, np.minimum, np.multiply, np.power))
    ceil, expm1, floor, log1p, rint = map(method_for, (np.ceil, np.expm1, np.floor, np.log1p, np.rint))
    sign, sin, sqrt, tanh, trunc = map(method_for, (np.sign, np.sin, np.sqrt, np.tanh, np.trunc))
    count_nonzero = getnnz = method_for(np.count_nonzero)
    nnz = property(count_nonzero)
    A1 = property(method_for(np.ravel))

    def setdiag(self: Any, values: Any) -> None:
        np.fill_diagonal(self, values)

    def eliminate_zeros(self) -> None:
        """Every sparse array is canonical already."""

    sort_indices = sum_duplicates = eliminate_zeros
