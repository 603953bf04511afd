"""What the compiler needs to know of a value that is neither a scalar nor a dense matrix."""

from __future__ import annotations

from typing import Any, ClassVar, TypeAlias

import numpy as np

Scalar: TypeAlias = bool | int | float | str
Number: TypeAlias = bool | int | float | np.bool_ | np.number[Any]


class Structured:
    """The base of sparse and partitioned matrices, frames, lists and factorisations."""

    kind: ClassVar[str]  # "matrix", "frame", "list" or "factorisation"
    is_remote: ClassVar[bool] = False
    encoding: ClassVar[str] = ""  # of a dense matrix that is not held as an array
    shape: tuple[int, int]  # a list has none
    dtype: np.dtype[Any] = np.dtype(np.float64)  # of a matrix's cells

    @property
    def is_sparse(self) -> bool:
        return False

    @property
    def density(self) -> float:
        """The share of cells that are stored."""
        return 1.0


# None is an omitted argument, and a tuple the several results of one operator.
Value: TypeAlias = Number | str | np.ndarray[Any, Any] | Structured | tuple["Value", ...] | None
