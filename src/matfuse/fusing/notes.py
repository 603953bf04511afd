"""What earlier processes have learnt about a function, kept on disk beside the machine code."""

from __future__ import annotations

import struct
from typing import NamedTuple

from matfuse.backends.cpu import object_cache
from matfuse.frontends.python.source import Source
from matfuse.support.version import VERSION

FORMAT = struct.Struct("dd??")


class Note(NamedTuple):
    """For arguments of about one size."""

    plain: float  # seconds for a call, as timed or else as foreseen
    total: float  # what all the calls in that process would have taken
    was_compiled: bool
    has_lost: bool


def _key(source: Source, size: int) -> str:
    code, node = source.code, source.node
    text = [source.line(number) for number in range(node.lineno, (node.end_lineno or node.lineno) + 1)]
    return repr(("note", VERSION, FORMAT.format, code.co_filename, code.co_qualname, text, size))


def recalled(source: Source, size: int) -> Note | None:
    found = object_cache.load(_key(source, size))
    return None if found is None else Note(*FORMAT.unpack(found))


def keep(source: Source, size: int, note: Note) -> None:
    object_cache.save(_key(source, size), FORMAT.pack(*note))
