"""Running `for` and `while`."""

from __future__ import annotations

from collections.abc import Iterator
from time import perf_counter

from matfuse.backends.reference.variables import Runner, Variables
from matfuse.compiler.blocks import LoopScope
from matfuse.compiler.observer import Observer
from matfuse.ir import For, While
from matfuse.runtime.conditions import holds, iterations_of
from matfuse.runtime.hot_loops import HotLoop
from matfuse.runtime.interpreter import Interpreter
from matfuse.support.errors import Span

EXPECTED_WHILE_TRIPS = 10
TRIAL_TRIPS = 8
FIRST_REVIEW = 4  # trips of a `while`; it is reviewed again each time that they double


def compile_for(runtime: Interpreter, loop: For, outer: LoopScope | None) -> Runner:
    scope = LoopScope.of(loop, outer)
    body, iterations, name = runtime.compile_body(loop.body, scope), iterations_of(loop), loop.variable
    observer = runtime.observer
    hot = HotLoop(runtime, loop, scope) if runtime.settings.level > 0 else None

    def interpret(variables: Variables, values: range, first: int, stop: int | None) -> None:
        part = values[first:stop]
        for value in (
            _watched(part, first, len(values), observer, loop.span) if observer.watches_loops else part
        ):
            variables[name] = value
            body(variables)

    def run(variables: Variables) -> None:
        values = iterations(variables)
        scope.enter(variables)
        scope.trips = max((values.stop - values.start) / values.step, 1)
        done = hot.offer(variables, scope.trips, values) if hot else 0
        if hot and done == 0 and scope.trips > 2 * TRIAL_TRIPS:  # see whether its shapes keep changing
            misses = scope.misses
            interpret(variables, values, 0, done := TRIAL_TRIPS)
            if scope.misses > misses:
                hot.misses_per_trip = (scope.misses - misses) / done
                done = hot.offer(variables, scope.trips - done, values, done)
        if done is not None:
            interpret(variables, values, done, None)
        if observer.watches_loops:
            observer.loop_ended(loop.span)
        scope.leave(variables)

    return run


def compile_while(runtime: Interpreter, loop: While, outer: LoopScope | None) -> Runner:
    scope = LoopScope.of(loop, outer)
    scope.trips = EXPECTED_WHILE_TRIPS
    test, body = runtime.compile_body(loop.test, scope), runtime.compile_body(loop.body, scope)
    observer = runtime.observer
    hot = HotLoop(runtime, loop, scope) if runtime.settings.level > 0 else None

    def run(variables: Variables) -> None:
        scope.enter(variables)
        done, misses, since = 0, scope.misses, perf_counter()
        review = 0 if hot and hot.account.price == 0 else FIRST_REVIEW  # at once, if it is compiled already
        while True:
            if done == review and hot:
                scope.trips = max(
                    scope.trips, done
                )  # a loop that has come this far will probably go as far again
                hot.misses_per_trip = (scope.misses - misses) / (done or 1)
                hot.spent += perf_counter() - since
                reached = hot.offer(variables, done or FIRST_REVIEW, None, done)
                since = perf_counter()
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
        if hot:
            hot.spent += perf_counter() - since
        if observer.watches_loops:
            observer.loop_ended(loop.span)
        scope.leave(variables)

    return run


def _watched(part: range, skipped: int, total: int, observer: Observer, span: Span) -> Iterator[int]:
    for done, value in enumerate(part, skipped + 1):
        yield value
        observer.iterated(span, done, total)
