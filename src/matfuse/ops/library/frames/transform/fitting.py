"""Fitting a transform: summaries of runs of rows, which merge into the metadata frame."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from matfuse.ops.library.frames.shared import across_columns
from matfuse.ops.library.frames.transform.metadata import bins_column, categories_column, metadata_frame
from matfuse.ops.library.frames.transform.spec import Transform
from matfuse.support.errors import ArgumentError
from matfuse.values.frame import Column, Frame
from matfuse.values.frame_cells import FLOATS, TEXTS, as_doubles, as_text, whole
from matfuse.values.sparse import Doubles
from matfuse.values.text import format_double


class Summary(NamedTuple):
    """What the fit needs of some rows of a column."""

    values: Any = None  # the distinct labels or numbers, in order of first appearance
    counts: Any = None
    total: float = 0.0
    present: int = 0
    low: float = math.inf
    high: float = -math.inf


def summarise(frame: Frame, transforms: Sequence[Transform]) -> list[Summary]:
    return list(across_columns(frame, lambda pair: _summary(*pair), zip(frame.columns, transforms)))


def fit(summaries: Sequence[Sequence[Summary]], transforms: Sequence[Transform]) -> Frame:
    """The metadata frame, from a `summarise` of each run of rows, in their order."""
    return metadata_frame([_fitted(t, _merged(parts)) for t, parts in zip(transforms, zip(*summaries))])


def is_missing_label(cells: Any, type: str) -> Any:
    if type in TEXTS:
        return pc.equal(cells, "").fill_null(True)
    return cells.is_null(nan_is_null=type in FLOATS)


def _summary(column: Column, transform: Transform) -> Summary:
    summary = Summary()
    is_binned, wants_mode = transform.coding == "bin", transform.imputation == "global_mode"
    if transform.coding == "recode" or (transform.is_categorical and wants_mode):
        values, counts = pc.value_counts(column.cells).flatten()
        is_label = pc.invert(is_missing_label(values, column.type))
        labels = whole(as_text(Column.of(column.name, column.type, values.filter(is_label))))
        summary = Summary(labels, counts.filter(is_label).to_numpy())
    if transform.imputation == "global_mean" or is_binned or (wants_mode and not transform.is_categorical):
        numbers = as_doubles(column)
        numbers = numbers[np.isfinite(numbers) if is_binned else ~np.isnan(numbers)]
        if not transform.is_categorical and (wants_mode or (is_binned and transform.binning != "equi-width")):
            values, counts = pc.value_counts(numbers + 0.0).flatten()
            summary = Summary(values, counts.to_numpy())
        with np.errstate(all="ignore"):
            extremes = float(numbers.min(initial=math.inf)), float(numbers.max(initial=-math.inf))
            summary = Summary(summary.values, summary.counts, float(numbers.sum()), len(numbers), *extremes)
    return summary


def _merged(parts: Sequence[Summary]) -> Summary:
    if len(parts) == 1:
        return parts[0]
    values = counts = None
    if parts[0].values is not None:
        coded = pa.concat_arrays([part.values for part in parts]).dictionary_encode()
        weights = np.concatenate([part.counts for part in parts])
        values, counts = coded.dictionary, np.bincount(coded.indices.to_numpy(), weights).astype(np.int64)
    total, present = sum(part.total for part in parts), sum(part.present for part in parts)
    return Summary(values, counts, total, present, min(p.low for p in parts), max(p.high for p in parts))


def _fitted(transform: Transform, summary: Summary) -> Column:
    imputed, name = _imputed(transform, summary), transform.name
    if transform.coding == "recode":
        labels = summary.values
        if imputed is not None and pc.index(labels, imputed).as_py() < 0:
            labels = pa.concat_arrays([labels, pa.array([imputed])])
        column = categories_column(name, labels)
    elif transform.coding == "bin":
        column = bins_column(name, _edges(transform, summary))
    else:
        column = Column.of(name, "STRING", [str(transform.codes)] if transform.coding == "hash" else [])
    return column._replace(imputed=imputed)


def _imputed(transform: Transform, summary: Summary) -> str | None:
    """None also for a column with nothing to take a mean or a mode of."""
    if transform.imputation == "global_mean":
        return format_double(summary.total / summary.present) if summary.present else None
    if transform.imputation == "global_mode" and len(summary.counts):
        mode = summary.values[int(summary.counts.argmax())].as_py()  # of several, the first to appear
        return format_double(mode) if isinstance(mode, float) else str(mode)
    return transform.constant


def _edges(transform: Transform, summary: Summary) -> Doubles:
    if not summary.present:
        raise ArgumentError(f"column `{transform.name}` has no numbers to place bins by")
    bins, steps = transform.codes, np.arange(transform.codes + 1)
    if transform.binning == "equi-width":
        with np.errstate(all="ignore"):
            edges = summary.low + steps * (summary.high - summary.low) / bins
        if not np.isfinite(edges).all():
            edges = summary.low * (1 - steps / bins) + summary.high * (steps / bins)
        return np.append(np.minimum(edges[:-1], summary.high), summary.high)
    values: Doubles = summary.values.to_numpy()
    order = np.argsort(values)
    ranks = -(-summary.present * steps // bins)
    return values[order][np.searchsorted(np.cumsum(summary.counts[order]), ranks)]
