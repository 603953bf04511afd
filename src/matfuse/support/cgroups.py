"""The limits that Linux's control groups put on this process, as containers, systemd and Slurm set them."""

from __future__ import annotations

import math
import os
from collections.abc import Iterator
from contextlib import suppress
from functools import cache

MEMBERSHIPS, HIERARCHY = "/proc/self/cgroup", "/sys/fs/cgroup"


def memory_limit() -> float:
    """In bytes; infinite if there is none."""
    found = [*_numbers("", "memory.max"), *_numbers("memory", "memory.limit_in_bytes")]
    return min([limit for (limit,) in found], default=math.inf)


@cache
def cpu_limit() -> float:
    """In cores' worth of time; infinite if there is none."""
    found = [*_numbers("", "cpu.max"), *_numbers("cpu", "cpu.cfs_quota_us", "cpu.cfs_period_us")]
    return min([quota / period for quota, period in found if quota > 0], default=math.inf)


def _numbers(controller: str, *names: str) -> Iterator[list[int]]:
    """What those files hold, in our group and in each above it. Version 2 has one controller, named ""."""
    groups = _group(controller).split("/")
    for depth in range(1, len(groups) + 1):
        folder = os.path.join(HIERARCHY, controller, *groups[:depth])
        with suppress(OSError, ValueError):  # no such file, or "max"
            yield [int(word) for name in names for word in _text(os.path.join(folder, name)).split()]


def _group(controller: str) -> str:
    with suppress(OSError, ValueError):
        for line in _text(MEMBERSHIPS).splitlines():
            _, controllers, group = line.split(":", 2)
            if controller in controllers.split(","):
                return group.rstrip("/")
    return ""


def _text(path: str) -> str:
    with open(path) as file:
        return file.read()
