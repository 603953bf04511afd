"""The control flow of a scalar loop.

The kernel takes the place to go on from as `start`, and returns the place where it stopped. For statement
number n, place `2 n` is the top of a loop, and place `2 n + 1` is the statement itself: the interpreter runs
it, and the kernel goes on after it. If `stop` is not 0, it also returns at the top of the outermost loop.
"""

from __future__ import annotations

from collections.abc import Callable

from matfuse.backends.cpu.scalar_loop.blocks import BlockEmitter, Shapes
from matfuse.backends.cpu.scalar_loop.state import COUNT, DONE, FIRST, FUEL, STEP, Layout
from matfuse.backends.cpu.scalar_loop.values import Checked, Tag, Typed, Unsupported
from matfuse.backends.cpu.scalar_loop.variables import Tags, Variables
from matfuse.ir import Block, Body, Call, For, Free, If, Statement, While
from matfuse.loops.builder import Kernel
from matfuse.loops.ir import Target
from matfuse.loops.values import Value

OUTERMOST_TOP = 0
FINISHED = -1


class Nest:
    """The text of the kernel, for variables that may start with any of `tags`."""

    def __init__(self, layout: Layout, tags: Tags, shapes: Shapes, target: Target) -> None:
        self.layout, self.shapes, self.target = layout, shapes, target
        self.numbers = {statement: at for at, statement in enumerate(layout.statements)}
        self.tags = tags
        self._emit()
        while self.variables.tags != self.tags:
            self.tags = self.variables.tags
            self._emit()

    @property
    def is_worth_compiling(self) -> bool:
        """Whether at most half of it is left to the interpreter, and that only under an `if`."""
        return not self.always_leaves and self.native_nodes >= self.left_nodes

    def _emit(self) -> None:
        self.k = k = Kernel(self.target)
        self.variables = Variables(k, self.layout, self.tags)
        self.counters = {loop: self.variables.words + at for loop, at in self.layout.loops.items()}
        self.call: Checked | None = None  # the outermost call being inlined, where all failures within it go
        self.always_leaves, self.native_nodes, self.left_nodes = False, 0, 0
        self._statement(self.layout.loop, conditional=False)
        k.finish(FINISHED)

    def _body(self, body: Body, conditional: bool) -> None:
        for statement in body:
            if not isinstance(statement, Free):  # a dead scalar may as well stay
                self._statement(statement, conditional)

    def _statement(self, statement: Statement, conditional: bool) -> None:
        k = self.k
        if self.call:
            self._attempt(statement, conditional, self.call)
            return
        with k.section() as done:
            with k.section() as failed:
                self._attempt(statement, conditional, Checked(k, failed))
                k.leave(done)
            k.suspend(2 * self.numbers[statement] + 1)

    def _attempt(self, statement: Statement, conditional: bool, c: Checked) -> None:
        k, caller = self.k, self.call
        size = len(statement.graph.nodes) if isinstance(statement, Block) else 1
        is_native = True

        def attempt(emit: Callable[[], Value | None]) -> Value:
            """The bodies of a statement are emitted even if it always fails, so that every place exists."""
            nonlocal is_native
            try:
                result = emit()
            except Unsupported:
                is_native, result = False, None
                c.fail()
            return k.constant(0, "i1") if result is None else result

        match statement:
            case Block():
                attempt(lambda: BlockEmitter(c, self.variables, self.shapes).emit(statement.graph))
            case If():
                with k.when(attempt(lambda: self._condition(c, statement))) as otherwise:
                    self._body(statement.then, True)
                    otherwise()
                    self._body(statement.otherwise, True)
            case While():
                if statement is not self.layout.loop:
                    self.counters[statement][DONE] = 0
                with k.loop() as go_on_while:
                    self._top(statement)
                    self._body(statement.test, conditional)
                    go_on_while(attempt(lambda: self._condition(c, statement)))
                    self._body(statement.body, conditional)
                    self.counters[statement][DONE] += 1
            case For():
                if statement is not self.layout.loop:  # whose counters the caller sets
                    attempt(lambda: self._start_counting(c, statement))
                counters = self.counters[statement]
                with k.loop() as go_on_while:
                    self._top(statement)
                    go_on_while(counters[DONE] < counters[COUNT])
                    value = Typed(Tag.INT, counters[FIRST] + counters[DONE] * counters[STEP])
                    if statement.variable in self.layout.numbers:
                        self.variables.assign(statement.variable, value)
                    else:
                        self.always_leaves = True
                    self._body(statement.body, conditional)
                    counters[DONE] += 1
            case Call() if statement in self.layout.calls:
                self.call, inlined = c, self.layout.calls[statement]
                for name in sorted(inlined.locals):
                    self.variables.forget(name)
                self._body(inlined.body, conditional)
                self.call = caller
            case _:
                is_native = False
                c.fail()
        self.always_leaves |= not (is_native or conditional)
        self.native_nodes += size * is_native
        self.left_nodes += size * (not is_native)

    def _condition(self, c: Checked, statement: If | While) -> Value:
        return c.condition(self.variables.number(c, statement.condition))

    def _top(self, loop: For | While) -> None:
        k, place, words = self.k, 2 * self.numbers[loop], self.variables.words
        must_return = words[FUEL] <= 0
        with k.when(must_return | (k.stop != 0) if place == OUTERMOST_TOP else must_return):
            k.suspend(place)
        words[FUEL] -= 1

    def _start_counting(self, c: Checked, loop: For) -> None:
        if loop.parallel:
            raise Unsupported
        k, counters = self.k, self.counters[loop]
        start, stop = (c.count(self.variables.number(c, name)) for name in (loop.start, loop.stop))
        count = k.larger(stop - start, start - stop) + 1
        step = k.where(start <= stop, 1, -1)
        if loop.step:
            step = c.count(self.variables.number(c, loop.step))
            c.require(step != 0)
            count = (stop - start + step) / step
        counters[DONE], counters[COUNT], counters[FIRST], counters[STEP] = 0, count, start, step
