"""Real worker processes: residency, shuffles, long loops and faults."""

import contextlib
import gc
import os
import sys
import threading
import time

import numpy as np
import psutil
import pytest
import threadpoolctl
from clusters import assert_same_cells, recording_collections, spread
from support import dml_values

from matfuse.backends.distributed import partitioned, progress
from matfuse.runtime import Observer
from matfuse.support import settings
from matfuse.support.errors import ArgumentError
from matfuse.values import Sparse

RANDOM = np.random.default_rng(1)
X = RANDOM.random((3000, 16))


def options_for(cluster):
    return {"mode": cluster.engine.name, "threads": 2, "block_size": 100_000}


def worker_ids(cluster):
    with settings.use(settings.Settings(**options_for(cluster))):
        return set(cluster.gather("census", os.getpid, [()] * 4))


class At(Observer):
    """Calls a function after some iterations of a loop."""

    watches_loops = True

    def __init__(self, iterations, function):
        self.iterations, self.function = iterations, function

    def iterated(self, loop, done, total):
        if done in self.iterations:
            self.function()


def kill_a_worker(cluster):
    worker = psutil.Process(min(worker_ids(cluster)))
    assert psutil.Process() in worker.parents()
    worker.kill()
    if cluster.engine.name == "spark":  # there the JVM holds the blocks, and a real loss would take them too
        for rdd in cluster.engine.context._jsc.getPersistentRDDs().values():
            rdd.unpersist()


def wait_for_workers(cluster):
    if cluster.engine.name == "dask":
        cluster.engine.client.wait_for_workers(2, timeout=120)


def test_workers_keep_blas_to_one_thread(cluster):
    def blas_threads():
        return {pool["num_threads"] for pool in threadpoolctl.threadpool_info()}

    with settings.use(settings.Settings(**options_for(cluster))):
        assert cluster.gather("census", blas_threads, [()] * 2) == [{1}, {1}]


def test_tasks_run_in_other_processes(cluster):
    ids = worker_ids(cluster)
    assert len(ids) >= 2
    assert os.getpid() not in ids


def test_blocks_stay_on_workers_and_shuffle_between_them(cluster):
    script = """
    P = X[1:200,] %*% t(X[2801:3000,])
    A = P %*% P
    B = order(target=cbind(X, rev(X)), by=2)
    C = cumsum(X) / quantile(X[, 1], 0.3)
    D = t(X) %*% (S / (X %*% t(X[1:100,]) + 1))
    """
    given = {"X": X, "S": Sparse.from_dense(RANDOM.random((3000, 100)) * (RANDOM.random((3000, 100)) < 0.05))}
    want = dml_values(script, given, list("ABCD"), mode="singlenode")
    with recording_collections() as collected:
        got = dml_values(script, spread(cluster, given), list("ABCD"), level=3, **options_for(cluster))
    assert collected == []
    assert all(block.stage for name in "ABC" for block in got[name].blocks)
    for name in want:
        assert_same_cells(got[name], want[name])


def test_parfor_iterations_are_tasks(cluster, capsys):
    script = 'R = matrix(0, 8, 1); parfor (i in 1:8) { R[i, 1] = sum(X ^ i); print("i" + i) }'
    stages = cluster.metrics.stages
    got = dml_values(script, {"X": X}, ["R"], **options_for(cluster))["R"]
    assert cluster.metrics.stages - stages <= 3
    assert_same_cells(got, np.array([[(X**i).sum()] for i in range(1, 9)]))
    assert capsys.readouterr().out.split() == [f"i{i}" for i in range(1, 9)]


def test_an_error_in_a_worker_shows_its_line(cluster):
    with pytest.raises(ArgumentError, match="start at 1") as raised:
        dml_values("g = seq(0, 9999) %% 7\nT = table(g, g + 1, 7, 7)", outputs=["T"], **options_for(cluster))
    assert "2 | T = table(g, g + 1, 7, 7)" in str(raised.value)


def test_an_error_arrives_whatever_caused_it(cluster):
    def fail():
        raise ArgumentError("refused") from ValueError(threading.Lock())  # which pickle cannot take

    with settings.use(settings.Settings(**options_for(cluster))), pytest.raises(ArgumentError) as raised:
        cluster.gather("failing", fail, [()])
    assert raised.value.message == "refused"


@pytest.mark.parametrize("has_folder", [True, False], ids=["files", "broadcasts"])
@pytest.mark.filterwarnings("ignore:the workers share no folder")
def test_killing_a_worker_in_mid_loop_changes_nothing(cluster, has_folder, monkeypatch):
    """W ends as R + 6 Y however R was drawn, if what was lost of R and of W is drawn the same again."""
    script = """
    R = rand(rows=3000, cols=16)
    before = colSums(R)
    W = R
    for (i in 1:6) W = W + Y
    after = colSums(W - 6 * Y)
    """
    monkeypatch.setattr(partitioned, "LONGEST_LINEAGE", 4)
    monkeypatch.setattr(cluster, "folder", cluster.folder if has_folder else None)
    killer = At({4}, lambda: kill_a_worker(cluster))
    ids, checkpoints = worker_ids(cluster), cluster.metrics.checkpoints
    got = dml_values(script, {"Y": X}, ["before", "after"], 0, killer, **options_for(cluster))
    assert_same_cells(got["after"], got["before"])
    assert (cluster.metrics.checkpoints > checkpoints) == has_folder
    assert worker_ids(cluster) != ids


def test_a_task_that_kills_the_last_worker_runs_on_the_next(cluster, tmp_path):
    """With no worker up, Dask leaves a task waiting for the one that it was sent to."""

    def end_all_once(ids, ended):
        if not ended.exists():
            ended.touch()
            for number in sorted(ids, key=lambda number: number == os.getpid()):
                psutil.Process(number).kill()
        return os.getpid()

    ids = worker_ids(cluster)
    with settings.use(settings.Settings(**options_for(cluster))):
        (survivor,) = cluster.gather("ending", end_all_once, [(ids, tmp_path / "ended")])
    assert survivor not in ids
    wait_for_workers(cluster)


def test_a_long_loop_keeps_its_lineage_and_its_files_bounded(cluster, monkeypatch):
    monkeypatch.setattr(partitioned, "LONGEST_LINEAGE", 4)
    folders = []

    def measure():
        gc.collect()
        folders.append(sum(len(name) == 32 for name in os.listdir(cluster.folder)))  # one for each stage

    script = "for (i in 1:24) W = W / 2 + X"
    given = spread(cluster, {"W": X, "X": X})
    got = dml_values(script, given, ["W"], 0, At({6, 24}, measure), **options_for(cluster))["W"]
    assert len(got.blocks[0].lineage.stages) <= 5
    assert 0 < folders[1] <= folders[0] + 1
    assert_same_cells(got, X * (2 - 2.0**-24))
    if cluster.engine.name == "dask":
        assert cluster.engine.client.run_on_scheduler(lambda dask_scheduler: len(dask_scheduler.tasks)) < 60


def test_a_slow_batch_shows_progress_on_a_terminal(cluster, monkeypatch, capsys):
    monkeypatch.setattr(progress, "SECONDS_BEFORE_SHOWING", 0)
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    with settings.use(settings.Settings(**options_for(cluster))):
        cluster.gather("waiting", time.sleep, [(0.2,)] * 4)
    shown = capsys.readouterr().err
    assert "of 4, waiting" in shown
    assert shown.endswith(progress.CLEAR_LINE)


def test_workers_listen_on_loopback_only(cluster):
    addresses = []
    for process in psutil.Process().children(recursive=True):
        with contextlib.suppress(psutil.NoSuchProcess):
            addresses += [each.laddr.ip for each in process.net_connections() if each.status == "LISTEN"]
    assert addresses
    assert {address.removeprefix("::ffff:") for address in addresses} <= {"127.0.0.1", "::1"}


def test_python_functions_take_dask_arrays(cluster):
    import dask.array as da

    import matfuse

    @matfuse.jit
    def standardise(A, v):
        return (A - A.mean(axis=0)) * v[:, None], A.sum()

    with matfuse.configure(mode=cluster.engine.name, threads=2):
        tasks = cluster.metrics.tasks
        scaled, total = standardise(da.from_array(X, chunks=(700, 5)) + 1, da.from_array(X[:, 0], chunks=999))
        assert cluster.metrics.tasks > tasks
        assert isinstance(scaled, da.Array)
        assert_same_cells(scaled.compute(), (X - X.mean(axis=0)) * X[:, :1])
        assert total == pytest.approx((X + 1).sum())
        assert isinstance(standardise(X, X[:, 0])[0], np.ndarray)
