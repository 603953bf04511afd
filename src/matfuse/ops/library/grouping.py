"""Counting by category. Categories are numbers from 1, truncated."""

import numpy as np
from numpy.typing import NDArray

from matfuse.ir import Facts, IndexMaps, Node, NodeBuilder, Routine
from matfuse.ops.checks import (
    require_at_least,
    require_choice,
    require_columns,
    require_one_shape,
    sized,
    stored_as,
    times,
)
from matfuse.ops.core.view import TRANSPOSE
from matfuse.ops.definition import operator
from matfuse.ops.runs import starts_of
from matfuse.support.errors import ArgumentError, LimitError
from matfuse.values import Dense, Matrix, Sparse, prefers_sparse
from matfuse.values.memory import require_dense, require_sparse
from matfuse.values.sparse import Indices, index_type
from matfuse.values.text import format_double


def check_categories(name: str, cells: Dense) -> None:
    if len(cells) and not (least := float(cells.min())) >= 1:
        raise ArgumentError(
            f"the categories of `{name}` start at 1, and one is {format_double(least)}",
            hint="add to them, or remove those rows first",
        )


def category_count(name: str, categories: Dense) -> int:
    if (largest := float(categories.max(initial=0))) >= 2**53:
        raise LimitError(
            f"`{name}` cannot make a row or column for each category up to {format_double(largest)}"
        )
    return int(largest)


def _places(categories: Dense, count: int) -> Indices:
    """Counting from 0."""
    places = categories.astype(index_type(count + 1))
    places -= 1
    return places


def _add_up(shape: tuple[int, int], rows: Indices, cols: Indices, weights: Dense) -> Matrix:
    if not prefers_sparse(*shape, len(rows)):
        require_dense(*shape)
        positions = np.multiply(rows, shape[1], dtype=np.intp)
        positions += cols
        sums = np.bincount(positions, weights, shape[0] * shape[1])
        return sums.astype(np.float64, copy=False).reshape(shape)
    require_sparse(shape[0], len(rows))
    if (rows[:-1] < rows[1:]).all():  # one cell in a row at most, as in a one-hot or selection matrix
        is_full = len(rows) == shape[0]
        indptr = (
            np.arange(shape[0] + 1, dtype=rows.dtype)
            if is_full
            else starts_of(np.bincount(rows, minlength=shape[0]))
        )
        return Sparse(shape, indptr, cols, weights.copy()).without_zeros()
    return Sparse.from_cells(shape, rows, cols, np.ascontiguousarray(weights))


def _where(is_kept: NDArray[np.bool_], *columns: Dense) -> list[Dense]:
    return [np.broadcast_to(column, is_kept.shape)[is_kept] for column in columns]


def _as_column(X: Facts) -> Facts:
    """A row may be paired with a column, as it is in Apache's library."""
    if X.is_matrix and X.is_opaque:
        return Facts.matrix()
    return Facts.matrix(X.cols, 1) if X.rows == 1 else X


def _table_facts(A: Facts, B: Facts, weights: Facts, rows: Facts, cols: Facts, *_: Facts) -> Facts:
    require_one_shape("table", *map(_as_column, (A, B, weights)))
    if rows.is_scalar != cols.is_scalar:
        raise ArgumentError("`table` takes both of the result's sizes, or neither")
    if None in (rows.value, cols.value) or min(rows.value, cols.value) < 0:
        return Facts.matrix(sparse=None)
    return sized(rows.value, cols.value, times(A.rows, A.cols))


def _with_unit_weights(build: NodeBuilder, A: Node, B: Node, rows: Node, cols: Node) -> Node:
    return build.add(TABLE, A, B, build.literal(1.0), rows, cols)


@operator(
    "table",
    "ctable",
    facts=lambda A, B, rows, cols: _table_facts(A, B, Facts.scalar(), rows, cols),
    expand=_with_unit_weights,
    expands_at_any_size=True,
)
def SIZED_TABLE(A: Dense, B: Dense | float, odim1: int, odim2: int) -> Matrix:
    """How often each pair of categories occurs, in an `odim1` x `odim2` matrix. Other pairs are dropped."""
    counts: Matrix = TABLE(A, B, 1.0, odim1, odim2)
    return counts


@operator(
    "table",
    "ctable",
    facts=_table_facts,
    work=lambda result, A, *_: 10 * A.cells + result.stored,
    routine=Routine("tables.table", 2),
    distributed="grouping.table",
    working_copies=3,
    is_quadratic=True,
)
def TABLE(
    A: Dense,
    B: Dense | float,
    weights: Dense | float = 1.0,
    odim1: int | None = None,
    odim2: int | None = None,
) -> Matrix:
    """Cell (i, j) is the sum of the weights where `A` is i and `B` is j. Pairs with NaN are skipped."""
    a, b, w = (np.ravel(cells) for cells in (A, B, weights))  # one number stands for all
    if not (a.min(initial=1) >= 1 and b.min(initial=1) >= 1):
        a, b, w = _where((a == a) & (b == b), a, b, w)
        check_categories("table", a)
        check_categories("table", b)
    if odim1 is None or odim2 is None or min(odim1, odim2) < 0:
        shape = (category_count("table", a), category_count("table", b[: len(a)]))
    else:
        shape = (odim1, odim2)
        if a.max(initial=0) >= odim1 + 1 or b.max(initial=0) >= odim2 + 1:
            a, b, w = _where((a < odim1 + 1) & (b < odim2 + 1), a, b, w)
    b, w = (cells if len(cells) == len(a) else cells.repeat(len(a)) for cells in (b, w))
    table = _add_up(shape, _places(a, shape[0]), _places(b, shape[1]), w)
    return stored_as(sized(*shape, A.size), table)


@operator(
    "table",
    "ctable",
    facts=_table_facts,
    expand=lambda build, *inputs: build.add(TABLE, *inputs[:5]),
    working_copies=TABLE.working_copies,
    is_quadratic=True,
)
def TABLE_WITH_HINT(
    A: Dense, B: Dense | float, weights: Dense | float, odim1: int, odim2: int, outputEmptyBlocks: bool
) -> Matrix:
    """The same. The last argument is a hint for SystemDS's Spark runtime, and has no effect."""
    sums: Matrix = TABLE(A, B, weights, odim1, odim2)
    return sums


def _rexpand_facts(target: Facts, most: Facts, direction: Facts, *_: Facts) -> Facts:
    require_columns("rexpand", target)
    require_at_least("rexpand", 0, max=most)
    require_choice("rexpand", "dir", direction.value, ("rows", "cols"))
    shapes = {"cols": (target.rows, most.value), "rows": (most.value, target.rows)}
    return sized(*shapes.get(direction.value, (None, None)), target.rows)


def _rexpand_maps(result: Facts, target: Facts, most: Facts, direction: Facts, *_: Facts) -> IndexMaps | None:
    return direction.value and IndexMaps(("i_",), "i_" if direction.value == "cols" else "_i")


@operator("rexpand", facts=_rexpand_facts, index_maps=_rexpand_maps, is_quadratic=True)
def REXPAND(target: Dense, max: int, dir: str = "cols", cast: bool = True, ignore: bool = True) -> Matrix:
    """A column of categories from 1 to `max` as indicators: in `"cols"`, row i has a 1 in column `target[i]`.

    `cast` truncates them first. Any other value leaves zeros, but one below 1 is an error unless `ignore`.
    """
    values = np.trunc(target[:, 0]) if cast else target[:, 0]
    if not ignore:
        check_categories("rexpand", values)
    at = np.flatnonzero((values >= 1) & (values <= max) & (values == np.floor(values)))
    indicators = _add_up((len(values), max), at, values[at].astype(np.int64) - 1, np.ones(len(at)))
    indicators = indicators if dir == "cols" else TRANSPOSE(indicators)
    return stored_as(sized(indicators.shape[0], indicators.shape[1], len(values)), indicators)
