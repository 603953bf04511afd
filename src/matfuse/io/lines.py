"""Text files as stretches of whole lines in UTF-8, which are parsed on all threads."""

from __future__ import annotations

import codecs
import gzip
import os
import re
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import IO, Any, TypeVar

from matfuse.io import progress
from matfuse.io.description import Damage, Description, Piece
from matfuse.io.threads import in_parallel
from matfuse.support.errors import FileError

B = TypeVar("B")
Cut = Callable[[bytes], int]  # how many of these bytes are whole records

STRETCH_BYTES = 1 << 20  # parsed while it is still in cache
SAMPLE_BYTES = 1 << 16
FEWEST_LINES_SAMPLED = 20
LONGEST_RECORD = 1 << 30
GZIP = b"\x1f\x8b"
MARKS = {
    codecs.BOM_UTF32_LE: "utf-32", codecs.BOM_UTF32_BE: "utf-32", codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}  # fmt: skip


def after_last_line(text: bytes) -> int:
    # A CR at the very end may be half of a CR LF.
    return text.rfind(b"\n") + 1 or text.rfind(b"\r", 0, len(text) - 1) + 1


class TextFile:
    """A file's text as UTF-8 bytes, whatever its compression and encoding. Offsets count those bytes."""

    def __init__(self, source: Description, file: str) -> None:
        self.file, self.name = file, source.name_of(file)
        self.size = os.path.getsize(file)
        with open(file, "rb") as raw:
            self.is_compressed = raw.read(2) == GZIP
        with self._open() as (_, stream):
            self.start = stream.read(256)
        self.encoding = _encoding(self.start, source.encoding)
        self.is_seekable = not self.is_compressed and self.encoding is None
        self.first = 3 if self.encoding is None and self.start.startswith(codecs.BOM_UTF8) else 0

    def stretches(
        self, start: int = 0, stop: int | None = None, cut: Cut = after_last_line, size: int | None = None
    ) -> Iterator[tuple[int, bytes, bool]]:
        """Whole records, about `size` bytes at a time: their offset, their text and whether the file ends."""
        offset, size, rest = max(start, self.first), size or STRETCH_BYTES, b""
        with self._open() as (raw, stream):
            read = self._decoding(stream.read) if self.encoding else stream.read
            if self.encoding is None:
                stream.seek(offset)
            else:
                rest = read(4 * offset + 4)[offset:]
            while True:
                # Doubling keeps the search for the end of a long record linear.
                wanted = max(size, len(rest))
                wanted = wanted if stop is None else min(wanted, stop - offset - len(rest))
                if self.is_seekable and stop is None:
                    wanted += _rest_of_line(raw, wanted)  # a stretch that needs no cutting is not copied
                more = read(wanted)
                self.consumed = raw.tell()
                text = rest + more
                ends = not more or (self.is_seekable and self.consumed >= self.size)
                if ends or offset + len(text) == stop:
                    yield offset, text, ends and self.consumed >= self.size
                    return
                if len(text) > LONGEST_RECORD:
                    fault = Damage("this record is over 1 GB long", 0, hint="is a closing quote missing?")
                    raise self.placed(fault, offset)
                # The last record is held back until more is known to follow it.
                end = cut(text if self.is_seekable else text[: max(len(text) - SAMPLE_BYTES, 0)])
                if end:
                    yield offset, text[:end], False
                offset, rest = offset + end, text[end:]

    def sample(self, skip: int = 0) -> bytes:
        """Whole lines from the start of the file: `skip` of them and 20 more, and 64 KB at least."""
        stretches, lines, sampled_bytes = [], 0, 0
        for _, stretch, _ in self.stretches(size=SAMPLE_BYTES):
            if b"\0" in stretch:
                raise FileError(f"{self.name}: this is not a text file")
            stretches.append(stretch)
            lines += len(stretch.splitlines())
            sampled_bytes += len(stretch) * (lines > skip)
            if lines >= skip + FEWEST_LINES_SAMPLED or sampled_bytes > 64 * SAMPLE_BYTES:
                break
        return b"".join(stretches)

    def text_size(self) -> float:
        """The bytes of text, estimated from the start of the file if it is compressed."""
        if not self.is_compressed:
            return self.size
        with open(self.file, "rb") as raw:
            start, inflater = raw.read(SAMPLE_BYTES), zlib.decompressobj(31)
        try:
            return self.size * len(inflater.decompress(start)) / (len(start) - len(inflater.unused_data))
        except zlib.error:
            return self.size

    def pieces(self, start: int, size: int, cut: Cut | None = None) -> list[Piece]:
        """Split at line ends; or with `cut`, which needs a pass over the file, at the ends of its records."""
        if not self.is_seekable or self.size - start <= size:
            return [Piece(self.file, start)]
        edges = [start]
        if cut is not None:
            for offset, _, _ in self.stretches(start, cut=cut, size=min(size, STRETCH_BYTES)):
                if offset - edges[-1] >= size:
                    edges.append(offset)
        else:
            with open(self.file, "rb") as raw:
                while raw.seek(edges[-1] + size) < self.size and raw.readline() and raw.tell() < self.size:
                    edges.append(raw.tell())
        return [Piece(self.file, *span) for span in zip(edges, [*edges[1:], None])]

    def parsed(
        self, piece: Piece, parse: Callable[[bytes, bool], B], cut: Cut = after_last_line, size: int = 0
    ) -> Iterator[B]:
        """`parse(text, ends_file)` for each stretch of the piece, in order. It may raise `Damage`."""

        def parse_or_place(stretch: tuple[int, bytes, bool]) -> B:
            try:
                return parse(*stretch[1:])
            except Damage as damage:
                raise self.placed(damage, stretch[0]) from None

        try:
            stretches = self.stretches(piece.start, piece.stop, cut, max(size, STRETCH_BYTES))
            for result in in_parallel(parse_or_place, stretches):
                yield result
                progress.report(self.name, min(self.consumed, self.size - 1), self.size)
        finally:
            progress.report(self.name, self.size, self.size)

    def placed(self, damage: Damage, offset: int) -> FileError:
        """The error for damage in the stretch at `offset`."""
        lines = 0
        with self._open() as (_, stream):
            read, last = self._decoding(stream.read) if self.encoding else stream.read, b""
            while offset > 0 and (text := read(STRETCH_BYTES)[:offset]):
                lines += text.count(b"\n") + text.count(b"\r") - (last + text).count(b"\r\n")
                offset, last = offset - len(text), text[-1:]
        return damage.placed(self.name, lines)

    @contextmanager
    def _open(self) -> Iterator[tuple[IO[bytes], Any]]:
        try:
            with open(self.file, "rb") as raw:
                yield raw, gzip.GzipFile(fileobj=raw) if self.is_compressed else raw
        except (EOFError, zlib.error, gzip.BadGzipFile) as fault:
            raise FileError(f"{self.name}: the gzip data is damaged or cut short ({fault})") from None
        except UnicodeError as fault:
            hint = "name the right one with `encoding`"
            raise FileError(f"{self.name}: the text is not in {self.encoding} ({fault})", hint=hint) from None

    def _decoding(self, read: Callable[[int], bytes]) -> Callable[[int], bytes]:
        decoder = codecs.getincrementaldecoder(self.encoding or "utf-8")()

        def read_decoded(size: int) -> bytes:
            raw = read(max(size, 16))
            return decoder.decode(raw, final=not raw).encode()

        return read_decoded


def decode(text: bytes, encoding: str | None) -> str:
    """A stretch as a string. With no `encoding` named, what is not UTF-8 is Windows' Latin-1."""
    try:
        return text.decode()
    except UnicodeDecodeError as fault:
        if encoding is not None or re.search(r"[^\0-\x7f]{2}|[\x80-\u024f]", text.decode(errors="ignore")):
            hint = 'if the file is in another encoding, name it: encoding="latin-1"'
            raise Damage("this line is not UTF-8", text.count(b"\n", 0, fault.start), hint=hint) from None
    return text.decode("cp1252", errors="replace")


def _rest_of_line(file: IO[bytes], ahead: int) -> int:
    """The bytes from that far ahead to the end of the line there, if it is near."""
    here = file.tell()
    file.seek(here + ahead)
    length = file.readline(SAMPLE_BYTES).rfind(b"\n") + 1
    file.seek(here)
    return length


def _encoding(start: bytes, named: str | None) -> str | None:
    """What to decode the file from, or None to take its bytes as they are."""
    if named is not None:
        return None if named in ("utf-8", "utf-8-sig") else named
    for mark, encoding in MARKS.items():
        if start.startswith(mark):
            return encoding
    # Text that is mostly ASCII has a zero in every other byte as UTF-16, and in no byte otherwise.
    even, odd = start[::2].count(0), start[1::2].count(0)
    if min(even, odd) == 0 and max(even, odd) > len(start) / 3:
        return "utf-16-be" if even else "utf-16-le"
    return None
