"""What a differentiated function calls in place of those that would turn a traced array into a plain one."""

from __future__ import annotations

import inspect
import math
import sys
from collections.abc import Callable
from functools import cache, partial, reduce
from operator import add
from types import BuiltinMethodType, MethodType
from typing import Any

import numpy as np

from matfuse.api import redirection
from matfuse.api.array import Array, as_array, plain_values
from matfuse.api.errors import UnsupportedError
from matfuse.api.lazy import matrix
from matfuse.api.places import here
from matfuse.api.recorders import Trace, active_trace
from matfuse.api.trees import leaves_of
from matfuse.values import Sparse

Function = Callable[..., Any]

FILLS = {np.zeros: 0.0, np.empty: 0.0, np.ones: 1.0}
CREATORS = (
    np.full, np.eye, np.identity, np.arange, np.linspace, np.tile, np.array, np.copy,
    np.zeros_like, np.empty_like, np.ones_like, np.full_like,
)  # fmt: skip
SAME_NAMES = (
    "sqrt", "cbrt", "exp", "exp2", "expm1", "log1p", "log2", "log10", "sin", "cos", "tan", "sinh", "cosh",
    "tanh", "fabs", "fmod", "copysign", "radians", "degrees", "isnan", "isinf", "isfinite",
)  # fmt: skip
SCIPYS_NAMES = {"erf": "erf", "erfc": "erfc", "gamma": "gamma", "lgamma": "gammaln"}
LIBRARIES = ("scipy.special", "scipy.linalg", "scipy.sparse")  # those that a program has imported count
LARGEST_EXPONENT = 80  # of a term whose weight is zero, so that it stays finite in single precision too


def substitute_for(function: Any) -> Function | None:
    """As `redirection.redirected` asks."""
    owner = function.__self__ if type(function) in (MethodType, BuiltinMethodType) else None
    if Sparse.is_scipy(owner) and hasattr(Array, function.__name__):
        return partial(
            _if_traced, lambda *a, **k: getattr(as_array(owner), function.__name__)(*a, **k), function
        )
    if _is_a_key(function) and (found := _table(*map(sys.modules.get, LIBRARIES)).get(function)):
        return found
    if solver := redirection.solver_for(function):
        return solver
    home = getattr(function if owner is None or inspect.ismodule(owner) else type(owner), "__module__", None)
    is_foreign = isinstance(home, str) and home.startswith(("scipy", "numpy.random"))
    return partial(_on_values, function) if is_foreign else None


def substitute_or_creator_for(function: Any) -> Function | None:
    """The same, and each new array of floats takes traced values."""
    if type(function) is BuiltinMethodType and type(function.__self__) is np.ndarray:
        return partial(_created, function) if function.__name__ in ("copy", "astype") else None
    if _is_a_key(function) and function in FILLS:
        return partial(_filled, function, FILLS[function])
    found = substitute_for(function)
    return partial(_created, found or function) if _is_a_key(function) and function in CREATORS else found


def _is_a_key(function: Any) -> bool:
    """An object of the user's may not even be hashable."""
    return type(function).__module__ in ("builtins", "numpy") and not inspect.ismethod(function)


@cache
def _table(special: Any, linalg: Any, sparse: Any) -> dict[Any, Function]:
    of_math: dict[Any, Function] = {
        **{getattr(math, name): getattr(np, name) for name in SAME_NAMES},
        **{
            getattr(math, f"a{x}"): getattr(np, f"arc{x}")
            for x in ("sin", "cos", "tan", "sinh", "cosh", "tanh")
        },
        **{getattr(math, name): partial(_from_scipy, scipys) for name, scipys in SCIPYS_NAMES.items()},
        math.atan2: np.arctan2,
        math.pow: np.float_power,
        math.hypot: lambda *sides: reduce(np.hypot, sides, 0.0),
        math.log: lambda x, base=None: np.log(x) if base is None else np.log(x) / np.log(base),
    }
    traced: dict[Any, Function] = {
        **{real: partial(_rehearsed, real, ours) for real, ours in of_math.items()},
        **dict.fromkeys([np.asarray, np.asanyarray, np.ascontiguousarray, np.asarray_chkfinite], _as_array),
        **{kind: partial(_as_number, kind) for kind in (float, np.float64, np.float32)},
        np.array: _array,
        np.full: lambda shape, fill_value, dtype=None, order="C": _array(
            np.broadcast_to(fill_value, shape), dtype
        ),
        np.diag_indices_from: lambda arr: np.diag_indices(len(arr), arr.ndim),
        np.isscalar: lambda x: isinstance(x, Array) and not x._tensor.is_array,
        isinstance: lambda x, kinds: (
            isinstance(x, kinds) or (isinstance(x, Array) and issubclass(_type(x), kinds))
        ),
        type: lambda x: _type(x) if isinstance(x, Array) else type(x),
    }
    if special:
        traced |= {special.logsumexp: _logsumexp, special.log_softmax: _log_softmax}
        traced[special.softmax] = lambda x, axis=None: np.exp(_log_softmax(x, axis))
    if linalg:
        traced |= {linalg.norm: np.linalg.norm, linalg.eigh: _eigh, linalg.eigvalsh: lambda a: _eigh(a)[0]}
    if sparse:
        traced[sparse.issparse] = lambda x: isinstance(x, Array) and x._tensor.is_sparse
    return {
        **{real: partial(_if_traced, ours, real) for real, ours in traced.items()},
        math.fsum: lambda terms: _if_traced(lambda each: reduce(add, each), math.fsum, list(terms)),
    }


def _trace() -> Trace:
    trace = active_trace.get()
    assert trace, "only a function that is being traced is redirected"
    return trace


def _arrays_in(*trees: Any) -> list[Array]:
    return [leaf for leaf in leaves_of(trees) if isinstance(leaf, Array)]


def _if_traced(ours: Function, real: Function, /, *arguments: Any, **named: Any) -> Any:
    if not _arrays_in(arguments, named):
        return real(*arguments, **named)
    try:
        if inspect.isfunction(ours):
            inspect.signature(ours).bind(*arguments, **named)
    except TypeError as refusal:
        error = UnsupportedError(
            f"cannot differentiate `{real.__name__}` with these arguments: {refusal}", span=here()
        )
        raise _trace().refusing(error) from None
    return ours(*arguments, **named)


def _on_values(function: Function, /, *arguments: Any, **named: Any) -> Any:
    """SciPy and NumPy's generators take a traced array for a sequence, which can go wrong in silence."""
    if _trace().has_values and _arrays_in(arguments, named):
        home = getattr(function, "__module__", None) or type(function.__self__).__module__  # type: ignore[attr-defined]
        name = f"{home.partition('._')[0]}.{getattr(function, '__name__', type(function).__name__)}"
        arguments, named = plain_values((arguments, named), f"`{name}`")
    return function(*arguments, **named)


def _rehearsed(real: Function, ours: Function, /, *numbers: Any) -> Any:
    _trace().rehearse(real, *[x._tensor if isinstance(x, Array) else x for x in numbers])
    return ours(*numbers)


def _created(function: Function, /, *arguments: Any, **named: Any) -> Any:
    made = function(*arguments, **named)
    if type(made) is not np.ndarray or made.dtype.kind != "f" or not made.ndim:
        return made
    given = [*leaves_of((arguments, named)), getattr(function, "__self__", None)]
    is_shared = any(isinstance(each, np.ndarray) and np.may_share_memory(made, each) for each in given)
    return made if is_shared else matrix(made)


def _filled(function: Function, cell: float, /, shape: Any, dtype: Any = float, **named: Any) -> Any:
    """It takes no memory until it is written."""
    if np.dtype(dtype).kind != "f":
        return function(shape, dtype, **named)
    return np.full_like(as_array(np.dtype(dtype).type(cell)), cell, shape=shape)


def _array(a: Any, dtype: Any = None, *, copy: bool | None = True, order: Any = None, ndmin: int = 0) -> Any:
    array = _as_array(a, dtype)
    array = array.copy() if copy else array
    return array[(None,) * (ndmin - array.ndim)] if ndmin > array.ndim else array


def _as_array(a: Any, dtype: Any = None, order: Any = None) -> Any:
    array = as_array(a)
    return array if dtype is None else array.astype(dtype, copy=False)


def _as_number(kind: type, x: Any) -> Any:
    if isinstance(x, Array) and not x._tensor.node.trace:
        return kind(x)
    return x.astype(np.float64).item() if kind is float else as_array(x).astype(kind)


def _type(array: Array) -> type:
    """What it would be in a plain call."""
    tensor = array._tensor
    if original := _trace().type_of_original(tensor):
        return original
    if tensor.is_sparse:
        return sys.modules["scipy.sparse"].csr_array  # type: ignore[no-any-return]
    scalar = tensor.dtype.type()
    return np.ndarray if tensor.is_array else type(scalar.item() if tensor.is_weak else scalar)


def _from_scipy(name: str, x: Array) -> Any:
    import scipy.special

    return getattr(scipy.special, name)(x)


def _eigh(a: Any, *, lower: bool = True) -> Any:
    return tuple(np.linalg.eigh(a, "L" if lower else "U"))


def _logsumexp(a: Any, axis: Any = None, b: Any = None, keepdims: bool = False) -> Any:
    if b is None:
        return np.logaddexp.reduce(as_array(a), axis, keepdims=keepdims)  # type: ignore[call-overload]
    a, b = np.broadcast_arrays(as_array(a), as_array(b))
    peak = np.where(b != 0, a, -np.inf).max(axis, keepdims=True)._detached()
    shift = np.where(np.isfinite(peak), peak, 0)
    shifted = np.where(b != 0, a - shift, np.minimum(a - shift, LARGEST_EXPONENT))
    total = np.log((b * np.exp(shifted)).sum(axis, keepdims=True)) + shift
    return total if keepdims else total.squeeze(axis)


def _log_softmax(x: Any, axis: Any = None) -> Any:
    return as_array(x) - _logsumexp(x, axis, keepdims=True)
