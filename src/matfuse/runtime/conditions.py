"""Reading the conditions and loop bounds that blocks have computed."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from matfuse.backends.reference.variables import Variables, unset_variable
from matfuse.ir import For
from matfuse.ops.signature import Parameter, describe, facts_of
from matfuse.support.errors import ArgumentError, Error, Span

TRUTH_VALUES = (int, float, np.bool_, np.number)
BOUND = Parameter.of("bound", int)


def holds(variables: Variables, condition: str, span: Span) -> bool:
    value = variables.get(condition)
    if isinstance(value, TRUTH_VALUES):
        return bool(value)
    if value is None:
        raise unset_variable(condition, span)
    facts = facts_of(value)
    hint = "as.scalar() or sum() makes a scalar of a matrix" if facts.is_matrix else None
    raise ArgumentError(
        f"a condition must be TRUE, FALSE or a number, not {describe(facts)}", hint=hint, span=span
    )


def iterations_of(loop: For) -> Callable[[Variables], range]:
    def bound(variables: Variables, name: str) -> int:
        value = variables.get(name)
        if type(value) is int:
            return value
        if value is None:
            raise unset_variable(name, loop.span)
        if not BOUND.fits(facts := facts_of(value), loosely=True):
            raise ArgumentError(f"a loop's bounds must be numbers, not {describe(facts)}", span=loop.span)
        try:
            return int(BOUND.convert(value))
        except Error as error:
            raise error.at(loop.span) from None

    def iterations(variables: Variables) -> range:
        start, stop = bound(variables, loop.start), bound(variables, loop.stop)
        step = bound(variables, loop.step) if loop.step else 1 if start <= stop else -1
        if step == 0:
            raise ArgumentError("a loop's step must be a whole number other than 0", span=loop.span)
        return range(start, stop + (1 if step > 0 else -1), step)

    return iterations
