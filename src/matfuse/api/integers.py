"""Whole numbers are held in doubles, so a computation also finds the largest that must be exact."""

from __future__ import annotations

from collections.abc import Sequence

from matfuse.api.exchange import BOOL, FLOAT, INT, Form, plane
from matfuse.api.terms import Term, apply, in_order, is_cheap_to_store, transposed
from matfuse.ir import LITERAL, VARIABLE
from matfuse.ops.core.arithmetic import ABS, ADD, MAXIMUM, MULTIPLY, POWER, SQUARE, SUBTRACT
from matfuse.ops.core.contract import MATMUL
from matfuse.ops.core.gather import SCATTER, NumpyCall
from matfuse.ops.core.map import Ufunc
from matfuse.ops.core.reduce import AGGREGATES, Axis
from matfuse.ops.core.scan import CUMSUM, ROW_CUMSUM
from matfuse.ops.core.view import BROADCAST, TRANSPOSE

FIRST_INEXACT = 2.0**53  # 2^53 + 1 rounds to it
INEXACT = (
    "an integer may reach 2**53, where float64 arithmetic loses its last digits: subtract an offset "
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
    largest, bounds = None, dict[Term, Term]()
    for term in order:
        if term in matters and _may_be_large(term):
            if (bound := _bound(term, bounds)) is not None:
                bounds[term] = bound
            magnitude = bound or _largest_cell(term)
            largest = magnitude if largest is None else apply(MAXIMUM, largest, magnitude)
    return largest


def _form(term: Term) -> Form:
    return term.form or (term.op is TRANSPOSE and term.inputs[0].form) or Form((1, 1), BOOL)


def _may_be_large(term: Term) -> bool:
    if term.op is LITERAL:
        return _form(term).dtype is INT and abs(term.data) >= FIRST_INEXACT
    grows = term.op in GROWING or isinstance(term.op, NumpyCall | Ufunc)
    only_counts = bool(term.inputs) and all(_form(source).dtype is BOOL for source in term.inputs)
    return grows and _form(term).dtype is INT and 0 not in _form(term).shape and not only_counts


def _bound(term: Term, bounds: dict[Term, Term]) -> Term | None:
    """For what the optimiser may never form: a product, and arithmetic on one or on a broadcast."""
    if term.op is MATMUL:
        ones = apply(BROADCAST, 1.0, plane(_form(term).shape)[1], 1)
        return apply(AGGREGATES[MAXIMUM, Axis.ALL], _magnitudes_times(term, ones))
    operands = [source.inputs[0] if source.op is TRANSPOSE else source for source in term.inputs]
    is_formed = is_cheap_to_store(term, _form(term)) and bounds.keys().isdisjoint(operands)
    if is_formed or term.op not in (ADD, SUBTRACT, MULTIPLY, SQUARE):
        return None
    return apply(
        ADD if term.op is SUBTRACT else term.op, *[bounds.get(x) or _largest_cell(x) for x in operands]
    )


def _magnitudes_times(term: Term, column: Term) -> Term:
    """`|A| @ (|B| @ column)` for `A @ B`, and so on down a chain. With ones, it bounds a row's cells."""
    pending = [(term, False)]
    while pending:
        term, is_flipped = pending.pop()
        if term.op is TRANSPOSE:
            pending.append((term.inputs[0], not is_flipped))
        elif term.op is MATMUL:
            pending += [(factor, is_flipped) for factor in term.inputs[:: -1 if is_flipped else 1]]
        else:
            magnitudes = apply(ABS, term)
            column = apply(MATMUL, transposed(magnitudes) if is_flipped else magnitudes, column)
    return column


def _largest_cell(term: Term) -> Term:
    shape = _form(term).shape
    if 0 in shape:
        return apply(ABS, 0.0)
    magnitudes = apply(ABS, term.inputs[0] if term.op is TRANSPOSE else term)
    return apply(AGGREGATES[MAXIMUM, Axis.ALL], magnitudes) if shape else magnitudes
