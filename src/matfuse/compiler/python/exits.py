"""Making Python's objects from the values of a unit, for an exit or for a call."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from matfuse.compiler.python.code import Code
from matfuse.compiler.python.entry import Access
from matfuse.compiler.python.passing import Reader, array_reader, scalar_reader, word_reader
from matfuse.compiler.python.state import State
from matfuse.compiler.python.values import (
    UNBOUND,
    Array,
    Compound,
    Container,
    Either,
    Formula,
    Object,
    Scalar,
    Unread,
    is_constant,
    parts_of,
)
from matfuse.frontends.python.lowering import Program
from matfuse.frontends.python.steps import TEMPORARY, Step


class Variable(NamedTuple):
    depth: int  # of its frame
    name: str


class Outer(NamedTuple):
    """A global, a cell or an attribute. Python's copy is assigned when the code exits."""

    holder: int
    access: Access
    key: Any


# The variables, and what has been assigned outside them. Whatever is missing is as the entry found it.
Environment: TypeAlias = dict[Variable | Outer | Container, Any]


class Frame(NamedTuple):
    """The function that a unit starts in, or a helper that is inlined."""

    program: Program
    step: Step  # in all frames but the last, a call
    globals: int  # the source of that dict
    function: int = 0  # a helper's source


class Why(Enum):
    DONE = auto()  # it has come to the end of what it was compiled for
    LEFT = auto()  # the step is Python's
    FAILED = auto()  # the step raises an error, or its operands are not what the code can take
    MISPREDICTED = auto()  # something that the code assumed does not hold
    SURPRISED = auto()  # the step is done, with a result of another kind
    PAUSED = auto()


class Boxing:
    """Makes functions that give a value's Python object."""

    def __init__(self, k: Code, env: Environment) -> None:
        self.k, self.env = k, env
        self.wholes: list[Callable[[State], None]] = []
        self._formulas: dict[int, Reader] = {}
        self._choices: list[tuple[Reader, int]] = []
        self._contents: dict[Container, Reader | None] = {}

    def reader(self, value: Any) -> Reader:
        match value:
            case Scalar():
                return self._once(id(value), scalar_reader(self.k, value))
            case Array(cells=Formula() as formula):
                if id(value) not in self._formulas:
                    replayed = _replayed(formula.replay, self.reader(formula.operands))
                    self._formulas[id(value)] = self._once(id(value), replayed)
                return self._formulas[id(value)]
            case Array():
                return self._array(value)
            case Unread(source) | Object(source=int(source)):
                return lambda state: state.entry[source]
            case Object():
                owner = word_reader(self.k, value.owner)
                return lambda state: state.objects[owner(state)]
            case Container():
                return self._container(value)
            case Either():
                return self._either(value)
        if is_constant(value):
            return lambda state: value
        parts = [*map(self.reader, parts_of(value))]
        if type(value) is tuple:
            return self._once(id(value), lambda state: tuple([part(state) for part in parts]))
        build = value.build if isinstance(value, Compound) else slice
        return self._once(id(value), lambda state: build(*[part(state) for part in parts]))

    def _once(self, key: Any, read: Reader) -> Reader:
        return lambda state: (
            state.boxed[key] if key in state.boxed else state.boxed.setdefault(key, read(state))
        )

    def _array(self, array: Array) -> Reader:
        read, order, choices = array_reader(self.k, array), array.order, tuple(self._choices)

        def move_if_whole(state: State) -> None:
            if all(tag(state) == option for tag, option in choices):
                owner, token, geometry = read(state)
                if token == 0:
                    state.move_out(owner, geometry, order)

        if not isinstance(array.place.owner, int):
            self.wholes.append(move_if_whole)
        return lambda state: state.array(*read(state))

    def _either(self, either: Either) -> Reader:
        tag, options = word_reader(self.k, either.tag), []
        for number, option in enumerate(either.options):
            self._choices.append((tag, number))
            options.append(self.reader(option))
            self._choices.pop()
        return lambda state: options[tag(state)](state)

    def _container(self, container: Container) -> Reader:
        contents, source = self._contents, container.source
        if source is not None:
            return lambda state: state.entry[source]
        if container not in contents:
            contents[container] = None  # it may hold itself
            contents[container] = self.reader(self.env[container])

        def made(state: State) -> Any:
            if container not in state.boxed:
                state.boxed[container] = result = container.type()
                _fill(result, None, contents[container](state))  # type: ignore[misc]
            return state.boxed[container]

        return made


def _replayed(replay: Callable[..., Any], operands: Reader) -> Reader:
    def read(state: State) -> Any:
        with np.errstate(all="ignore"):
            return replay(*operands(state))

    return read


def _fill(container: Any, _: object, contents: Any) -> None:
    if type(container) is list:
        container[:] = contents
    else:
        container.update(contents)  # code never deletes a key


CONTENTS = Access(lambda container, _: container, _fill)


@dataclass
class Exit:
    """A way out of a unit. It leaves Python as it would be before the last frame's step."""

    why: Why
    reason: str
    frames: Sequence[Frame]
    restore: Callable[[State, dict[str, Any]], list[dict[str, Any]]]  # gives each frame's variables
    on_surprise: Callable[[Any], bool] | None = None  # takes the result, and says whether to compile again


def restorer(
    k: Code, env: Environment, frames: Sequence[Frame], assigned: set[str]
) -> Callable[[State, dict[str, Any]], list[dict[str, Any]]]:
    boxing, live = Boxing(k, env), frames[0].step.live
    variables = [(key, boxing.reader(value)) for key, value in env.items() if type(key) is Variable]
    writes = [(*key, boxing.reader(value)) for key, value in env.items() if type(key) is Outer]
    writes += [
        (key.source, CONTENTS, None, boxing.reader(value))
        for key, value in env.items()
        if type(key) is Container and key.source is not None
    ]
    wholes, count = boxing.wholes, len(frames)
    kept = live | {key.name for key, _ in variables if not key.depth}

    def restore(state: State, own: dict[str, Any]) -> list[dict[str, Any]]:
        state.is_exiting = True
        state.boxed.clear()
        for move in wholes:
            move(state)
        for holder, access, key, read in writes:
            if (value := read(state)) is not UNBOUND:
                access.set(state.entry[holder], key, value)
        for name in [name for name in own if name not in kept]:
            if name in assigned or name.startswith(TEMPORARY):
                del own[name]
        found = [own, *[{} for _ in range(1, count)]]
        for (depth, name), read in variables:
            found[depth][name] = value = read(state)
            if value is UNBOUND:
                del found[depth][name]
        return found

    return restore
