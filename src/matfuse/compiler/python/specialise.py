"""From a step onwards, as far as machine code can go: the control flow of a unit."""

from __future__ import annotations

import math
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from matfuse.compiler.python import calls, code, containers, objects, statements, values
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
    RESULT,
    Join,
    Meeting,
    arms_of,
    changes_kind,
    fork,
    meeting,
    without_lost_containers,
)
from matfuse.compiler.python.objects import Inlined
from matfuse.compiler.python.scans import store_live
from matfuse.compiler.python.state import State
from matfuse.compiler.python.stopwatch import Stopwatch
from matfuse.compiler.python.values import (
    UNBOUND,
    Array,
    Container,
    Either,
    Fails,
    Object,
    Scalar,
    Unread,
    Unsupported,
)
from matfuse.compiler.python.work import Work
from matfuse.frontends.python import helpers, trees
from matfuse.frontends.python.lowering import Program, program_of
from matfuse.frontends.python.source import NoSource, source_of
from matfuse.frontends.python.steps import TEMPORARY, Branch, Do, End, Jump, Loop, Next, Opaque, Return, Step
from matfuse.loops.ir import I64, Target
from matfuse.loops.values import Size, Value

MOST_PASSES = 8  # over a loop, for the kinds of its variables to settle
MOST_UNROLLED = 8
MOST_WRITTEN = 25_000  # steps and values, also those taken back: a few seconds of compiling
DEEPEST_INLINING = 8
LONGEST_UNSEEN = 0.2  # seconds for which other threads may miss an assignment to a global or an attribute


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
    """`roots` are the variables, the cells and the globals. It gives up after the `seconds` for its work so far."""
    start = time.perf_counter()
    while True:
        cx = Context(target, roots, hints, lambda work: start + seconds(work))
        tokens = make_current(cx), values.caller.set(calls.nested)
        try:
            return _Walker(cx, first, end, is_timed).unit(program)
        except Restart:
            continue
        finally:
            cx.entry.examples.clear()  # the context has cycles, and must not keep the user's arrays alive
            forget_current(tokens[0])
            values.caller.reset(tokens[1])


class _Walker:
    def __init__(self, cx: Context, first: Step, end: Step, is_timed: bool) -> None:
        self.cx, self.first, self.end = cx, first, end
        self._returns = self._jumps = 0
        self.stops: dict[Step, str] = {}
        self.covered: dict[Step, Program] = {}
        self.clock = Stopwatch(cx.k) if is_timed else None
        # By the frame's depth, the loop (or None, for a return), and whether the jump leaves it.
        self._meetings: dict[tuple[int, Any, bool], Meeting] = {}
        self._carried: dict[Any, dict[Any, list[Any]]] = {}  # what each loop's last turns have left
        self._outlines = Join(since=0)

    def unit(self, program: Program) -> Unit:
        cx = self.cx
        cx.frames.append(Frame(program, self.first, GLOBALS))
        self._walk(self.first, None)
        cx.k.complete()
        clocks = self.clock.words if self.clock else {}
        parts = (
            cx.exits,
            cx.callbacks,
            cx.slots,
            cx.watched,
            cx.work,
            self.stops,
            self.covered,
            cx.called,
            clocks,
        )
        return Unit(cx.k, cx.entry.guards, *parts)

    def _prune(self, step: Step) -> None:
        """A dead variable keeps a Python object, which may be a file or a lock, alive."""
        cx, depth, cells = self.cx, len(self.cx.frames) - 1, self.cx.frames[-1].program.source.cells
        for key, value in list(cx.env.items()):
            if (
                type(key) is Variable
                and key.depth == depth
                and key.name not in step.live
                and key.name not in cells
            ):
                example = (
                    cx.entry.examples[value.source]
                    if isinstance(value, Unread | Object) and value.source
                    else None
                )
                if key.name.startswith(TEMPORARY) or not _may_have_finaliser(example):
                    del cx.env[key]

    def _walk(self, step: Step, until: Step | None) -> None:
        cx = self.cx
        while cx.is_reachable and step is not until:
            self._prune(step)
            cx.begin(step)
            if step is self.end and len(cx.frames) == 1:
                self._leave(Why.DONE)
            elif isinstance(step, End):
                step = step.next
            else:
                step = self._attempt(step)

    def _attempt(self, step: Step) -> Step:
        """Gives the step to go on from."""
        cx = self.cx
        cx.check_time()
        if self.clock:
            self.clock.switch_to(step)
        try:
            if cx.hint.obstacle or cx.k.new_token() > MOST_WRITTEN:
                raise Unsupported(cx.hint.obstacle or "the code before it is already very long")
            following = self._take(step)
        except Unsupported as reason:
            cx.undo()
            self._leave(Why.LEFT, str(reason))
            return step
        except Fails:
            cx.undo()
            self.stops.update(dict.fromkeys([frame.step for frame in cx.frames], ""))
            self._leave(Why.FAILED)
            return step
        return following

    def _leave(self, why: Why, reason: str = "") -> None:
        cx = self.cx
        if why is Why.LEFT:
            self.stops |= {frame.step: "" for frame in cx.frames[:-1]} | {cx.step: reason}
        store_live()
        if self.clock:
            self.clock.switch_to(cx.step, is_forced=True)
        cx.leave(why, reason)

    def _take(self, step: Step) -> Step:
        cx, depth = self.cx, len(self.cx.frames) - 1
        if isinstance(step, Opaque):
            raise Unsupported(step.what)
        self.covered[step] = cx.frames[-1].program
        if isinstance(step, Do | Next | Return) and self._is_split(step):
            return step.next if isinstance(step, Do | Next) else step
        if isinstance(step, Do):
            if call := statements.execute(step.node):
                self._inline(step, call)
        elif isinstance(step, Next):
            return self._next(step)
        elif isinstance(step, Branch):
            test = cx.resolved(objects.load(step.test))
            return self._branch(step, getattr(test, "cell", test), lambda: None)
        elif isinstance(step, Loop):
            self._loop(step)
            return step.end
        else:
            key = (depth, step.loop, step.leaves) if isinstance(step, Jump) else (depth, None, True)
            self._jumps, self._returns = self._jumps + 1, self._returns + isinstance(step, Return)
            if key not in self._meetings:
                self._leave(Why.DONE)
                return step
            if isinstance(step, Return):
                cx.env[RESULT] = objects.load(step.result)
            self._meetings[key].arrive()
            return step
        return step.next

    def _is_split(self, step: Step) -> bool:
        """A step that looks at an `Either` is compiled once for each option."""
        cx = self.cx
        is_move = isinstance(step, Return) or (isinstance(step, Do) and statements.only_moves(step.node))
        names = sorted(step.reads) + [
            name for name in statements.outer_name(step.node) if isinstance(step, Do)
        ]
        for name in names:
            either = cx.read(place := objects.place_of(name, is_read=True))
            if isinstance(either, Either) and (
                not is_move or any(each is UNBOUND for each in either.options)
            ):

                def take(option: Any, place: Any = place) -> None:
                    cx.env[place] = option
                    self._walk(step, step.next)

                fork(arms_of(either, take), partial(self._prune, step.next))
                return True
        return False

    def _branch(self, step: Branch, test: Value | bool, on_entering: Callable[[], None]) -> Step:
        if isinstance(test, bool) or test.number is not None:
            if is_taken := test if isinstance(test, bool) else test.number:
                on_entering()
            return step.then if is_taken else step.otherwise

        cx, was_sure, jumps = self.cx, self.cx.is_sure, self._jumps
        cx.is_sure &= isinstance(step, Next)

        def then() -> None:
            on_entering()
            self._walk(step.then, step.next)

        fork(
            [(test, then), (None, partial(self._walk, step.otherwise, step.next))],
            partial(self._prune, step.next),
        )
        cx.is_sure = was_sure and jumps == self._jumps
        return step.next

    def _next(self, step: Next) -> Step:
        cx = self.cx
        if not containers.is_cursor(cursor := cx.resolved(objects.load(step.test))):
            raise Unsupported("it takes items from a generator, or from an iterator that others can advance")

        def take() -> None:
            loop = cx.open_loops[-1][0] if cx.open_loops else None
            if loop and loop.body is step and (count := self._many_turns(loop, step, cursor)) is not None:
                self._end_chunk(loop, count)
                return
            try:
                item, rest = containers.advanced(cursor)
            except (Unsupported, Fails) as reason:
                cx.hint.obstacle = str(reason) or "it takes an item that is not there"
                raise Restart from None
            objects.store(step.item, item)
            objects.store(step.test, rest)

        return self._branch(step, containers.remaining_of(cursor) > 0, take)

    def _many_turns(self, loop: Loop, step: Next, cursor: Any) -> Size | None:
        """Writes code for several at once, if they are independent, and gives their number."""
        cx, key = self.cx, (len(self.cx.frames) - 1, loop, False)

        def turn(item: Any) -> None:
            outer, clock, self.clock = self._meetings[key], self.clock, None
            objects.store(step.item, item)
            with meeting(partial(self._prune, loop)) as self._meetings[key]:
                self._walk(step.then, None)
            self._meetings[key], self.clock = outer, clock

        if not cx.may_assume():
            return None
        if (count := lifted_turns(loop, cursor, self._prune)) is not None or cx.worker:
            return count
        for way in (tiled_turns, shared_turns):
            try:
                if (
                    way not in (hint := cx.hints.of(step)).abandoned
                    and (count := way(loop, cursor, turn)) is not None
                ):
                    return count
            except (Abandoned, Unsupported, Fails):
                hint.abandoned.add(way)
                raise Restart from None
        return None

    def _end_chunk(self, loop: Loop, turns: Size) -> None:
        cx, k = self.cx, self.cx.k
        self.covered |= dict.fromkeys(
            cx.frames[-1].program.steps[loop.number : loop.end.number], cx.frames[-1].program
        )
        if loop is self.first and len(cx.frames) == 1:
            k.words[code.TURNS] = k.words[code.TURNS] + (turns - 1)
        self._meetings[len(cx.frames) - 1, loop, False].arrive()

    # Loops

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
        """False if it wrote nothing, since the first turn changes an array's kind and is better taken apart."""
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
            for key in iterator:
                containers.expect_turns(top[key], given[key])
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

    # Helpers

    def _inline(self, step: Do, call: Inlined) -> None:
        cx, entry, function = self.cx, self.cx.entry, call.function
        assert function.source is not None
        name, source = function.example.__name__, function.source
        try:
            program = program_of(source_of(helpers.plain(function.example).__code__))
        except NoSource as reason:
            raise Unsupported(f"it calls `{name}`, and {reason}") from None
        if program.source.counts_frames:
            raise Unsupported(f"it calls `{name}`, which counts the frames above it")
        if any(frame.program is program for frame in cx.frames) or len(cx.frames) > DEEPEST_INLINING:
            raise Unsupported(f"it calls `{name}`, which is recursive or very deeply nested")

        def default(attribute: str, key: Any) -> Any:
            return entry.unread(entry.source(source, getattr, attribute), helpers.default_in, key)

        if (given := helpers.bound(function.example, call.arguments, call.named, default)) is None:
            raise Fails
        given = {
            name: containers.new_dict([*each.items()]) if type(each) is dict else each
            for name, each in given.items()
        }
        frame = Frame(program, program.body.first, entry.namespace(source, "__globals__"), source)
        path, depth, outer = cx.path, len(cx.frames), (cx.is_sure, self._returns, self._jumps)
        cx.env = cx.later() | {Variable(depth, name): value for name, value in given.items()}
        cx.frames.append(frame)
        cx.path = (*path, step)

        def drop_frame() -> None:
            cx.env = {
                key: value for key, value in cx.env.items() if type(key) is not Variable or key.depth != depth
            }

        with meeting(drop_frame) as self._meetings[depth, None, True]:
            self._walk(program.body.first, None)
        del self._meetings[depth, None, True]
        cx.frames.pop()
        cx.path, (cx.is_sure, self._returns, self._jumps) = path, outer
        if cx.is_reachable:
            statements.finish(step.node, cx.env.pop(RESULT))


def _may_have_finaliser(example: Any) -> bool:
    return type(example).__module__ not in ("builtins", "numpy") or type(example) in (list, dict, tuple)
