"""Frames in runs of rows: fitting and applying transforms, and getting at their cells."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from matfuse.backends.distributed.forms.rectangles import part_of
from matfuse.backends.distributed.grid import Box, Grid
from matfuse.backends.distributed.job import Job, form
from matfuse.backends.distributed.partitioned import (
    AnyFrame,
    AnyMatrix,
    Partitioned,
    PartitionedFrame,
    stacked,
)
from matfuse.ops.library.bounds import to_range
from matfuse.ops.library.frames.casts import FRAME_AS_MATRIX, MATRIX_AS_FRAME
from matfuse.ops.library.frames.printing import FRAME_TO_STRING
from matfuse.values import Value
from matfuse.values.frame import Frame


def transform_encode(job: Job, F: AnyFrame, spec: str) -> Value:
    """Workers summarise their rows, the driver fits the summaries, and workers encode."""
    from matfuse.ops.library.frames.transform import fit, parse_spec, summarise

    transforms = parse_spec(spec, _first_rows(job, F, 1).names)
    meta = fit(job.gather(summarise, [(block, transforms) for (block,) in job.panels(F)[1]]), transforms)
    return _encoded(job, F, transforms, meta), meta


def transform_apply(job: Job, F: AnyFrame, spec: str, meta: AnyFrame) -> Value:
    from matfuse.ops.library.frames.transform.metadata import transforms_to_apply

    fitted = job.local(meta)
    return _encoded(job, F, transforms_to_apply(_first_rows(job, F, 1), spec, fitted), fitted)


def _encoded(job: Job, F: AnyFrame, transforms: Sequence[Any], fitted: Frame) -> Value:
    from matfuse.ops.library.frames.transform import encode

    _, windows = job.panels(F)
    shared = job.whole(fitted, len(windows)) if 0 not in fitted.shape else fitted
    calls = [(block, transforms, shared) for (block,) in windows]
    blocks = job.blocks(encode, calls, 12 * F.shape[0] * F.shape[1])
    if not any(block.summary.shape[0] for block in blocks):  # every row was omitted
        return np.zeros(blocks[0].summary.shape)
    return stacked(job.cluster, blocks)


def index(job: Job, F: AnyFrame, top: Value, bottom: Value, left: Value, right: Value) -> Any:
    if not isinstance(F, Partitioned):
        return NotImplemented
    rows, cols = to_range(top, bottom, F.shape[0], "row"), to_range(left, right, F.shape[1], "column")
    return part_of(job, F, Box(*rows, *cols))


def as_matrix(job: Job, F: AnyFrame) -> Value:
    grid, calls = job.panels(F)
    return job.build(grid, FRAME_AS_MATRIX.reference, calls)


def as_frame(job: Job, X: AnyMatrix, names: Value) -> Value:
    grid, windows = job.panels(X)
    blocks = job.blocks(MATRIX_AS_FRAME.reference, [(block, names) for (block,) in windows], job.size)
    return PartitionedFrame(job.cluster, Grid(grid.rows, (0, X.shape[1])), blocks)


def unchanged(_: Job, F: AnyFrame) -> Value:
    return F


def header(job: Job, F: AnyFrame) -> Any:
    return job.op.reference(_first_rows(job, F, 1))


@form(previews=True)
def to_string(job: Job, F: AnyFrame, rows: int, *options: Any) -> Any:
    shown = Frame(_first_rows(job, F, max(rows, 1)).columns)
    shown.shape = F.shape  # which the text states
    return FRAME_TO_STRING(shown, min(rows, F.shape[0]), *options)


def _first_rows(job: Job, F: AnyFrame, count: int) -> Frame:
    if not isinstance(F, Partitioned):
        return F
    first: Frame = part_of(job, F, Box(0, min(count, F.shape[0]), 0, F.shape[1])).collect()
    return first
