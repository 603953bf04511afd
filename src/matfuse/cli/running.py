"""Running a script with the observers that the command line asks for."""

from __future__ import annotations

import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from matfuse.cli.interrupts import on_forced_exit
from matfuse.cli.options import Options
from matfuse.frontends.dml import translate
from matfuse.frontends.dml.check import raise_certain_error
from matfuse.runtime import Observer, Runtime
from matfuse.support.errors import Error, Source
from matfuse.support.output import Console, is_terminal, sent_to
from matfuse.support.paths import require_local
from matfuse.support.settings import Settings


def run_script(source: Source, options: Options) -> None:
    with observed(source, options) as observer:
        program = translate(source.text, source.name, arguments=options.arguments, path=options.path)
        raise_certain_error(program)
        Runtime(program, Settings(**options.settings), observer).run()


@contextmanager
def observed(source: Source, options: Options) -> Iterator[Observer | None]:
    for path in (options.report, options.settings.get("scratch")):
        require_local(path or "")
    observers: list[Observer] = []
    with ExitStack() as stack:
        stack.enter_context(sent_to(Console()))
        if options.statistics or options.report:
            observers.append(stack.enter_context(_profiled(source, options)))
        if options.explain:
            from matfuse.diagnostics.explain import Explainer

            observers.append(Explainer(sys.stdout, dot=options.explain == "dot"))
        elif is_terminal(sys.stderr):
            from matfuse.cli.progress import ProgressLine

            observers.append(stack.enter_context(ProgressLine(sys.stderr).shown()))
        if len(observers) > 1:
            from matfuse.diagnostics.several_observers import SeveralObservers

            observers = [SeveralObservers(observers)]
        yield observers[0] if observers else None


@contextmanager
def _profiled(source: Source, options: Options) -> Iterator[Observer]:
    """A run that fails or is interrupted is reported too: that is often when one wants to know."""
    from matfuse.cli.report import check_writable, write_report
    from matfuse.cli.statistics import statistics_text
    from matfuse.diagnostics.profile import Profile

    if options.report:
        check_writable(options.report, source)
    profile, started = Profile(keeps_plans=bool(options.report)), time.perf_counter()

    def conclude(ending: str | None) -> None:
        profile.seconds = time.perf_counter() - started
        if options.statistics and (profile.by_operator or not ending):
            print(statistics_text(profile, options.statistics))
        if options.report:
            write_report(options.report, source, profile, ending)

    ending = None
    try:
        with on_forced_exit(lambda: conclude("interrupted")):
            yield profile
    except (Error, KeyboardInterrupt) as problem:
        ending = str(problem) or "interrupted"
        raise
    finally:
        conclude(ending)
