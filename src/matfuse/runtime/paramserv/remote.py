"""Workers on Dask or Spark. Their partitions are moved there once, and each step is a task."""

from __future__ import annotations

import os
import pickle
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from functools import lru_cache, partial
from typing import Any

import numpy as np

from matfuse.backends.distributed.blocks import Block, Piece, Sink
from matfuse.backends.distributed.connection import connect
from matfuse.backends.distributed.grid import Grid, assemble, cuts_along, runs
from matfuse.backends.distributed.job import grouped
from matfuse.backends.distributed.partitioned import AnyMatrix, Partitioned, partitioned
from matfuse.compiler.tasks import WORKER_LEDGER
from matfuse.runtime.functions import Functions
from matfuse.runtime.interpreter import Interpreter
from matfuse.runtime.paramserv.learner import Batch, Learner, Recipe
from matfuse.runtime.paramserv.partitions import Rows, Step, cut, taken
from matfuse.runtime.paramserv.team import Team
from matfuse.runtime.remote import recorded
from matfuse.support import settings
from matfuse.values import Matrix, Value
from matfuse.values.lists import DmlList


class RemoteTeam(Team):
    """A partition is held in blocks of whole batches, so a task reads only those of its own step."""

    def __init__(
        self,
        runtime: Interpreter,
        recipe: Recipe,
        data: Sequence[AnyMatrix],
        partitions: Sequence[Rows],
        batchsize: int,
        threads: int,
    ) -> None:
        """`threads` wait for steps that are started one by one."""
        super().__init__(threads)
        runtime.workers.are_used = True
        self.cluster = cluster = connect(settings.current())
        self.title, self.batchsize = f"paramserv at {recipe.span}", batchsize
        sources = [_in_panels(partitioned(cluster, matrix)) for matrix in data]
        row_size = sum([source.size / source.shape[0] for source in sources])
        self.height = batchsize * max(1, int(cluster.block_size / row_size / batchsize))
        self.blocks = self._dealt(sources, partitions, row_size * sum(map(len, partitions)))
        self.code = Piece(cluster.put(pickle.dumps(runtime.for_workers())))
        self.recipe = Piece(cluster.put(recipe))

    def perform(self, step: Step, model: DmlList) -> DmlList:
        return self.answers_to([step], model)[0]

    def answers_to(self, steps: Sequence[Step], model: DmlList) -> list[DmlList]:
        common = (_step, os.getcwd(), self.code, self.recipe, Piece(self.cluster.put(model)), self.batchsize)
        calls = [(*common, self._pieces(step)) for step in steps]
        ends = self.cluster.gather(self.title, recorded, calls, [step.worker for step in steps])
        return [end.replay() for end in ends]

    def _pieces(self, step: Step) -> list[list[Piece]]:
        """The features and the labels of a step, from each block that it touches."""
        start, stop, height = step.positions.start, step.positions.stop, self.height
        pieces = []
        for top in range(start - start % height, stop, height):
            select = partial(taken, range(max(start - top, 0), min(stop - top, height)))
            pieces.append([Piece(block, select) for block in self.blocks[step.worker, top]])
        return pieces

    def _dealt(
        self, sources: Sequence[Partitioned], partitions: Sequence[Rows], size: float
    ) -> dict[tuple[int, int], Sequence[Block]]:
        """The blocks of features and of labels, by worker and by first position in its partition."""
        cluster = self.cluster
        dealt = {
            (worker, run.start): rows[run.start : run.stop]
            for worker, rows in enumerate(partitions)
            for run in cut(range(len(rows)), self.height)
        }
        calls = [[_rows_of(source, rows) for source in sources] for rows in dealt.values()]
        sink = (
            Sink.FILE if cluster.engine.copies_what_it_keeps and cluster.folder else cluster.worker_sink(size)
        )
        made = cluster.run(self.title, _joined, calls, [sink] * len(sources), [worker for worker, _ in dealt])
        return dict(zip(dealt, zip(*made)))


def _in_panels(matrix: Partitioned) -> Partitioned:
    return matrix if matrix.grid.across == 1 else matrix.regridded(matrix.panels())


def _rows_of(source: Partitioned, rows: Rows) -> list[Any]:
    """A task's argument: what each block has of these rows, after the order to put them in, if any."""
    tops = source.grid.rows
    if isinstance(rows, range):
        pieces = []
        for low, high in runs(cuts_along(tops, rows)):
            at = bisect_right(tops, rows[low]) - 1
            own = range(rows[low] - tops[at], rows[high - 1] + 1 - tops[at], rows.step)
            pieces.append(Piece(source.blocks[at], partial(taken, own)))
        return [None, *pieces]
    groups = grouped(np.searchsorted(tops, rows, side="right") - 1)
    pieces = [Piece(source.blocks[at], partial(taken, rows[places] - tops[at])) for at, places in groups]
    return [np.argsort(np.concatenate([places for _, places in groups])), *pieces]


def _joined(*matrices: list[Any]) -> list[Matrix]:
    """On a worker: the matrices that `_rows_of` describes."""
    joined = []
    for order, *parts in matrices:
        grid = Grid.panels([part.shape[0] for part in parts], parts[0].shape[1])
        whole = assemble(grid.shape, grid.boxes(), parts)
        joined.append(whole if order is None else taken(order, whole))
    return joined


def _step(code: bytes, recipe: Recipe, model: DmlList, batchsize: int, blocks: Sequence[Batch]) -> Value:
    """The body of a task."""
    return Learner(_functions(code, settings.current()), recipe).step(model, _batches(blocks, batchsize))


def _batches(blocks: Sequence[Batch], batchsize: int) -> Iterator[Batch]:
    for features, labels in blocks:
        for rows in cut(range(features.shape[0]), batchsize):
            yield taken(rows, features), taken(rows, labels)


@lru_cache(maxsize=16)
def _functions(code: bytes, chosen: settings.Settings) -> Functions:
    return Functions.of(pickle.loads(code)(settings=chosen, ledger=WORKER_LEDGER))
