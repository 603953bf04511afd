"""The loop IR: the one grammar that fused steps, routines and loop nests lower to.

    function   ::= name(parameter...) statement...
    statement  ::= [name =] opcode operand...        one operation, in `OPERATIONS`
                 | for name in range(start, stop, step): statement...
                 | parallel for first, stop in range(length): statement...
                 | if condition: statement... else: statement...
                 | section label [repeats]: statement...
                 | leave label [unless condition]
                 | suspend place
                 | return value

Every name is assigned once and has a type: an element, and a number of lanes. A loop over vectors is a `for`
whose values have several lanes. What changes as loops run is a `variable`, read with `get` and written with
`set`. A reduction is a variable that a loop folds into, and `while` is a section that repeats.
"""

from __future__ import annotations

from collections.abc import Container, Iterator
from typing import Any, NamedTuple, TypeAlias

# The elements of values. `I32` and `I8` are indices and flags, which widen as they are read; cells are not.
F64, F32, I64, I32, I8, MASK, POINTER = "double", "float", "i64", "i32", "i8", "i1", "ptr"
BITS = {1: "u8", 2: "u16", 4: "u32", 8: I64}  # an integer of each size
SIGNED = {1: "s8", 2: "s16", 4: "s32", 8: I64}
BYTES = {F64: 8, F32: 4, I32: 4, I8: 1, "u64": 8, POINTER: 8, MASK: 0}
BYTES |= {element: size for table in (BITS, SIGNED) for size, element in table.items()}
FLOATS = (F64, F32)

ARITHMETIC = ("add", "subtract", "multiply", "divide", "remainder")  # integers wrap, and divide toward zero
BITWISE = ("and", "or", "xor", "shift_left", "shift_right")  # the last shifts zeros in
COMPARISONS = ("<", "<=", ">", ">=", "==", "!=")  # false for NaN, but for `!=`

# What each opcode takes, where `[x]` is its attribute.
OPERATIONS = {
    **dict.fromkeys((*ARITHMETIC, *BITWISE, *COMPARISONS), "a, b"),
    "overflows": "[arithmetic] a, b: whether that would wrap around",
    "select": "mask, yes, no",
    "convert": "a: the same number in another element",
    "bits": "a: the same bits in another type",
    "any": "mask: whether it holds in some lane",
    "first_lanes": "count: a mask that holds in that many lanes, which may be none or more than there are",
    "lane_numbers": "0, 1, 2 and so on",
    "lane": "vector, position",
    "with_lane": "vector, value, position",
    "shuffle": "[order] a, b: the lanes of `a`, then of `b`, as the order numbers them",
    "math": "[name] operand...: one of the processor's functions, such as `sqrt` or `fmuladd`",
    "variable": "a place for one value",
    "get": "variable",
    "set": "variable, value",
    "scratch": "[element, count]: the address of an array that lives as long as the call",
    "offset": "[element] address, count",
    "load": "address, and perhaps a mask: the lanes that it leaves out are not read, and give 0",
    "store": "address, value, and perhaps a mask",
    "gather": "address, the bytes from it to each lane, mask",
    "scatter": "address, value, the bytes from it to each lane, mask",
    "prefetch": "[level] address",
    "atomic": "[load, store or add] address, value: in one order that all threads see",
    "call": "[name in the C library] argument...; or with no name, the function's address and its arguments",
}


class Target(NamedTuple):
    cpu: str
    features: str
    lanes: int  # doubles in a vector
    registers: int  # vector registers
    has_masks: bool = False  # it loads and stores some of a vector's lanes as fast as all of them


class Name:
    """An operand: the result of an earlier statement, a parameter, or if `number` is set a constant."""

    __slots__ = ("element", "lanes", "number", "serial")

    def __init__(self, element: str, lanes: int, serial: int, number: float | None = None) -> None:
        self.element, self.lanes, self.serial, self.number = element, lanes, serial, number


class Operation(NamedTuple):
    result: Name | None
    opcode: str
    operands: tuple[Name, ...]
    attribute: Any = None


class For(NamedTuple):
    """The step is positive."""

    counter: Name
    start: Name
    stop: Name
    step: Name
    body: Body


class Parallel(NamedTuple):
    """Runs `body` on runs from `first` up to `stop`, which together cover `range(length)`.

    Given a `team` of threads, there are `parts` runs, in any order and at once. The body cannot use the
    variables outside it, or leave it.
    """

    first: Name
    stop: Name
    length: Name
    parts: Name
    team: Name  # the address of `team.py`'s words, or 0
    body: Body


class If(NamedTuple):
    condition: Name
    then: Body
    otherwise: Body


class Section(NamedTuple):
    """Statements that can be left early. If it `repeats`, that is the only way out."""

    label: int
    repeats: bool
    body: Body


class Leave(NamedTuple):
    label: int
    unless: Name | None = None


class Suspend(NamedTuple):
    """Returns `place`. A call that passes that number goes on from here, with only its parameters set."""

    place: int


class Return(NamedTuple):
    value: Name


Statement: TypeAlias = Operation | For | Parallel | If | Section | Leave | Suspend | Return
Body: TypeAlias = list[Statement]


class Function(NamedTuple):
    """It takes addresses, doubles and 64-bit integers by C's convention, and returns an integer.

    If it suspends, its first parameter is the place to go on from. Any other number starts it at the top.
    """

    parameters: list[Name]
    body: Body


def bodies(statement: Statement) -> tuple[Body, ...]:
    if isinstance(statement, If):
        return statement.then, statement.otherwise
    return (statement.body,) if isinstance(statement, For | Parallel | Section) else ()


def walk(body: Body) -> Iterator[Statement]:
    """The statements of a body at every depth, each before those that it holds."""
    for statement in body:
        yield statement
        if type(statement) is not Operation:
            for inner in bodies(statement):
                yield from walk(inner)


def without(body: Body, dropped: Container[int]) -> Body:
    """Less the statements with these ids, at every depth."""
    kept: Body = []
    for statement in body:
        if id(statement) in dropped:
            continue
        if isinstance(statement, If):
            statement = If(statement.condition, *[without(inner, dropped) for inner in bodies(statement)])
        elif isinstance(statement, For | Parallel | Section):
            statement = statement._replace(body=without(statement.body, dropped))
        kept.append(statement)
    return kept


def operands(statement: Statement) -> tuple[Name, ...]:
    """What the statement itself reads, its bodies aside."""
    match statement:
        case Operation():
            return statement.operands
        case For():
            return statement.start, statement.stop, statement.step
        case Parallel():
            return statement.length, statement.parts, statement.team
        case If(name) | Return(name) | Leave(_, Name() as name):
            return (name,)
    return ()


def is_unsigned(element: str) -> bool:
    return element[0] == "u" or element == MASK
