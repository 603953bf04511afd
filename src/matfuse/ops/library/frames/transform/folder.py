"""A transform's metadata as a folder of small files, the layout of SystemDS's early versions.

column.names          the names, on one line
Recode/NAME.map       a line for each category: label, code, count
Bin/NAME.bin          column number, least, greatest, width, number of bins
Impute/NAME.impute    column number, value
"""

from __future__ import annotations

import os

import numpy as np

from matfuse import io
from matfuse.ops.library.frames.transform.metadata import bins_column, categories_column, metadata_frame
from matfuse.ops.library.frames.transform.spec import MOST_BINS, Transform, parse_spec
from matfuse.support.errors import FileError
from matfuse.values.frame import Column, Frame
from matfuse.values.frame_cells import as_doubles, convert, whole


def read_folder(spec: str, folder: str, sep: str) -> Frame:
    names = _table(os.path.join(folder, "column.names"), 1, sep)
    transforms = parse_spec(spec, [column.cells[0].as_py() or "" for column in names.columns])
    return metadata_frame([_fitted(transform, folder) for transform in transforms])


def _fitted(transform: Transform, folder: str) -> Column:
    name = transform.name
    column = Column.of(name, "STRING", [str(transform.codes)] if transform.coding == "hash" else [])
    if transform.coding == "recode":
        labels, codes, *_ = _table(os.path.join(folder, "Recode", f"{name}.map"), 2).columns
        column = categories_column(name, whole(labels.cells), whole(convert(codes, "INT64").cells))
    elif transform.coding == "bin":
        path = os.path.join(folder, "Bin", f"{name}.bin")
        _, least, _, width, bins, *_ = (as_doubles(column)[0] for column in _table(path, 5).columns)
        if not 1 <= bins <= MOST_BINS:
            raise FileError(f"{path}, line 1, field 5: expected the number of bins")
        column = bins_column(name, least + width * np.arange(int(bins) + 1))
    if transform.imputation:
        value = _table(os.path.join(folder, "Impute", f"{name}.impute"), 2).columns[1].cells[0]
        column = column._replace(imputed=value.as_py())
    return column


def _table(path: str, fields: int, sep: str = ",") -> Frame:
    table = io.read(path, {"data_type": "frame", "format": "csv", "sep": sep, "skip": 0, "naStrings": []})
    assert isinstance(table, Frame)
    if table.shape[1] < fields or not table.shape[0]:
        raise FileError(f"{path}: expected a line of {fields} fields")
    return table
