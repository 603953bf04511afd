"""Hadoop's SequenceFile, uncompressed: a header, then records of a key and a value. All is big-endian."""

from __future__ import annotations

import mmap
import os
import struct
from collections.abc import Iterator
from typing import IO, Any, NamedTuple

import numpy as np

from matfuse.io.description import Damage

MAGIC = b"SEQ\x06"
SYNC = -1
MARKER_BYTES = 16
BYTES_BETWEEN_SYNCS = 100_000


class Cursor:
    """Reads on through a buffer, never past its end."""

    def __init__(self, buffer: memoryview, at: int = 0) -> None:
        self.buffer, self.at = buffer, at

    @property
    def left(self) -> int:
        return len(self.buffer) - self.at

    def take(self, count: int) -> memoryview:
        if not 0 <= count <= self.left:
            raise Damage(
                f"it is cut short or damaged: {count} bytes are called for, and {self.left} are left"
            )
        self.at += count
        return self.buffer[self.at - count : self.at]

    def unpack(self, layout: str) -> tuple[Any, ...]:
        return struct.unpack(f">{layout}", self.take(struct.calcsize(f">{layout}")))

    def array(self, dtype: Any, count: int) -> np.ndarray[Any, Any]:
        return np.frombuffer(self.take(count * np.dtype(dtype).itemsize), dtype)

    def counted(self, dtype: Any) -> np.ndarray[Any, Any]:
        """An array that follows its length."""
        return self.array(dtype, *self.unpack("i"))

    def bits(self, count: int) -> np.ndarray[Any, Any]:
        """The first bits of a counted array of words, each from its low end."""
        if 64 * len(words := self.counted(">u8")) < count:
            raise Damage("a bit set is shorter than its column")
        return np.unpackbits(words.astype("<u8").view(np.uint8), count=count, bitorder="little")


class Record(NamedTuple):
    start: int
    key: Cursor
    value: Cursor


class Run(NamedTuple):
    """Records of one layout that follow one another, as an array."""

    start: int
    records: np.ndarray[Any, Any]


def layout_of(key: list[Any], value: list[Any]) -> np.dtype[Any]:
    """The type of a record whose key and value have these fixed fields."""
    return np.dtype([("lengths", ">i4", 2), ("key", key), ("value", value)])


def _lengths(layout: np.dtype[Any]) -> tuple[int, int]:
    return layout["key"].itemsize + layout["value"].itemsize, layout["key"].itemsize


class Reader:
    def __init__(self, path: str) -> None:
        with open(path, "rb") as file:
            self.size = os.fstat(file.fileno()).st_size
            self.content = memoryview(
                mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) if self.size else b""
            )
        cursor = Cursor(self.content)
        if self.content[: len(MAGIC)] != MAGIC:
            raise Damage("this is not in SystemDS's binary format")
        cursor.take(len(MAGIC))
        self.classes = tuple(
            bytes(cursor.take(*cursor.unpack("b"))).decode(errors="replace") for _ in range(2)
        )
        if any(cursor.unpack("bbi")):
            raise Damage("compressed or annotated sequence files are not supported")
        self.marker = cursor.take(MARKER_BYTES)
        self.start = cursor.at

    def records(
        self, start: int, stop: int | None, common: np.dtype[Any] | None = None
    ) -> Iterator[Record | Run]:
        """Those of the `common` layout come in runs, since there may be millions."""
        cursor = Cursor(self.content[:stop], start or self.start)
        opening = None if common is None else struct.pack(">ii", *_lengths(common))
        while cursor.left:
            if common is not None and bytes(cursor.buffer[cursor.at : cursor.at + 8]) == opening:
                most = max(min(cursor.left, 2 * BYTES_BETWEEN_SYNCS) // common.itemsize, 1)
                ahead = Cursor(cursor.buffer, cursor.at).array(common, most)
                count = int(np.append((ahead["lengths"] == _lengths(common)).all(axis=1), False).argmin())
                yield Run(cursor.at, cursor.array(common, count))
                continue
            at, (length,) = cursor.at, cursor.unpack("i")
            if length != SYNC:
                (key_length,) = cursor.unpack("i")
                yield Record(at, Cursor(cursor.take(key_length)), Cursor(cursor.take(length - key_length)))
            elif cursor.take(MARKER_BYTES) != self.marker:
                raise Damage(f"the sync marker at byte {at} is damaged")


class Writer:
    def __init__(self, file: IO[bytes], classes: tuple[str, str]) -> None:
        self.file, self.marker, self.unsynced = file, os.urandom(MARKER_BYTES), 0
        names = b"".join(bytes([len(name)]) + name.encode() for name in classes)
        file.write(MAGIC + names + struct.pack(">bbi", 0, 0, 0) + self.marker)

    def append(self, key: bytes, value: list[Any]) -> None:
        """`value` is a list of buffers."""
        length = len(key) + sum(memoryview(part).nbytes for part in value)
        self._write([struct.pack(">ii", length, len(key)), key, *value], length)

    def extend(self, records: np.ndarray[Any, Any]) -> None:
        """Records of a type from `layout_of`, whose lengths are filled in here."""
        records["lengths"], step = _lengths(records.dtype), BYTES_BETWEEN_SYNCS // records.itemsize
        for at in range(0, len(records), step):
            content = records[at : at + step].tobytes()
            self._write([content], len(content))

    def _write(self, parts: list[Any], length: int) -> None:
        if self.unsynced > BYTES_BETWEEN_SYNCS:  # Hadoop splits a file at its sync markers
            self.file.write(struct.pack(">i", SYNC) + self.marker)
            self.unsynced = 0
        self.file.writelines(parts)
        self.unsynced += length
