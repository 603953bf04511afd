"""Exact tests of a dense square matrix's structure. Each stops at the first cells that break it."""

from __future__ import annotations

from collections.abc import Iterator
from enum import Enum

import numpy as np

from matfuse.values.sparse import Cells

BAND = 128  # rows that are tested at once
LARGEST_CONSTANT = 30  # off the diagonal, as a multiple of the least cell on it
_UPPER = ~np.tri(BAND, k=-1, dtype=bool)


class Structure(Enum):
    GENERAL = "general"
    SYMMETRIC = "symmetric"
    LOWER = "lower triangular"
    UPPER = "upper triangular"
    DIAGONAL = "diagonal"
    CONSTANT_OFF_DIAGONAL = "constant off the diagonal"  # and that constant is not 0


def structure_of(A: Cells) -> Structure:
    """The most specific structure that the matrix has. One that holds a NaN is general."""
    is_lower, is_upper = is_zero_above(A), is_zero_above(A.T)
    if is_lower and is_upper:
        return Structure.GENERAL if _has_nan(A.diagonal()) else Structure.DIAGONAL
    if is_lower or is_upper:
        if _has_nan_below(A if is_lower else A.T):
            return Structure.GENERAL
        return Structure.LOWER if is_lower else Structure.UPPER
    if _is_constant_off_diagonal(A):
        return Structure.CONSTANT_OFF_DIAGONAL
    return Structure.SYMMETRIC if _is_symmetric(A) else Structure.GENERAL


def bands(n: int) -> Iterator[tuple[int, int]]:
    """Runs of rows. The first is a single row, so that a test which fails at once takes microseconds."""
    if n:
        yield 0, 1
    for start in range(1, n, BAND):
        yield start, min(start + BAND, n)


def is_zero_above(A: Cells, width: int = 0) -> bool:
    """Whether every cell is 0 that lies more than `width` columns to the right of the diagonal."""
    n = len(A) - width - 1
    if n > 0 and A[0, -1] != 0:
        return False
    return all(_is_zero(part) for part in _upper_parts(A[:n, width + 1 :])) if n > 0 else True


def _upper_parts(A: Cells) -> Iterator[Cells]:
    """The diagonal and the cells above it, in the order of memory. Other cells appear as 0."""
    if abs(A.strides[0]) < abs(A.strides[1]):
        for start, stop in bands(len(A)):
            yield A[:start, start:stop]
            yield _upper_triangle(A[start:stop, start:stop])
    else:
        for start, stop in bands(len(A)):
            yield A[start:stop, stop:]
            yield _upper_triangle(A[start:stop, start:stop])


def _upper_triangle(square: Cells) -> Cells:
    cells: Cells = square[_UPPER[: len(square), : len(square)]]
    return cells


def _is_zero(cells: Cells) -> bool:
    """Bytes are searched twice as fast as numbers, but -0.0 has a byte that is not 0."""
    lines = cells.T if cells.strides[0] == cells.itemsize else cells
    if lines.strides[-1] == cells.itemsize and not lines.view(np.uint8).max(initial=0):
        return True
    return not cells.any()


def _has_nan(cells: Cells) -> bool:
    largest = cells.max(initial=0)
    return bool(largest != largest)


def _has_nan_below(A: Cells) -> bool:
    return any(map(_has_nan, _upper_parts(A.T)))


def _is_symmetric(A: Cells) -> bool:
    return all((A[start:, start:stop] == A[start:stop, start:].T).all() for start, stop in bands(len(A)))


def _is_constant_off_diagonal(A: Cells) -> bool:
    if not (len(A) > 1 and (constant := A[0, 1]) == A[1, 0] != 0):
        return False
    # It will be taken from the diagonal and added again, which must not lose the diagonal's digits.
    if not abs(constant) / LARGEST_CONSTANT <= abs(A.diagonal()).min() < np.inf:
        return False
    A = A.T if A.flags.f_contiguous else A
    for start, stop in bands(len(A)):
        differs = A[start:stop] != constant
        np.fill_diagonal(differs[:, start:stop], False)
        if differs.any():
            return False
    return True
