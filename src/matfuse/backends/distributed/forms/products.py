"""Products whose structure saves work only where the operands are whole."""

from __future__ import annotations

from typing import Any

import numpy as np

from matfuse.backends.distributed.job import Job
from matfuse.backends.distributed.partitioned import AnyMatrix
from matfuse.ops.core.arithmetic import MULTIPLY
from matfuse.ops.core.contract import MATMUL
from matfuse.ops.core.gather import Gather


def plain_product(job: Job, A: AnyMatrix, B: AnyMatrix, *options: object) -> Any:
    return job.apply(MATMUL, A, B)


def kronecker(job: Job, A: AnyMatrix, B: AnyMatrix) -> Any:
    """Each cell is a cell of `A` times a cell of `B`, and gathers find those."""
    (m, n), (p, q) = A.shape, B.shape
    rows, cols = np.arange(m * p).reshape(-1, 1), np.arange(n * q).reshape(1, -1)
    left = job.apply(Gather((0,)), job.apply(Gather((1,)), A, cols // q), rows // p)
    right = job.apply(Gather((0,)), job.apply(Gather((1,)), B, cols % q), rows % p)
    return job.apply(MULTIPLY, left, right)
