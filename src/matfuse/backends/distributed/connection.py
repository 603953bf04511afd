"""The clusters of this process: started when first needed, and stopped when it ends."""

from __future__ import annotations

import atexit
import math
import threading
from collections.abc import Callable

from matfuse.backends.distributed.cluster import Cluster
from matfuse.backends.distributed.engine import Engine
from matfuse.backends.distributed.scratch import Scratch
from matfuse.plan import placement
from matfuse.support.settings import Settings

clusters: dict[tuple[str, str | None], Cluster] = {}  # by engine and address
_scratch: dict[Cluster, Scratch] = {}
_lock = threading.Lock()


def key_of(settings: Settings) -> tuple[str, str | None]:
    name = placement.engine_name(settings)
    return name, settings.master if name == "spark" else settings.scheduler


def connect(settings: Settings) -> Cluster:
    """The cluster that these settings name. A local one keeps the size that it was started with."""
    key = key_of(settings)
    with _lock:
        if key in clusters and clusters[key].engine.is_lost:
            disconnect(key)
        if key not in clusters:
            clusters[key] = _start(*key, settings)
        return clusters[key]


def has_local_workers() -> bool:
    return any(cluster.engine.is_local for cluster in list(clusters.values()))


def disconnect(key: tuple[str, str | None]) -> None:
    cluster = clusters.pop(key)
    try:
        cluster.engine.close()
    finally:
        if scratch := _scratch.pop(cluster, None):
            scratch.clear()


@atexit.register
def disconnect_all() -> None:
    for key in list(clusters):
        disconnect(key)


def _start(name: str, address: str | None, settings: Settings) -> Cluster:
    scratch = Scratch(settings.scratch)
    workers, memory_each = placement.local_workers(settings), placement.worker_memory(settings)
    try:
        engine = _engine_type(name)(address, workers, max(memory_each, placement.LEAST_FOR_A_WORKER), scratch)
        memory = workers * memory_each if engine.is_local else math.inf
        cluster = Cluster(engine, _shared_folder(engine, scratch.path), memory)
    except BaseException:
        scratch.clear()
        raise
    _scratch[cluster] = scratch
    # Exit handlers run last in, first out, and ours must come before those of the engine's library.
    atexit.unregister(disconnect_all)
    atexit.register(disconnect_all)
    return cluster


def _shared_folder(engine: Engine, folder: str) -> str | None:
    return folder if engine.is_local or engine.sees(folder) else None


def _engine_type(name: str) -> Callable[[str | None, int, int, Scratch], Engine]:
    if name == "spark":
        from matfuse.backends.distributed.spark_engine import SparkEngine

        return SparkEngine
    from matfuse.backends.distributed.dask_engine import DaskEngine

    return DaskEngine
