"""The distinct values of a matrix, its rows or its columns, and whether it holds a given one."""

import numpy as np

from matfuse.ir import Facts, IndexMaps, Node, NodeBuilder
from matfuse.ops.checks import require_choice, require_shape
from matfuse.ops.core.view import TRANSPOSE
from matfuse.ops.definition import operator
from matfuse.ops.runs import run_indices, starts_of, tiles
from matfuse.values import Dense, Matrix, Sparse, Value, best_storage
from matfuse.values.sparse import Indices

DIRECTIONS = ("rc", "r", "c")


def differs_from_previous(ascending: Dense | Indices) -> np.ndarray:
    """Along the last axis, whether each value starts a run of equal ones. All NaNs are equal."""
    is_new = np.ones(ascending.shape, bool)
    before, here = ascending[..., :-1], ascending[..., 1:]
    is_new[..., 1:] = (here != before) & (before == before)
    return is_new


def _distinct(X: Matrix) -> Dense:
    if isinstance(X, Sparse):
        values = np.sort(np.append(X.data, [0.0] * (X.nnz < X.shape[0] * X.shape[1])))
    else:
        values = np.sort(X, axis=None)
    distinct: Dense = values[differs_from_previous(values)] + 0.0
    return distinct


def _distinct_by_row(X: Matrix) -> tuple[Indices, Dense]:
    """How many distinct values each row has, and all of them, ascending within each row."""
    if not isinstance(X, Sparse):
        ascending = np.sort(X, axis=1)
        is_new = differs_from_previous(ascending)
        return np.count_nonzero(is_new, axis=1), ascending[is_new]
    with_zero = np.flatnonzero(np.diff(X.indptr) < X.shape[1])
    rows, values = np.append(X.row_of_each(), with_zero), np.append(X.data, np.zeros(len(with_zero)))
    order = np.lexsort((values, rows))
    rows, values = rows[order], values[order]
    is_new = differs_from_previous(values) | differs_from_previous(rows)
    return np.bincount(rows[is_new], minlength=X.shape[0]), values[is_new]


def _sorting_work(result: Facts, X: Facts, *_: Facts) -> float:
    return 30 * X.stored


def _count_facts(X: Facts, direction: Facts, *_: Facts) -> Facts:
    require_choice("countDistinct", "dir", direction.value, DIRECTIONS)
    shapes = {"rc": Facts.scalar(int), "r": Facts.matrix(X.rows, 1), "c": Facts.matrix(1, X.cols)}
    return shapes.get(direction.value, Facts())


def _count_along_axis(build: NodeBuilder, X: Node, direction: Node, kind: Node) -> Node | None:
    op = {"r": ROW_COUNT_DISTINCT, "c": COL_COUNT_DISTINCT}.get(direction.value)
    return build.add(op, X, kind) if op else None


@operator(
    "countDistinct",
    "countDistinctApprox",
    facts=_count_facts,
    expand=_count_along_axis,
    work=_sorting_work,
    distributed="selection.distinct",
)
def COUNT_DISTINCT(data: Matrix, dir: str = "rc", type: str = "KMV") -> Value:
    """How many distinct values there are in all (`"rc"`), in each row (`"r"`) or in each column (`"c"`).

    All NaNs count as one. The count is exact under either name, so `type` has no effect.
    """
    if dir == "rc":
        return len(_distinct(data))
    counts = _distinct_by_row(data if dir == "r" else TRANSPOSE(data))[0].astype(np.float64)
    return counts[:, None] if dir == "r" else counts[None, :]


@operator(
    "rowCountDistinct",
    "rowCountDistinctApprox",
    facts=lambda X, _: Facts.matrix(X.rows, 1),
    work=_sorting_work,
    index_maps=IndexMaps(("i_",), "i_"),
)
def ROW_COUNT_DISTINCT(data: Matrix, type: str = "KMV") -> Dense:
    """The exact number of distinct values in each row."""
    counts: Dense = COUNT_DISTINCT(data, "r")
    return counts


@operator(
    "colCountDistinct",
    "colCountDistinctApprox",
    facts=lambda X, _: Facts.matrix(1, X.cols),
    work=_sorting_work,
    index_maps=IndexMaps(("_j",), "_j"),
)
def COL_COUNT_DISTINCT(data: Matrix, type: str = "KMV") -> Dense:
    """The exact number of distinct values in each column."""
    counts: Dense = COUNT_DISTINCT(data, "c")
    return counts


def _unique_facts(X: Facts, direction: Facts) -> Facts:
    require_choice("unique", "dir", direction.value, DIRECTIONS)
    if direction.value == "rc":
        return Facts.matrix(None, 1)
    return Facts.matrix(
        X.rows if direction.value == "r" else None, X.cols if direction.value == "c" else None, None
    )


@operator(
    "unique", facts=_unique_facts, work=_sorting_work, distributed="selection.distinct", working_copies=2
)
def UNIQUE(data: Matrix, dir: str = "rc") -> Matrix:
    """The distinct values, ascending: of all cells as a column, or of each row (`"r"`) or column (`"c"`).

    Rows or columns with fewer than the most are padded with zeros.
    """
    if dir == "rc":
        return _distinct(data).reshape(-1, 1)
    counts, values = _distinct_by_row(data if dir == "r" else TRANSPOSE(data))
    shape = (len(counts), int(counts.max(initial=0)))
    padded = Sparse(shape, starts_of(counts), run_indices(0 * counts, counts), values).without_zeros()
    return best_storage(padded if dir == "r" else TRANSPOSE(padded))


def _contains_facts(target: Facts, pattern: Facts) -> Facts:
    if pattern.is_matrix and pattern.cells != 1:
        require_shape("contains", "pattern", pattern, 1, target.cols)
    return Facts.scalar(bool)


def _matches(cells: Dense, wanted: Dense | float) -> np.ndarray:
    is_same: np.ndarray = cells == wanted
    return is_same | ((cells != cells) & (wanted != wanted)) if np.isnan(wanted).any() else is_same


@operator("contains", facts=_contains_facts, distributed="selection.contains")
def CONTAINS(target: Matrix, pattern: Dense | float) -> bool:
    """Whether some cell equals a number, or some row equals a row vector. NaN matches NaN."""
    rows, cols = target.shape
    if isinstance(pattern, np.ndarray) and pattern.size != 1:
        if not isinstance(target, Sparse):
            return any(_matches(target[some], pattern).all(axis=1).any() for some in tiles(rows, cols))
        agreeing = np.bincount(
            target.row_of_each()[_matches(target.data, pattern[0, target.indices])], minlength=rows
        )
        return bool(((agreeing == np.count_nonzero(pattern)) & (agreeing == np.diff(target.indptr))).any())
    number = float(pattern[0, 0]) if isinstance(pattern, np.ndarray) else pattern
    if isinstance(target, Sparse) and number == 0:
        return bool(target.nnz < rows * cols)
    cells = target.data if isinstance(target, Sparse) else target.reshape(-1)
    return any(_matches(cells[some], number).any() for some in tiles(len(cells), 1))
