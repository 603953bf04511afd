"""Reading Python's warnings filters, and silencing one thread."""

from __future__ import annotations

import threading
import warnings
from collections.abc import Callable
from contextlib import suppress
from typing import Any

# From Python 3.14, each context may have filters of its own.
_filters: Callable[[], Any] = getattr(warnings, "_get_filters", lambda: warnings.filters)


def loud_action(category: type[Warning]) -> str:
    """The action of a filter that turns such warnings into errors, or shows every one. Else empty."""
    for action, message, filtered, module, _ in _filters():
        if issubclass(category, filtered):
            if action in ("error", "always", "all"):
                return str(action)
            if message is None and module is None:
                break
    return ""


class silenced:
    """`warnings.catch_warnings` would silence all threads, and two that overlap leave its filter for good."""

    def __enter__(self) -> None:
        self._thread: int | None = threading.get_ident()
        self._filters, self._filter = _filters(), ("ignore", self, Warning, None, 0)
        self._filters.insert(0, self._filter)

    def match(self, message: str) -> bool:
        """As a filter's pattern does."""
        return threading.get_ident() == self._thread

    def __exit__(self, *_: object) -> None:
        self._thread = None  # another thread may have copied the filters
        with suppress(ValueError):  # or reset them
            self._filters.remove(self._filter)
