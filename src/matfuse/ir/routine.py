"""How an operator names its compiled routine."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple


class Routine(NamedTuple):
    """`path` is `module.function` in `backends.cpu.routines`, which is imported once compiling pays.

    The function takes the operator's arguments, checked and converted, and returns None to decline. Its
    tensors are all float64 matrices. An operator that is a class of its own passes itself first.
    """

    path: str
    # What the reference takes for each unit of the operator's `work`. Where that depends on the storage, it
    # is a function of the facts of the result and the inputs, and 0 keeps the reference.
    nanoseconds: float | Callable[..., float]
    fewest_dense_cells: float = 1024  # a smaller dense first operand goes to the reference unpriced
    spares_scipy: bool = False  # whether the reference imports SciPy for a sparse operand
    takes_ints: bool = False  # whether it also takes matrices of ints
    takes_encoded: bool = False
    takes_strides: bool = False
