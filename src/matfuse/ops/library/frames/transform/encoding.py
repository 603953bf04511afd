"""Applying a fitted transform: a frame to a matrix."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow.compute as pc

from matfuse.ops.library.frames.hashing import hash_codes
from matfuse.ops.library.frames.shared import across_columns
from matfuse.ops.library.frames.transform.fitting import is_missing_label
from matfuse.ops.library.frames.transform.metadata import bins_of, categories_of, output_starts
from matfuse.ops.library.frames.transform.spec import Transform
from matfuse.support.errors import ArgumentError
from matfuse.values import Matrix, Sparse, best_storage, prefers_sparse
from matfuse.values.frame import Column, Frame, default_names
from matfuse.values.frame_cells import TEXTS, as_doubles, as_text, convert, fits, whole
from matfuse.values.memory import require_dense
from matfuse.values.sparse import Doubles, Indices, index_type


def encode(frame: Frame, transforms: Sequence[Transform], meta: Frame) -> Matrix:
    starts = output_starts(transforms, meta)
    _require_fitted_order(transforms, meta)
    require_dense(*frame.shape)
    # A number for each cell of the frame, by columns: its value, or its code.
    numbers, is_kept = np.empty(frame.shape[::-1]), np.ones(frame.shape[0], bool)

    def encode_column(at: int) -> Any:
        numbers[at], is_missing = _encoded(frame.columns[at], transforms[at], meta.columns[at])
        return is_missing if transforms[at].omits else None

    for is_omitted in across_columns(frame, encode_column, range(len(transforms))):
        if is_omitted is not None:
            is_kept &= ~is_omitted
    cells = np.ascontiguousarray(numbers.T if is_kept.all() else numbers.T[is_kept])
    is_dummy = np.array([transform.is_dummy for transform in transforms], bool)
    return best_storage(_spread(cells, is_dummy, starts) if is_dummy.any() else cells)


def _require_fitted_order(transforms: Sequence[Transform], meta: Frame) -> None:
    """Metadata goes with columns by place, so a column that has moved would get another's codes."""
    names = meta.names
    if names == default_names(len(names)):  # some formats store none
        return
    for at, (transform, fitted_name) in enumerate(zip(transforms, names)):
        if transform.is_named and transform.name != fitted_name and transform.name in names:
            raise ArgumentError(
                f"`{transform.name}` is column {at + 1} here, "
                f"and was column {names.index(transform.name) + 1} when the transform was fitted",
                hint="put the columns in that order with `cbind`",
            )


def _encoded(column: Column, transform: Transform, fitted: Column) -> tuple[Doubles, Any]:
    """The column's numbers, and which of its cells were missing."""
    imputed = Column.of(column.name, "STRING", [fitted.imputed if transform.imputation else None])
    if not transform.is_categorical:
        numbers = as_doubles(column)
        is_missing = np.isnan(numbers)
        if transform.imputation:
            numbers = np.where(is_missing, as_doubles(imputed)[0], numbers)
        if transform.coding == "bin":
            bins = np.searchsorted(bins_of(fitted)[1][:-1], numbers) + 1.0
            numbers = np.where(np.isnan(numbers), np.nan, bins)
        return numbers, is_missing
    # Each distinct label is looked up or hashed once.
    coded = whole(pc.dictionary_encode(column.cells, null_encoding="encode"))
    labels = Column.of(column.name, column.type, coded.dictionary)
    codes = _codes(labels, transform, fitted)
    if transform.imputation and fitted.imputed is not None:
        if transform.coding == "hash" and fits(imputed.cells, column.type)[0].as_py():
            imputed = convert(imputed, column.type)
        codes[np.isnan(codes)] = _codes(imputed, transform, fitted)[0]
    which = coded.indices.to_numpy()
    is_missing = is_missing_label(labels.cells, labels.type).to_numpy()
    return codes[which], is_missing[which] if transform.omits else None


def _codes(labels: Column, transform: Transform, fitted: Column) -> Doubles:
    """The code of each label, or NaN."""
    is_present = ~is_missing_label(labels.cells, labels.type).to_numpy()
    if transform.coding == "hash":
        codes = np.full(len(is_present), np.nan)
        hashes = hash_codes(whole(labels.cells.filter(is_present)), labels.type)
        codes[is_present] = np.abs(hashes.astype(np.int64)) % transform.codes + 1
        return codes
    known, known_codes = categories_of(fitted)
    places = pc.index_in(as_text(labels), known)
    if places.null_count and labels.type not in TEXTS:
        # The same number may have been fitted in another type, as `1` and not `1.0`.
        numbers = Column.of(labels.name, "STRING", pc.if_else(fits(known, "FP64"), known, None))
        places = pc.coalesce(places, pc.index_in(as_doubles(labels), whole(convert(numbers, "FP64").cells)))
    return np.where(is_present, np.append(known_codes, np.nan)[places.fill_null(-1).to_numpy()], np.nan)


def _spread(cells: Doubles, is_dummy: Any, starts: Indices) -> Matrix:
    """Each dummy-coded cell moves to the column of its code and becomes 1. This overwrites `cells`."""
    (rows, cols), width = cells.shape, int(starts[-1])
    index = index_type(width, cells.size)
    places = np.empty(cells.shape, index)
    places[:] = starts[:-1]
    step = max(1, (1 << 16) // cols)  # rows that stay in cache
    for run in (slice(start, start + step) for start in range(0, rows, step)):
        has_code = is_dummy & ~np.isnan(cells[run])
        places[run] += np.where(has_code, cells[run] - 1, 0).astype(index)
        np.copyto(cells[run], has_code, where=is_dummy)
    indptr = np.arange(rows + 1, dtype=index) * cols
    matrix = Sparse((rows, width), indptr, places.reshape(-1), cells.reshape(-1)).without_zeros()
    return matrix if prefers_sparse(rows, width, matrix.nnz) else matrix.to_dense()
