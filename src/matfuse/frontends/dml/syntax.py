"""The syntax tree. Whatever a script can repeat without nesting is a flat sequence here."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple, TypeAlias

from matfuse.ir import Constant
from matfuse.support.errors import Span


class Literal(NamedTuple):
    value: Constant
    span: Span


class Name(NamedTuple):
    name: str
    span: Span


class Argument(NamedTuple):
    """`$name` or `$1`, from the command line."""

    name: str
    span: Span


class Indexed(NamedTuple):
    name: str
    rows: tuple[Expression, ...]  # nothing for all of them, one index, or both ends of a range
    cols: tuple[Expression, ...]
    span: Span


class Apply(NamedTuple):
    """A call of a function or builtin. Prefix operators and `[a, b]` are calls too."""

    function: str
    arguments: tuple[Expression, ...]
    keywords: tuple[Name | None, ...]  # one for each argument
    span: Span


class Link(NamedTuple):
    operator: str
    operand: Expression
    span: Span


class Chain(NamedTuple):
    """Binary operators, applied from left to right."""

    first: Expression
    links: tuple[Link, ...]
    span: Span


Expression: TypeAlias = Literal | Name | Argument | Indexed | Apply | Chain
Target: TypeAlias = Name | Indexed


class Assign(NamedTuple):
    target: Target
    value: Expression
    accumulates: bool  # `+=`
    span: Span


class Unpack(NamedTuple):
    """`[a, b] = f()`, or with no targets a call that stands alone."""

    targets: tuple[Target, ...]
    call: Apply
    span: Span


class Branch(NamedTuple):
    condition: Expression
    body: Statements
    span: Span


class If(NamedTuple):
    branches: tuple[Branch, ...]  # the `if` and each `else if`
    otherwise: Statements


class While(NamedTuple):
    condition: Expression
    body: Statements
    span: Span


class For(NamedTuple):
    variable: str
    bounds: tuple[Expression, ...]  # the start, the stop and perhaps a step
    options: tuple[tuple[Name, Expression], ...]
    body: Statements
    parallel: bool
    span: Span


Statement: TypeAlias = Assign | Unpack | If | While | For
Statements: TypeAlias = tuple[Statement, ...]


class Declaration(NamedTuple):
    name: str
    type_name: str  # matrix, frame, list, int, double, boolean, string or unknown
    default: Expression | None
    span: Span


class Function(NamedTuple):
    name: str
    parameters: tuple[Declaration, ...]
    results: tuple[Declaration, ...]
    body: Statements
    span: Span


class Import(NamedTuple):
    path: str  # with the folder of any earlier `setwd`
    span: Span


class Script(NamedTuple):
    body: Statements
    functions: dict[str, Function]
    imports: dict[str, Import]  # by namespace


def subexpressions(*roots: Expression) -> Iterator[Expression]:
    """The roots and every expression inside them."""
    pending = list(reversed(roots))
    while pending:
        yield (expression := pending.pop())
        match expression:
            case Indexed():
                pending += reversed(expression.rows + expression.cols)
            case Apply():
                pending += reversed(expression.arguments)
            case Chain():
                pending += reversed([expression.first, *[link.operand for link in expression.links]])


def statements_in(body: Statements) -> Iterator[Statement]:
    """Every statement, nested ones too, in the order of the text."""
    for statement in body:
        yield statement
        if isinstance(statement, If):
            for inner in (*[branch.body for branch in statement.branches], statement.otherwise):
                yield from statements_in(inner)
        elif isinstance(statement, While | For):
            yield from statements_in(statement.body)


def targets_of(statement: Statement) -> tuple[Target, ...]:
    if isinstance(statement, Assign):
        return (statement.target,)
    return statement.targets if isinstance(statement, Unpack) else ()
