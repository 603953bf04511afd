"""The commands and examples of docs/scale.md, on the tests' workers and with less data."""

import re
import shlex
from pathlib import Path

import pytest
from cases import run_command

from matfuse.backends.distributed import connection

PAGE = (Path(__file__).parents[2] / "docs" / "scale.md").read_text("utf-8")


def example(language):
    (text,) = re.findall(rf"```{language}\n(.*?)```", PAGE, re.S)
    return text


@pytest.fixture
def own_clusters(cluster, monkeypatch):
    """What a test joins is left again, and the shared cluster stays."""
    shared = dict(connection.clusters)
    monkeypatch.setattr(connection, "clusters", dict(shared))
    yield connection.clusters
    for key, joined in list(connection.clusters.items()):
        if joined is not cluster:
            connection.disconnect(key)


def test_the_commands_use_workers_and_print_what_the_page_says(cluster, own_clusters, tmp_path, monkeypatch):
    is_spark = cluster.engine.name == "spark"
    commands = [line for line in example("sh").splitlines() if ("spark" in line) == is_spark]
    if is_spark:
        address = cluster.engine.context.master
        own_clusters["spark", address] = cluster  # a process can have only one SparkContext
    else:
        address = cluster.engine.client.scheduler.address
    (tmp_path / "train.dml").write_text(example("dml"))
    monkeypatch.chdir(tmp_path)

    def tasks():
        return sum(each.metrics.tasks for each in own_clusters.values())

    assert commands
    for command in commands:
        command = re.sub(r"\w+://head:\d+", address, command).replace("/shared/tmp", str(tmp_path))
        _, *words = shlex.split(re.sub(r"rows=1e\d", "rows=5e3", command).replace("3GB", "3MB"), True)
        before = tasks()
        status, out, err = run_command("--memory", "3MB", "--threads", "2", "--block-size", "1MB", *words)
        assert (status, err) == (0, "")
        assert f"prints `{out.strip()}`" in PAGE
        assert tasks() > before


def test_the_python_example(cluster, own_clusters, capsys):
    own_clusters["dask", None] = cluster  # Dask arrays go to either engine
    before = cluster.metrics.tasks
    exec(example("python"), {})
    assert example("python").endswith(f"# {capsys.readouterr().out}")
    assert cluster.metrics.tasks > before
