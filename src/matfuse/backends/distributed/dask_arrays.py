"""Dask arrays as arguments and results of Python functions."""

from __future__ import annotations

import importlib.util
import sys
import uuid
import weakref
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from matfuse.backends.distributed import choice
from matfuse.backends.distributed.blocks import Fate, Piece
from matfuse.backends.distributed.cluster import Cluster
from matfuse.backends.distributed.connection import connect
from matfuse.backends.distributed.dask_engine import DaskEngine
from matfuse.backends.distributed.engine import take
from matfuse.backends.distributed.partitioned import Partitioned, grid_for
from matfuse.plan import placement
from matfuse.support import settings
from matfuse.values import Dense, Value, as_dense

# By name, the arrays that are on workers, for as long as their owners keep them.
_loaded: dict[str, Partitioned] = {}


def from_dask_array(array: Any) -> Value:
    """The array on workers: those of the caller's own Dask client, if no other cluster is named."""
    chosen = settings.current()
    owner, array = array, array if array.ndim == 2 else array[:, None]
    is_tiny = 8 * array.size <= placement.small_size(chosen) and not placement.is_forced(chosen)
    if chosen.mode == "singlenode" or is_tiny or array.size <= 1:
        return _as_block(array.compute())
    if (client := _callers_client()) and not chosen.scheduler and placement.engine_name(chosen) == "dask":
        chosen = replace(chosen, scheduler=client.scheduler.address)
    cluster = connect(chosen)
    known = _loaded.get(owner.name)
    if known is None or known.cluster is not cluster:
        known = _loaded[owner.name] = _load(cluster, array)
        weakref.finalize(owner, _loaded.pop, owner.name, None)
    return known


def hand_over(matrix: Partitioned, lazily: bool = False) -> Any:
    """A result as a local matrix, or as a Dask array if it is dense, and too large or wanted `lazily`."""
    is_lazy = (lazily or matrix.size > choice.room_here()) and importlib.util.find_spec("dask") is not None
    if not is_lazy or matrix.is_sparse:
        return matrix.collect()
    import dask.array
    from dask.task_spec import Task, TaskRef

    engine, client, name = matrix.cluster.engine, _callers_client(), f"matfuse-{uuid.uuid4().hex}"
    keys = [(name, *divmod(number, matrix.grid.across)) for number in range(len(matrix.blocks))]
    if (
        isinstance(engine, DaskEngine)
        and client
        and client.scheduler.address == engine.client.scheduler.address
    ):
        # The caller's own tasks will run where the blocks are.
        held = matrix.cluster.make("hand over", as_dense, [[Piece(b)] for b in matrix.blocks], Fate.KEEP)
        futures = [block.stage.stage.futures[block.task] for block in held]
        graph = {key: Task(key, take, TaskRef(future.key), 0, None) for key, future in zip(keys, futures)}
        graph |= {future.key: future for future in futures}  # in Dask 2025.1, a task would not keep them
        weakref.finalize(futures[0], len, [block.lineage for block in held])  # holds the files behind them
    else:
        graph = {key: Task(key, partial(_fetch, matrix, number)) for number, key in enumerate(keys)}
    chunks = tuple(tuple(np.diff(cuts).tolist()) for cuts in matrix.grid)
    return dask.array.Array(graph, name, chunks, np.float64)


def _load(cluster: Cluster, array: Any) -> Partitioned:
    size = 8 * array.size
    grid = grid_for(cluster, array.shape, size)
    if not isinstance(cluster.engine, DaskEngine):
        # Each task computes its own part, by Dask's local scheduler.
        parts = [[array[box.top : box.bottom, box.left : box.right]] for box in grid.boxes()]
        return Partitioned(cluster, grid, cluster.make("load", _computed, parts, cluster.fate(size)))
    chunks = array.rechunk(tuple(tuple(np.diff(cuts).tolist()) for cuts in grid)).to_delayed().ravel()
    calls = [[Piece(block)] for block in cluster.adopted(cluster.engine.compute(chunks), len(chunks))]
    return Partitioned(cluster, grid, cluster.make("load", _as_block, calls, cluster.fate(size)))


def _as_block(chunk: Any) -> Dense:
    return np.ascontiguousarray(chunk, np.float64)


def _computed(array: Any) -> Dense:
    return _as_block(array.compute(scheduler="synchronous"))


def _fetch(matrix: Partitioned, number: int) -> Dense:
    return as_dense(matrix.fetch([matrix.blocks[number]])[0])


def _callers_client() -> Any:
    module = sys.modules.get("distributed")
    try:
        return module and module.default_client()
    except ValueError:
        return None
