"""A cellwise operator on every pair from a column and a row."""

import numpy as np

from matfuse.frontends.dml.builtins import bitwise
from matfuse.frontends.dml.builtins.arithmetic import LOG_TO_BASE, POWER, QUOTIENT, REMAINDER
from matfuse.ir import Facts, IndexMaps, Node, NodeBuilder
from matfuse.ir.facts import known_unequal
from matfuse.ops.checks import require_choice, sized
from matfuse.ops.core import arithmetic as cells
from matfuse.ops.core.map import Cellwise
from matfuse.ops.definition import operator
from matfuse.ops.library.searching import holding_range
from matfuse.ops.runs import run_indices, starts_of
from matfuse.support.errors import ShapeError
from matfuse.values import Dense, Matrix, Sparse, as_dense, best_storage, prefers_sparse, require_memory
from matfuse.values.memory import require_dense
from matfuse.values.sparse import Indices

COMPARISONS = {
    op.name: op
    for op in (cells.EQUAL, cells.UNEQUAL, cells.LESS, cells.AT_MOST, cells.GREATER, cells.AT_LEAST)
}
OPERATORS = {
    **{op.name: op for op in (cells.ADD, cells.SUBTRACT, cells.MULTIPLY, cells.DIVIDE, POWER)},
    **{op.name: op for op in (REMAINDER, QUOTIENT, cells.MINIMUM, cells.MAXIMUM)},
    **COMPARISONS,
    "log": LOG_TO_BASE,
    "&&": cells.AND,
    "||": cells.OR,
    "&": cells.AND,
    "|": cells.OR,
    "xor": cells.XOR,
    **{op.name: op for op in (bitwise.BITWISE_AND, bitwise.BITWISE_OR, bitwise.BITWISE_XOR)},
    **{op.name: op for op in (bitwise.SHIFT_LEFT, bitwise.SHIFT_RIGHT)},
}
NARROWEST_SEARCHED = 16  # a shorter row is compared faster than it is searched


def _outer_facts(column: Facts, row: Facts, op: Facts) -> Facts:
    require_choice("outer", "op", op.value, OPERATORS)
    # SystemDS accepts a row that a product has repeated, and a column likewise. Apache's library needs both.
    is_repeated = row.shape[0] > 1 and row.cols != 1 and not known_unequal(row.rows, column.rows)
    is_column = not known_unequal(column.cols, 1) or (
        is_repeated and not known_unequal(column.cols, row.cols)
    )
    if not is_column or (known_unequal(row.rows, 1) and not is_repeated):
        raise ShapeError(
            f"`outer` needs a column and a row, not a {column.size_text} and a {row.size_text} matrix",
            hint="t() makes a column a row" if row.cols == 1 else None,
        )
    if op.value is None or column.is_opaque or row.is_opaque:
        return Facts.matrix(column.rows, row.cols, None)
    if is_repeated:
        return OPERATORS[op.value].facts(column, row)
    if op.value == "==" and row.cells >= NARROWEST_SEARCHED:
        return sized(column.rows, row.cols, column.cells)
    if row.sparse and 1 in OPERATORS[op.value].absorbs:
        return sized(column.rows, row.cols, column.cells * row.stored)
    return Facts.matrix(column.rows, row.cols)


def _as_broadcast(build: NodeBuilder, column: Node, row: Node, op: Node) -> Node | None:
    result = _outer_facts(column.facts, row.facts, op.facts)
    are_dense_vectors = (column.facts.cols, row.facts.rows) == (1, 1) and row.facts.sparse is False
    is_dense_at_any_size = result.is_opaque and are_dense_vectors and op.value not in (None, "==")
    is_dense = result.sparse is False or (is_dense_at_any_size and column.facts.sparse is False)
    return build.add(OPERATORS[op.value], column, row) if is_dense else None


@operator(
    "outer",
    facts=_outer_facts,
    expand=_as_broadcast,
    expands_at_any_size=True,
    index_maps=IndexMaps(("i_", "ij"), "ij"),
    is_quadratic=True,
)
def OUTER(column: Matrix, row: Matrix, op: str) -> Matrix:
    """`op` on each cell of a column paired with each of a row: `outer(u, t(v), "<")`.

    It is an arithmetic or comparison symbol, `&&`, `||`, `xor`, `min`, `max`, `log` or a bitwise function.
    """
    cellwise, u = OPERATORS[op], as_dense(column)
    if row.shape[0] == 1 and u.size:
        if isinstance(row, Sparse) and 1 in cellwise.absorbs:
            return _over_nonzeros(cellwise, u, row)
        if op in COMPARISONS and row.shape[1] >= NARROWEST_SEARCHED:
            v = as_dense(row)[0]
            if op == "==":
                return _matches(u[:, 0], v)
            if op != "!=" and (v[:-1] <= v[1:]).all():
                return _steps(u[:, 0], v, op)
    result: Matrix = cellwise.on_tensors(u, row)
    return result


def _over_nonzeros(op: Cellwise, u: Dense, row: Sparse) -> Sparse:
    is_used = u[:, 0] != 0 if 0 in op.absorbs else np.ones(len(u), bool)
    require_memory(24 * row.nnz * int(is_used.sum()), "the result of `outer`")
    data = op.on_arrays(u[is_used], row.data[None, :]).reshape(-1)
    indices = np.tile(row.indices, int(is_used.sum()))
    return Sparse((len(u), row.shape[1]), starts_of(is_used * row.nnz), indices, data).without_zeros()


def _ones_in_runs(shape: tuple[int, int], starts: Indices, counts: Indices, columns: Indices) -> Sparse:
    require_memory(28 * int(counts.sum()), "the result of `outer`")
    indices = columns[run_indices(starts, counts)]
    return Sparse(shape, starts_of(counts), indices, np.ones(len(indices)))


def _matches(u: Dense, v: Dense) -> Matrix:
    if abs(v[0]) < 2**31 and np.array_equal(v, np.floor(v[0]) + np.arange(len(v))):
        # Against `seq`, a value gives its own place.
        is_found = (u >= v[0]) & (u <= v[-1]) & (u == np.floor(u))
        places = (u if is_found.all() else u[is_found]) - v[0]
        found = Sparse((len(u), len(v)), starts_of(is_found), places.astype(np.int64), np.ones(len(places)))
        return best_storage(found)
    order = np.argsort(v, kind="stable")  # linear if the row is sorted already
    starts, counts = holding_range(u, v[order], "==")
    if prefers_sparse(len(u), len(v), int(counts.sum())):
        return _ones_in_runs((len(u), len(v)), starts, counts, order)
    result: Matrix = cells.EQUAL.on_tensors(u[:, None], v[None, :])
    return result


def _steps(u: Dense, v: Dense, op: str) -> Matrix:
    """Against a sorted row, each row of the result is ones and then zeros, or the reverse."""
    m, n = len(u), len(v)
    starts, counts = holding_range(u, v, op)
    if prefers_sparse(m, n, int(counts.sum())):
        return _ones_in_runs((m, n), starts, counts, np.arange(n))
    require_dense(m, n)
    ones_come_last = op in ("<", "<=")
    step = np.repeat([0.0, 1.0] if ones_come_last else [1.0, 0.0], n)
    return np.lib.stride_tricks.sliding_window_view(step, n)[counts if ones_come_last else n - counts]
