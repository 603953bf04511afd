"""Whole numbers are held in doubles, so a computation also finds the largest that must be exact."""

from __future__ import annotations

import math
from collections.abc import Sequence

from matfuse.api.exchange import BOOL, FLOAT, INT, Form
from matfuse.api.terms import Term, apply, in_order, is_cheap_to_store
from matfuse.ir import VARIABLE
from matfuse.ops.aggregates import AGGREGATES, Axis
from matfuse.ops.arithmetic import ABS, ADD, MAXIMUM, MULTIPLY, SQUARE, SUBTRACT
from matfuse.ops.cumulative import CUMSUM, ROW_CUMSUM
from matfuse.ops.numpy_arrays import SCATTER, NumpyCall
from matfuse.ops.numpy_cells import POWER, Ufunc
from matfuse.ops.products import MATMUL, TRANSPOSE

FIRST_INEXACT = 2.0**53  # 2^53 + 1 rounds to it
INEXACT = (
    "an integer reaches 2**53, where matfuse's float64 arithmetic loses its last digits: subtract an offset "
    "or take a remainder before the call, or write astype(float) if rounding is fine"
)
GROWING = {
    *(VARIABLE, ADD, SUBTRACT, MULTIPLY, SQUARE, POWER, MATMUL, CUMSUM, ROW_CUMSUM, SCATTER),
    *(AGGREGATES[ADD, axis] for axis in Axis),
}


def largest_integer(roots: Sequence[Term], whole_roots: Sequence[Term]) -> Term | None:
    """The greatest magnitude among the integers that matter, or None if none can be large.

    One that only becomes a float does not matter, since NumPy would round it there too.
    """
    order, matters = in_order(roots), set(whole_roots)
    for term in reversed(order):
        if term in matters if term.op is TRANSPOSE else _form(term).dtype is not FLOAT:
            matters.update(term.inputs)
    largest, known = None, dict[Term, Term]()
    for term in order:
        if term in matters and _may_be_large(term):
            known[term] = _magnitude(term, known)
            largest = known[term] if largest is None else apply(MAXIMUM, largest, known[term])
    return largest


def _form(term: Term) -> Form:
    return term.form or (term.op is TRANSPOSE and term.inputs[0].form) or Form((1, 1), BOOL)


def _may_be_large(term: Term) -> bool:
    grows = term.op in GROWING or isinstance(term.op, NumpyCall | Ufunc)
    only_counts = bool(term.inputs) and all(_form(source).dtype is BOOL for source in term.inputs)
    return grows and _form(term).dtype is INT and 0 not in _form(term).shape and not only_counts


def _magnitude(term: Term, known: dict[Term, Term]) -> Term:
    """A product that the optimiser may never form is bounded by its operands instead."""
    if is_cheap_to_store(term, _form(term)) or term.op not in (ADD, SUBTRACT, MULTIPLY, SQUARE, MATMUL):
        return _largest_cell(term)
    bounds = [known.get(source) or _largest_cell(source) for source in term.inputs]
    if term.op is not MATMUL:
        return apply(ADD if term.op is SUBTRACT else term.op, *bounds)
    left, right, product = (math.prod(_form(each).shape) for each in (*term.inputs, term))
    return apply(MULTIPLY, apply(MULTIPLY, *bounds), math.sqrt(left * right / product))


def _largest_cell(term: Term) -> Term:
    shape = _form(term).shape
    if 0 in shape:
        return apply(ABS, 0.0)
    magnitudes = apply(ABS, term.inputs[0] if term.op is TRANSPOSE else term)
    return apply(AGGREGATES[MAXIMUM, Axis.ALL], magnitudes) if shape else magnitudes
