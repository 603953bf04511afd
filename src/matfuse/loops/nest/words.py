"""The one array of 64-bit words in which a nest keeps all its state, and which Python shares."""

from __future__ import annotations

from collections.abc import Hashable
from enum import Enum
from typing import NamedTuple

from matfuse.ir import Block, For, Graph, Statement, While
from matfuse.loops.nest.program import TypedNest, Types
from matfuse.support.errors import Span

# The nest's own words.
(
    FUEL,  # how many more nanoseconds it may run before it returns, for Ctrl-C
    SAVED,  # the nanoseconds by which the interpreter would have been slower
    ANSWER,  # Python's, on a return: whether a condition holds, or a block should be tried again
    SHORT_SLOT,  # a slot whose buffer is too small, or 0
    WANTED_ROWS,
    WANTED_COLS,
    TEAM,  # the address of the team of threads, once there is one
    THREADS,
    SHAREABLE,  # the nanoseconds spent on steps that threads could share
    DGEMM,  # the addresses of BLAS's and LAPACK's routines, once they are loaded
    DGESV,
    FOR_BLAS,  # the nanoseconds spent on steps that those would do better
    OVERRUN,  # the nanoseconds of a step that exceeded its block's allowance, or 0
    CURRENT,  # for statistics: the step that is running
    FIRST_FREE,
) = range(15)

# The words of a loop, from its offset. Only `for` has the last three.
DONE, COUNT, FIRST, STEP, LOOP_WORDS = range(5)

# The words of a slot, which holds a variable or an intermediate result.
(
    TAG,
    ROWS,  # or a number's bits
    COLS,
    STRIDE,  # the cells from one row to the next: more than `COLS` only while columns are appended
    ADDRESS,
    CAPACITY,  # the cells that may be written; 0 for a matrix that something else holds too
    HANDLE,  # by which Python finds that memory
    INDPTR,  # these are for a sparse matrix
    INDICES,
    DATA,
    SOURCE,  # the handle of the sparse matrix whose rows these are
    SLOT_WORDS,
) = range(12)
BITS = ROWS
BUFFER = (ADDRESS, CAPACITY, HANDLE)

FINISHED = -1


class Reason(Enum):
    """Why a nest returns."""

    PAUSE = 0  # at the top of a loop
    STATEMENT = 1  # the interpreter must run it
    CONDITION = 2  # or read its condition
    BOUNDS = 3  # or its bounds
    HOISTED = 4  # or do some work that was hoisted from it


class Exit(NamedTuple):
    reason: Reason
    statement: Statement
    types: Types  # that the code after it expects
    assigned: frozenset[str]  # the variables whose tags it may not check
    is_planned: bool = False  # whether the statement is always left to the interpreter
    hoisted: Graph | None = None


class Step(NamedTuple):
    """What `-stats` counts and times."""

    title: str
    span: Span | None
    runs: int  # the offset of the word that counts them


class Layout:
    """Loops and the places of statements are the same in every compilation of a nest; slots are not."""

    def __init__(self, nest: TypedNest) -> None:
        self.size = FIRST_FREE
        self.numbers = nest.statements
        self.loops = {
            each: self.take(LOOP_WORDS) for each in nest.statements if isinstance(each, For | While)
        }
        self.first_slot = self.size
        self.allowances = {each: self.take(1) for each in nest.statements if isinstance(each, Block)}
        self.slots: dict[Hashable, int] = {name: self.take(SLOT_WORDS) for name in nest.names}
        self.capacities: dict[int, int] = {}  # that slots are known to need, so that they need not ask
        self.exits: dict[int, Exit] = {}
        self.steps: list[Step] = []

    def take(self, words: int) -> int:
        self.size += words
        return self.size - words

    def slot(self, key: Hashable) -> int:
        """A variable's, by its name; or under any other key, an intermediate result's."""
        return self.slots.get(key) or self.slots.setdefault(key, self.take(SLOT_WORDS))

    def reserve(self, slot: int, cells: int) -> None:
        self.capacities[slot] = max(self.capacities.get(slot, 0), cells)

    def place(self, exit: Exit) -> int:
        place = len(Reason) * self.numbers[exit.statement] + exit.reason.value + 1
        while exit.hoisted and place in self.exits:
            place += len(Reason) * len(self.numbers)
        self.exits[place] = exit
        return place
