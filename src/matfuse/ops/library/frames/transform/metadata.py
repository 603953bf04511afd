"""The metadata frame: how what was fitted is stored in its columns, and read back."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from matfuse.ops.library.frames.transform.spec import Transform, parse_spec
from matfuse.support import output
from matfuse.support.errors import ArgumentError, ShapeError
from matfuse.values.frame import Column, Frame, default_names
from matfuse.values.frame_cells import as_text, format_doubles, whole
from matfuse.values.sparse import Doubles, Indices
from matfuse.values.spellings import MARK


def categories_column(name: str, labels: Any, codes: Any = None) -> Column:
    codes = pa.array(np.arange(1, len(labels) + 1) if codes is None else codes).cast(pa.string())
    return Column.of(name, "STRING", pc.binary_join_element_wise(labels, codes, MARK))._replace(
        distinct=len(labels)
    )


def bins_column(name: str, edges: Doubles) -> Column:
    texts = format_doubles(edges)
    cells = pc.binary_join_element_wise(texts[:-1], texts[1:], MARK)
    return Column.of(name, "STRING", cells)._replace(distinct=len(cells))


def metadata_frame(columns: Sequence[Column]) -> Frame:
    """The columns, padded with nulls to one length. It has a row even if they are all empty."""
    rows = max([1, *(len(column.cells) for column in columns)])
    nulls = pa.nulls(rows, pa.string())
    return Frame(
        c._replace(cells=pa.chunked_array([*c.cells.chunks, nulls[len(c.cells) :]])) for c in columns
    )


def categories_of(column: Column) -> tuple[Any, Indices]:
    """The labels of a recoded column, and their codes."""
    try:
        labels, codes = _halves(column)
        numbers = codes.cast(pa.int32()).to_numpy().astype(np.int64)
        if numbers.min(initial=1) >= 1:
            return labels, numbers
    except (pa.ArrowInvalid, IndexError):
        pass
    raise _misfit(column, "recoded")


def bins_of(column: Column) -> tuple[Doubles, Doubles]:
    """The lower and the upper edges of a binned column."""
    try:
        lows, highs = (half.cast(pa.float64()).to_numpy() for half in _halves(column))
        if len(lows) and not ((lows > highs).any() or (np.diff(highs) < 0).any()):
            return lows, highs
    except (pa.ArrowInvalid, IndexError):
        pass
    raise _misfit(column, "binned")


def transforms_to_apply(frame: Frame, spec: str, meta: Frame) -> Sequence[Transform]:
    """The spec for this frame's columns, checked against what was fitted."""
    _require_fitted_columns(frame, meta)
    transforms = parse_spec(spec, frame.names)
    for transform, fitted in zip(transforms, meta.columns):
        if transform.imputation and fitted.imputed is None:
            message = (
                f"missing cells of `{transform.name}` stay missing, since the metadata has no value for them."
                " Either the whole column was missing in the fit, or the metadata was rebuilt from its cells"
            )
            output.write(output.Notice(message, topic=message))
    return transforms


def _require_fitted_columns(frame: Frame, meta: Frame) -> None:
    """New data often lacks the label, so the error says how to apply a transform to the other columns."""
    cols, fitted = frame.shape[1], meta.shape[1]
    if cols == fitted:
        return
    narrow, wide, name = (frame, meta, "M") if cols < fitted else (meta, frame, "F")
    shared = [at for at, column in enumerate(wide.names, 1) if column in narrow.names]
    is_named = len(shared) == narrow.shape[1] and narrow.names != default_names(narrow.shape[1])
    others = ", ".join(f"`{column}`" for column in wide.names if column not in narrow.names)
    others, condition = (
        (others, "") if is_named else ("the others", "if the columns that differ are the last, ")
    )
    kept = _columns_text(name, shared if is_named else range(1, narrow.shape[1] + 1))
    if cols < fitted:
        problem = f"it lacks {others}" if is_named else None
        hint = (
            f"say meta={kept}, and take {others} out of the spec; its `ids` then count this frame's columns"
        )
    else:
        problem = f"the fit had no {others}" if is_named else None
        hint = f"say target={kept}"
    message = f"the frame has {cols} columns, and the metadata has {fitted}"
    raise ShapeError(message, label=problem, hint=condition + hint)


def _columns_text(name: str, numbers: Sequence[int]) -> str:
    """DML for those columns of a frame."""
    firsts, lasts = ([at for at in numbers if at + step not in numbers] for step in (-1, 1))
    runs = [f"{name}[, {first}:{last}]" for first, last in zip(firsts, lasts)]
    return runs[0] if len(runs) == 1 else f"cbind({', '.join(runs)})"


def output_starts(transforms: Sequence[Transform], meta: Frame) -> Indices:
    """The first output column of each input column, from 0, and then the number of output columns."""
    return np.cumsum([0, *map(_width, transforms, meta.columns)])


def _width(transform: Transform, column: Column) -> int:
    if not transform.is_dummy:
        return 1
    if transform.coding == "recode":
        return int(categories_of(column)[1].max(initial=0))
    return len(bins_of(column)[0]) if transform.coding == "bin" else transform.codes


def _halves(column: Column) -> tuple[Any, Any]:
    cells = whole(as_text(column)).drop_null()
    halves = pc.split_pattern(cells.filter(pc.not_equal(cells, "")), MARK, max_splits=1, reverse=True)
    if not len(halves) and column.distinct < 0:
        raise IndexError
    return pc.list_element(halves, 0), pc.list_element(halves, 1)


def _misfit(column: Column, how: str) -> ArgumentError:
    return ArgumentError(
        f"the spec says that column `{column.name}` is {how}, and the metadata does not",
        hint="use the spec that `transformencode` was given",
    )
