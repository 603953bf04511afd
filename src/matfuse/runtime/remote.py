"""Running a script's own statements as tasks on a cluster, with the effects that they have in the driver."""

from __future__ import annotations

import contextlib
import os
import threading
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from matfuse.backends.distributed.engine import portable
from matfuse.plan import placement
from matfuse.support import output, settings
from matfuse.support.errors import Error


class Ended(NamedTuple):
    """How a task went."""

    printed: list[str | output.Notice]
    error: Error | None
    value: Any

    def replay(self) -> Any:
        """In the driver: print, raise or return what the task did."""
        for text in self.printed:
            output.write(text)
        if self.error:
            raise self.error
        return self.value


class WorkingFolder:
    """Moves a worker to the driver's working folder. Its threads share one, so the last to end moves back."""

    def __init__(self) -> None:
        self._turn = threading.Condition()
        self._users = 0
        self._home = self._folder = ""

    @contextlib.contextmanager
    def set_to(self, folder: str) -> Iterator[None]:
        with self._turn:
            self._turn.wait_for(lambda: not self._users or self._folder == folder)
            if not self._users:
                self._home, self._folder = os.getcwd(), folder
                with contextlib.suppress(OSError):  # another machine may not have it
                    os.chdir(folder)
            self._users += 1
        try:
            yield
        finally:
            with self._turn:
                self._users -= 1
                if not self._users:
                    self._turn.notify_all()
                    os.chdir(self._home)


_working_folder = WorkingFolder()


def recorded(function: Callable[..., Any], folder: str, *arguments: Any) -> Ended:
    """On a worker: call the function in the driver's working folder."""
    printed: list[str | output.Notice] = []
    try:
        with _working_folder.set_to(folder), output.sent_to(printed.append):
            return Ended(printed, None, function(*arguments))
    except Error as error:
        return Ended(printed, portable(error), None)


def wants_tasks(mode: str) -> bool:
    """By a statement's own `mode`, or where that is empty by the settings."""
    chosen = settings.current()
    has_cluster = placement.is_forced(chosen) or chosen.scheduler or chosen.master
    return mode.startswith("REMOTE") or bool(has_cluster and mode != "LOCAL")
