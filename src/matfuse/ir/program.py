"""Structured control flow. All computing happens in blocks: other statements only name variables.

Names that start with `%` are the compiler's own temporaries.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from enum import Enum
from typing import NamedTuple, TypeVar, dataclass_transform

from matfuse.ir.facts import Facts
from matfuse.ir.graph import Graph
from matfuse.support.errors import Span

T = TypeVar("T")


@dataclass_transform(eq_default=False, frozen_default=True, field_specifiers=(field,))
def _record(cls: type[T]) -> type[T]:
    """Compared by identity. Only mypy holds it frozen: `frozen=True` would add 3 ms to every start."""
    return dataclass(eq=False, repr=False)(cls)


@_record
class Block:
    """A basic block."""

    graph: Graph
    last_uses: frozenset[str] = frozenset()  # variables whose present value nothing reads afterwards


@_record
class If:
    """A branch on a variable that an earlier block assigned."""

    condition: str
    then: Body
    otherwise: Body
    span: Span


@_record
class While:
    """A loop that runs `test`, and then `body` for as long as `condition` holds."""

    test: Body  # assigns `condition`
    condition: str
    body: Body
    span: Span


@_record
class Parallel:
    """What makes a `For` a `parfor`."""

    results: tuple[str, ...]  # outer matrices whose cells the iterations write
    accumulators: tuple[str, ...]  # outer matrices that the iterations add to
    options: Mapping[str, str]  # option -> the variable that holds its value


@_record
class For:
    """A counted loop, with both ends included. Its bounds are read once."""

    variable: str
    start: str
    stop: str
    step: str | None  # None counts by one, up or down
    body: Body
    span: Span
    parallel: Parallel | None = None


@_record
class Call:
    """A call to one of the program's own functions."""

    function: str  # a key of `Program.functions`
    arguments: Mapping[str, str]  # parameter -> variable; the other parameters take their defaults
    results: tuple[str, ...]  # variables for the leading results
    span: Span
    last_uses: frozenset[str] = frozenset()


@_record
class Evaluate:
    """Calls to functions whose names are values."""

    function: str  # the variable that holds the name; for `paramserv`, a list of all its arguments
    arguments: tuple[str, ...]
    result: str
    builtin: str  # "eval", "evalList" or "paramserv"
    scope: str  # tells `Program.find` which file's names apply
    span: Span


@_record
class Free:
    """Forget variables that nothing reads again."""

    variables: frozenset[str]


Statement = Block | If | While | For | Call | Evaluate | Free
Body = tuple[Statement, ...]


@_record
class Parameter:
    """A parameter or result. The function's own body checks and converts to the declared type."""

    name: str
    declared: Facts
    default: Body | None = None  # assigns the parameter, in the callee, where a call leaves it out


class Wanted(Enum):
    """What is asked of a function's derivative."""

    GRADIENT = "grad"
    BOTH = "value_and_grad"
    HESSIAN_PRODUCT = "hvp"


class Derivative(NamedTuple):
    """Stands for the body of a function that is derived from another, and takes the same arguments."""

    function: str  # a key of `Program.functions`
    wanted: Wanted
    by: tuple[str, ...]  # parameters
    at_nonzeros: tuple[str, ...]  # those of them whose zeros are held fixed

    @staticmethod
    def vector_for(parameter: str) -> str:
        """The further argument that the Hessian multiplies."""
        return f"%vector.{parameter}"


@_record
class Function:
    """Its body sees only its parameters, and assigns its results."""

    name: str  # as messages give it
    parameters: tuple[Parameter, ...]
    results: tuple[Parameter, ...]
    body: Body
    span: Span
    derivative: Derivative | None = None


@_record
class Program:
    """A main body, and the functions that it may call."""

    body: Body
    functions: Mapping[str, Function] = field(default_factory=dict)
    # find(scope, name) gives a key of `functions`, translating the function and its callees if need be.
    find: Callable[[str, str], str] | None = None


def bodies(statement: Statement) -> tuple[Body, ...]:
    """The bodies directly inside a statement."""
    if isinstance(statement, If):
        return statement.then, statement.otherwise
    if isinstance(statement, While):
        return statement.test, statement.body
    return (statement.body,) if isinstance(statement, For) else ()


def map_bodies(statement: Statement, change: Callable[[Body], Body]) -> Statement:
    if isinstance(statement, If):
        return replace(statement, then=change(statement.then), otherwise=change(statement.otherwise))
    if isinstance(statement, While):
        return replace(statement, test=change(statement.test), body=change(statement.body))
    return replace(statement, body=change(statement.body)) if isinstance(statement, For) else statement


def walk(body: Body) -> Iterator[Statement]:
    """Every statement, nested ones too, in the order of the text."""
    pending = list(reversed(body))
    while pending:
        statement = pending.pop()
        yield statement
        for inner in reversed(bodies(statement)):
            pending.extend(reversed(inner))


def reads(statement: Statement) -> set[str]:
    """The variables that the statement itself reads, its bodies aside."""
    match statement:
        case Block():
            return set(statement.graph.variables)
        case If() | While():
            return {statement.condition}
        case For():
            options = statement.parallel.options.values() if statement.parallel else ()
            return {statement.start, statement.stop, *filter(None, [statement.step]), *options}
        case Call():
            return set(statement.arguments.values())
        case Evaluate():
            return {statement.function, *statement.arguments}
    return set()


def writes(statement: Statement) -> set[str]:
    """The variables that the statement itself assigns, its bodies aside."""
    match statement:
        case Block():
            return set(statement.graph.outputs)
        case For():
            return {statement.variable}
        case Call():
            return set(statement.results)
        case Evaluate():
            return {statement.result}
    return set()


def all_reads(body: Body) -> set[str]:
    return {name for statement in walk(body) for name in reads(statement)}


def all_writes(body: Body) -> set[str]:
    return {name for statement in walk(body) for name in writes(statement)}


def with_callees(body: Body, functions: Mapping[str, Function]) -> list[Body]:
    """The body, and once each those of the functions that it may lead to."""
    found, called = [body], set()
    for each in found:
        for statement in walk(each):
            if isinstance(statement, Call) and statement.function not in called:
                called.add(statement.function)
                found.append(functions[statement.function].body)
    return found


def mentions(body: Body) -> set[str]:
    return {name for each in walk(body) for name in (*reads(each), *writes(each), *merges(each))}


def merges(statement: Statement) -> set[str]:
    """The outer variables that a `parfor` shares, even if optimising has removed the writes to them."""
    parallel = statement.parallel if isinstance(statement, For) else None
    return {*parallel.results, *parallel.accumulators} if parallel else set()


def count_nodes(body: Body) -> int:
    """A statement that is no block counts as one."""
    return sum([len(each.graph.nodes) if isinstance(each, Block) else 1 for each in walk(body)])
