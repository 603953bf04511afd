"""A matrix or a frame as a grid of blocks."""

from __future__ import annotations

import sys
import warnings
from collections.abc import Sequence
from functools import partial
from typing import Any, TypeAlias

import numpy as np

from matfuse.backends.distributed.blocks import Block, Piece, Sink, Window
from matfuse.backends.distributed.cluster import INLINE_BYTES, Cluster, itself
from matfuse.backends.distributed.grid import Box, Grid, assemble, crop, even_cuts, size_of
from matfuse.values import Structured, Tensor, as_dense, prefers_sparse
from matfuse.values.frame import Frame
from matfuse.values.sparse import Cells

LONGEST_LINEAGE = 48  # stages
USES_OF_AN_INVARIANT = 4
BLOCKS_FETCHED_AT_ONCE = 8


class Partitioned(Structured):
    """A partitioned matrix. Its blocks have one dtype, but need not share a storage."""

    kind = "matrix"
    is_remote = True

    def __init__(self, cluster: Cluster, grid: Grid, blocks: Sequence[Block]) -> None:
        self.cluster, self.grid, self.blocks = cluster, grid, list(blocks)
        self.shape = grid.shape
        (self.dtype,) = {block.summary.dtype for block in blocks}
        self.size = sum([block.summary.size for block in blocks])
        self._cells = sum([block.summary.cells for block in blocks])
        self._all_sparse = all(block.summary.is_sparse for block in blocks)
        self._uses = 0
        self._wanted: Grid | None = None
        self._other_layout: Partitioned | None = None

    @property
    def is_sparse(self) -> bool:
        return self._all_sparse or prefers_sparse(*self.shape, self._cells)

    @property
    def density(self) -> float:
        return self._cells / (self.shape[0] * self.shape[1]) if self.is_sparse else 1.0

    @property
    def is_on_driver(self) -> bool:
        """Whether the driver has a copy of every block."""
        return all(block.summary.copy is not None for block in self.blocks)

    def window(self, box: Box) -> Any:
        """A task's argument: the cells in `box`."""
        parts = self.parts(box)
        if len(parts) == 1:
            return parts[0][1]
        return Window(box.shape, [at for at, _ in parts], [piece for _, piece in parts])

    def parts(self, box: Box) -> list[tuple[Box, Piece]]:
        """The pieces that make up `box`, and where in it each one lies."""
        parts = []
        for number, extent in self.grid.under(box):
            block, wanted = self.blocks[number], extent.meet(box)
            select = None if wanted == extent else partial(crop, wanted.within(extent))
            parts.append((wanted.within(box), Piece(block, select, wanted.cells / extent.cells)))
        return parts

    def windows(self, grid: Grid, readers: int = 1) -> list[Any]:
        """A window for each block of `grid`, which `readers` tasks will each read.

        A layout that takes moving data to make is kept once it is asked for twice, so a loop pays once.
        """
        is_split = len(grid.boxes()) > 1
        source = self
        if self._other_layout and self._other_layout.grid == grid:
            source = self._other_layout
        elif grid != self.grid and not self.is_on_driver:
            if self._wanted == grid or (readers > 1 and len(self.blocks) > 1):
                sink = self.cluster.worker_sink(self.size)
                to_all = not is_split and self.cluster.folder
                source = self._other_layout = self.regridded(grid, Sink.FILE if to_all else sink)
            self._wanted = grid
        return [source.window(box) for box in grid.boxes()]

    def whole(self, readers: int) -> Any:
        return self.windows(Grid((0, self.shape[0]), (0, self.shape[1])), readers)[0]

    def panels(self) -> Grid:
        """A grid of whole rows: its own, if that is several runs of them."""
        if self.grid.across == 1 and len(self.blocks) > 1:
            return self.grid
        return Grid(even_cuts(self.shape[0], self.cluster.parts_for(self.size)), (0, self.shape[1]))

    def regridded(self, grid: Grid, sink: Sink | None = None) -> Partitioned:
        calls = [[self.window(box)] for box in grid.boxes()]
        blocks = self.cluster.make("re-block", itself, calls, sink or self.cluster.sink(self.size))
        return type(self)(self.cluster, grid, blocks)

    def collect(self) -> Any:
        """The whole value, here."""
        boxes = self.grid.boxes()
        if self.is_sparse or self.kind != "matrix" or len(boxes) <= BLOCKS_FETCHED_AT_ONCE:
            whole = assemble(self.shape, boxes, self.fetch(self.blocks))
            return whole.copy() if len(boxes) == 1 and isinstance(whole, np.ndarray) else whole
        whole = np.empty(self.shape, self.dtype)
        for start in range(0, len(boxes), BLOCKS_FETCHED_AT_ONCE):
            batch = slice(start, start + BLOCKS_FETCHED_AT_ONCE)
            for box, part in zip(boxes[batch], self.fetch(self.blocks[batch])):
                whole[box.top : box.bottom, box.left : box.right] = as_dense(part)
        return whole

    def note_use(self) -> None:
        """Cut a long lineage before it grows again.

        What is read again and again is cut sooner, or all that a loop makes from it would need cutting.
        """
        self._uses += 1
        limit = LONGEST_LINEAGE // (2 if self._uses >= USES_OF_AN_INVARIANT else 1)
        lineages = {block.lineage for block in self.blocks if block.lineage.is_derived}
        if len(frozenset[int]().union(*[lineage.stages for lineage in lineages])) < limit:
            return
        if self.cluster.folder is None:
            if not self.cluster.has_warned:
                warnings.warn(NO_CHECKPOINTS, stacklevel=1)
            self.cluster.has_warned = True
        else:
            self.blocks, self._other_layout = self.cluster.checkpointed(self.blocks), None

    def fetch(self, blocks: Sequence[Block]) -> list[Any]:
        absent = [[Piece(block)] for block in blocks if block.summary.copy is None]
        fetched = iter(self.cluster.gather("collect", itself, absent) if absent else ())
        return [next(fetched) if block.summary.copy is None else block.summary.copy for block in blocks]

    def __repr__(self) -> str:
        blocks = f"{len(self.blocks)} block{'s' * (len(self.blocks) > 1)}"
        return f"<{self.shape[0]} x {self.shape[1]} {self.kind} in {blocks} on {self.cluster.engine.name}>"


class PartitionedFrame(Partitioned):
    """A frame in runs of whole rows."""

    kind = "frame"

    @property
    def is_sparse(self) -> bool:
        return False


# Operands, in this process or on workers.
AnyMatrix: TypeAlias = Tensor | Partitioned
AnyFrame: TypeAlias = Frame | Partitioned

NO_CHECKPOINTS = (
    "the workers share no folder with this process, so partitions cannot be checkpointed and a long loop "
    "will slow down; name one with --scratch"
)


def grid_for(cluster: Cluster, shape: Sequence[int], size: float, parts: int | None = None) -> Grid:
    """Runs of whole rows, unless the rows are too few for that."""
    rows, cols = shape
    parts = parts or cluster.parts_for(size)
    if rows >= parts or cols == 1:
        return Grid(even_cuts(rows, parts), (0, cols))
    return Grid((0, rows), even_cuts(cols, parts)) if cols >= parts else Grid.panels([1] * rows, cols)


def stacked(cluster: Cluster, blocks: Sequence[Block], kind: type[Partitioned] = Partitioned) -> Partitioned:
    """Runs of rows whose heights were not known before. At least one must have cells."""
    filled = [block for block in blocks if block is not None and block.summary.shape[0]]
    grid = Grid.panels([block.summary.shape[0] for block in filled], filled[0].summary.shape[1])
    return kind(cluster, grid, filled)


def partitioned(cluster: Cluster, value: AnyMatrix | AnyFrame) -> Partitioned:
    """A matrix or frame as blocks that tasks can read. A local one is sent only once."""
    if isinstance(value, Partitioned):
        return value if value.cluster is cluster else partitioned(cluster, value.collect())
    if known := cluster.sent.get(id(value)):
        sent: Partitioned = known[1]
        return sent
    size, kind = size_of(value), PartitionedFrame if isinstance(value, Frame) else Partitioned
    parts = max(1, -(-size // cluster.block_size))
    grid = grid_for(
        cluster, value.shape, size, min(parts, value.shape[0]) if kind is PartitionedFrame else parts
    )
    sent = kind(cluster, grid, [cluster.put(_unshared(crop(box, value))) for box in grid.boxes()])
    if size > INLINE_BYTES:
        cluster.sent[id(value)] = (value, sent)  # holding it also keeps the runtime from writing to it
    return sent


def broadcast(cluster: Cluster, tensor: Cells) -> Piece:
    """A tensor of any rank, whole, as a task's argument. It too is sent only once."""
    if known := cluster.sent.get(id(tensor)):
        sent: Piece = known[1]
        return sent
    piece = Piece(cluster.put(_unshared(np.ascontiguousarray(tensor))))
    if size_of(tensor) > INLINE_BYTES:
        cluster.sent[id(tensor)] = (tensor, piece)
    return piece


def distribute(cluster: Cluster, value: Tensor | Frame) -> Partitioned:
    """A local matrix or frame, moved into the workers' memory in the usual grid."""
    sent = partitioned(cluster, value)
    parts = cluster.parts_for(sent.size)
    grid = grid_for(
        cluster, sent.shape, sent.size, parts if sent.kind == "matrix" else min(parts, sent.shape[0])
    )
    return sent.regridded(grid, cluster.worker_sink(sent.size))


def forget_unused(cluster: Cluster) -> None:
    """Drop what was sent of the local values that nothing else holds."""
    only_here = _references((object(), None))
    for key, entry in list(cluster.sent.items()):
        if _references(entry) <= only_here:
            cluster.sent.pop(key, None)


def _references(entry: tuple[Any, Any]) -> int:
    return sys.getrefcount(entry[0])


def _unshared(block: Any) -> Any:
    """A block that stays in the driver must not change with its owner's array."""
    return block.copy() if isinstance(block, np.ndarray) and block.nbytes <= INLINE_BYTES else block
