"""Matrix products, in all the ways that NumPy spells them."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

import numpy as np

from matfuse.api.array import Array, as_array
from matfuse.api.exchange import BOOL, FLOAT, Origin
from matfuse.api.functions.dispatch import FUNCTIONS, common_type, implements, unsupported
from matfuse.api.functions.reductions import total
from matfuse.api.functions.shapes import diagonal, ravel
from matfuse.api.terms import apply, transposed
from matfuse.ops.core.contract import MATMUL
from matfuse.support.errors import ArgumentError, ShapeError

Labelled = tuple[str, Any]  # an array, with a letter for each axis


@implements("matmul", "matvec", "vecmat", np.linalg.matmul)
def matmul(x1: Any, x2: Any) -> Any:
    a, b = as_array(x1), as_array(x2)
    if not a.shape or not b.shape:
        raise ShapeError("`@` needs vectors or matrices, not a scalar", hint="`*` scales an array")
    if a.shape[-1] != b.shape[0]:
        hint = "try .T on the left" if a.shape[0] == b.shape[0] else None
        raise ShapeError(
            f"cannot multiply shape {a.shape} by shape {b.shape}",
            label=f"{a.shape[-1]} columns on the left, {b.shape[0]} rows on the right",
            hint=hint or ("try .T on the right" if a.shape[-1] == b.shape[-1] else None),
        )
    dtype = common_type(a, b)
    if a.ndim == b.ndim == 1:
        return total(a * b).astype(dtype)
    term = apply(MATMUL, transposed(b._term), a._term) if a.ndim == 1 else apply(MATMUL, a._term, b._term)
    product = Array(term, a.shape[:-1] + b.shape[1:], dtype, a._form.sparse and b._form.sparse)
    if not a._term.origins & Origin.TABLE:  # an ndarray times a table is an ndarray
        term.origins &= ~Origin.TABLE
    return product.astype(FLOAT).astype(BOOL) if dtype is BOOL else product


@implements(np.dot)
def dot(a: Any, b: Any) -> Any:
    a, b = as_array(a), as_array(b)
    return matmul(a, b) if a.shape and b.shape else a * b


@implements(np.linalg.multi_dot)
def multi_dot(arrays: Sequence[Any]) -> Any:
    return reduce(matmul, arrays)  # the optimiser chooses the order


@implements(np.einsum)
def einsum(subscripts: str, *operands: Any) -> Any:
    """As products and sums of at most two dimensions, contracting a pair of operands at a time."""
    if not isinstance(subscripts, str) or "." in subscripts:
        raise unsupported("einsum` with an ellipsis or with lists of `axes", "give every axis a letter")
    given, arrow, wanted = subscripts.replace(" ", "").partition("->")
    wanted = wanted if arrow else "".join(sorted(c for c, n in Counter(given).items() if n == 1 and c != ","))
    pending: list[Labelled] = list(zip(given.split(","), map(as_array, operands)))
    described = len(pending) == len(operands) == given.count(",") + 1 and set(wanted) <= set(given)
    if not described or any(len(letters) != array.ndim for letters, array in pending):
        raise ArgumentError(f"the subscripts {subscripts!r} do not describe these operands")
    pending = [(l[0], diagonal(a)) if len(l) == 2 and l[0] == l[1] else (l, a) for l, a in pending]
    while len(pending) > 1:
        first, *others = pending
        place = max(range(len(others)), key=lambda at: len(set(first[0]) & set(others[at][0])))
        second = others.pop(place)
        pending = [_contract(first, second, wanted + "".join(letters for letters, _ in others)), *others]
    return _arranged(_summed(pending[0], wanted), wanted)


def _summed(operand: Labelled, needed: str) -> Labelled:
    letters, array = operand
    axes = tuple(axis for axis, letter in enumerate(letters) if letter not in needed)
    return "".join(c for c in letters if c in needed), total(array, axes).astype(
        array.dtype
    ) if axes else array


def _arranged(operand: Labelled, order: str) -> Any:
    """With its axes in that order, and one of size 1 for each letter that it lacks."""
    letters, array = operand
    array = array.T if list(letters) != [letter for letter in order if letter in letters] else array
    return array[tuple(slice(None) if letter in letters else None for letter in order)]


def _contract(a: Labelled, b: Labelled, needed: str) -> Labelled:
    a, b = _summed(a, needed + b[0]), _summed(b, needed + a[0])
    shared = [letter for letter in a[0] if letter in b[0]]
    if len(shared) == 1 and shared[0] not in needed:
        left, right = a[0].replace(shared[0], ""), b[0].replace(shared[0], "")
        return left + right, matmul(_arranged(a, left + shared[0]), _arranged(b, shared[0] + right))
    letters = "".join(dict.fromkeys(a[0] + b[0] if len(a[0]) >= len(b[0]) else b[0] + a[0]))
    return _summed((letters, _arranged(a, letters) * _arranged(b, letters)), needed)


@implements(np.kron)
def kron(a: Any, b: Any) -> Any:
    a, b = as_array(a), as_array(b)
    shape = (1,) * (a.ndim - b.ndim) + b.shape
    a = a.reshape((1,) * (b.ndim - a.ndim) + a.shape)
    spread = a
    for axis, count in enumerate(shape):
        spread = np.repeat(spread, count, axis)
    return spread * np.tile(b, a.shape)


SPELLINGS: dict[Any, Callable[..., Any]] = {
    "vecdot": lambda a, b, axis=-1: total(a * b, axis),
    np.linalg.vecdot: lambda x1, x2, axis=-1: total(as_array(x1) * x2, axis),
    np.vdot: lambda a, b: matmul(ravel(as_array(a)), ravel(as_array(b))),
    np.inner: lambda a, b: dot(a, as_array(b).T),
    np.outer: lambda a, b: matmul(ravel(as_array(a))[:, None], ravel(as_array(b))[None, :]),
    np.trace: lambda a, offset=0: total(diagonal(a, offset)),
}
FUNCTIONS.update(SPELLINGS)
