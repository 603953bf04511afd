"""Functions that are better behaved at zero than their parts, such as a norm and its square."""

from __future__ import annotations

from matfuse.frontends.numpy.nodes import Recorded, apply
from matfuse.ops.core.arithmetic import ABS, MULTIPLY, SQRT, SQUARE, power_slopes
from matfuse.ops.core.map import Cellwise
from matfuse.transforms.gradients.primitives import by_slopes
from matfuse.transforms.gradients.rules import Gain, equivalent, pullback
from matfuse.transforms.gradients.terms import Term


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
    """Its slope at 0 is infinite. That of a norm is 0 all the same, since squares are flat there."""
    assert SQRT.derivative
    return [gain.exact for gain in by_slopes(node, g, SQRT.derivative) if isinstance(gain, Term)]


def _exponent(node: Recorded) -> float | None:
    """If it is a constant power of its first input."""
    op = node.op
    if op is SQUARE or (op is MULTIPLY and node.inputs[0] is node.inputs[1]):
        return 2
    is_power = isinstance(op, Cellwise) and op.derivative is power_slopes
    return 0.5 if op is SQRT else node.inputs[1].value if is_power else None
