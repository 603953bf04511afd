"""What an outer array or container holds. Whatever plain Python worked out from that is in the trace."""

from __future__ import annotations

from collections import deque
from operator import is_
from typing import Any

import numpy as np

from matfuse.api.buffers import bytes_of, fingerprint, has_buffers
from matfuse.api.trees import is_dict

LARGEST_ALWAYS_COMPARED = 1 << 20  # bytes


class Contents:
    def __init__(self, value: Any) -> None:
        self.value = value
        self.is_sampled = bytes_of(value) > LARGEST_ALWAYS_COMPARED
        self._seen = self._now()

    def watch(self, uses: int, traced_uses: int) -> None:
        """A large array is only sampled if the trace accounts for all its uses, and so reads it afresh."""
        if self.is_sampled and uses > traced_uses:
            self.is_sampled = False
            self._seen = self._now()

    def are_unchanged(self) -> bool:
        now = self._now()
        if isinstance(now, list):
            return len(now) == len(self._seen) and all(map(is_, now, self._seen))
        return bool(now == self._seen)

    def _now(self) -> Any:
        if is_dict(self.value):
            return [*self.value, *self.value.values()]
        if isinstance(self.value, list | deque | set):
            return list(self.value)
        return fingerprint(self.value, self.is_sampled)


def has_contents(value: Any) -> bool:
    if isinstance(value, np.ndarray):
        owner = value.base if isinstance(value.base, np.ndarray) else value
        return bool(value.flags.writeable or owner.flags.writeable)
    return isinstance(value, list | dict | deque | set) or has_buffers(value)
