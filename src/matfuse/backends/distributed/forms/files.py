"""Reading and writing files in pieces, on the workers."""

from __future__ import annotations

import os
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from matfuse import io
from matfuse.backends.distributed import choice
from matfuse.backends.distributed.blocks import Block, Piece
from matfuse.backends.distributed.grid import Box, Grid, crop, even_cuts, runs
from matfuse.backends.distributed.job import Job, form, grouped
from matfuse.backends.distributed.partitioned import (
    AnyFrame,
    AnyMatrix,
    Partitioned,
    PartitionedFrame,
    stacked,
)
from matfuse.io import assembly, lists
from matfuse.io.description import Block as Tile
from matfuse.io.description import Cells, Description
from matfuse.io.description import Piece as Stretch
from matfuse.io.storage import is_stream
from matfuse.ops.library.files import READ, WRITE, file_parameters
from matfuse.ops.signature import facts_of
from matfuse.support import output
from matfuse.support.errors import FileError
from matfuse.values import Value, count_nonzeros
from matfuse.values.frame import Frame
from matfuse.values.lists import DmlList


@form(takes_empty=True)
def read(job: Job, path: str, *options: Any) -> Any:
    if is_stream(path):
        return NotImplemented
    parameters = file_parameters(READ, [path, *options])
    return io.unchanged_during(path, lambda: _read(job, io.described(path, parameters)))


def _read(job: Job, source: Description) -> Any:
    if source.data_type == "list":
        return lists.read(source, lambda element: _read_element(job, element))
    if source.data_type == "scalar" or 0 in (source.rows, source.cols):
        return NotImplemented
    on_disk = sum(map(os.path.getsize, source.files))
    stretches = io.pieces(source, -(-on_disk // job.cluster.parts_for(max(source.memory, on_disk))))
    calls = [(source, stretch, _stamp(stretch.file)) for stretch in stretches]
    if source.is_placed:
        return _read_placed(job, source, calls)
    return _read_stacked(job, source, calls)


def _read_element(job: Job, source: Description) -> Any:
    value = _read(job, source)
    return io.read_described(source) if value is NotImplemented else value


def _read_placed(job: Job, source: Description, calls: Sequence[tuple[Any, ...]]) -> Value:
    """Each piece's cells are shuffled to the blocks that they belong to."""
    rows, cols = source.shape
    grid = Grid(even_cuts(rows, job.cluster.parts_for(source.memory)), (0, cols))
    grid = grid if source.is_frame else job.grid(source.shape, source.memory)
    arrivals, entries = job.shuffle(_bucket_piece, [(grid, *call) for call in calls], source.memory)
    merges = [(source, box, arrivals[number]) for number, box in enumerate(grid.boxes())]
    blocks, nonzeros = job.blocks_and_notes(_merge_parts, merges, source.memory)
    counted = [count for count in entries if count is not None]
    found = stacked(job.cluster, blocks).shape[0] if source.is_frame else rows
    io.check_totals(
        source, found, None if source.is_frame else sum(nonzeros), sum(counted) if counted else None
    )
    return (PartitionedFrame if source.is_frame else Partitioned)(job.cluster, grid, blocks)


def _read_stacked(job: Job, source: Description, calls: Sequence[tuple[Any, ...]]) -> Any:
    """Pieces lie one below another, and are then cut to the usual size."""
    blocks, found = job.blocks_and_notes(_read_rows, calls, source.memory)
    notes = [note for note, _ in found]
    for notice in [notice for _, notice in found if notice][:1]:
        output.write(notice)
    heights = [block.summary.shape[0] for block in blocks if block]
    rows = sum(heights)
    nonzeros: list[int] = [note or 0 for note in notes]
    io.check_totals(source, rows, None if source.is_frame else sum(nonzeros))
    if rows == 0:
        return NotImplemented
    if not source.is_frame:
        matrix = stacked(job.cluster, blocks)
        return matrix.regridded(job.grid(matrix.shape, matrix.size))
    frame = stacked(job.cluster, _in_one_schema(job, blocks, notes), PartitionedFrame)
    return frame.regridded(Grid(even_cuts(rows, job.cluster.parts_for(frame.size)), frame.grid.cols))


def _in_one_schema(job: Job, blocks: list[Block], schemas: list[list[str] | None]) -> list[Block]:
    """Pieces that inferred their own types take the widest."""
    from matfuse.values.frame_cells import widest

    found = [schema for schema in schemas if schema]
    types = [widest(types) for types in zip(*found)]
    if all(schema == types for schema in found):
        return blocks
    size: int = sum(block.summary.size for block in blocks if block is not None)
    calls = [(Piece(block), types) for block in blocks if block]
    return job.blocks(_converted, calls, size)


@form(takes_empty=True)
def write(job: Job, X: AnyMatrix | AnyFrame | DmlList, path: str, *options: Any) -> Any:
    if is_stream(path):
        return NotImplemented
    parameters = file_parameters(WRITE, [X, path, *options])
    if isinstance(X, DmlList):
        io.write_list(X, path, parameters, lambda *element: _write_element(job, *element))
        return None
    if not choice.has_cells_to_share([facts_of(X)]):
        return NotImplemented
    is_frame, shape = getattr(X, "kind", None) == "frame", Box.whole(X.shape).shape
    multiple = io.part_rows_multiple(io.plan_write(path, parameters, shape, nonzeros=0))
    if multiple is None:
        return NotImplemented
    grid, windows = job.panels(X)
    if is_frame:
        schema = job.gather(_types, windows[:1])[0]
        target = io.plan_write(path, parameters, shape, schema=tuple(schema))
    else:
        target = io.plan_write(path, parameters, shape, nonzeros=sum(job.gather(count_nonzeros, windows)))
    cuts = tuple(sorted({*(cut - cut % multiple for cut in grid.rows), X.shape[0]}))
    source = job.partitioned(X)
    with io.writing_parts(target) as folder:
        calls = [
            (source.window(Box(top, bottom, 0, X.shape[1])), os.path.abspath(folder), target, number, top)
            for number, (top, bottom) in enumerate(runs(cuts))
        ]
        job.gather(io.write_part, calls)
    return None


def _write_element(job: Job, value: Value, path: str, parameters: Mapping[str, Any]) -> None:
    job.apply(WRITE, value, path, *(parameters.get(each.name) for each in WRITE.parameters[2:]))


def _stamp(file: str) -> tuple[int, int]:
    status = os.stat(file)
    return status.st_size, status.st_mtime_ns


def _read_piece(source: Description, stretch: Stretch, stamp: tuple[int, int]) -> list[Any]:
    """A lost block is read again, perhaps after the script has replaced the file."""
    if not os.path.exists(stretch.file):
        hint = "workers read files themselves, so each must find it at this path"
        raise FileError(f"a worker cannot find {stretch.file}", hint=hint)
    parts = io.read_piece(source, stretch) if _stamp(stretch.file) == stamp else []
    if _stamp(stretch.file) != stamp:
        raise source.error("the file has changed since it was first read")
    return parts


def _read_rows(source: Description, stretch: Stretch, stamp: tuple[int, int]) -> tuple[Value, Any]:
    """The piece's rows; then a frame's types or a matrix's count of non-zeros, and any notice."""
    tiles = [tile for tile in _read_piece(source, stretch, stamp) if tile.value.shape[0]]
    if not tiles:
        return None, (None, None)
    value, nonzeros, _ = assembly.assemble(replace(source, memory=0), tiles)
    return value, (value.types if isinstance(value, Frame) else nonzeros, tiles[0].notice)


def _bucket_piece(grid: Grid, *piece: Any) -> tuple[dict[int, list[Any]], int | None]:
    buckets: dict[int, list[Any]] = defaultdict(list)
    entries = None
    for part in _read_piece(*piece):
        if isinstance(part, Cells):
            entries = (entries or 0) + part.entries
            for number, cells in _bucketed_cells(grid, part):
                buckets[number].append(cells)
            continue
        extent = Box.whole(part.value.shape).shifted(part.row, part.col)
        for number, box in grid.under(extent) if extent.cells else ():
            common = extent.meet(box)
            at = common.within(box)
            buckets[number].append(Tile(crop(common.within(extent), part.value), at.top, at.left))
    return dict(buckets), entries


def _bucketed_cells(grid: Grid, cells: Cells) -> list[tuple[int, Cells]]:
    down = np.searchsorted(grid.rows, cells.rows, "right") - 1
    numbers = down * grid.across + np.searchsorted(grid.cols, cells.cols, "right") - 1
    shuffled = []
    for number, at in grouped(numbers):
        top, left = grid.rows[number // grid.across], grid.cols[number % grid.across]
        part = cells._replace(rows=cells.rows[at] - top, cols=cells.cols[at] - left, values=cells.values[at])
        shuffled.append((number, part))
    return shuffled


def _merge_parts(source: Description, box: Box, map_outputs: list[list[Any]]) -> tuple[Value, int | None]:
    block = replace(source, rows=box.shape[0], cols=box.shape[1], memory=0)
    value, nonzeros, _ = assembly.assemble(block, [part for buckets in map_outputs for part in buckets])
    return value, nonzeros


def _converted(frame: Frame, types: Sequence[str]) -> Frame:
    from matfuse.values.frame_cells import convert

    return Frame(map(convert, frame.columns, types))


def _types(frame: Frame) -> list[str]:
    return frame.types
