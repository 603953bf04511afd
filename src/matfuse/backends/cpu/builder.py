"""The loop builder. Python's indentation mirrors the nest that it emits:

    k = Kernel(target)
    X, out = k.array(), k.array()
    with k.range(k.start, k.stop) as i:
        out[i] = X[i] * 2
    double = k.compile()
    double((X, out), 0, len(X), 0, 0)

It writes LLVM's text directly, which is several times quicker than building llvmlite's objects.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from matfuse.backends.cpu import jit
from matfuse.backends.cpu.jit import Compiled, Target
from matfuse.backends.cpu.values import (
    F32,
    F64,
    FLOATS,
    I64,
    MASK,
    Code,
    Operand,
    Pointer,
    Size,
    Value,
    Variable,
    vector_type,
)


class Kernel(Code):
    """One native function: `f(arguments: tuple, start, stop, slot, worker) -> int`, run without the GIL.

    The tuple holds C-ordered arrays and Python floats, in the order in which they are asked for. The four
    integers mean what the caller likes; their names suggest a share of the work.
    """

    def __init__(self, target: Target) -> None:
        super().__init__()
        self.target, self.lanes = target, target.lanes
        self.start, self.stop, self.slot, self.worker = (
            Value(self, I64, 1, f"%{name}") for name in ("start", "stop", "slot", "worker")
        )
        self._arguments = 0
        self._loops = 0

    # Arguments

    def array(self, element: str = F64) -> Pointer:
        """The cells of the next argument, an array of that type."""
        return Pointer(self, element, self._argument("ptr").ref)

    def number(self) -> Value:
        """The next argument, a Python float."""
        return self._argument(F64)

    def size(self) -> Value:
        """The next argument, a whole number passed as a Python float."""
        return self.number().to(I64)

    def _argument(self, element: str) -> Value:
        items = Pointer(self, "ptr", "%arguments")
        item = items[jit.TUPLE_ITEMS_OFFSET // 8 + self._arguments]
        self._arguments += 1
        return Pointer(self, element, item.ref).load(jit.PAYLOAD_OFFSET // 8, 1)

    # Values

    def variable(self, initial: Operand, lanes: int = 1) -> Variable:
        return Variable(self, self.constant(initial, F64 if isinstance(initial, float) else I64, lanes))

    def local_array(self, count: int, element: str = F64) -> Pointer:
        """A small array on the stack."""
        return Pointer(self, element, self.allocate(f"[{count} x {element}], align 64"))

    def vector(self, lanes: Sequence[Value]) -> Value:
        """Single lanes side by side."""
        if len(lanes) == 1:
            return lanes[0]
        result = Value(self, lanes[0].element, len(lanes), "poison")
        for index, lane in enumerate(lanes):
            result = self.emit(result.element, result.lanes, f"insertelement {result}, {lane}, i64 {index}")
        return result

    def where(self, mask: Value, yes: Operand, no: Operand) -> Value:
        a, b = self.alike(yes, no)
        a, b = a.spread(max(a.lanes, mask.lanes)), b.spread(max(a.lanes, mask.lanes))
        return self.emit(a.element, a.lanes, f"select {mask}, {a}, {b}")

    def smaller(self, a: Operand, b: Operand) -> Value:
        """`a` if it is less than `b`, and otherwise `b`: so `b` if either is NaN."""
        x, y = self.alike(a, b)
        return self.where(x < y, x, y)

    def larger(self, a: Operand, b: Operand) -> Value:
        x, y = self.alike(a, b)
        return self.where(x > y, x, y)

    def multiply_add(self, a: Operand, b: Operand, c: Operand) -> Value:
        """`a * b + c`, with one rounding where the machine can."""
        x, y, z = self.alike(a, b, c)
        return self.intrinsic("fmuladd", x, y, z) if x.element in FLOATS else x * y + z

    def intrinsic(self, name: str, *operands: Operand) -> Value:
        """One of LLVM's, whose operands and result have one type."""
        values = self.alike(*operands)
        element, lanes = values[0].element, values[0].lanes
        suffix = f"v{lanes}" * (lanes > 1) + {F64: "f64", F32: "f32"}.get(element, vector_type(element))
        return self.call(f"llvm.{name}.{suffix}", *values)

    def call(self, function: str, *values: Value) -> Value:
        """A function of the process, such as C's `pow`, whose result has the type of its first argument."""
        result = values[0]
        self.declare(f"declare {result.type} @{function}({', '.join(value.type for value in values)})")
        return self.emit(
            result.element, result.lanes, f"call {result.type} @{function}({', '.join(map(str, values))})"
        )

    # Control flow

    @contextmanager
    def range(self, start: Size, stop: Size, step: Size = 1) -> Iterator[Value]:
        """Like Python's, for a positive step."""
        first, stop = self.constant(start), self.constant(stop)
        counter = Variable(self, first)
        body, end = self.label(), self.label()
        self.branch(first < stop, body, end)
        self.place(body)
        current = counter.value
        index, definition, loops_before = current + 0, len(self._lines) - 1, self._count_loop()
        yield index
        if self._loops > loops_before:
            # LLVM's strength reduction takes a third of the compile time on outer loops, and gains nothing.
            self._lines[definition] = f"{index.ref} = freeze {current}"
        counter.value = following = current + step
        self.branch(following < stop, body, end)
        self.place(end)

    @contextmanager
    def loop(self) -> Iterator[Callable[[Value], None]]:
        """Repeat for ever. It gives a function that emits "leave the loop unless this holds"."""
        top, end = self.label(), self.label()

        def go_on_while(condition: Value) -> None:
            self.branch(condition, rest := self.label(), end)
            self.place(rest)

        self._count_loop()
        self.jump(top)
        self.place(top)
        yield go_on_while
        self.jump(top)
        self.place(end)

    @contextmanager
    def when(self, condition: Value) -> Iterator[Callable[[], None]]:
        """Run the body if the condition holds. Call what it gives to begin an `else`."""
        then, otherwise, end = self.label(), self.label(), self.label()
        pending = [otherwise]

        def begin_else() -> None:
            self.jump(end)
            self.place(pending.pop())

        self.branch(condition, then, otherwise)
        self.place(then)
        yield begin_else
        if pending:
            begin_else()
        self.jump(end)
        self.place(end)

    def finish(self, status: Size = 0) -> None:
        """Return from the kernel."""
        self.line(f"ret {self.constant(status)}")
        self.place(self.label())

    def vectors(
        self, start: Size, stop: Size, most: int = 1, width: int = 0
    ) -> Iterator[list[tuple[Size, int]]]:
        """Cover a range with vectors, in runs of up to `most`: each run lists (index, lanes).

        A vector has `width` lanes, by default as many as the target's registers.

        This is a Python `for` whose body is emitted once for the loop over whole runs, and again for the
        remainder: with narrower vectors where the range is constant, and lane by lane where it is not.
        """
        width = width or self.lanes
        if isinstance(start, int) and isinstance(stop, int):
            pieces = [(at, min(width, stop - at)) for at in range(start, stop, width)]
            runs = -(-len(pieces) // most)
            most = -(-len(pieces) // max(runs, 1))  # runs of nearly equal length
            whole = (stop - start) // (most * width) if runs > 1 else 0
            whole = 0 if whole == 1 else whole
            if whole:
                with self.range(start, start + whole * most * width, most * width) as index:
                    yield [(index + at * width if at else index, width) for at in range(most)]
            for at in range(whole * most, len(pieces), max(most, 1)):
                yield list(pieces[at : at + most])
            return
        for count, lanes in dict.fromkeys([(most, width), (1, width), (1, 1)]):
            end = stop - (self.constant(stop) - start) % (count * lanes) if lanes > 1 else stop
            with self.range(start, end, count * lanes) as index:
                yield [(index + at * lanes if at else index, lanes) for at in range(count)]
            start = end

    def _count_loop(self) -> int:
        self._loops += 1
        return self._loops

    # Text

    def label(self) -> str:
        return f"b{next(self._numbers)}"

    def place(self, label: str) -> None:
        self.line(f"{label}:")

    def jump(self, label: str) -> None:
        self.line(f"br label %{label}")

    def branch(self, condition: Value, yes: str, no: str) -> None:
        assert condition.type == vector_type(MASK, 1)
        self.line(f"br {condition}, label %{yes}, label %{no}")

    def text(self) -> str:
        head = f"define i64 @{jit.ENTRY}(ptr %arguments, i64 %start, i64 %stop, i64 %slot, i64 %worker) #0 {{"
        attributes = 'attributes #0 = { nounwind "min-legal-vector-width"="512" "prefer-vector-width"="512" }'
        return "\n".join(
            [*sorted(self._declarations), head, *self._entry, *self._lines, "ret i64 0", "}", attributes]
        )

    def compile(self) -> Compiled:
        return jit.compile_text(self.text(), self.target)
