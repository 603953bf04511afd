"""From a call of a NumPy function to our own, with the options that all of them share."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from itertools import zip_longest
from operator import index
from typing import Any, TypeVar

import numpy as np

from matfuse.api import lookalikes
from matfuse.api.array import Array, as_array
from matfuse.api.errors import AxisError, TraceError, UnsupportedError
from matfuse.api.exchange import BOOL, FLOAT, INT, Dtype, Shape, dtype_for
from matfuse.api.places import activity
from matfuse.api.terms import apply
from matfuse.ops.core.basics import RESULT
from matfuse.ops.core.gather import NumpyCall
from matfuse.support.errors import KindError, ShapeError

F = TypeVar("F", bound=Callable[..., Any])

FUNCTIONS: dict[Any, Callable[..., Any]] = {}  # by NumPy's function, or by the name of a ufunc or its method
# Options that say only how NumPy would store a result or reach it.
IMMATERIAL = frozenset(
    {"subok", "casting", "like", "device", "kind", "stable", "overwrite_input", "optimize"}
)
# Options that shape the program, so that a traced int in their place is fixed at its value.
WHOLE_NUMBERS = frozenset({"axis", "axis1", "axis2", "decimals", "k", "n", "offset", "ord"})
RANKS = {BOOL: 0, INT: 1, FLOAT: 2}


def implements(*keys: Any) -> Callable[[F], F]:
    """Its parameters must have NumPy's names and order. It may leave out those that it does not support."""

    def register(function: F) -> F:
        FUNCTIONS.update(dict.fromkeys(keys, function))
        return function

    return register


def call_function(function: Any, arguments: Sequence[Any], named: dict[str, Any]) -> Any:
    name = f"{function.__module__}.{function.__name__}"
    if function not in FUNCTIONS:
        raise unsupported(name)
    # Ours leave out `dtype` and `out`, so later arguments can only be matched by NumPy's names for them.
    names = _parameters(function) if len(arguments) > 2 else ()
    for place, parameter in enumerate(names[: len(arguments)]):
        if place >= 2 and parameter in ("dtype", "out"):
            arguments, named = arguments[:place], dict(zip(names[place:], arguments[place:])) | named
            break
    result = _call(name, FUNCTIONS[function], arguments, dict(named))
    if arguments and isinstance(arguments[0], Array) and isinstance(result, Array):
        axis = named.get("axis", arguments[1] if len(arguments) > 1 else None)
        axis = _settled("axis", axis) if function.__name__ in lookalikes.REDUCTIONS else None
        lookalikes.review_call(function.__name__, arguments[0], axis, result)
    return result


def call_ufunc(ufunc: np.ufunc, method: str, inputs: Sequence[Any], named: dict[str, Any]) -> Any:
    from matfuse.api.functions.cells import by_ufunc

    name = ufunc.__name__ if method == "__call__" else f"{ufunc.__name__}.{method}"
    if method == "outer":
        a, b = map(as_array, inputs)
        return ufunc(a[(..., *[None] * b.ndim)], b, **named)
    if method in ("reduce", "accumulate"):
        named.setdefault("axis", 0)
    if name not in FUNCTIONS and method != "__call__":
        raise unsupported(name)
    where = named.pop("where", True) if method == "__call__" else True
    out, *more = named.pop("out", (None,))
    if more:
        raise unsupported(f"{name}(out=...)")
    operands = [*map(as_array, inputs)] if method != "at" else inputs
    result = _call(name, FUNCTIONS.get(name) or partial(by_ufunc, ufunc), operands, named)
    if where is not True:
        result = np.where(as_array(where), result, result.dtype.type(0) if out is None else out)
    return result if out is None else _store(name, result, out)


def unsupported(name: str, hint: str | None = None) -> UnsupportedError:
    hint = hint or "call it outside `jit`, or on what `compute()` returns"
    return UnsupportedError(f"`{name}` is not supported on matfuse arrays", hint=hint)


def common_type(*arrays: Array) -> Dtype:
    return max([array.dtype for array in arrays], key=RANKS.__getitem__)


def number_type(*arrays: Array) -> Dtype:
    return FLOAT if any(array.dtype is FLOAT for array in arrays) else INT


def one_axis(axis: Any, ndim: int) -> int:
    if isinstance(axis, tuple | list):
        raise UnsupportedError(f"this function takes one axis, not {axis}", hint="call it once for each")
    if not -ndim <= axis < ndim:
        raise AxisError(f"axis {axis} is out of bounds for an array of dimension {ndim}")
    return int(axis) % ndim


def left_to_numpy(
    function: Callable[..., Any],
    operands: Sequence[Array],
    *shapes: Shape,
    dtype: Dtype = FLOAT,
    **options: Any,
) -> Any:
    """An array for each of `shapes`, which NumPy's own `function` will compute."""
    ndims = tuple(max(operand.ndim, 1) for operand in operands)
    op = NumpyCall(function, ndims, tuple(options.items()), shapes)
    term = apply(op, *[operand._matrix for operand in operands])
    if len(shapes) == 1:
        return Array(term, shapes[0], dtype)
    return tuple(Array(apply(RESULT, term, place), shape, dtype) for place, shape in enumerate(shapes))


def _call(name: str, function: Callable[..., Any], arguments: Sequence[Any], named: dict[str, Any]) -> Any:
    out = named.pop("out", None)
    dtype = None
    if named:
        known = _parameters(function)
        dtype = None if "dtype" in known else named.pop("dtype", None)
        named = {k: v for k, v in named.items() if k in known or not (k in IMMATERIAL or v is None)}
        for option in named.keys() - set(known):
            raise unsupported(f"{name}({option}=...)")
    if dtype is not None and dtype_for(dtype) is not BOOL:
        arguments = [a.astype(dtype) if isinstance(a, Array) else a for a in arguments]
    if not WHOLE_NUMBERS.isdisjoint(_parameters(function)):
        arguments = [
            _settled(name, a) for name, a in zip_longest(_parameters(function)[: len(arguments)], arguments)
        ]
        named = {name: _settled(name, value) for name, value in named.items()}
    try:
        result = function(*arguments, **named)
    except TypeError:
        try:
            inspect.signature(function).bind(*arguments, **named)
        except TypeError as refusal:
            raise UnsupportedError(f"`{name}` is not supported with these arguments: {refusal}") from None
        raise
    result = result if dtype is None else result.astype(dtype)
    return result if out is None else _store(name, result, out)


def _settled(parameter: str, value: Any) -> Any:
    return (
        index(value)
        if parameter in WHOLE_NUMBERS and isinstance(value, Array) and value.dtype is INT
        else value
    )


@lru_cache(maxsize=1024)
def _parameters(function: Callable[..., Any]) -> tuple[str, ...]:
    try:
        return tuple(inspect.signature(function).parameters)
    except ValueError:  # older NumPy does not describe the functions that it has in C
        return ()


def _store(name: str, result: Array, out: Any) -> Any:
    """What `out=` and `+=` do."""
    if not out.shape and activity() == "operator":
        return result  # scalars are immutable
    fits = result.ndim <= out.ndim and all(
        size in (1, room) for size, room in zip(result.shape[::-1], out.shape[::-1])
    )
    if not fits:
        raise ShapeError(
            f"cannot store the result of `{name}`, of shape {result.shape}, in shape {out.shape}"
        )
    if RANKS[result.dtype] > RANKS[dtype_for(out.dtype)]:
        raise KindError(
            f"cannot store the {result.dtype} result of `{name}` in an array of {out.dtype}",
            hint="write `a = a + b` for `a += b`, or start with astype(float)",
        )
    if isinstance(out, Array) or not result._term.trace:
        out[...] = result
        return out
    if activity() == "operator":  # `total += traced`, where `total` was np.zeros(n): Python rebinds the name
        result._term.trace.buffers.note_overwrite(out)
        return np.broadcast_to(result.astype(out.dtype), out.shape).copy()
    hint = "use the result, or start from np.zeros_like(X, shape=...), which is traced"
    raise TraceError(f"`{name}` cannot store a traced result in an ndarray", hint=hint)
