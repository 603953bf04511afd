"""Blocks in files, which outlive any worker and are read by mapping them."""

from __future__ import annotations

import contextlib
import errno
import mmap
import os
import pickle
import shutil
import struct
import uuid
import weakref
from collections.abc import Iterator
from typing import Any

from matfuse.support.errors import LimitError

ALIGNMENT = 64
FOOTER = struct.Struct("<Q")


class Folder:
    """The files of one stage. They go when nothing holds this object."""

    def __init__(self, parent: str) -> None:
        self.path = os.path.join(parent, uuid.uuid4().hex)
        with _needing_space(parent):
            os.mkdir(self.path)
        weakref.finalize(self, shutil.rmtree, self.path, ignore_errors=True)

    def file(self, name: object) -> str:
        return os.path.join(self.path, str(name))


def save(value: Any, path: str) -> None:
    """The value's arrays, each aligned, and then its pickle. A task that runs twice replaces it whole."""
    buffers: list[pickle.PickleBuffer] = []
    rest = pickle.dumps(value, protocol=5, buffer_callback=buffers.append)
    extents, unfinished = [], f"{path}.{uuid.uuid4().hex}"
    with _needing_space(os.path.dirname(os.path.dirname(path))), open(unfinished, "wb") as file:
        for buffer in buffers:
            file.write(bytes(-file.tell() % ALIGNMENT))
            extents.append((file.tell(), file.write(buffer.raw())))
        start = file.tell()
        file.write(pickle.dumps((rest, extents)) + FOOTER.pack(start))
    os.replace(unfinished, path)


def load(path: str, whole: bool = True) -> Any:
    """The value, with read-only arrays on the file's pages. If all are read, all are mapped at once."""
    with open(path, "rb") as file:
        if whole and hasattr(mmap, "MAP_POPULATE"):
            pages = mmap.mmap(file.fileno(), 0, mmap.MAP_SHARED | mmap.MAP_POPULATE, mmap.PROT_READ)
        else:
            pages = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    data = memoryview(pages)
    (start,) = FOOTER.unpack(data[-FOOTER.size :])
    rest, extents = pickle.loads(data[start : -FOOTER.size])
    return pickle.loads(rest, buffers=[data[offset : offset + size] for offset, size in extents])


@contextlib.contextmanager
def _needing_space(folder: str) -> Iterator[None]:
    try:
        yield
    except OSError as refusal:
        if refusal.errno not in (errno.ENOSPC, errno.EDQUOT):
            raise
        raise LimitError(
            f"the disk of the scratch folder {folder} is full",
            hint="--scratch names a folder on another disk",
        ) from None
