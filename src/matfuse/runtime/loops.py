"""Running `for` and `while`."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

from matfuse.backends.reference.variables import Runner, Variables, unset_variable
from matfuse.compiler.blocks import LoopScope
from matfuse.compiler.observer import Observer
from matfuse.ir import For, While
from matfuse.ir.program import all_writes
from matfuse.ops.signature import Parameter, describe, facts_of
from matfuse.runtime.hot_loops import HotLoop
from matfuse.support.errors import ArgumentError, Error, Span

if TYPE_CHECKING:
    from matfuse.runtime.runtime import Runtime

EXPECTED_WHILE_TRIPS = 10
FIRST_REVIEW = 4  # trips of a `while`; it is reviewed again each time that they double
BOUND = Parameter.of("bound", int)


def holds(variables: Variables, condition: str, span: Span) -> bool:
    value = variables.get(condition)
    if isinstance(value, int | float):
        return bool(value)
    if value is None:
        raise unset_variable(condition, span)
    facts = facts_of(value)
    hint = "as.scalar() or sum() makes a scalar of a matrix" if facts.is_matrix else None
    raise ArgumentError(
        f"a condition must be TRUE, FALSE or a number, not {describe(facts)}", hint=hint, span=span
    )


def iterations_of(loop: For) -> Callable[[Variables], range]:
    def bound(variables: Variables, name: str) -> int:
        value = variables.get(name)
        if type(value) is int:
            return value
        if value is None:
            raise unset_variable(name, loop.span)
        if not BOUND.fits(facts := facts_of(value), loosely=True):
            raise ArgumentError(f"a loop's bounds must be numbers, not {describe(facts)}", span=loop.span)
        try:
            return int(BOUND.convert(value))
        except Error as error:
            raise error.at(loop.span) from None

    def iterations(variables: Variables) -> range:
        start, stop = bound(variables, loop.start), bound(variables, loop.stop)
        step = bound(variables, loop.step) if loop.step else 1 if start <= stop else -1
        if step == 0:
            raise ArgumentError("a loop's step must be a whole number other than 0", span=loop.span)
        return range(start, stop + (1 if step > 0 else -1), step)

    return iterations


def compile_for(runtime: Runtime, loop: For) -> Runner:
    scope = LoopScope(all_writes((loop,)))
    body, iterations, name = runtime.compile_body(loop.body, scope), iterations_of(loop), loop.variable
    observer = runtime.observer
    hot = HotLoop(runtime, loop, scope) if runtime.settings.level > 0 else None

    def run(variables: Variables) -> None:
        values = iterations(variables)
        scope.trips = max((values.stop - values.start) / values.step, 1)
        done = hot.offer(variables, scope.trips, values) if hot else 0
        if done is not None:
            for value in (
                _watched(values, done, observer, loop.span) if observer.watches_loops else values[done:]
            ):
                variables[name] = value
                body(variables)
        if observer.watches_loops:
            observer.loop_ended(loop.span)
        scope.leave(variables)

    return run


def compile_while(runtime: Runtime, loop: While) -> Runner:
    scope = LoopScope(all_writes((loop,)))
    scope.trips = EXPECTED_WHILE_TRIPS
    test, body = runtime.compile_body(loop.test, scope), runtime.compile_body(loop.body, scope)
    observer = runtime.observer
    hot = HotLoop(runtime, loop, scope) if runtime.settings.level > 0 else None
    first_review = -1 if hot is None else 0 if hot.is_eager else FIRST_REVIEW

    def run(variables: Variables) -> None:
        done, review = 0, first_review
        while True:
            if done == review and hot:
                # A loop that has come this far will probably go as far again.
                scope.trips = max(scope.trips, done)
                reached = hot.offer(variables, done, None, done)
                if reached is None:
                    break
                done, review = reached, max(2 * reached, FIRST_REVIEW)
            test(variables)
            if not holds(variables, loop.condition, loop.span):
                break
            body(variables)
            done += 1
            if observer.watches_loops:
                observer.iterated(loop.span, done, None)
        if observer.watches_loops:
            observer.loop_ended(loop.span)
        scope.leave(variables)

    return run


def _watched(values: range, skipped: int, observer: Observer, span: Span) -> Iterator[int]:
    for done, value in enumerate(values[skipped:], skipped + 1):
        yield value
        observer.iterated(span, done, len(values))
