"""The part of a context that runs scripts, and keeps what they print and how long they took."""

from __future__ import annotations

import logging
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from threading import Lock
from typing import Any, Self

from matfuse.api import options
from matfuse.api.places import users_frame, warn
from matfuse.diagnostics.profile import Profile
from matfuse.runtime import Runtime
from matfuse.support import output
from matfuse.support.errors import Error
from matfuse.systemds.exchange import PandasExchange
from matfuse.systemds.log import logger_at
from matfuse.systemds.programs import Programs
from matfuse.systemds.search import library_path

MOST_OPERATORS_SHOWN = 10


class Lines:
    """Text that waits to be taken."""

    def __init__(self) -> None:
        self._lines: list[str] = []
        self._lock = Lock()

    def add(self, text: str) -> None:
        with self._lock:
            self._lines += text.removesuffix("\n").split("\n")

    def take(self, count: int) -> list[str]:
        with self._lock:
            taken = self._lines[: count if count >= 0 else None]
            del self._lines[: len(taken)]
        return taken


class Session:
    def __init__(
        self,
        port: int = -1,
        capture_statistics: bool = False,
        capture_stdout: bool = False,
        logging_level: int = logging.WARNING,
        py4j_logging_level: int = logging.CRITICAL,
        data_transfer_mode: int = 1,
        multi_pipe_enabled: bool = False,
        sparse_data_transfer: bool = True,
    ) -> None:
        """A `logging_level` above `logging.WARNING` also silences warnings. Java's options are ignored."""
        self._log = logger_at(logging_level)
        self._log.debug("Opened a context that looks for DML in %s", ", ".join(library_path()))
        self._captures_statistics, self._captures_output = capture_statistics, capture_stdout
        self._shows_warnings = logging_level <= logging.WARNING
        self._printed, self._warned, self._statistics = Lines(), Lines(), list[str]()
        self._programs = Programs()
        self.layers: dict[str, Any] = {}  # the functions of each file that `operator.nn` has read
        self._is_closed = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Drop the compiled scripts. Captured output and statistics can still be read."""
        self._is_closed = True
        self._programs.clear()

    def get_stdout(self, lines: int = -1) -> list[str]:
        """Remove and return the first `lines` that scripts printed under `capture_stdout`, or all of them."""
        return self._printed.take(lines)

    def get_stderr(self, lines: int = -1) -> list[str]:
        """The same for their warnings."""
        return self._warned.take(lines)

    def capture_stats(self, enable: bool = True) -> None:
        """Choose whether each later `compute` adds a table of its costliest operators to `get_stats`."""
        self._captures_statistics = enable

    @contextmanager
    def capture_stats_context(self) -> Iterator[None]:
        """Capture statistics inside a `with` block."""
        before, self._captures_statistics = self._captures_statistics, True
        try:
            yield
        finally:
            self._captures_statistics = before

    def get_stats(self) -> str:
        return "\n".join(self._statistics)

    def take_stats(self) -> str:
        """`get_stats`, and then `clear_stats`."""
        taken, self._statistics = self._statistics, []
        return "\n".join(taken)

    def clear_stats(self) -> None:
        self._statistics = []

    def run_script(self, text: str, inputs: Mapping[str, Any], outputs: Sequence[str]) -> dict[str, Any]:
        """The values that DML leaves in the variables `outputs`."""
        if self._is_closed:
            raise Error("this SystemDSContext is closed", hint="call compute() inside its `with` block")
        self._log.debug("Running:\n%s", text.rstrip())
        started, exchange = time.perf_counter(), PandasExchange()
        runtimes = self._programs.get(text, inputs)
        profile = Profile() if self._captures_statistics else None
        runtime = (
            Runtime(runtimes.program, options.chosen(), profile, options.LEDGER)
            if profile
            else runtimes.current()
        )
        with output.sent_to(self._console()):
            values = runtime.run({name: exchange.to_dml(value) for name, value in inputs.items()}, outputs)
            results = {name: exchange.from_dml(value) for name, value in values.items()}
        seconds = time.perf_counter() - started
        self._log.info("Ran a script in %.3f s", seconds)
        if profile:
            self._statistics.append(_statistics_text(profile, seconds))
        return results

    def _console(self) -> output.Console:
        if self._captures_output:
            return output.Console(self._printed.add, self._warned.add)
        show_warning = partial(warn, frame=users_frame())
        return output.Console(output.current(), show_warning if self._shows_warnings else lambda _: None)


def _statistics_text(profile: Profile, seconds: float) -> str:
    """Under SystemDS's headings, by which programs find the figures."""
    costliest = sorted(profile.by_operator.items(), key=lambda entry: -entry[1].seconds)
    executing = sum(cost.seconds for _, cost in costliest)
    lines = [
        "SystemDS Statistics:",
        f"Total elapsed time:\t\t{seconds:.3f} sec.",
        f"Total compilation time:\t\t{max(seconds - executing, 0):.3f} sec.",
        f"Total execution time:\t\t{executing:.3f} sec.",
        "Heavy hitter instructions:",
        f"{'#':>2}  {'Instruction':<20} Time(s)  Count",
    ]
    for rank, (name, cost) in enumerate(costliest[:MOST_OPERATORS_SHOWN], 1):
        lines.append(f"{rank:>2}  {name:<20} {cost.seconds:7.3f} {cost.runs:6}")
    return "\n".join(lines) + "\n"
