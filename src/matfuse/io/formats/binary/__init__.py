"""SystemDS's binary format: a sequence file whose records are the blocks of a matrix or a frame."""

from __future__ import annotations

import math
import os
import struct
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np

from matfuse.io import progress, storage
from matfuse.io.description import Block, Damage, Description, Piece, Table
from matfuse.io.formats import Format, matrix_memory
from matfuse.io.formats.binary import matrix_block
from matfuse.io.formats.binary.sequence_file import MAGIC, Cursor, Reader, Run, Writer
from matfuse.support import output
from matfuse.support.errors import FileError
from matfuse.values import Matrix, require_memory
from matfuse.values.frame import Frame
from matfuse.values.sparse import Indices

FRAME_CLASSES = ("org.apache.hadoop.io.LongWritable", "org.apache.sysds.runtime.frame.data.FrameBlock")
FRAME_DICTIONARY_CLASSES = (FRAME_CLASSES[0], "org.apache.sysds.runtime.frame.data.columns.ArrayWrapper")
MOST_BLOCKS = 1 << 24  # of a matrix whose empty ones are written


class Entry(NamedTuple):
    """Where a block lies in its file and in the whole value, and the rest of its record."""

    start: int
    row: int
    col: int
    rows: int
    cols: int
    body: Cursor


class Empties(NamedTuple):
    start: int
    places: Indices  # a row for each block, as in an `Entry`


class Layout(NamedTuple):
    blocks: matrix_block.Wrapping
    dictionary_files: tuple[str, ...]


class Binary(Format[Table]):
    signature = MAGIC + rb"(?!.[\w.]+MatrixIndexes.[\w.]+CompressedWriteBlock)"
    holds_frames = True
    part_rows_multiple = Description.block_size
    blocks = matrix_block.Wrapping()

    def describe(self, given: Description) -> Description:
        with _placing(given, given.files[0]):
            classes = Reader(given.files[0]).classes
            if classes not in (self.blocks.classes, FRAME_CLASSES):
                raise Damage(f"this sequence file holds {classes[1]}, not a matrix or a frame")
            data_type = "frame" if classes == FRAME_CLASSES else "matrix"
            if given.data_type not in (None, data_type):
                raise Damage(f"the file holds a {data_type}, not a {given.data_type}")
        source = replace(given, data_type=data_type, layout=Layout(self.blocks, _dictionary_files(given)))
        tops, lefts, heights, widths = _places(source).T
        order = np.lexsort((lefts, tops))
        if ((np.diff(tops[order]) == 0) & (np.diff(lefts[order]) == 0)).any():
            raise source.error("two blocks have the same place")
        rows = int((tops + heights).max(initial=0)) if given.rows is None else given.rows
        cols = int((lefts + widths).max(initial=0)) if given.cols is None else given.cols
        if source.is_frame:
            fits = widths == cols
        else:
            fits = heights == np.minimum(source.block_size, rows - tops)
            fits &= widths == np.minimum(source.block_size, cols - lefts)
        for at in np.flatnonzero(~fits)[:1]:
            raise source.error(
                f"the {heights[at]} x {widths[at]} block at row {tops[at] + 1}, column {lefts[at] + 1} "
                f"does not fit a {rows} x {cols} {data_type} in blocks of {source.block_size}"
            )
        if source.is_frame:
            memory = max(1.5 * sum(map(os.path.getsize, source.files)), 4.0 * rows * cols)
        else:
            memory = matrix_memory(rows, cols, self.most_nonzeros(source))
        source = replace(source, rows=rows, cols=cols, is_placed=True, memory=memory)
        # After arithmetic on a compressed matrix, SystemDS records a guess as its count of non-zeros.
        # That count is needed only to tell empty blocks that were left out from lost ones.
        is_complete = source.is_from_systemds and len(tops) == _blocks(source)
        return replace(source, nnz=None) if is_complete else source

    def most_nonzeros(self, source: Description) -> float:
        return sum(map(os.path.getsize, source.files)) / 8

    def matrix_decoder(self, source: Description) -> Callable[[Entry], Matrix | None]:
        return lambda block: matrix_block.decode(block.body, block.rows, block.cols)

    def pieces(self, source: Description, size: int) -> list[Piece]:
        pieces = []
        for whole in self.whole(source):
            edges = [0]
            for entry in _entries(source, whole):
                if entry.start - edges[-1] >= size:
                    edges.append(entry.start)
            pieces += [Piece(whole.file, *span) for span in zip(edges, [*edges[1:], None])]
        return pieces

    def read(self, source: Description, piece: Piece) -> Iterator[Block]:
        decode = _frame_decoder(source) if source.is_frame else self.matrix_decoder(source)
        name, size = source.name_of(piece.file), os.path.getsize(piece.file)
        try:
            for entry in filled_blocks(source, piece):
                with _placing(source, piece.file, entry.start):
                    require_memory(16 * entry.rows, f"a block of {entry.rows} rows")
                    block = decode(entry)
                    if entry.body.left:
                        raise Damage(f"{entry.body.left} bytes are left over")
                if block is not None:
                    yield Block(block, entry.row, entry.col)
                progress.report(name, entry.start, size)
        finally:
            progress.report(name, size, size)

    def plan_write(self, target: Description) -> Description:
        if _blocks(target) > MOST_BLOCKS:
            message = (
                f"{target.path}: the empty blocks of this {target.rows} x {target.cols} matrix are left out, "
                "as they could take over 550 MB. SystemDS then reads it rightly only with -exec singlenode; "
                'format="text" serves it everywhere'
            )
            output.write(output.Notice(message, "empty blocks"))
        return target

    def least_bytes(self, target: Description) -> int:
        blocks = _blocks(target) * (_blocks(target) <= MOST_BLOCKS)
        return 8 * (target.nnz or 0) + self.blocks.empty_record.itemsize * blocks

    def write(self, value: Table, file: IO[bytes], target: Description, first_row: int | None) -> None:
        size, first_row = target.block_size, first_row or 0
        if not isinstance(value, Frame):
            # On Spark, SystemDS takes a block that is left out for no cells at all, not for zeros.
            every_block = _blocks(target) <= MOST_BLOCKS
            matrix_block.write_blocks(file, self.blocks, value, size, first_row // size, every_block)
            return
        from matfuse.io.formats.binary.frame_block import encode

        writer = Writer(file, FRAME_CLASSES)
        for row in range(0, max(value.shape[0], first_row == 0), size):
            with _placing(target, target.path):
                parts = encode(value.row_range(row, row + size), is_first=first_row + row == 0)
            writer.append(struct.pack(">q", first_row + row + 1), parts)


def filled_blocks(source: Description, piece: Piece) -> Iterator[Entry]:
    return (entry for entry in _entries(source, piece) if isinstance(entry, Entry))


def dictionaries_of(source: Description, classes: tuple[str, str]) -> Callable[[int], Cursor]:
    """Gives a record of `PATH.dict` by its number. That is opened only once a block needs it."""

    @cache
    def records() -> dict[int, memoryview]:
        try:
            readers = [Reader(file) for file in source.layout.dictionary_files]
            if any(reader.classes != classes for reader in readers):
                raise Damage(f"it does not hold the dictionaries of a {source.data_type}")
            found: Iterator[Any] = (record for reader in readers for record in reader.records(0, None))
            return {int.from_bytes(key.buffer): value.buffer for _, key, value in found}
        except Damage as damage:
            raise damage.placed(f"{source.path}.dict") from None

    def record(number: int) -> Cursor:
        if number not in records():
            hint = "SystemDS writes it beside the data; copy the two together"
            raise Damage(
                f"its dictionaries are in {source.path}.dict, which is missing or lacks them", hint=hint
            )
        return Cursor(records()[number])

    return record


def _dictionary_files(source: Description) -> tuple[str, ...]:
    path = f"{os.path.abspath(source.path)}.dict"
    with suppress(FileError):  # it may be left from other data, and not needed
        return storage.files_in(Path(path), path) if os.path.exists(path) else ()
    return ()


def _frame_decoder(source: Description) -> Callable[[Entry], Frame]:
    from matfuse.io.formats.binary.frame_block import decode

    dictionary_of = dictionaries_of(source, FRAME_DICTIONARY_CLASSES)
    return lambda block: decode(block.body, block.rows, block.cols, dictionary_of)


def _blocks(target: Description) -> int:
    return 0 if target.is_frame else math.prod(-(-side // target.block_size) for side in target.shape)


def _places(source: Description) -> Indices:
    """A row for each block: its first row and column, and its size."""
    single, runs = [], []
    for file in source.files:
        for entry in _entries(source, Piece(file)):
            if isinstance(entry, Entry):
                single.append(entry[1:5])
            else:
                runs.append(entry.places)
    return np.concatenate([np.array(single, np.int64).reshape(-1, 4), *runs])


def _empties(source: Description, run: Run) -> Empties:
    key, value = run.records["key"], run.records["value"]
    places = np.column_stack([key["row"] - 1, key["col"] - 1, value["rows"], value["cols"]])
    is_empty = not value["kind"].any() and (value["mark"] == list(source.layout.blocks.mark)).all()
    if places.min() < 0 or int(places[:, :2].max()) * source.block_size >= 2**62 or not is_empty:
        raise Damage(f"an empty block from byte {run.start} on has an impossible place, size or type")
    places[:, :2] *= source.block_size
    return Empties(run.start, places)


def _entries(source: Description, piece: Piece) -> Iterator[Entry | Empties]:
    with _placing(source, piece.file):
        reader, blocks = Reader(piece.file), source.layout.blocks
        if reader.classes != (FRAME_CLASSES if source.is_frame else blocks.classes):
            raise Damage(f"this part does not hold a {source.data_type}")
        for record in reader.records(*piece[1:], None if source.is_frame else blocks.empty_record):
            if isinstance(record, Run):
                yield _empties(source, record)
                continue
            start, key, value = record
            if source.is_frame:
                row, col = key.unpack("q")[0] - 1, 0
            else:
                row, col = ((index - 1) * source.block_size for index in key.unpack("qq"))
                value.take(len(blocks.mark))
            rows, cols = value.unpack("ii")
            if min(row, col, rows, cols) < 0 or max(row, col) >= 2**62:
                raise Damage(f"the block at byte {start} has an impossible place or size")
            yield Entry(start, row, col, rows, cols, value)


@contextmanager
def _placing(source: Description, file: str, start: int | None = None) -> Iterator[None]:
    try:
        yield
    except Damage as damage:
        raise damage.placed(source.name_of(file) + (f", block at byte {start}" if start else "")) from None


FORMAT = Binary()
