"""Which rows each worker trains on, and how they are cut into steps."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple, TypeAlias, cast

import numpy as np
from numpy.typing import NDArray

from matfuse.ops.core.gather import Gather
from matfuse.values import Matrix, Sparse

Rows: TypeAlias = range | NDArray[np.int64]  # of a matrix, in the order in which they are used


class Step(NamedTuple):
    """What a worker does between taking the model and answering the server."""

    worker: int
    positions: range  # in the worker's partition


def partitions(scheme: str, rows: int, workers: int, seed: int) -> list[Rows]:
    """A worker that would get no rows has none."""
    everything, height = range(rows), -(-rows // workers)
    if scheme == "DISJOINT_CONTIGUOUS":
        return [*cut(everything, height)]
    if scheme == "DISJOINT_ROUND_ROBIN":
        return [everything[first::workers] for first in range(min(workers, rows))]
    random = np.random.default_rng(None if seed == -1 else seed % 2**64)
    if scheme == "DISJOINT_RANDOM":
        return [*np.split(random.permutation(rows), range(height, rows, height))]
    return [random.permutation(rows) for _ in range(workers)]


def cut(positions: range, length: int) -> Iterator[range]:
    """In runs of `length`. The last may be shorter."""
    return (positions[start : start + length] for start in range(0, len(positions), length))


def taken(rows: Rows, matrix: Matrix) -> Matrix:
    """Adjacent rows share the matrix's memory."""
    if isinstance(matrix, np.ndarray):
        index = slice(rows.start, rows.stop, rows.step) if isinstance(rows, range) else rows
        return np.ascontiguousarray(matrix[index])
    if isinstance(matrix, Sparse) and isinstance(rows, range) and rows.step == 1:
        return matrix.row_range(rows.start, rows.stop)
    return cast(Matrix, Gather((0,)).reference(matrix, np.asarray(rows, np.int64).reshape(-1, 1)))
