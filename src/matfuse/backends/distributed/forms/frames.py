"""Frames in runs of rows: fitting and applying transforms, and getting at their cells."""

from __future__ import annotations

from typing import Any

import numpy as np

from matfuse.backends.distributed.forms.rectangles import box_of, part_of
from matfuse.backends.distributed.grid import Box, Grid
from matfuse.backends.distributed.job import Job
from matfuse.backends.distributed.partitioned import Partitioned, PartitionedFrame, stacked
from matfuse.ops.library.frames.casts import FRAME_AS_MATRIX, MATRIX_AS_FRAME
from matfuse.ops.library.frames.printing import FRAME_TO_STRING
from matfuse.ops.library.frames.transforms import TRANSFORM_APPLY
from matfuse.values import Value
from matfuse.values.frame import Frame


def transform_encode(job: Job, F: Value, spec: str) -> Value:
    """Workers summarise their rows, the driver fits the summaries, and workers encode."""
    from matfuse.ops.library.frames.transform import fit, parse_spec, summarise

    transforms = parse_spec(spec, _first_rows(job, F, 1).names)
    meta = fit(job.gather(summarise, [(block, transforms) for (block,) in job.panels(F)[1]]), transforms)
    return transform_apply(job, F, spec, meta), meta


def transform_apply(job: Job, F: Value, spec: str, meta: Value) -> Value:
    _, windows = job.panels(F)
    fitted = job.local(meta)
    shared = job.whole(fitted, len(windows)) if 0 not in fitted.shape else fitted
    calls = [(block, spec, shared) for (block,) in windows]
    blocks = job.blocks(TRANSFORM_APPLY.reference, calls, 12 * F.shape[0] * F.shape[1])
    if not any(block.summary.shape[0] for block in blocks):  # every row was omitted
        return np.zeros(blocks[0].summary.shape)
    return stacked(job.cluster, blocks)


def index(job: Job, F: Value, *bounds: Value) -> Value:
    return part_of(job, F, box_of(F.shape, *bounds)) if isinstance(F, Partitioned) else NotImplemented


def as_matrix(job: Job, F: Value) -> Value:
    grid, calls = job.panels(F)
    return job.build(grid, FRAME_AS_MATRIX.reference, calls)


def as_frame(job: Job, X: Value, names: Value) -> Value:
    grid, windows = job.panels(X)
    blocks = job.blocks(MATRIX_AS_FRAME.reference, [(block, names) for (block,) in windows], job.size)
    return PartitionedFrame(job.cluster, Grid(grid.rows, (0, X.shape[1])), blocks)


def unchanged(_: Job, F: Value) -> Value:
    return F


def header(job: Job, F: Value) -> Value:
    return job.op.reference(_first_rows(job, F, 1))


def to_string(job: Job, F: Value, rows: int, *options: Any) -> Value:
    shown = Frame(_first_rows(job, F, max(rows, 1)).columns)
    shown.shape = F.shape  # which the text states
    return FRAME_TO_STRING(shown, min(rows, F.shape[0]), *options)


def _first_rows(job: Job, F: Value, count: int) -> Value:
    if not isinstance(F, Partitioned):
        return F
    return part_of(job, F, Box(0, min(count, F.shape[0]), 0, F.shape[1])).collect()
