"""The `matfuse` command."""

from __future__ import annotations

import gc
import sys
from collections.abc import Sequence

from matfuse.cli.commands import perform, wants_prompt
from matfuse.cli.failures import INTERRUPTED, report_failure
from matfuse.cli.interrupts import exit_interrupted, watch_for_interrupts
from matfuse.cli.options import parse_options
from matfuse.cli.process import import_the_compiler, take_over_process

__all__ = ["main"]


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command and return its exit status. With no `argv`, it also configures the whole process."""
    if argv is not None:
        return _status_of(argv, owns_process=False)
    status = _status_of(sys.argv[1:], owns_process=True)
    gc.freeze()  # spares the collector a last walk over every object
    if status == INTERRUPTED:
        exit_interrupted()
    return status


def _status_of(words: Sequence[str], owns_process: bool) -> int:
    try:
        options = parse_options(words)
        if owns_process:
            take_over_process(options.settings.get("threads"))
            if not wants_prompt(options):  # whose variables must outlive an interrupt
                watch_for_interrupts()
            if options.command == "run":
                import_the_compiler()
        status = perform(options)
        sys.stdout.flush()
        return status
    except (Exception, KeyboardInterrupt) as problem:
        return report_failure(problem)
