"""Starting, joining and stopping engines, and what is said when that cannot be done."""

import contextlib
import gc
import importlib.util
import json
import os
import signal
import socket
import subprocess
import sys
import time

import numpy as np
import psutil
import pytest
from cases import run_command
from clusters import assert_same_cells

import matfuse
from matfuse.backends.distributed import connection, dask_engine, spark_engine

SCRIPT = "X = rand(rows=3000, cols=20, seed=1); print(sum(t(X) %*% X))"
ENDLESS = """
X = rand(rows=3000, cols=20); Y = matrix(1, 3000, 20)
for (i in 1:1e9) { X = X + Y; if (i == 3) write(sum(X), $started) }
print(sum(X))
"""
SECONDS_OF_PATIENCE = 200


def wait_until(condition):
    deadline = time.monotonic() + SECONDS_OF_PATIENCE
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.1)


def is_running(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


@pytest.fixture(autouse=True)
def no_clusters(monkeypatch):
    monkeypatch.setattr(connection, "clusters", {})
    yield
    connection.disconnect_all()


def is_started(run, scratch):
    return (scratch.parent / "started").exists()


def has_launched_java(run, scratch):
    """The second JVM, which is Spark's own, long before it answers."""
    with contextlib.suppress(psutil.Error):
        return any(child.name() == "java" for child in run.children())


@pytest.mark.parametrize(
    ("engine", "is_ready", "how"),
    [
        ("dask", is_started, signal.SIGINT),
        ("dask", is_started, signal.SIGKILL),
        ("spark", is_started, signal.SIGINT),
        ("spark", has_launched_java, signal.SIGINT),
    ],
)
def test_an_interrupted_run_leaves_no_process_and_no_file(engine, is_ready, how, tmp_path):
    if engine == "spark" and not spark_engine.has_java():
        pytest.skip("Spark needs Java, and there is none on the path or at JAVA_HOME")
    scratch = tmp_path / "tmp"
    scratch.mkdir()
    command = [sys.executable, "-m", "matfuse", "-exec", engine, "--threads", "2", "-s", ENDLESS]
    with psutil.Popen(
        [*command, "-nvargs", f"started={tmp_path / 'started'}"],
        env=os.environ | {"TMPDIR": str(scratch)},
        stderr=subprocess.PIPE,
        text=True,
        process_group=0,
    ) as run:
        try:
            wait_until(lambda: run.poll() is not None or is_ready(run, scratch))
            family = run.children(recursive=True)
            assert len(family) >= (3 if is_ready is is_started else 2)
            assert list(scratch.iterdir())
            os.killpg(run.pid, how)  # as a terminal does
            assert run.wait(SECONDS_OF_PATIENCE) == (130 if how == signal.SIGINT else -how)
        finally:
            if run.poll() is None:
                run.kill()
        assert "Traceback" not in run.stderr.read()
    wait_until(lambda: not any(map(is_running, family)) and not list(scratch.iterdir()))


def test_an_interrupt_at_any_point_of_a_call_to_java_logs_no_traceback():
    """Where it strikes is chance, so this goes straight to what py4j then does."""
    pytest.importorskip("py4j")
    program = """
import logging
from unittest.mock import Mock
from py4j.clientserver import ClientServerConnection
from matfuse.backends.distributed import spark_engine
spark_engine._silence_py4j()
logging.basicConfig()
ClientServerConnection.shutdown_socket(Mock(socket=None), 1, 2)
logging.error("ours")
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert done.stderr == "ERROR:root:ours\n"


def test_a_lost_cluster_is_reported_and_then_replaced():
    words = ("-exec", "dask", "--threads", "1", "-s", SCRIPT)
    first = run_command(*words)
    (cluster,) = connection.clusters.values()
    cluster.engine._process.kill()
    status, _, err = run_command(*words)
    assert status == 1
    assert "the connection to the Dask cluster is lost" in err
    assert run_command(*words) == first
    assert not os.path.exists(cluster.folder)


@pytest.fixture(scope="module")
def scheduler(tmp_path_factory):
    """The address of a cluster that was started as the manual says."""
    folder = tmp_path_factory.mktemp("joined")
    file = folder / "scheduler.json"
    common = ["--host", "127.0.0.1", "--scheduler-file", str(file), "--no-dashboard"]
    common += ["--dashboard-address", "127.0.0.1:0"]
    commands = [["scheduler", "--port", "0"], ["worker", "--nthreads", "2", "--no-nanny"]]
    environment = os.environ | {"DASK_TEMPORARY_DIRECTORY": str(folder)}
    processes = [
        subprocess.Popen(
            [sys.executable, "-m", "dask", *words, *common], stderr=subprocess.DEVNULL, env=environment
        )
        for words in commands
    ]
    try:
        wait_until(lambda: file.exists() and file.read_text().endswith("}"))
        yield json.loads(file.read_text())["address"]
    finally:
        for process in processes:
            process.kill()
            process.wait()


def test_joining_a_scheduler(scheduler, monkeypatch):
    monkeypatch.setattr(dask_engine, "SECONDS_FOR_A_WORKER", SECONDS_OF_PATIENCE)
    status, out, err = run_command("-exec", "dask", "--scheduler", scheduler, "-s", SCRIPT)
    assert status == 0, err
    assert float(out) == pytest.approx(float(run_command("-s", SCRIPT).out))
    (cluster,) = connection.clusters.values()
    assert cluster.metrics.tasks > 0
    assert not cluster.engine.is_local


def test_the_threads_of_a_worker_all_stay_in_the_drivers_folder(scheduler, tmp_path, monkeypatch):
    """The first iteration ends while the second, on the worker's other thread, has yet to read."""
    script = """
    parfor (i in 1:2) {
      until = time() + i * 3e8
      while (time() < until) {}
      print(sum(read("ones.csv", format="csv")))
    }
    """
    monkeypatch.setattr(dask_engine, "SECONDS_FOR_A_WORKER", SECONDS_OF_PATIENCE)
    monkeypatch.chdir(tmp_path)
    (tmp_path / "ones.csv").write_text("1,1\n1,1\n")
    assert run_command("--scheduler", scheduler, "-s", script) == (0, "4.0\n4.0\n", "")


def test_a_callers_own_client_keeps_arguments_and_results(scheduler):
    import dask.array as da
    import distributed

    X = np.random.default_rng(1).random((20000, 10))
    with distributed.Client(scheduler) as client:
        client.wait_for_workers(1)
        result = matfuse.jit(lambda A: A / A.sum(axis=0))(da.from_array(X, chunks=3000).persist())
        (cluster,) = connection.clusters.values()
        assert cluster.metrics.returned < 1000
        gc.collect()  # the array alone must keep its blocks
        assert_same_cells(result.compute(), X / X.sum(axis=0))
        assert cluster.metrics.returned < 1000


def test_another_version_on_the_workers(scheduler, monkeypatch):
    monkeypatch.setattr(dask_engine, "SECONDS_FOR_A_WORKER", SECONDS_OF_PATIENCE)
    real = matfuse.__version__
    monkeypatch.setattr("matfuse.backends.distributed.engine.VERSION", "99.0")
    status, _, err = run_command("-exec", "dask", "--scheduler", scheduler, "-s", SCRIPT)
    assert status == 1
    assert f"runs matfuse {real}, and this is matfuse 99.0" in err
    assert "install matfuse 99.0 there" in err


def test_a_scheduler_that_does_not_answer(monkeypatch):
    monkeypatch.setattr(dask_engine, "SECONDS_TO_CONNECT", 0.2)
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{deaf.getsockname()[1]}"
        status, _, err = run_command("-exec", "dask", "--scheduler", address, "-s", SCRIPT)
    assert status == 1
    assert f"cannot reach a Dask scheduler at {address}" in err
    assert "`dask scheduler`" in err


@pytest.mark.parametrize(("mode", "extra"), [("dask", "dask"), ("hadoop", "dask"), ("spark", "spark")])
def test_an_engine_that_is_not_installed(mode, extra, monkeypatch):
    find = importlib.util.find_spec
    absent = ("distributed", "pyspark")
    monkeypatch.setattr(
        importlib.util, "find_spec", lambda name, *rest: None if name in absent else find(name, *rest)
    )
    status, _, err = run_command("-exec", mode, "-s", SCRIPT)
    assert status == 1
    assert f"pip install 'matfuse[{extra}]'" in err


def test_java_that_does_not_start_is_quoted(monkeypatch):
    if not spark_engine.has_java():
        pytest.skip("Spark needs Java, and there is none on the path or at JAVA_HOME")
    monkeypatch.setenv("JAVA_TOOL_OPTIONS", "-XX:+NoSuchOption")
    status, _, err = run_command("-exec", "spark", "-s", SCRIPT)
    assert status == 1
    assert "Unrecognized VM option 'NoSuchOption'" in err


def test_spark_without_java(monkeypatch, tmp_path):
    monkeypatch.setenv("JAVA_HOME", str(tmp_path))
    status, _, err = run_command("-exec", "spark", "-s", SCRIPT)
    assert status == 1
    assert "install Java 17" in err
