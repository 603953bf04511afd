"""Choosing between an operator's reference and its compiled routine, by what compiling would repay."""

from __future__ import annotations

import importlib
import time
from collections.abc import Callable
from typing import Any

import numpy as np

from matfuse.compiler.observer import Observer
from matfuse.compiler.payback import Account
from matfuse.ir import Facts, Operator, Routine
from matfuse.ops.definition import Definition
from matfuse.ops.signature import Parameter, facts_of, is_double_matrix
from matfuse.plan import Operation, cost
from matfuse.support import settings
from matfuse.values import Sparse, Value

SECONDS_TO_CALL = 30e-6  # a reference that is quicker than this is never replaced


def accelerated(
    step: Operation,
    reference: Callable[..., Value],
    observer: Observer,
    account_for: Callable[[Operator], Account],
) -> Callable[..., Value]:
    """What runs `step`: `reference` itself, or a function that turns to a routine once that pays."""
    op, routine = step.op, step.op.routine
    if routine is None:
        return reference
    inputs = [node.facts for node in step.inputs]
    result, is_eager = step.outputs[0].facts, settings.current().level >= 3
    least = 0 if is_eager else SECONDS_TO_CALL
    is_settled = not result.is_opaque and all(map(_is_settled, inputs))
    if is_settled and cost.replaced_seconds(routine, op, result, *inputs) <= least:
        return reference
    account, path = account_for(op), routine.path
    fewest_cells = 0 if is_eager else routine.fewest_dense_cells

    def run(*values: Value) -> Any:
        if type(values[0]) is np.ndarray and values[0].size < fewest_cells and type(values[-1]) is not Sparse:
            return reference(*values)
        given = [facts_of(value) for value in values]
        if isinstance(op, Definition) and not op.accepts(given, loosely=False):
            return reference(*values)  # a 1 x 1 matrix stands for a number, yet to be checked
        result = op.facts(*given)  # which raises what the reference would
        if not all(_suits(routine, *each) for each in zip(values, given)):
            return reference(*values)
        seconds = cost.replaced_seconds(routine, op, result, *given)
        plain = reference
        if isinstance(op, Definition):
            plain, values = op.function, tuple(map(Parameter.convert, op.each_parameter(), values))
        if seconds <= least or any(facts.remote for facts in given):
            return plain(*values)
        if is_eager or account.repays(seconds):
            account.price = 0
            computed = _run(path, op, values, observer)
            if computed is not None:
                return computed
        start = time.perf_counter()
        computed = plain(*values)
        account.lose(time.perf_counter() - start)
        return computed

    return run


def routine_at(path: str) -> Any:
    module, function = path.split(".")
    return getattr(importlib.import_module(f"matfuse.backends.cpu.routines.{module}"), function)


def _suits(routine: Routine, value: Value, facts: Facts) -> bool:
    """A routine reads every tensor as doubles, row after row."""
    if facts.encoding:
        return routine.takes_encoded
    is_strided = isinstance(value, np.ndarray) and not (value.flags.c_contiguous or routine.takes_strides)
    converts = routine.takes_ints and facts.is_matrix and facts.dtype.kind in "iu"
    return not facts.is_tensor or ((is_double_matrix(facts) or converts) and not is_strided)


def _is_settled(facts: Facts) -> bool:
    return facts.value is not None if facts.is_scalar else not facts.is_opaque


def _run(path: str, op: Operator, values: tuple[Value, ...], observer: Observer) -> Any:
    from matfuse.backends.cpu import jit
    from matfuse.backends.cpu.routines import compiling

    if not jit.is_available():
        return None
    token = compiling.listener.set(lambda seconds: observer.compiled(op.name, seconds))
    try:
        return routine_at(path)(*values) if isinstance(op, Definition) else routine_at(path)(op, *values)
    finally:
        compiling.listener.reset(token)
