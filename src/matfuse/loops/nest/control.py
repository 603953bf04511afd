"""The control flow of a nest, and the choice of which statements are left to the interpreter.

The kernel takes the place to go on from as `start`, and returns the place where it stopped. If `stop` is not
0, it returns at the next top of the outermost loop. Its one array is the words.
"""

from __future__ import annotations

from collections.abc import Callable
from copy import copy
from functools import cached_property, partial
from typing import NamedTuple

from matfuse.ir import Block, Body, For, Free, If, Statement, While
from matfuse.ir.program import count_nodes
from matfuse.loops import ir
from matfuse.loops.builder import Kernel
from matfuse.loops.nest import slots
from matfuse.loops.nest import words as w
from matfuse.loops.nest.assignment import Assigned
from matfuse.loops.nest.builders import BlockBuilder, NestBuilder
from matfuse.loops.nest.checks import Number, Typed, Unsupported
from matfuse.loops.nest.operators import lower_block
from matfuse.loops.nest.program import (
    NUMBERS,
    Hoisted,
    Tag,
    Type,
    TypedNest,
    Types,
    Version,
    branch_taken,
    expected_trips,
)
from matfuse.loops.nest.words import Exit, Layout, Reason

LEAST_SHARE_GAINED = 0.1  # of a loop's time in the interpreter, whose plans for large steps are the better
NANOSECONDS_PER_NODE = 2  # of fuel


class Gain(NamedTuple):
    """For one run of some statements."""

    seconds: float = 0.0  # saved by native code, less what its returns cost
    out_of: float = 0.0  # the seconds of the work that is left to the interpreter

    def __add__(self, other: Gain) -> Gain:  # type: ignore[override]
        return Gain(self.seconds + other.seconds, self.out_of + other.out_of)

    def times(self, factor: float) -> Gain:
        return Gain(factor * self.seconds, factor * self.out_of)


class LoweredNest:
    """`exit_seconds` is the cost of a return to the interpreter; with 0, all that can be native is."""

    def __init__(self, nest: TypedNest, target: ir.Target, exit_seconds: float, counts_steps: bool) -> None:
        self.nest, self.exit_seconds, self.layout = nest, exit_seconds, Layout(nest)
        self.k = Kernel(target)
        self.builder = NestBuilder(self.k, self.layout, counts_steps)
        self.words = self.builder.words
        self.hoisted = [each for versions in nest.versions.values() for v in versions for each in v.hoisted]
        self.assigned = Assigned(nest)
        self._spare_checks: ir.Body = []
        self.gain = self._iterations(nest.loop)  # in each
        self.k.finish(w.FINISHED)

    @cached_property
    def trusting(self) -> Kernel:
        """The same kernel, for as long as every value from Python has fitted its type."""
        k = copy(self.k)
        k.function = k.function._replace(body=ir.without(k.function.body, set(map(id, self._spare_checks))))
        return k

    def is_worthwhile(self, gain: Gain) -> bool:
        return gain.seconds > (LEAST_SHARE_GAINED * gain.out_of if self.exit_seconds else 0)

    def _body(self, body: Body) -> Gain:
        return sum(map(self._statement, body), Gain())

    def _statement(self, statement: Statement) -> Gain:
        match statement:
            case Free():
                for name in sorted(statement.variables):
                    slots.words_of(self.builder, name)[w.TAG] = Tag.UNSET
                return Gain()
            case Block():
                return self._block(statement)
            case If():
                if (taken := branch_taken(statement, self.nest.before[statement])) is not None:
                    return self._constant_branch(statement, taken)
                with self.k.section() as end:
                    with self.k.section() as otherwise:
                        self._leave_unless(statement, otherwise)
                        yes = self._body(statement.then)
                        self.k.leave(end)
                    no = self._body(statement.otherwise)
                # A branch that returns to the interpreter is probably the rare one.
                return sum([gain.times(0.5) for gain in (yes, no) if gain.seconds > 0], Gain())
            case While() | For(parallel=None):
                return self._inner_loop(statement)
        return self._left(statement)

    def _left(self, statement: Statement, seconds: float = 0.0) -> Gain:
        self._suspend(self._after(statement)._replace(is_planned=True))
        return Gain(-self.exit_seconds, seconds)

    def _after(self, statement: Statement) -> Exit:
        return Exit(Reason.STATEMENT, statement, self.nest.after[statement], self.assigned.after[statement])

    def _require_tag(self, b: BlockBuilder, statement: Statement, name: str, expected: Type) -> None:
        written = len(self.k.body)
        slots.require_tag(b, name, expected)
        if name in self.assigned.before[statement] and self.nest.before[statement][name].keys() <= {
            *expected
        }:
            self._spare_checks += self.k.body[written:]

    def _suspend(self, exit: Exit) -> None:
        self.k.suspend(self.layout.place(exit))

    def _attempt(self, write: Callable[[], object]) -> bool:
        """Write code, or nothing if it is unsupported or `write` says False."""
        code: ir.Body = []
        exits, steps = dict(self.layout.exits), len(self.layout.steps)
        try:
            with self.k.writing(code):
                if write() is False:
                    raise Unsupported
        except Unsupported:
            self.layout.exits = exits
            del self.layout.steps[steps:]
            return False
        self.k.body.extend(code)
        return True

    # Blocks

    def _block(self, block: Block) -> Gain:
        k, code = self.k, list[ir.Statement]()
        with k.writing(code), k.section(repeats=True) as done:
            versions = self.nest.versions[block]
            lowered = [each for each in versions if self._attempt(partial(self._version, block, each, done))]
            if lowered:
                self._suspend(self._after(block))
                k.leave(done, unless=self.words[w.ANSWER] != 0)
        if not lowered:
            return self._left(block, self.nest.seconds[block])
        k.body.extend(code)
        return Gain(lowered[0].overhead)

    def _version(self, block: Block, version: Version, done: int) -> None:
        """A failure goes on to the next version, whose tags then do not match."""
        code, inputs = version.code, dict(version.inputs)
        with self.k.section() as failed:
            builder_for = partial(BlockBuilder, self.builder, failed, allowance=self.layout.allowances[block])
            b = builder_for(code.nanoseconds)
            for name, expected in inputs.items():
                self._require_tag(b, block, name, expected)
            for hoisted in version.hoisted:
                first, *_ = results = hoisted.code.results
                with self.k.when(slots.words_of(self.builder, first)[w.TAG] == Tag.UNSET):
                    self._hoisted(block, hoisted, builder_for(hoisted.code.nanoseconds), dict(inputs))
                for name, expected in results.items():
                    slots.require_tag(b, name, expected)
                inputs |= results
            spans = filter(None, map(code.graph.spans.get, code.graph.roots))
            self.builder.begin_step("scalars, in a native loop", next(spans, None))

            def finish() -> None:
                self.words[w.SAVED] += int(1e9 * version.overhead)
                if b.nanoseconds >= 1:
                    self.words[w.FUEL] -= int(b.nanoseconds)
                self.k.leave(done)

            lower_block(b, code, inputs, block.last_uses, finish)

    def _hoisted(self, block: Block, hoisted: Hoisted, b: BlockBuilder, inputs: Types) -> None:
        def natively() -> None:
            with self.k.section() as done:
                lower_block(b, hoisted.code, inputs, (), lambda: self.k.leave(done))

        if hoisted.code.nanoseconds and self._attempt(natively):
            return
        if not hoisted.is_sized:
            raise Unsupported  # only native code makes the checks that its expansion took for granted
        types = {**inputs, **hoisted.code.results}
        self._suspend(
            Exit(Reason.HOISTED, block, types, self.assigned.before[block], True, hoisted.code.graph)
        )

    # Conditions and loops

    def _number(self, b: BlockBuilder, statement: Statement, name: str) -> Number:
        expected = {
            tag: known for tag, known in self.nest.before[statement].get(name, {}).items() if tag in NUMBERS
        }
        self._require_tag(b, statement, name, expected)
        return slots.read_number(b, name, expected)

    def _or_else_ask(
        self,
        reason: Reason,
        statement: Statement,
        write: Callable[[BlockBuilder], None],
        no: int | None = None,
    ) -> None:
        """If Python has to answer, and says no, that section is left."""
        with self.k.section() as done:

            def natively() -> None:
                with self.k.section() as failed:
                    write(BlockBuilder(self.builder, failed, 0))
                    self.k.leave(done)

            self._attempt(natively)
            self._suspend(
                Exit(reason, statement, self.nest.before[statement], self.assigned.before[statement])
            )
            if no is not None:
                self.k.leave(no, unless=self.words[w.ANSWER] != 0)

    def _leave_unless(self, statement: If | While, section: int) -> None:
        def write(b: BlockBuilder) -> None:
            number = self._number(b, statement, statement.condition)
            self.k.leave(
                section, unless=(b.double(number) if Tag.DOUBLE in number.tags else number.bits) != 0
            )

        self._or_else_ask(Reason.CONDITION, statement, write, section)

    def _constant_branch(self, branch: If, taken: Body) -> Gain:
        """A condition with another value has a foreign tag, and the interpreter then runs the whole `if`."""
        k = self.k
        with k.section() as done:
            with k.section() as failed:
                self._number(BlockBuilder(self.builder, failed, 0), branch, branch.condition)
                gain = self._body(taken)
                k.leave(done)
            self._suspend(self._after(branch))
        return gain

    def _inner_loop(self, loop: For | While) -> Gain:
        gain = Gain()

        def natively() -> bool:
            nonlocal gain
            self.words[self.layout.loops[loop] + w.DONE] = 0
            if isinstance(loop, For):
                self._or_else_ask(Reason.BOUNDS, loop, lambda b: self._start_counting(b, loop))
            gain = self._iterations(loop)
            for name in [name for each in self.hoisted if each.loop is loop for name in each.code.results]:
                slots.words_of(self.builder, name)[w.TAG] = Tag.UNSET
            return self.is_worthwhile(gain)

        if self._attempt(natively):
            return gain.times(expected_trips(loop, self.nest.before[loop]))
        return self._left(loop, gain.out_of * expected_trips(loop, self.nest.before[loop]))

    def _iterations(self, loop: For | While) -> Gain:
        k, words, counters = self.k, self.words, self.words + self.layout.loops[loop]
        nodes = count_nodes((loop,))
        with k.section(repeats=True) as section:
            must_return = words[w.FUEL] <= 0
            with k.when(must_return | (k.stop != 0) if loop is self.nest.loop else must_return):
                self._suspend(Exit(Reason.PAUSE, loop, {}, frozenset()))
            words[w.FUEL] -= NANOSECONDS_PER_NODE * nodes
            if isinstance(loop, While):
                gain = self._body(loop.test)
                self._leave_unless(loop, section)
            else:
                gain, done = Gain(), counters[w.DONE]
                k.leave(section, unless=done < counters[w.COUNT])
                value = Typed(Tag.INT, counters[w.FIRST] + done * counters[w.STEP])
                slots.assign_number(self.builder, loop.variable, value)
            gain += self._body(loop.body)
            counters[w.DONE] += 1
        return gain

    def _start_counting(self, b: BlockBuilder, loop: For) -> None:
        k, counters = self.k, self.words + self.layout.loops[loop]
        start, stop = (k.constant(b.count(self._number(b, loop, name))) for name in (loop.start, loop.stop))
        count, step = k.larger(stop - start, start - stop) + 1, k.where(start <= stop, 1, -1)
        if loop.step:
            step = k.constant(b.count(self._number(b, loop, loop.step)))
            b.require(step != 0)
            count = (stop - start + step) / step
        counters[w.COUNT], counters[w.FIRST], counters[w.STEP] = count, start, step
