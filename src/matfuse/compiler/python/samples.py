"""Asking NumPy: a call on tiny operands tells the type of a result, so that we keep no table of them."""

from __future__ import annotations

import inspect
import math
from collections.abc import Sequence
from types import FunctionType
from typing import Any

import numpy as np

from matfuse.compiler.python import kinds
from matfuse.compiler.python.context import current
from matfuse.compiler.python.operands import expect
from matfuse.compiler.python.values import (
    Array,
    Compound,
    Container,
    Either,
    Object,
    Scalar,
    has_parts,
    parts_of,
    same,
    with_parts,
)
from matfuse.support.warning_filters import silenced

LARGEST_INT = 8  # a larger one is a size, or else its value does not matter
EFFECTS = frozenset({"rng", "seed", "random_state", "show", "disp", "verbose"})  # parameters that tell of one


def sample(value: Any, length: int) -> Any:
    """A real value of the same kind, whose axes have that length."""
    cx = current()
    match value := cx.resolved(value):
        case Scalar(source=int(source)) if value.dtype.kind in "iu":
            return sample(cx.entry.examples[source], length)
        case Scalar():
            return value.type(1)
        case Array():
            return _array(value, length)
        case Either():
            return sample(value.options[0], length)
        case Container(type=kind):
            return kind(sample(cx.read(value), length))
        case Compound(build, parts):
            return build(*sample(parts, length))
        case Object(example):
            return _object(example, length)
    if has_parts(value):
        return with_parts(value, [sample(part, length) for part in parts_of(value)])
    is_large = isinstance(value, int | np.integer) and abs(int(value)) > LARGEST_INT
    return type(value)(length) if is_large else value


def _array(array: Array, length: int) -> Any:
    """Its ints are valid indices, and as a matrix it is positive definite."""
    shape = [1 if same(size, 1) else length for size in array.shape]
    cells = kinds.empty(shape, array.dtype, array.order)
    cells[...] = np.arange(math.prod(shape)).reshape(shape) % length if array.dtype.kind in "iu" else 1
    if array.ndim > 1:
        cells[..., range(min(shape[-2:])), range(min(shape[-2:]))] = (
            3 if array.dtype.kind in "fc" else length - 1
        )
    return cells


def _object(example: Any, length: int) -> Any:
    if kinds.is_sparse(example):
        return type(example)(np.ones((length,) * example.ndim, example.dtype))
    if kinds.is_generator(example):
        return type(example)(np.random.PCG64(0))
    return list(example)


def asked(function: Any, arguments: Sequence[Any], named: dict[str, Any], length: int) -> Any:
    """The result, or else the error."""
    if _has_effects(function):
        return RuntimeError("only the real call may be made")
    try:
        given = sample(tuple(arguments), length)
        keywords = {name: sample(each, length) for name, each in named.items()}
        with silenced(), np.errstate(all="ignore"):
            return function(*given, **keywords)
    except Exception as error:
        return error


def _has_effects(function: Any) -> bool:
    """Some of SciPy's functions print a log, or draw from the global generator."""
    if not str(getattr(function, "__module__", "")).startswith("scipy") or type(function) is not FunctionType:
        return False
    return (
        not EFFECTS.isdisjoint(inspect.signature(function).parameters)
        or "sparse.linalg" in function.__module__
    )


def order_given_by(function: Any, arguments: Sequence[Any]) -> Sequence[int]:
    """That of the axes of its result in memory. The samples are dense, so no operand may be broadcast."""
    for each in arguments:
        is_dense = not isinstance(each, Array) or len(each.ranked) == sum(
            not same(size, 1) for size in each.shape
        )
        expect(is_dense, "a broadcast array")
    expect(not isinstance(result := asked(function, arguments, {}, 2), Exception))
    return kind.order if (kind := kinds.array_kind(result)) else ()
