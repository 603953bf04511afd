"""A cluster's folder and its processes, which go however this process ends."""

from __future__ import annotations

import contextlib
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from typing import Any

from matfuse.support.errors import FileError

# It leads the process group of the cluster, and waits for a word from its parent or for the parent's end.
# A child of its own then leaves the group, ends it, and outwaits any worker that is still making a file.
WATCHDOG = """
import os, shutil, signal, sys, time
sys.stdin.read(1)
if os.name == "posix":
    group = os.getpid()
    if os.fork():
        time.sleep(60)
    os.setpgid(0, 0)
    os.killpg(group, signal.SIGKILL)
for _ in range(50):
    shutil.rmtree(sys.argv[1], ignore_errors=True)
    if not os.path.exists(sys.argv[1]):
        break
    time.sleep(0.1)
"""


class Scratch:
    def __init__(self, parent: str | None) -> None:
        try:
            self.path = os.path.abspath(tempfile.mkdtemp(prefix="matfuse-", dir=parent))
        except OSError as refusal:
            place = parent or tempfile.gettempdir()
            raise FileError(f"cannot make a scratch folder in {place}: {refusal.strerror}") from None
        self._log = os.path.join(self.path, "engine.log")
        self._watchdog = subprocess.Popen(
            [sys.executable, "-I", "-S", "-c", WATCHDOG, self.path],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            **_in_group(0),
        )

    @contextlib.contextmanager
    def launching(self) -> Iterator[dict[str, Any]]:
        """`Popen`'s options for a process that writes to the log, is spared Ctrl-C, and ends at `clear`."""
        with open(self._log, "w") as log:
            yield {"stdout": log, "stderr": log, **_in_group(self._watchdog.pid)}

    def logged(self) -> list[str]:
        """The lines of the log that are not blank or indented, as the frames of a traceback are."""
        with contextlib.suppress(OSError), open(self._log, errors="replace") as log:
            return [line.rstrip() for line in log if not line[0].isspace()]
        return []

    def clear(self) -> None:
        """End the processes at once, in mid-task or not, and remove the folder."""
        if self._watchdog.returncode is None:
            self._watchdog.communicate(b"\n")  # closing is not enough: a fork of ours may hold the pipe too
        shutil.rmtree(self.path, ignore_errors=True)  # in case the watchdog was killed


def _in_group(leader: int) -> dict[str, Any]:
    return {"process_group": leader} if os.name == "posix" else {}
