"""The choices that govern a run, and what the machine offers."""

from __future__ import annotations

import math
import os
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import cache

from matfuse.support import cgroups

SHARE_OF_MACHINE_MEMORY = 0.7
ASSUMED_MEMORY = 8 << 30  # where the system does not say


def machine_cores() -> int:
    """The cores that this process may run on, or as many as its cgroup's quota can keep busy."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return math.ceil(min(cores, cgroups.cpu_limit()))


@cache
def machine_memory() -> int:
    """The bytes that the machine, or this process's cgroup, allows."""
    try:
        installed = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    except (AttributeError, ValueError, OSError):
        installed = ASSUMED_MEMORY
    return int(min(installed, cgroups.memory_limit()))


@dataclass(frozen=True)
class Settings:
    level: int = 2  # 0: reference path only; 2: compile what pays; 3: compile everything
    threads: int = field(default_factory=machine_cores)
    memory: int = field(default_factory=lambda: int(SHARE_OF_MACHINE_MEMORY * machine_memory()))
    target: str = field(default_factory=lambda: os.environ.get("MATFUSE_TARGET", "host"))
    mode: str = "hybrid"  # or singlenode, dask, spark
    scheduler: str | None = None  # a Dask scheduler's address
    master: str | None = None  # a Spark master's URL
    block_size: int | None = None  # bytes in a partition; None means 128 MB, or less under a small budget
    scratch: str | None = None  # a folder that all workers see, for checkpoints


IN_FORCE: ContextVar[Settings] = ContextVar("settings")
_defaults = cache(Settings)


def current() -> Settings:
    """The settings in force on this thread."""
    return IN_FORCE.get(None) or _defaults()


def is_chosen() -> bool:
    """Whether this thread is inside a `use`."""
    return IN_FORCE.get(None) is not None


class use:
    """Put settings in force for a `with` block."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings

    def __enter__(self) -> Settings:
        self._token = IN_FORCE.set(self._settings)
        return self._settings

    def __exit__(self, *_: object) -> None:
        IN_FORCE.reset(self._token)
