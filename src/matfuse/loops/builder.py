"""The builder of the loop IR. Python's indentation mirrors the nest that it writes:

k = Kernel(target)
X, out = k.array(), k.array()
with k.range(k.start, k.stop) as i:
    out[i] = X[i] * 2
double = jit.compile_kernel(k)
double((X, out), 0, len(X), 0, 0)
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from matfuse.loops import ir
from matfuse.loops.ir import F64, FLOATS, I64, MASK, POINTER, Body, Function, Target
from matfuse.loops.values import Code, Operand, Pointer, Size, Value, Variable


class Kernel(Code):
    """One native function: `f(start, stop, slot, worker, ...) -> int`, run without the GIL.

    The four integers mean what the caller likes; their names suggest a share of the work. The other
    parameters are addresses, doubles and integers, in the order in which they are asked for.
    """

    def __init__(self, target: Target) -> None:
        super().__init__()
        self.target, self.lanes = target, target.lanes
        self.function = Function([], self.body)
        self.start, self.stop, self.slot, self.worker = (self.size() for _ in range(4))

    # Parameters

    def array(self, element: str = F64) -> Pointer:
        """The next parameter, the address of a C-ordered array of that type."""
        return Pointer(self._parameter(POINTER), element)

    def number(self) -> Value:
        return self._parameter(F64)

    def size(self) -> Value:
        return self._parameter(I64)

    def _parameter(self, element: str) -> Value:
        self.function.parameters.append(name := self.name(element))
        return name

    # Values

    def variable(self, initial: Operand, lanes: int = 1) -> Variable:
        return Variable(self, self.constant(initial, F64 if isinstance(initial, float) else I64, lanes))

    def local_array(self, count: int, element: str = F64) -> Pointer:
        """A small array on the stack."""
        return Pointer(self.let(POINTER, 1, "scratch", attribute=(element, count)), element)

    def vector(self, lanes: Sequence[Value]) -> Value:
        """Single lanes side by side."""
        if len(lanes) == 1:
            return lanes[0]
        result = self.constant(0, lanes[0].element, len(lanes))
        for index, lane in enumerate(lanes):
            result = result.with_lane(index, lane)
        return result

    def lane_numbers(self, lanes: int) -> Value:
        return self.let(I64, lanes, "lane_numbers") if lanes > 1 else self.constant(0)

    def first_lanes(self, count: Size, lanes: int) -> Value:
        """A mask that holds in the first `count` lanes. The count must not be negative."""
        return self.let(MASK, lanes, "first_lanes", self.constant(count))

    def where(self, mask: Value, yes: Operand, no: Operand) -> Value:
        a, b = self.alike(yes, no)
        a, b = a.spread(max(a.lanes, mask.lanes)), b.spread(max(a.lanes, mask.lanes))
        chosen = self.let(a.element, a.lanes, "select", mask, a, b)
        if (a.number, b.number, a.lanes) == (1, 0, 1):
            self.masks[chosen.serial] = mask
        return chosen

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
        """One of the processor's functions, whose operands and result have one type."""
        values = self.alike(*operands)
        return self.let(values[0].element, values[0].lanes, "math", *values, attribute=name)

    def overflows(self, opcode: str, a: Value, b: Value) -> Value:
        return self.let(MASK, 1, "overflows", a, b, attribute=opcode)

    def call(self, function: str, *values: Value) -> Value:
        """A function of the process, such as C's `pow`, whose result has the type of its first argument."""
        return self.let(values[0].element, values[0].lanes, "call", *values, attribute=function)

    def call_address(self, function: Pointer, *arguments: Value | Pointer) -> None:
        """Another kernel, or a routine of BLAS or LAPACK."""
        self.do(
            "call", *[each.address if isinstance(each, Pointer) else each for each in (function, *arguments)]
        )

    def atomic(self, action: str, word: Pointer, value: Size = 0) -> Value:
        """Load, store or add to a word that other threads use. Gives what it held."""
        return self.let(I64, 1, "atomic", word.address, self.constant(value), attribute=action)

    # Control flow

    @contextmanager
    def writing(self, body: Body) -> Iterator[None]:
        """Inside it, statements go to the end of another body."""
        outer, self.body = self.body, body
        try:
            yield
        finally:
            self.body = outer

    @contextmanager
    def range(self, start: Size, stop: Size, step: Size = 1) -> Iterator[Value]:
        """Like Python's, for a positive step."""
        if (
            isinstance(start, int)
            and isinstance(stop, int)
            and isinstance(step, int)
            and 0 < stop - start <= step
        ):
            yield self.constant(start)
            return
        counter = self.name(I64)
        self.body.append(
            loop := ir.For(counter, self.constant(start), self.constant(stop), self.constant(step), [])
        )
        with self.writing(loop.body):
            yield counter

    @contextmanager
    def parallel(self, count: Size, parts: Size, team: Pointer) -> Iterator[tuple[Value, Value]]:
        """Gives the first index and the end of one thread's run of `range(count)`."""
        first, stop = self.name(I64), self.name(I64)
        loop = ir.Parallel(first, stop, self.constant(count), self.constant(parts), team.address, [])
        self.body.append(loop)
        with self.writing(loop.body):
            yield first, stop

    @contextmanager
    def section(self, repeats: bool = False) -> Iterator[int]:
        """Gives the label by which to leave it."""
        self.body.append(section := ir.Section(next(self._serials), repeats, []))
        with self.writing(section.body):
            yield section.label

    def leave(self, label: int, unless: Value | None = None) -> None:
        if unless is None or not unless.number:
            self.body.append(ir.Leave(label, unless))

    @contextmanager
    def loop(self) -> Iterator[Callable[[Value], None]]:
        """Repeat for ever. It gives a function that emits "leave the loop unless this holds"."""
        with self.section(repeats=True) as label:
            yield lambda condition: self.leave(label, unless=condition)

    @contextmanager
    def when(self, condition: Value) -> Iterator[Callable[[], None]]:
        """Run the body if the condition holds. Call what it gives to begin an `else`."""
        self.body.append(branch := ir.If(condition, [], []))

        def begin_else() -> None:
            self.body = branch.otherwise

        with self.writing(branch.then):
            yield begin_else

    def suspend(self, place: int) -> None:
        """Return this number. A call with it as `start` goes on from here."""
        self.body.append(ir.Suspend(place))

    def finish(self, status: Size = 0) -> None:
        """Return from the kernel."""
        self.body.append(ir.Return(self.constant(status)))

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
            pieces = -(-(stop - start) // width)
            runs = -(-pieces // most)
            step = width * max(-(-pieces // max(runs, 1)), 1)  # runs of nearly equal length
            whole = (stop - start) // step if runs > 1 else 0
            rest = start + step * whole * (whole > 1)
            if rest > start:
                with self.range(start, rest, step) as index:
                    yield [(index + at, width) for at in range(0, step, width)]
            for first in range(rest, stop, step):
                yield [(at, min(width, stop - at)) for at in range(first, min(first + step, stop), width)]
            return
        for count, lanes in dict.fromkeys([(most, width), (1, width), (1, 1)]):
            end = stop - (self.constant(stop) - start) % (count * lanes) if lanes > 1 else stop
            with self.range(start, end, count * lanes) as index:
                yield [(index + at * lanes if at else index, lanes) for at in range(count)]
            start = end
