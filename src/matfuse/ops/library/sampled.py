"""Single cells of a product that is never formed, and the empty matrix in which their adjoint gathers."""

import numpy as np

from matfuse.ir import Facts, IndexMaps
from matfuse.ir.facts import FLOAT64, broadcast_size
from matfuse.ops.core.gather import checked
from matfuse.ops.definition import operator
from matfuse.ops.runs import tiles
from matfuse.values import Number, Sparse, Tensor, as_dense
from matfuse.values.memory import require_dense

CELLS_IN_CACHE = 1 << 15
WORK_OF_A_GATHERED_TERM = 50  # against a term of a dense product


def _cells_facts(U: Facts, V: Facts, rows: Facts, cols: Facts) -> Facts:
    return Facts.tensor(tuple(map(broadcast_size, rows.sizes, cols.sizes)), U.dtype)


@operator(
    facts=_cells_facts,
    work=lambda result, U, *_: WORK_OF_A_GATHERED_TERM * result.cells * (U.shape[1] + 10),
    index_maps=IndexMaps(("__", "__", "ij", "ij"), "ij"),
    is_dense_algebra=True,
    working_copies=0,
)
def PRODUCT_CELLS(U: Tensor, V: Tensor, rows: Tensor, cols: Tensor) -> Tensor:
    """The cells of `U %*% t(V)` at these rows and columns, which are taken and checked as by a gather."""
    U, V = as_dense(U), as_dense(V)
    down, across = np.broadcast_arrays(checked(as_dense(rows), len(U)), checked(as_dense(cols), len(V)))
    require_dense(*down.shape, dtype=U.dtype)
    result = np.empty(down.shape, U.dtype)
    down, across, cells = down.ravel(), across.ravel(), result.reshape(-1)
    with np.errstate(all="ignore"):
        for run in tiles(len(cells), U.shape[1], CELLS_IN_CACHE):
            np.einsum("ij,ij->i", U.take(down[run], axis=0), V.take(across[run], axis=0), out=cells[run])
    return result


@operator(facts=lambda zero, rows, cols: Facts.tensor((rows.value, cols.value), zero.dtype, True, 0.0))
def SPARSE_ZEROS(zero: Number, rows: int, cols: int) -> Tensor:
    """A sparse matrix of any size with no stored cell, in the dtype of `zero`."""
    return Sparse.zeros(rows, cols, getattr(zero, "dtype", FLOAT64))
