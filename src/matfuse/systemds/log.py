"""The log that contexts share, under the name by which SystemDS's users configure it."""

from __future__ import annotations

import logging
import sys


class CurrentStandardError(logging.Handler):
    """A `StreamHandler` would keep its first stream, which notebooks and `redirect_stderr` replace."""

    def emit(self, record: logging.LogRecord) -> None:
        print(self.format(record), file=sys.stderr)


def logger_at(level: int) -> logging.Logger:
    """It writes to standard error, unless the user has given it a handler."""
    logger = logging.getLogger("SystemDSContext")
    logger.setLevel(level)
    if not logger.handlers:
        handler = CurrentStandardError()
        handler.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(name)s: %(message)s"))
        logger.addHandler(handler)
        logger.propagate = False
    return logger
