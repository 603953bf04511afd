"""From a call of a NumPy function to its definition, with the options that all of them share."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from itertools import zip_longest
from operator import index
from typing import Any, TypeVar

import numpy as np

from matfuse.frontends.numpy.dtypes import loop_of, result_dtypes, widest
from matfuse.frontends.numpy.errors import AxisError, UnsupportedError, unsupported
from matfuse.frontends.numpy.layout import Shape, held_sizes
from matfuse.frontends.numpy.maps import by_ufunc, converted, python_type, widened
from matfuse.frontends.numpy.nodes import apply, cast
from matfuse.frontends.numpy.python_numbers import COMPARISONS
from matfuse.frontends.numpy.recorder import recorder
from matfuse.frontends.numpy.tensor import DEFINITIONS, Tensor, as_tensor
from matfuse.ir import Facts
from matfuse.ir.facts import BOOL, INT64, Dtype
from matfuse.ops.core.basics import RESULT
from matfuse.ops.core.call import Call
from matfuse.support.errors import KindError, ShapeError

Definition = Callable[..., Any]
F = TypeVar("F", bound=Definition)

# By the name of a ufunc, and the kind of its operands' dtype.
CELLWISE: dict[tuple[str, str], Definition] = {}
UFUNC_METHODS: dict[str, Definition] = {}  # such as "add.reduce"; and "matmul", which is not cellwise
# Options that say only how NumPy would store a result or reach it.
IMMATERIAL = frozenset(
    {"subok", "casting", "like", "device", "kind", "stable", "overwrite_input", "optimize"}
)
# Options that shape the program, so that a traced int in their place is fixed at its value.
WHOLE_NUMBERS = frozenset({"axis", "axis1", "axis2", "decimals", "k", "n", "offset", "ord"})


def defines(*keys: Any) -> Callable[[F], F]:
    """Its parameters must have NumPy's names and order. It may leave out those that it does not support."""

    def register(definition: F) -> F:
        for key in keys:
            if isinstance(key, str):
                UFUNC_METHODS[key] = definition
            else:
                DEFINITIONS[key] = partial(_call_function, key, definition)
        return definition

    return register


def define_each(definitions: dict[Any, Definition]) -> None:
    for key, definition in definitions.items():
        defines(key)(definition)


def define_cellwise(kinds: str, **definitions: Definition) -> None:
    """Each gets operands of one dtype, of one of these kinds. For any others the ufunc itself is called."""
    CELLWISE.update({(name, kind): each for name, each in definitions.items() for kind in kinds})


def one_axis(axis: Any, ndim: int) -> int:
    if isinstance(axis, tuple | list):
        raise UnsupportedError(f"this function takes one axis, not {axis}", hint="call it once for each")
    if not -ndim <= index(axis) < ndim:
        raise AxisError(f"axis {index(axis)} is out of bounds for an array of dimension {ndim}")
    return index(axis) % ndim


def several_axes(axes: Any, ndim: int) -> list[int]:
    """From one axis or a sequence of them."""
    found = [one_axis(axis, ndim) for axis in (axes if np.iterable(axes) else [axes])]
    if len(set(found)) < len(found):
        raise ShapeError(f"axis {axes} repeats")
    return found


def left_to_numpy(
    function: Definition,
    operands: Sequence[Tensor],
    *shapes: Shape,
    dtype: Dtype | None = None,
    **options: Any,
) -> Any:
    """A tensor for each of `shapes`, which `function` will compute, in `dtype` or in those that it gives."""
    kinds = tuple((a.dtype, a.ndim) for a in operands)
    dtypes = result_dtypes(function, kinds, **options) if dtype is None else [dtype]
    results = tuple(map(Facts.tensor, map(held_sizes, shapes), dtypes))
    op = Call(function, tuple(a.shape for a in operands), tuple(options.items()), results, shapes)
    node = apply(op, *[cast(a.node, a.dtype) for a in operands])
    nodes = [apply(RESULT, node, place) for place in range(len(shapes))] if len(shapes) > 1 else [node]
    tensors = tuple(map(Tensor, nodes, shapes, dtypes))
    tensors = tuple(map(widened, tensors)) if dtype is None else tensors
    return tensors if len(shapes) > 1 else tensors[0]


def require_storable(name: str, result: Tensor, out: Any) -> None:
    """What `out=` and `+=` demand."""
    fits = result.ndim <= out.ndim and all(
        size in (1, room) for size, room in zip(result.shape[::-1], out.shape[::-1])
    )
    if not fits:
        raise ShapeError(
            f"cannot store the result of `{name}`, of shape {result.shape}, in shape {out.shape}"
        )
    if not np.can_cast(result.dtype, widest(out.dtype) if recorder.get().widens else out.dtype, "same_kind"):
        raise KindError(
            f"cannot store the {result.dtype} result of `{name}` in an array of {out.dtype}",
            hint="write `a = a + b` for `a += b`, or start with astype(float)",
        )


def call_ufunc(ufunc: np.ufunc, method: str, inputs: Sequence[Any], named: dict[str, Any]) -> Any:
    name = ufunc.__name__ if method == "__call__" else f"{ufunc.__name__}.{method}"
    if method == "outer":
        a, b = [as_tensor(operand).__copy__() for operand in inputs]
        return call_ufunc(ufunc, "__call__", (a[(..., *[None] * b.ndim)], b), named)
    if method in ("reduce", "accumulate"):
        named.setdefault("axis", 0)
    definition = UFUNC_METHODS.get(name)
    if definition is None and (method != "__call__" or ufunc.signature):
        raise unsupported(name)
    where = named.pop("where", True) if method == "__call__" else True
    out, *more = named.pop("out", (None,))
    if more:
        raise unsupported(f"{name}(out=...)")
    operands = [*map(as_tensor, inputs)] if method != "at" else inputs
    result = _call(name, definition or _cellwise(ufunc), operands, named)
    if where is not True:
        result = np.where(as_tensor(where), result, False if out is None else out)
    return result if out is None else _store(name, result, out)


DEFINITIONS[np.ufunc] = call_ufunc


@lru_cache(maxsize=1024)
def _cellwise(ufunc: np.ufunc) -> Definition:
    def call(*operands: Tensor) -> Any:
        if ufunc in COMPARISONS:
            operands = tuple(map(_comparable, operands, operands[::-1]))
        elif ufunc in (np.sign, np.positive) and operands[0].dtype == BOOL and recorder.get().widens:
            return converted(operands[0], INT64 if ufunc is np.sign else BOOL)  # which NumPy refuses
        types = tuple([python_type(a) or a.dtype.char for a in operands])
        loop = loop_of(ufunc, types, recorder.get().widens)
        operands = tuple(map(converted, operands, loop))
        definition = CELLWISE.get((ufunc.__name__, loop[0].kind))
        if definition and len(set(loop[: ufunc.nin])) == 1:
            return definition(*operands)
        if ufunc.nout > 1:
            raise unsupported(ufunc.__name__)
        return by_ufunc(ufunc, operands, loop[-1])

    return call


def _comparable(a: Tensor, other: Tensor) -> Tensor:
    """A Python int is compared rightly with ints whose type cannot hold it."""
    if python_type(a) is not int or other.dtype.kind not in "biu":
        return a
    known, limits = a.node.known, np.iinfo(np.int64 if other.dtype == BOOL else other.dtype)
    fits = known is not None and limits.min <= int(known) <= limits.max
    return a if fits and not other.is_weak else a.__copy__()


def _call_function(function: Any, definition: Definition, /, *arguments: Any, **named: Any) -> Any:
    # Ours leave out `dtype` and `out`, so later arguments can only be matched by NumPy's names for them.
    names = _parameters(function) if len(arguments) > 2 and function is not np.einsum else ()
    for place, parameter in enumerate(names[: len(arguments)]):
        if place >= 2 and parameter in ("dtype", "out"):
            arguments, named = arguments[:place], dict(zip(names[place:], arguments[place:])) | named
            break
    return _call(f"{function.__module__}.{function.__name__}", definition, arguments, named)


def _call(name: str, function: Definition, arguments: Sequence[Any], named: dict[str, Any]) -> Any:
    out = named.pop("out", None)
    known, dtype = _parameters(function), None
    if named:
        dtype = None if "dtype" in known else named.pop("dtype", None)
        named = {k: v for k, v in named.items() if k in known or not (k in IMMATERIAL or v is None)}
        for option in named.keys() - set(known):
            raise unsupported(f"{name}({option}=...)")
    if dtype is not None and widest(dtype) != BOOL:
        arguments = [a.astype(dtype) if isinstance(a, Tensor) else a for a in arguments]
    if not WHOLE_NUMBERS.isdisjoint(known):
        arguments = [_settled(name, a) for name, a in zip_longest(known[: len(arguments)], arguments)]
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
    is_traced_int = parameter in WHOLE_NUMBERS and isinstance(value, Tensor) and value.dtype.kind in "iu"
    return index(value) if is_traced_int else value


@lru_cache(maxsize=1024)
def _parameters(function: Definition) -> tuple[str, ...]:
    try:
        return tuple(inspect.signature(function).parameters)
    except ValueError:  # older NumPy does not describe the functions that it has in C
        return ()


def _store(name: str, result: Tensor, out: Any) -> Any:
    require_storable(name, result, out)
    if not isinstance(out, Tensor):
        hint = "use the result, or start from np.zeros_like(X, shape=...), which is traced"
        out[...] = result._value(f"storing the result of `{name}` in an ndarray", hint)
    else:
        out[...] = result
    return out
