"""Lazy arrays: making them, computing them, and keeping a long loop's history short."""

from __future__ import annotations

from typing import Any

import numpy as np

from matfuse.api import terms
from matfuse.api.array import LONGEST_PENDING_CHAIN, Array, as_array, number
from matfuse.api.computation import Computation
from matfuse.api.errors import TraceError
from matfuse.api.exchange import FLOAT, Form, Owned, borrow, to_value
from matfuse.api.explanation import Explanation
from matfuse.api.places import blaming_the_user
from matfuse.api.results import Results
from matfuse.api.trees import map_tree
from matfuse.ir import VARIABLE
from matfuse.ops.core.view import TRANSPOSE
from matfuse.values import Sparse, Value


def matrix(data: Any, *, copy: bool = False) -> Array:
    """A lazy array of `data`: an ndarray, a SciPy sparse array, a table of numbers, a list or a Dask array.

    The data is borrowed: it is read whenever something is computed from it, and never changed. With
    `copy=True` the array owns a copy, and so keeps what it works out about it from one call to the next.
    """
    with blaming_the_user():
        array = as_array(data)
        if not copy or array._term.trace:
            return array.__copy__()
        _, data, flipped = data_of(array)
        if not array.shape:
            return number(data, array.dtype)
        value = to_value(data)
        if isinstance(value, Sparse):
            value = Sparse(value.shape, value.indptr.copy(), value.indices.copy(), value.data.copy())
        elif isinstance(value, np.ndarray) and (
            not isinstance(data, np.ndarray) or np.may_share_memory(value, data)
        ):
            value = value.copy()
        return Array(_leaf(TRANSPOSE(value) if flipped else value), *array._form)


def data_of(array: Array) -> tuple[Form, Any, bool]:
    """What `borrow` gives for a caller's array. Owned data stays as it is, with all that is known of it."""
    flipped = array.ndim == 2 and array._term.op is TRANSPOSE
    leaf = array._term.inputs[0] if flipped else array._term
    if leaf.op is VARIABLE and not leaf.trace:
        return array._form, leaf.data, flipped
    return borrow(compute(array))


def compute(*arrays: Any) -> Any:
    """The values of lazy arrays, or of tuples, lists and dicts of them, with common work done once.

    One argument gives one value, and several give a tuple.
    """
    with blaming_the_user():
        map_tree(_require_untraced, arrays)
        return Results(arrays[0] if len(arrays) == 1 else arrays).compute()


def explain(array: Array) -> Explanation:
    with blaming_the_user():
        _require_untraced(array)
        computation = Results(array).computation
        return Explanation(computation, computation.inputs())


def shorten(array: Array) -> None:
    """Replace a long history with its outcome, in this array and the others in use that it came from.

    It waits for an array that is cheap to store: a larger one may be a product that is best never formed.
    """
    if not _is_cheap_to_store(array) and array._term.depth < 4 * LONGEST_PENDING_CHAIN:
        return
    stored = [array]
    for term in terms.in_order([array._term])[:-1]:
        holder = term.holder() if term.holder and term.inputs else None
        if holder is not None and holder._own_term is term and _is_cheap_to_store(holder):
            stored.append(holder)
    whole = [holder._own_term for holder in stored if holder.dtype is not FLOAT]
    computation = Computation([holder._own_term for holder in stored], whole=whole)
    inputs = computation.inputs()
    for holder, value in zip(stored, computation.run(inputs)):
        holder._hold(_leaf(value))


def _is_cheap_to_store(array: Array) -> bool:
    return terms.is_cheap_to_store(array._own_term, array._form)


def _leaf(value: Value) -> terms.Term:
    if isinstance(value, int | float):
        return terms.variable(float(value))
    return terms.variable(Owned(value), terms.stored_cells(value))


def _require_untraced(leaf: Any) -> None:
    if isinstance(leaf, Array) and leaf._term.trace:
        leaf._term.trace.require_active()
        raise TraceError("a traced array has no value yet", hint="return it: `jit` computes the results")
