"""Tasks on Dask distributed. A stage is a list of futures."""

from __future__ import annotations

import asyncio
import contextlib
import importlib.util
import itertools
import logging
import os
import subprocess
import sys
import time
import uuid
import warnings
from collections import defaultdict
from collections.abc import Iterator, Sequence
from concurrent.futures import CancelledError, wait
from typing import Any, NamedTuple

from matfuse.backends.distributed.engine import (
    Engine,
    EngineError,
    Outcome,
    Task,
    Watch,
    check_versions,
    import_path,
    not_installed,
    report_of,
    take,
    version_probe,
)
from matfuse.backends.distributed.scratch import Scratch

SECONDS_TO_CONNECT = 10
SECONDS_FOR_A_WORKER = 30
SECONDS_TO_STOP = 10
SECONDS_BETWEEN_POLLS = 3
SECONDS_TO_BATCH = 0.0005


class Stage(NamedTuple):
    futures: list[Any]
    affinities: list[int]


class DaskEngine(Engine):
    name = "dask"

    def __init__(self, address: str | None, workers: int, memory_each: int, scratch: Scratch) -> None:
        """Join the scheduler at `address`, or start a cluster."""
        if importlib.util.find_spec("distributed") is None:
            raise not_installed("Dask", "dask")
        self.is_local, self.workers = address is None, workers
        self.client: Any = None
        self._scratch = scratch
        self._process = _start_cluster(workers, memory_each, scratch) if address is None else None
        self._token, self._numbers = uuid.uuid4().hex, itertools.count()
        self._checked: set[str] = set()
        try:
            self._connect(address)
            self._poll_workers()
        except BaseException:
            self.close()
            raise

    def run(self, tasks: Sequence[Task], keep: bool, watch: Watch) -> tuple[Any, list[Any]]:
        with self._explaining_failures():
            return self._run(tasks, keep, watch)

    def share(self, outcome: Outcome) -> Stage:
        # As the argument of a task, unlike scattered data, it has a lineage: the scheduler can send it again.
        from dask.task_spec import Task as Call

        key = f"share-{self._token}{next(self._numbers)}"
        with self._explaining_failures():
            return Stage([self._submit({self._worker(0): {key: Call(key, _itself, outcome)}})[key]], [0])

    def compute(self, delayed: Sequence[Any]) -> Stage:
        """A stage that keeps the value of each of these `dask.delayed` objects."""
        import dask

        outcomes = [dask.delayed(_keeping, pure=False)(each) for each in delayed]
        return Stage(self.client.compute(outcomes), list(range(len(outcomes))))

    def sees(self, path: str) -> bool:
        return all(self.client.run(os.path.exists, path).values())

    def close(self) -> None:
        if self.client is not None:
            with contextlib.suppress(Exception), _silenced("distributed.client"):
                self.client.close(timeout=2)
        if self._process is not None:
            self._scratch.clear()
            with contextlib.suppress(subprocess.TimeoutExpired):
                self._process.communicate(timeout=SECONDS_TO_STOP)  # until the last of them has gone

    def _connect(self, address: str | None) -> None:
        import distributed  # while the cluster's process imports it too

        if self._process is not None:
            assert self._process.stdout is not None
            address = self._process.stdout.readline().strip()
            if not address:
                last_words = "".join(self._scratch.logged()[-1:])
                raise EngineError("the local Dask cluster did not start", label=last_words)
            logging.getLogger("distributed").setLevel(logging.CRITICAL)
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                self.client = distributed.Client(
                    address, timeout=SECONDS_TO_CONNECT, set_as_default=False, direct_to_workers=self.is_local
                )
        except (OSError, ValueError) as refusal:
            raise EngineError(
                f"cannot reach a Dask scheduler at {address}",
                label=str(refusal),
                hint="start one with `dask scheduler`, or leave out --scheduler to use this machine",
            ) from None
        # Dask holds messages back for up to 10 ms. Ours are batches already, and each step waits for them.
        with contextlib.suppress(AttributeError):  # there is no public setting, and only speed depends on it
            self.client.scheduler_comm.interval = SECONDS_TO_BATCH
            if self.is_local:
                self.client.run_on_scheduler(_send_at_once)

    def _poll_workers(self) -> None:
        """Workers come and go. Until the next poll, the tasks of one that has gone run anywhere."""
        workers = self.client.scheduler_info(n_workers=-1)["workers"] or self._first_workers()
        if not self.is_local and (new := sorted(workers.keys() - self._checked)):
            versions = self.client.run(version_probe(), workers=new, on_error="ignore")
            check_versions({f"the Dask worker at {address}": found for address, found in versions.items()})
            if not self._checked:
                check_versions({"the Dask scheduler": self.client.run_on_scheduler(version_probe())})
            self._checked.update(versions)
        # One entry for each thread, in the order of names, which workers keep when they are restarted.
        threads = [
            (turn, str(worker["name"]), address)
            for address, worker in workers.items()
            for turn in range(worker["nthreads"])
        ]
        self._addresses = [address for *_, address in sorted(threads)]
        self.workers = self.workers if self.is_local else len(threads)
        self._next_poll = time.monotonic() + SECONDS_BETWEEN_POLLS

    def _first_workers(self) -> Any:
        try:
            self.client.wait_for_workers(1, timeout=SECONDS_FOR_A_WORKER)
        except TimeoutError:
            address = self.client.scheduler.address
            raise EngineError(
                f"the Dask scheduler at {address} has no workers",
                hint=f"start some with `dask worker {address}`",
            ) from None
        return self.client.scheduler_info(n_workers=-1)["workers"]

    def _worker(self, affinity: int) -> str:
        return str(self._addresses[affinity % len(self._addresses)])

    def _run(self, tasks: Sequence[Task], keep: bool, watch: Watch) -> tuple[Stage, list[Any]]:
        from dask.task_spec import DataNode, TaskRef
        from dask.task_spec import Task as Call

        if time.monotonic() > self._next_poll:
            self._poll_workers()
        name = f"{self._token}{next(self._numbers)}"
        selections = self._select_at_source(tasks, name)
        graphs: dict[Any, dict[Any, Any]] = defaultdict(dict)
        for index, task in enumerate(tasks):
            inputs = [
                selections.get((index, position))
                or Call(
                    None, take, source.stage.futures[source.task], source.slot, DataNode(None, source.select)
                )
                for position, source in enumerate(task.sources)
            ]
            graph, key, report = (
                graphs[self._worker(task.affinity)],
                (f"run-{name}", index),
                (f"report-{name}", index),
            )
            if keep:
                graph[key] = Call(key, task.work, *inputs)
            graph[report] = Call(report, report_of, TaskRef(key) if keep else Call(None, task.work, *inputs))
        futures = self._submit(graphs)
        reports = self._gather([futures[f"report-{name}", index] for index in range(len(tasks))], watch)
        kept = [futures[f"run-{name}", index] for index in range(len(tasks) * keep)]
        return Stage(kept, [task.affinity for task in tasks]), reports

    def _select_at_source(self, tasks: Sequence[Task], name: str) -> dict[Any, Any]:
        """Futures for the parts of blocks that have to travel, by task and position."""
        from dask.task_spec import DataNode
        from dask.task_spec import Task as Call

        graphs: dict[Any, dict[Any, Any]] = defaultdict(dict)
        for index, task in enumerate(tasks):
            for position, (stage, earlier, slot, select) in enumerate(task.sources):
                if select and (there := self._worker(stage.affinities[earlier])) != self._worker(
                    task.affinity
                ):
                    key = (f"select-{name}", index, position)
                    graphs[there][key] = Call(key, take, stage.futures[earlier], slot, DataNode(None, select))
        return {key[1:]: future for key, future in self._submit(graphs).items()}

    def _submit(self, graphs: dict[Any, dict[Any, Any]]) -> dict[Any, Any]:
        futures: dict[Any, Any] = {}
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Sending large graph")
            for worker, graph in graphs.items():
                keys = list(graph)
                made = self.client.get(graph, keys, workers=[worker], allow_other_workers=True, sync=False)
                futures.update(zip(keys, made))
        return futures

    def _gather(self, futures: list[Any], watch: Watch) -> list[Any]:
        """Workers may die at any moment until the last result is here, so the poll goes on meanwhile."""
        watch(lambda: sum(future.done() for future in futures))
        gathering = asyncio.run_coroutine_threadsafe(
            self.client.gather(futures, asynchronous=True), self.client.loop.asyncio_loop
        )
        try:
            while not wait([gathering], SECONDS_BETWEEN_POLLS).done:
                self._poll_workers()
                with contextlib.suppress(AttributeError):  # a Dask with other internals must still run
                    self.client.run_on_scheduler(_release_stranded_tasks)
            return list(gathering.result())
        finally:
            gathering.cancel()

    @contextlib.contextmanager
    def _explaining_failures(self) -> Iterator[None]:
        import distributed

        try:
            if self.client.status != "running":
                raise ConnectionError
            yield
        except distributed.KilledWorker:
            raise EngineError(
                "a task ended each Dask worker that ran it, as one that runs out of memory does",
                hint="lower --block-size, or give the workers more memory",
            ) from None
        except (CancelledError, OSError):
            self.is_lost = True
            raise EngineError("the connection to the Dask cluster is lost") from None


def _itself(outcome: Outcome) -> Outcome:
    return outcome


def _keeping(value: Any) -> Outcome:
    return Outcome([value], None, getattr(value, "nbytes", 0))


def _release_stranded_tasks(dask_scheduler: Any) -> None:
    """Tasks that lost their worker while no other was up wait for that one, though they allow any.

    Dask has no public way to wake them.
    """
    stranded = [task.key for task in dask_scheduler.unrunnable if task.loose_restrictions]
    if stranded and dask_scheduler.running:
        dask_scheduler.transitions(dict.fromkeys(stranded, "processing"), f"release-{time.time()}")


def _send_at_once(dask_scheduler: Any) -> None:
    for stream in (*dask_scheduler.stream_comms.values(), *dask_scheduler.client_comms.values()):
        stream.interval = SECONDS_TO_BATCH


@contextlib.contextmanager
def _silenced(name: str) -> Iterator[None]:
    """A client that is closed while it tries to reconnect logs a traceback."""
    logger = logging.getLogger(name)
    was_disabled, logger.disabled = logger.disabled, True
    try:
        yield
    finally:
        logger.disabled = was_disabled


def _start_cluster(workers: int, memory_each: int, scratch: Scratch) -> subprocess.Popen[str]:
    words = [
        "-P",
        "-m",
        "matfuse.backends.distributed.dask_cluster",
        str(workers),
        str(memory_each),
        scratch.path,
    ]
    with scratch.launching() as options:
        options.update(stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        return subprocess.Popen(
            [sys.executable, *words],
            text=True,
            env={**os.environ, "PYTHONPATH": import_path()},
            **options,
        )
