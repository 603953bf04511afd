"""From a step onwards, as far as machine code can go: the control flow of a unit."""

from __future__ import annotations

import math
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from matfuse.compiler.python import calls, code, containers, objects, values
from matfuse.compiler.python.code import Code
from matfuse.compiler.python.context import (
    FUEL,
    GO_ON,
    STOP,
    Abandoned,
    Callback,
    Context,
    Hints,
    Restart,
    forget_current,
    make_current,
)
from matfuse.compiler.python.entry import GLOBALS, Guards
from matfuse.compiler.python.exits import Environment, Exit, Frame, Outer, Variable, Why
from matfuse.compiler.python.lifting.sweeps import tiled_turns
from matfuse.compiler.python.lifting.turns import lifted_turns
from matfuse.compiler.python.lifting.workers import shared_turns
from matfuse.compiler.python.merging import (
    Join,
    changes_kind,
    meeting,
    without_lost_containers,
)
from matfuse.compiler.python.scans import store_live
from matfuse.compiler.python.state import State
from matfuse.compiler.python.values import (
    Array,
    Container,
    Fails,
    Scalar,
    Unsupported,
)
from matfuse.compiler.python.walking import Walker
from matfuse.compiler.python.work import Work
from matfuse.frontends.python import trees
from matfuse.frontends.python.lowering import Program
from matfuse.frontends.python.steps import Loop, Next, Step
from matfuse.loops.ir import I64, Target
from matfuse.loops.values import Size

MOST_PASSES = 8  # over a loop, for the kinds of its variables to settle
MOST_UNROLLED = 8
LONGEST_UNSEEN = 0.2  # seconds for which other threads may miss an assignment to a global or an attribute
# Of taking many turns of a loop at once, the best first, each with what `explain` says of it.
WAYS: dict[Callable[..., Size | None], str] = {
    lifted_turns: "as one formula",
    tiled_turns: "in cache tiles",
    shared_turns: "with its turns on threads",
}


@dataclass
class Unit:
    """Code for a function from one step on. It refers to none of the values that it was written for."""

    k: Code
    guards: Guards
    exits: list[Exit]
    callbacks: list[Callback]
    slots: list[int]
    watched: list[Step]
    work: Work
    stops: dict[Step, str]  # where Python takes over, each with the reason if it is not the code's choice
    covered: dict[Step, Program]
    called: dict[Step, set[str]]
    remarks: dict[Step, str]
    clocks: dict[Step, int]  # if it is timed, the word that counts each line's nanoseconds


def specialise(
    program: Program,
    first: Step,
    end: Step,
    roots: tuple[Any, ...],
    hints: Hints,
    target: Target,
    is_timed: bool,
    seconds: Callable[[Work], float],
) -> Unit:
    """`roots` are the variables, the cells and the globals. `seconds` says when to give up."""
    start = time.perf_counter()
    while True:
        cx = Context(target, roots, hints, lambda work: start + seconds(work))
        tokens = make_current(cx), values.caller.set(calls.nested)
        try:
            return _LoopWalker(cx, first, end, is_timed).unit(program)
        except Restart:
            continue
        finally:
            cx.entry.examples.clear()  # the context has cycles, and must not keep the user's arrays alive
            forget_current(tokens[0])
            values.caller.reset(tokens[1])


class _LoopWalker(Walker):
    def __init__(self, cx: Context, first: Step, end: Step, is_timed: bool) -> None:
        super().__init__(cx, first, end, is_timed)
        self._carried: dict[Any, dict[Any, list[Any]]] = {}  # what each loop's last turns have left
        self._outlines = Join(since=0)

    def unit(self, program: Program) -> Unit:
        cx = self.cx
        cx.frames.append(Frame(program, self.first, GLOBALS))
        self._walk(self.first, None)
        cx.k.complete()
        clocks = self.clock.words if self.clock else {}
        told = self.stops, self.covered, cx.called, self.remarks, clocks
        return Unit(cx.k, cx.entry.guards, cx.exits, cx.callbacks, cx.slots, cx.watched, cx.work, *told)

    def _loop(self, loop: Loop) -> None:
        cx, depth = self.cx, len(self.cx.frames) - 1
        cursor: Any = cx.resolved(objects.load(loop.iterator)) if loop.iterator else None
        count = containers.remaining_of(cursor) if containers.is_cursor(cursor) else None
        is_short = isinstance(count, int) and count <= MOST_UNROLLED and loop is not self.first
        path, was_sure, returns, jumps = cx.path, cx.is_sure, self._returns, self._jumps
        if count is not None and not trees.may_end_early(loop.node):
            cx.work.turns[loop] = max(cx.k.expected.typical(count, 1), 0)
        with meeting(partial(self._prune, loop.end)) as self._meetings[depth, loop, True]:
            if is_short and (cx.hint.is_unrolled or loop.is_comprehension):
                for turn in range(MOST_UNROLLED + 1):
                    cx.path = (*path, loop, turn)
                    self._turn(loop)
                if cx.is_reachable:
                    cx.hints.of(loop).obstacle = "it lengthens the list that it goes through"
                    raise Restart
            else:
                if cx.hint.is_peeled or not self._repeat(loop, is_short, may_peel=loop is not self.first):
                    cx.hints.of(loop).is_peeled, cx.path = True, (*path, loop, 0)
                    self._turn(loop)
                    cx.path = path
                    if cx.is_reachable:
                        cx.begin(loop)
                        self._repeat(loop, is_short, may_peel=False)
        cx.path, cx.is_sure = path, was_sure and returns == self._returns
        self._jumps = jumps + self._returns - returns
        del self._meetings[depth, loop, True]

    def _turn(self, loop: Loop) -> None:
        key = len(self.cx.frames) - 1, loop, False
        if self.cx.is_reachable:
            with meeting(partial(self._prune, loop)) as self._meetings[key]:
                self._walk(loop.body, None)
            del self._meetings[key]

    def _repeat(self, loop: Loop, is_short: bool, may_peel: bool) -> bool:
        """False if it wrote nothing, since the first turn changes an array's kind and should be peeled."""
        self.cx.open_loops.append((loop, is_short))
        is_written = self._settle(loop, may_peel)
        self.cx.open_loops.pop()
        return is_written

    def _settle(self, loop: Loop, may_peel: bool) -> bool:
        """The body is written again until the values at its top stand for those that it leaves."""
        cx, k, depth = self.cx, self.cx.k, len(self.cx.frames) - 1
        store_live()
        before, carried = without_lost_containers(cx.env), self._carried.setdefault((cx.path, loop), {})
        assigned = [Variable(depth, name) for name in sorted(loop.assigned & loop.live)]
        iterator = [Variable(depth, loop.iterator)] if loop.iterator else []
        was_sure, updated = cx.is_sure, trees.only_updated(loop.node)
        # One that is only updated in place stays the same array.
        varying = [
            key
            for key in assigned
            if key.name not in updated or not isinstance(cx.resolved(cx.read(key)), Array)
        ]
        for _ in range(MOST_PASSES):
            cx.is_sure = was_sure
            cx.env, cx.is_reachable, join = before, True, Join(math.inf, self._outlines)
            given = {key: cx.read(key) for key in (*before, *assigned, *iterator, *carried)}
            given = {
                key: value for key, value in given.items() if value is not None or type(key) is not Container
            }
            starts: Environment = {
                key: containers.moving(given[key], lambda _: Scalar(int, k.name(I64))) for key in iterator
            }
            top: Environment = {
                key: join.template([value, *carried.get(key, ()), starts.get(key, value)], key in varying)
                for key, value in given.items()
            }
            top |= {key: join.template(found) for key, found in carried.items() if key not in top}
            take_back, stops = k.checkpoint(), dict(self.stops)
            arrivals = {end: len(end.arrivals) for end in self._meetings.values()}
            fits = [join.assign(top[key], value) for key, value in given.items()]
            assert all(fits)
            for cursor in iterator:
                containers.expect_turns(top[cursor], given[cursor])
            with k.section(repeats=True):
                join.read_registers()
                cx.env = dict(top)
                cx.begin(loop)
                self._look_up(loop)
                self._turn(loop)
                misfits = self._close(join, top) if cx.is_reachable else {}
            cx.is_reachable = False
            if not misfits:
                return True
            for key, value in misfits.items():
                carried.setdefault(key, []).append(self._outlines.template([value]))
            take_back()
            self.stops = stops
            for end, count in arrivals.items():
                del end.arrivals[count:]
            if may_peel and any(changes_kind(top.get(key), value) for key, value in misfits.items()):
                cx.env, cx.is_reachable, cx.is_sure = before, True, was_sure
                carried.clear()
                return False
        cx.hints.of(loop).obstacle = "its variables keep changing their kinds"
        raise Restart

    def _close(self, join: Join, top: Environment) -> Environment:
        """Ends a turn, and gives the values for which the top has no room."""
        cx = self.cx
        store_live()
        cx.env = without_lost_containers(cx.env)
        cx.work.repeats.add(cx.open_loops[-1][0])
        found = {key: cx.read(key) for key in (*top, *cx.env)}
        found = {
            key: value for key, value in found.items() if value is not None or type(key) is not Container
        }
        return {
            key: value for key, value in found.items() if key not in top or not join.assign(top[key], value)
        }

    def _look_up(self, loop: Loop) -> None:
        """Lets Python run its signal handlers now and then. The unit's first loop also counts its turns."""
        cx, k, guards = self.cx, self.cx.k, self.cx.entry.guards
        if cx.worker:
            cx.worker.has_loops = True
            cx.spend(1)
            cx.require(cx.fuel.value >= 0)
            return
        pause = cx.exit_number(Why.PAUSED)
        has_news = any(type(key) is Outer or getattr(key, "source", None) for key in cx.env)

        def look(state: State) -> int:
            """Another thread may have assigned what the code has read, or be waiting for what it assigns."""
            is_awaited = has_news and threading.active_count() > 1 and state.seconds() > LONGEST_UNSEEN
            return (
                STOP if is_awaited or state.ints[code.OUTGROWN] or guards.have_changed(state.entry) else GO_ON
            )

        if loop is self.first and len(cx.frames) == 1:
            cx.leave_unless((turns := k.words[code.TURNS]) < k.words[code.MOST_TURNS], pause)
            k.words[code.TURNS] = turns + 1
        cx.spend(1)
        with k.when(cx.fuel.value < 0):
            cx.fuel.value = FUEL
            status = cx.call_back(look)
            cx.leave_unless(status == GO_ON, pause)

    def _takes_many_turns(self, step: Next, cursor: Any) -> bool:
        cx = self.cx
        if not (cx.open_loops and (loop := cx.open_loops[-1][0]).body is step and cx.may_assume()):
            return False
        key = len(cx.frames) - 1, loop, False

        def turn(item: Any) -> None:
            outer, clock, self.clock = self._meetings[key], self.clock, None
            objects.store(step.item, item)
            with meeting(partial(self._prune, loop)) as self._meetings[key]:
                self._walk(step.then, None)
            self._meetings[key], self.clock = outer, clock

        hint = cx.hint
        for way, remark in WAYS.items():
            if way in hint.abandoned or (cx.worker and way is not lifted_turns):
                continue
            try:
                count = way(loop, cursor, self._prune if way is lifted_turns else turn)
            except (Abandoned, Unsupported, Fails):
                hint.abandoned.add(way)
                raise Restart from None
            if count is not None:
                self.remarks[loop] = remark
                self._end_chunk(loop, count)
                return True
        return False

    def _end_chunk(self, loop: Loop, turns: Size) -> None:
        cx, k = self.cx, self.cx.k
        self.covered |= dict.fromkeys(
            cx.frames[-1].program.steps[loop.number : loop.end.number], cx.frames[-1].program
        )
        if loop is self.first and len(cx.frames) == 1:
            k.words[code.TURNS] = k.words[code.TURNS] + (turns - 1)
        self._meetings[len(cx.frames) - 1, loop, False].arrive()
