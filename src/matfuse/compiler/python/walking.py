"""Going through steps, branches and helpers, and writing their code. Loops are `specialise`'s."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import partial
from typing import Any

from matfuse.compiler.python import containers, objects, statements
from matfuse.compiler.python.context import (
    Context,
    Restart,
)
from matfuse.compiler.python.exits import Frame, Variable, Why
from matfuse.compiler.python.merging import (
    RESULT,
    Meeting,
    arms_of,
    fork,
    meeting,
)
from matfuse.compiler.python.objects import Inlined
from matfuse.compiler.python.scans import store_live
from matfuse.compiler.python.stopwatch import Stopwatch
from matfuse.compiler.python.values import (
    UNBOUND,
    Either,
    Fails,
    Object,
    Unread,
    Unsupported,
)
from matfuse.frontends.python import helpers
from matfuse.frontends.python.lowering import Program, program_of
from matfuse.frontends.python.source import NoSource, source_of
from matfuse.frontends.python.steps import TEMPORARY, Branch, Do, End, Jump, Loop, Next, Opaque, Return, Step
from matfuse.loops.values import Value

MOST_WRITTEN = 25_000  # steps and values, also those taken back: a few seconds of compiling
DEEPEST_INLINING = 8


class Walker(ABC):
    def __init__(self, cx: Context, first: Step, end: Step, is_timed: bool) -> None:
        self.cx, self.first, self.end = cx, first, end
        self._returns = self._jumps = 0
        self.stops: dict[Step, str] = {}
        self.covered: dict[Step, Program] = {}
        self.remarks: dict[Step, str] = {}
        self.clock = Stopwatch(cx.k) if is_timed else None
        # By the frame's depth, the loop (or None, for a return), and whether the jump leaves it.
        self._meetings: dict[tuple[int, Any, bool], Meeting] = {}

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
        cx.work.written = cx.k.new_token()
        cx.check_time()
        if self.clock:
            self.clock.switch_to(step)
        try:
            if cx.hint.obstacle or cx.work.written > MOST_WRITTEN:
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
            if self._takes_many_turns(step, cursor):
                return
            try:
                item, rest = containers.advanced(cursor)
            except (Unsupported, Fails) as reason:
                cx.hint.obstacle = str(reason) or "it takes an item that is not there"
                raise Restart from None
            objects.store(step.item, item)
            objects.store(step.test, rest)

        return self._branch(step, containers.remaining_of(cursor) > 0, take)

    @abstractmethod
    def _loop(self, loop: Loop) -> None: ...

    @abstractmethod
    def _takes_many_turns(self, step: Next, cursor: Any) -> bool:
        """Whether it has written code for several turns at once, and gone on to the top of their loop."""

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
