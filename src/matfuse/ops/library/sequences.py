"""`seq`: evenly spaced numbers."""

import math
from typing import Any

from matfuse.ir import Facts, Node, NodeBuilder
from matfuse.ir.facts import FLOAT64
from matfuse.ops.composite import Interpreter, building, evaluate
from matfuse.ops.core.iota import Iota
from matfuse.ops.definition import operator
from matfuse.ops.library.recurrence import PROGRESSION
from matfuse.support.errors import ArgumentError
from matfuse.values import Dense


def _sequence_steps(first: float, last: float, step: float | None) -> tuple[float, int]:
    """The step that `seq` takes, and how many values it gives."""
    if not all(map(math.isfinite, (first, last, step or 0))):
        raise ArgumentError("the bounds and step of `seq` must be finite")
    if step is None or step == 1:
        step = 1.0 if first <= last else -1.0
    if first == last:
        return step, 1
    if step == 0 or (step > 0) != (last > first):
        raise ArgumentError(f"`seq` cannot get from {first:g} to {last:g} in steps of {step:g}")
    steps = last / step - first / step
    if not steps < 2**62:
        raise ArgumentError(f"`seq` from {first:g} to {last:g} in steps of {step:g} has too many values")
    count = math.floor(steps) + 1
    beyond = first + count * step
    return step, count + (beyond <= last if step > 0 else beyond >= last)


def _seq_facts(first: Facts, last: Facts, step: Facts) -> Facts:
    if first.value is None or last.value is None or (step.is_scalar and step.value is None):
        return Facts.matrix(None, 1)
    return Facts.matrix(_sequence_steps(first.value, last.value, step.value)[1], 1)


def _sequence(apply: Interpreter, first: float, last: float, incr: float | None) -> Any:
    step, count = _sequence_steps(first, last, incr)
    if first.is_integer() and step.is_integer() and max(abs(first), abs(last), abs(step)) < 2**52:
        return apply(Iota(FLOAT64), int(first), int(step) or 1, count)
    return apply(PROGRESSION, first, step, count)


def _expand_seq(build: NodeBuilder, first: Node, last: Node, incr: Node) -> Node | None:
    if not (first.is_literal and last.is_literal and incr.is_literal):
        return None
    step = None if incr.value is None else float(incr.value)
    sequence: Node = _sequence(building(build), float(first.value), float(last.value), step)
    return sequence


@operator("seq", facts=_seq_facts, expand=_expand_seq)
def SEQ(from_: float, to: float, incr: float | None = None) -> Dense:
    """A column counting from one number to another by repeated addition; by default in steps of 1 or -1."""
    sequence: Dense = _sequence(evaluate, from_, to, incr)
    return sequence
