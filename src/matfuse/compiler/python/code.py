"""The loop IR of one unit, which shares an array of words with Python.

Python reads a value from its *home*, a word in which it is stored as soon as it is computed. So an exit or a
callback has nothing to save, and is one instruction.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from matfuse.compiler.python.expectations import Expectations
from matfuse.loops import ir
from matfuse.loops.builder import Kernel
from matfuse.loops.ir import F64, FLOATS, I64, Body, Target
from matfuse.loops.values import LARGEST_FOLDED, Pointer, Size, Value, Variable

CALLBACK, STATUS, TURNS, MOST_TURNS, TEAM, THREADS, OUTGROWN, FIRST_FREE = range(8)
PURE = frozenset(
    {*ir.ARITHMETIC, *ir.BITWISE, *ir.COMPARISONS, "select", "convert", "bits", "offset", "math"}
    | {"first_lanes", "lane_numbers"}
)
DROPPABLE = PURE | {"load", "gather", "get", "shuffle", "lane", "with_lane", "any", "overflows"}


class Code(Kernel):
    """It also finds common subexpressions, of which NumPy's rules for slices and sizes make many."""

    def __init__(self, target: Target) -> None:
        super().__init__(target)
        self.words = self.array(I64)
        self.word_count = FIRST_FREE
        self.prologue: Body = []
        self._declarations = self.prologue
        self.early: set[int] = set()  # the values that the prologue computes
        self.expected = Expectations()
        self._sums: dict[int, tuple[Value, Value]] = {}
        self._optional: dict[int, int] = {}  # by a section's label, the variable that is all that it is for
        self._homes: dict[int, int] = {}
        self._unstored: set[int] = set()
        self._count = 0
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

    def let(self, element: str, lanes: int, opcode: str, *operands: Any, attribute: Any = None) -> Value:
        if opcode not in PURE:
            return super().let(element, lanes, opcode, *operands, attribute=attribute)
        if is_sum := element == I64 and lanes == 1 and opcode in ("add", "subtract"):
            if isinstance(simpler := self._simplified(opcode, *operands), Value):
                return simpler
            opcode, *operands = simpler  # type: ignore[assignment]
        names = [
            each.serial if each.number is None else (each.element, repr(each.number)) for each in operands
        ]
        key = element, lanes, opcode, attribute, *names
        result: Value | None = self.recall(key)
        if result is None:
            self.remember(key, result := super().let(element, lanes, opcode, *operands, attribute=attribute))
            self.expected.derive(result, opcode, operands)
            if is_sum and opcode == "add":
                self._sums[result.serial] = operands
        if self.body is self.prologue:
            self.early.add(result.serial)
        return result

    def split(self, size: Size) -> tuple[Size, int]:
        """As the sum of something and a small constant."""
        if not isinstance(size, Value):
            return 0, size
        rest, last = self._sums.get(size.serial, (0, size))
        is_small = last.number is not None and abs(last.number) < LARGEST_FOLDED
        return (rest, int(last.number or 0)) if is_small else (size, 0)

    def _simplified(self, opcode: str, a: Value, b: Value) -> Value | tuple[str, Value, Value]:
        """So that `n - 1 - 1` is `n - 2`, and `i + width - i` is `width`."""
        (x, i), (y, j) = self.split(a), self.split(b)
        if opcode == "subtract":
            if x is y:
                return self.constant(i - j)
            if (pair := self._sums.get(a.serial)) and (pair[0] is b or pair[1] is b):
                return pair[pair[0] is b]
            if isinstance(y, Value):
                return opcode, a, b
        elif isinstance(x, Value) and isinstance(y, Value):
            return opcode, a, b
        rest, shift = x if isinstance(x, Value) else y, i + j if opcode == "add" else i - j
        if not isinstance(rest, Value):
            return self.constant(shift)
        return ("add", rest, self.constant(shift)) if shift else rest

    @contextmanager
    def parallel(self, count: Size, parts: Size, team: Pointer) -> Iterator[tuple[Value, Value]]:
        """Its body can capture no vector."""
        self._facts = {key: fact for key, fact in self._facts.items() if getattr(fact[0], "lanes", 1) == 1}
        with super().parallel(count, parts, team) as run:
            yield run

    @contextmanager
    def only_for(self, variable: Variable) -> Iterator[None]:
        """Statements that are dropped if nothing reads the variable afterwards."""
        with self.section() as label:
            self._optional[label] = variable.name.serial
            yield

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
        with self.rewriting(self._declarations):
            return Variable(self, self.constant(0, element))

    @contextmanager
    def own_variables(self) -> Iterator[None]:
        """Inside it, shared variables belong to the present body, as a thread's must."""
        body, start, self._declarations = self.body, len(self.body), []
        yield
        body[start:start], self._declarations = self._declarations, self.prologue

    def complete(self) -> None:
        body = self._without_dead(self.prologue + self.function.body, {-1, *self._unstored})
        self.function.body[:] = self._with_stores(body)

    def count_statements(self) -> int:
        self._count = self._count or sum(1 for _ in ir.walk(self.function.body))
        return self._count

    def _without_dead(self, body: Body, used: set[int]) -> Body:
        """Backwards, so that every reader of a value has been seen before the value is."""
        kept: Body = []
        for statement in reversed(body):
            if type(statement) is ir.Operation:
                result = statement.result
                if result is not None and result.serial not in used and statement.opcode in DROPPABLE:
                    continue
            elif type(statement) is ir.Section and self._optional.get(statement.label, -1) not in used:
                continue
            for inner in ir.bodies(statement) if type(statement) is not ir.Operation else ():
                inner[:] = self._without_dead(inner, used)
            used.update([each.serial for each in ir.operands(statement)])
            kept.append(statement)
        return kept[::-1]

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
