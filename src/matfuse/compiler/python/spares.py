"""Dead buffers, kept for a later step or call, since fresh pages cost more than most passes over them."""

from __future__ import annotations

from typing import Any

MOST_BYTES = 56 << 20


class Spares:
    """Each change is one operation on a dict, so threads and signal handlers need no lock."""

    def __init__(self) -> None:
        self._buffers: dict[int, tuple[Any, Any]] = {}  # the oldest first, each after its layout

    def take(self, layout: Any) -> Any:
        """None if there is none."""
        for key, (found, _) in reversed(self._buffers.copy().items()):
            if found == layout and (entry := self._buffers.pop(key, None)):
                return entry[1]
        return None

    def give(self, layout: Any, buffer: Any) -> None:
        if (total := buffer.nbytes) > MOST_BYTES:
            return
        for key, (_, older) in reversed(self._buffers.copy().items()):
            if (total := total + older.nbytes) > MOST_BYTES:
                self._buffers.pop(key, None)
        self._buffers[id(buffer)] = layout, buffer


SPARES = Spares()
