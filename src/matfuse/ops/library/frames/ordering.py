"""Sorting the rows of a frame."""

from contextlib import suppress
from typing import Any

import numpy as np

from matfuse.ir import Facts
from matfuse.ops.definition import operator
from matfuse.ops.library.bounds import to_range
from matfuse.ops.library.frames.shared import frame_cells, like, pc
from matfuse.ops.library.rearranging import ORDER
from matfuse.support.errors import ArgumentError
from matfuse.values import Dense
from matfuse.values.frame import Column, Frame


def _order_facts(target: Facts, by: Facts, decreasing: Facts, index_return: Facts) -> Facts:
    of_a_matrix = ORDER.facts(Facts.matrix(target.rows, target.cols), by, decreasing, index_return)
    return Facts() if index_return.value is None else of_a_matrix if index_return.value else like(target)


@operator("order", facts=_order_facts)
def FRAME_ORDER(
    target: Frame, by: Dense | int = 1, decreasing: bool = False, index__return: bool = False
) -> Frame | Dense:
    """The same for a frame. Text goes by character code, unless it is all numbers. Null is the largest."""
    listed = by.ravel().tolist() if isinstance(by, np.ndarray) else [by]
    columns = [target.columns[to_range(at, at, target.shape[1], "column")[0]] for at in listed]
    ranks = np.column_stack([_ranks(column) for column in columns]).astype(np.float64)
    places: Dense = ORDER(ranks, np.arange(1.0, len(columns) + 1)[None], decreasing, True)
    if index__return:
        return places
    rows = places[:, 0].astype(np.int64) - 1
    return Frame(column._replace(cells=column.cells.take(rows)) for column in target.columns)


def _ranks(column: Column) -> Any:
    # Every column of a CSV file is text unless a schema says otherwise, and "10" is not less than "9".
    for type in ("INT64", "FP64") if column.type == "STRING" else ():
        with suppress(ArgumentError):
            column = frame_cells.convert(column, type)
            break
    return pc.rank(frame_cells.whole(column.cells), tiebreaker="dense").to_numpy()
