"""The libsvm format: a label, then `column:value` for each feature. The label becomes the last column."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import replace
from typing import IO, Any, NamedTuple

import numpy as np

from matfuse.io.description import Block, Damage, Description, Piece
from matfuse.io.formats import Format, matrix_memory
from matfuse.io.lines import TextFile, decode
from matfuse.values import Matrix, Sparse, as_sparse
from matfuse.values.sparse import Doubles, Indices
from matfuse.values.spellings import NUMBER, quoted

MOST_FEATURES = 10**18
BYTES_PER_FEATURE = 12
QUERY = re.compile(r"qid:(?<=[ \t]qid:)[0-9]+(?![^ \t\n])")  # which ranking data have after the label


class Rows(NamedTuple):
    labels: Doubles
    indptr: Indices
    features: Indices  # from 0
    values: Doubles


class Libsvm(Format[Matrix]):
    extensions = (".libsvm", ".svm")
    is_text = True

    def describe(self, given: Description) -> Description:
        """`cols` counts the features in the call and the .mtd, and the label too from here on."""
        if given.zero_based is None:
            given = replace(given, zero_based=given.author is None and self._has_feature_zero(given))
        if given.cols is None:
            parts = (part for piece in self.whole(given) for part in _parsed(given, piece, MOST_FEATURES))
            features = max(int(part.features.max(initial=-1)) + 1 for part in parts)
        else:
            # SystemDS counts the label in the .mtd files that it writes.
            features = max(given.cols - given.is_from_systemds, 0)
        size = sum(TextFile(given, file).text_size() for file in given.files)
        memory = matrix_memory(min(given.rows or size / 100, size), features + 1, size / BYTES_PER_FEATURE)
        return replace(given, cols=features + 1, memory=memory)

    def _has_feature_zero(self, given: Description) -> bool:
        def search(text: bytes, _: bool) -> bool:
            return bool(re.search(" 00*:", _spaced(given, text).replace("\t", " ")))

        return any(any(TextFile(given, piece.file).parsed(piece, search)) for piece in self.whole(given))

    def pieces(self, source: Description, size: int) -> list[Piece]:
        return [piece for file in source.files for piece in TextFile(source, file).pieces(0, size)]

    def read(self, source: Description, piece: Piece) -> Iterator[Block]:
        cols = source.cols or 1
        for labels, indptr, features, values in _parsed(source, piece, cols - 1):
            indices, data = (
                np.insert(features, indptr[1:], cols - 1),
                np.insert(values, indptr[1:], labels),
            )
            yield Block(
                Sparse((len(labels), cols), indptr + np.arange(len(indptr)), indices, data).without_zeros()
            )

    def plan_write(self, target: Description) -> Description:
        if target.cols == 0:
            raise target.error("libsvm needs at least one column, for the label")
        sep = target.sep or ","
        if re.search(r"[-+.#0-9A-Za-z]", sep + target.index_sep) or set(sep) & set(target.index_sep):
            raise target.error("`sep` and `indSep` must differ, and neither may occur in numbers")
        return replace(target, sep=sep)

    def least_bytes(self, target: Description) -> int:
        rows = target.shape[0]
        return len("0.0\n") * rows + len(",1:1.0") * max((target.nnz or 0) - rows, 0)

    def write(self, value: Matrix, file: IO[bytes], target: Description, first_row: int | None) -> None:
        import pyarrow as pa
        import pyarrow.compute as pc

        from matfuse.io.printing import integers, joined_runs, write_rows
        from matfuse.values.frame_cells import format_doubles

        def lines(rows: Matrix, _: int) -> Any:
            matrix = as_sparse(rows)
            count, row = matrix.shape[0], matrix.row_of_each()
            is_label = matrix.indices == matrix.shape[1] - 1
            labels = np.zeros(count)
            labels[row[is_label]] = matrix.data[is_label]
            features, values = integers(matrix.indices[~is_label] + 1), format_doubles(matrix.data[~is_label])
            pairs = pc.binary_join_element_wise(features, values, target.index_sep)
            starts = np.searchsorted(row[~is_label], np.arange(count + 1))
            order = np.insert(np.arange(len(pairs)) + count, starts[:-1], np.arange(count))
            fields = pa.concat_arrays([format_doubles(labels), pairs]).take(order)
            return joined_runs(fields, starts + np.arange(count + 1), target.sep or ",")

        write_rows(file, value, lines, every_cell=False)


def _parsed(source: Description, piece: Piece, most: int) -> Iterator[Rows]:
    first = 0 if source.zero_based else 1

    def parse(text: bytes, _: bool) -> Rows:
        lines = _spaced(source, text)
        try:
            return _rows(lines, first, most)
        except ValueError:  # as Arrow's refusals are too
            raise _first_damage(lines, first, most) from None

    return TextFile(source, piece.file).parsed(piece, parse)


def _spaced(source: Description, text: bytes) -> str:
    """The lines without comments or queries, with white space between fields and a colon in each feature."""
    lines = decode(re.sub(rb"#[^\r\n]*", b"", text) if b"#" in text else text, None)
    if source.index_sep != ":":
        lines = lines.replace(":", "?").replace(source.index_sep, ":")
    lines = lines.replace(source.sep or ",", " ")
    if "\r" in lines:
        lines = lines.replace("\r\n", "\n").replace("\r", "\n")
    return QUERY.sub("", lines) if "q" in lines else lines


def _rows(text: str, first: int, most: int) -> Rows:
    import pyarrow as pa
    import pyarrow.compute as pc

    if "x" in text or "X" in text:  # Arrow would read 0x10 as 16
        raise ValueError
    lines = pc.ascii_trim_whitespace(pc.split_pattern(pa.array([text]), "\n").flatten())
    lines = pc.ascii_split_whitespace(lines.filter(pc.not_equal(lines, "")))
    fields, starts = lines.flatten(), lines.offsets.to_numpy()
    is_feature = np.ones(len(fields), bool)
    is_feature[starts[:-1]] = False
    pairs = pc.split_pattern(fields.filter(is_feature), ":")
    if (np.diff(pairs.offsets.to_numpy()) != 2).any():
        raise ValueError
    labels = fields.take(starts[:-1]).cast(pa.float64()).to_numpy()
    features = pc.list_element(pairs, 0).cast(pa.int64()).to_numpy()
    values = pc.list_element(pairs, 1).cast(pa.float64()).to_numpy()
    indptr = starts - np.arange(len(starts))
    row = np.repeat(np.arange(len(labels)), np.diff(indptr))
    if ((np.diff(features) <= 0) & (np.diff(row) == 0)).any():
        order = np.lexsort((features, row))
        features, values = features[order], values[order]
        if ((np.diff(features) == 0) & (np.diff(row) == 0)).any():
            raise ValueError
    if len(features) and (features.min() < first or features.max() >= first + most):
        raise ValueError
    return Rows(labels, indptr, features - first, values)


def _first_damage(text: str, first: int, most: int) -> Damage:
    for number, line in enumerate(text.split("\n")):
        seen = set()
        for at, field in enumerate(re.findall(r"[^ \t\v\f]+", line)):
            index, _, value = field.partition(":")
            if at == 0:
                if not re.match(NUMBER, field):
                    return Damage(f"the label {quoted(field)} is not a number", number, at)
            elif not (re.fullmatch("[0-9]{1,18}", index) and re.match(NUMBER, value)):
                hint = "`sep` and `indSep` name the two separators"
                return Damage(f"expected `column:value`, not {quoted(field)}", number, at, hint)
            elif not first <= int(index) < first + most:
                limit = (
                    f"there are {most}, counted from {first}"
                    if int(index) >= first
                    else "features count from 1"
                )
                return Damage(f"there is no feature {index}: {limit}", number, at)
            elif int(index) in seen:
                return Damage(f"feature {index} is given twice", number, at)
            else:
                seen.add(int(index))
    return Damage("cannot parse the lines from here on", 0)


FORMAT = Libsvm()
