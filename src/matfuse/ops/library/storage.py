"""What the library's algorithms may ask about how a matrix is held. Names with `::` are not for users."""

import math

import numpy as np

from matfuse.ir import Facts, IndexMaps
from matfuse.ops.checks import dense_like
from matfuse.ops.definition import operator
from matfuse.ops.signature import facts_of
from matfuse.support import settings
from matfuse.values import Dense, Matrix, Sparse, as_sparse

COPIES_AT_WORK = 8  # of a piece: its margins, its rearranged forms, and results on the way


def _column_facts(X: Facts) -> Facts:
    return Facts.matrix(None, 1, False)


@operator("storage::values", facts=_column_facts)
def STORED_VALUES(X: Matrix) -> Dense:
    """The cells that are not zero, row after row, as a column."""
    return as_sparse(X).data[:, None].copy()


@operator("storage::rows", facts=_column_facts)
def STORED_ROWS(X: Matrix) -> Dense:
    """The row that each of those is in."""
    return np.repeat(np.arange(1.0, X.shape[0] + 1), np.diff(as_sparse(X).indptr))[:, None]


@operator("storage::columns", facts=_column_facts)
def STORED_COLUMNS(X: Matrix) -> Dense:
    """The column that each of those is in."""
    return np.add(as_sparse(X).indices[:, None], 1, dtype=np.float64)


@operator("storage::isPartitioned", reads_cells=False)
def IS_PARTITIONED(X: Matrix) -> bool:
    """Whether it is on the workers, where reading it cell by cell would be very slow."""
    return bool(getattr(X, "is_remote", False))


@operator("storage::piecesToFit", reads_cells=False)
def PIECES_TO_FIT(X: Matrix) -> int:
    """Into how many pieces to cut it, so that an algorithm can work on each in this process."""
    return math.ceil(COPIES_AT_WORK * facts_of(X).bytes / settings.current().memory) or 1


@operator("storage::here", facts=lambda X: X._replace(remote=False))
def HERE(X: Matrix) -> Matrix:
    """The same matrix in this process, which follows from its having no form for partitions."""
    return X


@operator("storage::isSparse", reads_cells=False)
def IS_SPARSE(X: Matrix) -> bool:
    """Whether only its non-zeros are held."""
    return isinstance(X, Sparse)


@operator("storage::dense", facts=dense_like, index_maps=IndexMaps(("ij",), "ij"))
def DENSE(X: Dense) -> Dense:
    """The same matrix with all its cells held, for a loop that reads them in no order."""
    return X
