"""Telling the user what went wrong: never a traceback, and an exit status for each kind of failure."""

from __future__ import annotations

import os
import re
import sys
from contextlib import suppress

from matfuse.cli.options import UsageError
from matfuse.support.errors import Error
from matfuse.support.output import is_terminal

FAILED, INTERNAL_ERROR, INTERRUPTED, PIPE_CLOSED = 1, 70, 130, 141
TRACEBACK_VARIABLE = "MATFUSE_TRACEBACK"

RED, CYAN, PLAIN = "\x1b[1;31m", "\x1b[36m", "\x1b[0m"


def report_failure(problem: BaseException) -> int:
    """Explain it on standard error, and return the exit status."""
    _finish_output()
    if isinstance(problem, BrokenPipeError):
        return PIPE_CLOSED
    if isinstance(problem, KeyboardInterrupt):
        complain("interrupted")
        return INTERRUPTED
    if isinstance(problem, Error | UsageError):
        complain(str(problem))
    elif isinstance(problem, MemoryError):
        complain(f"error: out of memory{f': {problem}' if str(problem) else ''}")
    elif isinstance(problem, OSError):
        complain(f"error: {problem}")
    elif isinstance(problem, RuntimeError) and str(problem) == "can't start new thread":
        complain("error: the system allows no more threads\nhint: try --threads 1, or raise ulimit -u or -v")
    else:
        complain(_internal_error(problem))
        return INTERNAL_ERROR
    return FAILED


def complain(message: str) -> None:
    # A message quotes scripts and data, whose control characters a terminal would obey.
    message = re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", "?", message)
    if is_terminal(sys.stderr) and not os.environ.get("NO_COLOR"):
        message = message.replace("error:", f"{RED}error:{PLAIN}", 1)
        message = re.sub(r"(?m)^( +\| +)(\^+)", rf"\1{RED}\2{PLAIN}", message)
        message = re.sub(r"(?m)^hint:", f"{CYAN}hint:{PLAIN}", message)
    with suppress(OSError):
        print(message, file=sys.stderr, flush=True)


def _finish_output() -> None:
    """What the script printed comes before the message. If that fails, Python must not try again."""
    try:
        if sys.stdout:
            sys.stdout.flush()
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def _internal_error(problem: BaseException) -> str:
    import traceback

    if os.environ.get(TRACEBACK_VARIABLE):
        traceback.print_exception(problem)
    place = traceback.extract_tb(problem.__traceback__)[-1]
    where = f"{os.path.basename(place.filename)}:{place.lineno}"
    return (
        f"internal error: {type(problem).__name__}: {problem} ({where})\n"
        "hint: this is a fault in matfuse, not in the script. -O0 may avoid it; "
        f"{TRACEBACK_VARIABLE}=1 shows the details for a bug report"
    )
