"""A Dask cluster on loopback, in a process of its own: `python -m ... WORKERS BYTES_EACH FOLDER`.

It prints the scheduler's address and serves until it is killed or its standard input closes. Started from
the parent itself, Dask's workers would import the user's main script again and share the terminal's Ctrl-C.
"""

from __future__ import annotations

import logging
import sys

from matfuse.backends.distributed.engine import WORKER_ENVIRONMENT

CONFIGURATION = {
    # Blocks are large and placed on purpose, and a broadcast is meant to have many copies.
    "distributed.scheduler.work-stealing": False,
    "distributed.scheduler.active-memory-manager.start": False,
    # A long kernel is not a hung worker.
    "distributed.scheduler.worker-ttl": None,
    # Dask would give a worker up for good if it were not back 15 seconds after dying.
    "distributed.deploy.lost-worker-timeout": "365 days",
    # Spill by the bytes held. The process's own size counts mapped files, which cost nothing to drop.
    "distributed.worker.memory.target": 0.6,
    "distributed.worker.memory.spill": False,
    "distributed.worker.memory.pause": False,
    "distributed.worker.memory.terminate": False,
    "distributed.worker.profile.enabled": False,
    # Histories that would otherwise grow with a loop.
    "distributed.admin.low-level-log-length": 10,
    "distributed.diagnostics.computations.max-history": 1,
    "distributed.nanny.pre-spawn-environ": {**WORKER_ENVIRONMENT, "PYTHONHASHSEED": "6640"},
}


def serve(workers: int, memory_each: int, folder: str) -> None:
    import dask
    from distributed import LocalCluster

    dask.config.set({**CONFIGURATION, "temporary-directory": folder})
    with LocalCluster(
        n_workers=workers,
        threads_per_worker=1,
        memory_limit=memory_each,
        host="127.0.0.1",
        protocol="tcp",
        scheduler_port=0,
        dashboard_address=None,
        # With no address, Dask would still serve its HTTP routes on port 8787.
        scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
        silence_logs=logging.ERROR,
    ) as cluster:
        print(cluster.scheduler_address, flush=True)
        sys.stdin.read()


if __name__ == "__main__":
    serve(int(sys.argv[1]), int(sys.argv[2]), sys.argv[3])
