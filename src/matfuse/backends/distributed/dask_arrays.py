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
from matfuse.backends.distributed.blocks import Piece, Sink
from matfuse.backends.distributed.cluster import Cluster
from matfuse.backends.distributed.connection import connect
from matfuse.backends.distributed.dask_engine import DaskEngine
from matfuse.backends.distributed.engine import take
from matfuse.backends.distributed.partitioned import AnyMatrix, Partitioned, grid_for
from matfuse.ir.facts import Dtype
from matfuse.plan import placement
from matfuse.support import settings
from matfuse.support.errors import LimitError
from matfuse.values import Tensor, as_dense
from matfuse.values.memory import format_bytes

# By name and dtype, the arrays that are on workers, for as long as their owners keep them.
_loaded: dict[tuple[str, Dtype], Partitioned] = {}


def from_dask_array(array: Any, dtype: Dtype) -> AnyMatrix:
    """The array in `dtype`, on workers: those of the caller's own Dask client, if no other cluster is named.

    A vector becomes a column. An array of more than two dimensions is computed here.
    """
    chosen = settings.current()
    owner, array = array, array[:, None] if array.ndim == 1 else array
    size = dtype.itemsize * array.size
    if array.ndim > 2 and size > chosen.memory:
        raise LimitError(
            f"a Dask array of {array.ndim} dimensions needs {format_bytes(size)} of memory, "
            f"and the budget is {format_bytes(chosen.memory)}",
            label="only matrices and vectors are partitioned",
            hint="reshape it to two dimensions, or raise `memory`",
        )
    is_tiny = size <= placement.small_size(chosen) and not placement.is_forced(chosen)
    if chosen.mode == "singlenode" or is_tiny or array.size <= 1 or array.ndim > 2:
        return _as_block(dtype, array.compute())
    if (client := _callers_client()) and not chosen.scheduler and placement.engine_name(chosen) == "dask":
        chosen = replace(chosen, scheduler=client.scheduler.address)
    cluster = connect(chosen)
    key = owner.name, dtype
    known = _loaded.get(key)
    if known is None or known.cluster is not cluster:
        known = _loaded[key] = _load(cluster, array, dtype)
        weakref.finalize(owner, _loaded.pop, key, None)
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
        held = matrix.cluster.make("hand over", as_dense, [[Piece(b)] for b in matrix.blocks], Sink.CACHE)
        futures = [block.stage.stage.futures[block.task] for block in held]
        graph = {key: Task(key, take, TaskRef(future.key), 0, None) for key, future in zip(keys, futures)}
        graph |= {future.key: future for future in futures}  # in Dask 2025.1, a task would not keep them
        weakref.finalize(futures[0], len, [block.lineage for block in held])  # holds the files behind them
    else:
        graph = {key: Task(key, partial(_fetch, matrix, number)) for number, key in enumerate(keys)}
    chunks = tuple(tuple(np.diff(cuts).tolist()) for cuts in matrix.grid)
    return dask.array.Array(graph, name, chunks, matrix.dtype)


def _load(cluster: Cluster, array: Any, dtype: Dtype) -> Partitioned:
    size = dtype.itemsize * array.size
    grid = grid_for(cluster, array.shape, size)
    if not isinstance(cluster.engine, DaskEngine):
        # Each task computes its own part, by Dask's local scheduler.
        parts = [[dtype, array[box.top : box.bottom, box.left : box.right]] for box in grid.boxes()]
        return Partitioned(cluster, grid, cluster.make("load", _computed, parts, cluster.sink(size)))
    chunks = array.rechunk(tuple(tuple(np.diff(cuts).tolist()) for cuts in grid)).to_delayed().ravel()
    calls = [[dtype, Piece(block)] for block in cluster.adopted(cluster.engine.compute(chunks), len(chunks))]
    return Partitioned(cluster, grid, cluster.make("load", _as_block, calls, cluster.sink(size)))


def _as_block(dtype: Dtype, chunk: Any) -> Tensor:
    return np.ascontiguousarray(chunk, dtype)


def _computed(dtype: Dtype, array: Any) -> Tensor:
    return _as_block(dtype, array.compute(scheduler="synchronous"))


def _fetch(matrix: Partitioned, number: int) -> Tensor:
    return as_dense(matrix.fetch([matrix.blocks[number]])[0])


def _callers_client() -> Any:
    module = sys.modules.get("distributed")
    try:
        return module and module.default_client()
    except ValueError:
        return None
