"""The loop IR of one unit, which shares an array of words with Python.

Python reads a value from its *home*, a word in which it is stored as soon as it is computed. So an exit or a
callback has nothing to save, and is one instruction.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from matfuse.loops import ir
from matfuse.loops.builder import Kernel
from matfuse.loops.ir import F64, FLOATS, I64, Body, Name, Target
from matfuse.loops.values import Pointer, Value, Variable

CALLBACK, STATUS, TURNS, MOST_TURNS, FIRST_FREE = range(5)
PURE = frozenset(
    {*ir.ARITHMETIC, *ir.BITWISE, *ir.COMPARISONS, "select", "convert", "bits", "offset", "math"}
)


class Code(Kernel):
    """It also finds common subexpressions, of which NumPy's rules for slices and sizes make many."""

    def __init__(self, target: Target) -> None:
        super().__init__(target)
        self.words = self.array(I64)
        self.word_count = FIRST_FREE
        self.prologue: Body = []
        self.early: set[int] = set()  # the values that the prologue computes
        self._homes: dict[int, int] = {}
        self._unstored: set[int] = set()
        self._outer: list[Body] = []
        self._facts: dict[Any, tuple[Any, Body]] = {}

    @contextmanager
    def writing(self, body: Body) -> Iterator[None]:
        self._outer.append(self.body)
        try:
            with super().writing(body):
                yield
        finally:
            self._outer.pop()

    @contextmanager
    def rewriting(self, body: Body) -> Iterator[None]:
        """Adds to a body that was finished earlier, where later values are not in scope."""
        outer, self._outer, current, self.body = self._outer, [], self.body, body
        try:
            yield
        finally:
            self._outer, self.body = outer, current

    def recall(self, key: Any) -> Any:
        """What `remember` was given, if that was on the way to this statement."""
        value, body = self._facts.get(key, (None, None))
        return value if body is self.body or any(body is each for each in self._outer) else None

    def remember(self, key: Any, value: Any) -> None:
        self._facts[key] = value, self.body

    def checkpoint(self) -> Callable[[], None]:
        """Gives what takes back all the statements from here on."""
        body, length, facts = self.body, len(self.body), dict(self._facts)

        def take_back() -> None:
            del body[length:]
            self._facts = facts

        return take_back

    def let(self, element: str, lanes: int, opcode: str, *operands: Name, attribute: Any = None) -> Value:
        if opcode not in PURE:
            return super().let(element, lanes, opcode, *operands, attribute=attribute)
        names = [
            each.serial if each.number is None else (each.element, repr(each.number)) for each in operands
        ]
        key = element, lanes, opcode, attribute, *names
        if (result := self.recall(key)) is None:
            self.remember(key, result := super().let(element, lanes, opcode, *operands, attribute=attribute))
        if self.body is self.prologue:
            self.early.add(result.serial)
        return result  # type: ignore[no-any-return]

    def new_token(self) -> int:
        """A number that is above 0, above all earlier ones, and above the serials of all earlier values."""
        return next(self._serials)

    def bytes_at(self, address: Value) -> Pointer:
        return Pointer(address, "u8")

    def new_words(self, count: int) -> int:
        self.word_count += count
        return self.word_count - count

    def incoming(self, word: int, element: str) -> Value:
        """What Python has written there: a double, or a 64-bit integer."""
        value = self.words.viewed_as(F64 if element in FLOATS else I64).load(word, 1).to(element)
        self._homes[value.serial] = word
        if self.body is self.prologue:
            self.early.add(value.serial)
        return value

    def home(self, value: Value) -> int:
        if value.serial not in self._homes:
            self._homes[value.serial] = self.new_words(1)
            self._unstored.add(value.serial)
        return self._homes[value.serial]

    def shared_variable(self, element: str) -> Variable:
        """One that is in scope everywhere."""
        with self.rewriting(self.prologue):
            return Variable(self, self.constant(0, element))

    def complete(self) -> None:
        self.function.body[:] = self._with_stores(self.prologue + self.function.body)

    def _with_stores(self, body: Body) -> Body:
        self._facts.clear()
        with self.rewriting(result := list[ir.Statement]()):
            for statement in body:
                for inner in ir.bodies(statement):
                    inner[:] = self._with_stores(inner)
                result.append(statement)
                value = statement.result if type(statement) is ir.Operation else None
                if isinstance(value, Value) and value.serial in self._unstored:
                    word = self.words.viewed_as(F64 if value.element in FLOATS else I64)
                    word[self._homes[value.serial]] = value
        return result
