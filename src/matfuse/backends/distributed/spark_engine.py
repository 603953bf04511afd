"""Tasks on Spark. A stage is a cached RDD with one outcome in each partition."""

from __future__ import annotations

import contextlib
import gc
import importlib.util
import logging
import os
import shutil
import signal
import sys
import threading
import warnings
import weakref
import zipimport
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache, partial
from typing import Any

from matfuse.backends.distributed.engine import (
    WORKER_ENVIRONMENT,
    Engine,
    EngineError,
    Outcome,
    Task,
    Watch,
    check_versions,
    import_path,
    not_installed,
    take,
    version_probe,
)
from matfuse.backends.distributed.scratch import Scratch

ATTEMPTS = 4
LEAST_HEAP = 512 << 20
SECONDS_TO_ANSWER = 60
LONGEST_SOCKET_FOLDER = 60 if os.name == "posix" else 0
SHUFFLED = -1  # in place of a position among the zipped stages


class Stage:
    def __init__(self, rdd: Any, width: int, partitions: Sequence[int]) -> None:
        self.rdd, self.width, self.partitions = rdd, width, partitions  # each task's partition


class Shared:
    def __init__(self, broadcast: Any) -> None:
        self.broadcast = broadcast


class SparkEngine(Engine):
    name = "spark"
    copies_what_it_keeps = True  # from the JVM to Python

    def __init__(self, master: str | None, workers: int, memory_each: int, scratch: Scratch) -> None:
        if importlib.util.find_spec("pyspark") is None:
            raise not_installed("Spark", "spark")
        if not has_java():
            raise EngineError("Spark needs Java, and there is none", hint="install Java 17, or set JAVA_HOME")
        self.is_local = master is None or master.startswith("local")
        self._unwanted: list[Callable[[], object]] = []  # finalizers may not talk to the JVM themselves
        self._gateway: Any = None
        self._scratch = scratch
        _silence_py4j()
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # of optional packages that we do not use
            self.context = self._start(master or f"local[{workers},{ATTEMPTS}]", workers * memory_each)
        with contextlib.suppress(AttributeError):  # or its thread prints a traceback when the JVM is ended
            self.context._accumulatorServer.handle_error = lambda *_: None
        try:
            for found in set(self._on_workers(version_probe())):
                check_versions({"a Spark executor": found})
        except BaseException:
            self.close()
            raise
        self.workers = self.context.defaultParallelism

    def run(self, tasks: Sequence[Task], keep: bool, watch: Watch) -> tuple[Any, list[Any]]:
        from py4j.protocol import Py4JError, Py4JJavaError
        from pyspark import StorageLevel

        try:
            with contextlib.suppress(IndexError):  # another thread took the last
                while self._unwanted:
                    self._unwanted.pop()()
            stage = self._plan(tasks)
            if keep:
                stage.rdd.persist(StorageLevel.MEMORY_AND_DISK_DESER)  # already bytes; no second wrapping
                weakref.finalize(stage, self._unwanted.append, stage.rdd.unpersist)
            watch(self._count_done)
            return stage, list(self.context.runJob(stage.rdd, _reports, list(stage.partitions)))
        except Py4JJavaError as failure:
            raise EngineError("a Spark job failed", label=_first_line(failure)) from None
        except (Py4JError, ConnectionError, EOFError):
            self.is_lost = True
            raise EngineError("the connection to Spark's Java process is lost") from None
        except KeyboardInterrupt:
            with contextlib.suppress(Exception):
                self.context.cancelAllJobs()  # in a notebook, the next job would wait for this one
            raise

    def share(self, outcome: Outcome) -> Shared:
        shared = Shared(self.context.broadcast(outcome))
        weakref.finalize(shared, self._unwanted.append, shared.broadcast.destroy)
        return shared

    def sees(self, path: str) -> bool:
        return all(self._on_workers(lambda _: os.path.exists(path)))

    def close(self) -> None:
        from pyspark import SparkContext

        if self.is_local:
            self._scratch.clear()  # an orderly stop would wait for running tasks
        with contextlib.suppress(Exception), warnings.catch_warnings(action="ignore"):
            self.context.stop()
        SparkContext._gateway = SparkContext._jvm = SparkContext._active_spark_context = None
        with contextlib.suppress(Exception):
            self._gateway.shutdown()
        self._scratch.clear()
        if self._gateway and self._gateway.proc:
            self._gateway.proc.communicate()

    def _start(self, master: str, memory: int) -> Any:
        from pyspark import SparkConf, SparkContext
        from pyspark.java_gateway import launch_gateway

        folder = self._scratch.path
        options = {
            "spark.ui.enabled": "false",
            "spark.ui.showConsoleProgress": "false",
            "spark.driver.maxResultSize": "0",
            # The status store would otherwise grow with a loop.
            "spark.ui.retainedJobs": "20",
            "spark.ui.retainedStages": "20",
            **{f"spark.executorEnv.{name}": value for name, value in WORKER_ENVIRONMENT.items()},
        }
        if self.is_local:
            os.environ.setdefault("PYSPARK_PYTHON", sys.executable)
            options |= {
                "spark.driver.host": "127.0.0.1",
                "spark.driver.bindAddress": "127.0.0.1",
                "spark.driver.memory": f"{max(LEAST_HEAP, memory * 2 // 3) >> 20}m",
                # The arithmetic is in Python, so the JVM's optimising compiler would only take its cores.
                "spark.driver.extraJavaOptions": "-XX:+UseSerialGC -XX:TieredStopAtLevel=1",
                "spark.local.dir": folder,
                # Over TCP, each task waits for delayed acknowledgements from its Python worker.
                "spark.python.unix.domain.socket.enabled": str(len(folder) <= LONGEST_SOCKET_FOLDER).lower(),
                "spark.executorEnv.PYTHONPATH": import_path(),
            }
        conf = SparkConf(loadDefaults=False).setMaster(master).setAppName("matfuse").setAll(options.items())
        on_interrupt = signal.getsignal(signal.SIGINT)
        try:
            with self._scratch.launching() as launch, _java_files_in(folder):
                self._gateway = launch_gateway(conf, launch)
            # With one outcome to a batch, RDDs zip as they are.
            return SparkContext(conf=conf, batchSize=1, gateway=self._gateway)
        except BaseException as refusal:
            logged = self._scratch.logged()
            self.close()
            if not isinstance(refusal, Exception):
                raise
            raise EngineError(
                f"cannot start Spark with the master {master}",
                label=_first_line(refusal) if self._gateway else " ".join(logged[:3]),
                hint="check that the master is up and that Java is 17 or later, "
                "or leave out --master to use this machine",
            ) from None
        finally:
            if threading.current_thread() is threading.main_thread():
                signal.signal(signal.SIGINT, on_interrupt)  # Spark's own calls the JVM in mid-call

    def _on_workers(self, function: Callable[[Any], Any]) -> list[Any]:
        """Spark cannot address its executors, so this runs as many tasks as they have cores."""
        timer = threading.Timer(SECONDS_TO_ANSWER, self.context.cancelAllJobs)
        timer.daemon = True
        timer.start()
        try:
            count = self.context.defaultParallelism
            return list(self.context.parallelize(range(count), count).map(function).collect())
        except Exception as failure:
            raise EngineError(
                f"no executor of the Spark master {self.context.master} ran a task",
                label=_first_line(failure),
                hint="check that it is up and has workers with free cores, "
                "and that PYSPARK_PYTHON names their Python",
            ) from None
        finally:
            timer.cancel()

    def _plan(self, tasks: Sequence[Task]) -> Stage:
        """An RDD of the tasks' outcomes. Stages that line up with the tasks are zipped; the rest shuffle."""
        reads: dict[Stage, dict[int, set[int]]] = defaultdict(lambda: defaultdict(set))
        for index, task in enumerate(tasks):
            for source in task.sources:
                if isinstance(source.stage, Stage):
                    reads[source.stage][index].add(source.stage.partitions[source.task])
        width, partitions = _layout(reads, len(tasks))
        zipped = [
            stage
            for stage, read in reads.items()
            if stage.width == width and all(wanted == {partitions[index]} for index, wanted in read.items())
        ]
        shared = list({s.stage: None for task in tasks for s in task.sources if isinstance(s.stage, Shared)})
        at_hand = {stage: position for position, stage in enumerate([*shared, *zipped])}

        jobs: list[Any] = [None] * width
        routes: dict[Stage, dict[int, list[Any]]] = defaultdict(lambda: defaultdict(list))
        for partition, task in zip(partitions, tasks):
            inputs = [(at_hand.get(stage, SHUFFLED), slot, select) for stage, _, slot, select in task.sources]
            jobs[partition] = (task.work, inputs)
            for position, (stage, earlier, slot, select) in enumerate(task.sources):
                if stage not in at_hand:
                    routes[stage][stage.partitions[earlier]].append((partition, position, slot, select))

        rdd = self.context.parallelize(jobs, width)
        for stage in zipped:
            rdd = rdd.zip(stage.rdd)
        if routes:
            sent = [
                stage.rdd.mapPartitionsWithIndex(partial(_send, dict(to))) for stage, to in routes.items()
            ]
            rdd = rdd.zip(self.context.union(sent).partitionBy(width, int).glom())
        perform = partial(_perform, [each.broadcast for each in shared], len(zipped), bool(routes))
        return Stage(rdd.map(perform), width, partitions)

    def _count_done(self) -> int:
        tracker = self.context.statusTracker()
        active = [tracker.getStageInfo(number) for number in tracker.getActiveStageIds()]
        return sum([stage.numCompletedTasks for stage in active if stage])


def has_java() -> bool:
    home = os.environ.get("JAVA_HOME")
    return shutil.which("java", path=os.path.join(home, "bin") if home else None) is not None


@contextlib.contextmanager
def _java_files_in(folder: str) -> Iterator[None]:
    """A JVM that is launched inside it, and later killed, leaves no file elsewhere."""
    theirs = os.environ.get("SPARK_SUBMIT_OPTS", "")
    os.environ["SPARK_SUBMIT_OPTS"] = f'-XX:-UsePerfData "-Djava.io.tmpdir={folder}" {theirs}'
    try:
        yield
    finally:
        os.environ["SPARK_SUBMIT_OPTS"] = theirs


@cache
def _silence_py4j() -> None:
    """It logs a traceback for Ctrl-C and for each failure that it also raises: some to the root logger."""
    logging.getLogger("py4j").propagate = False
    logging.getLogger().addFilter(lambda record: f"{os.sep}py4j{os.sep}" not in record.pathname)


def _first_line(failure: Exception) -> str:
    lines = [line for line in str(failure).splitlines() if not line.startswith("An error occurred while")]
    return lines[0].removeprefix(": ")[:400] if lines else type(failure).__name__


def _layout(reads: dict[Stage, dict[int, set[int]]], count: int) -> tuple[int, list[int]]:
    """The new RDD's width and each task's partition: those of a stage that the tasks read one to one."""
    for stage, read in reads.items():
        if len(read) == count and all(len(wanted) == 1 for wanted in read.values()):
            partitions = [min(read[index]) for index in range(count)]
            if len(set(partitions)) == count:
                return stage.width, partitions
    return count, list(range(count))


def _send(routes: dict[int, list[Any]], partition: int, outcomes: Iterable[Outcome]) -> Iterator[Any]:
    for outcome in outcomes:
        for destination, position, slot, select in routes.get(partition, ()):
            yield destination, (position, take(outcome, slot, select))


def _perform(broadcasts: list[Any], zipped: int, shuffled: bool, item: Any) -> Outcome | None:
    _quicken_worker()
    item, arrivals = item if shuffled else (item, ())
    arrived = dict(arrival for _, arrival in arrivals)
    outcomes: list[Outcome] = []
    for _ in range(zipped):
        item, outcome = item
        outcomes.insert(0, outcome)
    if item is None:
        return None
    work, inputs = item
    values = [
        arrived[position]
        if at == SHUFFLED
        else take(
            broadcasts[at].value if at < len(broadcasts) else outcomes[at - len(broadcasts)], slot, select
        )
        for position, (at, slot, select) in enumerate(inputs)
    ]
    result: Outcome = work(*values)
    return result


def _reports(outcomes: Iterable[Outcome]) -> list[Any]:
    _quicken_worker()
    return [outcome.report for outcome in outcomes]


@cache
def _quicken_worker() -> None:
    """Around every task, PySpark's worker collects garbage and reads the index of Spark's jar again."""
    gc.freeze()
    for importer in sys.path_importer_cache.values():
        if isinstance(importer, zipimport.zipimporter):
            importer.invalidate_caches = lambda: None  # type: ignore[method-assign]
