"""What programs compute with.

A scalar is a Python `bool`, `int`, `float` or `str`, or a NumPy scalar of any dtype but float64. A dense
tensor is a C-ordered array. Everything else is a `Structured`. Values never change once made, except a dense
tensor that the runtime has proved unshared.
"""

from matfuse.values.kinds import Number, Scalar, Structured, Value
from matfuse.values.matrix import (
    Dense,
    Matrix,
    Tensor,
    as_dense,
    as_sparse,
    best_storage,
    count_nonzeros,
    prefers_sparse,
)
from matfuse.values.memory import require_memory
from matfuse.values.sparse import Sparse

__all__ = [
    "Dense", "Matrix", "Number", "Scalar", "Sparse", "Structured", "Tensor", "Value", "as_dense", "as_sparse",
    "best_storage", "count_nonzeros", "prefers_sparse", "require_memory",
]  # fmt: skip
