"""What is lowered: a nest whose variables have types, and whose blocks are in primitives."""

from __future__ import annotations

from collections.abc import Mapping
from enum import IntEnum
from typing import NamedTuple

from matfuse.ir import Block, Body, For, Graph, If, Statement, While


class Tag(IntEnum):
    """What a variable holds."""

    UNSET = 0
    OTHER = 1  # something that stays with the interpreter, such as a list
    BOOL = 2
    INT = 3
    DOUBLE = 4
    DENSE = 5
    SPREAD = 6  # a matrix that the interpreter keeps sparse, held here with all its cells
    SPARSE = 7
    STRING = 8  # which stays with the interpreter too


TAG_OF_TYPE = {bool: Tag.BOOL, int: Tag.INT, float: Tag.DOUBLE}
TYPE_OF_TAG = {tag: kind for kind, tag in TAG_OF_TYPE.items()}
NUMBERS = frozenset(TYPE_OF_TAG)
USUAL_TRIPS = 8

# Each tag that a variable is expected to have, with its matrix's sizes or its number's value. None is any.
# Code checks the tag before it reads a variable, and trusts the rest: a value that does not fit is `OTHER`.
Type = Mapping[Tag, tuple[int | None, ...]]
Types = Mapping[str, Type]


def joined(a: Type, b: Type) -> Type:
    """The narrowest type that covers both."""
    if a == b:
        return a
    shared = {tag: tuple([x if x == y else None for x, y in zip(a[tag], b[tag])]) for tag in a if tag in b}
    return {**a, **b, **shared}


def all_joined(a: Types, b: Types) -> Types:
    return {**a, **b, **{name: joined(a[name], b[name]) for name in a if name in b}}


def branch_taken(branch: If, types: Types) -> Body | None:
    """The only body that can run, if the condition is a constant."""
    (tag, known), *others = types.get(branch.condition, {}).items() or [(Tag.UNSET, ())]
    if others or tag not in NUMBERS or known[0] is None:
        return None
    return branch.then if known[0] else branch.otherwise


def expected_trips(loop: For | While, types: Types) -> float:
    if isinstance(loop, While):
        return USUAL_TRIPS
    bounds = (loop.start, loop.stop, loop.step)
    start, stop, step = [types.get(name, {}).get(Tag.INT, (None,))[0] if name else 1 for name in bounds]
    return USUAL_TRIPS if start is None or stop is None or not step else abs((stop - start) / step) + 1


class Code(NamedTuple):
    """Straight-line work, for one type of each variable that it reads."""

    graph: Graph
    results: Types
    nanoseconds: float  # the longest that it may take; the interpreter does more work than that better


class Hoisted(NamedTuple):
    """Work that a block needs, done at its first use in each run of `loop`."""

    code: Code
    loop: For | While | int  # one of the nest's, or how many loops around the nest leave it unchanged too
    is_sized: bool  # whether all its sizes are constants, so that the interpreter may do it instead


class Version(NamedTuple):
    """A block for one kind of each variable: a number, or a matrix in one storage."""

    inputs: Types
    hoisted: tuple[Hoisted, ...]
    code: Code
    overhead: float  # the seconds that the interpreter would add to each run


class TypedNest(NamedTuple):
    loop: For | While
    statements: Mapping[Statement, int]  # numbered in the order of the text
    names: tuple[str, ...]
    given: tuple[str, ...]  # those that were set before its first iteration
    before: Mapping[Statement, Types]  # for a `while`, before its condition is read
    after: Mapping[Statement, Types]
    top: Types  # at the start of each iteration of `loop`
    versions: Mapping[Block, list[Version]]  # none for a block that is left to the interpreter
    seconds: Mapping[Block, float]  # what the work of a block takes there, as far as its sizes are known
