"""All that is asked of Dask or Spark: run a batch of pure tasks, and hold what they keep."""

from __future__ import annotations

import os
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from matfuse.support.errors import Error
from matfuse.support.version import VERSION

Selector = Callable[[Any], Any]
Watch = Callable[[Callable[[], int]], None]  # is given a function that counts the tasks that have ended


class EngineError(Error):
    """An engine is missing, cannot be reached, or has failed."""


class Outcome:
    """What a task ends with: values that stay on its worker, and a report for the driver."""

    def __init__(self, kept: Sequence[Any], report: Any, size: int = 0) -> None:
        self.kept, self.report, self.size = kept, report, size

    def __sizeof__(self) -> int:
        return self.size  # Dask spills by this


class Source(NamedTuple):
    """One kept value of one earlier task. `select` takes the part that is wanted, before it travels."""

    stage: Any
    task: int
    slot: int
    select: Selector | None = None


class Task(NamedTuple):
    """`work(*sources)`, which may run again at any time and must then give the same outcome."""

    work: Callable[..., Outcome]
    sources: tuple[Source, ...]
    affinity: int  # tasks with one affinity should share a worker


class Engine(ABC):
    name: str
    workers: int  # how many tasks run at once
    is_local: bool  # started by this process, within its memory budget
    copies_what_it_keeps = False  # a task that reads a part of a kept value pays for all of it
    is_lost = False  # it has failed for good, and must be started or joined afresh

    @abstractmethod
    def run(self, tasks: Sequence[Task], keep: bool, watch: Watch) -> tuple[Any, list[Any]]:
        """Wait for the tasks. Returns their stage, which keeps their values alive, and their reports."""

    @abstractmethod
    def share(self, outcome: Outcome) -> Any:
        """A stage of one task with this outcome, for every worker to read. It is sent again if lost."""

    @abstractmethod
    def sees(self, path: str) -> bool:
        """Whether the workers find this file."""

    @abstractmethod
    def close(self) -> None:
        """Leave the cluster, and stop it if it is local."""


def take(outcome: Outcome, slot: int, select: Selector | None) -> Any:
    if isinstance(outcome.report, BaseException):
        raise outcome.report  # it succeeded once, and failed when the engine ran it again
    return select(outcome.kept[slot]) if select else outcome.kept[slot]


def portable(error: Error) -> Error:
    """Without its causes, which Dask would pickle with it, though not all can be unpickled."""
    error.__cause__ = error.__context__ = None
    return error.with_traceback(None)


def report_of(outcome: Outcome) -> Any:
    return outcome.report


def version_probe() -> Callable[..., str | None]:
    """A function that gives a worker's version of matfuse. Being nested, it travels without the package."""

    def version(*_: object) -> str | None:
        try:
            return str(__import__("matfuse").__version__)
        except (ImportError, AttributeError):
            return None

    return version


def check_versions(versions: Mapping[str, str | None]) -> None:
    for where, version in versions.items():
        if version != VERSION:
            has = f"runs matfuse {version}" if version else "has no matfuse"
            raise EngineError(
                f"{where} {has}, and this is matfuse {VERSION}",
                hint=f"install matfuse {VERSION} there, from the same source, and restart it",
            )


def not_installed(name: str, extra: str) -> EngineError:
    return EngineError(
        f"this work needs {name}, which is not installed",
        hint=f"run `{sys.executable} -m pip install 'matfuse[{extra}]'`, "
        "or stay in one process with `-exec singlenode`",
    )


def import_path() -> str:
    """The PYTHONPATH with which a local worker imports what this process does."""
    return os.pathsep.join(filter(None, sys.path))


# A worker is one of several on its machine. Fixed thresholds make the allocator return freed blocks.
WORKER_ENVIRONMENT = {
    "OMP_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    "MKL_NUM_THREADS": "1",
    "MALLOC_MMAP_THRESHOLD_": str(32 << 20),
    "MALLOC_TRIM_THRESHOLD_": str(64 << 20),
}
