"""`compress` and `decompress`. They change how a matrix is held, and never its cells."""

from matfuse.ir import Facts
from matfuse.ops.checks import same
from matfuse.ops.definition import operator
from matfuse.values import Matrix


@operator(
    "compress",
    facts=lambda X, *_: Facts.matrix(X.rows, X.cols, None),
    reads_cells=False,
    encoder="compress",
    encoded_from=0,
)
def COMPRESS(X: Matrix) -> Matrix:
    """The same matrix, held as codes and dictionaries if it is dense and that halves its bytes."""
    return X


@operator("decompress", facts=same, reads_cells=False)
def DECOMPRESS(X: Matrix) -> Matrix:
    """The same matrix, not compressed."""
    return X
