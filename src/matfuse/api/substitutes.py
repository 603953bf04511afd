"""What a differentiated function calls in place of those that would turn a traced array into a plain one."""

from __future__ import annotations

import math
import sys
from collections.abc import Callable
from functools import cache, partial, reduce
from operator import add
from types import BuiltinMethodType
from typing import Any

import numpy as np

from matfuse.api import redirection
from matfuse.api.array import Array, as_array
from matfuse.api.lazy import matrix
from matfuse.api.trees import leaves_of

Function = Callable[..., Any]

FILLS = {np.zeros: 0.0, np.empty: 0.0, np.ones: 1.0}
CREATORS = (np.full, np.eye, np.identity, np.zeros_like, np.empty_like, np.ones_like, np.full_like, np.copy)
NUMPYS_NAMES = {
    **{
        name: name
        for name in [
            "sqrt",
            "cbrt",
            "exp",
            "exp2",
            "expm1",
            "log1p",
            "log2",
            "log10",
            "sin",
            "cos",
            "tan",
            "sinh",
            "cosh",
            "tanh",
        ]
    },
    **{
        name: name
        for name in ["fabs", "fmod", "hypot", "copysign", "radians", "degrees", "isnan", "isinf", "isfinite"]
    },
    **{name: f"arc{name[1:]}" for name in ["asin", "acos", "atan", "atan2", "asinh", "acosh", "atanh"]},
    "pow": "float_power",
}
SCIPYS_NAMES = {"erf": "erf", "erfc": "erfc", "gamma": "gamma", "lgamma": "gammaln"}


def substitute_for(function: Any) -> Function | None:
    """As `redirection.redirected` asks."""
    if type(function) is BuiltinMethodType and type(function.__self__) is np.ndarray:
        return partial(_created, function) if function.__name__ == "copy" else None
    if type(function).__module__.partition(".")[0] not in ("builtins", "numpy"):
        return None  # it may not even be hashable
    return _table("scipy.special" in sys.modules).get(function) or redirection.solver_for(function)


@cache
def _table(has_scipy: bool) -> dict[Any, Function]:
    if_traced: dict[Any, Function] = {
        **{getattr(math, name): getattr(np, numpys) for name, numpys in NUMPYS_NAMES.items()},
        **{getattr(math, name): partial(_from_scipy, scipys) for name, scipys in SCIPYS_NAMES.items()},
        **dict.fromkeys([np.asarray, np.asanyarray, np.ascontiguousarray, np.asarray_chkfinite], _as_array),
        **{kind: partial(_as_number, kind) for kind in (float, np.float64, np.float32)},
        math.log: lambda x, base=None: np.log(x) if base is None else np.log(x) / np.log(base),
        np.array: _array,
        np.full: lambda shape, fill_value, dtype=None: _array(np.broadcast_to(fill_value, shape), dtype),
    }
    if has_scipy:
        special = sys.modules["scipy.special"]
        if_traced |= {special.logsumexp: _logsumexp, special.log_softmax: _log_softmax}
        if_traced[special.softmax] = lambda x, axis=None: np.exp(_log_softmax(x, axis))
    plain: dict[Any, Function] = {each: partial(_created, each) for each in (*CREATORS, np.array)}
    return {
        **plain,
        **{each: partial(_if_traced, traced, plain.get(each, each)) for each, traced in if_traced.items()},
        **{each: partial(_filled, each, cell) for each, cell in FILLS.items()},
        math.fsum: lambda terms: _if_traced(lambda each: reduce(add, each), math.fsum, list(terms)),
    }


def _if_traced(traced: Function, plain: Function, /, *arguments: Any, **named: Any) -> Any:
    is_traced = any(isinstance(leaf, Array) for leaf in leaves_of((arguments, named)))
    return (traced if is_traced else plain)(*arguments, **named)


def _created(function: Function, /, *arguments: Any, **named: Any) -> Any:
    """A new array of floats is the function's own, and must take traced values."""
    made = function(*arguments, **named)
    is_own = type(made) is np.ndarray and made.dtype.kind == "f" and made.ndim and made.base is None
    return matrix(made) if is_own else made


def _filled(function: Function, cell: float, /, shape: Any, dtype: Any = float, **named: Any) -> Any:
    """The same, with no memory until it is written."""
    if np.dtype(dtype).kind != "f":
        return function(shape, dtype, **named)
    return np.full_like(as_array(np.dtype(dtype).type(cell)), cell, shape=shape)


def _array(a: Any, dtype: Any = None, *, ndmin: int = 0, **_: Any) -> Any:
    array = _as_array(a, dtype)
    return array.reshape((1,) * (ndmin - array.ndim) + array.shape).copy()


def _as_array(a: Any, dtype: Any = None, **_: Any) -> Any:
    array = as_array(a)
    return array if dtype is None else array.astype(dtype, copy=False)


def _as_number(kind: type, x: Array) -> Any:
    if not x._tensor.node.trace:
        return kind(x)
    return x.astype(np.float64).item() if kind is float else x.astype(kind)


def _from_scipy(name: str, x: Array) -> Any:
    import scipy.special

    return getattr(scipy.special, name)(x)


def _logsumexp(a: Any, axis: Any = None, b: Any = None, keepdims: Any = False) -> Any:
    a = as_array(a)
    total = np.logaddexp.reduce(a, axis, keepdims=keepdims or b is not None)
    if b is None:
        return total
    weighted = np.log((b * np.exp(a - total)).sum(axis, keepdims=True)) + total
    return weighted if keepdims else weighted.squeeze(axis)


def _log_softmax(x: Any, axis: Any = None) -> Any:
    return as_array(x) - _logsumexp(x, axis, keepdims=True)
