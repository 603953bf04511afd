"""The operators and methods of ndarrays, each in terms of NumPy's functions."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from matfuse.frontends.numpy.layout import Form, Shape
from matfuse.ir.facts import Dtype


def method_for(function: Any) -> Callable[..., Any]:
    def method(self: Any, *arguments: Any, **named: Any) -> Any:
        return function(self, *arguments, **named)

    method.__name__, method.__doc__ = function.__name__, f"`np.{function.__name__}` of this array."
    return method


class ArrayLike(NDArrayOperatorsMixin):
    """A subclass supplies `_form`, `_value`, indexing and NumPy's protocols."""

    __slots__ = ()
    __array_priority__ = 100.0  # above SciPy's sparse arrays
    _form: Form

    def _value(self, need: str, hint: str) -> Any:
        raise NotImplementedError

    @property
    def shape(self) -> Shape:
        return self._form.shape

    @property
    def dtype(self) -> Dtype:
        return self._form.dtype

    @property
    def ndim(self) -> int:
        return len(self._form.shape)

    @property
    def size(self) -> int:
        return math.prod(self._form.shape)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray[Any, Any]:
        hint = "leave out np.asarray and np.array; np.stack joins traced values"
        return np.asarray(self._value("conversion to an ndarray", hint), dtype)

    def __eq__(self, other: Any) -> Any:
        return NotImplemented if other is None or isinstance(other, str) else np.equal(self, other)

    def __ne__(self, other: Any) -> Any:
        return NotImplemented if other is None or isinstance(other, str) else np.not_equal(self, other)

    def __pow__(self, other: Any) -> Any:
        is_square = type(other) is int and other == 2 and self.dtype == bool and self.shape  # gives int8
        return np.square(self) if is_square else super().__pow__(other)

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("len() of unsized object")
        return self.shape[0]

    def __iter__(self: Any) -> Iterator[Any]:
        return (self[position] for position in range(len(self)))

    def __contains__(self, value: Any) -> bool:
        return bool((self == value).any())

    def __bool__(self) -> bool:
        return bool(self._value("a choice", "np.where(test, a, b) chooses by value"))

    def __float__(self) -> float:
        return float(
            self.reshape(())._value("float()", "leave it out, and use np.sqrt for math.sqrt and so on")
        )

    def __complex__(self) -> complex:
        return complex(self.reshape(())._value("complex()", "leave it out"))

    def __int__(self) -> int:
        return int(self.reshape(())._value("int()", "astype(int) gives a traced whole number"))

    def __index__(self) -> int:
        if self.shape or self.dtype.kind not in "iu":
            raise TypeError("only integer scalar arrays can be converted to a scalar index")
        hint = "sizes and loop counts may depend on shapes and int arguments, but not on an array's cells"
        return int(self._value("a size or count", hint))

    def __round__(self, digits: int | None = None) -> Any:
        return self.round(digits) if digits is not None else self.round().astype(int)

    all, any, argmax, argmin = map(method_for, (np.all, np.any, np.argmax, np.argmin))
    argpartition, argsort, copy = map(method_for, (np.argpartition, np.argsort, np.copy))
    cumprod, cumsum, diagonal, dot = map(method_for, (np.cumprod, np.cumsum, np.diagonal, np.dot))
    max, mean, min, nonzero, prod = map(method_for, (np.max, np.mean, np.min, np.nonzero, np.prod))
    ravel, repeat, round, squeeze = map(method_for, (np.ravel, np.repeat, np.round, np.squeeze))
    std, sum, swapaxes, take = map(method_for, (np.std, np.sum, np.swapaxes, np.take))
    searchsorted, trace, var = map(method_for, (np.searchsorted, np.trace, np.var))
    T, mT = property(method_for(np.transpose)), property(method_for(np.matrix_transpose))
    real, imag = property(method_for(np.real)), property(method_for(np.imag))

    def astype(self: Any, dtype: Any, *, copy: bool = True) -> Any:
        """Each cell as NumPy would convert it. Where dtypes are widened, so is the result."""
        return np.astype(self, dtype, copy=copy)

    def clip(self: Any, min: Any = None, max: Any = None, **named: Any) -> Any:
        return np.clip(self, min, max, **named)

    def conj(self: Any, *arguments: Any, **named: Any) -> Any:
        is_plain = self.dtype == bool and not (arguments or named)  # the ufunc would give ints
        return self.copy() if is_plain else np.conj(self, *arguments, **named)

    conjugate = conj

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
