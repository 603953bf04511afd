"""The state of one compilation: the code so far, the values, and the exit that a failed check takes."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

from matfuse.compiler.python import code
from matfuse.compiler.python.code import Code
from matfuse.compiler.python.entry import ENTRY_OF_DICT, VARIABLES, Entry
from matfuse.compiler.python.exits import Environment, Exit, Frame, Outer, Variable, Why, restorer
from matfuse.compiler.python.passing import sizes_reader
from matfuse.compiler.python.state import State
from matfuse.compiler.python.values import (
    ENTRY,
    UNBOUND,
    Array,
    Container,
    Fails,
    Object,
    Place,
    Unread,
    Unsupported,
    has_parts,
    parts_of,
    with_parts,
)
from matfuse.compiler.python.work import (
    Work,
)
from matfuse.frontends.python.steps import ITERATOR, Loop, Step
from matfuse.loops import ir
from matfuse.loops.ir import I64, Target
from matfuse.loops.values import Pointer, Size, Value

GO_ON, RAISED, STOP = range(3)  # what a callback tells the code
FUEL = 1 << 22  # turns of a loop, or cells, between two looks at Python
MOST_MISPREDICTIONS = 2  # in a function, after which its code assumes nothing

Callback = Callable[[State], int | None]


@dataclass
class Hint:
    """What earlier compilations and runs have learnt about a step."""

    is_demoted: bool = False  # its checks keep failing, so NumPy or Python takes it
    is_irregular: bool = False  # something that its code assumed has turned out false
    abandoned: set[Any] = field(
        default_factory=set
    )  # the ways of taking many of its loop's turns that failed
    is_large: bool = False  # it has met enough work for threads
    is_unrolled: bool = False
    is_peeled: bool = False  # the first turn of its loop is compiled by itself
    grows: bool = False  # it makes a list of no fixed length
    obstacle: str = ""  # why it cannot be compiled
    results: dict[Any, list[Any]] = field(default_factory=dict)  # a call's surprises, by its operands' kinds


class Hints(WeakKeyDictionary[Step, Hint]):
    def of(self, step: Step) -> Hint:
        return self.setdefault(step, Hint())

    def count_irregular(self, steps: Iterable[Step]) -> int:
        return sum(self[step].is_irregular for step in steps if step in self)


class Making(NamedTuple):
    """Where the code makes a container."""

    step: Step
    path: tuple[Any, ...]
    loops: int  # how many are open there


class OutOfTime(Exception):
    pass


class Abandoned(Exception):
    """Several turns of a loop cannot be taken at once after all."""


def abandon_unless(condition: object) -> None:
    if not condition:
        raise Abandoned


@dataclass
class Worker:
    """Code that one of several threads runs. Where other code would exit, it sets a word and stops."""

    failed: Pointer
    label: int  # of the section that it leaves, which is also above the serials of all values from outside
    early: set[int]
    accesses: list[tuple[Array, tuple[Any, ...]]] = field(default_factory=list)  # with their indices
    written: list[Array] = field(default_factory=list)
    assigned: list[tuple[Any, Any]] = field(default_factory=list)  # variables, with their values
    has_loops: bool = False

    def knows(self, array: Array) -> bool:
        """Whether it is one array for all the threads."""
        sizes = [array.place.data, *array.shape, *array.place.strides]
        return all(
            each.serial < self.label or each.serial in self.early for each in sizes if isinstance(each, Value)
        )


class Restart(Exception):
    """A hint has changed, so the unit is compiled again from its start."""


class Context:
    def __init__(
        self, target: Target, roots: tuple[Any, ...], hints: Hints, deadline: Callable[[Work], float]
    ) -> None:
        self.k, self._deadline, self._due = Code(target), deadline, 0.0
        self.entry, self.hints, self.work = Entry(self.k, roots), hints, Work()
        self.env: Environment = {}
        self.is_reachable = True
        self.frames: list[Frame] = []
        self.path: tuple[Any, ...] = ()  # the calls and the turns of unrolled loops that lead here
        self.open_loops: list[tuple[Loop, bool]] = []  # that are not unrolled, and whether each could be
        self.assigned: set[str] = set()
        self.appended: set[Container] = set()  # the entry's lists that callbacks add to
        self.exits: list[Exit] = []
        self.callbacks: list[Callback] = []
        self.slots: list[int] = []
        self.watched: list[Step] = []  # those that tell if they outgrow one thread
        self.is_in_parallel, self.is_sure, self.counts_plain = False, True, True
        self.worker: Worker | None = None
        self.sweeps: list[Any] | None = None  # while a turn is recorded, the assignments that it would make
        self._only_exit: int | None = None
        self.lifter: Any = None  # while a nest is lifted, what takes its calls
        self._irregular: dict[Any, int] = {}
        self.fresh: list[Any] = []  # what this step has allocated
        self.called: dict[Step, set[str]] = {}
        self.fuel = self.k.shared_variable(I64)
        self.fuel.value = FUEL
        self._views = self.k.shared_variable(I64)  # how many have been made in loops
        self._before: Environment = {}
        self._failures: dict[Why, int] = {}

    @property
    def step(self) -> Step:
        return self.frames[-1].step

    @property
    def hint(self) -> Hint:
        return self.hints.of(self.step)

    # Values

    def read(self, key: Variable | Outer | Container) -> Any:
        """None for the contents of a container that the code has not made on this path."""
        if key in self.env:
            return self.env[key]
        if isinstance(key, Container):
            return None if key.source is None else self.entry.items(key)
        if isinstance(key, Outer):
            return self.entry.unread(key.holder, key.access.get, key.key)
        if key.depth:
            return UNBOUND
        if key.name.startswith(ITERATOR):
            return self.entry.iterator(key.name)
        return self.entry.unread(VARIABLES, ENTRY_OF_DICT.get, key.name)

    def new_container(self, kind: type, contents: tuple[Any, ...]) -> Container:
        container = Container(kind, Making(self.step, self.path, len(self.open_loops)))
        if any(container == value for value in self.reachable(self.env) if isinstance(value, Container)):
            raise Unsupported(f"it makes a {kind.__name__} while the one from the loop's last turn is in use")
        self.env[container] = contents
        return container

    def new_identity(self) -> Size:
        """A token for a view. In a loop, each turn makes another object, so there the code counts."""
        if not self.open_loops or self.worker:
            return self.k.new_token()
        self._views.value = token = self._views.value - 1
        return token

    def later(self) -> Environment:
        """Without the variables that this step reads for the last time."""
        depth, step = len(self.frames) - 1, self.step
        needed = step.next.live - step.writes if hasattr(step, "next") else step.reads
        spent = {Variable(depth, name) for name in step.reads - needed}
        return {key: value for key, value in self.env.items() if key not in spent}

    def is_iterated_at_once(self) -> bool:
        """Whether this step's result is read only by a call of the kind that a loop's header makes."""
        return self.step in self.frames[-1].program.headers

    def resolved(self, value: Any) -> Any:
        return self.entry.value(value.source) if isinstance(value, Unread) else value

    def fully_resolved(self, value: Any) -> Any:
        value = self.resolved(value)
        return with_parts(value, map(self.fully_resolved, parts_of(value))) if has_parts(value) else value

    def reachable(
        self, env: Environment, looks_into_formulas: bool = True, closed: Iterable[int] = ()
    ) -> Iterator[Any]:
        """Every value that the variables lead to, each after its parts. It stops at the `closed` ids."""
        seen: set[Any] = set(closed)

        def visit(value: Any) -> Iterator[Any]:
            if (identity := value if isinstance(value, Container) else id(value)) not in seen:
                seen.add(identity)
                if isinstance(value, Container):
                    yield from visit(env.get(value))
                elif looks_into_formulas or not isinstance(value, Array):
                    for part in parts_of(value):
                        yield from visit(part)
                yield value

        for key, value in list(env.items()):
            if not (isinstance(key, Container) and key.source is None):
                yield from visit(value)

    def owners(self) -> list[tuple[Size, int | None]]:
        """Those of all that this step, a later one or an exit may need, each with its origin."""
        found: dict[int, tuple[Size, int | None]] = {}
        held: Environment = {Variable(-1, ""): tuple(self.fresh)}
        for value in (*self.reachable(self._before), *self.reachable(self.env | held)):
            if isinstance(value, Array) and isinstance(place := value.cells, Place) and place.origin != ENTRY:
                found[id(place.owner)] = place.owner, place.origin
            elif isinstance(value, Object) and value.source is None:
                found[id(value.owner)] = value.owner, ENTRY
        return list(found.values())

    def live_owners(self) -> Callable[[State], list[int]]:
        return sizes_reader(self.k, [owner for owner, _ in self.owners()])

    # Exits

    def begin(self, step: Step) -> None:
        """From here on, a failed check leaves this step to Python."""
        self.frames[-1] = self.frames[-1]._replace(step=step)
        self._before, self._failures, self.fresh = dict(self.env), {}, []
        self.work.steps.pop((self.path, step), None)

    def undo(self) -> None:
        self.env, self.fresh = dict(self._before), []

    def forget_failure(self) -> None:
        """An array has moved to memory, so that the exit need not compute it again."""
        self._failures = {}

    def exit_number(self, why: Why, reason: str = "") -> int:
        if self._only_exit is not None:
            return self._only_exit
        self.check_time()
        frames = tuple(self.frames)
        self.exits.append(Exit(why, reason, frames, restorer(self.k, self._before, frames, self.assigned)))
        return len(self.exits) - 1

    def leave(self, why: Why, reason: str = "") -> None:
        abandon_unless(self.sweeps is None and not (self.worker and reason))
        self._exit(self.exit_number(why, reason))
        self.is_reachable = False

    def require(self, condition: Value | bool) -> None:
        if isinstance(condition, bool) or condition.number is not None:
            if not (condition if isinstance(condition, bool) else condition.number):
                raise Fails
        elif self.lifter:
            if not self.assumes(condition):
                raise Fails
        elif not self.k.recall(key := ("holds", condition.serial)):
            self.k.remember(key, True)
            self.leave_unless(condition, self._failure(Why.FAILED))

    def assumes(self, *conditions: Value | bool) -> bool:
        """Whether to write simpler code, for when they hold. If they ever do not, it is compiled again."""
        given = [self.k.constant(each, ir.MASK) for each in conditions]
        unproved = [each for each in given if not (each.number or self.k.recall(("holds", each.serial)))]
        if unproved and (not self.may_assume() or any(map(self.k.expected.may_fail, unproved))):
            return False
        for condition in unproved:
            self.k.remember(("holds", condition.serial), True)
            self.leave_unless(condition, self._failure(Why.MISPREDICTED))
        return True

    def may_assume(self) -> bool:
        if (program := self.frames[-1].program) not in self._irregular:
            self._irregular[program] = self.hints.count_irregular(program.steps)
        return not self.hint.is_irregular and self._irregular[program] < MOST_MISPREDICTIONS

    def _failure(self, why: Why) -> int:
        if self._only_exit is not None:
            return self._only_exit
        if why not in self._failures:
            if other := [*self._failures.values()]:
                self.exits.append(replace(self.exits[other[0]], why=why))
            self._failures[why] = len(self.exits) - 1 if other else self.exit_number(why)
        return self._failures[why]

    def require_all(self, conditions: Iterable[Value | bool]) -> None:
        for condition in conditions:
            self.require(condition)

    def leave_unless(self, condition: Value, exit: int) -> None:
        with self.k.when(condition) as otherwise:
            otherwise()
            self._exit(exit)

    def _exit(self, number: int) -> None:
        if self.worker:
            self.worker.failed[0] = 1
            self.k.leave(self.worker.label)
        else:
            self.k.finish(number)

    def call_back(self, callback: Callback) -> Value:
        """Runs it in Python, and gives its answer. If it raises an error, the code exits."""
        abandon_unless(self._only_exit is None)
        k = self.k
        k.words[code.STATUS] = RAISED
        k.call_address(k.words.pointer(code.CALLBACK), k.constant(len(self.callbacks)))
        self.callbacks.append(callback)
        self.require((status := k.words[code.STATUS]) != RAISED)
        return status

    def spend(self, fuel: Size) -> None:
        self.fuel.value = self.fuel.value - fuel

    # Threads

    @contextmanager
    def in_parallel(self, count: Size, parts: Size, team: Pointer) -> Iterator[tuple[Value, Value]]:
        self.is_in_parallel = self.work.uses_threads = True
        try:
            with self.k.parallel(count, parts, team) as run:
                yield run
        finally:
            self.is_in_parallel = False

    @contextmanager
    def as_worker(self, failed: Pointer, fuel: int) -> Iterator[Worker]:
        k, outer = self.k, self.fuel
        with k.own_variables(), k.section() as label:
            self.worker, self.fuel, self._only_exit = Worker(failed, label, k.early), k.variable(fuel), 0
            yield self.worker
        self.worker, self.fuel, self._only_exit = None, outer, None

    @contextmanager
    def recording(self) -> Iterator[list[Any]]:
        """Inside it, no memory is touched, and so every check can exit to this step."""
        self._only_exit, self.sweeps = self._failure(Why.MISPREDICTED), []
        yield self.sweeps
        self._only_exit = self.sweeps = None

    def report_if_outgrown(self, condition: Value) -> None:
        self.watched.append(self.step)
        with self.k.when(condition):
            self.k.words[code.OUTGROWN] = len(self.watched)

    def check_time(self) -> None:
        if (now := time.perf_counter()) > self._due:
            self._due = self._deadline(self.work)
            if now > self._due:
                raise OutOfTime


_current: ContextVar[Context] = ContextVar("context")
current, make_current, forget_current = _current.get, _current.set, _current.reset
