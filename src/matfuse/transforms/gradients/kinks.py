"""Functions that are better behaved at zero than their parts, such as a norm and its square."""

from __future__ import annotations

from matfuse.frontends.numpy.nodes import Recorded, apply
from matfuse.ops.core.arithmetic import ABS, ADD, DIVIDE, MULTIPLY, SQRT, SQUARE, power_slopes
from matfuse.ops.core.basics import AS_SCALAR
from matfuse.ops.core.map import Cellwise
from matfuse.ops.core.reduce import Reduce
from matfuse.ops.core.view import View
from matfuse.transforms.gradients.primitives import by_slopes
from matfuse.transforms.gradients.rules import Gain, equivalent, pullback
from matfuse.transforms.gradients.terms import Term

MOST_SQUARES = 16  # that are added up one by one


@equivalent(Cellwise)
def power_of_a_kink(node: Recorded) -> list[Recorded] | None:
    """`sqrt(s) ** 2` is `s`, and `abs(x) ** 2` is `x ** 2`. By parts, the first has a slope of `0 * Inf`."""
    exponent = _exponent(node)
    if exponent == 0.5 and node.op is not SQRT:
        return [apply(SQRT, node.inputs[0])]
    base = node.inputs[0]
    if exponent == 2 and _exponent(base) == 0.5:
        return [base.inputs[0]]
    return [apply(SQUARE, base.inputs[0])] if exponent == 2 and base.op is ABS else None


@pullback(SQRT)
def root(node: Recorded, g: Term) -> list[Gain]:
    """At zero a norm has the slope 0, as `abs` has. Any other root has an infinite one."""
    assert SQRT.derivative
    is_norm = _is_sum_of_squares(node.inputs[0])
    return by_slopes(node, g, (lambda y, a: a.holds.exact * (0.5 / y)) if is_norm else SQRT.derivative)


def _exponent(node: Recorded) -> float | None:
    """If it is a constant power of its first input."""
    op = node.op
    if op is SQUARE or (op is MULTIPLY and node.inputs[0] is node.inputs[1]):
        return 2
    is_power = isinstance(op, Cellwise) and op.derivative is power_slopes
    return 0.5 if op is SQRT else node.inputs[1].value if is_power else None


def _is_sum_of_squares(node: Recorded) -> bool:
    """Or a mean of them."""
    pending = [node]
    for part in pending:  # it grows as we go
        op = part.op
        is_sum = isinstance(op, Reduce) and op.fold is ADD
        if op is ADD and len(pending) < 2 * MOST_SQUARES:
            pending += part.inputs
        elif (
            is_sum or isinstance(op, View) or op is AS_SCALAR or (op is DIVIDE and part.inputs[1].is_literal)
        ):
            pending.append(part.inputs[0])
        elif _exponent(part) != 2:
            return False
    return True
