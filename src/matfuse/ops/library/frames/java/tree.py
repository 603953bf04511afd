"""A typed expression, and the closure that evaluates it."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple, TypeAlias

from matfuse.ops.library.frames.java.values import Thrown


class Constant(NamedTuple):
    type: str
    value: Any


class Argument(NamedTuple):
    """What the lambda is given. Two parameters are the halves of one argument."""

    type: str


class Call(NamedTuple):
    """A method, an operator or a conversion. It evaluates all its operands."""

    type: str
    name: str  # by which `kernels` knows it: `String.substring(int)`, `int +`, `int to double`
    run: Callable[..., Any]
    operands: tuple[Expression, ...]
    gives_null: bool = False


class Choice(NamedTuple):
    """`?:`, `&&` or `||`. It evaluates one branch."""

    type: str
    condition: Expression
    then: Expression
    otherwise: Expression

    @property
    def operands(self) -> tuple[Expression, ...]:
        return self.condition, self.then, self.otherwise


Expression: TypeAlias = Constant | Argument | Call | Choice


def call(
    type: str, name: str, run: Callable[..., Any], *operands: Expression, gives_null: bool = False
) -> Expression:
    """A `Call`, or its value if the operands are constants."""
    values = [operand.value for operand in operands if isinstance(operand, Constant)]
    if len(values) == len(operands):
        with suppress(Thrown):  # its branch may never be taken
            return Constant(type, run(*values))
    return Call(type, name, run, operands, gives_null)


def may_be_null(expression: Expression) -> bool:
    match expression:
        case Constant():
            return expression.value is None
        case Choice():
            return may_be_null(expression.then) or may_be_null(expression.otherwise)
    return isinstance(expression, Call) and expression.gives_null


def closure(expression: Expression) -> Callable[[Any], Any]:
    """The expression as a function of the lambda's argument."""
    match expression:
        case Constant(value=value):
            return lambda _: value
        case Argument():
            return lambda x: x
        case Choice():
            condition, then, otherwise = map(closure, expression.operands)
            return lambda x: then(x) if condition(x) else otherwise(x)
    run = expression.run
    # A Python call is most of a step's cost, so the commonest shapes make as few as they can.
    match expression.operands:
        case [Argument()]:
            return run
        case [Argument(), Constant(value=value)]:
            return lambda x: run(x, value)
        case [left, Constant(value=value)]:
            first = closure(left)
            return lambda x: run(first(x), value)
        case [only]:
            operand = closure(only)
            return lambda x: run(operand(x))
    operands = [closure(operand) for operand in expression.operands]
    return lambda x: run(*[operand(x) for operand in operands])
