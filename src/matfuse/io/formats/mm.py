"""Matrix Market: coordinate or array; real, integer or pattern; general, symmetric or skew-symmetric."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from dataclasses import replace
from typing import IO, NamedTuple

import numpy as np

from matfuse.io.cell_lines import parse_cells, parse_fields, write_cells
from matfuse.io.description import Block, Cells, Damage, Description, Piece
from matfuse.io.formats import Format, matrix_memory, with_size
from matfuse.io.lines import TextFile
from matfuse.values import Dense, Matrix
from matfuse.values.memory import require_dense
from matfuse.values.spellings import quoted

MIRRORS = {"general": 0, "symmetric": 1, "hermitian": 1, "skew-symmetric": -1}
BANNER = (
    ["%%matrixmarket", "%matrixmarket"],  # some collections have one percent sign
    ["matrix"],
    ["coordinate", "array"],
    ["real", "integer", "pattern", "double", "unsigned-integer"],
    MIRRORS,
)


class Header(NamedTuple):
    is_array: bool
    has_values: bool
    mirror: int  # what a cell is multiplied by across the diagonal
    entries: int
    start: int


class MatrixMarket(Format[Matrix]):
    extensions = (".mtx", ".mm")
    signature = rb"(?i)(\xef\xbb\xbf)?\s*%%?MatrixMarket"
    has_metadata = False
    is_text = True

    def describe(self, given: Description) -> Description:
        given = replace(given, files=tuple(filter(os.path.getsize, given.files)) or given.files[:1])
        file = TextFile(given, given.files[0])
        try:
            rows, cols, header = _header(file)
        except Damage as damage:
            raise damage.placed(file.name) from None
        stored = rows * cols if header.is_array else header.entries * (2 if header.mirror else 1)
        most = sum(TextFile(given, part).text_size() for part in given.files)
        memory = matrix_memory(rows, cols, min(stored, most))
        return replace(with_size(given, rows, cols), is_placed=True, layout=header, memory=memory)

    def whole(self, source: Description) -> list[Piece]:
        files = source.files[: 1 if source.layout.is_array else None]
        return [Piece(file, 0 if at else source.layout.start) for at, file in enumerate(files)]

    def pieces(self, source: Description, size: int) -> list[Piece]:
        if source.layout.is_array:  # a cell's place depends on all the lines before it
            return self.whole(source)
        return [
            p for file, start, _ in self.whole(source) for p in TextFile(source, file).pieces(start, size)
        ]

    def read(self, source: Description, piece: Piece) -> Iterator[Block | Cells]:
        header: Header = source.layout
        if header.is_array:
            return iter([Block(self._array(source, piece), 0)])

        def parse(text: bytes, _: bool) -> Cells:
            rows, cols, values, entries, _ = parse_cells(text, source.shape, header.has_values)
            if header.mirror:
                across = rows != cols
                rows, cols = np.append(rows, cols[across]), np.append(cols, rows[across])
                values = np.append(values, header.mirror * values[across])
            return Cells(rows, cols, values, entries, repeats_add=True)

        return TextFile(source, piece.file).parsed(piece, parse)

    def check_entries(self, source: Description, entries: int) -> None:
        if entries != (promised := source.layout.entries):
            hint = "is the file cut short?" if entries < promised else None
            raise source.error(f"the file has {entries} entries, but its size line says {promised}", hint)

    def least_bytes(self, target: Description) -> int:
        return len("1 1 1.0\n") * (target.nnz or 0)

    def write(self, value: Matrix, file: IO[bytes], target: Description, first_row: int | None) -> None:
        if not first_row:
            size = f"{target.rows} {target.cols} {target.nnz}"
            file.write(f"%%MatrixMarket matrix coordinate real general\n{size}\n".encode())
        write_cells(value, file, first_row or 0)

    def _array(self, source: Description, piece: Piece) -> Dense:
        def parse(text: bytes, _: bool) -> Dense:
            return parse_fields(text, [np.float64])[0]  # type: ignore[no-any-return]

        pieces = [piece, *map(Piece, source.files[1:])]
        values = np.concatenate([run for p in pieces for run in TextFile(source, p.file).parsed(p, parse)])
        self.check_entries(source, len(values))
        (rows, cols), mirror = source.shape, source.layout.mirror
        if not mirror:
            return values.reshape(cols, rows).T
        require_dense(rows, cols)
        matrix = np.zeros((rows, cols))
        upper = np.triu(np.ones((rows, cols), bool), 0 if mirror > 0 else 1)
        matrix[upper] = mirror * values + 0.0
        matrix.T[upper] = values
        return matrix


def _header(file: TextFile) -> tuple[int, int, Header]:
    lines = _lines(file)
    number, banner, _ = next(lines, (0, [], 0))
    banner += ["general"] * (len(banner) == 4)
    if len(banner) != len(BANNER) or banner[0] not in BANNER[0]:
        raise Damage("expected a banner such as `%%MatrixMarket matrix coordinate real general`", number)
    for at, (word, known) in enumerate(zip(banner, BANNER)):
        if word not in known:
            raise Damage(f"expected {' or '.join(known)}, not {quoted(word)}", number, at)
    is_array, mirror = banner[2] == "array", MIRRORS[banner[4]]
    number, words, start = next((line for line in lines if line[1][0][0] != "%"), (number + 1, [], 0))
    if len(words) != 3 - is_array or not all(re.fullmatch("[0-9]{1,18}", word) for word in words):
        raise Damage(
            f"expected the numbers of rows{' and columns' if is_array else ', columns and entries'}", number
        )
    rows, cols, *count = map(int, words)
    if mirror and rows != cols:
        raise Damage(f"a {banner[4]} matrix must be square, not {rows} x {cols}", number)
    entries = count[0] if count else rows * (rows + mirror) // 2 if mirror else rows * cols
    return rows, cols, Header(is_array, banner[3] != "pattern", mirror, entries, start)


def _lines(file: TextFile) -> Iterator[tuple[int, list[str], int]]:
    """For each line that is not blank: its number, its words in lower case, and where the next starts."""
    number = 0
    for offset, text, _ in file.stretches(size=4096):
        for line in text.splitlines(keepends=True):
            offset += len(line)
            if words := line.decode(errors="replace").lower().split():
                yield number, words, offset
            number += 1


FORMAT = MatrixMarket()
