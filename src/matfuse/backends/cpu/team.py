"""Lending the pool's threads to a native loop, as the team of `loops/team.py`."""

from __future__ import annotations

from concurrent.futures import Future

import numpy as np

from matfuse.backends.cpu import pool
from matfuse.backends.cpu.fused.memory import aligned_empty
from matfuse.backends.cpu.routines.compiling import kernel
from matfuse.loops import team

LOOKS_BEFORE_LEAVING = 1 << 20  # about a millisecond with no work

_share, _help_out = kernel(team.share), kernel(team.help_out)


class Team:
    """Helpers leave when they are idle, so that they never hold a core against BLAS or the interpreter."""

    def __init__(self, threads: int) -> None:
        self.threads = threads
        self.words = aligned_empty(team.WORDS).view(np.int64)
        self.words[:], self.address = 0, self.words.ctypes.data
        self.words[team.SHARE] = _share().address  # type: ignore[attr-defined]
        self._help_out = _help_out()
        self._helpers: list[Future[int]] = []

    def muster(self) -> None:
        """Replace the helpers that have left."""
        self._helpers = [helper for helper in self._helpers if not helper.done()]
        for _ in range(len(self._helpers), self.threads - 1):
            self._helpers.append(pool.submit(self._help_out, (self.words,), LOOKS_BEFORE_LEAVING, 0, 0, 0))

    def dismiss(self) -> None:
        self.words[team.MUST_STOP] = 1
